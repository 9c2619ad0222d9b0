"""One closed-loop run against a board."""

import time
from collections.abc import Sequence
from typing import BinaryIO, cast

from safehold_runtime import layout
from safehold_runtime.events import Driver, Event, describe, label_of
from safehold_runtime.ground import Ground, LinkError
from safehold_runtime.link import Report, Tick
from safehold_runtime.plan import Plan
from safehold_runtime.refusal import BundleRefused
from safehold_sim.boards.simulated import SimulatedBoard
from safehold_sim.flying.line import Line
from safehold_sim.flying.log import heading, row, write_line
from safehold_sim.flying.pace import Clock, Pace
from safehold_sim.flying.progress import Progress
from safehold_sim.flying.record import Period, Run
from safehold_sim.flying.target import Target
from safehold_sim.flying.track import Track
from safehold_sim.flying.world import World
from safehold_sim.plants.plant import PlantError
from safehold_sim.scenario.schema import RESTARTING
from safehold_sim.scenario.trial import Trial


class ClosedLoop:
    """The board's replies are recorded in `packets`."""

    def __init__(self, trial: Trial, target: Target, packets: BinaryIO, clock: Clock) -> None:
        self._trial, self._target, self._clock = trial, target, clock
        self._run, self._line = Run(trial, Track.empty(trial, 0)), Line(target.port)
        self._ground = Ground(self._line, clock.patience_s, packets)
        self._steps = 0  # that the board has made since it started
        self._staged = self._activated = False

    def fly(self, log: BinaryIO, progress: Progress | None = None) -> Run:
        """Start the bundle afresh on the board, and close the loop. Any failure ends the run."""
        run, world = self._run, None
        write_line(log, heading(self._trial))
        try:
            self._fly(world := World(self._trial), log, progress)
        except (LinkError, PlantError) as error:
            run.cut_short = str(error)
        except BundleRefused as refusal:
            run.cut_short, run.refusal = f"the board refused the bundle: {refusal}", refusal.reason
        run.track = world.track(len(run.periods)) if world else run.track
        return run

    def _fly(self, world: World, log: BinaryIO, progress: Progress | None) -> None:
        trial, deadline_s = self._trial, self._clock.deadline_s
        self._run.no_board = True
        self._target.start(Ground(self._line, self._clock.start_patience_s), trial.build)
        self._greet(self._ground)
        self._run.no_board = False
        pace = None if deadline_s is None else Pace(trial.build.time_s(1), deadline_s)
        latest: Sequence[float] = trial.build.plan.actuators.default.tolist()
        for period in range(trial.periods):
            states, flown = world.states, self._exchange(period, world.sense(), pace)
            before, latest = latest, flown.report.actuators if flown.report else latest
            world.advance(before if flown.late else latest)
            # Only now, so that a plant that fails leaves the same periods in the log and the run.
            write_line(log, row(trial, period, states, flown))
            self._run.periods.append(flown)
            if progress and flown.report:
                progress.show(period, flown.report)
        update = trial.scenario.update
        if update and not (self._staged if update.activate_at_s is None else self._activated):
            self._run.cut_short = "the run ended before its update was through"

    def _greet(self, ground: Ground) -> None:
        self._line.start_period(())
        self._steps = 0
        self._target.greet(ground, self._clock.start_patience_s)

    def _activate_if_due(self, time_s: float) -> bool:
        update = self._trial.scenario.update
        due_s = update.activate_at_s if update else None
        if self._activated or due_s is None or time_s < due_s:
            return False
        if not self._staged:
            raise LinkError("the update was due to be activated, but was not all on board")
        self._greet(patient := Ground(self._line, self._clock.start_patience_s))
        self._target.activate(patient, self._trial.build.following.sha256)
        self._greet(self._ground)
        self._activated = True
        return True

    def _stage_if_due(self, time_s: float) -> str | None:
        update = self._trial.scenario.update
        if self._staged or not update or time_s < update.at_s:
            return None
        self._staged = self._ground.stage(self._trial.build.following.bundle, update.chunks)
        return "staged" if self._staged else "staging"

    def _exchange(self, period: int, tick: Tick, pace: Pace | None) -> Period:
        trial, time_s = self._trial, self._trial.build.time_s(period)
        harm = trial.board_faults.get(period)
        if harm and harm != "overrun":
            self._harm(harm)
        faults = {fault.does for fault in trial.scenario.faults.link if fault.active(time_s)}
        in_time = pace is None or pace.wait_for(period)
        if "break" in faults or not in_time:
            self._run.missed_deadlines += not in_time
            return Period(tick)
        activated = self._activate_if_due(time_s)
        if harm == "overrun":  # only now: a period that is lost has no work to take too long
            self._harm(harm)
        self._line.start_period(faults)
        sent = time.monotonic()
        report = self._ground.tick(tick)
        latency_s, missed = time.monotonic() - sent, pace is not None and pace.late(period)
        self._require_sense(report)
        self._run.missed_deadlines += missed
        late = missed or "delay" in faults or harm == "overrun"
        update = "activated" if activated else self._stage_if_due(time_s)
        return Period(tick, report, late, latency_s if pace else None, update)

    def _harm(self, fault: str) -> None:
        try:  # the bench refuses such faults for a board that it did not start
            cast(SimulatedBoard, self._target.port).suffer(fault)
        except OSError as error:
            raise LinkError(f"the link to the board broke ({error})") from error
        if fault in RESTARTING:
            self._greet(self._ground)

    def _require_sense(self, report: Report) -> None:
        if report.step != self._steps:
            raise LinkError(f"the board restarted: it is at step {report.step}, not {self._steps}")
        if report.step == 0 and not self._target.is_ours(report):
            raise LinkError("the board restarted before its first period")
        self._steps += 1
        if not _fits(report, self._trial.build.plan):
            raise LinkError("the board's report does not fit the mission")


def _fits(report: Report, plan: Plan) -> bool:
    """A board at a port may run a new port of the firmware, which may send anything."""
    try:
        Driver(report.driver)
        for word in report.events:
            describe(Event.from_word(word), plan)
        for position, status in enumerate(report.wheels):
            label_of(plan, position, status)
    except (ValueError, IndexError):  # a number that names no driver, event, wheel or class
        return False
    commands, gauges = len(layout.commands(plan)), len(layout.gauges(plan))
    widths = len(plan.actuators.signals), len(layout.verdicts(plan)), gauges, len(plan.loops)
    parts = report.actuators, report.wheels, report.outer, report.inner, report.proposed
    return tuple(map(len, parts)) == (*widths, commands)
