"""Random graphs, the engine on them, and their exact values by no code of the product."""

import mpmath
import numpy as np

from safehold_offline.check.engine.bounds import forward
from safehold_offline.check.engine.program import lower_graph
from safehold_offline.check.engine.workspace import LANES, make_workspace
from safehold_offline.model.builder import Builder
from safehold_runtime.graph import ELEMENTWISE, Op


def random_graph(rng, inputs, *, exact, nodes=8, ops=tuple(ELEMENTWISE), last=0):
    """Its outputs are the values of the `last` nodes, or of all."""
    builder = Builder(inputs)
    values = [builder.input if exact else builder.cast(builder.input)]

    def pick(width):
        if rng.random() < 0.2:
            return builder.constant(rng.normal(size=width), exact=exact)
        value = values[max(rng.integers(len(values), size=2))]
        return value[list(rng.integers(len(value), size=width))]

    for _ in range(nodes):
        width = int(rng.integers(1, 6))
        if rng.random() < 0.35:
            x = pick(int(rng.integers(1, 10)))
            weights = rng.normal(size=(width, len(x))) * (rng.random((width, len(x))) < 0.8)
            values.append(builder.dense(x, weights, rng.normal(size=width), exact=exact))
            continue
        op = ops[rng.integers(len(ops))]
        operands = [pick(width) for _ in range(ELEMENTWISE[op][0])]
        if op is Op.MUL and rng.random() < 0.4:
            operands[1] = operands[0]
        if op in (Op.SQRT, Op.LOG) and rng.random() < 0.8:
            operands[0] = builder.apply(Op.ABS, operands[0], exact=exact)
        values.append(builder.apply(op, *operands, exact=exact))
    return builder.finish(builder.join(values[-last:]))


def random_boxes(rng, graph):
    """One for each lane, from points to wide ones."""
    centre = rng.normal(size=(LANES, graph.inputs)) * 10 ** rng.uniform(-2, 1, (LANES, 1))
    radius = 10 ** rng.uniform(-9, 0.7, (LANES, 1)) * (rng.random(centre.shape) < 0.8)
    return centre - radius, centre + radius


def enclose(graph, lower, upper, refine=False):
    program = lower_graph(graph)
    work = make_workspace(program, refine)
    work.lower[:], work.upper[:] = program.floor[:, None], np.inf
    work.lower[: graph.inputs] = np.broadcast_to(lower, (LANES, graph.inputs)).T
    work.upper[: graph.inputs] = np.broadcast_to(upper, (LANES, graph.inputs)).T
    forward(program, work)
    return program, work, program.of_value[-graph.outputs :]


_REAL = {
    Op.ADD: lambda a, b: a + b,
    Op.SUB: lambda a, b: a - b,
    Op.MUL: lambda a, b: a * b,
    Op.DIV: lambda a, b: a / b,
    Op.MIN: min,
    Op.MAX: max,
    Op.LESS: lambda a, b: mpmath.mpf(a < b),
    Op.LESS_EQUAL: lambda a, b: mpmath.mpf(a <= b),
    Op.WHERE: lambda c, a, b: a if c > 0.5 else b,
    Op.NEG: lambda a: -a,
    Op.ABS: abs,
    Op.RELU: lambda a: max(a, mpmath.mpf(0)),
    Op.SQRT: mpmath.sqrt,
    Op.EXP: mpmath.exp,
    Op.SIN: mpmath.sin,
    Op.COS: mpmath.cos,
    Op.TANH: mpmath.tanh,
    Op.SIGMOID: lambda a: 1 / (1 + mpmath.exp(-a)),
    Op.LOG: mpmath.log,
    Op.ERF: mpmath.erf,
    Op.CAST: lambda a: a,
}


def real_outputs(graph, point):
    """To 60 digits."""
    with mpmath.workdps(60):
        values = [[mpmath.mpf(float(x)) for x in point]]
        for node in graph.nodes[1:]:
            operands = [values[i] for i in node.operands]
            if node.op is Op.CONSTANT:
                values.append([mpmath.mpf(float(x)) for x in node.data])
            elif node.op is Op.GATHER:
                laid_out = [x for operand in operands for x in operand]
                values.append([laid_out[i] for i in node.data])
            elif node.op is Op.DENSE:
                rows = np.asarray(node.data, float).tolist()
                values.append([mpmath.fdot(row, [*operands[0], 1]) for row in rows])
            else:
                values.append([_REAL[node.op](*one) for one in zip(*operands, strict=True)])
        return values[-1]
