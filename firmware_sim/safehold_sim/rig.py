"""Flies trials one after another on a board, and judges each."""

import logging
import tempfile
from collections.abc import Generator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from safehold_runtime.errors import InputError
from safehold_runtime.events import EventKind
from safehold_runtime.files import unwritable
from safehold_runtime.refusal import Refusal
from safehold_runtime.writing import write_whole
from safehold_sim.boards.registry import BOARDS
from safehold_sim.boards.simulated import no_room_for_store
from safehold_sim.flying.log import heading, open_records, write_line
from safehold_sim.flying.pace import Clock
from safehold_sim.flying.progress import Progress
from safehold_sim.flying.record import Run, digest
from safehold_sim.flying.run import ClosedLoop
from safehold_sim.flying.target import Target
from safehold_sim.flying.unguarded import fly_unguarded
from safehold_sim.judging import judge
from safehold_sim.judging.arrivals import arrivals
from safehold_sim.judging.assumptions import departures
from safehold_sim.plants.plant import PlantError
from safehold_sim.results.outcome import Outcome
from safehold_sim.scenario.trial import Trial
from safehold_sim.visit import Visit

Flight = tuple[Trial, Outcome]  # the outcome is yet to be filled in
ENDINGS = ("jsonl", "png", "sky.png", "packets", "board.log")  # of a run's files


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
        """Fill in each trial's outcome. A board serves until a run is cut short or updates it."""
        target, gone = None, None
        try:
            self.out.mkdir(parents=True, exist_ok=True)
            with ExitStack() as stack:
                for position, (trial, unflown) in enumerate(flights):
                    try:
                        target = None if gone else target or self._connect(trial, stack)
                    except InputError as error:
                        if position == 0:
                            raise
                        gone = f"{self.board} {error.problem}"
                    if target is None:
                        yield self._give_up(trial, unflown, f"not flown, since {gone}")
                        continue
                    outcome, run = self._fly_one(trial, unflown, target)
                    yield outcome
                    # An update may use up flash that a board erases only at power-on.
                    if run.cut_short or (trial.scenario.update and not self.visit):
                        target = None
                        stack.close()
                    if run.cut_short and self.visit:
                        self.visit.hang_up()
                        # Waiting in vain for it at each run of a campaign would take hours.
                        gone = run.cut_short if run.no_board else None
        except OSError as error:
            raise unwritable(error.filename or self.out, error) from error

    def _give_up(self, trial: Trial, outcome: Outcome, cause: str) -> Outcome:
        outcome = replace(outcome, failures=(cause,))
        with open_records(self.file(trial, "jsonl")) as log:
            write_line(log, heading(trial))
            write_line(log, {"result": outcome.as_json()})
        return outcome

    def _connect(self, first: Trial, stack: ExitStack) -> Target:
        if self.visit:
            return self.visit.connected()
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=self.scratch)))
        log = self.file(first, "board.log")
        return Target(stack.enter_context(BOARDS[self.board](self.trust, scratch, log)))

    def _fly_one(self, trial: Trial, outcome: Outcome, target: Target) -> tuple[Outcome, Run]:
        with (
            open_records(self.file(trial, "jsonl")) as log,
            open_records(self.file(trial, "packets")) as packets,
        ):
            progress = None if self.brief else Progress(trial)
            run = ClosedLoop(trial, target, packets, self.clock).fly(log, progress)
            if run.refusal is Refusal.NOT_STORED and not self.visit:
                raise no_room_for_store()
            if trial.scenario.expect.flies_unguarded and not run.cut_short:
                try:
                    run.unguarded = fly_unguarded(trial)
                except PlantError as error:
                    run.cut_short = f"unguarded, {error}"
            outcome = _judged(run, outcome)
            if run.reports and (outcome.failures or not self.brief):
                outcome = replace(outcome, plot=outcome.log.with_suffix(".png"))
                if trial.truth and trial.truth.described.cones:
                    outcome = replace(outcome, sky=outcome.log.with_suffix(".sky.png"))
            write_line(log, {"result": outcome.as_json()})
        if outcome.plot:
            from safehold_sim.results.plot import plot_run  # matplotlib is slow to load

            write_whole(self.file(trial, "png"), plot_run(run, outcome.verdict))
        if outcome.sky and trial.truth and run.track.motion:
            from safehold_sim.results.sky import plot_sky

            write_whole(self.file(trial, "sky.png"), plot_sky(run, trial.truth, run.track.motion))
        if outcome.failures or not self.brief:
            logging.getLogger("safehold").info("  %s: %s", trial.name, outcome.verdict)
        return outcome, run


def _judged(run: Run, outcome: Outcome) -> Outcome:
    left, (share, settled) = departures(run), run.network_shares
    return replace(
        outcome,
        failures=tuple(judge.failures(run, left)),
        steps=len(run.periods),
        digest=digest(run.reports.values()),
        summary=judge.summary(run, left),
        finished=run.cut_short is None,
        hard_limits_broken=judge.hard_limits_broken(run),
        limits_broken=judge.limits_broken(run.trial.build, run.track, ~run.slewing),
        unguarded_limits_broken=judge.limits_broken(run.trial.build, run.unguarded),
        extremes=judge.extremes(run),
        arrivals=arrivals(run),
        least_margin=judge.least_margin(run),
        network_share=share,
        settled_network_share=settled,
        slews=run.slews,
        trips=run.count(EventKind.GUARD_TRIPPED),
        disarms=run.count(EventKind.DISARMED),
        never_armed=run.never_armed,
        wheel_verdicts=run.verdicts,
        assumptions_left=tuple(left),
        timing=run.timing,
    )
