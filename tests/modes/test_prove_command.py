import signal
import subprocess
import sys
import time
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import pytest

from safehold_offline.check.circuit.prove import check_prove
from safehold_offline.check.folder import check_folder
from safehold_offline.model.aiger import to_aiger
from safehold_offline.model.verdict import Rejected
from safehold_offline.read.aiger import parse_aiger
from safehold_offline.read.evidence import read_evidence
from safehold_runtime.circuit import Circuit, Latch
from safehold_runtime.errors import InputError
from support.circuits import pigeons
from support.command import assert_bad_input, safehold
from support.wheels import run as run_here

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


def test_the_time_limit_stops_a_solver_that_never_returns(tmp_path):
    (tmp_path / "pigeons.aag").write_bytes(to_aiger(pigeons(15)))
    run = safehold("prove", tmp_path / "pigeons.aag", "--timeout", 2, "--jobs", 1, "--json")
    assert (run.code, run.json["verdict"]) == (3, "unknown")
    assert "time limit" in run.json["reason"]


def test_the_time_limit_covers_reading(tmp_path):
    count = 1_900_000
    header = f"aig {count + 1} 1 0 1 {count}\n{2 * count + 2}\n"
    (tmp_path / "long.aig").write_bytes(header.encode() + b"\x02\x00" * count)
    run = safehold("prove", tmp_path / "long.aig", "--timeout", 0.3, "--json")
    assert (run.code, run.json["properties"]) == (3, [])
    assert "being read" in run.json["reason"]
    run = safehold("prove", "--hwmcc", "long.aig", "witness", "--timeout", 0.3, cwd=tmp_path)
    assert (run.code, run.out) == (30, "unknown\n")
    assert (tmp_path / "witness").read_text() == "2\nb0\n.\n"


@pytest.mark.skipif(sys.platform != "linux", reason="finds the worker through /proc")
def test_ctrl_c_in_mid_solve_stops_the_worker_and_writes_nothing(tmp_path):
    """The easy property comes second, so this also shows that a hard one starves no other."""
    circuit = pigeons(15)
    (tmp_path / "pigeons.aag").write_bytes(to_aiger(replace(circuit, bad=(*circuit.bad, 0))))
    command = [sys.executable, "-m", "safehold_runtime", "prove", "pigeons.aag", "--jobs", "1"]
    with subprocess.Popen(
        [*command, "--out", "out"],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        # A test runner in the background may have been told to ignore Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        assert run.stderr.readline() == b"b1: proved\n"
        time.sleep(1)
        workers = Path(f"/proc/{run.pid}/task/{run.pid}/children").read_text().split()
        run.send_signal(signal.SIGINT)
        assert run.wait(timeout=60) == 130
        assert b"Traceback" not in run.stderr.read()
    assert workers and not any(Path("/proc", worker).exists() for worker in workers)
    assert not list((tmp_path / "out").iterdir())


def test_the_sequences_and_the_invariant_are_shown_in_the_users_names(valve):
    options = "--engine", "dar", "--published-order", "--sequences", "--invariant"
    run = safehold("prove", valve, *options, "--jobs", 1, "--json")
    assert "stays_shut, round 2: " in run.err
    assert "  F[0]  mode == shut and wait == 0\n" in run.err
    assert "  B[1]  failed, or mode == open\n" in run.err
    assert any("wait" in line for line in run.json["properties"][0]["invariant"])


def test_files_are_written_on_request(valve, tmp_path):
    options = "--vcd", "run.vcd", "--diagram", "modes.dot", "--aiger", "valve.aag", "--out", "out"
    assert safehold("prove", valve, *options, "--jobs", 1, cwd=tmp_path).code == 1
    runs = tmp_path / "out" / "counterexamples"
    assert (tmp_path / "run.vcd").read_bytes() == (runs / "property-1.vcd").read_bytes()
    assert (runs / "property-1.aiw").read_text() == "1\nb1\n000\n1\n1\n0\n0\n.\n"
    assert "1. wait == 2" in (tmp_path / "modes.dot").read_text()
    again = safehold("prove", tmp_path / "valve.aag", "--jobs", 1, "--json").json["properties"]
    assert [(one["name"], one["depth"]) for one in again] == [("waits", None), ("stays_shut", 3)]


def test_competition_conventions(tmp_path):
    # An input passes through two latches. The first property is constant, the second is the end.
    open_pipe = Circuit(1, (Latch(2), Latch(4)), bad=(0, 6))
    (tmp_path / "open.aig").write_bytes(to_aiger(open_pipe, binary=True))
    (tmp_path / "shut.aig").write_bytes(to_aiger(replace(open_pipe, constraints=(3,)), True))
    run = safehold("prove", "--hwmcc", "open.aig", "witness", "proof.aig", cwd=tmp_path)
    assert (run.code, run.out) == (10, "sat\n")
    assert (tmp_path / "witness").read_text() == "1\nb1\n00\n1\n0\n0\n.\n"
    assert not (tmp_path / "proof.aig").exists()
    run = safehold("prove", "--hwmcc", "shut.aig", "witness", "proof.aig", cwd=tmp_path)
    assert (run.code, run.out) == (20, "unsat\n")
    assert (tmp_path / "witness").read_text() == "0\nb0\n.\n0\nb1\n.\n"
    assert (tmp_path / "proof.aig").read_bytes().startswith(b"aig ")


def test_one_path_takes_either_answer_for_certifaigers_scripts(tmp_path):
    pipe = Circuit(1, (Latch(2),), bad=(4,))
    for constraints, code, start in [((3,), 20, b"aag "), ((), 10, b"1\nb0\n")]:
        (tmp_path / "pipe.aag").write_bytes(to_aiger(replace(pipe, constraints=constraints)))
        assert safehold("prove", "--hwmcc", "pipe.aag", "wit_pipe.aag", cwd=tmp_path).code == code
        assert (tmp_path / "wit_pipe.aag").read_bytes().startswith(start)


def test_each_property_gets_a_model_and_a_witness_for_certifaiger(valve, tmp_path):
    assert safehold("prove", valve, "--certifaiger", "--out", tmp_path / "out").code == 1
    written = {one.name: one.read_bytes() for one in (tmp_path / "out/certificates").iterdir()}
    assert written.pop("property-1.witness.aiw") == b"1\nb0\n000\n1\n1\n0\n0\n.\n"
    assert sorted(written) == ["property-0.aig", "property-0.witness.aig", "property-1.aig"]
    assert {len(parse_aiger(data, valve).bad) for data in written.values()} == {1}
    assert b"b0 stays_shut" in written["property-1.aig"]


def test_a_proof_by_induction_is_stored_with_its_depth(tmp_path):
    shut = Circuit(1, (Latch(2), Latch(4), Latch(6)), bad=(8,), constraints=(3,))
    (tmp_path / "shut.aag").write_bytes(to_aiger(shut))
    options = "--engine", "induction", "--out", "out", "--json"
    (found,) = safehold("prove", "shut.aag", *options, cwd=tmp_path).json["properties"]
    assert (found["verdict"], found["induction_depth"]) == ("proved", 3)
    assert check_folder(tmp_path / "out").passed
    evidence = read_evidence(tmp_path / "out" / "evidence")
    for depth in (b"2\n", b"-3\n", b"", b"3.0\n", b"999999\n", b"9" * 9999 + b"\n"):
        damaged = replace(evidence, proofs={**evidence.proofs, "depth-0.txt": depth})
        assert check_prove(damaged)[0].failure


def test_a_file_with_liveness_is_never_proved_whole_and_a_constant_is_named(tmp_path):
    (tmp_path / "live.aag").write_text("aag 2 1 0 0 1 1 0 1\n2\n4\n1\n2\n4 2 3\nj0 served\n")
    slow_to_load = ("numpy", "pydantic")
    run = safehold(
        "prove", "live.aag", "--json", "--out", "out", cwd=tmp_path, without=slow_to_load
    )
    found = [(one["name"], one["verdict"]) for one in run.json["properties"]]
    assert (run.code, found) == (3, [("b0", "proved"), ("served", "unknown")])
    assert [(one["kind"], one["subject"]) for one in run.json["warnings"]] == [("constant", "b0")]
    assert [one.verdict for one in check_folder(tmp_path / "out").claims] == ["proved", "unknown"]
    assert safehold("prove", "--hwmcc", "live.aag", "witness", cwd=tmp_path).code == 30
    assert (tmp_path / "witness").read_text() == "0\nb0\n.\n2\nj0\n.\n"


def test_assumptions_that_allow_nothing_prove_nothing(valve, tmp_path):
    valve.write_text(VALVE + 'assumptions.impossible = "wait == 1"')
    assert_bad_input(safehold("prove", valve, "--jobs", 1), "no input meets the assumptions")
    out = tmp_path / "out"
    assert safehold("prove", "--hwmcc", valve, "--jobs", 1, "--out", out).code == 20
    assert "no input meets" in check_folder(out).claims[0].failure


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.aig", "absent.aig"),
        ("idle.toml", "no property"),
        ("valve.toml --aiger valve.toml", "would be replaced"),
        ("valve.toml --vcd valve.toml/run.vcd", "cannot be written"),
        ("valve.toml --diagram modes.doc", ".svg"),
    ],
)
def test_bad_input_is_named(valve, monkeypatch, arguments, message):
    monkeypatch.chdir(valve.parent)
    Path("idle.toml").write_text(VALVE.partition("properties")[0])
    with pytest.raises(InputError, match=message):
        run_here("prove", *arguments.split())


def test_bad_input_gets_one_message(valve, tmp_path):
    assert_bad_input(safehold("prove", valve, "other.toml"), "--hwmcc")
    assert_bad_input(safehold("prove", valve, "--certifaiger"), "--out")
    (tmp_path / "loop.aag").write_text("aag 2 0 0 1 2\n2\n2 4 1\n4 2 1\n")
    assert_bad_input(safehold("prove", "--hwmcc", tmp_path / "loop.aag"), "cyclic")
