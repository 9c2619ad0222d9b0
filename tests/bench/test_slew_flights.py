"""The slew example on the bench. tests/plumbing/test_demo.py flies all of its scenarios."""

import re
import shutil
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from safehold_sim.build import read_build
from safehold_sim.replay import replay_log
from support.command import in_process
from support.firmware import needs_cortex
from support.flights import fly, hil, needs_basilisk, rows_of, scenario, shipped

# The Sun is 43° from the telescope, a little to one side of its way.
TOWARDS_THE_SUN = """directions.sun.toward = [0.66, 0.17, 0.73]
targets = [{ at_s = 0, turn = { axis = [0, 1, 0], angle_deg = 90 } }]
"""
SHORT_SLEW = """directions.sun.toward = [0, 0, -1]
targets = [{ at_s = 1, turn = { axis = [1, 0, 0], angle_deg = 10 } }]
"""
DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def fly_one(slew_build, tmp_path, no_plots):
    def flown(text, duration_s=10, **options):
        path = scenario(tmp_path, text, duration_s=duration_s)
        (outcome,) = fly(slew_build, tmp_path / "runs", path, **options)
        return outcome

    return flown


def test_a_scenario_needs_only_a_duration(fly_one):
    outcome = fly_one("", 2)
    assert (outcome.failures, outcome.assumptions_left, outcome.disarms) == ((), (), 0)
    heading, *rows, _ = rows_of(outcome.log)
    assert heading["states"][4] == "rate.x" and heading["commands"][0] == "torque.x"
    assert len(rows[-1]["true"]) == len(rows[-1]["sensed"]) == len(heading["states"])
    assert rows[-1]["driver"] == "network"


@needs_cortex
def test_both_boards_and_a_replay_give_one_digest(fly_one, slew_build):
    text = f"""{TOWARDS_THE_SUN}spacecraft.errors = "at bounds"
noise.either_sign = true
update = {{ at_s = 1, activate_at_s = 9 }}
faults.tracker = [{{ at_s = 7, for_s = 0.4, jump_deg = 3 }}]
faults.sensor = [{{ at_s = 11, for_s = 0.4, sends = "nan", states = "attitude" }}]
faults.board = [{{ at_s = 13, does = "reset" }}]
faults.power = [{{ at_s = 15, wheel = "c" }}]
expect.ends = "disarmed"
expect.events = [
    {{ event = "disarmed", cause = "attitude_jumped", from_s = 7, until_s = 7 }},
    {{ event = "alarm", cause = "attitude_lost", from_s = 11, until_s = 11 }},
]"""
    ours, theirs = (fly_one(text, 17, board=board) for board in ("python", "cortex-m4"))
    assert ours.failures == theirs.failures == ()
    replay = replay_log(slew_build.out, theirs.log, slew_build.public_key)
    assert (ours.digest, replay.digest, replay.difference) == (theirs.digest, theirs.digest, None)


@needs_basilisk
def test_basilisk_flies_the_same_slew(fly_one):
    text = TOWARDS_THE_SUN + 'spacecraft.errors = "at bounds"\nexpect.stays_within = "nominal"'
    ours, theirs = (fly_one(text, plant=plant) for plant in ("built-in", "basilisk"))
    assert theirs.failures == ()
    assert theirs.extremes == pytest.approx(ours.extremes, rel=1e-3)
    assert 0 < theirs.extremes["telescope.clearance_deg"] < 2


def test_a_limit_broken_within_the_assumptions_always_fails(fly_one, slew_build, monkeypatch):
    """The guard that flies is for a narrower cone than the one that is judged."""
    build = read_build(slew_build.out, slew_build.public_key)
    craft = build.mission.spacecraft
    wider = replace(craft, cones=(replace(craft.cones[0], angle_deg=Fraction(39)),))
    build = replace(build, mission=replace(build.mission, spacecraft=wider))
    monkeypatch.setattr("safehold_sim.bench.read_build", lambda *_: build)
    text = TOWARDS_THE_SUN + 'expect = { hard_limits = "break", broken = "telescope" }\n'
    (failure,) = fly_one(text).failures
    assert "contradicts the certificate" in failure
    assert fly_one(text + "spacecraft.inertia_scale = 1.09").failures == ()


def test_expectations_of_a_slew_can_fail(fly_one):
    text = """[expect]
arrives_in_s = 3
unguarded_broken = "telescope"
slew_network_share = [0, 0.5]
slower_than_unguarded = 0
"""
    pause = 'faults.sensor = [{ at_s = 2, for_s = 1, sends = "nan", states = "attitude" }]\n'
    outcome = fly_one(SHORT_SLEW + pause + text, 12)
    (arrival,) = outcome.arrivals
    assert (arrival.from_s, arrival.angle_deg) == (1, pytest.approx(10, abs=0.2))
    rows = rows_of(outcome.log)[1:-1]
    away = [abs(np.dot(x["true"][:4], x["true"][7:11])) < np.cos(np.radians(0.5)) for x in rows]
    assert sum(away) * 0.2 == pytest.approx(arrival.took_s)
    expected = "limit telescope held", "expected 0 to 3 s", "more than", "expected 0.00% to 50.00%"
    for failure, words in zip(outcome.failures, expected, strict=True):
        assert words in failure
    (failure,) = fly_one(SHORT_SLEW + "expect.arrives_in_s = 60", 3).failures
    assert "did not end within 1° of its target" in failure


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ('faults.sensor = [{ at_s = 3, sends = "frozen", states = "attitude" }]', "is frozen"),
        ('faults.sensor = [{ at_s = 3, sends = "frozen", states = "rate" }]', "is stuck"),
        ('faults.sensor = [{ at_s = 0, sends = "zero", states = "attitude" }]', "valid attitude"),
        ('faults.sensor = [{ at_s = 3, sends = "nan", states = "sun" }]', "direction is not valid"),
        ("faults.tracker = [{ at_s = 1, drift_deg_s = 0.15 }]", "has drifted"),
        ("start.rate_deg_s = [0, 0, 20]", "never armed (the momentum budget is spent)"),
    ],
)
def test_a_run_that_ends_disarmed_says_why(fly_one, text, why):
    assert why in fly_one(SHORT_SLEW + text, 5).summary


def test_a_limit_that_breaks_before_the_board_arms_is_told_apart(fly_one):
    outcome = fly_one(SHORT_SLEW + "start.rate_deg_s = [0, 0, 4]", 3)
    assert "hard limits broken (rate) only while disarmed" in outcome.summary
    (failure,) = outcome.failures
    assert "while disarmed" in failure and "no guarantee" in failure


def test_a_loops_one_frozen_state_is_named_as_the_cause(pendulum_build, tmp_path, no_plots):
    text = """faults.sensor = [{ at_s = 3, sends = "frozen", states = "angle" }]
expect.events = [{ event = "disarmed", cause = "sensor_stuck", from_s = 3 }]
expect.ends = "disarmed"
expect.hard_limits = "hold while armed"
"""
    (outcome,) = fly(pendulum_build, tmp_path / "runs", scenario(tmp_path, text, duration_s=3.8))
    assert outcome.failures == () and "a sensor is stuck" in outcome.summary
    angles, rates = np.transpose([row["sensed"] for row in rows_of(outcome.log)[-30:-1]])
    assert (len(set(angles)), len(set(rates))) == (1, 29)


@pytest.mark.parametrize(
    ("change", "left"),
    [
        (("", ""), []),
        (("- np.cross", "+ [0, 0, 0.002] - np.cross"), ["fault"]),
        (("if waiting", "if step < 20"), ["latency", "fault"]),
    ],
)
def test_the_manuals_own_spacecraft(fly_one, tmp_path, change, left):
    blocks = re.findall("```python\n(.*?)```", (DOCS / "bench.md").read_text(), re.DOTALL)
    (code,) = (block for block in blocks if "class Rigid" in block)
    assert change[0] in code
    (tmp_path / "rigid.py").write_text(code.replace(*change))
    text = SHORT_SLEW + 'spacecraft.errors = "at bounds"\nspacecraft.torque_error_mNm = 0'
    outcome = fly_one(text, 8, plant=f"{tmp_path / 'rigid.py'}:Rigid")
    assert [one.assumption for one in outcome.assumptions_left] == left
    assert left or (outcome.failures == () and outcome.arrivals[0].took_s < 7)


def test_a_campaign_repeats_and_sums_up(slew_build, tmp_path, no_plots):
    (healthy,) = shipped("slew", "campaigns")
    text = healthy.read_text().replace("= 240", "= 6").replace("[20, 100]", "[2, 5]")
    (path := tmp_path / "short.toml").write_text(text)
    run = in_process(*hil(slew_build, tmp_path / "runs", path, "--runs", 4, "--jobs", 1))
    runs, (total,) = run.json["scenarios"], run.json["totals"]
    assert run.code == 0 and len({one["digest"] for one in runs}) == 4
    assert total["top_rate_deg_s"] == max(one["extremes"]["rate_deg_s"] for one in runs)
    assert fly(slew_build, tmp_path / "again", path, runs=[2])[0].digest == runs[2]["digest"]


def test_the_page_shows_the_sky(slew_build, tmp_path):
    from playwright.sync_api import sync_playwright

    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    text = TOWARDS_THE_SUN + 'expect.unguarded_broken = "telescope"'
    path = scenario(tmp_path, text, duration_s=10)
    (outcome,) = fly(slew_build, tmp_path / "runs", path)
    assert (outcome.failures, outcome.unguarded_limits_broken) == ((), ("telescope",))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 400, "height": 800})
        page.goto((tmp_path / "runs/bench.html").as_uri(), timeout=600_000)
        assert page.locator("img[alt*=sky]").evaluate("image => image.naturalWidth") > 400
        assert f"{outcome.extremes['telescope.clearance_deg']:.2f}" in page.inner_text("#extremes")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    # The bench knows the picture for its own, and so replaces it.
    scenario(tmp_path, duration_s=1)
    before = outcome.sky.read_bytes()
    assert fly(slew_build, tmp_path / "runs", path)[0].sky.read_bytes() != before
