from fractions import Fraction

import numpy as np
import pytest
from onnx import TensorProto

from safehold_offline.check.network.verify import property_obligations
from safehold_offline.model.box import Box
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.model.property import Case, Constraint, Property
from safehold_offline.networks.reference import Reference
from safehold_offline.read.onnx import read_network
from safehold_runtime.graph import evaluate
from support.networks import in_memory, model, node, perceptron, save, vnnlib

SOFTMAX = in_memory(model([node("Softmax", "x")], (1, 5)))
BOTH = [node("Softmax", "x", "p"), node("ArgMax", "p", axis=1)]


def test_only_a_whole_tail_is_taken_off():
    def tail(nodes, **options):
        found = read_network(in_memory(model(nodes, (1, 4), {"i": [1, 0, 2, 3]}, **options)))
        return found.softmax, found.arg_max, len(found.body.nodes) == 1

    assert tail([node("Softmax", "x", "p"), node("Identity", "p")]) == (True, False, True)
    assert tail(BOTH, output_type=TensorProto.INT64) == (True, True, True)
    assert tail([node("Softmax", "x", "p"), node("Neg", "p")]) == (False, False, False)
    assert tail([node("Softmax", "x", "p"), node("Gather", "p i", axis=1)]) == (False, False, False)
    assert tail([node("Softmax", "x", axis=0)]) == (False, False, False)


@pytest.mark.parametrize("scale", [1e-7, 1, 30, 200])
def test_whatever_meets_a_constraint_meets_its_restatement(scale):
    """Constraints are as tight as can be on what onnxruntime, or a board, computes."""
    network, random = read_network(SOFTMAX), np.random.default_rng(0)
    points = np.float32(scale * random.normal(size=(12, 5)))
    for run in (Reference(SOFTMAX), lambda x: evaluate(network.graph, x)):
        for point, row in zip(points, run(points), strict=True):
            p = [Fraction(float(one)) for one in row]
            met = [
                ({k: 1, w: -1}, 0) for k in range(5) for w in range(5) if k != w and p[k] >= p[w]
            ]
            for weights in (
                *np.eye(5, dtype=int),
                *-np.eye(5, dtype=int),
                random.integers(1, 9, 5) * [1, -1, 1, -1, 0],
            ):
                used = {k: int(w) for k, w in enumerate(weights) if w}
                met.append((used, -sum(w * p[k] for k, w in used.items())))
            constraints = tuple(
                Constraint({5 + k: Fraction(w) for k, w in used.items()}, Fraction(constant), False)
                for used, constant in met
            )
            claim = Property((Case(Box.of([(Fraction(0), Fraction(0))] * 5), constraints),))
            (obligation,) = property_obligations(network, claim, "float32")
            assert (evaluate_ideal(obligation.graph, point) >= 0).all()


@pytest.mark.parametrize(
    ("box", "condition", "in_float32", "over_the_reals"),
    [
        # The first two probabilities underflow, and are then equal.
        ([(-201, -200), (-301, -300), (0, 1)], "(>= Y_1 Y_0)", "refuted", "proved"),
        (
            [(200, 300), (-300, 199), (-300, 0)],
            "(or (>= Y_1 Y_0) (>= Y_2 Y_0))",
            "proved",
            "proved",
        ),
        # e / (e + 2) is 0.57612.
        ([(0, 1)] * 3, "(>= Y_0 0.577)", "proved", "proved"),
        ([(0, 1)] * 3, "(>= Y_0 0.576)", "refuted", "refuted"),
        ([(0, 1)] * 3, "(<= (+ Y_1 Y_2) 0.423)", "proved", "proved"),
        ([(0, 1)] * 3, "(<= (+ Y_1 Y_2) 0.424)", "refuted", "refuted"),
        ([(0, 1)] * 3, "(>= Y_0 (+ X_1 0.577))", "proved", "proved"),
        ([(0, 1)] * 3, "(>= Y_0 (+ X_1 0.576))", "refuted", "refuted"),
    ],
)
def test_claims_on_probabilities(decide, tmp_path, box, condition, in_float32, over_the_reals):
    network = perceptron((np.eye(3), [0, 0, 0]), tail="Softmax")
    paths = save(tmp_path, network, vnnlib(box, 3, condition))
    words = [decide(*paths, kind).verdict.word for kind in ("float32", "real")]
    assert words == [in_float32, over_the_reals]


def test_an_index_taken_from_probabilities(decide, tmp_path):
    network = model(BOTH, (1, 3), output_type=TensorProto.INT64)
    for low, condition, expected in (
        (1.01, "(not (= Y_0 1))", "proved"),
        (0.99, "(not (= Y_0 1))", "refuted"),
        (1.01, "(>= Y_0 (+ X_0 1.5))", "proved"),
        (1.01, "(>= Y_0 (+ X_0 0.5))", "refuted"),
        (0, "(>= Y_0 3)", "proved"),
    ):
        paths = save(tmp_path, network, vnnlib([(0, 1), (low, 2), (0, 1)], 1, condition))
        assert decide(*paths, "float32").verdict.word == expected
