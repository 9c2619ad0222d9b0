"""Flies trials one after another on a board, and judges each."""

import logging
import tempfile
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from safehold_runtime.errors import InputError
from safehold_runtime.events import EventKind
from safehold_runtime.files import unwritable, write_whole
from safehold_runtime.refusal import Refusal
from safehold_sim.boards.registry import BOARDS
from safehold_sim.boards.simulated import no_room_for_store
from safehold_sim.flying.log import heading, open_records, write_line
from safehold_sim.flying.progress import Progress
from safehold_sim.flying.record import Run, digest
from safehold_sim.flying.run import Clock, Target, fly
from safehold_sim.flying.starts import Starts
from safehold_sim.flying.track import Track
from safehold_sim.flying.unguarded import fly_unguarded
from safehold_sim.judging import judge
from safehold_sim.judging.assumptions import departures
from safehold_sim.judging.phases import network_shares, slews
from safehold_sim.plants.plant import PlantError
from safehold_sim.results.outcome import Outcome
from safehold_sim.scenario.trial import Trial
from safehold_sim.visit import Visit

Flight = tuple[Trial, Outcome]  # the outcome is yet to be filled in
ENDINGS = ("jsonl", "png", "packets", "board.log")  # of a run's files


@dataclass(frozen=True)
class Rig:
    board: str  # a key of BOARDS, or a port
    clock: Clock
    trust: Path
    out: Path
    scratch: Path
    brief: bool  # no progress, and a plot only if a run fails
    visit: Visit | None = None  # to the board, if it is at a port

    def file(self, trial: Trial, ending: str) -> Path:
        return self.out / f"{trial.name}.{ending}"

    def fly(self, flights: Sequence[Flight]) -> list[Outcome]:
        return list(self.fly_in_turn(flights))

    def fly_in_turn(self, flights: Sequence[Flight]) -> Generator[Outcome, None, None]:
        """Fill in each trial's outcome. A board serves until a run on it is cut short."""
        waiting, gone = deque(flights), None
        try:
            self.out.mkdir(parents=True, exist_ok=True)
            while waiting and not gone:
                with ExitStack() as stack:
                    try:
                        target = stack.enter_context(self._connect(waiting[0][0]))
                    except InputError as error:
                        if len(waiting) == len(flights):
                            raise
                        gone = f"{self.board} {error.problem}"
                        break
                    while waiting:
                        outcome, run = self._fly_one(*waiting.popleft(), target)
                        yield outcome
                        if run.cut_short:
                            if self.visit:
                                self.visit.hang_up()
                            # Waiting in vain for it at each run of a campaign would take hours.
                            gone = run.cut_short if run.no_board and self.visit else None
                            break
            for flight in waiting:
                yield self._give_up(*flight, f"not flown, since {gone}")
        except OSError as error:
            raise unwritable(error.filename or self.out, error) from error

    def _give_up(self, trial: Trial, outcome: Outcome, cause: str) -> Outcome:
        outcome = replace(outcome, failures=(cause,))
        with open_records(self.file(trial, "jsonl")) as log:
            write_line(log, heading(trial))
            write_line(log, {"result": outcome.as_json()})
        return outcome

    @contextmanager
    def _connect(self, first: Trial) -> Iterator[Target]:
        if self.visit:
            yield Target(self.visit.port(), self.visit)
            return
        with (
            tempfile.TemporaryDirectory(dir=self.scratch) as scratch,
            BOARDS[self.board](self.trust, Path(scratch), self.file(first, "board.log")) as board,
        ):
            yield Target(board, Starts())

    def _fly_one(self, trial: Trial, outcome: Outcome, target: Target) -> tuple[Outcome, Run]:
        with (
            open_records(self.file(trial, "jsonl")) as log,
            open_records(self.file(trial, "packets")) as packets,
        ):
            progress = None if self.brief else Progress(trial)
            run = fly(trial, target, log, packets, self.clock, progress)
            if run.refusal is Refusal.NOT_STORED and not self.visit:
                raise no_room_for_store()
            unguarded, expect = None, trial.scenario.expect
            if (expect.unguarded_hard_limits or expect.unguarded_fine_limits) and not run.cut_short:
                try:
                    unguarded = fly_unguarded(trial)
                except PlantError as error:
                    run.cut_short = f"unguarded, {error}"
            outcome = _judged(trial, run, unguarded, outcome)
            if run.reports() and (outcome.failures or not self.brief):
                outcome = replace(outcome, plot=outcome.log.with_suffix(".png"))
            write_line(log, {"result": outcome.as_json()})
        if outcome.plot:
            from safehold_sim.results.plot import plot_run  # matplotlib is slow to load

            write_whole(self.file(trial, "png"), plot_run(trial, run, unguarded, outcome.verdict))
        if outcome.failures or not self.brief:
            logging.getLogger("safehold").info("  %s: %s", trial.name, outcome.verdict)
        return outcome, run


def _judged(trial: Trial, run: Run, unguarded: Track | None, outcome: Outcome) -> Outcome:
    left, (share, settled) = departures(trial, run), network_shares(trial, run)
    return replace(
        outcome,
        failures=tuple(judge.failures(trial, run, unguarded, left)),
        steps=len(run.periods),
        digest=digest(report for _, report in run.reports()),
        summary=judge.summary(trial, run, unguarded, left),
        finished=run.cut_short is None,
        hard_limits_broken=judge.hard_limits_broken(trial, run),
        least_margin=judge.least_margin(trial, run),
        network_share=share,
        settled_network_share=settled,
        slews=tuple(slews(trial, run)),
        trips=run.count(EventKind.GUARD_TRIPPED),
        disarms=run.count(EventKind.DISARMED),
        never_armed=run.never_armed,
        wheel_verdicts=run.verdicts(trial.build.plan),
        assumptions_left=tuple(left),
        timing=run.timing(),
    )
