"""Says at which step, and in which state, a set grew too large to pass."""

from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.random import Generator

from safehold_offline.check.reach.carrier import Carrier, Job
from safehold_offline.check.reach.carry import ASTRAY, HALTED, NO_TUBE, OUTSIDE, PASSED, UNSAFE
from safehold_offline.check.reach.rule import any_noise
from safehold_offline.jobs import Deadline
from safehold_offline.model.system import System
from safehold_offline.model.words import point_in_words
from safehold_offline.reach.moves import halting
from safehold_offline.reach.search import Stalled
from safehold_offline.reach.simulation import Runs

_RUNS = 128
_LOOSE = 2  # times as wide as the simulated runs spread
_NOTICEABLE = 0.05  # of the greatest excess


@dataclass(frozen=True)
class Growth:
    step: int
    state: str
    text: str  # a clause, and then sentences
    advice: str
    stalled: Stalled


def growth_of(
    system: System, stalled: Stalled, deadline: Deadline, rng: Generator
) -> Growth | None:
    """None if there was no time to tell."""
    carrier, size = Carrier(system), len(system.states)
    job = Job(stalled.start, stalled.effort, any_noise(system))
    with halting(carrier, deadline):
        (end,), (whole,) = carrier.each([job]), carrier.each([job], whole=True)
    if end.code in (PASSED, HALTED) or not len(whole.seen):
        return None
    samples = whole.seen[:: 2 * stalled.effort.substeps if system.exact else 1][: end.step + 1]
    widths, runs, spreads = (samples[:, 1] - samples[:, 0])[:, :size], Runs(system), []
    states = runs.states(*runs.random(stalled.start, _RUNS, rng))
    for one in islice(states, 0, len(widths) * runs.instants, runs.instants):
        spreads.append(np.nan_to_num(np.ptp(one, axis=0)))
        if deadline.passed:
            break
    widths, (lower, upper) = widths[: len(spreads)], system.domain.inner()
    excess = (widths - _LOOSE * np.array(spreads)) / (upper - lower)
    if excess.max() > 1e-6:
        step = int((excess.max(axis=1) >= _NOTICEABLE * min(excess.max(), 1)).argmax())
        state = int(excess[step].argmax())
        how = f"It outgrew the simulated runs at step {step}, in {system.states[state]}: "
        how += f"{widths[step, state]:.3g} wide, against {spreads[step][state]:.3g}."
    elif end.code not in (OUTSIDE, UNSAFE, ASTRAY):
        step, state = len(widths) - 1, int((widths[-1] / (upper - lower)).argmax())
        how = (
            f"Until then it was close to the simulated runs, and widest in {system.states[state]}."
        )
    else:
        step, state = len(widths) - 1, int(((widths[-1] - widths[0]) / (upper - lower)).argmax())
        how = f"It grew most in {system.states[state]}, to {widths[step, state]:.3g} wide at step "
        how += f"{step}. Simulated runs spread about as far, so the claim may have no margin."
    low, high = end.seen[-1, :, :size] if len(end.seen) else (lower, upper)
    nearest = system.states[(np.maximum(lower - low, high - upper) / (upper - lower)).argmax()]
    doubt = {
        OUTSIDE: f"may leave the domain of {nearest}",
        UNSAFE: "may be unsafe",
        ASTRAY: "may miss the goal",
        NO_TUBE: "cannot be enclosed between samples",
    }.get(end.code, "may meet a division by zero, a negative root or an overflow")
    where = point_in_words(system.states, stalled.start.mean(axis=0))
    origin = f"the single start {where}" if stalled.hopeless else f"the starts near {where}"
    text = f"the set that is reachable from {origin} {doubt} at step {end.step}. {how}"
    remedies = ["a longer --timeout", "a smaller initial set"] * (not stalled.hopeless)
    remedies += ["less noise"] * any(noise.lower < noise.upper for noise in system.noises)
    remedies += {
        OUTSIDE: [f"a wider range for {nearest} in [state]"],
        UNSAFE: ["more room to the unsafe set"],
        ASTRAY: ["a wider or later goal"],
    }.get(end.code, ["expressions that are defined all around the runs"])
    advice = f"Try {', '.join(remedies[:-1])}{' or ' * (len(remedies) > 1)}{remedies[-1]}"
    return Growth(step, system.states[state], text.removesuffix("."), advice, stalled)
