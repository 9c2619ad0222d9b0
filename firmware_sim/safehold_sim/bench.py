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

from safehold_offline.jobs import UNLIKE, Deadline, Workers, workers_for
from safehold_offline.junit import JUNIT, junit_xml
from safehold_offline.model.verdict import Unknown
from safehold_runtime.errors import InputError
from safehold_runtime.files import write_whole
from safehold_runtime.port import DEFAULT_BAUD, DEFAULT_PATIENCE_S
from safehold_sim.boards.registry import BOARDS
from safehold_sim.build import read_build
from safehold_sim.flying.progress import EVERY_S
from safehold_sim.flying.run import Clock
from safehold_sim.plants.own import load_maker
from safehold_sim.remote import PackedRig
from safehold_sim.results.earlier import discard, set_aside
from safehold_sim.results.outcome import Outcome, junit_case, summary_fields
from safehold_sim.results.page import bench_page
from safehold_sim.rig import ENDINGS, Flight, Rig
from safehold_sim.scenario.read import read_trials
from safehold_sim.scenario.trial import BASILISK, BUILT_IN, Trial

PYTHON_BOARD = "python"
SUMMARY, PAGE = "summary.json", "bench.html"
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
    update: Path | None = None,
    runs: Sequence[int] | None = None,
    seed: int | None = None,
    real_time: bool = False,
    deadline_s: float | None = None,
    out: Path | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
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
    build, out = read_build(folder, trust, update), out or folder / "runs"
    clock = Clock(patience_s, _deadline_s(real_time, deadline_s, build.time_s(1)))
    numbers = (None,) if runs is None else runs
    trials = [one for path in scenarios for one in read_trials(path, build, plant, numbers, seed)]
    _require_flyable(trials, board)
    if scheduler and (board not in BOARDS or clock.deadline_s):
        problem = "a cluster flies only simulated boards, and not in real time"
        raise InputError("--scheduler", problem, "Leave it out.")
    options: dict[str, object] = {
        "--trust": trust,
        "--board": None if board == PYTHON_BOARD else board,
        "--baud": None if baud == DEFAULT_BAUD else baud,
        "--patience": None if patience_s == DEFAULT_PATIENCE_S else patience_s,
        "--plant": None if plant == BUILT_IN else plant,
        "--update": update,
        "--deadline": clock.deadline_s,
        "--seed": seed,
        "--out": out if out.name == "rerun" else out / "rerun",
    }
    # Boards that share cores would spoil each other's timing.
    count = 1 if board not in BOARDS else jobs or (1 if clock.deadline_s else None)
    replaced = [SUMMARY, JUNIT, PAGE, *(f"{one.name}.{end}" for one in trials for end in ENDINGS)]
    with (
        tempfile.TemporaryDirectory(prefix="safehold-") as scratch,
        workers_for(count, scheduler, Deadline()) as workers,
    ):
        set_aside(out, replaced)
        rig = Rig(board, baud, clock, trust, out, Path(scratch), brief=len(numbers) > 1)
        flights = [(trial, _unflown(trial, folder, options, rig)) for trial in trials]
        outcomes = _fly_all(flights, rig, workers)
        _audit([(flights[n], outcomes[n]) for n in workers.audit(len(flights))], rig)
        summary = {"format": SUMMARY_FORMAT} | summary_fields(outcomes)
        write_whole(out / SUMMARY, json.dumps(summary).encode())
        write_whole(out / JUNIT, junit_xml("hil", list(map(junit_case, outcomes))))
        write_whole(out / PAGE, bench_page(trials, outcomes, board))
    if all(one.finished for one in outcomes):  # a board with no room for its store cuts runs short
        discard(out, replaced)
    return outcomes


def _deadline_s(real_time: bool, given: float | None, period_s: float) -> float | None:
    if given is not None and not 0 < given <= period_s:
        remedy = f"Give at most the mission's period, {period_s:g} s."
        raise InputError("--deadline", f"{given:g} s is not within a period", remedy)
    return given or (period_s if real_time else None)


def _require_flyable(trials: list[Trial], board: str) -> None:
    if trials and trials[0].build.next and not any(trial.scenario.update for trial in trials):
        raise InputError("--update", "no scenario stages an update", "Add [update] to one.")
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
    if workers.local is not workers:
        flying = _on_cluster(flights, rig, workers)
    elif min(workers.count, len(flights)) == 1:
        flying = rig.fly_in_turn(flights)
    else:
        flying = _in_workers(flights, rig, workers)
    done: dict[str, Outcome] = {}
    failed, due = 0, time.monotonic() + EVERY_S
    with closing(flying) as ends:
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


def _on_cluster(
    flights: list[Flight], rig: Rig, workers: Workers
) -> Generator[Outcome, None, None]:
    batches = _batches(flights, workers.count)
    packed = PackedRig.of(rig, flights[0][0].simulator)
    for position, result in workers.run([partial(packed.fly, one) for one in batches], Deadline()):
        if isinstance(result, Unknown):
            yield from (replace(one, failures=(result.reason,)) for _, one in batches[position])
        else:
            yield from (
                packed.unpack(*pair) for pair in zip(batches[position], result, strict=True)
            )


def _audit(chosen: list[tuple[Flight, Outcome]], rig: Rig) -> None:
    """Fly these again here. A run that was cut short has failed already, and may not repeat."""
    rig = replace(rig, out=rig.scratch / "audit", brief=True)
    for flight, theirs in chosen:
        if theirs.finished:
            _log.info("Flying %s again here, to check the cluster", theirs.name)
            (ours,) = rig.fly([flight])
            if (ours.digest, ours.failures) != (theirs.digest, theirs.failures):
                raise InputError("--scheduler", f"{theirs.name} flies otherwise here", UNLIKE)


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
