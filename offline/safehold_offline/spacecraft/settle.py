"""Works out all of a slew guard's design from five choices, in floats."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from safehold_offline.check.spacecraft.design import ConeDesign, Inequality, SlewDesign, WatchDesign
from safehold_offline.check.spacecraft.recovery import Recovery
from safehold_offline.check.spacecraft.response import MAX_HORIZON, Response, summed, transition
from safehold_offline.check.spacecraft.tube import Tube
from safehold_offline.spacecraft.floats import ROOM, TINY, filled
from safehold_offline.spacecraft.watch import tightest_watch

_ITERATIONS = 40
_LONGEST_ARC = 0.9  # rad
_HYSTERESIS = 0.5  # of the tube's radius, which is more than the fallback's steady error
_NULL_SHARE = 0.03  # of the wheels' torque, at least, steers their null momentum


class Choice(NamedTuple):
    kp: float
    kd: float
    braking: float  # rad/s^2
    acceleration: float
    budget: float


class Unsettled(Exception):
    """The bounds do not close."""

    def __init__(self, name: str, excess: float) -> None:
        super().__init__(name)
        self.name, self.excess = name, excess  # how badly, for a search to lessen


@dataclass(frozen=True, eq=False)
class Setting:
    """The checker's types, each with floats in it."""

    craft: Any
    geometry: Any
    rounding: Any
    room: float  # see `Room.angle`

    def closed(self, choice: Choice) -> Any:
        """A `Tube` with all that its own obligations, and the rate's and the torque's, read."""
        answers, horizon = self._response(choice)
        design = filled(SlewDesign, TINY, cones=(), watch=filled(WatchDesign, TINY))
        chosen: dict[str, Any] = choice._asdict() | {"braking": choice.braking * self.craft.period}
        chosen |= {"horizon": horizon, "top_rate": self.craft.rate_limit}
        design = replace(design, **chosen)
        tube = self._with_alarms(Tube(self.craft, self.geometry, design, self.rounding, answers))
        if (coupling := tube.coupling * tube.span) >= 0.99:
            raise Unsettled("coupling", 20 + coupling)
        forgetting = np.linalg.inv(np.eye(3) - answers.decay) @ answers.lasting
        for _ in range(_ITERATIONS):
            error, lag, feedback = np.maximum(tube.early.max(axis=0), forgetting @ tube.causes)
            if not (error < 0.4 and lag < 10 * self.craft.rate_limit):
                raise Unsettled("sampled-error", 10 + math.atan(error))
            before, close = tube.design, ROOM**2
            caps = {
                "sampled_error": close * error,
                "lag": close * lag,
                "feedback": close * feedback,
            }
            between = tube.between + close * (error + feedback * self.craft.period**2 / 8)
            between -= before.sampled_error + before.feedback * self.craft.period**2 / 8
            tube = _with(tube, **caps, error=close * between, top_rate=self._top_rate(tube))
            if (
                max(
                    error / before.sampled_error, feedback / before.feedback, between / before.error
                )
                < 1
            ):
                return self._with_spare_torque(_with(tube, top_rate=self._top_rate(tube)))
        raise Unsettled("sampled-error", 10 + math.atan(error))

    def _response(self, choice: Choice) -> tuple[Response, int]:
        period, gains = self.craft.period, choice[:2]
        matrix = transition(period, *gains)  # type: ignore[arg-type]
        slowest = np.abs(np.linalg.eigvals(matrix)).max()
        if not slowest < math.exp(-12 / MAX_HORIZON):
            raise Unsettled("sampled-error", 30 + slowest)
        horizon, powers = max(20, math.ceil(-12 / math.log(max(slowest, 0.1)))), np.eye(3)[None]
        while len(powers) <= horizon:
            powers = np.concatenate((powers, powers[-1] @ matrix @ powers))
        return summed(powers[: horizon + 1], period, self.craft.latency, *gains), horizon  # type: ignore[arg-type]

    def _with_alarms(self, tube: Any) -> Any:
        """And with the null space's steering, on which the disturbance depends."""
        craft, geometry = self.craft, self.geometry
        slow = ROOM * tube.reads(craft.rate_limit + geometry.rate_error)
        estimate = (craft.momentum_budget or tube.design.budget) + geometry.momentum_error
        rounded = 2 * (self.rounding.budget + self.rounding.watch.momentum)
        shares = zip(craft.wheels, geometry.null_shares, strict=True)
        spare = min((x.max_torque / share for x, share in shares if share > 1e-6), default=1.0)
        null = max(1.4 * geometry.null_friction, _NULL_SHARE * spare)
        return _with(
            tube,
            watch=replace(tube.design.watch, slow=slow),
            momentum_slope=ROOM * geometry.momentum_slope + TINY,
            momentum_alarm=(1 + 1e-5) * (estimate + geometry.momentum_slope * slow / 1e4) + rounded,
            null_torque=null,
            null_knee=4 * tube.span * null,
        )

    def _top_rate(self, tube: Any) -> float:
        lags = np.append(tube.early[1:, 1], tube.design.lag) * ROOM + 2 * tube.rate_drift
        slowed = np.arange(len(lags)) * tube.design.braking
        slope, base = tube.arc_terms
        shortest = (math.sqrt(base**2 + 4 * slope * _LONGEST_ARC) - base) / (2 * slope)
        top = min((tube.relative_limit - lags + slowed).min(), shortest)
        return max(float(top) / (1 + 1e-4), self.craft.rate_limit / 20)

    def _with_spare_torque(self, tube: Any) -> Any:
        limits = np.array([wheel.max_torque for wheel in self.craft.wheels]) / ROOM
        spare = ((limits - tube.motor_torques(0.0)) / self.geometry.acceleration_shares).min()
        return _with(tube, own_acceleration=max(TINY, min(spare, tube.design.acceleration / ROOM)))

    def complete(self, tube: Any) -> Any:
        """The rest of the design, on which the tube does not depend."""
        design, craft = tube.design, self.craft
        slope, base = (ROOM * tube.gibbs_gain * one for one in tube.arc_terms)
        moving = max((cone.direction_rate for cone in craft.cones), default=0)
        serves = min(tube.radius / 4 / (moving * craft.period), 2**21) if moving else 0
        tube = _with(
            tube,
            arc_slope=slope,
            arc_base=base,
            oldest=round(max(serves, tube.braking_periods + 10)),
        )
        turned = (tube.radius - tube.start_error) / craft.latency if craft.latency else math.inf
        speeds = tube.wheel_speeds(
            tube.momentum, self.geometry.most_inertia * craft.rate_limit, 0.0, craft.rate_limit
        )
        null = self._null_within(np.array([x.max_speed for x in craft.wheels]) / ROOM - speeds)
        drifted = (
            self.rounding.null_momentum
            + tube.null_noise(craft.rate_limit)
            + craft.latency * tube.null_speed
        )
        tube = _with(
            tube,
            cones=tuple(self._cone(tube, cone) for cone in craft.cones),
            error_alarm=ROOM * (design.error + tube.error_noise),
            lag_alarm=ROOM * (design.lag + tube.start_lag + self.rounding.lag),
            arming_rate=max(TINY, min(turned, tube.relative_limit) / ROOM - tube.start_lag),
            null_most=null,
            null_arming=max(TINY, null / ROOM - drifted),
        )
        tube = self._with_recovery(tube, moving)
        return _with(tube, watch=tightest_watch(tube.watched))

    def _null_within(self, spare_speeds: Any) -> float:
        rows = zip(spare_speeds, self.craft.wheels, self.geometry.null_shares, strict=True)
        return max(
            TINY,
            min(
                (x * wheel.inertia / share for x, wheel, share in rows if share > 1e-6), default=1.0
            ),
        )

    def _cone(self, tube: Any, cone: Any) -> ConeDesign:
        period, angle = self.craft.period, tube.angle_kept(cone) + tube.margin / 1000
        cushion = _HYSTERESIS * tube.radius + cone.direction_rate * period * (
            1.3 * tube.braking_periods + 2
        )
        cushion = max(0, min(cushion, (self.room - (angle - cone.clearance)) / 2))
        hard, soft, slide = (
            max(
                TINY,
                (1 + math.cos(min(math.pi, angle + x * cushion))) / (1 + 2e-7)
                - ROOM * tube.cosine_error,
            )
            for x in (0, 1, 1.25)
        )
        step = cone.direction_rate * period + self.rounding.direction_filter
        pull = min(0.5, max(0.01, step / (2 * tube.direction_error(cone))))
        drift = ROOM * (2 * tube.direction_error(cone) + step / pull + step)
        return ConeDesign(hard, soft, slide, pull, drift)  # type: ignore[arg-type]

    def _with_recovery(self, tube: Any, moving: float) -> Any:
        """The board damps as well as it can, even where that is not proved."""
        craft, geometry, design = self.craft, self.geometry, tube.design
        limits = np.array([wheel.max_torque for wheel in craft.wheels]) / ROOM - tube.motor_error
        strongest = max(
            TINY,
            ((limits - geometry.null_shares * design.null_torque) / geometry.shares).min() / ROOM,
        )
        room = (
            min(design.arming_rate / ROOM, 0.97 * design.top_rate)
            - geometry.frame_rate
            - tube.rate_noise
        )
        late = craft.latency / geometry.least_nominal * ROOM

        def damped_by(torque: float) -> Any:
            gate = max(
                (room - late * torque) / (1 + late * tube.estimate) / ROOM, design.top_rate / 100
            )
            exit_rate = min(
                0.95 * design.top_rate, max(0.7 * gate - geometry.frame_rate, 2 * moving, gate / 10)
            )
            return _with(
                tube, damping=torque, gate=gate, damping_knee=0.99 * gate, exit_rate=exit_rate
            )

        def merit(one: Any) -> float:
            """The torque that is left, with a margin on the loop's delay."""
            stale, pending = (
                Recovery(one).staleness,
                one.design.damping + one.design.gate * tube.estimate,
            )
            fits = ROOM**2 * pending / geometry.least_nominal < design.acceleration
            return float(
                one.design.damping * (1 - stale) if fits and 0 < stale < 1 else -one.design.damping
            )

        most = min(strongest, geometry.least_nominal * design.acceleration)
        tube = max((damped_by(most * 0.85**n) for n in range(16)), key=merit)
        low, high = ROOM * tube.design.gate, 10.0
        for _ in range(20):
            middle = math.sqrt(low * high)
            low, high = (
                (middle, high) if self._has_room(self._recovering(tube, middle)) else (low, middle)
            )
        return self._recovering(tube, max(low / ROOM, ROOM * tube.design.gate))

    def _recovering(self, tube: Any, rate: float) -> Any:
        tube = _with(tube, recovery_rate=rate)
        return _with(tube, recovery_null=self.least_null(tube, Recovery(tube).fastest))

    def least_null(self, tube: Any, rate: Any) -> float:
        design, stale = tube.design, tube.null_noise(rate) + tube.span * tube.null_speed
        cosine = math.sqrt(max(0.01, 1 - (tube.null_friction / design.null_torque) ** 2))
        return float(ROOM * max(design.null_knee + stale, stale / cosine))

    def _has_room(self, tube: Any) -> bool:
        recovery: Any = Recovery(tube)
        budget, body = (
            self.craft.momentum_budget or tube.design.budget,
            self.geometry.most_inertia * recovery.energy_rate,
        )
        speeds = tube.wheel_speeds(budget, body, tube.design.recovery_null, recovery.fastest)
        errors = [wheel.speed_error for wheel in self.craft.wheels]
        return bool((speeds + errors < self.craft.cutoff_speeds).all() and recovery.fastest < 40)


def _with(tube: Any, **changes: Any) -> Any:
    return replace(tube, design=replace(tube.design, **changes))


def hard_obligations(tube: Any) -> Iterator[Inequality]:
    cones = (tube.cone(index) for index in range(len(tube.craft.cones)))
    return chain(
        tube.tube(), tube.rate(), tube.torque(), tube.wheels(), *cones, tube.arming(), tube.quiet()
    )
