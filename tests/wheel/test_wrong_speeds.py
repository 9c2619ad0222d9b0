"""A tachometer that is wrong for a while, on simulated wheels."""

import struct

import numpy as np
import pytest

from safehold_offline.wheel.batch import estimate
from safehold_offline.wheel.simulate import Fleet, simulate
from safehold_runtime.wheel import decide
from support.firmware import ESTIMATE, harness, needs_clang
from support.wheels import example_model, fly, plain_wheel, run, write_csv, write_wheel

MODEL = example_model()
WHEELS = {
    label: simulate(Fleet(jitter_share=0), label, seed=8).series
    for label in ("N", "B1", "B2", "C2")
}
WRONG = {
    "0.4 times": lambda speed: 0.4 * speed,
    "1.3 times": lambda speed: 1.3 * speed,
    "offset": lambda speed: speed - 40,
    "zero": lambda speed: 0 * speed,
    "negated": lambda speed: -speed,
    "stuck": lambda speed: 0 * speed + speed[0],
    "fill value": lambda speed: 0 * speed + 123,
    "noise": lambda speed: np.random.default_rng(0).uniform(-300, 300, len(speed)),
}
# Where the bursts begin, how long they are, and where samples are missing.
PLACES = {
    "short": (range(170, 8000, 400), 6, ()),
    "longer": (range(370, 8000, 800), 40, ()),
    "long": ((3000,), 900, ()),
    "at the edges": ((0, 7994), 6, ()),
    "long, at the start": ((0,), 300, ()),
    "long, at the end": ((7000,), 1000, ()),
    "beside gaps": ((2000, 4990), 10, np.r_[1850:2000, 5000:5150]),
}


def spoiled(truth, kind, place):
    starts, length, gaps = PLACES[place]
    speed = np.array(truth)
    for start in starts:
        speed[start : start + length] = WRONG[kind](truth[start : start + length])
    speed[list(gaps)] = np.nan
    return speed


def verdict(speed, friction):
    (window,) = estimate(MODEL.named, speed, friction)
    return decide(MODEL, window.features)


@pytest.mark.parametrize("kind", WRONG)
def test_wrong_speeds_change_no_label(kind):
    for label, wheel in WHEELS.items():
        found = {
            place: verdict(spoiled(wheel.speed_rad_s, kind, place), wheel.friction_mNm).label
            for place in PLACES
        }
        assert set(found.values()) <= {label, None}, (label, found)
        assert found["at the edges"] == label


@pytest.mark.parametrize("kind", ["0.4 times", "offset", "negated", "fill value", "noise"])
def test_short_bursts_cost_only_their_samples(kind):
    speed, friction = plain_wheel()
    clean = verdict(speed, friction).features
    found = verdict(spoiled(speed, kind, "short"), friction)
    assert (found.label, found.features.jumps) == ("N", 0)
    assert 20 * 6 <= clean.samples - found.features.samples <= 20 * 9
    assert found.features.dry_mNm == pytest.approx(clean.dry_mNm, abs=0.005)


def test_a_leap_that_lasts_gives_no_verdict_on_board():
    speed, friction = plain_wheel()
    found = fly(MODEL, spoiled(speed, "0.4 times", "long, at the end"), friction)[7999]
    assert (found.label, found.certified, found.reason.name) == (None, False, "SPEED_LEAPT")


@pytest.mark.parametrize("rate", [3, 12, 60, 500])
@pytest.mark.parametrize(("viscous", "label"), [(0.02, "N"), (0.035, "B3")])
def test_real_accelerations_and_reversals_are_followed(rate, viscous, label):
    holds, random = np.array([150, 280, -90, -250, 40, 200, -200, 100]), np.random.default_rng(0)
    starts = 1000 * np.arange(1, 8)
    corners = np.column_stack((starts, starts + np.abs(np.diff(holds)) / rate)).ravel()
    speed = np.interp(np.arange(8000), corners, np.repeat(holds, 2)[1:-1])
    friction = 4 * np.sign(speed) + viscous * speed + random.normal(0, 0.05, 8000)
    found = verdict(speed + random.normal(0, 0.05, 8000), friction)
    assert found.label == label
    assert found.features.samples > 7850


@pytest.mark.parametrize("step", [1e-9, 0.1, 2])
def test_an_exact_or_coarse_tachometer_is_not_stuck_in_a_hold(step):
    speed = np.interp(np.arange(8000), [2000, 2500, 5000, 5400], [50, 250, 250, 120])
    measured = speed + np.random.default_rng(0).normal(0, step / 5, 8000)
    found = verdict(np.round(measured / step) * step, 4 + 0.02 * speed)
    assert found.features.glitches == 0


@needs_clang
def test_the_three_estimators_agree_bit_for_bit():
    wheel = WHEELS["C2"]
    with harness() as ask:
        for number, kind in enumerate(WRONG):
            for place in PLACES:
                speed = spoiled(wheel.speed_rad_s, kind, place)
                series = np.column_stack((speed, wheel.friction_mNm)).astype(np.float32)
                ground = verdict(*series.T).features
                bits = struct.pack("<4I", *ground[:4]) + np.hstack(ground[4:]).tobytes()
                assert ask(ESTIMATE, data=MODEL.settings.tobytes() + series.tobytes()) == bits
                if place == list(PLACES)[number % len(PLACES)]:
                    board = fly(MODEL, *series.T)[7999].features
                    assert np.hstack(board).tobytes() == np.hstack(ground).tobytes()


def test_friction_is_measured_past_bursts_or_not_at_all(tmp_path):
    speed, friction = plain_wheel()
    files = [
        write_wheel(tmp_path / f"{place}.csv", spoiled(speed, "0.4 times", place), friction)
        for place in ("short", "long")
    ]
    short, long = run("friction", *files, "--json").json["results"]
    assert short["dry_mNm"] == pytest.approx(4, abs=0.02)
    assert long["dry_mNm"] is None
    assert "tachometer was wrong" in long["reason"]


def test_bursts_do_not_misalign_motor_torque(tmp_path):
    random = np.random.default_rng(0)
    speed = plain_wheel()[0] + np.repeat(random.normal(0, 1, 800), 10)
    motor = 4 + 0.02 * speed + 4 * np.diff(speed, append=speed[-1]) + random.normal(0, 0.05, 8000)
    path = write_csv(
        tmp_path / "motor.csv",
        time_s=np.arange(8000),
        speed_rad_s=spoiled(speed, "0.4 times", "short"),
        motor_torque_mNm=motor,
    )
    (result,) = run("friction", path, "--inertia", "0.004 kg m^2", "--json").json["results"]
    assert "acceleration after it" in result["notes"][0]
    assert result["dry_mNm"] == pytest.approx(4, abs=0.02)
