"""onnxruntime, the reference for what an ONNX file means."""

import re
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import ModelProto, helper, version_converter

from safehold_offline.check.engine.bounds import forward
from safehold_offline.check.engine.program import Program, lower_graph
from safehold_offline.check.engine.rewrites import Loose, loosened
from safehold_offline.check.engine.workspace import Workspace, lanes, make_workspace
from safehold_offline.model.obligation import Reals
from safehold_offline.networks.onnx_runtime import LEVELS, Level, open_session
from safehold_offline.read.onnx_model import Outputs, load_model
from safehold_offline.read.onnx_tensors import MAX_VALUES
from safehold_offline.read.sources import Source
from safehold_offline.search.branch import is_wide
from safehold_runtime.errors import InputError
from safehold_runtime.functions import Floats
from safehold_runtime.graph import Graph, Op, compute

_SAMPLES = 48
_BOUNDED_WEIGHTS = 1 << 22  # the engine bounds as many samples as take about this many products
_OLDEST_OPSET = 7  # that onnxruntime runs
# Each operation is disturbed by about 16 roundings, in several trials, to see what rounding can do.
_DISTURBANCE = 2.0**-20
_TRIALS = 8
_ALLOWANCE = 16
_ROUNDED = {Op.MUL, Op.DIV, Op.SQRT, Op.EXP, Op.LOG}
_APPROXIMATED = {Op.SIN, Op.COS, Op.TANH, Op.SIGMOID, Op.LOG, Op.ERF}
_CAUSES = (
    ("under development|IR version", "its opset or format is too new", "Export it with opset 17."),
    (
        "NOT_IMPLEMENTED|No Op registered|not a registered",
        "it lacks an operator for these types",
        "Export it in float32, with standard operators.",
    ),
    (
        r"(?i)shape|dimension|rank|broadcast",
        "the shapes of its tensors do not fit",
        "Export it again, with a batch size of 1.",
    ),
)
_INVALID = "it is not valid ONNX", "Export it again."


class Reference:
    """The file as onnxruntime runs it, with inputs and outputs flat as in our graph."""

    def __init__(self, source: Source, output: Outputs = None, level: Level = "ENABLE_ALL") -> None:
        self._source, self._model = source, load_model(source, output)
        proto = self._model.proto
        try:
            if self._model.opset < _OLDEST_OPSET:
                proto = version_converter.convert_version(_with_matrices(proto), _OLDEST_OPSET)
            self._session = open_session(proto.SerializeToString(), level)
        except Exception as error:  # onnxruntime's errors share no narrower class
            raise self._refusal(error) from error

    def __call__(self, inputs: ArrayLike) -> Floats:
        """One row of outputs for each row of inputs."""
        rows = np.atleast_2d(np.asarray(inputs, np.float32))
        # A file with a fixed batch gets different rows in it, which shows up any mixing of them.
        batches = (np.arange(len(rows))[:, None] + np.arange(self._model.batch)) % len(rows)
        return np.array([self._first_of(rows[batch]) for batch in batches], np.float32)

    def _first_of(self, rows: Floats) -> Floats:
        feed: dict[str, Any] = {}
        start = 0
        for name, shape in self._model.inputs.items():
            end = start + int(np.prod(shape))
            feed[name] = rows[:, start:end].reshape((-1, *shape[1:]) if shape else ())
            feed[name] = feed[name].astype(float if name in self._model.doubles else np.float32)
            start = end
        try:
            outputs = self._session.run(list(self._model.outputs), feed)
        except Exception as error:
            raise self._refusal(error) from error
        return np.concatenate([self._table(one).reshape(len(rows), -1)[0] for one in outputs])

    def _table(self, output: Any) -> Floats:
        if isinstance(output, list):  # from ZipMap: a dictionary of scores for each row
            node = next(n for n in self._model.proto.graph.node if n.op_type == "ZipMap")
            labels = [x for a in node.attribute for x in (*a.ints, *map(bytes.decode, a.strings))]
            output = [[scores[label] for label in labels] for scores in output]
        return np.asarray(output, np.float32)

    def _refusal(self, error: Exception) -> InputError:
        """Its own messages are mostly assertions in its source."""
        said, model = str(error), self._model
        named = (
            x
            for x in model.proto.graph.node
            if x.name and re.search(rf"[('\"]{re.escape(x.name)}[)'\"]", said)
        )
        kinds = (
            x for x in model.proto.graph.node if re.search(rf"\b{re.escape(x.op_type)}\b", said)
        )
        node = next(chain(named, kinds), None)
        why, remedy = next((x for words, *x in _CAUSES if re.search(words, said)), _INVALID)
        place = f"{node.op_type} node {node.name or node.output[0]!r}" if node else ""
        return InputError(self._source.path, f"onnxruntime cannot run it, as {why}", remedy, place)


def _with_matrices(proto: ModelProto) -> ModelProto:
    """Old converters gave Gemm a tensor of any rank, which Caffe2 took for a matrix."""
    nodes = []
    for node in proto.graph.node:
        if node.op_type == "Gemm" and node.input and node.output:
            flat = f"{node.output[0]} as a matrix"
            nodes.append(helper.make_node("Flatten", node.input[:1], [flat], axis=1))
            node.input[0] = flat
        nodes.append(node)
    if len(nodes) == len(proto.graph.node):
        return proto
    kinds = ((one.name, one.type.tensor_type.elem_type) for one in proto.graph.output)
    outputs = [helper.make_tensor_value_info(*kind, None) for kind in kinds]
    graph = helper.make_graph(nodes, "old", proto.graph.input, outputs, proto.graph.initializer)
    return helper.make_model(graph, opset_imports=proto.opset_import, ir_version=proto.ir_version)


def require_agreement(
    source: Source,
    graph: Graph,
    lower: ArrayLike | None = None,
    upper: ArrayLike | None = None,
    output: Outputs = None,
) -> None:
    """Raise InputError unless `graph` and onnxruntime agree on samples, from the box if given.

    At each level of its optimiser, onnxruntime has to be within the bounds that a proof relies on.
    Those are for the worst case, which in a deep network is wide enough to hide a misreading. So
    it also has to be within what errors of that size do when their signs are random.
    """
    single = graph.flyable  # or else the file has float64, which no bound is for
    graph, random = loosened(graph if single else _in_float32(graph)), np.random.default_rng(0)
    count = int(np.clip(MAX_VALUES // graph.offsets[-1], 4, _SAMPLES))
    shape = (count, graph.inputs)
    with np.errstate(all="ignore"):
        if lower is None or upper is None:
            samples = random.normal(size=shape) * np.geomspace(0.01, 10, count)[:, None]
        else:
            share = random.random(shape)
            samples = (1 - share) * np.asarray(lower, float) + share * np.asarray(upper, float)
        inputs = samples.astype(np.float32)
        ours = _disturbed(graph, inputs, 0, random)
        trials = [_disturbed(graph, inputs, _DISTURBANCE, random) for _ in range(_TRIALS)]
        tolerance = _ALLOWANCE * np.abs(np.array(trials) - ours).max(axis=0) + 1e-30
        low, high = np.float64(ours) - tolerance, np.float64(ours) + tolerance
        weights = sum(node.data.size for node in graph.nodes)
        some = slice(None, None, min(count // 2, 1 + count * weights // _BOUNDED_WEIGHTS))
        if single:
            least, greatest = bounds_at(graph, inputs[some])
            low[some], high[some] = np.fmax(low[some], least), np.fmin(high[some], greatest)
    for level in reversed(LEVELS):
        theirs = Reference(source, output, level)(inputs)
        if difference := _difference(inputs, theirs, ours, low, high):
            raise InputError(
                source.path,
                f"safehold and onnxruntime read this network differently: {difference}",
                "Export it with a batch size of 1. If that does not help, please report it.",
            )


def _in_float32(graph: Graph) -> Graph:
    nodes = (
        x if x.op is Op.GATHER else replace(x, data=x.data.astype(np.float32)) for x in graph.nodes
    )
    return Graph(tuple(replace(node, exact=False) for node in nodes))


def wide_ranges(graph: Graph, lower: Reals, upper: Reals) -> tuple[Reals, Reals]:
    """As `output_ranges`, with no memory for each input and value."""
    program = lower_graph(graph)
    return _ranges(graph, program, make_workspace(program, wide=True), lower, upper)


def bounds_at(graph: Graph, inputs: Floats) -> tuple[Reals, Reals]:
    """The engine's bounds on the outputs at each row of inputs. Infinite where it has none."""
    points = inputs.astype(float)
    if is_wide(graph):
        return wide_ranges(graph, points, points)
    # An input that does not vary needs no coefficient in the forms.
    program = lower_graph(graph)._replace(inputs=0)
    return _ranges(graph, program, make_workspace(program), points, points)


def _ranges(
    graph: Graph, program: Program, work: Workspace, lower: Reals, upper: Reals
) -> tuple[Reals, Reals]:
    outputs = program.of_value[-graph.outputs :]
    least, greatest = np.full((2, len(lower), len(outputs)), [[[-np.inf]], [[np.inf]]])
    for start in range(0, len(lower), lanes(work)):
        rows = np.minimum(start + np.arange(lanes(work)), len(lower) - 1)
        work.lower[:], work.upper[:] = program.floor[:, None], np.inf
        work.lower[: graph.inputs], work.upper[: graph.inputs] = lower[rows].T, upper[rows].T
        forward(program, work)
        defined = work.defined == len(program.opcode)
        least[rows[defined]] = work.lower[outputs].T[defined]
        greatest[rows[defined]] = work.upper[outputs].T[defined]
    return least, greatest


def _difference(
    inputs: Floats, theirs: Floats, ours: Floats, low: Reals, high: Reals
) -> str | None:
    if theirs.shape != ours.shape:
        return f"it has {theirs.shape[1]} outputs there and {ours.shape[1]} here"
    # Where a value overflows the graph is undefined, and nothing is proved about it.
    wrong = np.isfinite(low) & np.isfinite(high) & ~((low <= theirs) & (theirs <= high))
    if not wrong.any():
        return None
    row, output = np.argwhere(wrong)[0]
    return (
        f"at input {np.array2string(inputs[row], threshold=8)}, output {output} is "
        f"{theirs[row, output]:.7g} there and {ours[row, output]:.7g} here"
    )


def _disturbed(graph: Graph, inputs: Floats, size: float, random: np.random.Generator) -> Floats:
    """The outputs, with each operation off by about `size` times the terms that it adds up."""
    values = [inputs]
    for node in graph.nodes[1:]:
        operands = [values[index] for index in node.operands]
        scale: Any = 0.0
        if node.op is Op.DENSE:
            weights, bias = node.data[:, :-1], node.data[:, -1]
            value = operands[0] @ weights.T + bias
            scale = np.abs(operands[0]) @ np.abs(weights.T) + np.abs(bias)
        else:
            value = np.broadcast_to(compute(node, operands), (len(inputs), node.width))
            scale = np.abs(value) * (node.op in _ROUNDED) + (node.op in _APPROXIMATED)
            if node.op in (Op.ADD, Op.SUB):
                scale = sum(map(np.abs, operands))
        if isinstance(node, Loose):
            scale = scale * max(1.0, node.relative / (_ALLOWANCE * _DISTURBANCE))
        values.append((value + size * scale * random.normal(size=value.shape)).astype(np.float32))
    finite = np.isfinite(np.concatenate(values, axis=1)).all(axis=1, keepdims=True)
    return np.where(finite, values[-1], np.float32(np.nan))
