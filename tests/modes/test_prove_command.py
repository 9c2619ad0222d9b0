from dataclasses import replace
from importlib.resources import files
from itertools import combinations

import pytest

from safehold_offline.check.prove import check_prove
from safehold_offline.model.circuit_builder import CircuitBuilder, negate
from safehold_offline.model.circuits import to_aiger
from safehold_offline.model.verdict import Rejected
from safehold_offline.read.evidence import read_evidence
from support.command import assert_bad_input, safehold

POINTING = files("safehold_models").joinpath("pointing/modes.toml")
VALVE = """
format = 1
modes = ["shut", "open"]
inputs.request = "flag"
counters.wait = { max = 2, up = "request" }
transitions = [{ to = "open", when = "wait == 2" }]
properties.waits = "implies(mode == open, wait == 2)"
properties.stays_shut = "mode == shut"
"""


@pytest.fixture
def valve(tmp_path):
    (tmp_path / "valve.toml").write_text(VALVE)
    return tmp_path / "valve.toml"


def test_a_missions_file_is_proved_with_its_rules_and_the_evidence_repeats(tmp_path):
    for jobs in (1, 2):
        run = safehold("prove", POINTING, "--json", "--jobs", jobs, "--out", tmp_path / str(jobs))
        assert (run.code, run.json["verdict"]) == (0, "proved")
    names = [one["name"] for one in run.json["properties"]]
    assert {"network_returns", "modes.entry-tested"} <= set(names)
    evidence = read_evidence(tmp_path / "1" / "evidence")
    assert evidence == read_evidence(tmp_path / "2" / "evidence")
    assert [(one.name, one.failure) for one in check_prove(evidence)] == [(n, None) for n in names]


def test_a_counterexample_is_in_the_users_names(valve):
    run = safehold("prove", valve, "--jobs", 1)
    assert run.code == 1
    rows = [line.split() for line in run.out.splitlines()]
    assert "stays_shut is broken in step 3." in run.out
    assert ["mode", "shut", "shut", "shut", "open", "open"] in rows
    assert ["request", "yes", "yes", "no", "no"] in rows


def test_evidence_proves_only_what_holds(valve, tmp_path):
    run = safehold("prove", valve, "--json", "--engine", "dar", "--out", tmp_path / "out")
    found = [(one["verdict"], one["depth"], one["engine"]) for one in run.json["properties"]]
    assert found == [("proved", None, "dar"), ("refuted", 3, "dar")]
    assert run.json["properties"][1]["counterexample"][3]["state"] == {"mode": "open", "wait": 2}

    def passes(evidence):
        return [one.failure is None for one in check_prove(evidence)]

    evidence = read_evidence(tmp_path / "out" / "evidence")
    assert passes(evidence) == [True, False]
    proof = evidence.proofs["invariant-0.aag"]
    borrowed = {"invariant-0.aag": b"\xff", "invariant-1.aag": proof}
    assert passes(replace(evidence, proofs=borrowed)) == [False, False]
    hasty = {"valve.toml": VALVE.replace('when = "wait == 2"', 'when = "wait == 1"').encode()}
    assert passes(replace(evidence, inputs=hasty)) == [False, False]
    with pytest.raises(Rejected):
        check_prove(replace(evidence, inputs={}))


def test_the_time_limit_gives_unknown(tmp_path):
    # Fifteen pigeons never fit fourteen holes, and no SAT solver finds that out soon.
    gates = CircuitBuilder()
    pigeons = [gates.fresh(14) for _ in range(15)]
    pairs = (pair for hole in zip(*pigeons, strict=True) for pair in combinations(hole, 2))
    fits = gates.all([*map(gates.any, pigeons), *(negate(gates.both(*pair)) for pair in pairs)])
    circuit = gates.finish([bit for pigeon in pigeons for bit in pigeon], bad=[fits])
    (tmp_path / "pigeons.aag").write_bytes(to_aiger(circuit))
    run = safehold("prove", tmp_path / "pigeons.aag", "--timeout", 2, "--json")
    assert (run.code, run.json["verdict"]) == (3, "unknown")
    assert "time limit" in run.json["reason"]


def test_assumptions_that_allow_nothing_are_warned_of(valve):
    valve.write_text(VALVE + 'assumptions.impossible = "wait == 1"')
    run = safehold("prove", valve, "--jobs", 1)
    assert run.code == 0 and "vacuously" in run.err


def test_bad_input_gets_one_message(valve, tmp_path):
    assert_bad_input(safehold("prove", tmp_path / "absent.aig"), "absent.aig")
    valve.write_text(VALVE.partition("properties")[0])
    assert_bad_input(safehold("prove", valve), "no property")
