import csv
from collections import Counter
from dataclasses import replace
from functools import cache

import pytest

from safehold_offline.dar.engine.clauses import define, solver_literal
from safehold_offline.dar.engine.decide import Strategy, decide
from safehold_offline.dar.engine.equivalences import find_equivalences
from safehold_offline.dar.engine.rounds import Dar
from safehold_offline.dar.engine.sat import Meter, Solver
from safehold_offline.dar.engine.system import System
from safehold_offline.dar.engine.unrolling import Unrolling
from safehold_offline.jobs import Deadline
from safehold_offline.model.verdict import Proved, Refuted
from safehold_offline.read.aiger import read_aiger
from safehold_offline.read.sources import Source
from support.circuits import (
    allowed_steps,
    proves,
    random_property,
    reachable,
    reset_states,
    shortest_failure,
    vectors,
)
from support.command import SHARED, needs_shared

CIRCUITS = SHARED / "data" / "circuits"


@pytest.mark.parametrize(
    ("seeds", "options"),
    [
        (range(1000), {}),
        (range(1000, 2000), {"engines": ["dar"]}),
        (range(2000, 3000), {"engines": ["dar"], "published_order": True}),
    ],
    ids=["both", "dar", "published"],
)
def test_verdicts_equal_exhaustive_enumeration(seeds, options):
    depths = Counter()
    for seed in seeds:
        claim = random_property(seed)
        depth = shortest_failure(claim)
        depths[depth] += 1
        decision = decide(claim, Deadline(), Strategy(seed, **options))
        verdict = decision.verdict
        assert decision.shortest == (depth is not None), seed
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


def test_blocking_alone_gives_real_runs_and_then_shortest_ones(monkeypatch):
    monkeypatch.setattr(Unrolling, "full", True)
    ahead = 0
    for seed in range(1, 1200, 2):
        claim = random_property(seed)
        if (depth := shortest_failure(claim)) is not None:
            hasty = decide(claim, Deadline(), Strategy(seed, ["dar"]), shorten=False)
            assert hasty.verdict.counterexample.depth == depth or not hasty.shortest, seed
            if not hasty.shortest:
                ahead += 1
                early = []
                strategy = Strategy(seed, ["dar"], before_shortening=early.append)
                decision = decide(claim, Deadline(), strategy)
                assert [one.verdict for one in early] == [hasty.verdict]
                assert (decision.verdict.counterexample.depth, decision.shortest) == (depth, True)
    assert ahead > 0


def test_equivalent_latches_agree_in_every_reachable_state():
    kinds = set()
    for seed in range(400):
        circuit = replace(random_property(seed).circuit, constraints=())
        equivalences = find_equivalences(circuit)
        kinds |= {(equal > 1, equal & 1) for equal in equivalences.values()}
        for state in reachable(circuit):
            values = circuit.settle(state, [False] * circuit.inputs)
            assert all(values[latch] == values[equal] for latch, equal in equivalences.items()), (
                seed
            )
    assert len(kinds) == 4


def test_compact_clauses_force_each_gate_to_its_value():
    for seed in range(150):
        circuit = random_property(seed).circuit
        wanted = [*circuit.bad, *(latch.next for latch in circuit.latches)]
        solver = Solver(Meter(), circuit.first_gate + 1, define(circuit, wanted))
        for leaves in vectors(circuit.first_gate - 1)[::3]:
            values = circuit.settle(leaves[circuit.inputs :], leaves[: circuit.inputs])
            given = [variable if on else -variable for variable, on in enumerate(leaves, 2)]
            true = solver.signals([solver_literal(one ^ (not values[one])) for one in wanted])
            assert solver.solve(given), seed
            assert not solver.solve(given, temporary=[-literal for literal in true]), seed


def test_bounded_model_checking_refutes_and_never_proves():
    for seed in range(60):
        claim = random_property(seed)
        depth = shortest_failure(claim)
        deadline = Deadline.after(0.01 if depth is None else 600)
        decision = decide(claim, deadline, Strategy(engines=["bmc"]))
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
def test_mode_circuits_with_long_persistence():
    rows = expected(CIRCUITS / "modes")
    assert rows
    for row in rows:
        deepest = row["file"] == "m12_p100_bug.aig"
        assert_as_expected(CIRCUITS / "modes", row | {"shortest_cex_depth": deepest and 101})


@needs_shared
def test_corners_of_the_format():
    rows = expected(CIRCUITS / "format")
    assert rows
    for row in rows:
        assert_as_expected(CIRCUITS / "format", row)
