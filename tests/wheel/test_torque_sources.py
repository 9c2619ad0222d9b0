"""Currents, torques with no sign, benches with no clock, and torques that are no friction."""

import csv
import shlex
from pathlib import Path

import numpy as np
import pytest

from safehold_models.train_wheel import FOLDER
from safehold_offline.wheel.recording import read_series
from safehold_offline.wheel.telemetry.labels import Labelled
from safehold_offline.wheel.telemetry.options import Reading
from safehold_runtime.errors import InputError
from support.command import SHARED, needs_shared
from support.wheels import driven_wheel, measured, plain_wheel, run, write_csv, write_wheel

RIGHT = pytest.approx((3, 0.015), rel=0.05)
INERTIA = "--inertia", "0.003 kg m^2"
CONSTANT = "--torque-constant", "25 mNm/A"
SPEED, FRICTION, MOTOR = driven_wheel()
REVERSING = driven_wheel(middle=20)


@pytest.fixture
def write(tmp_path):
    def write(speed=SPEED, timed=True, **columns):
        time = {"time_s": np.arange(len(speed))} if timed else {}
        return write_csv(tmp_path / "wheel.csv", **time, speed_rad_s=speed, **columns)

    return write


@pytest.mark.parametrize(
    ("name", "scale", "options"),
    [
        ("motor_current_A", 1, ""),
        ("Current (mA)", 1e3, ""),
        ("RW1_MOTOR_CURRENT_MA", 1e3, ""),
        ("Iq [A]", 1, ""),
        ("motor_current_µA", 1e6, ""),
        ("motor current", 1e3, "--current-unit mA"),
        ("I_A", 1, "--motor-current I_A"),
        ("drive", 1, "--motor-current 3 --current-unit amps"),
        ("drive [A]", 1, "--motor-torque drive"),
        ("motor_torque_mA", 1e3, ""),
        ("drive", 1, "--motor-torque drive --torque-unit A"),
        ("motor_A", 1, "--motor-torque motor_A --torque-unit Nm"),
    ],
)
def test_a_current_takes_a_torque_constant(write, name, scale, options):
    path = write(**{name: scale * MOTOR / 25})
    with pytest.raises(InputError, match=r"(?s)is a current.*--torque-constant"):
        measured(path, *INERTIA, *options.split())
    assert measured(path, *INERTIA, *CONSTANT, *options.split())[0] == RIGHT


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("torque_current", ("--torque-unit", "Nm"), "is a current, and not a torque"),
        ("current_A", ("--friction", "3", "--torque-unit", "Nm"), "not a friction torque"),
        ("motor_current", CONSTANT, "(?s)not stated.*--current-unit"),
        ("motor_current_?A", CONSTANT, r"'\?A' is not the unit of a current"),
        ("bus_current_A", CONSTANT, "(?s)no friction column.*--motor-current"),
        ("motor_torque_Nm", (*CONSTANT, "--motor-current", "3"), "not the unit of a current"),
        ("current_A", ("--torque-constant", "25"), "has no unit"),
        ("current_A", ("--torque-constant", "25 mNm"), "not a unit of a torque constant"),
    ],
)
def test_a_doubtful_current_is_refused(write, name, options, message):
    with pytest.raises(InputError, match=message):
        measured(write(**{name: MOTOR / 25}), *INERTIA, *options)


@pytest.mark.parametrize("name", ["motor_torque_A", "current_torque", "torque_from_current_mNm"])
def test_a_torque_that_is_named_like_a_current_stays_a_torque(write, name):
    assert measured(write(**{name: MOTOR}), *INERTIA, "--torque-unit", "mNm")[0] == RIGHT


def test_training_reads_a_current(write):
    reading = Reading(inertia=INERTIA[1], torque_constant=CONSTANT[1])
    (series,), _ = read_series([Labelled((write(current_A=MOTOR / 25),), "N")], reading)
    assert np.nanmean(series.friction_mNm) == pytest.approx(FRICTION.mean(), rel=0.01)


@pytest.mark.parametrize("middle", [0, 20, 100, -100])
@pytest.mark.parametrize("sign", [1, -1])
def test_friction_with_no_sign_takes_the_speeds(write, middle, sign):
    speed, friction, _ = driven_wheel(middle=middle)
    fit, words = measured(write(speed, friction_mNm=sign * np.abs(friction)))
    assert fit == RIGHT
    assert "torque was recorded with no sign" in words


def test_speed_with_no_sign_takes_the_frictions(write):
    fit, words = measured(write(np.abs(REVERSING[0]), friction_mNm=REVERSING[1]))
    assert fit == RIGHT
    assert "speed was recorded with no sign" in words


@pytest.mark.parametrize(
    ("speed", "column", "torque", "cause"),
    [
        (REVERSING[0], "friction_mNm", REVERSING[1] + 8, "has an offset, or no sign"),
        (REVERSING[0], "motor_torque_mNm", np.abs(REVERSING[2]), "motor torque has no sign"),
        (REVERSING[0], "current_A", np.abs(REVERSING[2]) / 25, "motor current has no sign"),
        (SPEED, "motor_torque_mNm", -MOTOR, "has the wrong sign"),
        (
            driven_wheel(period=30)[0],
            "motor_torque_mNm",
            np.abs(driven_wheel(period=30)[2]),
            "has no sign: it is as large where the wheel brakes",
        ),
        (
            SPEED,
            "friction_mNm",
            12 - FRICTION * 2,
            "falls with speed and changes sign at 200 rad/s",
        ),
        (SPEED, "friction_mNm", FRICTION - 5, "rises with speed and changes sign at 133 rad/s"),
        (SPEED, "friction_mNm", FRICTION - 3.6, "meets zero speed at -0.6"),
        (SPEED, "friction_mNm", FRICTION + np.random.default_rng(0).normal(0, 9, 700), "noise is"),
    ],
)
def test_a_torque_that_shows_no_friction_gets_its_cause(write, speed, column, torque, cause):
    fit, words = measured(write(speed, **{column: torque}), *INERTIA, *CONSTANT)
    assert fit == (None, None)
    assert cause in words


@pytest.mark.parametrize("period", [60, 300])
@pytest.mark.parametrize("middle", [20, 180, -180])
def test_a_motor_torque_with_its_sign_is_believed(write, middle, period):
    speed, _, motor = driven_wheel(2000, middle, period=period)
    assert measured(write(speed, motor_torque_mNm=motor), *INERTIA)[0] == RIGHT


def test_a_bearing_that_drags_is_not_taken_for_a_motor_with_no_sign(write):
    speed, _, motor = driven_wheel(4000, period=300)
    motor[3000:] += 15
    assert measured(write(speed, motor_torque_mNm=motor), *INERTIA)[0] != (None, None)


def test_a_torque_that_drives_the_wheel_is_not_called_healthy(tmp_path):
    speed, friction = plain_wheel()
    path = write_wheel(tmp_path / "wheel.csv", speed, friction - 0.04 * speed)
    (result,) = run("classify", FOLDER, path, "--json").json["results"]
    assert result["label"] is None
    assert "would drive the wheel" in result["reason"]


@pytest.mark.parametrize(
    "rows", [np.r_[0:700:100], np.random.default_rng(0).permutation(700)[:40], np.r_[:700]]
)
@pytest.mark.parametrize("wheel", [(SPEED, FRICTION), REVERSING[:2]])
def test_a_bench_table_needs_no_time(write, tmp_path, rows, wheel):
    path = write(wheel[0][rows], timed=False, friction_mNm=wheel[1][rows])
    trend = tmp_path / "trend.csv"
    fit, _ = measured(path, "--trend", trend)
    assert fit == RIGHT
    (row,) = csv.DictReader(trend.read_text().splitlines())
    assert float(row["dry_mNm"]) == fit[0]


def test_a_bench_table_is_fitted_past_a_slip_and_an_unlabelled_total(write, tmp_path):
    speed, friction = SPEED[::35], FRICTION[::35] * np.where(np.arange(20) == 4, 10, 1)
    path = write(np.r_[speed, speed.sum()], False, friction_mNm=np.r_[friction, friction.sum()])
    fit, words = measured(path, "--plot", tmp_path / "plot.svg")
    assert fit == RIGHT
    assert "left out: 2" in words


def test_a_motor_shows_friction_in_rows_that_are_said_to_be_steady(write):
    path = write(SPEED[::35], timed=False, current_mA=40 * FRICTION[::35])
    with pytest.raises(InputError, match="--steady-state"):
        measured(path, *CONSTANT)
    assert measured(path, *CONSTANT, "--steady-state")[0] == RIGHT
    with pytest.raises(InputError, match="no time column"):
        run("classify", FOLDER, path, *CONSTANT)


@pytest.mark.parametrize(
    ("speed", "cause"), [(SPEED[:3], "too few"), (np.full(9, 5), "too little")]
)
def test_a_bench_table_may_show_too_little(write, speed, cause):
    fit, words = measured(write(speed, timed=False, friction_mNm=FRICTION[: len(speed)]))
    assert fit == (None, None)
    assert cause in words


@needs_shared
def test_the_reference_files(monkeypatch):
    monkeypatch.chdir(SHARED / "cases" / "ordinary-files")
    with Path("expected.csv").open() as file:
        commands = {row["files"]: shlex.split(row["command"])[2:] for row in csv.DictReader(file)}
    for name in ("unsigned", "utf16", "annotated", "no_time", "torn_line"):
        assert measured(*commands[f"{name}.csv"])[0] == RIGHT
    for name in ("negative_viscous", "wrong_reason"):
        assert "falls with speed and changes sign" in measured(*commands[f"{name}.csv"])[1]
    refused = {"two_wheels": "second wheel", "clock_restart": "line 387", "current": "a current"}
    for name, message in refused.items():
        with pytest.raises(InputError, match=message):
            measured(*commands[f"{name}.csv"])
    assert measured(*commands["current.csv"], *CONSTANT)[0] == RIGHT
    assert measured("two_wheels.csv", "--wheel", "rw=1")[0] == RIGHT
