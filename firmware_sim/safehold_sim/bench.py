"""The bench: flies scenarios, once each or as campaigns, against a board over a serial link."""

import heapq
import importlib
import json
import logging
import math
import shlex
import tempfile
import time
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from safehold_offline.jobs import Deadline, Workers
from safehold_offline.model.verdict import Unknown
from safehold_runtime.errors import InputError
from safehold_runtime.files import unwritable, write_whole
from safehold_runtime.ground import DEFAULT_PATIENCE_S
from safehold_runtime.port import DEFAULT_BAUD
from safehold_sim.boards import BOARDS
from safehold_sim.build import read_build
from safehold_sim.plants.own import load_maker
from safehold_sim.progress import EVERY_S
from safehold_sim.results import Outcome, junit_xml, summary_fields
from safehold_sim.rig import Flight, Rig
from safehold_sim.run import Clock
from safehold_sim.trial import BASILISK, BUILT_IN, Trial, read_trials

PYTHON_BOARD = "python"
SUMMARY, JUNIT = "summary.json", "junit.xml"
SUMMARY_FORMAT = 1
_PERIODS_A_BATCH = 4000  # enough to make up for starting a board
_log = logging.getLogger("safehold")


def fly_scenarios(
    folder: Path,
    scenarios: Sequence[Path],
    trust: Path,
    *,
    board: str = PYTHON_BOARD,
    plant: str = BUILT_IN,
    runs: Sequence[int] | None = None,
    seed: int | None = None,
    real_time: bool = False,
    deadline_s: float | None = None,
    out: Path | None = None,
    jobs: int | None = None,
    baud: int = DEFAULT_BAUD,
    patience_s: float = DEFAULT_PATIENCE_S,
) -> list[Outcome]:
    """Fly the build in `folder`: each scenario once, or once for each number in `runs`.

    Logs, plots and the summary go to `out`, by default `folder`/runs. Up to `jobs` simulated boards
    fly side by side. Raises `BundleRefused` or `Rejected` if the bundle is not signed by `trust` or
    does not belong to the evidence.
    """
    if plant == BASILISK:
        importlib.import_module("Basilisk")  # so that a missing extra is named at once
    elif plant != BUILT_IN:
        load_maker(plant)
    build, out = read_build(folder, trust), out or folder / "runs"
    clock = Clock(patience_s, _deadline_s(real_time, deadline_s, build.time_s(1)))
    numbers = (None,) if runs is None else runs
    trials = [one for path in scenarios for one in read_trials(path, build, plant, numbers, seed)]
    _require_flyable(trials, board)
    options: dict[str, object] = {
        "--trust": trust,
        "--board": None if board == PYTHON_BOARD else board,
        "--baud": None if baud == DEFAULT_BAUD else baud,
        "--patience": None if patience_s == DEFAULT_PATIENCE_S else patience_s,
        "--plant": None if plant == BUILT_IN else plant,
        "--deadline": clock.deadline_s,
        "--seed": seed,
        "--out": out if out.name == "rerun" else out / "rerun",
    }
    # Boards that share cores would spoil each other's timing.
    count = 1 if board not in BOARDS else jobs or (1 if clock.deadline_s else None)
    with tempfile.TemporaryDirectory(prefix="safehold-") as scratch, Workers(count) as workers:
        rig = Rig(board, baud, clock, trust, out, Path(scratch), brief=len(numbers) > 1)
        flights = [(trial, _unflown(trial, folder, options, rig)) for trial in trials]
        try:
            for name in (SUMMARY, JUNIT):  # an earlier flight's must not pass for this one's
                (out / name).unlink(missing_ok=True)
        except OSError as error:
            raise unwritable(out, error) from error
        outcomes = _fly_all(flights, rig, workers)
    summary = {"format": SUMMARY_FORMAT} | summary_fields(outcomes)
    write_whole(out / SUMMARY, json.dumps(summary).encode())
    write_whole(out / JUNIT, junit_xml(outcomes))
    return outcomes


def _deadline_s(real_time: bool, given: float | None, period_s: float) -> float | None:
    if given is not None and not 0 < given <= period_s:
        remedy = f"Give at most the mission's period, {period_s:g} s."
        raise InputError("--deadline", f"{given:g} s is not within a period", remedy)
    return given or (period_s if real_time else None)


def _require_flyable(trials: list[Trial], board: str) -> None:
    names: set[str] = set()
    for trial in trials:
        if trial.name in names:
            problem = "has the same name as another scenario, and would overwrite its log"
            raise InputError(trial.path, problem, "Rename it, or fly it apart with another --out.")
        names.add(trial.name)
        if trial.board_faults and board not in BOARDS:
            problem = "the bench can harm only a board that it starts itself"
            remedy = f"Use --board {' or '.join(BOARDS)}."
            raise InputError(trial.path, problem, remedy, "faults.board")


def _unflown(trial: Trial, folder: Path, options: dict[str, object], rig: Rig) -> Outcome:
    given = [(flag, x) for flag, x in (options | {"--run": trial.run}).items() if x is not None]
    words = ["safehold", "hil", folder, trial.path, *(word for pair in given for word in pair)]
    rerun, log = shlex.join(map(str, words)), rig.file(trial, "jsonl")
    return Outcome(trial.name, trial.path.stem, trial.run, trial.drawn, rerun, log)


def _fly_all(flights: list[Flight], rig: Rig, workers: Workers) -> list[Outcome]:
    alone = min(workers.count, len(flights)) == 1
    done: dict[str, Outcome] = {}
    failed, due = 0, time.monotonic() + EVERY_S
    with closing(rig.fly_in_turn(flights) if alone else _in_workers(flights, rig, workers)) as ends:
        for outcome in ends:
            done[outcome.name] = outcome
            failed += bool(outcome.failures)
            if rig.brief and (time.monotonic() >= due or len(done) == len(flights)):
                due = time.monotonic() + EVERY_S
                _log.info(f"Flown {len(done):,} of {len(flights):,} runs; {failed:,} failed")
    return [done[trial.name] for trial, _ in flights]


def _in_workers(
    flights: list[Flight], rig: Rig, workers: Workers
) -> Generator[Outcome, None, None]:
    batches = _batches(flights, workers.count)
    for position, result in workers.run([partial(rig.fly, one) for one in batches], Deadline()):
        if isinstance(result, Unknown):
            result = [replace(one, failures=(result.reason,)) for _, one in batches[position]]
        yield from result


def _batches(flights: list[Flight], workers: int) -> list[list[Flight]]:
    """Each is flown on one board. They are about equally long, the longest flights first."""
    periods = sum(trial.steps for trial, _ in flights)
    count = min(len(flights), workers * math.ceil(periods / _PERIODS_A_BATCH / workers))
    batches: list[list[Flight]] = [[] for _ in range(count)]
    loads = [(0, position) for position in range(count)]
    for flight in sorted(flights, key=lambda flight: -flight[0].steps):
        load, lightest = loads[0]
        heapq.heapreplace(loads, (load + flight[0].steps, lightest))
        batches[lightest].append(flight)
    return batches
