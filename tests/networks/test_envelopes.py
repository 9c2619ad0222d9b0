"""Envelopes, against a mixed-integer program that shares no code with the prover."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import Bounds, LinearConstraint, milp

from safehold_offline.check.engine.reference import by_reference
from safehold_offline.check.engine.splits import check_forest
from safehold_offline.check.network.envelopes import envelope_obligation
from safehold_offline.jobs import Deadline
from safehold_offline.model.verdict import Rejected
from safehold_offline.read.onnx import read_onnx
from safehold_offline.search.branch import prove_on_boxes
from safehold_offline.wheel.envelopes import (
    PROVED,
    REFUTED,
    UNKNOWN,
    Envelopes,
    decide_envelopes,
)
from support.networks import in_memory, perceptron, random_layers, run_layers

BINS, UNITS = 8, 5
(W, B), (V, _) = random_layers(2, BINS, UNITS, 4)
W, B = 8 * W, -W.sum(axis=1)  # every ReLU switches among the histograms
LAYERS = (W, B), (V, np.zeros(4))
NETWORK = read_onnx(in_memory(perceptron(*LAYERS)))


def envelopes_of(winner, count=24):
    random = np.random.default_rng(winner)
    centres = random.dirichlet(np.ones(BINS), 3000)
    centres = centres[run_layers(LAYERS, centres).argmax(axis=1) == winner][:count]
    assert len(centres) == count
    spread = np.geomspace(0.01, 0.6, count)[:, None, None]
    samples = centres[:, None] * np.exp(spread * random.normal(size=(count, 10, BINS)))
    return Envelopes.around(np.float32(samples / samples.sum(axis=2, keepdims=True)))


def best_lead(leader, others, lower, upper, totals):
    """The most by which `leader` can be ahead of all `others`. Unknowns: h, ReLUs, on, lead."""
    big, eye, none = 30.0, np.eye(UNITS), np.zeros((UNITS, 1))
    leads = V[leader] - V[others]
    rows = [
        LinearConstraint(np.hstack((-W, eye, 0 * eye, none)), lb=B),
        LinearConstraint(np.hstack((-W, eye, big * eye, none)), ub=B + big),
        LinearConstraint(np.hstack((0 * W, eye, -big * eye, none)), ub=0),
        LinearConstraint([[*[0] * BINS, *lead, *[0] * UNITS, -1] for lead in leads], lb=0),
        LinearConstraint([1] * BINS + [0] * (2 * UNITS + 1), *totals),
    ]
    bounds = Bounds([*lower, *[0] * 2 * UNITS, -big], [*upper, *[big] * UNITS, *[1] * UNITS, big])
    whole = [0] * (BINS + UNITS) + [1] * UNITS + [0]
    return -milp(-np.eye(len(whole))[-1], constraints=rows, bounds=bounds, integrality=whole).fun


@pytest.mark.parametrize("options", [{}, {"with_total": False}, {"detection": True}], ids=str)
@pytest.mark.parametrize("winner", [0, 2])
def test_verdicts_match_an_exact_solver(winner, options):
    envelopes = envelopes_of(winner)
    found = decide_envelopes(NETWORK, winner, envelopes, Deadline(), **options)
    assert set(found.verdicts) == {PROVED, REFUTED}
    threats = [(rival, [winner]) for rival in range(4) if rival != winner]
    if winner and "detection" in options:
        threats = [(0, [1, 2, 3])]
    for row, verdict in enumerate(found.verdicts):
        lower, upper = envelopes.lower[row], envelopes.upper[row]
        totals = (0, BINS) if "with_total" in options else envelopes.totals[row]
        if verdict == PROVED:
            assert max(best_lead(*threat, lower, upper, totals) for threat in threats) < 0
        else:
            histogram = found.counterexamples[row].astype(float)
            assert ((lower <= histogram) & (histogram <= upper)).all()
            assert totals[0] <= histogram.sum() <= totals[1]
            scores = run_layers(LAYERS, histogram)
            assert any(scores[rival] >= scores[others].max() - 1e-5 for rival, others in threats)


def test_no_time_gives_no_false_verdict():
    envelopes = envelopes_of(2)
    hurried, full = (
        decide_envelopes(NETWORK, 2, envelopes, d).verdicts for d in (Deadline(0), Deadline())
    )
    assert UNKNOWN in hurried
    assert ((hurried == full) | (hurried == UNKNOWN)).all()


def test_the_checker_holds_each_box_to_its_own_tree():
    envelopes, obligation = envelopes_of(2, 200), envelope_obligation(NETWORK, 2, with_total=False)
    verdicts = decide_envelopes(NETWORK, 2, envelopes, Deadline(), with_total=False).verdicts
    lower, upper = envelopes.lower[verdicts == PROVED], envelopes.upper[verdicts == PROVED]
    proof = prove_on_boxes(obligation, lower, upper, lambda which, _: which < 0, Deadline()).proof
    assert proof.leaves > len(lower)
    check_forest(obligation, lower, upper, proof)
    with by_reference():
        check_forest(obligation, lower, upper, proof)
    false = np.flatnonzero(verdicts == REFUTED)[0]
    for row in range(0, len(lower), 3):
        other_lower, other_upper = lower.copy(), upper.copy()
        other_lower[row], other_upper[row] = envelopes.lower[false], envelopes.upper[false]
        with pytest.raises(Rejected, match="not shown"):
            check_forest(obligation, other_lower, other_upper, proof)
    tree, given = proof.tree, proof.multipliers
    one_more = (
        np.vstack((lower, envelopes.lower[false])),
        np.vstack((upper, envelopes.upper[false])),
    )
    for boxes, broken in (
        (one_more, proof),
        ((lower - 1, upper), proof),
        ((lower * np.nan, upper), proof),
        ((lower, upper), replace(proof, tree=tree._replace(parent=tree.parent[::-1] + 1))),
        ((lower, upper), replace(proof, multipliers=given._replace(weight=0 * given.weight))),
    ):
        for checker in (nullcontext, by_reference):
            with pytest.raises(Rejected), checker():
                check_forest(obligation, *boxes, broken)
