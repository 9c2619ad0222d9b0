import csv
from collections import Counter
from functools import cache

import pytest

from safehold_offline.dar.decide import decide
from safehold_offline.dar.rounds import Dar
from safehold_offline.dar.system import System
from safehold_offline.dar.unrolling import Unrolling
from safehold_offline.jobs import Deadline
from safehold_offline.model.verdict import Proved, Refuted
from safehold_offline.read.aiger import read_aiger
from safehold_offline.read.sources import Source
from support.circuits import (
    allowed_steps,
    proves,
    random_property,
    reset_states,
    shortest_failure,
    vectors,
)
from support.command import SHARED, needs_shared

CIRCUITS = SHARED / "data" / "circuits"


@pytest.mark.parametrize(
    "options",
    [{}, {"engines": ["dar"]}, {"engines": ["dar"], "published_order": True}],
    ids=["both", "dar", "published"],
)
def test_verdicts_equal_exhaustive_enumeration(options):
    depths = Counter()
    for seed in range(1000):
        claim = random_property(seed)
        depth = shortest_failure(claim)
        depths[depth] += 1
        verdict = decide(claim, Deadline(), seed, **options).verdict
        if depth is None:
            assert isinstance(verdict, Proved) and proves(verdict.proof.circuit(), claim), seed
        else:
            assert isinstance(verdict, Refuted) and verdict.counterexample.depth == depth, seed
    assert 200 < depths.pop(None) < 800
    assert max(depths) > 10


def finished(generator):
    while True:
        try:
            next(generator)
        except StopIteration as stop:
            return stop.value


def assert_sequences_hold(dar, system, successors):
    everything = set(successors)
    literals = {
        state: {one if on else -one for one, on in zip(system.latches, state, strict=True)}
        for state in everything
    }

    @cache
    def members(union):
        return {state for state in everything if any(map(literals[state].issuperset, union))}

    n = dar.forward.last
    forward = [everything - members(frozenset(dar.forward.excluded(i))) for i in range(n + 1)]
    backward = [everything.intersection(*map(members, one)) for one in dar.backward.regions]
    assert forward[0] == reset_states(system.circuit)
    assert backward[0] == {state for state in everything if state[-1]}
    for i in range(n):
        assert all(successors[state] <= forward[i + 1] for state in forward[i])
        assert {state for state in everything if successors[state] & backward[i]} <= backward[i + 1]
    assert not any(forward[i] & backward[n - i] for i in range(n + 1))


@pytest.mark.parametrize("published_order", [False, True])
def test_every_round_leaves_two_sequences_of_interpolants(published_order):
    events = Counter()
    for seed in range(300):
        system = System(random_property(seed))
        dar = Dar(system, Unrolling(system), seed, published_order)
        successors = {
            state: {following for _, following in allowed_steps(system.circuit, state)}
            for state in vectors(len(system.latches))
        }
        while finished(dar.round()) is None:
            assert_sequences_hold(dar, system, successors)
            events[dar.strengthening] += 1
        events[dar.fixpoint] += 1
    assert all(events[kind] for kind in ("local", "global", "forward", "backward"))


def test_bounded_model_checking_refutes_and_never_proves():
    for seed in range(60):
        claim = random_property(seed)
        depth = shortest_failure(claim)
        decision = decide(claim, Deadline.after(0.01 if depth is None else 600), engines=["bmc"])
        if depth is None:
            assert decision.verdict.word == "unknown"
        else:
            assert (decision.engine, decision.verdict.counterexample.depth) == ("bmc", depth)


def assert_as_expected(folder, row):
    design = read_aiger(Source.at(folder / row["file"]))
    verdict = decide(design.properties[int(row.get("property", 0))], Deadline()).verdict
    assert verdict.word == {"safe": "proved", "unsafe": "refuted"}[row["verdict"]], row
    if row.get("shortest_cex_depth"):
        assert verdict.counterexample.depth == int(row["shortest_cex_depth"]), row


def expected(folder):
    return list(csv.DictReader((folder / "expected.csv").read_text().splitlines()))


@needs_shared
def test_easy_competition_circuits():
    rows = [row for row in expected(CIRCUITS) if row["tier"] == "easy"]
    assert len(rows) >= 10
    for row in rows:
        assert_as_expected(CIRCUITS, row)


@needs_shared
def test_corners_of_the_format():
    rows = expected(CIRCUITS / "format")
    assert rows
    for row in rows:
        assert_as_expected(CIRCUITS / "format", row)
