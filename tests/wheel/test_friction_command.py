import csv
from xml.etree import ElementTree

import numpy as np
import pytest

from safehold_offline.wheel.simulate import Fleet, simulate
from safehold_runtime.errors import InputError
from support.command import SHARED, needs_shared
from support.wheels import plain_wheel, run, write_csv, write_wheel

REAL = SHARED / "data" / "telemetry"
INERTIA = 0.004
GIVEN_INERTIA = "--inertia", f"{INERTIA} kg m^2"


def friction(*arguments):
    done = run("friction", *arguments, "--json")
    assert done.code == 0
    return done.json["results"]


def fit(result):
    return result["dry_mNm"], result["viscous_mNm_s_per_rad"]


@pytest.mark.parametrize(("speeds", "torques"), [(1, 1), (0.01, 1000), (20, 0.001)])
def test_any_size_of_wheel_is_measured_past_its_jumps_and_glitches(tmp_path, speeds, torques):
    truth = simulate(Fleet(), "D3", seed=6)
    speed = truth.series.speed_rad_s * speeds
    speed[500::1000] *= 2
    path = write_wheel(tmp_path / "wheel.csv", speed, truth.series.friction_mNm * torques)
    expected = truth.dry_mNm.mean() * torques, truth.viscous_mNm_s_rad * torques / speeds
    assert fit(*friction(path)) == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize(("fill", "length"), [(3431, 4), (-999, 10), (65535, 60)])
def test_a_burst_of_fill_values_does_not_bend_the_fit(tmp_path, fill, length):
    truth = simulate(Fleet(), "N", seed=6)
    speed, torque = truth.series.speed_rad_s, truth.series.friction_mNm
    (clean,) = friction(write_wheel(tmp_path / "clean.csv", speed, torque))
    speed[3000 : 3000 + length] = fill
    (result,) = friction(write_wheel(tmp_path / "filled.csv", speed, torque))
    assert fit(result) == pytest.approx(fit(clean), rel=0.01)
    assert result["notes"] == [f"{length} speeds far beyond the wheel's range count as missing"]


def test_one_spin_up_of_an_idle_wheel_is_no_burst(tmp_path):
    speed = np.full(8000, 2.0) + np.random.default_rng(0).normal(0, 0.1, 8000)
    speed[4000:4300] += 300 * np.sin(np.linspace(0, np.pi, 300))
    (result,) = friction(write_wheel(tmp_path / "wheel.csv", speed, 4 + 0.02 * speed))
    assert not result["notes"]


def test_the_trend_follows_a_rising_friction(tmp_path):
    speed, torque = (np.tile(one, 3) for one in plain_wheel())
    path = write_wheel(tmp_path / "wheel.csv", speed, torque + np.repeat([0, 1, 2], 8000))
    trend, plot = tmp_path / "trend.csv", tmp_path / "plot.svg"
    (result,) = friction(path, "--window", "8000 s", "--trend", trend, "--plot", plot)
    rows = list(csv.DictReader(trend.read_text().splitlines()))
    assert [float(row["start"]) for row in rows] == [0, 8000, 16000]
    assert [float(row["dry_mNm"]) for row in rows] == pytest.approx([4, 5, 6], abs=0.03)
    assert fit(result) == pytest.approx((5, 0.02), rel=0.01)
    for title in ("speed, rad/s", "friction, mNm", "changepoint", "Histogram C", "Histogram D"):
        assert title in plot.read_text()


@pytest.mark.parametrize(
    ("speed", "torque", "reason"),
    [
        (np.full(3000, 150.0), np.random.default_rng(1).normal(7, 0.05, 3000), "speed"),
        (np.random.default_rng(0).normal(150, 5, 3000), np.full(3000, 7.0), "varied too little"),
        (np.zeros(3000), np.zeros(3000), "speed does not vary"),
        (plain_wheel()[0][:10], plain_wheel()[1][:10], "too much data is missing"),
        (plain_wheel()[0], np.random.default_rng(0).normal(0, 1, 8000), ""),
    ],
)
def test_friction_that_cannot_be_observed_is_null(tmp_path, speed, torque, reason):
    (result,) = friction(write_wheel(tmp_path / "wheel.csv", speed, torque))
    assert fit(result) == (None, None)
    assert reason in result["reason"]


@pytest.mark.parametrize(("lag", "side"), [(0, "after"), (1, "before")])
@pytest.mark.parametrize("speed_noise", [0, 0.05])
def test_friction_from_motor_torque_however_it_is_aligned(tmp_path, lag, side, speed_noise):
    random = np.random.default_rng(0)
    speed, motor = np.full(6001, 160.0), np.zeros(6000)
    for n in range(6000):
        motor[n] = 7 + 0.5 * (160 + 100 * np.sin(n / 400) - speed[n]) + random.normal(0, 2)
        speed[n + 1] = speed[n] + (motor[n] - 4 - 0.02 * speed[n]) / (1000 * INERTIA)
    seen = speed[lag : 6000 + lag] + random.normal(0, speed_noise, 6000)
    seen[700::1000] *= 2
    path = write_csv(
        tmp_path / "wheel.csv", time_s=np.arange(6000), speed_rad_s=seen, motor_torque_mNm=motor
    )
    (result,) = friction(path, *GIVEN_INERTIA)
    assert fit(result) == pytest.approx((4, 0.02), rel=0.03)
    assert f"acceleration {side} it" in result["notes"][0]


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(("period_s", "noise"), [(0.05, 0.3), (1, 0.05), (4, 0)])
def test_friction_from_a_coast_down(tmp_path, direction, period_s, noise):
    time = np.arange(-60, 300, period_s)
    coast = (400 + 4 / 0.02) * np.exp(-0.02 * (time - 20) / (1000 * INERTIA)) - 4 / 0.02
    speed = np.minimum(coast, np.interp(time, (-60, -20), (0, 400))).clip(min=0)
    speed += np.random.default_rng(0).normal(0, noise, len(time))
    speed[len(time) // 3] = 0
    path = write_csv(tmp_path / "wheel.csv", time_s=time, speed_rad_s=direction * speed)
    (result,) = friction(path, "--coast-down", *GIVEN_INERTIA)
    assert fit(result) == pytest.approx((4, 0.02), rel=0.03)


def test_a_files_name_stays_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "=1+1 --><script>$\\x$\r=2\x01.csv"
    write_wheel(tmp_path / name, *plain_wheel())
    friction(name, "--trend", "trend.csv", "--plot", "plot.svg")
    (row,) = csv.DictReader((tmp_path / "trend.csv").read_text().splitlines())
    assert row["file"] == r"./=1+1 --><script>$\x$\r=2\x01.csv"
    assert ElementTree.parse("plot.svg").find(".//{*}script") is None


def test_an_input_is_never_replaced_and_bad_input_writes_nothing(tmp_path):
    path, trend = write_wheel(tmp_path / "wheel.csv", *plain_wheel()), tmp_path / "trend.csv"
    with pytest.raises(InputError, match="is an input"):
        friction(path, "--trend", path)
    with pytest.raises(InputError, match=r"absent\.csv"):
        friction(path, tmp_path / "absent.csv", "--trend", trend)
    assert list(tmp_path.iterdir()) == [path]


@needs_shared
def test_real_coast_downs_agree_with_their_reference_fits():
    references = {
        "noRotor": (73.1, 1.686),
        "noRotor_4": (138.7, 1.558),
        "withRotor": (105.4, 1.995),
    }
    results = friction(
        *(REAL / "duke_flywheel" / f"spindown_{name}.txt" for name in references),
        *("--time", 6, "--time-unit", "ms", "--speed", 4, "--speed-unit", "rpm"),
        *("--coast-down", "--inertia", "0.8489 kg m^2"),
    )
    for result, reference in zip(results, references.values(), strict=True):
        assert fit(result) == pytest.approx(reference, rel=0.15)
    first, tight, with_rotor = (result["dry_mNm"] for result in results)
    assert tight > 1.25 * max(first, with_rotor)


@needs_shared
def test_real_grafana_exports_are_read_and_show_no_friction():
    speeds, commands, spike = (
        REAL / "innocube" / f"{name}.csv"
        for name in ("pd_rw_speeds", "pd_rw_cmds", "spike_rw_speeds")
    )
    results = friction(speeds, commands, spike, f"{speeds}+{commands}")
    assert "1,335 values in rpm" in results[0]["reason"]
    results += friction(f"{speeds}+{commands}", "--speed=X", "--motor-torque=X", *GIVEN_INERTIA)
    for wheel in "XYZ":
        results += friction(speeds, spike, "--speed", wheel, "--coast-down", *GIVEN_INERTIA)
    assert set(map(fit, results)) == {(None, None)}
