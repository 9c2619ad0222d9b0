"""Which column holds which channel of a wheel, and the unit that its heading states."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from safehold_offline.read.tables.cells import first_unit
from safehold_offline.read.tables.table import Column
from safehold_offline.read.tables.units import Kind, factor, is_usual
from safehold_runtime.errors import InputError


@dataclass(frozen=True)
class Role:
    name: str
    kind: Kind
    unit_option: str
    words: tuple[str, ...]  # one of which a heading has; the earlier, the surer

    @property
    def option(self) -> str:
        return "--" + self.name.replace(" ", "-")


TIME = Role("time", Kind.TIME, "--time-unit", ("time", "timestamp", "datetime", "utc", "date", "t"))
SPEED = Role("speed", Kind.SPEED, "--speed-unit", ("speed", "speeds", "omega", "rpm"))
FRICTION = Role("friction", Kind.TORQUE, "--torque-unit", ("friction",))
MOTOR = Role("motor torque", Kind.TORQUE, "--torque-unit", ("motor", "torque"))
ROLES = (TIME, SPEED, FRICTION, MOTOR)

_BRACKETED = re.compile(r"(.*?)\s*[\[({]([^\[\](){}]*)[\])}]")
_SCALE = re.compile(r"nano|micro|milli|centi|deci|kilo|mega|k|x?10{2,}|x10|x?1?e\d+")
# Beside a value, Yamcs exports its raw counts and its limit state, and operators its command.
_COMPANIONS = {"raw", "monitoring", "limits", "cmd", "command", "commanded", "setpoint", "target"}


@dataclass(frozen=True)
class Heading:
    words: tuple[str, ...]  # in lower case, the unit's too
    name: tuple[str, ...]  # the words before the unit
    unit: str | None


def _words(text: str) -> tuple[str, ...]:
    """COSMOS runs some together, as in PACKET_TIMESECONDS."""
    text = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z]{2})", " ", text).casefold()
    return tuple(re.findall(r"[^\W_]+|°", re.sub(r"time(?=seconds|formatted)", "time ", text)))


@lru_cache(maxsize=1024)
def heading(text: str) -> Heading:
    words = _words(text[:200])
    if match := _BRACKETED.fullmatch(text[:200]):
        return _with_scale(words, _words(match[1]), match[2].strip())
    for count in (3, 2, 1):
        if len(words) >= count and is_usual(unit := " ".join(words[-count:])):
            return _with_scale(words, words[:-count], unit)
    return Heading(words, words, None)


def _with_scale(words: tuple[str, ...], name: tuple[str, ...], unit: str) -> Heading:
    """A scale before a unit is part of it, so that it is read or refused, but never dropped."""
    if name and is_usual(unit) and _SCALE.fullmatch(name[-1]):
        return Heading(words, name[:-1], f"{name[-1]} {unit}")
    return Heading(words, name, unit or None)


def is_named(text: str, chosen: str) -> bool:
    """In any case, and with or without its unit or its path."""
    wanted = _words(chosen)
    forms = heading(text), heading(text.rpartition("/")[2])
    return bool(wanted) and any(wanted in (one.words, one.name) for one in forms)


def rank(text: str, role: Role) -> tuple[int, ...] | None:
    """Lower for a heading that more surely names this role; None if it does not."""
    found = heading(text)
    if role is not TIME and found.unit and factor(found.unit, Kind.TIME):
        return None
    if role is MOTOR and ("torque" not in found.words or "friction" in found.words):
        return None
    for place, word in enumerate(role.words):
        if found.name == (word,) or (len(word) > 1 and word in found.words):
            late = "received" in found.words or "reception" in found.words
            companion = bool(_COMPANIONS & set(found.words))
            return companion, place, found.name != (word,), late, "formatted" in found.words
    return None


def find(columns: Sequence[Column], role: Role, chosen: str | None) -> Column | None:
    """The one column for a role. Raises if several fit, or if a chosen one is absent."""
    if chosen is not None:
        fits = [one for one in columns if one.name == chosen]
        fits = fits or [one for one in columns if is_named(one.name, chosen)]
        if not fits and chosen.isdecimal() and len(chosen) < 6 and 1 <= int(chosen) <= len(columns):
            fits = [columns[int(chosen) - 1]]
        if not fits:
            raise absent(columns, f"has no column {chosen!r}", f"Check {role.option}.")
    else:
        ranks = {one: found for one in columns if (found := rank(one.name, role)) is not None}
        fits = [one for one, found in ranks.items() if found == min(ranks.values())]
    if len(fits) > 1:
        # Each Grafana panel has the same column names, but its own units and file name.
        fits = [one for one in fits if has_unit_of(one, role.kind)] or fits
        fits = [one for one in fits if rank(one.path.stem, role) is not None] or fits
    if len(fits) > 1:
        remedy = f"Choose one with {role.option}, by its name or its number."
        raise absent(fits, f"has several {role.name} columns", remedy)
    return fits[0] if fits else None


def has_unit_of(column: Column, kind: Kind) -> bool:
    unit = first_unit(column) or heading(column.name).unit
    return unit is not None and factor(unit, kind) is not None


def files_of(columns: Sequence[Column]) -> str:
    return "+".join(dict.fromkeys(str(one.path) for one in columns))


def absent(columns: Sequence[Column], problem: str, remedy: str) -> InputError:
    names = ", ".join(repr(one.name[:40]) for one in columns[:12]) + ", …" * (len(columns) > 12)
    return InputError(files_of(columns), f"{problem} (it has {names})", remedy)
