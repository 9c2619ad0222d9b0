"""Each kind of case on which verifiers go wrong, on random networks with a known greatest output.

With three inputs the box is split, and with ten the ReLUs are.
"""

from functools import cache

import numpy as np
import pytest

from safehold_runtime.errors import InputError
from support.networks import greatest, model, node, perceptron, random_layers, save, vnnlib


@cache
def known(inputs, total=None):
    layers = random_layers(inputs + 1, inputs, 5, 1)
    return layers, greatest(layers, total)


def written_with(nodes, layers, **stored):
    """The nodes take `x` to `u`, which the layers take to `y`."""
    (w, b), (v, c) = layers
    rest = (
        node("Gemm", "u w b", "z", transB=1),
        node("Relu", "z", "a"),
        node("Gemm", "a v c", transB=1),
    )
    return model([*nodes, *rest], (1, w.shape[1]), {"w": w, "b": b, "v": v, "c": c, **stored})


def rescaled(layers, scales):
    (w, b), (v, c) = layers
    return perceptron((w * scales[:, None], b * scales), (v / scales, c))


# Each gives a file that computes the layers' function of the unit box, and the box that it takes.
DISGUISES = {
    "near-zero weights": lambda layers: (rescaled(layers, 2.0 ** -np.arange(0, 75, 15)), (0, 1)),
    "almost fixed neurons": lambda layers: (rescaled(layers, np.full(5, 2.0**-24)), (0, 1)),
    "almost fixed inputs": lambda layers: (
        written_with([node("Mul", "x k", "u")], layers, k=2.0**30),
        (0, 2.0**-30),
    ),
    "less a constant": lambda layers: (
        written_with([node("Sub", "x k", "u")], layers, k=3.0),
        (3, 4),
    ),
    "from a constant": lambda layers: (
        written_with([node("Sub", "k x", "u")], layers, k=3.0),
        (2, 3),
    ),
    "divided": lambda layers: (written_with([node("Div", "x k", "u")], layers, k=-4.0), (-4, 0)),
    "a tensor used twice": lambda layers: (
        written_with([node("Add", "x x", "u")], layers),
        (0, 0.5),
    ),
}


@pytest.fixture(params=[3, 10])
def inputs(request):
    return request.param


@pytest.fixture
def word(decide, tmp_path):
    def run(network, box, *conditions, kind="float32"):
        return decide(*save(tmp_path, network, vnnlib(box, 1, *conditions)), kind).verdict.word

    return run


@pytest.mark.parametrize("name", DISGUISES)
def test_however_the_network_is_written(word, inputs, name):
    layers, top = known(inputs)
    network, ends = DISGUISES[name](layers)
    words = [word(network, [ends] * inputs, f"(>= Y_0 {top + gap})") for gap in (1e-3, -1e-3)]
    assert words == ["proved", "refuted"]


def test_a_miss_within_a_solvers_tolerance(word, inputs):
    layers, top = known(inputs)
    for gap, expected in ((1e-7, "proved"), (-1e-7, "refuted")):
        condition = f"(>= Y_0 {top + gap})"
        assert word(perceptron(*layers), [(0, 1)] * inputs, condition, kind="real") == expected


def test_a_linear_constraint_on_the_inputs(word, inputs):
    layers, top = known(inputs, 0.25)
    assert top < greatest(layers) - 0.01
    total = f"(<= (+ {' '.join(f'X_{i}' for i in range(inputs))}) 0.25)"
    for gap, expected in ((1e-3, "proved"), (-1e-3, "refuted")):
        condition = f"(>= Y_0 {top + gap})"
        assert word(perceptron(*layers), [(0, 1)] * inputs, total, condition) == expected


def test_alternatives_and_repeated_variables(word, inputs):
    layers, top = known(inputs)
    for gap, expected in ((1e-3, "proved"), (-1e-3, "refuted")):
        twice = f"(>= (+ Y_0 Y_0 (- Y_0)) {top + gap})"
        either = f"(or (and (>= Y_0 {top + 0.1}) (<= Y_0 {top + 0.2})) (<= Y_0 -99) {twice})"
        assert word(perceptron(*layers), [(0, 1)] * inputs, either) == expected


def test_empty_and_point_boxes(word, inputs):
    adds = perceptron((np.ones((1, inputs)), [0]), ([[1]], [0]))
    point, exactly = [(0.25, 0.25)] * inputs, f"(= Y_0 {inputs / 4})"
    assert word(adds, point, exactly) == "refuted"
    assert word(adds, point, f"(>= Y_0 {inputs / 4 + 1e-4})") == "proved"
    with pytest.raises(InputError, match="no values meet"):
        word(adds, [*point[1:], (0.25, 0.2499999999)], exactly)


@pytest.mark.parametrize("kind", ["float32", "real"])
def test_a_tie_at_one_corner(word, inputs, kind):
    adds, box = perceptron((np.ones((1, inputs)), [0]), ([[1]], [0])), [(0, 1)] * inputs
    assert word(adds, box, f"(>= Y_0 {inputs})", kind=kind) == "refuted"
    assert word(adds, box, f"(> Y_0 {inputs})", kind=kind) in ("proved", "unknown")


def test_a_sum_that_float32_absorbs(word, inputs):
    absorbs = perceptron((np.ones((1, inputs)), [2.0**30]), ([[1]], [-(2.0**30)]))
    words = [word(absorbs, [(1, 2)] * inputs, "(<= Y_0 0.5)", kind=k) for k in ("float32", "real")]
    assert words == ["refuted", "proved"]
