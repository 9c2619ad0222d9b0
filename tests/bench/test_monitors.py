"""Missions that only monitor, users' classifiers, and torques in place of friction, in flight."""

import shutil

import numpy as np
import pytest

from safehold_models.examples import copy_example
from safehold_offline.wheel.recording import read_recording
from safehold_offline.wheel.telemetry.options import Reading
from safehold_runtime import flight
from safehold_runtime.bundle import load_bundle
from safehold_runtime.errors import InputError
from safehold_runtime.link import Tick
from safehold_sim.replay import replay_log
from support.builds import Build
from support.command import in_process
from support.files import edit
from support.firmware import CORTEX, PYTHON
from support.flights import fly, rows_of, scenario
from support.monitors import HEAT, SEVEN_LINES, WINDOW, variant
from support.wheels import run, write_csv

WORN = """faults.anomaly = [{ label = "A3", at_s = 0 }]
channels.temperature = { values = 20, noise = 0.1 }
[expect]
verdicts = { x = ["a3"], bearing = ["dry"] }
final_mode = "worn"
"""
CURRENT = 'reading = "current"\ninertia_kg_m2 = 0.004\ntorque_constant_mNm_A = 23.7\n'
ITS_OPTIONS = "--inertia", "0.004 kg m^2", "--torque-constant", "23.7 mNm/A"


def certified(build, source):
    options = "--key", source.key, "--out", build.out, "--cache", source.out / "cache"
    done = in_process("certify", build.mission, *options, "--jobs", 1)
    assert done.code == 0, done.err + done.out
    return build


@pytest.mark.parametrize("board", [PYTHON, pytest.param("cortex-m4", marks=CORTEX.marks)])
def test_both_monitors_name_the_wear_and_the_mode_logic_reads_it(watching_build, tmp_path, board):
    path = scenario(tmp_path, WORN, duration_s=WINDOW)
    (outcome,) = fly(watching_build, tmp_path, path, board=board)
    assert outcome.failures == () and outcome.summary == "x A3, bearing dry, heat steady"
    rows = rows_of(outcome.log)[1:-1]
    assert not any(row["armed"] or row["actuators"] for row in rows) and not outcome.never_armed
    assert not any("arm" in event for row in rows for event in row["events"])
    assert "verdict on bearing: dry (certified)" in rows[-1]["events"]
    replayed = replay_log(watching_build.out, outcome.log, watching_build.public_key)
    assert (replayed.difference, replayed.digest) == (None, outcome.digest)
    assert "Never armed" not in (tmp_path / "bench.html").read_text()


@pytest.mark.usefixtures("no_plots")
def test_seven_lines_certify_and_their_ticks_have_no_states(watching_build, tmp_path):
    build = certified(variant(watching_build, tmp_path / "seven", SEVEN_LINES), watching_build)
    assert len(SEVEN_LINES.splitlines()) == 7
    assert "only monitors" in in_process("check", build.out, "--trust", build.public_key).out
    faults = 'faults.sensor = [{ sends = "nothing", at_s = 1, for_s = 1 }]'
    (outcome,) = fly(build, tmp_path, scenario(tmp_path, faults, duration_s=3))
    seen = [(x["sensed"], len(x["speeds"]), x["findings"]) for x in rows_of(outcome.log)[1:-1]]
    assert (
        seen == [([], 1, []), ([], 0, ["no_sample"]), ([], 1, ["missed_period"])]
        and outcome.failures == ()
    )


@pytest.mark.usefixtures("no_plots")
def test_a_window_is_judged_by_its_own_samples(watching_build, tmp_path):
    text = """channels.temperature = { values = 20, slope_per_s = 0.6 }
    faults.sensor = [{ sends = "nan", states = "temperature", at_s = 25, for_s = 1 }]
    faults.link = [{ does = "break", at_s = 47, for_s = 1 }]
    """
    (outcome,) = fly(watching_build, tmp_path, scenario(tmp_path, text, duration_s=61))
    assert outcome.wheel_verdicts["heat"] == ["rising", "cannot tell", "cannot tell"]


@pytest.mark.usefixtures("no_plots")
def test_a_plant_of_ones_own_gives_channels(watching_build, tmp_path):
    (tmp_path / "plant.py").write_text(
        "from safehold_sim.plants.plant import WheelState\n"
        "class Oven:\n"
        "    def __init__(self, setup): self.wheels, self.channels = [WheelState(9, 4)], [20]\n"
        "    def advance(self, time_s, actuators): self.channels = [20 + 0.6 * time_s]\n"
    )
    path = scenario(tmp_path, 'expect.verdicts.heat = ["rising"]', duration_s=20)
    (outcome,) = fly(watching_build, tmp_path, path, plant=f"{tmp_path / 'plant.py'}:Oven")
    assert outcome.failures == ()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("expect.trips = 0", "controls nothing"),
        ('expect.verdicts.bearing = ["dri"]', "'dri' is not known"),
        ('expect.verdicts.x = ["dry"]', "'dry' is not known"),
        ("faults.torque = [{ mNm = 1, at_s = 0 }]", "no body"),
        ("channels.heat = { values = 1 }", "no 'heat'"),
        ("wheels.speed_rad_s = [1, 2]", "has 2 values"),
        ('plant = "spacecraft"', "not known"),
    ],
)
def test_a_scenario_that_could_not_be_flown_is_refused(watching_build, tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        fly(watching_build, tmp_path, scenario(tmp_path, text))


@pytest.mark.usefixtures("no_plots")
@pytest.mark.parametrize(("period_s", "duration_s"), [(1, WINDOW), (0.25, 300)])
def test_the_ground_derives_the_boards_friction_from_a_current(
    watching_build, tmp_path, period_s, duration_s
):
    text = SEVEN_LINES.replace("period_s = 1", f"period_s = {period_s}") + CURRENT
    build = certified(variant(watching_build, tmp_path / "current", text), watching_build)
    text = 'faults.anomaly = [{ label = "B2", at_s = 0 }]\nwheel_noise.speed_rad_s = 0.005'
    (outcome,) = fly(build, tmp_path, scenario(tmp_path, text, duration_s=duration_s))
    rows = rows_of(outcome.log)[1:-1]
    times, speeds, currents = ([x[k] for x in rows] for k in ("time_s", "speeds", "frictions"))
    columns = {"speed_rad_s": np.ravel(speeds), "motor_current_A": np.ravel(currents)}
    table = write_csv(tmp_path / "export.csv", time_s=np.array(times) + 1.8e9, **columns)

    state, aboard = flight.start(load_bundle((build.out / "bundle.bin").read_bytes(), None)), []
    monitor = state.monitoring._wheels[0].monitor
    monitor.feed = lambda *sample: aboard.append(sample)
    for row in rows:
        sample = tuple(row["speeds"]), tuple(row["frictions"]), b"\1"
        flight.step(state, Tick(row["now_us"], 0, row["taken_us"], (), *sample))
    reading = Reading(inertia=ITS_OPTIONS[1], torque_constant=ITS_OPTIONS[3])
    ((_, *ground),) = read_recording([table], reading, monitor_period_s=1).windows(1, WINDOW)
    assert (
        np.array(aboard, np.float32)[1:].tobytes() == np.transpose(ground)[1:duration_s].tobytes()
    )
    if duration_s == WINDOW:
        said = run("classify", build.folder / "model", table, *ITS_OPTIONS, "--json").json
        assert [said["results"][0]["label"]] == outcome.wheel_verdicts["x"] == ["B2"]


@pytest.mark.parametrize("example", ["pendulum", "slew"])
def test_a_classifier_changes_nothing_in_how_a_mission_flies(
    watching_build, request, tmp_path, example
):
    plain, build = request.getfixturevalue(f"{example}_build"), Build(tmp_path / "mission")
    copy_example(example, build.folder)
    for name in ("heat.onnx", "heat.csv"):
        shutil.copy(watching_build.folder / name, build.folder)
    shutil.copy(plain.public_key, build.public_key)
    edit(build.mission, "format = 1\n", 'format = 1\nchannels = ["temperature"]\n')
    build.mission.write_text(build.mission.read_text() + HEAT.replace("period_s = 5\n", ""))
    cache = shutil.copytree(plain.out / "cache", tmp_path / "cache")
    shutil.copytree(watching_build.out / "cache", cache, dirs_exist_ok=True)
    options = "--key", plain.key, "--out", build.out, "--cache", cache, "--jobs", 1
    assert in_process("certify", build.mission, *options).code == 0

    text = 'expect.unguarded_hard_limits = "hold"\nexpect.stays_within = "fault"\n'
    warm = f"channels.temperature = {{ values = [20, 23, 26, 29] }}\n{text}"
    (before,) = fly(plain, tmp_path / "a", scenario(tmp_path, text))
    (after,) = fly(build, tmp_path / "b", scenario(tmp_path, warm))
    assert after.failures == before.failures == ()
    assert set(after.wheel_verdicts["heat"]) == {"rising"}
    commands = ([x["actuators"] for x in rows_of(one.log)[1:-1]] for one in (before, after))
    assert next(commands) == next(commands)
