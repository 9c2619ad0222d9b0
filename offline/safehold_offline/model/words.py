"""Points and ranges in words."""

from collections.abc import Iterable
from typing import SupportsFloat

from safehold_offline.model.box import Box
from safehold_runtime.signals import Signal


def point_in_words(names: Iterable[str], values: Iterable[SupportsFloat], digits: int = 4) -> str:
    """Such as "angle = 0.1, rate = 0". Names past the last value are left out."""
    return ", ".join(f"{n} = {float(x):.{digits}g}" for n, x in zip(names, values, strict=False))


def ranges_in_words(signals: Iterable[Signal], *boxes: Box) -> str:
    """Such as "angle ±0.1 rad, rate 0 to 1". Of two boxes, the first is Hard's."""

    def one(signal: Signal, low: float, high: float) -> str:
        span = f"±{high:g}" if low == -high else f"{low:g} to {high:g}"
        return f"{signal.name} {span} {signal.unit}".rstrip()

    named = list(signals)
    worst, *usual = dict.fromkeys(
        ", ".join(one(x, *map(float, ends)) for x, ends in zip(named, box.ranges, strict=True))
        for box in boxes
    )
    return f"{worst} for Hard; {usual[0]} for Fine and for probabilities" if usual else worst
