"""Measures how many unseen, correctly labelled series each of a wheel model's regions covers.

The series are simulated: by safehold, or by a file that defines `make_series(seed, label, index)`,
whose result has `speed` (rad/s) and `friction` (mNm) at the model's period.
"""

import argparse
import runpy
import sys
from pathlib import Path

import numpy as np

import safehold_models
from safehold_offline.check.network.regions import region_obligation
from safehold_offline.jobs import Deadline, Workers
from safehold_offline.model.verdict import Proved
from safehold_offline.networks.marabou import second_opinion
from safehold_offline.read.sources import Source
from safehold_offline.read.wheel_model import read_training_histograms, read_wheel_model
from safehold_offline.wheel.robustness.coverage import measure_coverage
from safehold_offline.wheel.robustness.results import CLASS_NAMES
from safehold_offline.wheel.robustness.trials import find_subjects
from safehold_offline.wheel.series import Series
from safehold_offline.wheel.simulate import Fleet, simulate
from safehold_runtime.friction import BINS
from safehold_runtime.wheel import in_region

EXAMPLE = Path(safehold_models.__file__).parent / "pointing/wheel"
LABELS = "N", "C1", "C2", "C3", "D1", "D2", "D3"
STRANGE = np.float32([np.eye(BINS)[-1], np.full(BINS, 1 / BINS)])


def make_series(generator, seed, count):
    make = generator and runpy.run_path(generator)["make_series"]
    for label in LABELS:
        for index in range(count):
            if make:
                one = make(seed, label, index)
                yield Series(np.float32(one.speed), np.float32(one.friction), label)
            else:
                yield simulate(Fleet(), label, seed, index).series


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", type=Path, default=EXAMPLE)
    parser.add_argument("--generator", metavar="FILE.py")
    parser.add_argument("--per-class", type=int, default=500)
    parser.add_argument("--seed", type=int, default=42)
    given = parser.parse_args()
    source = Source.at(given.model)
    model, training = read_wheel_model(source), read_training_histograms(source)
    subjects, _ = find_subjects(model, make_series(given.generator, given.seed, given.per_class))
    failed = False
    with Workers(1) as workers:
        for stage, winner, name in CLASS_NAMES:
            network = model.networks[stage]
            unseen = [one.histograms[stage] for one in subjects if one.classes[stage] == winner]
            found = measure_coverage(network, winner, training[stage][winner], unseen, Deadline())
            if not isinstance(found.region, Proved):
                sys.exit(f"{name}: {found.region.reason}")
            region, proof = found.region.proof
            claim = region_obligation(name, network, region, winner)
            opinion = second_opinion(claim, workers, Deadline.after(120), proof)
            strange = sum(in_region(region, histogram) for histogram in STRANGE)
            print(
                f"{name:5} covers {found.covered / len(unseen):6.1%} of {len(unseen):4} and "
                f"{strange} strange, with {region.outputs:3} sides. {opinion.text}. "
                f"Published alone: {found.published_verdict}, "
                f"{found.trimmed_covered / len(unseen):.1%} proved (kept {found.trimmed_to})"
            )
            failed |= found.covered < 0.97 * len(unseen) or bool(strange)
    return failed


if __name__ == "__main__":
    sys.exit(main())
