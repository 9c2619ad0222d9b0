"""The three-axis example, end to end: certification, scenarios, campaigns and diagnosis.

python benchmarks/three_axis.py DIR [certify] [scenarios] [campaigns] [diagnosis]

With no stage named, it runs them all. Later stages fly the build that `certify` leaves in DIR. It
needs the basilisk extra, and for the emulated board what docs/board.md lists.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from scipy.stats import binomtest

from safehold_models.examples import copy_example
from safehold_runtime.console import table
from safehold_sim.bench import fly_scenarios
from safehold_sim.boards.registry import BOARDS
from safehold_sim.results.outcome import Outcome, tallies

PLANTS = ("built-in", "basilisk")
# Runs with the built-in plant; Basilisk flies a fifth as many.
CAMPAIGNS = {"healthy": 150, "faults": 400, "intermittent": 200, "extremes": 200, "edges": 200}


def safehold(*arguments: object) -> dict[str, object]:
    command = [sys.executable, "-m", "safehold_runtime", *map(str, arguments), "--json"]
    answer: dict[str, object] = json.loads(subprocess.run(command, capture_output=True).stdout)
    return answer


def fly(options: argparse.Namespace, pattern: str, out: str, **more: object) -> list[Outcome]:
    folder = options.folder
    paths, trust = sorted(folder.glob(pattern)), folder / "flight.pub.pem"
    outcomes = fly_scenarios(
        folder / "build", paths, trust, out=folder / "runs" / out, jobs=options.jobs, **more
    )
    for one in outcomes:
        if one.failures:
            print(f"{one.name} failed: {'; '.join(one.failures)}\n  {one.rerun}")
    return outcomes


def certify(options: argparse.Namespace) -> bool:
    """The baseline is the pointing example, which has one axis and a ReLU barrier."""
    folder, seconds, proved = options.folder, {}, True
    safehold("keygen", folder / "flight")
    for example, place in (("three-axis", folder), ("pointing", folder / "baseline")):
        mission, began = copy_example(example, place), time.monotonic()
        result = safehold(
            "certify", mission, "--key", folder / "flight.pem", "--out", place / "build"
        )
        seconds[example] = time.monotonic() - began
        proved &= result["verdict"] == "proved"
        print(f"{example}: {result['verdict']} in {seconds[example]:.0f} s")
    cores = len(os.sched_getaffinity(0))
    print(f"Ratio {seconds['three-axis'] / seconds['pointing']:.2f}; cores: {cores}")
    return proved


def scenarios(options: argparse.Namespace) -> bool:
    good = True
    for plant in PLANTS:
        digests = set()
        for board in BOARDS:
            flown = fly(options, "scenarios/*.toml", f"{plant}-{board}", plant=plant, board=board)
            passed = sum(not one.failures for one in flown)
            print(f"{plant} plant, {board} board: {passed} of {len(flown)} scenarios pass")
            digests.add(tuple(one.digest for one in flown))
            good &= passed == len(flown)
        print(f"{plant} plant: the boards' digests {'agree' if len(digests) == 1 else 'differ'}")
        good &= len(digests) == 1
    return good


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


STAGES = {stage.__name__: stage for stage in (certify, scenarios, campaigns, diagnosis)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("stages", nargs="*", help=", ".join(STAGES))
    parser.add_argument("--windows", type=int, default=36, help="runs for the diagnosis")
    parser.add_argument("--board", default="python", help="for the campaigns and the diagnosis")
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    if unknown := set(options.stages) - set(STAGES):
        parser.error(f"there is no stage {unknown.pop()}")
    met = [STAGES[name](options) for name in options.stages or STAGES]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
