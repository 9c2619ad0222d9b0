"""Recurrent layers, unrolled over their input's length."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from safehold_offline.read.onnx_operators import Call, Operator
from safehold_offline.read.onnx_tensors import Array, Computed, Tensor
from safehold_runtime.graph import Op

_ACTIVATIONS = {b"relu": Op.RELU, b"sigmoid": Op.SIGMOID, b"tanh": Op.TANH}


@dataclass(frozen=True)
class _Direction:
    call: Call
    weights: Array  # on the hidden state
    bias: Array
    peepholes: Array | None
    activations: Sequence[Op]

    def recurrence(self, hidden: Tensor, gates: slice = slice(None)) -> Computed:
        return self.call.tensors.dense(hidden, self.weights[gates], self.bias[gates], shared=True)


# From a step's part of each gate that the input gives, and the state, to the next state.
_Cell = Callable[[_Direction, Computed, list[Tensor]], list[Tensor]]


def _parts(x: Computed, count: int) -> list[Computed]:
    return [Computed(part) for part in np.split(x.places, count, axis=-1)]


def _plain(one: _Direction, given: Computed, state: list[Tensor]) -> list[Tensor]:
    apply = one.call.tensors.apply
    return [apply(one.activations[0], apply(Op.ADD, given, one.recurrence(state[0])))]


def _gru(one: _Direction, given: Computed, state: list[Tensor]) -> list[Tensor]:
    apply, (hidden,), (f, g) = one.call.tensors.apply, state, one.activations
    edge, linear_first = 2 * hidden.shape[-1], one.call.get("linear_before_reset")
    carried = one.recurrence(hidden, slice(None if linear_first else edge)).places
    gates = apply(Op.ADD, Computed(given.places[..., :edge]), Computed(carried[..., :edge]))
    update, reset = _parts(apply(f, gates), 2)
    if linear_first:
        kept = apply(Op.MUL, reset, Computed(carried[..., edge:]))
    else:
        kept = one.recurrence(apply(Op.MUL, reset, hidden), slice(edge, None))
    candidate = apply(g, apply(Op.ADD, Computed(given.places[..., edge:]), kept))
    new = apply(Op.MUL, apply(Op.SUB, 1, update), candidate)
    return [apply(Op.ADD, new, apply(Op.MUL, update, hidden))]


def _lstm(one: _Direction, given: Computed, state: list[Tensor]) -> list[Tensor]:
    apply, (hidden, cell), (f, g, h) = one.call.tensors.apply, state, one.activations
    *gates, candidate = _parts(apply(Op.ADD, given, one.recurrence(hidden)), 4)

    def gate(number: int, seen: Tensor) -> Computed:
        if one.peepholes is None:
            return apply(f, gates[number])
        peep = apply(Op.MUL, np.split(one.peepholes, 3)[number], seen)
        return apply(f, apply(Op.ADD, gates[number], peep))

    taken = apply(Op.MUL, gate(0, cell), apply(g, candidate))
    cell = apply(Op.ADD, apply(Op.MUL, gate(2, cell), cell), taken)
    return [apply(Op.MUL, gate(1, cell), apply(h, cell)), cell]


def _unrolled(cell: _Cell, usual: list[bytes], states: int, call: Call) -> list[Tensor]:
    tensors, inputs = call.tensors, [*call.inputs, *[None] * 8]
    if call.get("clip") or call.get("input_forget"):
        raise ValueError("clip and input_forget are not supported")
    # With the batch first, all but the output for each step differ by this.
    laid = partial(tensors.move, lambda x: x.swapaxes(0, 1) if call.get("layout") else x)
    x, weights, recurrent = (
        laid(call.x),
        call.get("weights", position=1),
        call.get("weights", position=2),
    )
    if set(call.whole("sequence_lens", len(x.shape) and x.shape[0], 4)) != {x.shape[0]}:
        raise ValueError("its sequences must have their full length")
    backwards = {b"forward": [0], b"reverse": [1], b"bidirectional": [0, 1]}[
        call.get("direction", b"forward")
    ]
    names = [name.lower() for name in call.get("activations", usual * len(backwards))]
    if not set(names) <= _ACTIVATIONS.keys():
        raise ValueError("its activations must be Relu, Sigmoid or Tanh")
    biases = call.get("bias", np.zeros((len(backwards), 2 * weights.shape[1]), np.float32), 3)
    peepholes, zero = (
        call.get("peepholes", None, 7),
        np.zeros((len(backwards), x.shape[1], recurrent.shape[2]), np.float32),
    )
    firsts = [zero if one is None else laid(one) for one in inputs[5 : 5 + states]]
    outputs, lasts = [], []
    for n, reverse in enumerate(backwards):
        of_input, of_state = np.split(biases[n], 2)
        activations = [_ACTIVATIONS[name] for name in names[n * len(usual) :][: len(usual)]]
        one = _Direction(
            call, recurrent[n], of_state, None if peepholes is None else peepholes[n], activations
        )
        given = tensors.dense(x, weights[n], of_input, shared=True).places
        state: list[Tensor] = [Computed(tensors.computed(first).places[n]) for first in firsts]
        steps = []
        for step in given[:: -1 if reverse else 1]:
            state = cell(one, Computed(step), state)
            steps.append(tensors.computed(state[0]).places)
        outputs.append(steps[:: -1 if reverse else 1])
        lasts.append([tensors.computed(part).places for part in state])
    every = np.transpose(outputs, (2, 1, 0, 3) if call.get("layout") else (1, 0, 2, 3))
    return [Computed(every), *(laid(Computed(part)) for part in np.swapaxes(lasts, 0, 1))]


OPERATORS: dict[str, Operator] = {
    "GRU": partial(_unrolled, _gru, [b"sigmoid", b"tanh"], 1),
    "LSTM": partial(_unrolled, _lstm, [b"sigmoid", b"tanh", b"tanh"], 2),
    "RNN": partial(_unrolled, _plain, [b"tanh"], 1),
}
