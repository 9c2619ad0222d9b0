"""`certify` on descriptions of spacecraft, good and bad."""

from pathlib import Path

import pytest

from safehold_offline.read.mission import read_mission
from safehold_offline.read.sources import Source
from support.command import assert_bad_input, in_process
from support.spacecraft import TRACKER, Description, guarded

INERTIA = "[[0.28, 0.01, -0.012], [0.01, 0.31, 0.008], [-0.012, 0.008, 0.21]]"
ALL_ROUND = "\n".join(
    f"keep_out.c{n} = {{ axis = [1, 0, 0], direction = {direction}, angle_deg = 75 }}"
    for n, direction in enumerate([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
)


def edited(folder, *changes, **figures):
    path = Description(**figures).write(folder)
    text = path.read_text()
    for old, new in zip(changes[0::2], changes[1::2], strict=True):
        assert old in text
        text = text.replace(old, new)
    path.write_text(text)
    return path


def certify(path, *options):
    return in_process("certify", path, "--out", path.parent / "out", "--jobs", 1, *options)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("[0.01, 0.31,", "[0.02, 0.31,", ["inertia_kg_m2", "not symmetric", "row 1, column 2"]),
        (INERTIA, "[0.3, -0.3, 0.2]", ["inertia_kg_m2", "not above 0"]),
        (INERTIA, "[0.1, 0.1, 0.3]", ["inertia_kg_m2", "exceeds the other two"]),
        (INERTIA, "[[1, 0], [0, 1]]", ["inertia_kg_m2", "three rows"]),
        ("inertia_error = 0.1", "inertia_error = 10", ["inertia_error", "0.1 for 10%"]),
        ("inertia_kg_m2 = 0.0001", "inertia_kg_m2 = 1", ["wheels.inertia_kg_m2", "units"]),
        (", 0.7]", ", 0]", ["do not span", "about [0, 0, 1]"]),
        ("w1.axis = [1.0, 0.0, 0.7]", "w1.axis = [0, 0, 0]", ["wheel.w1.axis", "zero"]),
        ("axis = [1, 0, 0]", "axis = [0, 0, 0]", ["tracker.axis", "zero"]),
        ("max_torque_mNm = 7\n", "", ["spacecraft.wheels.max_torque_mNm", "missing"]),
        ("max_torque_mNm = 7", "max_torque_Nm = 7", ["max_torque_Nm", "max_torque_mNm"]),
        ("angle_deg = 30", "angle_deg = 180", ["tracker.angle_deg", "no room"]),
        (
            TRACKER,
            f"{TRACKER}\n{TRACKER.replace('out.tracker', 'in.dish')}",
            ["no room", "tracker"],
        ),
        ("direction = [0, 0, 1]", 'direction = "sun"', ["direction_error_deg", "missing"]),
        ("keep_out.tracker", "keep_out.rate", ["'rate' means two things"]),
        ("command_s = 0.2", "command_s = 0.3", ["latency", "more than a period"]),
        ("[policy]", "[policy]\nperiod_s = 0.3", ["policy.period_s", "whole number"]),
        ('"error.x"', '"eror.x"', ["policy.observation.ex", "error.x"]),
        ('torque_mNm = ["ax"', 'torque_mNm = ["7 * bx"', ["policy.torque_mNm[1]", "'bx'"]),
        ("[limits]", "[allocation]\n[limits]", ["allocation"]),
    ],
)
def test_a_mistake_gets_one_clear_message(tmp_path, old, new, words):
    run = certify(edited(tmp_path, old, new))
    assert_bad_input(run, "mission.toml", *words)
    assert len(run.err.strip().splitlines()) <= 2 and not (tmp_path / "out").exists()


def test_a_wheel_overrides_the_figures_of_all(tmp_path):
    path = edited(
        tmp_path, "w2.axis = [0.0, 1.0, 0.7]", "w2 = { axis = [0, 30, 40], max_torque_mNm = 4 }"
    )
    first, second, *_ = read_mission(Source.at(path)).spacecraft.wheels
    assert (1000 * first.max_torque, 1000 * second.max_torque, second.max_speed) == (7, 4, 550)
    assert list(map(float, second.axis)) == pytest.approx([0, 0.6, 0.8], abs=1e-12)


def test_cones_that_cover_the_sky_together_leave_no_room(tmp_path):
    run = certify(edited(tmp_path, cones=ALL_ROUND), "--json", "--timeout", 8)
    assert run.code == 3 and "no room" in run.json["reason"]


def test_a_period_too_slow_gets_figures_that_prove(tmp_path):
    path = edited(tmp_path, period_s=2)
    run = certify(path, "--json")
    assert run.code == 3 and "the period is too slow" in run.json["reason"]
    assert (
        len({one["reason"] for one in run.json["claims"] if "too slow" in one.get("reason", "")})
        == 1
    )
    advice = {one["key"]: one for one in run.json["advice"]}["period_s, latency.command_s"]
    assert (
        advice["stated"] == "2, 2"
        and advice["proves"] in (tmp_path / "out/report.html").read_text()
    )

    run = certify(edited(tmp_path, period_s=float(advice["proves"].split(",")[0])), "--json")
    assert run.code == 0, run.out
    assert run.json["guard"]["largest_inertia_error"] >= 0.1
    checked = in_process("check", tmp_path / "out")
    budget = run.json["guard"]["momentum_budget_mNms"]
    assert checked.code == 0 and f"The momentum budget is {budget:g} mNms." in checked.out


def test_the_manuals_example_has_a_guard():
    page = (Path(__file__).parents[2] / "docs/spacecraft.md").read_text()
    text = page.partition("```toml\n")[2].partition("```")[0]
    files = {"mission.toml": text.encode(), "policy.onnx": Description().law()}
    assert guarded(Source("mission.toml", None, files), best=False).tube.margin < 0.05
