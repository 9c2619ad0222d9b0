"""Simplification, and the engines beside DAR, against enumeration."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from safehold_offline.dar.engine import sweeping
from safehold_offline.dar.engine.constants import find_constants
from safehold_offline.dar.engine.decide import ENGINES, Strategy, decide
from safehold_offline.dar.engine.sweeping import Sweep, swept_if_worthwhile
from safehold_offline.dar.explain.probes import find_notices
from safehold_offline.jobs import Deadline
from safehold_offline.model.circuits import Property
from safehold_offline.model.verdict import Proved, Refuted
from safehold_runtime.circuit import Circuit, Latch
from support.circuits import (
    proves_by_induction,
    random_property,
    reachable,
    shortest_failure,
    vectors,
)
from support.mode_files import compiled


def roots(circuit, leaves):
    values = circuit.settle(leaves[circuit.inputs :], leaves[: circuit.inputs])
    literals = *circuit.bad, *circuit.constraints, *(latch.next for latch in circuit.latches)
    return [values[literal] for literal in literals]


def test_constant_latches_keep_their_value_in_every_reachable_state():
    found = set()
    for seed in range(400):
        circuit = replace(random_property(seed).circuit, constraints=())
        constants = find_constants(circuit, set(range(circuit.variables)))
        found.update(constants.values())
        for state in reachable(circuit):
            values = circuit.settle(state, [False] * circuit.inputs)
            assert all(values[latch] == value for latch, value in constants.items()), seed
    assert found == {0, 1}


@pytest.mark.parametrize("runs", [1, 256])
def test_sweeping_keeps_every_root_however_poor_its_simulation(runs, monkeypatch):
    monkeypatch.setattr(sweeping, "_BATCH", 2)
    saved = 0
    for seed in range(200):
        circuit = random_property(seed).circuit
        swept = Sweep(circuit, runs).result()
        saved += len(circuit.gates) - len(swept.gates)
        for leaves in vectors(circuit.first_gate - 1):
            assert roots(swept, leaves) == roots(circuit, leaves), seed
    assert saved > 200


def chain(count):
    steps = "".join(
        f'{{ from = "m{i}", to = "m{i + 1}", when = "command == go and level > {i}" }},'
        for i in range(count - 1)
    )
    return compiled(f"""
        format = 1
        modes = {[f"m{i}" for i in range(count)]}
        commands = ["go", "stop"]
        inputs.level = [0, 127]
        transitions = [{{ to = "m0", when = "command == stop" }}, {steps}]
        properties.stops = "implies(command == stop, next(mode) == m0)"
    """)


def test_a_long_chain_of_modes_is_swept_small_and_walked_to_its_end():
    design, chance = chain(80), random.Random(0)
    circuit, swept = design.circuit, swept_if_worthwhile(design.circuit)
    assert len(swept.gates) < len(circuit.gates) / 3
    for _ in range(300):
        leaves = [chance.random() < 0.5 for _ in range(circuit.first_gate - 1)]
        assert roots(swept, leaves) == roots(circuit, leaves)
    assert isinstance(decide(design.properties[0], Deadline()).verdict, Proved)
    assert find_notices(design, Deadline(), 0) == []


@pytest.mark.parametrize("engines", [["induction"], ["simulation"], ["bmc"], ENGINES])
def test_no_engine_disagrees_with_enumeration(engines, monkeypatch):
    monkeypatch.setattr(sweeping, "_FEWEST_GATES", 0)
    seen = Counter()
    for seed in range(3000, 3200):
        claim = random_property(seed)
        depth = shortest_failure(claim)
        work = 1e4 if depth is None else 1e7
        decision = decide(claim, Deadline(), Strategy(seed, engines), most_work=work)
        seen[decision.verdict.word] += 1
        assert isinstance(decision.verdict, Refuted) == (depth is not None), seed
        match decision.verdict:
            case Proved(proof):
                assert proves_by_induction(proof.circuit(), claim, proof.depth), seed
            case Refuted(trace):
                assert trace.depth == depth if decision.shortest else trace.depth >= depth, seed
                assert decision.shortest or engines == ["simulation"], seed
    assert seen["refuted"] > 30 and (seen["proved"] > 30) == ("induction" in engines)


def test_a_run_found_by_a_leap_is_shortened():
    for length in range(1, 40):
        latches = tuple(Latch(2 + 2 * index) for index in range(length))
        claim = Property("pipe", Circuit(1, latches), 2 + 2 * length)
        decision = decide(claim, Deadline(), Strategy(engines=["bmc"]))
        assert (decision.verdict.counterexample.depth, decision.shortest) == (length, True)
