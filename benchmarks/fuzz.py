"""Fuzzes the C core's bundle loader and its link, under ASan and UBSan.

Usage: fuzz.py loader|link DIR [MINUTES]     (10 minutes of CPU time by default)

The corpus, the log and any finding stay in DIR, and a later run goes on from that corpus.
"""

import math
import os
import re
import resource
import signal
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.fuzzers import prepare


def run(command, log, seconds):
    """The CPU time that it took, the inputs that it tried, and the edges that it reached."""
    with log.open("wb") as output:
        process = subprocess.Popen(command, stderr=output)
    # libFuzzer's own limit is on the clock, which overstates the work on a busy machine.
    resource.prlimit(process.pid, resource.RLIMIT_CORE, (0, 0))
    resource.prlimit(process.pid, resource.RLIMIT_CPU, (seconds, seconds + 10))
    _, status, usage = os.wait4(process.pid, 0)
    text = log.read_text(errors="replace")
    if os.waitstatus_to_exitcode(status) != -signal.SIGXCPU:
        sys.exit(f"{text[-4000:]}\nThe fuzzer stopped early. See {log}.")
    inputs, edges = re.findall(r"#(\d+)\s+\w+\s+cov: (\d+)", text)[-1]
    return usage.ru_utime + usage.ru_stime, int(inputs), int(edges)


def fuzz(target, folder, minutes="10"):
    folder, seconds = Path(folder).resolve(), 60 * float(minutes)
    command, spent, inputs, edges = prepare(target, folder), 0.0, 0, 0
    while spent < seconds:  # the kernel's limit can strike early
        took, tried, edges = run(command, folder / "log", math.ceil(seconds - spent) + 5)
        spent, inputs = spent + took, inputs + tried
    print(
        f"{target}: no finding in {spent:.0f} s of CPU time, "
        f"at least {inputs:,} inputs, {edges} edges reached"
    )


if __name__ == "__main__":
    fuzz(*sys.argv[1:])
