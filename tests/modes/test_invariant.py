import random
from dataclasses import replace

import pytest

from safehold_offline.check.circuit.answers import replay
from safehold_offline.check.circuit.invariant import check_invariant, check_property
from safehold_offline.check.circuit.prove import aiger_invariant
from safehold_offline.dar.engine.decide import decide
from safehold_offline.jobs import Deadline
from safehold_offline.model.aiger import to_aiger
from safehold_offline.model.circuits import Property, Trace
from safehold_offline.model.verdict import Proved, Rejected
from safehold_runtime.circuit import FALSE, TRUE, Circuit, Latch
from support.circuits import proves, proves_by_induction, random_property

# Input 2 passes through latch 4 to latch 6, which is bad.
PIPE = Circuit(1, (Latch(2), Latch(4)))
OPEN = Property("open", PIPE, 6)
SHUT = Property("shut", replace(PIPE, constraints=(3,)), 6)
BOTH_LOW = Circuit(2, gates=((3, 5),), outputs=(6,))


def accepted(claim, invariant, depth=0):
    try:
        check_invariant(claim, invariant, depth)
    except Rejected:
        return False
    return True


@pytest.mark.parametrize(
    ("claim", "invariant", "reason"),
    [
        (SHUT, Circuit(2, outputs=(FALSE,)), "at reset"),
        (SHUT, Circuit(2, outputs=(5,)), "every step"),
        (OPEN, BOTH_LOW, "every step"),
        (SHUT, Circuit(2, outputs=(TRUE,)), "rule out"),
        (SHUT, Circuit(3, outputs=(TRUE,)), "number of latches"),
        (SHUT, Circuit(2), "one output"),
        (SHUT, replace(BOTH_LOW, constraints=(FALSE,)), "one output"),
        (SHUT, Circuit(2, (Latch(6),), outputs=(6,)), "no latches"),
    ],
)
def test_each_obligation_can_fail(claim, invariant, reason):
    with pytest.raises(Rejected, match=reason):
        check_invariant(claim, invariant)


def test_the_checker_agrees_with_enumeration_on_damaged_invariants():
    chance, answers = random.Random(0), []
    for seed in range(300):
        claim = random_property(seed)
        verdict = decide(claim, Deadline()).verdict
        if isinstance(verdict, Proved) and (invariant := verdict.proof.circuit()).gates:
            for index, (left, right) in enumerate(invariant.gates):
                gates = list(invariant.gates)
                gates[index] = chance.choice([(left ^ 1, right), (left, TRUE), (FALSE, right)])
                damaged = replace(invariant, gates=tuple(gates))
                answers.append(accepted(claim, damaged))
                assert answers[-1] == proves(damaged, claim), seed
    assert set(answers) == {False, True}


def test_the_checker_agrees_with_enumeration_on_induction():
    chance, needed = random.Random(0), 0
    for seed in range(400):
        claim = random_property(seed)
        count = len(claim.circuit.latches)
        clause = (chance.randrange(2, 2 * count + 2), chance.randrange(2, 2 * count + 2))
        for root in (TRUE, 2 * count + 3):
            invariant = Circuit(count, gates=(clause,), outputs=(root,))
            answers = [accepted(claim, invariant, depth) for depth in (0, 1, 2, 5)]
            assert answers == [proves_by_induction(invariant, claim, k) for k in (0, 1, 2, 5)], seed
            needed += answers[-1] and not answers[1]
    assert needed > 5


def test_induction_needs_its_base_case_and_a_sane_depth():
    anything = Circuit(2, outputs=(TRUE,))
    check_invariant(SHUT, anything, 2)
    # It fails at reset, and no run keeps the constraint in the step after that.
    once = Property("once", Circuit(0, (Latch(TRUE), Latch(TRUE)), constraints=(5,)), 3)
    for claim, depth, reason in [
        (SHUT, 1, "rule out"),
        (OPEN, 2, "rule out"),
        (OPEN, 3, "in step 2"),
        (once, 1, "in step 0"),
        (SHUT, -1, "too large"),
        (SHUT, 999_999, "too large"),
    ]:
        with pytest.raises(Rejected, match=reason):
            check_invariant(claim, anything, depth)


def test_a_cut_proof_is_rejected():
    proof = to_aiger(BOTH_LOW)
    check_property(SHUT, aiger_invariant(proof))
    for length in range(len(proof) - 1):
        with pytest.raises(Rejected):
            check_property(SHUT, aiger_invariant(proof[:length]))


def test_replay_accepts_only_a_real_failure():
    low, steps = (False, False), ((True,), (False,), (False,))
    assert replay(OPEN, Trace(low, steps)) == [low, (True, False), (False, True), low]
    for claim, trace, reason in [
        (SHUT, Trace(low, steps), "constraint"),
        (OPEN, Trace(low, steps[:2]), "does not end"),
        (OPEN, Trace((False, True), steps[:1]), "reset"),
        (OPEN, Trace(low, ()), "does not fit"),
        (OPEN, Trace(low, ((),)), "does not fit"),
    ]:
        with pytest.raises(Rejected, match=reason):
            replay(claim, trace)
