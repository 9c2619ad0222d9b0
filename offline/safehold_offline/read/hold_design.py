"""A hold's design, which its evidence keeps as one more input."""

import json
from dataclasses import asdict
from fractions import Fraction
from typing import Any

import numpy as np

from safehold_offline.model.hold import Envelope, HoldDesign
from safehold_offline.model.spacecraft import Spacecraft
from safehold_offline.read.sources import Source
from safehold_runtime.errors import InputError

_SMALLEST, _LARGEST = 1e-15, 1e12


def design_name(mission: Source) -> str:
    return f"{mission.name}.derived.json"


def encode_design(design: HoldDesign) -> bytes:
    return json.dumps(asdict(design), default=float).encode()


def stored_design(mission: Source, craft: Spacecraft) -> HoldDesign | None:
    """Never from a user's folder: before a search, there is none."""
    if (data := mission.kept.get(design_name(mission))) is None:
        return None
    try:
        return decode_design(data, craft)
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
        problem = f"is no design for this spacecraft ({error})"
        raise InputError(design_name(mission), problem, "Certify the mission again.") from error


def decode_design(data: bytes, craft: Spacecraft) -> HoldDesign:
    """Each number becomes a float32."""
    given, wheels = json.loads(data), len(craft.wheels)

    def envelope(table: Any) -> Envelope:
        return Envelope(*(_sizes(table[key], 3) for key in ("angle", "rate", "push", "slip")))

    by_axis = "initial_angle", "initial_rate", "network_limit", "fallback_limit", "slew_angle"
    return HoldDesign(
        **{x: _sizes(given[x]) for x in ("budget", "momentum", "angle_noise", "rate_noise")},
        **{x: _sizes(given[x], 3) for x in by_axis},
        hard=envelope(given["hard"]),
        fine=envelope(given["fine"]) if craft.fine else None,
        gains=_numbers(given["gains"], (3, 3)),
        shares=_numbers(given["shares"], (wheels, 3)),
        null_shares=_numbers(given["null_shares"], (wheels, wheels - 3)),
        null_gains=_numbers(given["null_gains"], (wheels - 3, wheels)),
        null_limits=_sizes(given["null_limits"], wheels - 3),
    )


def _sizes(given: Any, *shape: int) -> Any:
    return _numbers(given, shape, _SMALLEST)


def _numbers(given: Any, shape: tuple[int, ...], least: float = -_LARGEST) -> Any:
    if not shape:
        if not least <= given <= _LARGEST:
            raise ValueError(f"{given} is not from {least:g} to {_LARGEST:g}")
        return Fraction(float(np.float32(given)))
    if len(given) != shape[0]:
        raise ValueError(f"a list has {len(given)} values where {shape[0]} belong")
    return tuple(_numbers(one, shape[1:], least) for one in given)
