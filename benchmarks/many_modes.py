"""Times `safehold prove` on a chain of 25 modes and on one of 250, in processor time.

python benchmarks/many_modes.py
"""

import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path


def chain(count):
    names = [f"m{index}" for index in range(count)]
    lines = ["format = 1", f"modes = {names}", 'commands = ["go", "stop"]', "transitions = ["]
    lines.append('{ to = "m0", when = "command == stop" },')
    lines += [
        f'{{ from = "m{index}", to = "m{index + 1}", when = "command == go" }},'
        for index in range(count - 1)
    ]
    lines += ["]", f'outputs.last = "mode == {names[-1]}"']
    lines.append('properties.stops = "implies(command == stop, next(mode) == m0)"')
    lines.append(f'properties.only = "implies(last, mode == {names[-1]})"')
    return "\n".join(lines)


def seconds(path):
    """Raises unless every property is proved, with no warning."""
    command = [sys.executable, "-m", "safehold_runtime", "prove", path, "--jobs", "1"]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    said = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    if "Warning" in said:
        raise RuntimeError(said)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main():
    times = {}
    with tempfile.TemporaryDirectory() as folder:
        for count in (25, 250):
            path = Path(folder, f"modes{count}.toml")
            path.write_text(chain(count))
            times[count] = statistics.median(seconds(path) for _ in range(3))
            print(f"{count} modes: {times[count]:.2f} s")
    print(f"ratio: {times[250] / times[25]:.1f}")


if __name__ == "__main__":
    main()
