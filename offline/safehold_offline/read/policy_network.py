"""Reads a policy's ONNX file: which output is the action, and what is carried to the next step."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from safehold_offline.model.builder import Builder, Value, call
from safehold_offline.read.mission_file import PolicyTable
from safehold_offline.read.onnx import Translation
from safehold_offline.read.onnx_model import Model, load_model, output_named, require_own_inputs
from safehold_offline.read.sources import Source
from safehold_runtime.errors import InputError
from safehold_runtime.graph import Graph, Op


class PolicyNetwork:
    """`graph` takes the stack of observations and the state, and gives the action and the state."""

    def __init__(self, path: Path, source: Source, table: PolicyTable) -> None:
        self._path, self._table, self.source = path, table, source
        model = load_model(source)
        self._carried = self._state(model)
        self.outputs = self._action(model), *self._carried.values()
        translation = Translation(source, self.outputs)
        self.as_stored = translation.network(self.outputs).graph
        action, *sizes = (math.prod(translation.shape(name)) for name in self.outputs)
        if sizes != [math.prod(model.inputs[name]) for name in self._carried]:
            raise self._error(
                "state", "pairs an input with an output of another size", "Correct it."
            )
        self.state = sum(sizes)
        order = self._input_order(model)
        builder = Builder(len(order))
        outputs = call(self.as_stored, builder.input[order])
        chosen = self._chosen(outputs[:action])
        self.graph: Graph = builder.finish(builder.join([chosen, outputs[action:]]))

    def _state(self, model: Model) -> dict[str, str]:
        """For each input that is carried, the output that it comes from."""
        inputs = {str(n): name for n, name in enumerate(model.inputs, 1)} | {
            x: x for x in model.inputs
        }
        carried = {}
        for given, output in self._table.state.items():
            named = output_named(model, output)
            if given not in inputs or named is None:
                outputs = [one.name for one in model.proto.graph.output]
                problem = (
                    f"{self._table.network} has inputs {list(model.inputs)} and outputs {outputs}"
                )
                raise self._error(f"state.{given}", problem, "Give a name, or a number from 1.")
            carried[inputs[given]] = named
        return carried

    def _action(self, model: Model) -> str:
        table, every = self._table, [str(one.name) for one in model.proto.graph.output]
        # A number counts only the outputs that hold floats, unless the action is an index.
        listed = every if table.choices else list(model.outputs)
        others = [name for name in listed if name not in self._carried.values()]
        known: dict[int | str | None, str] = {name: name for name in every}
        known |= dict(enumerate(listed, 1)) | ({None: others[0]} if len(others) == 1 else {})
        if table.output not in known:
            problem = f"has to say which output of {table.network} is the action"
            remedy = f"Give its number, from 1, or its name: {', '.join(map(repr, every))}."
            raise self._error("output", problem, remedy)
        if isinstance(table.output, int) and listed[1:] and every[0] not in listed:
            remedy = (
                f"Add `choices` for {every[0]!r}, or give a name: {', '.join(map(repr, every))}."
            )
            raise self._error(
                "output", "the first output is an index, which this number skips", remedy
            )
        return known[table.output]

    def _input_order(self, model: Model) -> list[int]:
        """For each of the file's inputs, its place among ours."""
        table, sizes = self._table, {name: math.prod(x) for name, x in model.inputs.items()}
        observed = [name for name in sizes if name not in self._carried]
        stack = np.arange(table.history * len(table.observation)).reshape(table.history, -1)
        if stack.size != (wanted := sum(sizes[name] for name in observed)):
            require_own_inputs(self.source, stack.size)
            times = f" for each of {table.history} steps" * (table.history > 1)
            problem = (
                f"lists {len(table.observation)}{times}, but {table.network} has {wanted} inputs"
            )
            remedy = "List one for each, in the network's order."
            if observed[1:] and sizes[observed[0]] == stack.size:
                remedy += f" For a recurrent state, add state = {{ {observed[1]!r} = OUTPUT }}."
            elif wanted % len(table.observation) == 0:
                remedy += (
                    f" For a stack of frames, set history = {wanted // len(table.observation)}."
                )
            raise self._error("observation", problem, remedy)
        shape = tuple(n for n in model.inputs[observed[0]] if n > 1)
        if table.history > 1 and observed[1:]:
            raise self._error(
                "history", "needs a network with one input of observations", "Join them."
            )
        if table.layout is None and shape == stack.shape == stack.T.shape:
            remedy = 'Write "samples first" for [history, observations], or "channels first".'
            raise self._error(
                "layout", "this is missing, and the network's shape does not tell", remedy
            )
        turned = table.layout == "channels first" or (not table.layout and shape == stack.T.shape)
        ours = iter(
            [*(stack.T if turned else stack).ravel().tolist(), *range(wanted, wanted + self.state)]
        )
        places = {
            name: [next(ours) for _ in range(sizes[name])] for name in (*observed, *self._carried)
        }
        return [place for name in sizes for place in places[name]]

    def _chosen(self, output: Value) -> Value:
        table = self._table
        if not table.choices:
            if len(output) != len(table.action):
                values = f"{len(output)} values in {self.outputs[0]!r}"
                problem = f"lists {len(table.action)}, but {table.network} has {values}"
                raise self._error("action", problem, "List one for each, in the network's order.")
            return output
        if any(len(row) != len(table.action) for row in table.choices):
            raise self._error(
                "choices", "each needs a value for each name in `action`", "Correct it."
            )
        if len(output) not in (1, len(table.choices)):
            problem = (
                f"lists {len(table.choices)}, but {self.outputs[0]!r} has {len(output)} scores"
            )
            raise self._error("choices", problem, "List one for each, in the network's order.")
        return _looked_up(output, [list(map(float, row)) for row in table.choices])

    def _error(self, key: str, problem: str, remedy: str) -> InputError:
        return InputError(self._path, problem, remedy, f"policy.{key}")


def _looked_up(output: Value, rows: Sequence[Sequence[float]]) -> Value:
    """The row with this index, or else with the first top score. With no such row, it is NaN."""
    builder, count = output.builder, len(rows)

    def apply(op: Op, *operands: Value | np.ndarray | float) -> Value:
        return builder.apply(op, *operands, exact=False)

    if len(output) == 1:
        taken = apply(Op.LESS, apply(Op.ABS, apply(Op.SUB, output, np.arange(count))), 0.5)
    else:
        tops = apply(Op.LESS_EQUAL, builder.largest(output, exact=False), output)
        taken = apply(Op.RELU, builder.dense(tops, 2 * np.eye(count) - np.tri(count), exact=False))
    values = builder.dense(taken, np.transpose(rows), exact=False)
    return apply(Op.DIV, values, builder.dense(taken, np.ones(count), exact=False))
