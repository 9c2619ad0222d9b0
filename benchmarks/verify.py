"""Runs `safehold verify` and maraboupy on VNN-COMP instances, each with the same limits.

    python benchmarks/verify.py expected.csv

The table has the columns onnx, vnnlib and verdict (sat or unsat). Each run is a fresh process on
one core. Its time is CPU time, so that other work on the machine changes little, and includes
starting Python. Ours also includes checking the proof.
"""

import argparse
import csv
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from waiting import warm_up

MARABOU = """
import sys
import safehold_runtime  # turns off the telemetry of onnxruntime, which maraboupy imports
from maraboupy import Marabou
options = Marabou.createOptions(verbosity=0)
network = Marabou.read_onnx(sys.argv[1])
answer = network.solve(propertyFilename=sys.argv[2], options=options, verbose=False)
print("\\n" + answer[0])
"""
WORDS = {"proved": "unsat", "refuted": "sat"}
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def usage(pid):
    """The CPU seconds and resident MB of a process and its workers. Linux only."""
    with suppress(OSError):
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        seconds = sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
        megabytes = int(fields[21]) * os.sysconf("SC_PAGE_SIZE") / 2**20
        return tuple(map(sum, zip((seconds, megabytes), *map(usage, children), strict=True)))
    return 0, 0


def children_seconds():
    """Of those that have ended. Polling misses the last moments of each."""
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def limited(command, seconds, megabytes):
    """The last line printed (empty if it passed a limit), the CPU time and the peak memory."""
    with tempfile.TemporaryFile("w+") as out:
        spent, peak, before = 0, 0, children_seconds()
        process = subprocess.Popen(
            command, stdout=out, stderr=subprocess.DEVNULL, env=os.environ | ONE_THREAD
        )
        while process.poll() is None:
            so_far, resident = usage(process.pid)
            spent, peak = max(spent, so_far), max(peak, resident)
            if spent > seconds or peak > megabytes:
                process.kill()
            time.sleep(0.03)
        out.seek(0)
        lines = [""] if process.returncode == -signal.SIGKILL else ["", *out.read().splitlines()]
        return lines[-1], max(spent, children_seconds() - before), peak


def safehold(files, *limits):
    options = "--arithmetic", "real", "--jobs", "1", "--timeout", "3600", "--json"
    line, *used = limited(
        [sys.executable, "-m", "safehold_runtime", "verify", *files, *options], *limits
    )
    return WORDS.get(json.loads(line or "{}").get("verdict")), *used


def marabou(files, *limits):
    line, *used = limited([sys.executable, "-c", MARABOU, *files], *limits)
    return line if line in WORDS.values() else None, *used


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", type=Path)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--megabytes", type=float, default=2000)
    parser.add_argument("--rows", type=int, nargs=2, default=(0, None), metavar=("FROM", "TO"))
    given = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    rows = list(csv.DictReader(given.table.read_text().splitlines()))[slice(*given.rows)]
    tally, totals = Counter(), Counter()
    warm_up()
    for row in rows:
        files = [given.table.parent / row[column] for column in ("onnx", "vnnlib")]
        print(f"{files[0].stem[:32]:32} {files[1].stem[-24:]:24} {row['verdict']:5}", end="")
        times = {}
        for tool in (safehold, marabou):
            answer, seconds, peak = tool(files, given.seconds, given.megabytes)
            outcome = "solved" if answer == row["verdict"] else "wrong" if answer else "open"
            tally[tool.__name__, outcome] += 1
            times[tool.__name__] = seconds
            print(f" | {tool.__name__} {outcome:6} {seconds:5.2f} s {peak:5.0f} MB", end="")
        print(flush=True)
        totals["all of ours"] += times["safehold"]
        if outcome == "solved":
            totals.update(times)
    for name in ("safehold", "marabou"):
        print(
            f"{name}: {tally[name, 'solved']} of {len(rows)} solved, {tally[name, 'wrong']} wrong"
        )
    ours, theirs = totals["safehold"], totals["marabou"]
    print(f"Seconds on those that marabou solves: {ours:.1f} against {theirs:.1f}", end="")
    print(f", or {ours / (theirs or 1):.2f}. Ours on all: {totals['all of ours']:.1f}")
    return bool(tally["safehold", "wrong"])


if __name__ == "__main__":
    sys.exit(main())
