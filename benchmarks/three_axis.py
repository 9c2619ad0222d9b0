"""The three-axis example, end to end: certification, scenarios, campaigns and diagnosis.

python benchmarks/three_axis.py DIR [certify] [scenarios] [campaigns] [diagnosis]

With no stage named, it runs them all. Later stages fly the build that `certify` leaves in DIR. It
needs the basilisk extra, and for the emulated board what docs/firmware.md lists.
"""

import argparse
import os

from scipy.stats import binomtest
from stages import PLANTS, certified_in, fly, run_stages, scenarios

from safehold_runtime.console import table
from safehold_sim.results.outcome import tallies

# Runs with the built-in plant; Basilisk flies a fifth as many.
CAMPAIGNS = {"healthy": 150, "faults": 400, "intermittent": 200, "extremes": 200, "edges": 200}


def certify(options: argparse.Namespace) -> bool:
    """The baseline is the pointing example, which has one axis and a ReLU barrier."""
    seconds = certified_in(options, "three-axis", options.folder)
    baseline = certified_in(options, "pointing", options.folder / "baseline")
    if seconds and baseline:
        print(f"Ratio {seconds / baseline:.2f}; cores: {len(os.sched_getaffinity(0))}")
    return bool(seconds and baseline)


def campaigns(options: argparse.Namespace) -> bool:
    rows = [("plant", "campaign", "runs", "failed", "broke hard", "tripped", "outside", "margin")]
    failed = 0
    for plant, fewer in zip(PLANTS, (1, 5), strict=True):
        for name, runs in CAMPAIGNS.items():
            numbers = range(runs // fewer)
            flown = fly(
                options,
                f"campaigns/{name}.toml",
                f"{plant}-{name}",
                plant=plant,
                runs=numbers,
                board=options.board,
            )
            (x,) = tallies(flown)
            counts = x.runs, x.failed, x.hard_limits_broken, x.tripped, x.outside_assumptions
            rows.append((plant, name, *map(str, counts), f"{x.least_margin:.3f}"))
            failed += x.failed
    print(table(rows))
    return failed == 0


def diagnosis(options: argparse.Namespace) -> bool:
    """A run is right if the worn wheel gets its anomaly's type, and the other two get N."""
    numbers = range(options.windows)
    flown = fly(
        options,
        "campaigns/anomalies.toml",
        "diagnosis",
        plant="basilisk",
        runs=numbers,
        board=options.board,
    )
    right = exact = 0
    for one in flown:
        worn, label = (str(one.drawn[f"faults.anomaly[1].{key}"]) for key in ("wheel", "label"))
        alarms = {wheel: said for wheel, said in one.wheel_verdicts.items() if said != ["N"]}
        right += {wheel: [x[0] for x in said] for wheel, said in alarms.items()} == {
            worn: [label[0]]
        }
        exact += alarms == {worn: [label]}
        if alarms != {worn: [label]}:
            print(f"{one.name}: {worn} has {label}, and the board says {one.wheel_verdicts}")
    low, high = binomtest(right, len(flown)).proportion_ci()
    print(f"Type and wheel: {right} of {len(flown)} (95% interval {low:.1%} to {high:.1%})")
    print(f"Urgency too: {exact} of {len(flown)}")
    return right >= 0.9 * len(flown) and not any(one.failures for one in flown)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--windows", type=int, default=36, help="runs for the diagnosis")
    parser.add_argument("--board", default="python", help="for the campaigns and the diagnosis")
    run_stages(parser, certify, scenarios, campaigns, diagnosis)
