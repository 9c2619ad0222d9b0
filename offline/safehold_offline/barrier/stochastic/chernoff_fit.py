"""Fits a Chernoff certificate to sampled states, by Levenberg-Marquardt on a penalty.

The samples carry the checker's own relaxation of the step, so that the fit pays for its losses
where they arise, and needs a margin only for the size of the checker's boxes.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from safehold_offline.check.stochastic.chernoff_step import (
    NORMAL,
    RANGE,
    TRIANGULAR,
    Laws,
    Motion,
    Step,
    gain,
    log_mean,
)
from safehold_offline.check.stochastic.effort_table import strides_of
from safehold_offline.check.stochastic.table_lines import interpolate
from safehold_offline.model.barrier import Frame
from safehold_offline.model.chernoff import Whole
from safehold_offline.model.compiled import inlined, kernel
from safehold_offline.model.obligation import Reals

# A state that fails the condition can also be put outside the set, where log U is above _RIM.
_RIM, _ESCAPE = 0.03, 1.0
_FAILED_WEIGHT = 0.3
_FLATNESS = 2e-5  # a steep term makes for small boxes, and for holes that samples miss
# The last parameters: the logarithms of b and of U at the start, and the horizon times a + b - 1.
_LOG_B, _LOG_START, _GROWTH = range(-3, 0)


class Samples(NamedTuple):
    """States, each with the step as the checker would relax it on a box of no size."""

    states: Reals
    motion: Motion  # whose gains lack the states', and whose efforts lack their slopes

    def some(self, which: np.typing.NDArray[np.intp | np.bool_]) -> "Samples":
        return Samples(self.states[which], Motion(*(x[which] for x in self.motion)))

    def joined(self, other: "Samples") -> "Samples":
        pairs = zip(self.motion, other.motion, strict=True)
        return Samples(np.vstack((self.states, other.states)), Motion(*map(np.concatenate, pairs)))


class Sampler:
    def __init__(self, step: Step) -> None:
        self.step = step
        self._enclosing = step.in_frame(Frame(np.eye(step.size), np.zeros(step.size)))

    def at(self, states: Reals) -> Samples:
        step, states = self.step, np.ascontiguousarray(states)
        centre, gains, error = step.lines(self._enclosing, states, states)
        efforts = np.empty((len(step.tables), len(states), 2 * len(step.how.tilts)))
        for table, values in zip(step.tables, efforts, strict=True):
            grid = table.grid
            positions = np.clip(states @ grid.matrix.T - grid.first, 0, grid.counts - 1e-9)
            _interpolate_all(table.logarithms, strides_of(grid.counts + 1), positions, values)
        shape = len(states), len(step.tables), 2, len(step.how.tilts), 1
        by_state = efforts.transpose(1, 0, 2).reshape(shape).copy()
        return Samples(states, Motion(centre, gains[..., step.size :].copy(), error, by_state))


@dataclass(eq=False)
class Fit:
    """The parameters are the terms, in the coordinates z of `axes @ z + centre`, and three more."""

    axes: Reals
    centre: Reals
    corners: Reals  # of the initial set
    horizon: int
    parameters: Reals
    margin: float = 0.05  # in log E U(next)
    enough: float = 0.0  # a risk below which there is little to gain
    damping: float = 1.0

    def terms(self, parameters: Reals | None = None) -> tuple[Reals, Reals]:
        """Slopes and offsets, for states."""
        rows = (self.parameters if parameters is None else parameters)[:_LOG_B]
        rows = rows.reshape(-1, len(self.centre) + 1)
        slopes = np.ascontiguousarray(np.linalg.solve(self.axes.T, rows[:, :-1].T).T)
        return slopes, rows[:, -1] - slopes @ self.centre

    def constants(self, parameters: Reals | None = None) -> tuple[float, float]:
        given = self.parameters if parameters is None else parameters
        b = math.exp(given[_LOG_B])
        return 1 - b + given[_GROWTH] / self.horizon, b

    def log_u(self, states: Reals, parameters: Reals | None = None) -> tuple[Reals, Reals]:
        """And each term's share of U."""
        slopes, offsets = self.terms(parameters)
        return _log_sum(states @ slopes.T + offsets)

    def risk(self, parameters: Reals | None = None) -> float:
        """The rule's bound on the probability of failure, but that it goes on rising past 1."""
        given = self.parameters if parameters is None else parameters
        (a, b), start = self.constants(given), math.exp(given[_LOG_START])
        exponent = self.horizon * math.log(a) or 1e-12
        steps = math.expm1(exponent) / math.expm1(exponent / self.horizon)
        return math.exp(exponent) * start + steps * b + max(b * self.horizon - 1, 0) ** 2

    def violations(self, laws: Laws, samples: Samples, parameters: Reals | None = None) -> Reals:
        """Above 0 where a state needs a change."""
        return self._drift(laws, samples, parameters, False)[0]

    def log_means(self, laws: Laws, samples: Samples) -> Reals:
        """Of U a step later."""
        return self._later(laws, samples, None, False)[0]

    def failed_violations(self, failed: Reals, parameters: Reals | None = None) -> Reals:
        return _FAILED_WEIGHT * (_RIM - self.log_u(failed, parameters)[0])

    def improve(
        self, laws: Laws, samples: Samples, failed: Reals, greed: float, steps: int
    ) -> None:
        """Lower `greed * log risk` plus half the sum of squared violations."""

        def residuals(parameters: Reals) -> tuple[float, list[Reals]]:
            parts = [
                self.violations(laws, samples, parameters),
                self.failed_violations(failed, parameters),
                self.log_u(self.corners, parameters)[0] - parameters[_LOG_START],
            ]
            penalty = sum(float((part.clip(min=0) ** 2).sum()) for part in parts) / 2
            return penalty + greed * self._objective(parameters), parts

        merit, parts = residuals(self.parameters)
        for _ in range(steps):
            drifting, low, high = (part > 0 for part in parts)
            at_start = self._of_log_u(self.corners[high])
            at_start[:, _LOG_START] = -1
            jacobian = np.vstack((
                self._drift(laws, samples.some(drifting), None, True)[1],
                -_FAILED_WEIGHT * self._of_log_u(failed[low]),
                at_start,
            ))  # fmt: skip
            gradient = jacobian.T @ np.concatenate([part[part > 0] for part in parts])
            for k, nudge in enumerate(1e-6 * np.eye(len(gradient))[_LOG_B:], _LOG_B):
                rise = self._objective(self.parameters + nudge) - self._objective(self.parameters)
                gradient[k] += greed * rise / 1e-6
            gradient[:_LOG_B] += greed * _FLATNESS * self._slopes(self.parameters).ravel()
            curvature = jacobian.T @ jacobian
            if self.parameters[_GROWTH] <= 0 < gradient[_GROWTH]:
                curvature[_GROWTH, _GROWTH] += 1e9
            for _ in range(8):
                damped = curvature + self.damping * greed * np.eye(len(gradient))
                factor = scipy.linalg.cho_factor(damped, check_finite=False)
                change = scipy.linalg.cho_solve(factor, gradient, check_finite=False)
                trial = self.parameters - change / max(1.0, np.abs(change).max() / 2)
                trial[_LOG_B:] = trial[_LOG_B:].clip(
                    [-25, -40, 0], [-1, 5, min(5, self.horizon / 2)]
                )
                trial_merit, trial_parts = residuals(trial)
                if trial_merit < merit:
                    self.parameters, merit, parts = trial, trial_merit, trial_parts
                    self.damping = max(self.damping / 3, 1e-4)
                    break
                self.damping = min(self.damping * 4, 1e6)
            else:
                return

    def _objective(self, parameters: Reals) -> float:
        steepness = float((self._slopes(parameters) ** 2).sum())
        return math.log(self.risk(parameters) + self.enough) + _FLATNESS * steepness / 2

    def _slopes(self, parameters: Reals) -> Reals:
        """The terms, with 0 for each offset."""
        size = len(self.centre)
        return parameters[:_LOG_B].reshape(-1, size + 1) * (np.arange(size + 1) < size)

    def _of_log_u(self, states: Reals) -> Reals:
        """Its derivatives, by state and parameter."""
        rows = self.log_u(states)[1][..., None] * self._in_frame(states, 1.0)[:, None]
        flat = rows.reshape(len(states), len(self.parameters) + _LOG_B)
        return np.hstack((flat, np.zeros((len(states), -_LOG_B))))

    def _in_frame(self, states: Reals, last: float) -> Reals:
        z = (states - self.centre) @ np.linalg.inv(self.axes).T
        return np.concatenate((z, np.full((*z.shape[:-1], 1), last)), axis=-1)

    def _later(
        self, laws: Laws, samples: Samples, parameters: Reals | None, derive: bool
    ) -> tuple[Reals, Reals, Reals]:
        """log E U(next), each term's share of it, and perhaps each one's tilted mean next state."""
        (slopes, offsets), count = self.terms(parameters), len(samples.states)
        exponents = np.empty((count, len(offsets)))
        tilted = np.empty((count if derive else 0, *slopes.shape))
        _next_exponents(samples.motion, laws, slopes, exponents, tilted)
        return *_log_sum(exponents + offsets), tilted

    def _drift(
        self, laws: Laws, samples: Samples, parameters: Reals | None, derive: bool
    ) -> tuple[Reals, Reals]:
        (later, shares, tilted), (a, b) = (
            self._later(laws, samples, parameters, derive),
            self.constants(parameters),
        )
        now = self.log_u(samples.states, parameters)[0]
        allowed = np.logaddexp(now + math.log(a), math.log(b))
        drift, escape = later + self.margin - allowed, _ESCAPE * (_RIM - now)
        drifts = drift < escape  # and not where the step is undefined
        violations = np.where(drifts, drift, escape)
        if not derive:
            return violations, tilted
        by_b = np.exp(math.log(b) - allowed)
        jacobian = -np.where(drifts, 1 - by_b, _ESCAPE)[:, None] * self._of_log_u(samples.states)
        rows = shares[drifts, :, None] * self._in_frame(tilted[drifts], 1.0)
        jacobian[drifts, :_LOG_B] += rows.reshape(len(rows), jacobian.shape[1] + _LOG_B)
        jacobian[drifts, _LOG_B] = ((1 - by_b) * b / a - by_b)[drifts]
        jacobian[drifts, _GROWTH] = (by_b[drifts] - 1) / (a * self.horizon)
        return violations, jacobian


def _log_sum(exponents: Reals) -> tuple[Reals, Reals]:
    greatest = exponents.max(axis=1, keepdims=True)
    # In float32, which is several times as fast and still far finer than any margin.
    terms = np.exp(np.maximum(exponents - greatest, -60).astype(np.float32))
    total = terms.sum(axis=1, keepdims=True)
    return (greatest + np.log(total))[:, 0], terms / total


@kernel
def _interpolate_all(
    table: np.typing.NDArray[np.float32], strides: Whole, positions: Reals, values: Reals
) -> None:
    for n in range(len(positions)):
        interpolate(table, strides, positions[n], values[n])


@kernel
def _next_exponents(
    motion: Motion, laws: Laws, slopes: Reals, exponents: Reals, tilted: Reals
) -> None:
    """As `exponent_above`. If there is room, also its derivative: the tilted mean next state."""
    size, efforts, derive = slopes.shape[1], motion.efforts.shape[1], len(tilted) > 0
    for n in range(len(exponents)):
        for j in range(len(slopes)):
            slope, value, total = slopes[j], 0.0, 0.0
            for i in range(size):
                end = motion.centre[n, i] + math.copysign(motion.error[n, i], slope[i])
                value += slope[i] * end
                if derive:
                    tilted[n, j, i] = end
            for k, law in enumerate(laws.noises):
                tilt = gain(motion, n, slope, efforts + k)
                value += log_mean(law, tilt, laws.deviations)
                for i in range(size if derive else 0):
                    mean = _tilted_mean(law, tilt, laws.deviations)
                    tilted[n, j, i] += mean * motion.gains[n, i, efforts + k]
            for k in range(efforts):
                total += abs(gain(motion, n, slope, k))
            above = 1
            while above < len(laws.tilts) - 1 and laws.tilts[above] < total:
                above += 1
            for k in range(efforts if total > 0 else 0):
                tilt = gain(motion, n, slope, k)
                side = 0 if tilt > 0 else 1
                before = motion.efforts[n, k, side, above - 2, 0] if above > 1 else 0.0
                after, past = motion.efforts[n, k, side, above - 1, 0], total - laws.tilts[above]
                rate = 1.0
                if past < 0:
                    rate = (after - before) / (laws.tilts[above] - laws.tilts[above - 1])
                share, logarithm = abs(tilt) / total, after + rate * past
                value += share * logarithm
                for other in range(efforts if derive else 0):
                    pull = share * rate + logarithm / total * ((other == k) - share)
                    pull *= math.copysign(1.0, gain(motion, n, slope, other))
                    for i in range(size):
                        tilted[n, j, i] += pull * motion.gains[n, i, other]
            exponents[n, j] = value


@inlined
def _tilted_mean(law: int, tilt: float, deviations: float) -> float:
    if law == RANGE:
        return math.copysign(1.0, tilt)
    if law == NORMAL:
        return tilt / deviations**2
    x = tilt / 2 if law == TRIANGULAR else tilt
    return x / 3 if abs(x) < 0.25 else 1 / math.tanh(x) - 1 / x
