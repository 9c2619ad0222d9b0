"""A system file's plant over the parts into which a latency cuts the period."""

from fractions import Fraction

import numpy as np

from safehold_offline.model.box import Box
from safehold_offline.model.builder import Builder
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.read.system import SystemFile
from safehold_runtime.errors import InputError
from safehold_runtime.graph import Graph


def delayed_plant(file: SystemFile, period_constant: str | None, late: Fraction) -> Graph | None:
    """The last commands hold for this share of the period. See `MissionLoop.delayed_plant`."""
    if not (late in (0, 1) or file.table.derivative or period_constant):
        return None
    count = len(file.table.controller.outputs) if file.table.controller else 0
    sizes = len(file.states), count, count, len(file.table.disturbance)
    builder, (state, last, command, disturbance) = Builder.with_parts(*sizes)
    for share, held in ((late, last), (1 - late, command)):
        if share:
            part = file.plant(share, period_constant)
            state = builder.embed(part, builder.join([state, held, disturbance]))
    return builder.finish(state)


def require_still_in_no_time(file: SystemFile, constant: str) -> None:
    """Only then do parts of a period make sense."""
    ends, size = Box.of(file.table.state.values()).inner(), len(file.states)
    states = np.random.default_rng(0).uniform(*ends, (16, size))
    plant = file.plant(Fraction(0), constant)
    noises = [law.noise() for law in file.table.disturbance.values()]
    calm = [float(noise.lower + noise.upper) / 2 for noise in noises]
    rest = [1.0] * (plant.inputs - size - len(calm)) + calm
    after = evaluate_ideal(plant, np.hstack((states, np.tile(rest, (16, 1)))))
    if not np.allclose(after, states, rtol=1e-9, atol=0):
        problem = f"moves the state even when {constant} is 0, so a step cannot be parted"
        raise InputError(file.path, problem, "Write the plant as a [derivative].", "next")
