"""The bench: flies scenarios, once each or as campaigns, against a board over a serial link."""

import importlib
import logging
import shlex
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from safehold_offline.jobs import Deadline, Workers, workers_for
from safehold_offline.jobs.workers import UNLIKE
from safehold_offline.report.output.folder import claimed
from safehold_runtime.errors import InputError
from safehold_runtime.port import DEFAULT_BAUD, DEFAULT_PATIENCE_S
from safehold_sim.boards.registry import BOARDS
from safehold_sim.build import read_build
from safehold_sim.dispatch import first_unlike, fly_all
from safehold_sim.flying.pace import Clock
from safehold_sim.plants.own import load_maker
from safehold_sim.results.earlier import Earlier, is_of_a_flight
from safehold_sim.results.outcome import Outcome, logged_outcome
from safehold_sim.results.summary import SUMMARIES, write_summaries
from safehold_sim.rig import ENDINGS, Flight, Rig
from safehold_sim.scenario.read import read_trials
from safehold_sim.scenario.trial import BASILISK, BUILT_IN, Trial
from safehold_sim.visit import Visit

PYTHON_BOARD = "python"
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
    keep: bool = False,
    discard_staged: bool = False,
    link_key: Path | None = None,
) -> list[Outcome]:
    """Fly the build in `folder`: each scenario once, or once for each number in `runs`.

    Logs, plots and the summary go to `out`, by default `folder`/runs. Up to `jobs` simulated boards
    fly side by side. Raises `BundleRefused` or `Rejected` if the bundle is not signed by `trust` or
    does not belong to the evidence.

    A board at a port is left as it was, unless `keep` is given and every run passes.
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
    if (keep or discard_staged or link_key) and board in BOARDS:
        option = "--keep" if keep else "--link-key" if link_key else "--discard-staged"
        raise InputError(option, "is only for a board at a port", "Give --board PORT.")
    if scheduler and (board not in BOARDS or clock.deadline_s):
        problem = "a cluster flies only simulated boards, and not in real time"
        raise InputError("--scheduler", problem, "Leave it out.")
    options: dict[str, object] = {
        "--trust": trust,
        "--board": None if board == PYTHON_BOARD else board,
        "--link-key": link_key,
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
    with tempfile.TemporaryDirectory(prefix="safehold-") as scratch, ExitStack() as stack:
        visit = None if board in BOARDS else Visit(board, baud, clock, build, link_key)
        if visit:
            stack.callback(visit.leave)
            visit.arrive(any(trial.scenario.update for trial in trials), discard_staged)
        rig = Rig(board, clock, trust, out, Path(scratch), len(numbers) > 1, visit)
        flights = [(trial, _unflown(trial, folder, options, rig)) for trial in trials]
        outcomes = _fly_and_sum_up(flights, rig, workers_for(count, scheduler, Deadline()))
        if keep and any(one.failures for one in outcomes):
            _log.warning("The board does not keep the bundle, since a run failed.")
        elif keep and visit:
            visit.keep()
        return outcomes


def _fly_and_sum_up(flights: list[Flight], rig: Rig, workers: Workers) -> list[Outcome]:
    trials = [trial for trial, _ in flights]
    names = [*SUMMARIES, *(rig.file(trial, ending).name for trial in trials for ending in ENDINGS)]
    done: dict[str, Outcome] = {}
    with claimed(rig.out, is_of_a_flight) as folder:
        folder.require_own(names)
        earlier, began = Earlier(rig.out, names), False
        try:
            with workers:
                earlier.set_aside()
                began = True
                fly_all(flights, rig, workers, done)
                unlike = first_unlike(flights, rig, workers, done)
        except (KeyboardInterrupt, InputError):
            logs = (outcome.log for _, outcome in flights)
            if began and (done or any(log.is_file() and log.stat().st_size for log in logs)):
                _sum_up_so_far(trials, rig, done)
            else:
                earlier.put_back()
            raise
        if unlike:
            raise InputError("--scheduler", f"{unlike} flies otherwise here", UNLIKE)
        outcomes = [done[trial.name] for trial in trials]
        write_summaries(rig.out, trials, outcomes, rig.board, complete=True)
        if all(one.finished for one in outcomes):  # a run that was cut short replaces no whole one
            earlier.discard()
    return outcomes


def _sum_up_so_far(trials: list[Trial], rig: Rig, done: dict[str, Outcome]) -> None:
    # A worker hands in a batch at a time, so its latest runs are only in their logs.
    found = (done.get(one.name) or logged_outcome(rig.file(one, "jsonl")) for one in trials)
    if outcomes := [one for one in found if one]:
        with suppress(InputError):  # the disk is full, which is being reported already
            write_summaries(rig.out, trials, outcomes, rig.board, complete=False)
            told = f"{len(outcomes):,} of {len(trials):,} runs were flown"
            _log.warning("%s. Their summary in %s is marked incomplete.", told, rig.out)


def _deadline_s(real_time: bool, given: float | None, period_s: float) -> float | None:
    if given is not None and not 0 < given <= period_s:
        remedy = f"Give at most the mission's period, {period_s:g} s."
        raise InputError("--deadline", f"{given:g} s is not within a period", remedy)
    return given or (period_s if real_time else None)


def _require_flyable(trials: list[Trial], board: str) -> None:
    if not trials:
        raise InputError("scenarios", "there is nothing to fly", "Give a scenario and a run.")
    if trials[0].build.update and not any(trial.scenario.update for trial in trials):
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
