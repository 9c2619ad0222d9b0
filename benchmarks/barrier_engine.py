"""Measures the barrier checker and its search, each against a baseline in the same run.

python benchmarks/barrier_engine.py FOLDER [grid] [cores] [passes] [training]
"""

import sys
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from uniform_grid import seconds_on_a_grid

from safehold_offline.barrier.stochastic.cascade import run_cascade
from safehold_offline.barrier.stochastic.request import Request
from safehold_offline.barrier.stochastic.simulation import Simulator
from safehold_offline.barrier.stochastic.tabulate import RESOLUTIONS, Tabulator
from safehold_offline.check.engine.bounds import backward, forward
from safehold_offline.check.engine.program import lower_graph
from safehold_offline.check.engine.splits import check_split_proof
from safehold_offline.check.engine.workspace import LANES, make_workspace
from safehold_offline.check.stochastic.invariant_rule import invariant_obligations
from safehold_offline.check.stochastic.loop import closed_loop
from safehold_offline.check.stochastic.stepwise_rule import check_table
from safehold_offline.jobs import Deadline
from safehold_offline.model.system import System
from safehold_offline.read.sources import Source
from safehold_offline.read.system_claim import read_system

TRAINING_SECONDS = 20


def system(name: str) -> System:
    ours = Path(__file__).parent / f"systems/{name}.toml"
    return read_system(Source.at(ours if ours.exists() else Path(sys.argv[1], ours.name)))


def best_seconds(job: Callable[[], object], times: int = 1) -> float:
    return min(timeit.repeat(job, number=times, repeat=3, timer=time.process_time)) / times


def grid() -> None:
    print("| Certificate | Our boxes | Our seconds | Grid cells | Grid seconds | Ratio |")
    for name in ("b1_r05", "pendulum_r10", "single_pendulum_obstacle", "cartpole_r03"):
        loop = system(name)
        found = run_cascade(loop, Request("invariant"), Deadline(), 0).best[0].certificate
        _, step = invariant_obligations(loop, found.barrier)
        ours = best_seconds(partial(check_split_proof, step, found.proofs["step"]))
        theirs, cells, was_run = seconds_on_a_grid(step, len(loop.states))
        print(
            f"| {name} | {found.proofs['step'].leaves:,} | {ours:.3g} | {cells:.2g} | {theirs:.3g}"
            f"{'' if was_run else ' (from a sample)'} | {theirs / ours:.3g} |",
            flush=True,
        )


def cores() -> None:
    loop = system("pendulum_noisy")
    tabulator = Tabulator(Simulator(loop), None, np.random.default_rng(0))
    check_table(loop, tabulator.table(RESOLUTIONS[0]))
    checking = partial(check_table, loop, tabulator.table(RESOLUTIONS[3]))
    one, two = (timeit.timeit(partial(checking, threads), number=1) for threads in (1, 2))
    print(f"pendulum_noisy's table: {one:.1f} s on one core, {two:.1f} on two: {one / two:.2f}")


def passes() -> None:
    """The forward pass's multiply-adds a second, beside a product of matrices."""
    matrix = np.ones((256, 256))
    peak = 256**3 / best_seconds(lambda: matrix @ matrix, 20)
    for name in ("pendulum_noisy", "cartpole_noisy", "tora_noisy"):
        program = lower_graph(closed_loop(system(name)))
        work, top = make_workspace(program), len(program.opcode) - 1
        work.lower[:], work.upper[:] = -np.inf, np.inf
        work.lower[: program.inputs], work.upper[: program.inputs] = 0.01, 0.02
        there = best_seconds(partial(forward, program, work), 300)
        work.weight[top] = 1
        back = best_seconds(partial(backward, program, work, top), 300)
        rate = len(program.operand) * (program.inputs + 5) * LANES / there
        print(
            f"{name}: {LANES / (there + back):,.0f} boxes a second, {there / (there + back):.0%} "
            f"of it forward, at {rate / peak:.0%} of BLAS's rate, in "
            f"{(work.form.nbytes + work.spread.nbytes) >> 10} KB"
        )


def training() -> None:
    import torch  # noqa: F401 (or the first row would pay for loading it)

    print("| System | Rule | Guided | Bounds | Seconds to the first |")
    for name, rule, guided in (
        ("well", "infinite-lower", True),
        ("well", "k-step-lower", True),
        ("well", "infinite-lower", False),
        ("well", "discounted-upper", True),
        ("well", "k-step-upper", True),
        ("well", "discounted-upper", False),
        ("pointing_forever", "infinite-lower", True),
        ("pointing_forever", "k-step-lower", True),
        ("pendulum_noisy", "exponential-lower", True),
        ("pendulum_noisy", "exponential-lower", False),
    ):
        began, times = time.monotonic(), []

        def note(findings, began=began, times=times):
            times.extend([f"{time.monotonic() - began:.0f}"] * bool(findings.best))

        request = Request(rule, tighten=True, guided=guided)
        limit = Deadline.after(TRAINING_SECONDS)
        bounds = run_cascade(system(name), request, limit, 0, report=note).bounds
        span = f"{float(bounds.lower):.3f} to {float(bounds.upper):.3f}"
        print(f"| {name} | {rule} | {guided} | {span} | {[*times, 'none'][0]} |", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (grid, cores, passes, training)}
    for chosen in sys.argv[2:] or parts:
        parts[chosen]()
