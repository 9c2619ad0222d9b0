"""Times the friction estimator against ruptures' compiled PELT, and up to 10 million rows.

Usage: wheel_speed.py [pelt] [growth]     (about 3 minutes for both)
"""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import ruptures

from safehold_models.train_wheel import FOLDER
from safehold_offline.read.sources import Source
from safehold_offline.read.wheel_model import read_wheel_model
from safehold_offline.wheel.batch import estimate
from safehold_offline.wheel.export import as_csv
from safehold_offline.wheel.simulate import Fleet, simulate, simulate_all

SETTINGS = read_wheel_model(Source.at(FOLDER)).named
NEAR = 3  # samples between a changepoint and the true jump that it stands for
PENALTIES = (18, 25, 35, 50, 70)  # times the noise's variance; PELT is scored at its best


def timed(function, *arguments, repeats=3):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function(*arguments)
        times.append(time.perf_counter() - start)
    return min(times), result


def features(series):
    return list(estimate(SETTINGS, series.speed_rad_s, series.friction_mNm))


def pelt(signal, penalty):
    search = ruptures.KernelCPD(kernel="linear", min_size=2).fit(signal)
    return np.array(search.predict(pen=penalty)[:-1], int)


def matches(found, true):
    """Changepoints that are right, all changepoints, jumps that were found, and all jumps."""
    near = np.abs(true[:, None] - found) <= NEAR
    return np.array([near.any(axis=0).sum(), len(found), near.any(axis=1).sum(), len(true)])


def accuracy(counts):
    precision, recall = counts[0] / counts[1], counts[2] / counts[3]
    return 2 * precision * recall / (precision + recall), precision, recall


def against_pelt():
    """PELT cannot fit a shared slope, so it is given friction less the true viscous part."""
    names = ["safehold", *PENALTIES]
    seconds, counts = dict.fromkeys(names, 0.0), dict.fromkeys(names, 0)
    fleet = list(simulate_all(Fleet(), 10, seed=7))
    for truth in fleet:
        speed, friction = truth.series.speed_rad_s, truth.series.friction_mNm
        turning = np.flatnonzero(np.abs(speed) > SETTINGS.dead_band_rad_s)
        true = np.intersect1d(np.flatnonzero(np.diff(truth.dry_mNm)) + 1, turning)
        taken, (window,) = timed(features, truth.series)
        seconds["safehold"] += taken
        counts["safehold"] += matches(window.cuts[window.jumps_mNm != 0], true)
        signal = (friction * np.sign(speed) - truth.viscous_mNm_s_rad * np.abs(speed))[turning]
        for penalty in PENALTIES:
            scaled = penalty * float(window.features.noise_mNm) ** 2
            taken, cuts = timed(pelt, signal.astype(float), scaled)
            seconds[penalty] += taken
            counts[penalty] += matches(turning[cuts], true)
    best = max(PENALTIES, key=lambda penalty: accuracy(counts[penalty]))
    print(f"{len(fleet)} simulated series of 8,000 samples; PELT's best penalty is {best}")
    for title, name in (("safehold, all features", "safehold"), ("PELT, changepoints", best)):
        score, precision, recall = accuracy(counts[name])
        print(
            f"{title:23} {1000 * seconds[name] / len(fleet):6.2f} ms a series, "
            f"precision {precision:.1%}, recall {recall:.1%}, F1 {score:.1%}"
        )
    print(f"safehold is {seconds[best] / seconds['safehold']:.1f} times as fast")


def command(*arguments):
    """Wall time, and peak memory in MB."""
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "safehold_runtime", *map(str, arguments)], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"safehold {arguments[0]} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def growth():
    print("rows        estimator s  ns a row   classify s     MB   friction s     MB")
    for rows in (10**4, 10**5, 10**6, 3 * 10**6, 10**7):
        series = simulate(replace(Fleet(), duration_s=rows, quiet_share=0), "N", seed=7).series
        taken, _ = timed(features, series)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "wheel.csv")
            path.write_bytes(as_csv(series, 1.0))
            runs = command("classify", FOLDER, path), command("friction", path)
        whole = (f"{seconds:12.1f} {memory:6.0f}" for seconds, memory in runs)
        print(f"{rows:<11,} {taken:11.4f} {1e9 * taken / rows:9.1f}", *whole, flush=True)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("pelt", "growth"):
        {"pelt": against_pelt, "growth": growth}[part]()
