"""What the benchmarks of whole examples share. Each is a few stages that work in one folder."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from safehold_models.examples import copy_example
from safehold_runtime.native.library import CHOICE
from safehold_sim.bench import fly_scenarios
from safehold_sim.boards.registry import BOARDS
from safehold_sim.results.outcome import Outcome

PLANTS = ("built-in", "basilisk")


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


def scenarios(options: argparse.Namespace) -> bool:
    os.environ[CHOICE] = "python"  # or the firmware would be compared with its own C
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


def certified_in(options: argparse.Namespace, example: str, place: Path) -> float | None:
    """The seconds that it took with no cache, if it is proved."""
    safehold("keygen", options.folder / "flight")
    shutil.rmtree(place / "build", ignore_errors=True)
    mission, began = copy_example(example, place), time.monotonic()
    jobs = ("--jobs", options.jobs) if options.jobs else ()
    key = options.folder / "flight.pem"
    verdict = safehold("certify", mission, "--key", key, "--out", place / "build", *jobs)["verdict"]
    seconds = time.monotonic() - began
    print(f"{example}: {verdict} in {seconds:.0f} s")
    return seconds if verdict == "proved" else None


def run_stages(
    parser: argparse.ArgumentParser, *stages: Callable[[argparse.Namespace], bool]
) -> None:
    """Those that the command line names, or else all. Each says whether it met its mark."""
    named = {stage.__name__: stage for stage in stages}
    parser.add_argument("folder", type=Path)
    parser.add_argument("stages", nargs="*", help=", ".join(named))
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    if unknown := set(options.stages) - set(named):
        parser.error(f"there is no stage {unknown.pop()}")
    met = [named[name](options) for name in options.stages or named]
    sys.exit(not all(met))
