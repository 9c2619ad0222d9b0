"""Runs `safehold barrier` and then `check` on a folder of systems with an `expected.csv`.

    python benchmarks/barrier_systems.py FOLDER [NAME ...] [-- OPTION ...]

Each bound is compared with the Monte Carlo shares that the table gives.
"""

import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SAMPLING_ERROR = 0.005  # of the table's shares


def safehold(*arguments: object) -> tuple[dict, float, float]:
    """The answer, the seconds, and the megabytes of the largest process."""
    command = [sys.executable, "-m", "safehold_runtime", *map(str, arguments), "--json"]
    began = time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        text = process.stdout.read()
        *_, usage = os.wait4(process.pid, 0)
    return (
        json.loads(text or '{"verdict": "crashed"}'),
        time.monotonic() - began,
        usage.ru_maxrss / 1024,
    )


def main() -> int:
    given = sys.argv[1:]
    split = given.index("--") if "--" in given else len(given)
    (folder, *names), options = given[:split], given[split + 1 :]
    with Path(folder, "expected.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if not names or row["file"][:-5] in names]
    wrong = 0
    print("| System | Verdict | Rule | Bounds | Simulated | Seconds | MB | Check |")
    print("|---|---|---|---|---|---|---|---|")
    for row in rows:
        with tempfile.TemporaryDirectory() as out:
            answer, seconds, megabytes = safehold(
                "barrier", Path(folder, row["file"]), "--out", out, *options
            )
            review, checking, _ = safehold("check", out) if answer.get("rule") else ({}, 0, 0)
        lower, upper = answer.get("lower", 0), answer.get("upper", 1)
        worst, best = float(row["safe_share_min"]), float(row["safe_share_max"])
        is_right = (
            answer["verdict"] in (*row["accept"].split(), "unknown")
            and lower <= worst + SAMPLING_ERROR
            and upper >= best - SAMPLING_ERROR
            and review.get("verdict") != "failed"
        )
        wrong += not is_right
        cells = (
            row["file"][:-5],
            answer["verdict"] + ("" if is_right else " WRONG"),
            answer.get("rule") or "",
            f"{lower:.3f} to {upper:.3f}",
            f"{worst:.3f} to {best:.3f}",
            f"{seconds:.0f}",
            f"{megabytes:.0f}",
            f"{review['verdict']}, {checking:.0f} s" if review else "",
        )
        print("| " + " | ".join(cells) + " |", flush=True)
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
