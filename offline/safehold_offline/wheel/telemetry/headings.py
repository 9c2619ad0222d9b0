"""Which column holds which channel of a wheel, and the unit that its heading states."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from safehold_offline.wheel.telemetry.cells import first_unit
from safehold_offline.wheel.telemetry.table import Column
from safehold_offline.wheel.telemetry.units import PER_MINUTE, Kind, factor, is_usual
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
SPEED = Role("speed", Kind.SPEED, "--speed-unit", ("speed", "speeds", "omega", "rpm", "rpms"))
FRICTION = Role("friction", Kind.TORQUE, "--torque-unit", ("friction",))
MOTOR = Role("motor torque", Kind.TORQUE, "--torque-unit", ("motor", "torque"))
CURRENT = Role("motor current", Kind.CURRENT, "--current-unit", ("current", "curr", "iq", "amps"))
ROLES = (TIME, SPEED, FRICTION, MOTOR, CURRENT)

_BRACKETED = re.compile(r"(.*?)\s*[\[({]([^\[\](){}]*)[\])}]")
_ENDS_PER_MINUTE = re.compile(rf"(.*?)[\s_,:/]+({PER_MINUTE})")
_SCALE = re.compile(r"nano|micro|milli|centi|deci|kilo|mega|k|x?10{2,}|x10|x?1?e\d+")
_WORD = re.compile(r"[^\W_]+|°")
_PUNCTUATION = r"\s_.,:;=+·⋅*/|'\"\[\](){}\-\u2013\u2014"
# What is neither part of a word nor plain punctuation, such as the ? that a lost µ leaves.
STRANGE = re.compile(rf"[^\w°{_PUNCTUATION}]")
# At the end of a name, these may be its unit's prefix or scale.
_MAY_BE_PREFIX = re.compile(
    rf"""(?:
        {STRANGE.pattern}
        | (?<![^\W_]) (?: \w?[\u00b5\u03bc\U0001d707] | mu | [\u00a1-\u024f]{{1,3}} )  # µ, garbled
        | &\#?\w+;  # escaped, for HTML
        | (?: 10 (?: (?:\^|\*\*) [({{]? | (?=[-\u2212⁻²³⁴-⁹]) ) | (?<![^\W_x]) 1(?:\.0)?[eE] )
          [-+\u2212⁻]? [\d²³⁴-⁹]+
        | (?<!\d) 0[.,]0*1
    ) [{_PUNCTUATION}]*$""",
    re.VERBOSE,
)
# Beside a value, Yamcs exports its raw counts and its limit state, and operators its command.
_COMPANIONS = {"raw", "monitoring", "limits", "cmd", "command", "commanded", "setpoint", "target"}
_OF_THE_MOTOR = {*CURRENT.words, "torque", "q", "measured", "actual"}


@dataclass(frozen=True)
class Heading:
    words: tuple[str, ...]  # in lower case, the unit's too
    name: tuple[str, ...]  # the words before the unit
    unit: str | None


def _spaced(text: str) -> str:
    """COSMOS runs some words together, as in PACKET_TIMESECONDS."""
    return re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z]{2})|(?i:(?<=time)(?=seconds|formatted))", " ", text)


def _words(text: str) -> tuple[str, ...]:
    return tuple(word.casefold() for word in _WORD.findall(_spaced(text)))


@lru_cache(maxsize=1024)
def heading(text: str) -> Heading:
    """What may belong to the unit stays with it as written, so that it is read or refused."""
    text = _spaced(text[:200])
    words, starts = _words(text), [word.start() for word in _WORD.finditer(text)]
    if match := _BRACKETED.fullmatch(text) or _ENDS_PER_MINUTE.fullmatch(text):
        unit = match[2].strip()
        if _is_unit(unit, words) and (prefix := _MAY_BE_PREFIX.search(match[1])):
            return Heading(words, _words(text[: prefix.start()]), text[prefix.start() :])
        return _with_scale(words, _words(match[1]), unit)
    for count in (3, 2, 1):
        if len(words) >= count and _is_unit(unit := " ".join(words[-count:]), words):
            if (start := _unclear_from(text, starts[-count])) is not None:
                return Heading(words, _words(text[:start]), text[start:])
            if words[-count - 1 : -count] in (("m",), ("u",)):
                return Heading(words, words[: -count - 1], f"{words[-count - 1]} {unit}")
            # In lower case, pint would take the ampere for a year.
            return _with_scale(words, words[:-count], "A" if unit == "a" else unit)
    if len(words) > 1 and is_usual(re.sub(r"^[^ -~]+", "", words[-1])):
        return Heading(words, words[:-1], text[starts[-1] :])
    return Heading(words, words, None)


def _is_unit(unit: str, words: tuple[str, ...]) -> bool:
    """A lone A names a wheel, unless the heading is that of a current."""
    if unit in ("a", "A"):
        return bool({*CURRENT.words, "i"} & set(words)) or words[-2:] == ("motor", "a")
    return is_usual(unit)


def _unclear_from(text: str, start: int) -> int | None:
    """Where a heading's unit begins, if it has more to it than the words from `start` on."""
    name, unit = text[:start], text[start:]
    if prefix := _MAY_BE_PREFIX.search(name):
        return prefix.start()
    # Tools that make identifiers write _ for µ, as they do for a space and for each bracket.
    spare = name.endswith("___" if unit.endswith("_") else "__")
    if spare and _words(unit) in (("nm",), ("n", "m"), ("s",), ("a",)):
        return start - 1
    return start if STRANGE.search(unit.replace("^", "")) else None


def _with_scale(words: tuple[str, ...], name: tuple[str, ...], unit: str) -> Heading:
    """A scale before a unit is part of it, so that it is read or refused, but never dropped."""
    if name and _is_unit(unit, words) and _SCALE.fullmatch(name[-1]):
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
    if role is CURRENT and not set(found.name) <= _OF_THE_MOTOR and "motor" not in found.name:
        return None  # a supply's current is not in proportion to the torque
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


def is_current(column: Column) -> bool:
    """By its unit if it has one, or else by its name, as "torque current" is."""
    found = heading(column.name)
    if unit := first_unit(column) or found.unit:
        if factor(unit, Kind.CURRENT):
            return True
        if factor(unit, Kind.TORQUE):
            return False
    telling = [word for word in found.words if word in (*CURRENT.words, "torque", "friction")]
    return bool(telling) and telling[-1] in CURRENT.words


def files_of(columns: Sequence[Column]) -> str:
    return "+".join(dict.fromkeys(str(one.path) for one in columns))


def absent(columns: Sequence[Column], problem: str, remedy: str) -> InputError:
    names = ", ".join(repr(one.name[:40]) for one in columns[:12]) + ", …" * (len(columns) > 12)
    return InputError(files_of(columns), f"{problem} (it has {names})", remedy)
