"""Finds the regions of classifiers such as users train, and counts the unseen inputs they hold.

Usage: own_classifiers.py

The data are simulated. The baseline is the plain box around each class's examples.
"""

import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from skl2onnx import to_onnx
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from safehold_models.train_wheel import FOLDER
from safehold_offline.check.claims.monitors import own_region_obligation
from safehold_offline.check.engine.splits import check_split_proof
from safehold_offline.jobs import Deadline, Workers
from safehold_offline.model.verdict import Unknown
from safehold_offline.networks.marabou import second_opinion
from safehold_offline.read.onnx import read_network
from safehold_offline.read.sources import Source
from safehold_offline.wheel.monitors import find_own_region
from safehold_runtime.graph import evaluate

PER_CLASS, UNSEEN = 500, 100
FEATURES = [
    *("samples", "jumps", "speed_range_rad_s", "noise_mNm", "dry_mNm", "dry_error_mNm"),
    *("viscous_mNm_s_per_rad", "viscous_error_mNm_s_per_rad"),
]


def wheel_features(scratch):
    labels, trend = ["N", "A2", "B2"], scratch / "trend.csv"
    chosen = [word for label in labels for word in ("--label", label)]
    simulate = "simulate", "--out", scratch / "series", "--per-class", PER_CLASS, *chosen
    subprocess.run(["safehold", *map(str, simulate)], check=True, capture_output=True)
    classify = "classify", FOLDER, *sorted(scratch.glob("series/*_*.csv")), "--trend", trend
    subprocess.run(["safehold", *map(str, classify)], check=True, capture_output=True)
    table = pl.read_csv(trend).drop_nulls("dry_mNm")
    classes = [labels.index(Path(name).name.partition("_")[0]) for name in table["file"]]
    return table[FEATURES].to_numpy(), np.array(classes)


def temperatures(length):
    """Steady, rising and cycling."""
    random, classes = np.random.default_rng(0), np.arange(3 * PER_CLASS) % 3
    times = np.arange(length)
    shapes = np.array([0 * times, 3 * times / length, np.sin(times)])[classes]
    noise = random.normal(0, 0.3, shapes.shape)
    levels, sizes = random.normal(20, 1, len(classes)), random.uniform(2, 3, len(classes))
    return levels[:, None] + sizes[:, None] * shapes + noise, classes


def measure(name, inputs, classes, hidden, scratch, workers):
    inputs = inputs.astype(np.float32)
    unseen = np.random.default_rng(0).permutation(len(classes)) < 3 * UNSEEN
    model = make_pipeline(StandardScaler(), MLPClassifier(hidden, max_iter=2000, random_state=0))
    model.fit(inputs[~unseen], classes[~unseen])
    path = scratch / "network.onnx"
    path.write_bytes(to_onnx(model, inputs[:1], options={"zipmap": False}).SerializeToString())
    network = read_network(Source.at(path)).body
    for winner in range(3):
        seen, new = (inputs[(classes == winner) & part] for part in (~unseen, unseen))
        corners = np.random.default_rng(0).random((4096, seen.shape[1])) < 0.5
        scores = evaluate(network, np.where(corners, seen.min(axis=0), seen.max(axis=0)))
        box = "holds another class" if (scores.argmax(axis=1) != winner).any() else "may prove"
        start = time.monotonic()
        found = find_own_region(network, winner, seen, Deadline())
        if isinstance(found, Unknown):
            print(name, hidden, winner, found.reason, flush=True)
            continue
        region, proof = found.proof
        obligation = own_region_obligation(name, network, region, winner)
        check_split_proof(obligation, proof)
        seconds = time.monotonic() - start
        held = (f"{np.mean(list(map(region.holds, rows))):.0%}" for rows in (seen, new))
        opinion = second_opinion(obligation, workers, Deadline.after(30), proof)
        print(
            f"{name} {hidden} class {winner}: {seconds:.0f} s, holds {next(held)} of the examples"
            f" and {next(held)} of the unseen; {opinion.text}; the plain box {box}",
            flush=True,
        )


def main():
    with tempfile.TemporaryDirectory() as folder, Workers() as workers:
        scratch = Path(folder)
        features = wheel_features(scratch)
        for hidden in ((16, 16), (32, 32)):
            measure("8 features", *features, hidden, scratch, workers)
        for length in (8, 32):
            measure(f"{length} samples", *temperatures(length), (16, 16), scratch, workers)


if __name__ == "__main__":
    main()
