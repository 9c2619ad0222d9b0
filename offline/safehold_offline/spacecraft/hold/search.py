"""Finds the numbers of a hold that exist only for its proof."""

import math
from dataclasses import replace
from fractions import Fraction
from itertools import chain, product
from typing import Any, NamedTuple

import numpy as np

from safehold_offline.check.spacecraft.checked import require
from safehold_offline.check.spacecraft.design import WatchDesign, decode, encode
from safehold_offline.check.spacecraft.geometry import geometry_of
from safehold_offline.check.spacecraft.hold_front import WIDEST_ERROR, Front, FrontDesign
from safehold_offline.check.spacecraft.hold_plant import (
    Coupling,
    limits,
    motor,
    plant,
    slip,
    uncompensated,
)
from safehold_offline.jobs import Deadline
from safehold_offline.model.barrier import Frame
from safehold_offline.model.hold import UNIT, Envelope, HoldDesign, authority
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.model.obligation import Reals
from safehold_offline.model.spacecraft import MILLI, Spacecraft
from safehold_offline.model.verdict import Rejected, Unknown
from safehold_offline.read.hold_design import decode_design, encode_design
from safehold_offline.spacecraft.floats import TINY, filled, in_floats
from safehold_offline.spacecraft.hold.sizing import (
    INITIAL,
    ROOM,
    Problem,
    Sized,
    Unsized,
    size_loops,
)
from safehold_offline.spacecraft.watch import tightest_watch
from safehold_runtime.graph import Graph

_DEGREE, _MILLI = float(UNIT), float(MILLI)
_CAUSES = {
    "torque": "the wheels have too little torque for the disturbances and the errors",
    "angle": "the hold is too tight for the period, the disturbances and the errors",
    "rate": "the rate limit is too low for the period, the disturbances and the errors",
    "invariance": "the period is too slow for this spacecraft, or its errors too large",
}


class Held(NamedTuple):
    """The checker has accepted the hold's own claims on it. The loops' are still to be proved."""

    design: bytes
    ellipsoids: tuple[Frame, ...]  # by loop, for its outer set


class FineChoice(NamedTuple):
    networks: tuple[Graph, ...]  # by loop
    rate_share: float  # of Fine's stated limit, which the loops take


def find_hold(
    craft: Spacecraft, deadline: Deadline, fine: FineChoice | None = None, *, best: bool = True
) -> Held | Unknown:
    """Without `best`, it stops at the first that closes."""
    try:
        search = _Search(craft, fine)
        sized = size_loops(search.problem, deadline, best=best)
        if isinstance(sized, Unsized):
            why = "it ran out of time" if deadline.passed else _CAUSES[sized.shortfall]
            return Unknown(f"no loops were found, as {why}")
        encoded = encode_design(search.design(sized))
        design = decode_design(encoded, craft)
        front = Front(craft, decode(FrontDesign, front_design(craft, design)))
        own = (
            plant(craft, design, fine=False),
            limits(craft, design, fine=False),
            motor(craft, design),
        )
        require(chain(*own, front.measurement(design), front.quiet(design)))
    except (Rejected, ValueError) as error:
        return Unknown(f"no loops were found: {error}")
    size = search.problem.size
    units = (np.array([1, 1, 1 / gain][:size])[:, None] for gain in search.authority)
    frames = (Frame(x * y, np.zeros(size)) for x, y in zip(sized.ellipsoids, units, strict=True))
    return Held(encoded, tuple(frames))


def front_design(craft: Spacecraft, design: HoldDesign) -> bytes:
    """The watch's allowances depend on its numbers, so it is tightened twice."""
    front = _any_front(craft)
    alarm = front.least_alarm(craft.momentum_budget or design.budget) * Fraction(1.0001)
    chosen = replace(front.design, momentum_alarm=alarm)
    for _ in range(2):
        watched = Front(craft, decode(FrontDesign, encode(chosen))).watched(design)
        bounds = replace(in_floats(watched), rounding=in_floats(watched.rounding, 1.25))
        chosen = replace(chosen, watch=tightest_watch(bounds))
    return encode(chosen)


def _fastest(craft: Spacecraft) -> float:
    """The rate limit, or more than any loop could use. A higher one only blurs the momentum."""
    geometry: Any = in_floats(geometry_of(uncompensated(craft)))
    angle, torque = _widest(craft), float(max(wheel.max_torque for wheel in craft.wheels))
    useful = min(
        1.2 * angle / float(craft.period), 3 * math.sqrt(angle * torque / geometry.least_nominal)
    )
    return float(min(craft.rate_limit, useful + 2 * geometry.frame_rate))


def _widest(craft: Spacecraft) -> float:
    return float(min(craft.hold or 0, WIDEST_ERROR / 2)) / ROOM


def _any_front(craft: Spacecraft) -> Front:
    """Its noise, and its error of momentum, are those of every design."""
    slow = ROOM * (_fastest(craft) + float(craft.rate_error))
    design = FrontDesign(Fraction(1), filled(WatchDesign, 1e-3, slow=slow))
    return Front(craft, decode(FrontDesign, encode(design)))


class _Search:
    """In floats."""

    def __init__(self, exact_craft: Spacecraft, choice: FineChoice | None) -> None:
        self.exact_craft, front = exact_craft, _any_front(exact_craft)
        craft: Any = in_floats(exact_craft)
        coupling: Any = in_floats(Coupling.of(exact_craft, fine=False))
        self.craft, geometry = craft, coupling.geometry
        self.geometry, self.authority = geometry, authority(exact_craft).astype(float)
        self.spins, torques, speeds, viscous, tachometers = np.array(
            [
                (x.inertia, x.max_torque, x.max_speed, x.viscous_friction, x.speed_error)
                for x in craft.wheels
            ]
        ).T
        self.capacity = self.spins * speeds
        self.shares = -geometry.allocation @ geometry.inertia / geometry.inertia.diagonal()
        # Just enough to outpull the friction that drives the wheels apart.
        self.null_limits = 1.1 * abs(geometry.null_coordinates) @ coupling.errors + 1e-3 * min(
            torques
        )
        spare = torques / ROOM - viscous * (speeds + tachometers)
        spare -= abs(geometry.null_basis) @ self.null_limits
        if min(spare) <= 0:
            raise ValueError("a wheel's friction takes all of its motor's torque")
        unseen = float(front.least_alarm(Fraction(0)) + front.momentum - 1)
        held = 0.85 * min(self.capacity / geometry.shares)
        stated, fastest = craft.momentum_budget, _fastest(exact_craft)
        least = min(held / 20, geometry.most_inertia * fastest / 2)
        noise = ROOM * float(front.angle_noise), ROOM * float(front.rate_noise)
        self.problem = Problem(
            craft,
            coupling,
            noise,
            widest=_widest(exact_craft) / _DEGREE,
            fastest=(fastest - geometry.frame_rate) / _DEGREE,
            budgets=(stated, stated) if stated else (least, held),
            unseen_momentum=ROOM * max(unseen, 0) + 1e-6 * held,
            loads=abs(self.shares) * _MILLI / self.authority / spare[:, None],
            fine=self._fine_limits(choice) if choice else None,
        )

    def design(self, sized: Sized) -> HoldDesign:
        craft, problem, geometry = self.craft, self.problem, self.geometry
        step = 10 ** math.floor(math.log10(sized.budget) - 1)
        budget = craft.momentum_budget or math.floor(sized.budget / step) * step * (1 + 2e-7)
        momentum = ROOM * budget + problem.unseen_momentum
        slipped = ROOM * slip(sized.angle, sized.rate).astype(float)
        hard = sized.angle, sized.rate, sized.push, slipped
        initial, fine = INITIAL * np.array(hard[:2]), None
        # A policy that asks for more is scaled down, where it would have been turned away.
        network = np.minimum(sized.command, 0.7 * sized.free_command)
        if problem.fine is not None:
            network, fine = self._fine(sized, momentum, problem.fine)
            initial = np.minimum(initial, np.array(fine[:2]) / 5)
        gains = np.zeros((3, 3))
        gains[: problem.size] = sized.gains.T
        gains[:2] /= self.authority
        # The null momentum is held to a tenth of a wheel's, by a loop that latency cannot upset.
        null_gain = np.minimum(
            10 * self.null_limits / min(self.capacity), 0.2 / (craft.period + craft.latency)
        )
        null_gains = -null_gain[:, None] * geometry.null_coordinates * self.spins / _MILLI
        numbers: dict[str, Any] = {
            "budget": max(budget, TINY),
            "momentum": momentum,
            "angle_noise": problem.noise[0],
            "rate_noise": problem.noise[1],
            "hard": _envelope(*hard),
            "fine": fine and _envelope(*fine),
            "initial_angle": initial[0],
            "initial_rate": initial[1],
            "network_limit": network / self.authority,
            "fallback_limit": sized.command / self.authority,
            "gains": gains,
            "slew_angle": self._slew_angles(sized, momentum),
            "shares": self.shares,
            "null_shares": geometry.null_basis,
            "null_gains": null_gains,
            "null_limits": self.null_limits / _MILLI,
        }
        return HoldDesign(**{name: _listed(value) for name, value in numbers.items()})

    def _slew_angles(self, sized: Sized, momentum: float) -> Reals:
        """For a rate that is within the limit, and leaves most torque to steer with."""
        turning = 0.4 * sized.command * self.geometry.inertia.diagonal() / momentum
        rate = min(0.9 * self.problem.fastest / math.sqrt(3), *turning / math.sqrt(2))
        return np.asarray(np.maximum(sized.angle, rate * sized.gains[:, 1] / sized.gains[:, 0]))

    def _fine_limits(self, choice: FineChoice) -> Reals:
        """As `Problem.fine`. A network's limit is the most that it asks for within the others."""
        stated = self.craft.fine
        angles = np.full(3, stated.hold / _DEGREE / ROOM)
        fastest = max(stated.rate_limit - self.geometry.frame_rate, TINY) / _DEGREE / ROOM
        # A lighter axis turns faster for the same torque.
        rates = fastest * choice.rate_share * self.authority / np.linalg.norm(self.authority)
        grid = np.array(list(product(np.linspace(-1, 1, 21), repeat=2)))
        asked = [
            np.nan_to_num(abs(evaluate_ideal(graph, grid * [angle, rate]))).max()
            for graph, angle, rate in zip(choice.networks, angles, rates, strict=True)
        ]
        return np.array([angles, rates, np.maximum(asked * self.authority, TINY)])

    def _fine(
        self, sized: Sized, momentum: float, limits: Reals
    ) -> tuple[Reals, tuple[Reals, ...]]:
        """The networks' limits, and Fine's envelope."""
        angles, rates, network = np.minimum(limits, (sized.angle, sized.rate, sized.command))
        coupling: Any = in_floats(Coupling.of(self.exact_craft, fine=True))
        commanded = sized.command if self.craft.latency else network
        push = coupling.push(momentum, rates, commanded + 1e-4 * sized.command).astype(float)
        return network, (angles, rates, ROOM * push, ROOM * slip(angles, rates).astype(float))


def _envelope(*parts: Reals) -> Envelope:
    return Envelope(*(_listed(one + TINY) for one in parts))


def _listed(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray) else value
