"""How long a user waits, in wall time on all cores, each time beside a baseline in the same run.

    python benchmarks/waiting.py certify [EXAMPLE]          an unchanged mission, and its first run
    python benchmarks/waiting.py start ONNX VNNLIB          `verify`, and importing its libraries
    python benchmarks/waiting.py earlier CHECKOUT ONNX VNNLIB [ONNX VNNLIB ...]

`earlier` runs `verify` beside that of another checkout of safehold. Code is compiled beforehand.
"""

import compileall
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from safehold_models.examples import copy_example

ROOT = Path(__file__).parents[1]
PACKAGES = "runtime", "offline", "firmware_sim", "models"
SAFEHOLD = sys.executable, "-m", "safehold_runtime"


def write_bytecode(root):
    """As pip does when it installs."""
    for name in PACKAGES:
        compileall.compile_dir(root / name, quiet=1)


def warm_up():
    write_bytecode(ROOT)
    seconds([sys.executable, ROOT / "benchmarks/vnncomp/compile.py"])


def seconds(command, root=ROOT):
    """It has to succeed, which for safehold is to prove."""
    path = {"PYTHONPATH": os.pathsep.join(str(root / name) for name in PACKAGES)}
    began = time.perf_counter()
    subprocess.run(command, env=os.environ | path, check=True, capture_output=True)
    return time.perf_counter() - began


def show(what, ours, other, theirs):
    print(f"{what}: {ours:.2f} s; {other}: {theirs:.2f} s; ratio {ours / theirs:.3f}", flush=True)


def certify(example="pointing"):
    warm_up()
    with tempfile.TemporaryDirectory() as scratch:
        mission = copy_example(example, Path(scratch, "mission"))
        _, first, *again = (
            seconds([*SAFEHOLD, "certify", mission, "--out", Path(scratch, out)])
            for out in ("to compile", *["build"] * 4)
        )
    show("unchanged", median(again), "first run", first)


def start(network, claim):
    warm_up()
    imports = [sys.executable, "-c", "import safehold_runtime, numpy, numba, onnx, onnxruntime"]
    pairs = [(seconds([*SAFEHOLD, "verify", network, claim]), seconds(imports)) for _ in range(11)]
    ours, theirs = map(median, zip(*pairs, strict=True))
    show("verify", ours, "imports", theirs)


def earlier(checkout, *files):
    roots = ROOT, Path(checkout).resolve()
    verify = *SAFEHOLD, "verify", "--arithmetic", "real", "--timeout", "900"
    for root in roots:
        write_bytecode(root)
        seconds([*verify, *files[:2]], root)
    for network, claim in zip(files[::2], files[1::2], strict=True):
        ours, theirs = (seconds([*verify, network, claim], root) for root in roots)
        show(Path(network).stem, ours, "earlier", theirs)


if __name__ == "__main__":
    {"certify": certify, "start": start, "earlier": earlier}[sys.argv[1]](*sys.argv[2:])
