"""Friction from a table of steady states, whose rows have no order and so no changepoints."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from safehold_offline.model.obligation import Flags, Reals
from safehold_offline.wheel.analysis import shortest
from safehold_runtime.functions import Floats

LEAST_POINTS = 4
_DEAD_BAND = 0.03  # of the top speed, as for a recording
_MOST_PAIRED = 500
_FAR = 6.0  # standard deviations


@dataclass(frozen=True)
class Fit:
    dry_mNm: float
    viscous_mNm_s_rad: float
    dry_error_mNm: float
    noise_mNm: float
    samples: int


def turning(speed: Floats, friction: Floats, dead_band_rad_s: float | None) -> tuple[Reals, Reals]:
    """|w| and f * sign(w), outside the dead band."""
    size = np.abs(speed, dtype=np.float64)
    if dead_band_rad_s is None:
        dead_band_rad_s = _DEAD_BAND * np.quantile(size, 0.8) if len(size) else 0.0
    keep = size > dead_band_rad_s
    return size[keep], (friction * np.sign(speed))[keep].astype(np.float64)


def fit_line(speed: Reals, friction: Reals) -> tuple[Fit, Flags]:
    """Least squares, and the rows that it uses. Speeds must differ.

    A Theil-Sen line comes first, since a slip of the pen or an unlabelled total does not sway it.
    """
    rows = np.argsort(speed)[np.unique(np.linspace(0, len(speed) - 1, _MOST_PAIRED).astype(int))]
    run, rise = (one[rows, None] - one[rows] for one in (speed, friction))
    rest = friction - np.median(rise[run > 0] / run[run > 0]) * speed
    off = np.abs(rest - np.median(rest))
    kept = off <= max(_FAR * np.median(off) / ndtri(0.75), 0.05 * np.median(np.abs(friction)))
    if kept.sum() < LEAST_POINTS or np.ptp(speed[kept]) == 0:
        kept[:] = True
    x, y = speed[kept], friction[kept]
    viscous = np.mean((x - x.mean()) * y) / np.var(x)
    dry = y.mean() - viscous * x.mean()
    noise = np.sqrt(np.square(y - dry - viscous * x).sum() / (len(x) - 2))
    error = noise * np.sqrt(np.mean(x * x) / (len(x) * np.var(x)))
    with np.errstate(over="ignore"):
        line = shortest(np.float32(dry)), shortest(np.float32(viscous))
    return Fit(*line, float(error), float(noise), len(x)), kept
