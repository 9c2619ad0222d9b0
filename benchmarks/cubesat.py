"""The cubesat example, end to end: certification, scenarios, and healthy and hostile campaigns.

python benchmarks/cubesat.py DIR [certify] [scenarios] [healthy] [hostile]

With no stage named, it runs them all. Later stages fly the build that `certify` leaves in DIR. It
needs the basilisk extra, and for the emulated board what docs/firmware.md lists.
"""

import argparse
import shutil
import sys
from pathlib import Path

from stages import PLANTS, certified_in, fly, run_stages, scenarios

from safehold_runtime.console import table
from safehold_sim.build import read_build
from safehold_sim.flying.track import limits_of
from safehold_sim.flying.unguarded import fly_unguarded
from safehold_sim.results.outcome import tallies
from safehold_sim.scenario.read import read_trials

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.hostile import HOSTILE, hostile_build

HEALTHY_RUNS, HOSTILE_RUNS, UNGUARDED_RUNS = 20, 250, 20


def certify(options: argparse.Namespace) -> bool:
    seconds = certified_in(options, "cubesat", options.folder)
    return seconds is not None and seconds < 600


def healthy(options: argparse.Namespace) -> bool:
    good = True
    for plant in PLANTS:
        runs = range(HEALTHY_RUNS)
        flown = fly(options, "campaigns/healthy.toml", f"{plant}-healthy", plant=plant, runs=runs)
        (x,) = tallies(flown)
        share = x.least_settled_network_share
        print(f"{plant}: {x.failed} of {x.runs} failed; least settled share {share:.1%}")
        good &= not x.failed
    return good


def hostile(options: argparse.Namespace) -> bool:
    """The baseline is each policy with no guard, on the campaign's first runs."""
    head = ("policy", "runs", "failed", "broke hard", "outside", "tripped", "margin", "drove")
    rows, failed = [(*head, "broke unguarded")], 0
    for kind in HOSTILE:
        folder = options.folder / "hostile" / kind
        shutil.rmtree(folder, ignore_errors=True)
        hostile_build(options.folder, kind, folder)
        own = argparse.Namespace(folder=folder, jobs=options.jobs)
        flown = fly(own, "campaigns/faults.toml", "faults", runs=range(HOSTILE_RUNS))
        build = read_build(folder / "build", folder / "flight.pub.pem")
        trials = read_trials(folder / "campaigns/faults.toml", build, runs=range(UNGUARDED_RUNS))
        limits = limits_of(build.mission, "hard")
        broken = sum(fly_unguarded(one).outside(limits).any() for one in trials)
        (x,), drove = tallies(flown), sum(one.network_share for one in flown) / len(flown)
        counts = x.runs, x.failed, x.hard_limits_broken, x.outside_assumptions, x.tripped
        shares = f"{x.least_margin:.0%}", f"{drove:.0%}"
        rows.append((kind, *map(str, counts), *shares, f"{broken} of {len(trials)}"))
        failed += x.failed
    print(table(rows))
    return failed == 0


if __name__ == "__main__":
    run_stages(argparse.ArgumentParser(description=__doc__), certify, scenarios, healthy, hostile)
