"""Runs `safehold prove` and ABC's engines on AIGER circuits, each with the same limits.

    python benchmarks/circuits.py expected.csv times.csv cactus.svg [--tool NAME]...

The table has the columns file, verdict (safe or unsafe) and shortest_cex_depth (may be empty).
Each run is a fresh process on one core, timed by the wall clock. Linux only.
Our time includes starting Python and checking the answer.
Circuits that the results file already has are not run again, so a run can be resumed.
"""

import argparse
import csv
import json
import os
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import cycle
from pathlib import Path
from select import select

from safehold_offline.model.aiger import to_aiger
from safehold_offline.read.aiger import parse_aiger

COLUMNS = ("file", "tool", "outcome", "shortest", "seconds", "megabytes")
WORDS = {"proved": "safe", "refuted": "unsafe", "1": "safe", "0": "unsafe"}


def limited(command, seconds, megabytes):
    """The last line printed (empty past the time limit), the time, and the largest process's MB."""
    cap = partial(resource.setrlimit, resource.RLIMIT_AS, (megabytes << 20,) * 2)
    with tempfile.TemporaryFile("w+") as out:
        start = time.monotonic()
        process = subprocess.Popen(command, stdout=out, stderr=subprocess.DEVNULL, preexec_fn=cap)
        with os.fdopen(os.pidfd_open(process.pid)) as ended:
            in_time, _, _ = select([ended], [], [], seconds)
        spent = time.monotonic() - start
        if not in_time:
            process.terminate()
        _, process.returncode, usage = os.wait4(process.pid, 0)
        out.seek(0)
        lines = out.read().splitlines() if in_time else []
        return ["", *lines][-1], spent, usage.ru_maxrss / 1024


def safehold(options, path, seconds, megabytes):
    """The verdict, the depth if it is said to be the least, the time and the memory."""
    command = [sys.executable, "-m", "safehold_runtime", "prove", path, *options, "--json"]
    line, *used = limited([*command, "--jobs", "1", "--timeout", str(seconds)], seconds, megabytes)
    (answer,) = json.loads(line or "{}").get("properties") or [{}]
    depth = answer["depth"] if answer.get("shortest") else None
    return WORDS.get(answer.get("verdict")), depth, *used


def abc(engine, path, seconds, megabytes):
    """ABC reads only binary AIGER, and its engines need plain resets and no constraints."""
    data = path.read_bytes()
    circuit = parse_aiger(data, path)
    steps = []
    if any(latch.reset is not False for latch in circuit.latches):
        steps += ["logic", "undc", "strash", "zero"]
    if circuit.constraints:
        steps += ["fold"]
    with tempfile.NamedTemporaryFile(suffix=".aig") as copy:
        copy.write(data if data.startswith(b"aig") else to_aiger(circuit, binary=True))
        copy.flush()
        script = "; ".join([f"read {copy.name}", *steps, engine, "print_status"])
        line, *used = limited(["berkeley-abc", "-q", script], seconds, megabytes)
    status = re.match(r"Status = (\d)", line)
    return status and WORDS[status[1]], None, *used


def abc_in_turn(path, seconds, megabytes):
    """`pdr` for half the time, and then `bmc3` for the other half."""
    verdict, _, spent, peak = abc("pdr", path, seconds / 2, megabytes)
    if verdict:
        return verdict, None, spent, peak
    verdict, _, more, other_peak = abc("bmc3", path, seconds / 2, megabytes)
    return verdict, None, spent + more, max(peak, other_peak)


TOOLS = {
    "safehold": partial(safehold, []),
    "safehold --engine dar": partial(safehold, ["--engine", "dar"]),
    "ABC pdr": partial(abc, "pdr"),
    "ABC pdr, bmc3": abc_in_turn,
    "ABC int": partial(abc, "int"),
}


def measured(row, tools, folder, seconds, megabytes):
    for name in tools:
        verdict, depth, spent, peak = TOOLS[name](folder / row["file"], seconds, megabytes)
        known = row["shortest_cex_depth"]
        right = verdict == row["verdict"] and (depth is None or known in ("", str(depth)))
        outcome = "solved" if right else "wrong" if verdict else "open"
        values = row["file"], name, outcome, depth, f"{spent:.3f}", f"{peak:.0f}"
        print(*values, sep="\t", flush=True)
        yield values


def solved_times(results, tool):
    rows = (row for row in results if (row["tool"], row["outcome"]) == (tool, "solved"))
    return {row["file"]: float(row["seconds"]) for row in rows}


def tools_in(results):
    return list(dict.fromkeys(row["tool"] for row in results))


def summarise(results):
    tools = tools_in(results)
    against = next((tool for tool in tools if tool.startswith("ABC")), tools[0])
    peer = solved_times(results, against)
    for tool in tools:
        rows, times = [row for row in results if row["tool"] == tool], solved_times(results, tool)
        both = times.keys() & peer.keys()
        print(
            f"{tool}: {len(times)} of {len(rows)} solved,",
            f"{sum(row['outcome'] == 'wrong' for row in rows)} wrong,",
            f"{sum(bool(row['shortest']) for row in rows)} runs shown to be shortest,",
            f"median {statistics.median(float(row['seconds']) for row in rows):.2f} s,",
            f"at most {max(int(row['megabytes']) for row in rows)} MB;",
            f"{sum(map(times.get, both)):.0f} s where {against} takes",
            f"{sum(map(peer.get, both)):.0f} s",
        )


def plot_cactus(results, seconds, path):
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "cactus"})
    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    for tool, style in zip(tools_in(results), cycle(("-", "--", "-.", ":"))):
        times = sorted(solved_times(results, tool).values())
        axes.plot(range(1, len(times) + 1), times, style, label=f"{tool} ({len(times)})")
    axes.set(xlabel="circuits solved", ylabel="seconds allowed for each", yscale="log")
    axes.set_ylim(top=seconds)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, metadata={"Date": None})


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("table", type=Path)
    parser.add_argument("results", type=Path)
    parser.add_argument("plot", type=Path)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--megabytes", type=int, default=2000)
    parser.add_argument("--first", type=int, help="stop after this many of the table's circuits")
    parser.add_argument("--tool", action="append", choices=TOOLS, help="default: all")
    given = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    if not given.results.exists():
        given.results.write_text(",".join(COLUMNS) + "\n")
    done = {row["file"] for row in read_rows(given.results)}
    for row in read_rows(given.table)[: given.first]:
        if row["file"] not in done:
            tools = given.tool or TOOLS
            rows = list(measured(row, tools, given.table.parent, given.seconds, given.megabytes))
            with given.results.open("a") as out:
                csv.writer(out, lineterminator="\n").writerows(rows)
    results = read_rows(given.results)
    summarise(results)
    plot_cactus(results, given.seconds, given.plot)
    return any(row["outcome"] == "wrong" for row in results)


if __name__ == "__main__":
    sys.exit(main())
