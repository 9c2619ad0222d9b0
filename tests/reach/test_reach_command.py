"""`barrier` and `check` on claims about a bounded time."""

import csv
import shutil
from pathlib import Path

import pytest

from safehold_offline.check.stochastic.loop import in_onnxruntime
from safehold_offline.decide import decide_system
from safehold_offline.jobs import Deadline
from safehold_offline.read.evidence import read_evidence
from safehold_runtime.verdict import Word
from support.command import SHARED, assert_bad_input, in_process, needs_shared
from support.files import write_output
from support.systems import one_state, search, system_of, written

MANUAL = (Path(__file__).parents[2] / "docs/reach.md").read_text()
CLIMB = MANUAL.split("```toml")[1].split("```")[0]
WANDERING = """format = 1
state = { x = [-2, 2], y = [-2, 2], z = [-2, 2] }
initial = { x = [-0.1, 0.1], y = [-0.1, 0.1], z = [-0.1, 0.1] }
disturbance.r.normal = 0.3
next = { x = "0.5 * x + r", y = "0.5 * y + sin(x) / 4", z = "0.9 * y" }
[claim]
unsafe = "abs(x) > 1"
horizon = 10
probability = 0.9
"""
CASES = SHARED / "cases/reach"


def test_the_manuals_example_proves_is_drawn_and_checks(tmp_path):
    out = tmp_path / "out"
    run = in_process("barrier", written(tmp_path, CLIMB), "--out", out, "--json")
    assert (run.code, run.json["rule"], run.json["lower"]) == (0, "reach", 1)
    assert {path.name for path in (out / "plots").iterdir()} == {"sets.png", "plane.png"}
    checked = in_process("check", out)
    assert checked.code == 0 and "at any instant" in checked.out and "from 40 to 50" in checked.out

    evidence = read_evidence(out / "evidence")
    evidence.inputs["system.toml"] = CLIMB.replace("[40, 50]", "[10, 50]").encode()
    write_output(tmp_path / "forged", evidence)
    forged = in_process("check", tmp_path / "forged", "--json")
    assert (forged.code, forged.json["claims"][0]["code"]) == (1, "not-shown")


@pytest.mark.parametrize("claim, code", [("x > 1", 1), ("x <= 1", 3)])
def test_a_missed_goal_and_a_tie_are_told_and_drawn(tmp_path, claim, code):
    text = one_state("x + 0.1" if code == 3 else "x / 2", claim=f"horizon = 10\ngoal = '{claim}'")
    run = in_process("barrier", written(tmp_path, text), "--out", tmp_path / "out", "--json")
    assert run.code == code and (tmp_path / "out/plots/sets.png").exists()
    if code == 1:
        assert "At step 10, the goal (x > 1) fails" in run.json["reason"]
        assert len(run.json["counterexample"]["rows"]) == 11
    else:
        assert run.json["growth"] == {"step": 10, "state": "x"}
        assert "--timeout" not in run.json["reason"]


def test_a_statistical_bound_is_likely_and_never_proved(tmp_path):
    path, out = written(tmp_path, WANDERING + "confidence = 0.999999999"), tmp_path / "out"
    run = in_process("barrier", path, "--out", out, "--json")
    assert (run.code, run.json["verdict"], run.json["rule"]) == (0, "likely", "statistical")
    assert run.json["lower"] == 0 and 0.9 <= run.json["statistical"] < 0.97
    checked = in_process("check", out, "--junit", tmp_path / "junit.xml")
    assert checked.code == 0 and "statistical" in checked.out and "proved" not in checked.out
    junit = (tmp_path / "junit.xml").read_text()
    assert 'failures="0"' in junit and "likely: statistically" in junit

    evidence = read_evidence(out / "evidence")
    write_output(tmp_path / "boastful", evidence.stating(Word.PROVED))
    evidence.inputs["system.toml"] = WANDERING.encode()
    write_output(tmp_path / "unasked", evidence)
    for forged in ("boastful", "unasked"):
        assert in_process("check", tmp_path / forged, "--json").json["verdict"] == "failed"


def test_without_a_confidence_it_is_only_mentioned(tmp_path):
    run = in_process("barrier", written(tmp_path, WANDERING), "--rule", "statistical")
    assert run.code == 3
    assert "Not proved, but statistically" in run.out and "add `confidence" in run.out


@pytest.mark.parametrize(
    "old, new, words",
    [
        ("horizon = 50\n", "", ["claim.horizon", "a goal needs it"]),
        ("[40, 50]", "[40, 51]", ["claim.goal_steps", "horizon, 50"]),
        ("[40, 50]", "[4.5, 5]", ["claim.goal_steps", "not seconds"]),
        ("[40, 50]", "[-1, 5]", ["claim.goal_steps"]),
        ("[40, 50]", "[50, 40]", ["claim.goal_steps", "empty"]),
        ("[40, 50]", "50", ["claim.goal_steps", "range"]),
        ("period = 0.1", "period = '1e29**3'", ["derivative.period", "below 1e30"]),
        ("goal =", "# goal =", ["claim.goal", "missing"]),
        ("<= 0.1", "", ["claim.goal", "condition"]),
        ("abs(height - 1)", "gust", ["claim.goal", "'gust' is not known"]),
        ("[claim]", "[claim]\nconfidence = 0.99", ["claim.confidence", "probability below 1"]),
        ("[claim]", "[claim]\nprobability = 0.9\nconfidence = 1", ["claim.confidence", "below 1"]),
        ("[claim]", "[claim]\nprobability = 0.9\nconfidence = 1e-9", ["at least 0.9"]),
        ("[claim]", "[claim]\nprobability = 0.9\nconfidence = 99", ["claim.confidence"]),
    ],
)
def test_a_bad_claim_gets_one_message(tmp_path, old, new, words):
    assert old in CLIMB
    assert_bad_input(in_process("barrier", written(tmp_path, CLIMB.replace(old, new))), *words)


@pytest.mark.parametrize(
    "text, options, words",
    [
        (CLIMB, ["--rule", "invariant"], "needs reachable sets"),
        (CLIMB, ["--shape", "relu"], "needs reachable sets"),
        (CLIMB, ["--rule", "statistical"], "claims certainty"),
        (CLIMB.partition("horizon")[0], [], "`exact` needs it"),
        (WANDERING, ["--rule", "reach"], "normal noise"),
        (one_state("x / 2"), ["--rule", "reach"], "no horizon"),
    ],
)
def test_options_that_do_not_suit_are_refused(tmp_path, text, options, words):
    assert_bad_input(in_process("barrier", written(tmp_path, text), *options), words)


def test_a_margin_is_found_for_a_goal(tmp_path):
    text = one_state(
        "x + d", noise="d.range = [-0.01, 0.01]", claim="horizon = 10\ngoal = 'x < 0.5'"
    )
    answer = decide_system(written(tmp_path, text), Deadline.after(600), margin="d", jobs=1)
    assert 4.8 < answer.margin.proved < 5 < answer.margin.refuted < 5.2


@needs_shared
@pytest.mark.parametrize("method", ["rk4", "exact"])
def test_the_competitions_closed_loops_get_their_verdicts(tmp_path, method):
    shutil.copytree(CASES / "controllers", tmp_path / "controllers", copy_function=shutil.copyfile)
    (tmp_path / "controllers").chmod(0o700)
    with (CASES / "expected.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["tier"] == "core"]
    for row in rows:
        text = (CASES / row["file"]).read_text().replace('"rk4"', f'"{method}"')
        system = in_onnxruntime(system_of(tmp_path, text))
        assert search(system).verdict(system) == row["truth"], row["file"]


@needs_shared
def test_a_short_horizon_is_enough(tmp_path):
    path = SHARED / "cases/ordinary-files/short_horizon.toml"
    assert in_process("barrier", path, "--jobs", 1, "--json").json["rule"] == "reach"
