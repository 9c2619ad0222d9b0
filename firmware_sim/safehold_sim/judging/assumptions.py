"""Marks where a run left its certificate's assumptions, from true values that no board can see."""

import math
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from safehold_offline.model.box import Box
from safehold_offline.model.continuous import Continuous
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.model.mission import MissionLoop
from safehold_offline.model.system import support
from safehold_runtime.events import Driver
from safehold_sim.flying.record import Flags, Run
from safehold_sim.flying.track import Array, loop_columns
from safehold_sim.judging.description import DescriptionAudit
from safehold_sim.judging.latency import mean_actuators, misstated_latency
from safehold_sim.judging.marks import FLOAT32_ROUNDING, Found, first_of
from safehold_sim.judging.reach import first_unexplained, with_room
from safehold_sim.plants.hardware import MILLI

_CORNERS = 256


@dataclass(frozen=True)
class Departure:
    assumption: str  # one of `ASSUMPTIONS`
    time_s: float  # of the first period that left it
    detail: str


def departures(run: Run) -> list[Departure]:
    """The first for each assumption, earliest first. "nominal" counts only under the network."""
    if not (run.periods and run.trial.build.plan.controls):
        return []
    audit, truth, motion = _Audit(run), run.trial.truth, run.track.motion
    driving = run.driven_by(Driver.NETWORK) & run.trial.build.plan.fine
    if truth and motion:
        described = DescriptionAudit(run, truth, motion)
        found: dict[str, Found] = {
            "noise": described.noise(),
            "fault": described.torques(),
            "nominal": described.nominal_torques(driving),
            "plant": described.hardware(),
            "actuators": described.saturation(),
            "wheels": chain(audit.speeds() if truth.described.hold else (), audit.power()),
            "directions": described.directions(),
        }
    else:
        found = {
            "noise": chain(audit.noise(), audit.tachometer(audit.holding, nominal=False)),
            "fault": audit.disturbances(audit.holding, nominal=False),
            "nominal": chain(
                audit.disturbances(driving, nominal=True), audit.tachometer(driving, nominal=True)
            ),
            "plant": audit.inertia(),
            "between": audit.between(),
            "actuators": audit.saturation(),
            "wheels": chain(audit.speeds(), audit.power()),
        }
    found["latency"] = audit.latency()
    with np.errstate(all="ignore"):
        firsts = {name: min(periods, default=None) for name, periods in found.items()}
    time_s = run.trial.build.time_s
    left = [Departure(name, time_s(first[0]), first[1]) for name, first in firsts.items() if first]
    return sorted(left, key=lambda one: one.time_s)


class _Audit:
    def __init__(self, run: Run) -> None:
        self._run, self._trial, self._track = run, run.trial, run.track
        self._mission = run.trial.build.mission
        self.holding = ~run.slewing  # the models are not meant for a slew
        self._acting = mean_actuators(run.trial, run.track.actuators, run.trial.late_share)

    def latency(self) -> Found:
        if detail := misstated_latency(self._run):
            yield 0, detail
        else:
            yield from first_of(
                [x.late for x in self._run.periods], "a command acted a period late"
            )

    def noise(self) -> Found:
        """Of fresh and finite samples: the board itself rejects the others."""
        track, ticks = self._track, [one.tick for one in self._run.periods]
        true = np.hstack((track.states, track.speeds[:-1]))
        blank = (math.nan,) * true.shape[1]
        states, age_us = len(self._trial.start), self._trial.latency.sensing_us
        fresh = (t if t.states and t.now_us - t.taken_us == age_us else None for t in ticks)
        sensed = np.array([t.states[:states] + t.wheel_speeds if t else blank for t in fresh])
        bounds = [one for x in self._mission.loops for one in support(x.system.sensor_noise).ranges]
        if self._mission.continuous:
            bounds += [(-radius, radius) for radius in self._mission.continuous.speed_noise]
        names = self._trial.build.sensor_names
        error, slack = sensed - true, np.abs(sensed) * FLOAT32_ROUNDING
        for n, (low, high) in enumerate(bounds):
            least, most = error[:, n] - slack[:, n], error[:, n] + slack[:, n]
            wrong = (most < float(low)) | (least > float(high))
            yield from first_of(wrong, f"the error in {names[n]} as measured passed its bound")

    def tachometer(self, during: Flags, *, nominal: bool) -> Found:
        """Each measured speed against the true one, at both ends of its command's period."""
        if (bounds := self._mission.tachometer) is None:
            return
        true, periods = self._track.speeds, self._run.periods
        allowed = bounds.nominal_rad_s if nominal else bounds.fault_rad_s
        used = self._run.driven_by(Driver.NETWORK, Driver.FALLBACK)
        late = [0, 1, 2] if self._mission.latency.total_us else [0, 1]
        acting = np.minimum(np.arange(len(periods))[:, None] + late, len(true) - 1)
        for n, (wheel, bound) in enumerate(zip(self._mission.wheels, allowed, strict=True)):
            read = [x.tick.wheel_speeds[n] if x.tick.states else math.nan for x in periods]
            measured = np.clip(read, -wheel.speed_limit_rad_s, wheel.speed_limit_rad_s)
            wrong = (np.abs(true[acting, n] - measured[:, None]) > float(bound)).any(axis=1)
            detail = f"{wheel.name} ran over {float(bound):g} rad/s from its measured speed"
            yield from first_of(wrong & during & used, detail)

    def disturbances(self, during: Flags, *, nominal: bool) -> Found:
        loops = self._mission.loops
        ranges = [support(x.system.disturbances.values()) if nominal else x.fault for x in loops]
        if self._trial.plant_name == "system":
            return self._drawn_outside(during, ranges, "nominal" if nominal else "fault")
        return self._unexplained(during, ranges, nominal)

    def _drawn_outside(self, during: Flags, ranges: list[Box], kind: str) -> Found:
        """The bench drew these itself, so it need not infer them from the motion."""
        lower, upper = with_room(Box.of(ends for box in ranges for ends in box.ranges))
        drawn, names = self._track.disturbances, self._trial.build.disturbance_names
        outside = ((drawn < lower) | (drawn > upper)) & during[:, None]
        for period, n in np.argwhere(outside)[:1].tolist():
            yield period, f"{names[n]} was {drawn[period, n]:g}, outside its {kind} range"

    def _unexplained(self, during: Flags, ranges: list[Box], nominal: bool) -> Found:
        track, periods = self._track, np.flatnonzero(during)
        words = f"within the {'nominal' if nominal else 'fault'} range explains the motion of"
        # A period is parted as the mission's own delayed plants part it, if they fit this one.
        late_us = self._trial.latency.total_us % self._mission.period_us
        parted = 0 < late_us == self._mission.latency.total_us
        before = mean_actuators(self._trial, track.actuators, 1)
        commands = [
            evaluate_ideal(self._mission.applied, np.hstack((signals, track.speeds[:-1]))[periods])
            for signals in ((before, track.actuators) if parted else (self._acting,))
        ]
        used = 0
        for (loop, states), box in zip(loop_columns(self._mission), ranges, strict=True):
            own = slice(used, used := used + len(loop.commands))
            known = np.hstack((track.samples[periods, states], *(one[:, own] for one in commands)))
            after, each = track.ends[periods, states], range(len(loop.states))
            plant = loop.delayed_plant if parted and loop.delayed_plant else loop.system.plant
            row = first_unexplained(plant, known, box, each, after)
            if row is not None:
                yield int(periods[row]), f"no disturbance {words} {loop.name}"
        if whole := self._mission.continuous:
            row = self._unexplained_in(whole, periods, ranges, nominal)
            if row is not None:
                yield int(periods[row]), f"no disturbance {words} the whole plant"

    def _unexplained_in(
        self, whole: Continuous, periods: NDArray[np.intp], own: list[Box], nominal: bool
    ) -> int | None:
        """By each period's mean acceleration of the loops and the wheels."""
        track, states = self._track, len(self._trial.start)
        held = (box.ranges[n] for box, x in zip(own, whole.absorbers, strict=True) for n in x.held)
        ranges = Box.of(held) * (whole.nominal if nominal else whole.fault).disturbances
        speeds = (track.speeds[:-1] + track.speeds[1:]) / 2
        known = np.hstack((track.means, speeds, self._acting))[periods]
        changes = np.hstack((track.ends - track.states, np.diff(track.speeds, axis=0)))
        outputs = [*range(1, states, 2), *range(states, changes.shape[1])]
        seen = changes[periods][:, outputs] / self._trial.build.time_s(1)
        return first_unexplained(whole.derivative, known, ranges, outputs, seen)

    def inertia(self) -> Found:
        """A wrong inertia can hide behind the disturbances for as long as commands are small."""
        if (craft := self._trial.craft) is None:
            return
        inertias = np.resize(craft.inertia_kg_m2, len(self._mission.loops))
        for loop, inertia in zip(self._mission.loops, inertias, strict=True):
            gains = _gains(loop)
            gain = math.degrees(MILLI / inertia) * self._trial.build.time_s(1)
            in_torque = loop.commands[0].unit == "mNm" and len(loop.commands) == 1
            if in_torque and not gains.min() * (1 - 1e-9) <= gain <= gains.max() * (1 + 1e-9):
                yield 0, f"the inertia of {loop.name} is not one that its system file allows"

    def between(self) -> Found:
        for loop, states in loop_columns(self._mission):
            allowed = evaluate_ideal(loop.hard.between_samples, np.zeros(len(loop.states)))
            strays = self._track.strays[:, states][:, list(loop.hard.limited)]
            # Where the mission allows for nothing, it claims its limits at the samples only.
            wrong = ((strays > allowed) & (allowed > 0)).any(axis=1) & self.holding
            yield from first_of(wrong, f"{loop.name} strayed further than between_samples")

    def saturation(self) -> Found:
        if craft := self._trial.craft:
            wrong = (np.abs(self._track.actuators) > craft.motor_limit_mNm).any(axis=1)
            yield from first_of(wrong, "a motor could not give the torque commanded")

    def speeds(self) -> Found:
        for n, wheel in enumerate(self._mission.wheels):
            fast = np.abs(self._track.speeds[:, n]) > wheel.speed_limit_rad_s
            yield from first_of(fast[:-1] | fast[1:], f"{wheel.name} passed its speed limit")

    def power(self) -> Found:
        for n, wheel in enumerate(self._mission.wheels):
            off = [one.tick.wheels_powered[n : n + 1] == b"\0" for one in self._run.periods]
            yield from first_of(off, f"{wheel.name} was not powered")


def _gains(loop: MissionLoop) -> Array:
    """What a unit of command does to the rate in one period, at corners of the fault range."""
    lower, upper = loop.fault.outer()
    corners = np.where(np.random.default_rng(0).random((_CORNERS, len(lower))) < 0.5, lower, upper)
    still = np.hstack((np.zeros((_CORNERS, len(loop.states) + len(loop.commands))), corners))
    pushed = still.copy()
    pushed[:, len(loop.states)] = 1
    change = evaluate_ideal(loop.system.plant, pushed) - evaluate_ideal(loop.system.plant, still)
    return np.abs(change[:, 1])
