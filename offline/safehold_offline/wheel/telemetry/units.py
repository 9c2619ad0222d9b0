"""Units as operators spell them, turned into factors to s, rad/s, mNm and kg m²."""

import math
import re
from enum import Enum
from functools import cache
from typing import Any

from safehold_runtime.errors import InputError


class Kind(Enum):
    """What a quantity is, the unit that safehold works in, and units to suggest."""

    TIME = "a time", "second", "s or ms"
    SPEED = "an angular speed", "radian/second", "rpm, rad/s or deg/s"
    TORQUE = "a torque", "millinewton*meter", "mNm or Nm"
    ACCELERATION = "an angular acceleration", "radian/second**2", "rad/s^2 or rpm/s"
    VISCOUS = "viscous friction", "millinewton*meter*second/radian", "mNm s/rad or mNm/rpm"
    INERTIA = "a moment of inertia", "kilogram*meter**2", "kg m^2 or g cm^2"
    CURRENT = "a current", "ampere", "A or mA"
    TORQUE_CONSTANT = "a torque constant", "millinewton*meter/ampere", "mNm/A or Nm/A"

    def __init__(self, noun: str, unit: str, examples: str) -> None:
        self.noun, self.unit, self.examples = noun, unit, examples


# Without case or punctuation, which exports change freely. pint alone would take Nm for a count
# of yarn, and knows no RPM.
_SPELLINGS = {
    spelling: unit
    for unit, spellings in {
        "second": "s sec secs second seconds",
        "millisecond": "ms msec millis milliseconds",
        "microsecond": "us μs usec micros microseconds",
        "nanosecond": "ns nanos nanoseconds",
        "minute": "min mins minute minutes",
        "hour": "h hr hour hours",
        "day": "day days",
        "radian/second": "rads radsec radps radpers radpersec radianspersecond",
        "milliradian/second": "mrads mradsec millirads",
        "degree/second": "degs degsec degps dps degpers degpersec °s degreespersecond",
        "revolution/minute": "rpm revmin rmin revpermin umin trmin",
        "kilorevolution/minute": "krpm kilorpm",
        "revolution/second": "rps revs revsec",
        "revolution/minute/second": "rpms",
        "radian/second**2": "rads2 rads²",
        "newton*meter": "nm",
        "millinewton*meter": "mnm nmm millinm",
        "newton*centimeter": "ncm",
        "micronewton*meter": "unm μnm micronm",
        "millinewton*meter*second/radian": "mnmsrad",
        "newton*meter*second/radian": "nmsrad",
        "millinewton*meter*minute/revolution": "mnmrpm",
        "newton*meter*minute/revolution": "nmrpm",
        "force_ounce*inch": "ozin inoz",
        "kilogram*meter**2": "kgm2 kgm²",
        "kilogram*millimeter**2": "kgmm2 kgmm²",
        "gram*centimeter**2": "gcm2 gcm²",
        # A lone A is not here, since in a heading it may as well name a wheel.
        "ampere": "amp amps ampere amperes",
        "milliampere": "ma milliamp milliamps",
        "microampere": "ua μa",
    }.items()
    for spelling in spellings.split()
}
# Data sheets count turns in this way. Unlike Hz, it is never used of radians.
PER_MINUTE = r"(?i:min(?:\^|\*\*)?[({]?[-\u2212⁻][1¹][)}]?|1 ?/ ?min)"
_PER_CURRENT = re.compile(r"(.+?)(?: ?/ ?| per )(\w+)|(.+)[ ·*](\w+)(?:\^-1|⁻¹)")
# Names and small powers only, since pint would work out any arithmetic.
_PRODUCT = re.compile(r"(?:[^\W\d]+(?:(?:\^|\*\*)-?\d)?(?:[ */·]+|$)){1,5}")
_QUANTITY = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(.*?)\s*", re.DOTALL)


def is_usual(unit: str) -> bool:
    """Whether this is surely a unit, even as the last words of a name."""
    return _spelled(unit) is not None


def _spelled(unit: str) -> str | None:
    # Only punctuation tells RPMs from rpm/s.
    if unit.strip().casefold() == "rpms" or re.fullmatch(PER_MINUTE, unit.strip()):
        return "revolution/minute"
    key = re.sub(r"[\s_.·⋅*^/-]", "", unit.casefold())
    if re.match(r"\s*[_.·⋅*^/-]", unit):
        return None  # it may stand for a prefix that an earlier tool could not write
    found = _SPELLINGS.get(key)
    if found and "/" in unit and "/" not in found:
        return None  # m/s is no time, and N/m no torque
    return found


@cache
def _registry() -> Any:
    import pint  # slow to load, and not needed for a file in safehold's own units

    return pint.UnitRegistry()


@cache
def factor(unit: str, kind: Kind) -> float | None:
    """What turns this unit into safehold's own. None if it is no unit of that kind."""
    if kind is Kind.TORQUE_CONSTANT:
        return _per_current(unit)
    expression = _spelled(unit) or unit.strip()
    if kind is Kind.CURRENT and expression in ("A", "a"):
        return 1.0
    if any(expression == one.unit for one in Kind):
        return 1.0 if expression == kind.unit else None
    return _ratio(expression, kind.unit)


def ratio(unit: str, wanted: str) -> float | None:
    """What turns one unit into another, of any kind. None if they are not of one kind."""
    one, other = (_spelled(text) or text.strip().replace("°", "deg") for text in (unit, wanted))
    if one == other:
        return 1.0
    return _ratio(one, other) if _is_plain(other) else None


def _is_plain(expression: str) -> bool:
    return len(expression) <= 40 and bool(_PRODUCT.fullmatch(expression))


def _ratio(expression: str, wanted: str) -> float | None:
    if not _is_plain(expression):
        return None
    from pint import PintError

    try:
        size, root = _registry().get_root_units(_registry().parse_units(expression))
        own_size, own_root = _registry().get_root_units(_registry().parse_units(wanted))
    except (PintError, ValueError, TypeError, AssertionError):
        return None
    # Root units keep the radian, so Hz, which may count turns or radians, is no speed.
    return float(size / own_size) if root == own_root else None


def _per_current(unit: str) -> float | None:
    if not (match := _PER_CURRENT.fullmatch(unit.strip())):
        return None
    torque = factor(match[1] or match[3], Kind.TORQUE)
    current = factor(match[2] or match[4], Kind.CURRENT)
    return torque / current if torque and current else None


def quantity(text: str, kind: Kind, option: str) -> float:
    """An option's positive value, such as "80 rpm", in safehold's own unit."""
    remedy = f"Give a number and a unit such as {kind.examples}."
    match = _QUANTITY.fullmatch(text)
    if not match:
        raise InputError(option, f"{text!r} does not begin with a number", remedy)
    if not match[2]:
        raise InputError(option, f"{text!r} has no unit", remedy)
    if (size := factor(match[2], kind)) is None:
        raise InputError(option, f"{match[2]!r} is not a unit of {kind.noun}", remedy)
    if not 0 < (value := float(match[1]) * size) < math.inf:
        raise InputError(option, f"{text!r} is not a positive, finite amount", remedy)
    return value
