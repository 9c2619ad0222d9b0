"""Chooses the sensor watch's numbers: the tightest that raise no false alarm."""

from dataclasses import replace
from typing import Any

from safehold_offline.check.spacecraft.design import WatchDesign
from safehold_offline.check.spacecraft.watch import WatchBounds
from safehold_offline.spacecraft.floats import least_values


def tightest_watch(bounds: WatchBounds) -> WatchDesign:
    """The bounds are in floats. Of their design, only `slow` is kept."""
    floats: Any = bounds
    geometry = floats.geometry
    # Each filter forgets about as fast as its drift builds up to its noise.
    pull = min(0.5, floats.step / (2 * floats.noise))
    leak = floats.unexplained / (8 * geometry.most_inertia * geometry.rate_error)
    design = replace(floats.design, pull=pull, leak=min(0.5, max(leak, 1e-3)))
    least = least_values(replace(bounds, design=design).inequalities())
    chosen: dict[str, Any] = {
        x: least[f"watch-{x}"] for x in ("tolerance", "growth", "drift", "impulse")
    }
    return replace(design, **chosen)  # type: ignore[no-any-return]
