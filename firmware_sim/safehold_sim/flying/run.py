"""One closed-loop run against a board."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import BinaryIO, cast

from safehold_runtime.events import ANOMALIES, Driver, Event, WheelStatus, describe
from safehold_runtime.ground import Ground, LinkError
from safehold_runtime.link import Report, Tick
from safehold_runtime.plan import Plan
from safehold_runtime.port import DEFAULT_PATIENCE_S, Port
from safehold_runtime.refusal import BundleRefused
from safehold_sim.boards.simulated import SimulatedBoard
from safehold_sim.flying.line import Line
from safehold_sim.flying.log import heading, row, write_line
from safehold_sim.flying.pace import Pace
from safehold_sim.flying.progress import Progress
from safehold_sim.flying.record import Period, Run
from safehold_sim.flying.starts import START_PATIENCE_S, Starts
from safehold_sim.flying.track import Track
from safehold_sim.flying.world import World
from safehold_sim.plants.plant import PlantError
from safehold_sim.scenario.schema import RESTARTING
from safehold_sim.scenario.trial import Trial


@dataclass(frozen=True)
class Clock:
    patience_s: float = DEFAULT_PATIENCE_S
    deadline_s: float | None = None  # None: lockstep, in which the plant waits for the board


@dataclass(frozen=True)
class Target:
    port: Port
    starts: Starts


def fly(
    trial: Trial,
    target: Target,
    log: BinaryIO,
    packets: BinaryIO,
    clock: Clock,
    progress: Progress | None,
) -> Run:
    """Start the bundle afresh on the board, and close the loop. Any failure ends the run."""
    run, world = Run(Track.empty(trial, 0)), None
    write_line(log, heading(trial))
    try:
        world = World(trial)
        _Flight(trial, target, packets, clock, run).fly(world, log, progress)
    except (LinkError, PlantError) as error:
        run.cut_short = str(error)
    except BundleRefused as refusal:
        run.cut_short, run.refusal = f"the board refused the bundle: {refusal}", refusal.reason
    run.track = world.track(len(run.periods)) if world else run.track
    return run


class _Flight:
    def __init__(
        self, trial: Trial, target: Target, packets: BinaryIO, clock: Clock, run: Run
    ) -> None:
        self._trial, self._port, self._clock, self._run = trial, target.port, clock, run
        self._line, self._starts = Line(target.port), target.starts
        self._ground = Ground(self._line, clock.patience_s, packets)
        self._start_patience_s = max(clock.patience_s, START_PATIENCE_S)
        self._board_step = 0
        self._update = trial.build.following
        self._staged = self._activated = False

    def fly(self, world: World, log: BinaryIO, progress: Progress | None) -> None:
        trial, deadline_s = self._trial, self._clock.deadline_s
        self._start_afresh()
        pace = None if deadline_s is None else Pace(trial.build.time_s(1), deadline_s)
        latest: Sequence[float] = trial.build.plan.actuators.default.tolist()
        for step in range(trial.steps):
            states, period = world.states, self._period(step, world.sense(), pace)
            before, latest = latest, period.report.actuators if period.report else latest
            world.advance(before if period.late else latest)
            # Only now, so that a plant that fails leaves the same periods in the log and the run.
            write_line(log, row(trial, step, states, period))
            self._run.periods.append(period)
            if progress and period.report:
                progress.show(step, period.report)
        update = trial.scenario.update
        if update and not (self._staged if update.activate_at_s is None else self._activated):
            self._run.cut_short = "the run ended before its update was through"

    def _start_afresh(self) -> None:
        self._run.no_board = True
        self._starts.start(Ground(self._line, self._start_patience_s), self._trial.build)
        self._greet()
        self._run.no_board = False

    def _patient(self) -> Ground:
        """Checking a bundle takes a board far longer than a period's work."""
        self._line.start_period(())
        patient = Ground(self._line, self._start_patience_s)
        self._starts.greet(patient)
        return patient

    def _activate_if_due(self, time_s: float) -> bool:
        update = self._trial.scenario.update
        if (
            self._activated
            or not update
            or update.activate_at_s is None
            or time_s < update.activate_at_s
        ):
            return False
        if not self._staged:
            raise LinkError("the update was due to be activated, but was not all on board")
        self._starts.activate(self._patient(), self._update.sha256)
        self._greet()
        self._activated = True
        return True

    def _stage_if_due(self, time_s: float) -> str | None:
        update = self._trial.scenario.update
        if self._staged or not update or time_s < update.at_s:
            return None
        self._staged = self._ground.stage(self._update.bundle, update.chunks)
        return "staged" if self._staged else "staging"

    def _greet(self) -> None:
        self._line.start_period(())
        self._board_step = 0
        self._starts.greet(self._ground, self._start_patience_s)

    def _period(self, step: int, tick: Tick, pace: Pace | None) -> Period:
        trial, time_s = self._trial, self._trial.build.time_s(step)
        harm = trial.board_faults.get(step)
        if harm and harm != "overrun":
            self._harm(harm)
        faults = {fault.does for fault in trial.scenario.faults.link if fault.active(time_s)}
        in_time = pace is None or pace.wait_for(step)
        if "break" in faults or not in_time:
            self._run.missed_deadlines += not in_time
            return Period(tick)
        activated = self._activate_if_due(time_s)
        if harm == "overrun":  # only now: a period that is lost has no work to take too long
            self._harm(harm)
        self._line.start_period(faults)
        sent = time.monotonic()
        report = self._ground.tick(tick)
        latency_s, missed = time.monotonic() - sent, pace is not None and pace.late(step)
        self._require_sense(report)
        self._run.missed_deadlines += missed
        late = missed or "delay" in faults or harm == "overrun"
        update = "activated" if activated else self._stage_if_due(time_s)
        return Period(tick, report, late, latency_s if pace else None, update)

    def _harm(self, does: str) -> None:
        # The bench refuses such faults for a board that it did not start.
        board = cast(SimulatedBoard, self._port)
        harms = {
            "reset": board.reset,
            "flip a bit": board.upset,
            "damage the bundle": board.damage_bundle,
            "overrun": board.overrun,
            "stall": board.stall,
            "die": board.kill,
        }
        try:
            harms[does]()
        except OSError as error:
            raise LinkError(f"the link to the board broke ({error})") from error
        if does in RESTARTING:
            self._greet()

    def _require_sense(self, report: Report) -> None:
        plan, expected = self._trial.build.plan, self._board_step
        if report.step != expected:
            raise LinkError(f"the board restarted: it is at step {report.step}, not {expected}")
        if expected == 0 and not self._starts.is_ours(report):
            raise LinkError("the board restarted before its first period")
        self._board_step += 1
        if not _fits(report, plan):
            raise LinkError("the board's report does not fit the mission")


def _fits(report: Report, plan: Plan) -> bool:
    """A board at a port may run a new port of the firmware, which may send anything."""
    try:
        Driver(report.driver)
        for word in report.events:
            describe(Event.from_word(word), plan)
    except (ValueError, IndexError):  # a number that names no driver, event or wheel
        return False
    commands = sum(len(loop.commands) for loop in plan.loops)
    widths = len(plan.actuators.signals), len(plan.wheels), len(plan.loops), len(plan.loops)
    parts = report.actuators, report.wheels, report.outer, report.inner, report.proposed
    named = all(WheelStatus.from_byte(byte).anomaly < len(ANOMALIES) for byte in report.wheels)
    return named and tuple(map(len, parts)) == (*widths, commands)
