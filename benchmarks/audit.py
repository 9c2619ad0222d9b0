"""`safehold audit`: its speed, what it names in simulated flights, and its fits in orbit.

python benchmarks/audit.py speed [--rows N]
python benchmarks/audit.py faults [--runs N]
python benchmarks/audit.py orbit DIR

DIR holds a `mission.toml` and, for each pass, PASS_attitude.csv, PASS_rates.csv and
PASS_wheel_speeds.csv. The manual's figures are for InnoCube, from the GitHub repository
kdjebko/lelar-in-orbit-data at 401ce58, by Djebko, Baumann, Dilger, Puppe and Montenegro.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

os.environ["POLARS_MAX_THREADS"] = "1"

import numpy as np
import polars as pl
from scipy.optimize import linprog

from safehold_offline.audit.run import Audit, audit
from safehold_offline.audit.tables import Tables
from safehold_runtime.console import table
from safehold_runtime.verdict import Word

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.orbits import FAULTS, Truth, export, simulate

CYCLE_S = 1000  # of the outside torque, which would otherwise fill the wheels


def speed(options: argparse.Namespace) -> None:
    """The whole command, page and all. The baseline only reads the same files, with polars."""
    rows = [("simulated record", "MB", "audit, s", "polars, s", "ratio", "failed")]
    late = Truth(torque=2, from_s=options.rows / 8)
    for name, truth in (("healthy", Truth()), ("torque doubles halfway", late)):
        with TemporaryDirectory() as temporary:
            folder = Path(temporary)
            arguments = export(folder, simulate(truth, options.rows, cycle_s=CYCLE_S))
            files, started = list(folder.glob("*.csv")), time.perf_counter()
            for path in files:
                pl.read_csv(path)
            read = time.perf_counter()
            command = [sys.executable, "-m", "safehold_runtime", "audit", *arguments, "--json"]
            found = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)
            ours, theirs = time.perf_counter() - read, read - started
            failed = [one["name"] for one in found["assumptions"] if one["times"]]
            size = sum(path.stat().st_size for path in files) / 1e6
            figures = f"{size:.0f}", f"{ours:.1f}", f"{theirs:.2f}", f"{ours / theirs:.0f}"
            rows.append((name, *figures, ", ".join(failed) or "none"))
    print(table(rows))
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20:.1f} GiB")


def faults(options: argparse.Namespace) -> None:
    rows = [("simulated flight", "runs", "passed", "named it", "named another")]
    cases = {"healthy": (Truth(), None)} | {name: (one, name) for name, one in FAULTS.items()}
    for name, (truth, broken) in cases.items():
        counts = np.zeros(3, int)
        for seed in range(options.runs):
            with TemporaryDirectory() as temporary:
                folder, tables = Path(temporary), simulate(truth, seed=2000 + seed)
                export(folder, tables)
                given = Tables({name: folder / f"{name}.csv" for name in tables})
                found = audit(folder / "mission.toml", given).findings
            failed = {one.name for one in found.assumptions if one.verdict is Word.FAILED}
            counts += found.verdict is Word.PASSED, broken in failed, bool(failed - {broken})
        rows.append((name, str(options.runs), *map(str, counts)))
    print(table(rows))


def plain_fit(done: Audit) -> np.ndarray:
    """The baseline: a diagonal inertia, by least absolute deviations over single intervals."""
    record, craft = done.record, done.plant.craft
    rates, usual = record.channels["rates"].values, record.steps_s == record.usual_step_s

    def torque(momentum: np.ndarray) -> np.ndarray:
        turning = np.cross(rates, momentum)
        change = np.diff(momentum, axis=0) / record.steps_s[:, None]
        return (change + (turning[1:] + turning[:-1]) / 2)[usual].ravel()

    design = np.column_stack([torque(rates * axis) for axis in np.eye(3)])
    wanted = -torque(record.channels["speeds"].values @ craft.axes)
    each = np.eye(len(wanted))
    costs = np.append(np.zeros(3), np.ones(2 * len(wanted)))
    return linprog(costs, A_eq=np.hstack((design, each, -each)), b_eq=wanted).x[:3]


def orbit(options: argparse.Namespace) -> None:
    rows = [("pass", "samples", "inertia over a wheel's: x", "y", "z", "jumps", "over 10 deg")]
    for attitude in sorted(options.folder.glob("*_attitude.csv")):
        name = attitude.name.removesuffix("_attitude.csv")
        kinds = "attitude", "rates", "wheel-speeds"
        paths = {one: options.folder / f"{name}_{one.replace('-', '_')}.csv" for one in kinds}
        done = audit(options.folder / "mission.toml", Tables(paths))
        fit, wheel, jumps = done.findings.inertia, done.plant.craft.spins[0], done.findings.jumps
        ours = np.diag(fit.kg_m2) / wheel, np.diag(fit.uncertainty_kg_m2) / wheel
        each = zip(*ours, plain_fit(done), strict=True)
        moments = [f"{value:.0f} ± {doubt:.0f} ({plain:.0f})" for value, doubt, plain in each]
        counts = len(jumps), sum(one.angle_deg > 10 for one in jumps)
        rows.append((name, str(len(done.record.time_s)), *moments, *map(str, counts)))
    print(table(rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    stages = {one.__name__: one for one in (speed, faults, orbit)}
    parser.add_argument("stage", choices=stages)
    parser.add_argument("folder", type=Path, nargs="?", default=Path())
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=50)
    chosen = parser.parse_args()
    stages[chosen.stage](chosen)
