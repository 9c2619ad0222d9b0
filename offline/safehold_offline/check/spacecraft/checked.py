"""A slew guard's design, checked: its graph built, its allowances derived and its tube closed."""

from collections.abc import Iterable
from fractions import Fraction
from functools import lru_cache

import numpy as np

from safehold_offline.check.spacecraft.allowances import SlewAllowances
from safehold_offline.check.spacecraft.design import Inequality, SlewDesign, decode
from safehold_offline.check.spacecraft.geometry import geometry_of
from safehold_offline.check.spacecraft.guard import slew_shield
from safehold_offline.check.spacecraft.response import response
from safehold_offline.check.spacecraft.rounding import Rounding
from safehold_offline.check.spacecraft.tube import Tube
from safehold_offline.model.spacecraft import Spacecraft
from safehold_offline.model.verdict import Mismatched, NotShown
from safehold_runtime.functions import clip
from safehold_runtime.shield import Shield


@lru_cache(maxsize=4)
def checked_tube(craft: Spacecraft, encoded: bytes) -> tuple[Tube, Shield]:
    """Raises Rejected unless the graph is finite at any input, and the tube closes."""
    design = decode(SlewDesign, encoded)
    if len(design.cones) != len(craft.cones):
        raise Mismatched("the design is for other cones")
    shield, built = slew_shield(craft, design)
    rounding = Rounding(built)
    rounding.require_finite()
    answers = response(craft.period, craft.latency, design.kp, design.kd, int(design.horizon))
    tube = Tube(
        craft, geometry_of(craft), design, SlewAllowances.of(rounding, craft, design), answers
    )
    require(tube.tube())
    return tube, shield


def require(inequalities: Iterable[Inequality]) -> str:
    for name, less, more in inequalities:
        if not isinstance(less, Fraction | int) or not isinstance(more, Fraction | int):
            raise TypeError(f"the obligation {name} is not exact")
        if not less < more:
            raise NotShown(f"{name} fails: {float(less):.6g} is not below {float(more):.6g}")
    return "exact"


def arms_at(shield: Shield, wheels: int, sample: bytes) -> bool:
    """In the second period, as the first has no command on its way."""
    states, values = np.frombuffer(sample, "<f4"), np.zeros(shield.graph.size, np.float32)
    for continues in (0, 1):
        own = np.zeros(shield.remembered(wheels) - len(shield.carried))
        inputs = np.hstack((values[list(shield.carried)], own, states, [0] * wheels, [1] * wheels))
        inputs = np.hstack((inputs, continues, [0] * 4)).astype(np.float32)
        values = shield.graph.evaluate(clip(inputs, shield.ranges.lower, shield.ranges.upper))
    tests = [position for position, _ in shield.alarms] + [
        *(shield.drive.tests[:1] if shield.drive else ())
    ]
    return not states[4:7].any() and bool((values[tests] <= 0).all())
