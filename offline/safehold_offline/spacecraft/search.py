"""Searches for the slew guard that slews fastest and passes nearest to its cones.

Nelder-Mead moves the gains and the two accelerations. All else follows from those.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, product
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from safehold_offline.check.spacecraft.allowances import SlewAllowances
from safehold_offline.check.spacecraft.checked import arms_at, checked_tube, require
from safehold_offline.check.spacecraft.design import SlewDesign, decode, encode
from safehold_offline.check.spacecraft.geometry import geometry_of
from safehold_offline.check.spacecraft.guard import slew_shield
from safehold_offline.check.spacecraft.rounding import Rounding
from safehold_offline.check.spacecraft.watch import WatchAllowances
from safehold_offline.jobs import Deadline
from safehold_offline.model.obligation import Reals
from safehold_offline.model.spacecraft import MILLI, Spacecraft
from safehold_offline.model.verdict import Rejected, Unknown
from safehold_offline.spacecraft.causes import cause_of
from safehold_offline.spacecraft.floats import TINY, filled, first_failure, in_floats
from safehold_offline.spacecraft.room import Room, find_room
from safehold_offline.spacecraft.settle import Choice, Setting, Unsettled, hard_obligations

_INFEASIBLE = 1e4  # above the cost of any design that closes
_EVALUATIONS = 250
_SLEW = math.pi / 2  # the one whose time counts
# What a radian of tube, and of braking arc, costs against a doubling of that time.
_MARGIN_COST, _ARC_COST = 6.0, 0.7
_DEARER = 1.25  # a budget may make the design this much worse than one of next to nothing
_BUDGETS = [0.75**n for n in range(12)]  # as shares of what the wheels can hold


class Designed(NamedTuple):
    """The checker has accepted all of Hard's claims on it."""

    design: bytes
    sample: bytes


class _Tried(NamedTuple):
    cost: float
    choice: Choice
    failure: str | None


def find_design(craft: Spacecraft, deadline: Deadline, *, best: bool = True) -> Designed | Unknown:
    """Without `best`, it stops at the first that closes. Either way it finds one as often."""
    room = find_room(craft)
    if room.angle <= 0:
        return Unknown(cause_of("no-attitude"))
    try:
        geometry = in_floats(geometry_of(craft))
    except Rejected as error:
        return Unknown(str(error))
    nothing = filled(SlewAllowances, 0.0, watch=filled(WatchAllowances, 0.0))
    setting = Setting(in_floats(craft), geometry, nothing, room.angle)
    found = _confirmed(craft, setting, room, deadline, best=False)
    if best and isinstance(found, Designed):
        better = _confirmed(craft, setting, room, deadline, best=True)
        return better if isinstance(better, Designed) else found
    return found


def _confirmed(
    craft: Spacecraft, setting: Setting, room: Room, deadline: Deadline, *, best: bool
) -> Designed | Unknown:
    """The allowances come from a design's graph, so the search goes on with those of the last."""
    sample = room.sample.astype("<f4").tobytes()
    tried, why = (
        _Search(setting, deadline, best).with_budget(),
        Unknown("its rounding does not settle"),
    )
    for _ in range(3):
        if tried.failure:
            return Unknown("it ran out of time" if deadline.passed else cause_of(tried.failure))
        try:
            design = decode(
                SlewDesign, encode(setting.complete(setting.closed(tried.choice)).design)
            )
            allowances = SlewAllowances.of(Rounding(slew_shield(craft, design)[1]), craft, design)
            setting = replace(setting, rounding=in_floats(allowances, 1.25))
            search = _Search(setting, deadline, best)
            if (tried := search.judge(tried.choice)).failure:
                tried = search.descend(tried.choice)
            if not tried.failure:
                encoded = encode(setting.complete(setting.closed(tried.choice)).design)
                tube, shield = checked_tube(craft, encoded)
                require(hard_obligations(tube))
                if not arms_at(shield, len(craft.wheels), sample):
                    return Unknown(cause_of("room"))
                return Designed(encoded, sample)
        except Rejected as error:
            why = Unknown(str(error))
    return why


@dataclass(frozen=True, eq=False)
class _Search:
    setting: Setting
    deadline: Deadline
    best: bool

    def with_budget(self) -> _Tried:
        if stated := self.setting.craft.momentum_budget:
            return self.optimise(stated)
        budgets = list(self._budgets())
        least = self.optimise(budgets[-1])
        if least.failure or not self.best:
            return least
        for budget in budgets[:-1]:
            tried = self.descend(least.choice._replace(budget=budget))
            if tried.cost <= _DEARER * least.cost:
                return tried
        return least

    def _budgets(self) -> Iterator[float]:
        """Round figures, from one that leaves the wheels some room for recovery."""
        craft, geometry = self.setting.craft, self.setting.geometry
        held = min(np.array([x.inertia * x.max_speed for x in craft.wheels]) / geometry.shares)
        body = geometry.most_inertia * craft.rate_limit
        most = max(0.85 * held - 1.5 * body, 0.3 * (held - body), held / 100)
        return (float(f"{most * share / MILLI:.2g}") * MILLI * (1 + 2e-7) for share in _BUDGETS)

    def optimise(self, budget: float) -> _Tried:
        craft, geometry = self.setting.craft, self.setting.geometry
        strongest = min(
            np.array([x.max_torque for x in craft.wheels]) / geometry.acceleration_shares
        )
        most = min(strongest, craft.rate_limit / craft.period / 4)
        starts = []
        for bandwidth, share, push in product((0.3, 0.1, 0.03, 0.01), (0.3, 0.1), (1, 0.4)):
            kd = 2 * bandwidth / craft.period
            starts.append(
                self.judge(Choice(kd**2 / 7, kd, share * push * most, push * most, budget))
            )
        first, second = sorted(starts, key=lambda one: one.cost)[:2]
        tried = self.descend(first.choice)
        return (
            min(tried, self.descend(second.choice), key=lambda x: x.cost)
            if tried.failure
            else tried
        )

    def descend(self, start: Choice) -> _Tried:
        found = [self.judge(start)]

        def cost(logs: Reals) -> float:
            if self.deadline.passed or not (self.best or found[-1].failure):
                raise StopIteration
            found.append(self.judge(Choice(*np.exp(logs).tolist(), start.budget)))  # type: ignore[call-arg]
            return found[-1].cost

        logs = np.log(start[:4])
        simplex = np.vstack((logs, logs - 0.4 * np.eye(4)))
        options = {"maxfev": _EVALUATIONS, "initial_simplex": simplex, "xatol": 0.02, "fatol": 1e-3}
        with suppress(StopIteration):
            minimize(cost, logs, method="Nelder-Mead", options=options)
        return min(found, key=lambda one: one.cost)

    def judge(self, choice: Choice) -> _Tried:
        try:
            with np.errstate(all="ignore"):
                return _Tried(min(self._cost(choice), _INFEASIBLE), choice, None)
        except Unsettled as why:
            return _Tried(_INFEASIBLE * (1 + why.excess), choice, why.name)

    def _cost(self, choice: Choice) -> float:
        """A choice that fails later, or by less, has the smaller excess."""
        tube = self.setting.closed(choice)
        early = chain(tube.tube(), tube.rate(), tube.torque())
        if broken := [(less / more, name) for name, less, more in early if not less < more]:
            raise Unsettled(max(broken)[1], 2 + math.atan(max(broken)[0]))
        needed = [tube.margin + cone.direction_error for cone in tube.craft.cones]
        if (crowded := max(needed, default=0) / self.setting.room) >= 1:
            raise Unsettled("room", 2 + math.atan(crowded))
        if failed := first_failure(hard_obligations(self.setting.complete(tube))):
            less, more = float(failed.less), float(failed.more)
            raise Unsettled(failed.name, (less - more) / (abs(less) + abs(more) + TINY))
        seconds = _SLEW / tube.design.top_rate + 2 * tube.design.top_rate / tube.design.acceleration
        slower = seconds * tube.relative_limit / _SLEW
        return float(
            slower + 3 * crowded + _MARGIN_COST * tube.margin + _ARC_COST * tube.longest_arc
        )
