"""Reachable sets on a folder of systems with an `expected.csv`, and on systems of growing size.

python benchmarks/reach.py FOLDER [commands] [baseline] [scaling]

`commands` times `barrier`, which checks its own proof, and then `check`, as written and with
`exact`. `baseline` times the search and its check on one core, beside numpy_zonotopes.py.
"""

import csv
import os
import shutil
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
from barrier_systems import safehold
from numpy_zonotopes import boxes_to_prove

from safehold_offline.check.reach.carrier import Carrier, Job
from safehold_offline.check.reach.carry import PASSED
from safehold_offline.check.reach.rule import any_noise, check_reach
from safehold_offline.check.stochastic.loop import in_onnxruntime
from safehold_offline.jobs import Deadline
from safehold_offline.reach.search import ReachSearch
from safehold_offline.read.sources import Source
from safehold_offline.read.system_claim import read_system
from safehold_runtime.console import table

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.networks import perceptron, random_layers


def rows_of(folder):
    with (folder / "expected.csv").open() as file:
        return list(csv.DictReader(file))


def commands(folder, scratch):
    shutil.copytree(folder, scratch, dirs_exist_ok=True, copy_function=shutil.copyfile)
    scratch.chmod(0o700)
    safehold("barrier", scratch / rows_of(folder)[0]["file"])  # compiles
    header = "verdict", "s", "MB", "check, s"
    lines = [("system", "states", *header, "exact: verdict", *header[1:], "published, s")]
    for row in rows_of(folder):
        cells, text = [], (folder / row["file"]).read_text()
        for method in ("rk4", "exact"):
            file, out = scratch / f"{method}.toml", scratch / f"{method}-{row['file']}"
            file.write_text(text.replace('"rk4"', f'"{method}"'))
            answer, seconds, megabytes = safehold("barrier", file, "--out", out)
            review, checking, _ = safehold("check", out)
            right = row["truth"] in (answer["verdict"], "open") and review["verdict"] != "failed"
            cells += answer["verdict"] + " WRONG" * (not right), f"{seconds:.1f}"
            cells += f"{megabytes:.0f}", f"{checking:.1f}"
        published = f"{row['published_seconds']}; CORA.cpp {row['cora_cpp_published_seconds']}"
        lines.append((row["file"][:-5], row["states"], *cells, published))
    print(table(lines), "\nThe published times are from other machines.", flush=True)


def timed(job):
    """The result, and the least time of three."""
    times = []
    for _ in range(3):
        began = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - began)
    return result, min(times)


def baseline(folder, _):
    lines, totals = [("system", "numpy: carried", "s", "ours: carried", "leaves", "s", "check")], 0
    for row in rows_of(folder):
        if (row["tier"], row["truth"]) != ("core", "proved"):
            continue
        plain = read_system(Source.at(folder / row["file"]))
        system = in_onnxruntime(plain)

        def search(system=system):
            one = ReachSearch(system)
            return one, one.run(Deadline())

        boxes, theirs = timed(lambda plain=plain: boxes_to_prove(plain))
        (one, proof), ours = timed(search)
        checking = timed(lambda system=system, proof=proof: check_reach(system, proof))[1]
        totals += np.array([theirs, ours, checking])
        cells = boxes, f"{theirs:.3f}", one.carried, one.leaves, f"{ours:.3f}", f"{checking:.3f}"
        lines.append((row["file"][:-5], *map(str, cells)))
    theirs, ours, checking = totals
    print(table([*lines, ("total", "", f"{theirs:.2f}", "", "", f"{ours:.2f}", f"{checking:.2f}")]))
    print(f"Ratio {theirs / ours:.1f}, or {theirs / (ours + checking):.1f} with our check")


def chain_of_pendulums(folder, states, horizon, method):
    """Each is coupled to the last, and a random network of two layers of 64 nudges them all."""
    pairs = [(f"a{n}", f"w{n}") for n in range(states // 2)]
    names, pushes = [x for pair in pairs for x in pair], [f"u{n}" for n in range(len(pairs))]
    network = perceptron(*random_layers(0, states, 64, 64, len(pairs)), activation="Tanh")
    (folder / "net.onnx").write_bytes(network.SerializeToString())
    lines = ["format = 1", f"claim.horizon = {horizon}"]
    lines += (f"state.{x} = [-3, 3]\ninitial.{x} = [0.2, 0.22]" for x in names)
    lines += [f"[controller]\nnetwork = 'net.onnx'\ninputs = {names}\noutputs = {pushes}"]
    lines += [f"[derivative]\nperiod = 0.05\nmethod = '{method}'"]
    for n, (a, w) in enumerate(pairs):
        pull = f"0.3 * sin({pairs[n - 1][0]} - {a})"
        lines += [f"{a} = '{w}'", f"{w} = '-2 * sin({a}) - {w} + {pull} + 0.1 * u{n}'"]
    (folder / "chain.toml").write_text("\n".join(lines))
    return in_onnxruntime(read_system(Source.at(folder / "chain.toml")))


def scaling(_, scratch):
    lines = [("states", "horizon", "generators", "rk4, ms", "exact, ms")]
    sizes = [(n, 100) for n in (2, 4, 8, 12, 16, 32)] + [(12, 10**n) for n in (1, 3, 4)]
    for states, horizon in sizes:
        cells = []
        for method in ("rk4", "exact"):
            system = chain_of_pendulums(scratch, states, horizon, method)
            carrier, root = Carrier(system), ReachSearch(system).root
            job = Job(root.start, root.effort, any_noise(system))
            (outcome,), seconds = timed(lambda carrier=carrier, job=job: carrier.each([job]))
            cells.append(f"{1000 * seconds:.1f}" if outcome.code == PASSED else "open")
        lines.append((str(states), str(horizon), str(root.effort.generators), *cells))
    print(table(lines))


if __name__ == "__main__":
    stages = {stage.__name__: stage for stage in (commands, baseline, scaling)}
    for name in sys.argv[2:] or stages:
        with TemporaryDirectory() as scratch:
            stages[name](Path(sys.argv[1]), Path(scratch))
