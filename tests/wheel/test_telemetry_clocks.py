"""Clocks that wrap, restart or are put back, and rows that are only out of order."""

from datetime import datetime, timedelta

import numpy as np
import pytest

from safehold_offline.wheel.recording import read_recording
from safehold_runtime.errors import InputError
from support.wheels import driven_wheel, write_csv

COUNT = 9000
SPEED, FRICTION, _ = driven_wheel(COUNT)
SECONDS = np.arange(COUNT, dtype=float)
JITTER = np.random.default_rng(1).uniform(0, 0.05, COUNT).round(3)
EVERY = np.arange(COUNT)


@pytest.fixture
def read(tmp_path):
    def read(times, rows=EVERY, name="time_s", friction=FRICTION, speed=SPEED):
        columns = {name: np.asarray(times), "speed_rad_s": speed, "friction_mNm": friction}
        path = write_csv(tmp_path / "wheel.csv", **{n: one[rows] for n, one in columns.items()})
        return read_recording([path], needs_clock=name != "time")

    return read


def assert_whole(recording, seconds=SECONDS):
    assert recording.time_s - recording.time_s[0] == pytest.approx(seconds - seconds[0], abs=1e-3)
    assert np.array_equal(recording.speed_rad_s, SPEED.astype(np.float32))


def local(seconds, zone=""):
    """From 01:20, on the night when 03:00 becomes 02:00."""
    start = datetime(2025, 10, 26, 1, 20)
    moments = [start + timedelta(seconds=one - 3600 * (one >= 6000)) for one in seconds.tolist()]
    return [one.isoformat(" ", "milliseconds") + zone for one in moments]


@pytest.mark.parametrize("rows", [EVERY, EVERY[::-1]], ids=["oldest first", "newest first"])
@pytest.mark.parametrize(
    ("name", "times", "cycle"),
    [
        ("time_ms", 1000 * SECONDS % 2**16, "2^16 ms"),
        ("time_ms", (1000 * SECONDS - 5e6) % 2**32, "2^32 ms"),
        ("time_us", (1e6 * SECONDS + 2**31) % 2**32 - 2**31, "2^32 µs"),
        ("time_s", 1e6 * SECONDS % 2**32 / 1e6, "2^32 µs"),
        ("time_s", SECONDS % 256, "2^8 s"),
        ("time", (SECONDS + 100) % 4096, "2^12"),
        ("time_s", (SECONDS - 40) % 86400, "a day"),
        ("time_s", (SECONDS - 4000) % 604800, "a week"),
    ],
)
def test_a_counter_is_unwrapped(read, rows, name, times, cycle):
    recording = read(times, rows, name)
    assert_whole(recording)
    assert f"wraps after {cycle} at line" in recording.notes[0]


@pytest.mark.parametrize("offset", [0, 0.37])
@pytest.mark.parametrize("at", [30, 5000, 8980])
def test_a_restart_is_refused_at_its_line(read, at, offset):
    times = np.where(at > EVERY, SECONDS, SECONDS - at + offset)
    with pytest.raises(InputError, match=f"line {at + 2}, column 'time_s': time runs back"):
        read(times)


def test_many_restarts_are_refused(read):
    with pytest.raises(InputError, match="time runs back"):
        read(SECONDS % 100 + JITTER)


def test_a_second_wheel_at_the_same_speeds_is_no_wrap_and_no_overlap(read):
    speed = np.tile(SPEED[:4500], 2)
    friction = np.r_[FRICTION[:4500], FRICTION[:4500] + 1]
    with pytest.raises(InputError, match=r"line 4502.*'friction_mNm' then has other values"):
        read(SECONDS % 4500 + JITTER, speed=speed, friction=friction)


@pytest.mark.parametrize("rows", [EVERY, EVERY[::-1]], ids=["oldest first", "newest first"])
@pytest.mark.parametrize("seconds", [SECONDS, SECONDS + JITTER], ids=["exact", "jitter"])
def test_the_hour_that_daylight_saving_repeats_is_kept(read, seconds, rows):
    recording = read(local(seconds), rows, "Time")
    assert_whole(recording, seconds)
    assert "daylight saving" in recording.notes[0]


@pytest.mark.parametrize("seconds", [SECONDS, SECONDS + JITTER], ids=["exact", "jitter"])
def test_a_repeated_hour_that_cannot_be_undone_is_refused(read, seconds):
    times = local(seconds)
    for rows in (np.argsort(times, kind="stable"), np.r_[:4000, 6500:COUNT]):
        with pytest.raises(InputError, match="UTC"):
            read(times, rows, "Time")
    with pytest.raises(InputError, match=r"line 6002.*time runs back"):
        read(local(seconds, "Z"), EVERY, "Time")


def test_a_short_repeated_stretch_in_a_long_file_is_refused(read):
    times = np.sort(np.where(EVERY < 5000, SECONDS, SECONDS - 60))
    with pytest.raises(InputError, match="second, different value"):
        read(times)


def test_a_lone_clash_is_dropped_with_a_note(read):
    recording = read(np.where(EVERY == 70, 69, SECONDS))
    assert len(recording.time_s) == COUNT - 2
    assert "two different values" in recording.notes[0]


ORDERS = {
    "newest first": EVERY[::-1],
    "shuffled": np.random.default_rng(0).permutation(COUNT),
    "arrived late": np.argsort(EVERY + np.random.default_rng(0).exponential(3, COUNT)),
    "by speed": np.argsort(SPEED),
    "by coarse speed": np.argsort(SPEED // 40, kind="stable"),
    "by friction": np.argsort(FRICTION),
    "as text": np.argsort(EVERY.astype(str)),
    "halves swapped": np.roll(EVERY, 4096),
    "half hours, newest first": EVERY.reshape(-1, 1800)[::-1].ravel(),
    "playback fills in": np.r_[EVERY[::10], EVERY[EVERY % 10 > 0]],
    "even, then odd": np.r_[EVERY[::2], EVERY[1::2]],
    "exported twice": np.r_[EVERY, EVERY],
    "overlap of an hour": np.r_[:7200, 3600:COUNT],
    "overlap of a power of two": np.r_[:8192, :COUNT],
}


@pytest.mark.parametrize("name", ORDERS)
def test_rows_that_are_only_unsorted_are_sorted(read, name):
    dates = np.datetime64("2025-10-26T00:00:00") + EVERY.astype("timedelta64[s]")
    for times, heading in ((SECONDS, "time_s"), (dates.astype(str), "Time")):
        recording = read(times, ORDERS[name], heading)
        assert_whole(recording)
        assert not recording.notes


def test_joined_files_must_wrap_alike(tmp_path):
    times = SECONDS % 4096
    speeds = write_csv(tmp_path / "a.csv", time_s=times, speed_rad_s=SPEED)
    torques = write_csv(tmp_path / "b.csv", time_s=times, friction_mNm=FRICTION)
    assert_whole(read_recording([speeds, torques]))
    write_csv(torques, time_s=times[5000:], friction_mNm=FRICTION[5000:])
    with pytest.raises(InputError, match="more often in one channel"):
        read_recording([speeds, torques])
