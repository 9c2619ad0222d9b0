"""The bounds on each composed operator over a box, against its formula in mpmath."""

import mpmath as mp
import numpy as np
import pytest

from safehold_offline.check.engine.lines import output_ranges
from safehold_offline.model.builder import over_reals
from safehold_offline.read.onnx import read_onnx
from support.networks import in_memory, model, node

N = 6
RANDOM = np.random.default_rng(0)
KERNEL, W, R, B = (np.float32(RANDOM.normal(size=x)) for x in (3, (1, 4, 1), (1, 4, 1), (1, 8)))


def single(x):
    return mp.mpf(float(np.float32(x)))


def each(function):
    return lambda xs: [function(x) for x in xs]


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def softplus(x):
    return mp.log(1 + mp.exp(x))


def log_sum_exp(xs):
    return mp.log(sum(map(mp.exp, xs)))


def normalised(xs, centred=True):
    xs = [x - centred * sum(xs) / N for x in xs]
    return [x / mp.sqrt(sum(y * y for y in xs) / N + single(1e-5)) for x in xs]


def windows(xs, padding):
    return [[padding, *xs, padding][n : n + 3] for n in range(N)]


def gate(number, x, h):
    w, r, (b, c) = W[0, number, 0], R[0, number, 0], B[0, [number, 4 + number]]
    return single(w) * x + single(b), single(r) * h + single(c)


def gru(xs):
    states = [0]
    for x in xs:
        update, reset = (sigmoid(sum(gate(n, x, states[-1]))) for n in (0, 1))
        given, carried = gate(2, x, states[-1])
        states.append((1 - update) * mp.tanh(given + reset * carried) + update * states[-1])
    return states[1:]


def lstm(xs):
    states, cell = [0], 0
    for x in xs:
        i, o, f, c = (sum(gate(n, x, states[-1])) for n in range(4))
        cell = sigmoid(f) * cell + sigmoid(i) * mp.tanh(c)
        states.append(sigmoid(o) * mp.tanh(cell))
    return states[1:]


def cubic(x):
    return mp.sqrt(single(2 / np.pi)) * (x + single(0.044715) * x**3)


STORED = {"ones": np.ones(N), "kernel": KERNEL[None, None], "three": 3.0, "less": -2.0, "part": 1.5}
STORED |= {
    "w4": W,
    "r4": R,
    "b4": B,
    "w3": W[:, :3],
    "r3": R[:, :3],
    "b3": B[:, [0, 1, 2, 4, 5, 6]],
}
ROW, LINE, STEPS = (1, N), (1, 1, N), (N, 1, 1)
POOL = {"kernel_shape": [3], "pads": [1, 1]}
# The node, its input's shape, and its formula. A name that starts with + needs positive inputs.
CASES = {
    "Erf": (node("Erf", "x"), ROW, each(mp.erf)),
    "+Log": (node("Log", "x"), ROW, each(mp.log)),
    "Gelu": (node("Gelu", "x"), ROW, each(lambda x: x * mp.ncdf(x))),
    "Gelu tanh": (
        node("Gelu", "x", approximate="tanh"),
        ROW,
        each(lambda x: x * (1 + mp.tanh(cubic(x))) / 2),
    ),
    "Softplus": (node("Softplus", "x"), ROW, each(softplus)),
    "Softsign": (node("Softsign", "x"), ROW, each(lambda x: x / (1 + abs(x)))),
    "Mish": (node("Mish", "x"), ROW, each(lambda x: x * mp.tanh(softplus(x)))),
    "Selu": (
        node("Selu", "x", alpha=1.5, gamma=2.0),
        ROW,
        each(lambda x: 2 * x if x > 0 else 3 * mp.expm1(x)),
    ),
    "Celu": (
        node("Celu", "x", alpha=2.0),
        ROW,
        each(lambda x: x if x > 0 else 2 * mp.expm1(x / 2)),
    ),
    "HardSwish": (
        node("HardSwish", "x"),
        ROW,
        each(lambda x: x * min(max(single(1 / 6) * x + 0.5, 0), 1)),
    ),
    "Swish": (node("Swish", "x"), ROW, each(lambda x: x * sigmoid(x))),
    "Sign": (node("Sign", "x"), ROW, each(mp.sign)),
    "Equal": (node("Equal", "x three"), ROW, each(lambda x: int(x == 3))),
    "Pow": (node("Pow", "x three"), ROW, each(lambda x: x**3)),
    "+Pow below 0": (node("Pow", "x less"), ROW, each(lambda x: x**-2)),
    "+Pow in part": (node("Pow", "x part"), ROW, each(lambda x: x**1.5)),
    "+Pow of itself": (node("Pow", "x x"), ROW, each(lambda x: x**x)),
    "LogSoftmax": (node("LogSoftmax", "x"), ROW, lambda xs: [x - log_sum_exp(xs) for x in xs]),
    "LayerNorm": (node("LayerNormalization", "x ones"), ROW, normalised),
    "RMSNorm": (node("RMSNormalization", "x ones"), ROW, lambda xs: normalised(xs, False)),
    "ReduceSum": (node("ReduceSum", "x"), ROW, lambda xs: [sum(xs)]),
    "ReduceMean": (node("ReduceMean", "x"), ROW, lambda xs: [sum(xs) / N]),
    "ReduceMax": (node("ReduceMax", "x"), ROW, lambda xs: [max(xs)]),
    "ReduceMin": (node("ReduceMin", "x"), ROW, lambda xs: [min(xs)]),
    "ReduceProd": (node("ReduceProd", "x"), ROW, lambda xs: [mp.fprod(xs)]),
    "ReduceL1": (node("ReduceL1", "x"), ROW, lambda xs: [mp.norm(xs, 1)]),
    "ReduceL2": (node("ReduceL2", "x"), ROW, lambda xs: [mp.norm(xs)]),
    "ReduceSumSquare": (node("ReduceSumSquare", "x"), ROW, lambda xs: [mp.norm(xs) ** 2]),
    "+ReduceLogSum": (node("ReduceLogSum", "x"), ROW, lambda xs: [mp.log(sum(xs))]),
    "ReduceLogSumExp": (node("ReduceLogSumExp", "x"), ROW, lambda xs: [log_sum_exp(xs)]),
    "MatMul": (node("MatMul", "x x"), (N,), lambda xs: [mp.fdot(xs, xs)]),
    "Conv": (
        node("Conv", "x kernel", pads=[1, 1]),
        LINE,
        lambda xs: [mp.fdot(x, KERNEL.tolist()) for x in windows(xs, 0)],
    ),
    "MaxPool": (
        node("MaxPool", "x", **POOL),
        LINE,
        lambda xs: list(map(max, windows(xs, -mp.inf))),
    ),
    "AveragePool": (
        node("AveragePool", "x", count_include_pad=1, **POOL),
        LINE,
        lambda xs: [sum(x) / 3 for x in windows(xs, 0)],
    ),
    "GRU": (node("GRU", "x w3 r3 b3", hidden_size=1, linear_before_reset=1), STEPS, gru),
    "LSTM": (node("LSTM", "x w4 r4 b4", hidden_size=1), STEPS, lstm),
}


@pytest.mark.parametrize("name", CASES)
def test_true_values_lie_within_the_bounds_which_close_in_on_them(name):
    step, shape, formula = CASES[name]
    graph = over_reals(read_onnx(in_memory(model([step], shape, STORED, 24))))
    random = np.random.default_rng(1)
    centres, radii = 2 * random.normal(size=(40, N)), np.geomspace(1e-8, 1, 40)[:, None]
    centres = np.abs(centres) + 2 * radii + 0.01 if name[0] == "+" else centres
    lower, upper = centres - radii, centres + radii
    least, greatest = output_ranges(graph, lower, upper)
    assert np.isfinite(least).mean() > 0.9
    assert (greatest - least)[0].max() < 1e-5 * (1 + np.abs(least[0]).max())
    with mp.workdps(50):
        for box in range(len(centres)):
            point = np.clip(
                centres[box] + radii[box] * random.uniform(-2, 2, N), lower[box], upper[box]
            )
            true = formula([mp.mpf(x) for x in point.tolist()])
            for low, value, high in zip(
                least[box].tolist(), true, greatest[box].tolist(), strict=True
            ):
                assert low <= value <= high
