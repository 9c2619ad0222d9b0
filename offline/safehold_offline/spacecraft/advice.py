"""When no guard is found: which figure of the mission's file to change, and to what.

Each value is put into the file's own tables, read as the file would be, and proved.
"""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from decimal import Decimal
from functools import reduce
from operator import getitem
from typing import Any

from safehold_offline.barrier.guard.advice import Advice
from safehold_offline.jobs import Deadline
from safehold_offline.read.mission_head import read_timing
from safehold_offline.read.sources import Source
from safehold_offline.read.spacecraft import read_spacecraft
from safehold_offline.read.spacecraft_file import SpacecraftFile
from safehold_offline.read.toml import validated
from safehold_offline.spacecraft.search import Designed, find_design
from safehold_runtime.errors import InputError

Content = dict[str, Any]  # a mission file, parsed
Place = tuple[str, ...]
Proves = Callable[[Source, Content, Deadline], bool]


def _factors(text: str) -> tuple[Decimal, ...]:
    return tuple(map(Decimal, text.split()))


# Round ones, from the mildest.
_LESS = _factors("0.9 0.8 0.7 0.6 0.5 0.4 0.3 0.25 0.2 0.1 0.05 0.02 0.01")
_MORE = _factors("1.1 1.25 1.5 2 3 4 5 10 20")
_TIMES = "period_s", "sensing_s", "command_s", "max_age_s"
_ERRORS = (
    *("inertia_error", "outside_torque_mNm", "attitude_error_deg", "rate_error_deg_s"),
    *("torque_error_mNm", "speed_error_rad_s", "alignment_error_deg"),
    *("direction_error_deg", "direction_rate_deg_s"),
)
_CAPACITIES = "max_torque_mNm", "max_speed_rad_s"


@dataclass(frozen=True)
class Knob:
    """Figures that are scaled together, each by the factor or by its inverse."""

    places: tuple[Place, ...]
    factors: tuple[Decimal, ...]
    growing: tuple[Place, ...] = ()
    # If so, the mildest factor that proves is found by bisection, and else by trying each.
    monotone: bool = True

    def turned(self, content: Content, factor: Decimal) -> Content:
        changed = deepcopy(content)
        for place in (*self.places, *self.growing):
            table = reduce(getitem, place[:-1], changed)
            scaled = table[place[-1]] * (factor if place in self.places else round(1 / factor, 1))
            table[place[-1]] = scaled
        return changed

    def values(self, content: Content) -> str:
        found = (_at(content, place) for place in (*self.places, *self.growing))
        return ", ".join(f"{Decimal(one).normalize():f}" for one in found)


def knobs(content: Content) -> Iterator[Knob]:
    """One figure at a time. The period's takes the latency along."""
    yield Knob(_places(content, _TIMES), _LESS, monotone=False)
    for key in (*_ERRORS, "momentum_budget_mNms"):
        if places := _places(content, [key]):
            yield Knob(places, _LESS)
    for key in (*_CAPACITIES, "hold_deg"):
        if places := _places(content, [key]):
            yield Knob(places, _MORE, monotone=key != "hold_deg")
    for factors in (_LESS[::2], _MORE[::2]):
        yield Knob(_places(content, ["rate_deg_s"]), factors, monotone=False)
    for place in _places(content, ["angle_deg"]):
        yield Knob((place,), _LESS if "keep_out" in place[:2] else _MORE, monotone=False)


def every_knob(content: Content) -> Knob:
    """For when no one figure is enough."""
    smaller = _places(content, (*_TIMES, *_ERRORS, "momentum_budget_mNms"))
    return Knob(smaller, _LESS, _places(content, _CAPACITIES), monotone=False)


def advise(
    source: Source, content: Content, knob: Knob, proves: Proves, deadline: Deadline
) -> Advice | None:
    def works(factor: Decimal) -> bool:
        try:
            return not deadline.passed and proves(source, knob.turned(content, factor), deadline)
        except InputError:
            return False

    factors = knob.factors
    if not knob.monotone:
        found = next(filter(works, factors), None)
    elif works(found := factors[-1]):
        fails, high = -1, len(factors) - 1
        while high - fails > 1:
            middle = (fails + high) // 2
            fails, high = (fails, middle) if works(factors[middle]) else (middle, high)
        found = factors[high]
    else:
        return None
    if found is None:
        return None
    key = ", ".join(".".join(place) for place in (*knob.places, *knob.growing))
    return Advice(
        "spacecraft", "Hard", key, knob.values(content), knob.values(knob.turned(content, found))
    )


def slew_proves(source: Source, content: Content, deadline: Deadline) -> bool:
    file = validated(source, content, SpacecraftFile)
    read_timing(source.path, file)
    craft = read_spacecraft(source.path, file, content["limits"])
    return isinstance(find_design(craft, deadline, best=False), Designed)


def _places(table: Content, keys: Sequence[str], within: Place = ()) -> tuple[Place, ...]:
    """Where the file gives one of these keys a number other than 0."""
    found: list[Place] = []
    for key, value in table.items():
        if isinstance(value, dict):
            found += _places(value, keys, (*within, key)) if key != "observation" else ()
        elif key in keys and isinstance(value, int | Decimal) and value:
            found.append((*within, key))
    return tuple(found)


def _at(content: Content, place: Place) -> Any:
    return reduce(getitem, place, content)
