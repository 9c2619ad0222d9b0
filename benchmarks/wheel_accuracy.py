"""Trains and tests the wheel classifier on another generator's series.

Usage: wheel_accuracy.py GENERATOR.py [CASE ...] [--seed N] [--files]

The generator defines `make_series(seed, label, index)`, whose result has `speed` (rad/s),
`friction` and `true_dry` (mNm) at 1 Hz, and `latent[1]`, the viscous friction. Each case takes up
to two minutes, and gives training no option. Those in NEED_FILES always go through the commands.
"""

import argparse
import json
import runpy
import subprocess
import sys
import tempfile
import time
from itertools import chain, starmap
from pathlib import Path

import numpy as np
import polars as pl

from safehold_offline.wheel.score import Confusion, score
from safehold_offline.wheel.series import Series
from safehold_offline.wheel.train import train, train_healthy
from safehold_runtime.wheel import LABELS

TRAINING, TEST, HEALTHY, HEALTHY_TEST = 160, 200, 200, 1000  # series of each class


def table(speed, friction, period_s=1.0):
    time_s = np.arange(len(speed)) * period_s
    return {"time_s": time_s, "speed_rad_s": speed, "friction_mNm": friction}


def plain(series, random):
    return table(series.speed, series.friction)


def glitches(series, random):
    """A glitch doubles, zeroes, negates or saturates the speed."""
    speed = series.speed
    wrong = np.choose(random.integers(0, 4, len(speed)), [2 * speed, 0.0, -speed, 3000.0])
    return table(np.where(random.random(len(speed)) < 0.001, wrong, speed), series.friction)


def bursts(series, random):
    """20 bursts of 6 samples at 0.4 times the true speed."""
    speed = series.speed.copy()
    for start in random.integers(0, len(speed) - 5, 20):
        speed[start : start + 6] = 0.4 * series.speed[start : start + 6]
    return table(speed, series.friction)


def faster(series, random):
    """The same viscous coefficient, so three times the viscous torque."""
    return table(3 * series.speed, series.friction + 2 * series.latent[1] * series.speed)


def twice_the_rate(series, random):
    """A new sample, with its own noise, between each two."""
    middle = np.append((series.speed[1:] + series.speed[:-1]) / 2, series.speed[-1])
    friction = series.true_dry * np.sign(middle) + series.latent[1] * middle
    # The mean of neighbours carries over what this formula leaves out, such as orbital heating.
    left_out = series.friction - series.true_dry * np.sign(series.speed)
    left_out -= series.latent[1] * series.speed
    friction += np.convolve(left_out, np.ones(51) / 51, "same") + random.normal(
        0, 0.05, len(middle)
    )
    speeds = np.column_stack((series.speed, middle)).ravel()
    return table(speeds, np.column_stack((series.friction, friction)).ravel(), 0.5)


def other_units(series, random):
    return {
        "Friction (Nm)": series.friction / 1000,
        "Time [ms]": 1000.0 * np.arange(len(series.speed)),
        "Wheel speed (RPM)": series.speed * 30 / np.pi,
    }


CASES = {
    "plain": plain,
    "friction-x25": lambda s, _: table(s.speed, 25 * s.friction),
    "friction-by-30": lambda s, _: table(s.speed, np.round(s.friction / 30, 3)),
    "speed-x3": faster,
    "speed-by-5": lambda s, _: table(s.speed / 5, s.friction),
    "rate-2Hz": twice_the_rate,
    "rate-0.25Hz": lambda s, _: table(s.speed[::4], s.friction[::4], 4.0),
    "rate-0.1Hz": lambda s, _: table(s.speed[::10], s.friction[::10], 10.0),
    "units": other_units,
    "glitches": glitches,
    "bursts": bursts,
    "healthy": plain,
}
NEED_FILES = "plain", "units", "healthy"


def tables(make, change, seed, counts):
    random = np.random.default_rng(seed)
    for label, count in counts.items():
        for index in range(count):
            yield change(make(seed, label, index), random), label


def write(folder, labelled):
    """File names tell nothing. Returns each file's label."""
    folder.mkdir()
    labels = {}
    for columns, label in labelled:
        name = f"{len(labels)}.csv"
        pl.DataFrame(columns).write_csv(folder / name, float_precision=6)
        labels[name] = label
    pl.DataFrame({"file": list(labels), "label": list(labels.values())}).write_csv(
        folder / "labels.csv"
    )
    return labels


def safehold(folder, *arguments):
    command = [sys.executable, "-m", "safehold_runtime", *map(str, arguments), "--json"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def through_commands(training, test, healthy):
    with tempfile.TemporaryDirectory() as folder:
        model, first, second = (Path(folder, name) for name in ("model", "training", "test"))
        files = write(first, training)
        source = ["--healthy", *files] if healthy else ["labels.csv"]
        start = time.perf_counter()
        safehold(first, "train", *source, "--out", model)
        print(f"train took {time.perf_counter() - start:.0f} s", file=sys.stderr)
        labels = write(second, test)
        results = safehold(second, "classify", model, *labels)["results"]
    counts = np.zeros((len(LABELS), len(LABELS) + 1), int)
    for one in results:
        counts[LABELS.index(labels[one["file"]]), (*LABELS, None).index(one["label"])] += 1
    return Confusion(counts)


def in_memory(training, test, healthy):
    def series(columns, label):
        return Series(*np.float32([columns["speed_rad_s"], columns["friction_mNm"]]), label)

    first = next(training)
    period_s = float(first[0]["time_s"][1])
    trained = (train_healthy if healthy else train)(
        list(starmap(series, chain([first], training))), period_s
    )
    return score(trained.model, starmap(series, test))


def run(case, make, seed, with_files):
    healthy = case == "healthy"
    counts = {"N": HEALTHY} if healthy else dict.fromkeys(LABELS, TRAINING)
    training = tables(make, CASES[case], seed, counts)
    counts = dict.fromkeys(LABELS, TEST) | ({"N": HEALTHY_TEST} if healthy else {})
    test = tables(make, CASES[case], seed + 1, counts)
    way = through_commands if with_files or case in NEED_FILES else in_memory
    result = way(training, test, healthy)
    urgent = result.counts[[label[1:] in ("2", "3") for label in LABELS]]
    caught = urgent[:, 1:-1].sum() / urgent.sum()
    shares = result.mean_accuracy, result.detected, caught, result.false_alarms
    print(f"{case:15}", *(f"{share:13.2%}" for share in shares), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("generator")
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)} (default: all)")
    parser.add_argument("--seed", type=int, default=21, help="for training; the next is for tests")
    parser.add_argument("--files", action="store_true", help="run each case through the commands")
    arguments = parser.parse_args()
    make = runpy.run_path(arguments.generator)["make_series"]
    titles = "accuracy", "detected", "urgency 2, 3", "false alarms"
    print(f"{'':15}", *(f"{title:>13}" for title in titles))
    for case in arguments.cases or CASES:
        run(case, make, arguments.seed, arguments.files)


if __name__ == "__main__":
    main()
