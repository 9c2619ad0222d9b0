"""A statistical bound on the probability of no failure, from every start. It is never a proof.

Each run fixes the noise, and carries a whole box of starts. It counts only if all of them pass, so
the worst start passes at least as many runs as its box does, however the boxes were chosen.
"""

import hashlib
import math
from collections.abc import Sequence
from fractions import Fraction
from statistics import NormalDist

import numpy as np

from safehold_offline.check.reach.carrier import Carrier, Job
from safehold_offline.check.reach.carry import PASSED
from safehold_offline.check.reach.rule import parts
from safehold_offline.model.certificates import Effort, Sampled
from safehold_offline.model.obligation import Flags, Reals
from safehold_offline.model.system import System
from safehold_offline.model.verdict import Damaged, TooLarge

# A search may stop at any of these, so each gets an equal share of the risk.
RUNS = tuple(1250 << n for n in range(10))
USUAL_CONFIDENCE = 1 - Fraction(1, 10**9)
_CELLS = 1 << 32
_NUMBERS_AT_ONCE = 1 << 21


def check_sampled(system: System, sampled: Sampled, threads: int = 1) -> Fraction:
    if sampled.runs not in RUNS:
        raise Damaged("a statistical certificate's number of runs is not one that is allowed")
    carrier = Carrier(system, threads)
    counts = (passes(carrier, *part, range(sampled.runs)).sum() for part in parts(system, sampled))
    return likely_bound(system, int(min(counts)), sampled.runs)


def likely_bound(system: System, passed: int, runs: int) -> Fraction:
    risk = 1 - (system.confidence or USUAL_CONFIDENCE)
    return clopper_pearson(passed, runs, risk / len(RUNS))


def passes(carrier: Carrier, start: Reals, effort: Effort, runs: Sequence[int]) -> Flags:
    system, found = carrier.system, []
    batch = _NUMBERS_AT_ONCE // ((carrier.horizon + 1) * len(system.noises))
    if not batch:
        raise TooLarge(f"a run of a statistical bound has at most {_NUMBERS_AT_ONCE:,} draws")
    for first in range(0, len(runs), batch):
        drawn = draws(system, carrier.horizon + 1, runs[first : first + batch])
        outcomes = carrier.each([Job(start, effort, one) for one in drawn])
        found += [outcome.code == PASSED for outcome in outcomes]
    return np.array(found, np.bool_)


def draws(system: System, steps: int, runs: Sequence[int]) -> Reals:
    """By run, step, end and noise: one of 2**32 equally likely cells, or all of a `range`."""
    shape = len(runs), steps, 1, len(system.noises)
    streams = (hashlib.shake_256(b"%b run %d" % (system.sha256, run)) for run in runs)
    bits = b"".join(stream.digest(4 * steps * shape[-1]) for stream in streams)
    ends = np.array([[0.0], [1.0]])
    quantiles = (np.frombuffer(bits, "<u4").reshape(shape) + ends) / _CELLS
    for j, noise in enumerate(system.noises):
        standard = 2 * quantiles[..., j] - 1
        if noise.law == "range":
            standard = np.array([-1.0, 1.0])
        elif noise.law == "triangular":
            standard = np.sign(standard) * (1 - np.sqrt(1 - np.abs(standard)))
        elif not noise.bounded:
            standard = _normal_quantile(quantiles[..., j])
        middle = float(noise.upper + noise.lower) / 2
        radius = float(noise.upper - noise.lower) / 2
        pad = 1e-13 * (abs(middle) + radius * (1 + np.abs(standard)))
        with np.errstate(invalid="ignore"):  # an outermost normal cell, with which no run passes
            quantiles[..., j] = middle + radius * standard + pad * (-1, 1)
    return np.asarray(quantiles)


def _normal_quantile(quantiles: Reals) -> Reals:
    """Wichura's AS 241, which is right to about 1e-16 of itself."""
    inside = (quantiles > 0) & (quantiles < 1)
    found = np.frompyfunc(NormalDist().inv_cdf, 1, 1)(np.where(inside, quantiles, 0.5))
    return np.where(inside, np.asarray(found, np.float64), np.nan)


def clopper_pearson(passed: int, runs: int, risk: Fraction) -> Fraction:
    """A probability at or below which so many runs, or more, pass with at most this chance."""
    failures = np.arange(runs - passed + 1)
    ways = math.lgamma(runs + 1) - np.array(
        [math.lgamma(n + 1) + math.lgamma(runs - n + 1) for n in failures.tolist()]
    )
    # The logarithms are below 1e8, so they err by far less than this margin.
    allowed = math.log(risk.numerator) - math.log(risk.denominator) - 1e-4
    low, high = 0.0, 1.0
    for _ in range(40):
        p = (low + high) / 2
        logs = ways + (runs - failures) * math.log(p) + failures * math.log1p(-p)
        chance = logs.max() + math.log(np.exp(logs - logs.max()).sum())
        low, high = (p, high) if chance < allowed else (low, p)
    return Fraction(low)
