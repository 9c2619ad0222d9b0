"""When a loop's claims fail: the largest disturbance, noise and latency at which they prove."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial

from safehold_offline.barrier.guard.search import find_guard
from safehold_offline.check.delay import augmented_with_delay
from safehold_offline.check.loop import nominal_range
from safehold_offline.jobs import Deadline
from safehold_offline.model.box import Box
from safehold_offline.model.continuous import Absorbers
from safehold_offline.model.mission import MissionLoop
from safehold_offline.model.system import Noise, support
from safehold_offline.model.variant import ALL_SENSORS, Variant, scalable, scaled
from safehold_runtime.graph import Graph

_BISECTIONS = 5
_SECONDS_A_TRY = 20.0


@dataclass(frozen=True, eq=False)
class Knob:
    """One of a mission's numbers. Both functions take a share of its stated value."""

    key: str
    turned: Callable[[Fraction], MissionLoop | None]  # None: this share cannot be worked out
    value: Callable[[Fraction], str]


@dataclass(frozen=True)
class Advice:
    loop: str
    guarantee: str
    key: str
    stated: str
    proves: str | None  # None: nothing was proved even at 0


def knobs(
    loop: MissionLoop,
    latency_s: Fraction,
    period_s: Fraction,
    delay: Callable[[Fraction], Graph | None],
    *,
    fine: bool,
    absorbers: Absorbers | None = None,
) -> Iterator[Knob]:
    """For Fine if asked, and else for Hard. Ellipsoids are all that is tried, as they are quick.

    With a continuous file, the latency and the `absorbers` are left alone: its claims need them.
    """
    loop = replace(
        loop,
        hard=replace(loop.hard, barrier="quadratic"),
        fine=replace(loop.fine, barrier="quadratic") if fine and loop.fine else None,
    )
    system, table = loop.system, "disturbance" if fine else "fault"
    varying = [name for name, (low, high) in _ranges(loop).items() if low < high]
    if absorbers:
        held = [list(system.disturbances)[index] for index in absorbers.held]
        varying, latency_s = [name for name in varying if name in held], Fraction(0)
    for name in varying:
        yield Knob(f"{table}.{name}", partial(_calmer, loop, [name]), partial(_span, loop, name))
    if len(varying) > 1:
        yield Knob(f"every {table} range", partial(_calmer, loop, varying), _percent)
    if ALL_SENSORS in scalable(system):
        yield Knob("all sensor_noise", partial(_quieter, loop), _percent)
    if latency_s:
        sooner = partial(_sooner, loop, delay, latency_s / period_s)
        yield Knob("latency", sooner, partial(_seconds, latency_s))


def advise(name: str, knob: Knob, deadline: Deadline, seed: int) -> Advice | None:
    """None if the time ran out before anything was learnt."""

    def proves(share: Fraction) -> bool:
        loop, patience = knob.turned(share), deadline.within(_SECONDS_A_TRY)
        if loop is None or deadline.passed:
            return False
        return find_guard(augmented_with_delay(loop), patience, seed, maximise=False).proves_all

    low, high, stated = Fraction(0), Fraction(1), knob.turned(Fraction(1))
    guarantee = "Fine" if stated and stated.fine else "Hard"
    if not proves(low):
        hopeless = Advice(name, guarantee, knob.key, knob.value(high), None)
        return None if deadline.passed else hopeless
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        low, high = (middle, high) if proves(middle) else (low, middle)
    key, loop = knob.key, knob.turned(low)
    if loop and not loop.fault.contains(support(loop.system.disturbances.values())):
        key += ", and the system file's disturbance to match"
    return Advice(name, guarantee, key, knob.value(Fraction(1)), knob.value(low))


def _ranges(loop: MissionLoop) -> dict[str, tuple[Fraction, Fraction]]:
    ranges = nominal_range(loop) if loop.fine else loop.fault
    return dict(zip(loop.system.disturbances, ranges.ranges, strict=True))


def _narrowed(loop: MissionLoop, name: str, share: Fraction) -> tuple[Fraction, Fraction]:
    """Towards its calmest value: 0 if that is nominal, and else the nominal range's middle."""
    noise = loop.system.disturbances[name]
    calm = Fraction(0) if noise.lower <= 0 <= noise.upper else (noise.lower + noise.upper) / 2
    return scaled(_ranges(loop)[name], share, calm)


def _calmer(loop: MissionLoop, names: list[str], share: Fraction) -> MissionLoop:
    ranges = _ranges(loop) | {name: _narrowed(loop, name, share) for name in names}
    if not loop.fine:
        return replace(loop, fault=Box.of(ranges.values()))
    disturbances = {name: Noise("range", *ends) for name, ends in ranges.items()}
    return replace(loop, system=replace(loop.system, disturbances=disturbances))


def _quieter(loop: MissionLoop, share: Fraction) -> MissionLoop:
    return replace(loop, system=Variant(scales={ALL_SENSORS: share}).of(loop.system))


def _sooner(
    loop: MissionLoop, delay: Callable[[Fraction], Graph | None], late: Fraction, share: Fraction
) -> MissionLoop | None:
    plant = delay(late * share)
    return replace(loop, delayed_plant=plant) if plant else None


def _span(loop: MissionLoop, name: str, share: Fraction) -> str:
    return "[{:.6g}, {:.6g}]".format(*map(float, _narrowed(loop, name, share)))


def _percent(share: Fraction) -> str:
    return f"{math.floor(100 * share)}%"


def _seconds(latency_s: Fraction, share: Fraction) -> str:
    return f"{float(latency_s * share):g} s"
