"""The largest scale of one noise or disturbance at which a system's claim is still proved."""

import logging
import math
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial

from safehold_offline.barrier.stochastic.cascade import Findings, run_cascade
from safehold_offline.barrier.stochastic.request import Request
from safehold_offline.jobs import Deadline, Workers
from safehold_offline.model.system import System
from safehold_offline.model.variant import Variant
from safehold_offline.model.verdict import Unknown
from safehold_runtime.verdict import Word

_log = logging.getLogger("safehold")

_MAX_SCALE = 1024
_LEAST_SCALE = Fraction(1, 1024)
_PRECISION = 1.03


@dataclass(frozen=True, eq=False)
class Margin:
    name: str
    proved: Fraction | None = None  # the largest scale that was proved
    findings: Findings | None = None  # at that scale
    not_proved: Fraction | None = None  # the least scale above it that was tried
    refuted: Fraction | None = None  # the least scale that was refuted

    def after(self, scale: Fraction, verdict: Word, findings: Findings) -> "Margin":
        if verdict is Word.PROVED:
            return replace(self, proved=scale, findings=findings)
        return replace(
            self, not_proved=scale, refuted=scale if verdict is Word.REFUTED else self.refuted
        )

    def next_scale(self) -> Fraction | None:
        """Once a scale of 1 has been tried."""
        low, high = self.proved, self.not_proved
        if high is None:
            return 4 * low if low and low < _MAX_SCALE else None
        if not low:
            if high > _LEAST_SCALE:
                return high / 4
            return Fraction(0) if low is None and high else None
        return Fraction(f"{math.sqrt(low * high):.3g}") if high > low * _PRECISION else None


def find_margin(
    system: System,
    variant: Variant,
    known: Margin,
    request: Request,
    workers: Workers,
    deadline: Deadline,
    seed: int,
) -> Margin:
    """By bisection. A scale that takes too long counts as not proved."""
    while (scale := known.next_scale()) is not None and deadline.remaining > 1:
        scaled = replace(variant, scales={known.name: scale}).of(system)
        patience = deadline.share(1 / 4)
        job = partial(run_cascade, scaled, request, patience, seed, workers.count)
        (result,) = workers.map([job], deadline.within(patience.remaining * 1.2))
        findings = Findings() if isinstance(result, Unknown) else result
        known = known.after(scale, findings.verdict(scaled), findings)
        _log.info("%s scaled by %g: %s", known.name, scale, findings.verdict(scaled))
    return known
