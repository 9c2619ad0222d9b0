"""The bench's logs, of a spacecraft and of a loop."""

import polars as pl
import pytest

from support.audits import audited, having
from support.command import assert_bad_input, in_process
from support.flights import fly, rows_of, scenario

pytestmark = [pytest.mark.usefixtures("no_pictures", "no_plots"), pytest.mark.xdist_group("audit")]

SLEW = """directions.sun.toward = [0, 0, -1]
targets = [{ at_s = 1, turn = { axis = [1, 1, 0.5], angle_deg = 40 } }]
"""
SLEWS = {
    None: 'spacecraft.errors = "at bounds"\nnoise.errors = "at bounds"',
    "outside_torque_mNm": 'faults.torque = [{ at_s = 15, loop = "x", mNm = 0.06 }]',
    "rate_error_deg_s": 'faults.bias = [{ at_s = 15, name = "rate.y", offset = 0.0006 }]',
    "inertia_error": "spacecraft.inertia_scale = 1.2",
    "latency_s": "latency = { command_s = 0.2 }",
}
PUSH = 'faults.disturbance = [{ at_s = 3, for_s = 0.5, name = "push", value = 2 }]'


def log_of(build, folder, text, duration_s):
    (outcome,) = fly(build, folder / "runs", scenario(folder, text, duration_s=duration_s))
    return outcome.log


@pytest.mark.parametrize("broken", SLEWS)
def test_a_slew_on_the_bench(slew_build, tmp_path, broken):
    log = log_of(slew_build, tmp_path, SLEW + SLEWS[broken], 50)
    result = audited(slew_build.out, log, "--page", tmp_path / "audit.html")
    failed = having(result, "failed")
    assert result["simulated"] and list(failed) == [broken] * bool(broken)
    if broken is None:
        assert result["verdict"] == "passed"
        assert having(result, "passed")["momentum_budget_mNms"]["assumed"] > 0
    elif "at_s" in SLEWS[broken]:
        assert failed[broken]["times"][0][0] == pytest.approx(15, abs=5)


def test_a_loop_gives_one_result_from_its_log_and_from_tables(pendulum_build, tmp_path):
    log, page = log_of(pendulum_build, tmp_path, PUSH, 5), ("--page", tmp_path / "audit.html")
    rows = rows_of(log)[1:-1]
    times = {"t [ms]": [row["taken_us"] / 1e3 for row in rows]}
    angles, rates = zip(*(row["sensed"] for row in rows), strict=True)
    states = pl.DataFrame(times | {"rate": rates, "angle_deg": angles})
    states.with_columns(pl.col("angle_deg").degrees()).write_csv(tmp_path / "x.csv")
    torques = {"u [mNm]": [1e3 * row["actuators"][0] for row in rows]}
    pl.DataFrame(times | torques).write_csv(tmp_path / "u.csv")
    tables = "--states", tmp_path / "x.csv", "--commands", tmp_path / "u.csv"
    for given in ([log], tables):
        failed = having(audited(pendulum_build.mission, *given, *page), "failed")
        (push,) = failed.values()
        assert (push["name"], push["times"]) == ("pendulum.disturbance.push", [[3, 3.5]])
        assert push["seen"] == pytest.approx(2, abs=0.1)
    assert audited(pendulum_build.mission, *tables[:2], *page)["verdict"] == "unknown"
    states.rename({"rate": "rate [m]"}).write_csv(tmp_path / "x.csv")
    assert_bad_input(in_process("audit", pendulum_build.mission, *tables, *page), "'m'", "'rad/s'")


def test_a_step_in_a_reading_is_blamed_on_its_own_sensor(pendulum_build, tmp_path):
    text = 'faults.bias = [{ at_s = 1, name = "angle", offset = 0.05 }]'
    log = log_of(pendulum_build, tmp_path, text, 2)
    result = audited(pendulum_build.out, log, "--page", tmp_path / "audit.html")
    assert list(having(result, "failed")) == ["pendulum.sensor_noise.angle"]


def test_logs_that_are_cut_off_damaged_or_of_another_mission(pendulum_build, slew_build, tmp_path):
    whole, log = log_of(pendulum_build, tmp_path, "", 2).read_text(), tmp_path / "log.jsonl"
    given = log, "--page", tmp_path / "audit.html"
    log.write_text(whole[: len(whole) // 2])
    assert audited(pendulum_build.out, *given)["verdict"] == "passed"
    assert_bad_input(in_process("audit", slew_build.mission, *given), "log.jsonl", "flew it")
    for old, new in (('"now_us"', '"then"'), ('"sensed"', "sensed")):
        log.write_text(whole.replace(old, new))
        assert_bad_input(in_process("audit", pendulum_build.out, *given), "line 2")
