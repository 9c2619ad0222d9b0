"""Fits the inertia to the momentum that the body and its wheels exchange."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy.linalg import eigh, null_space
from scipy.optimize import least_squares

from safehold_offline.audit.craft import ALIGNMENT, Craft
from safehold_offline.audit.findings import InertiaFit
from safehold_offline.audit.kinematics import Kinematics
from safehold_offline.audit.record import Array, Flags, length, running

_ROWS, _COLUMNS = np.triu_indices(3)
_BASIS = np.zeros((6, 3, 3))
_BASIS[range(6), _ROWS, _COLUMNS] = _BASIS[range(6), _COLUMNS, _ROWS] = 1
# The shortest window in which manoeuvres outweigh the noise leaves a torque least time to act.
_PERIODS = 4, 8, 16
_CLEAR = 30  # times the gyro's error
_MOST_WINDOWS, _LEAST_WINDOWS = 3000, 8
_BLOCKS = 8


@dataclass(frozen=True, eq=False)
class Exchanges:
    """Short windows in which the rate changes most. The gyro gives the turn across each."""

    craft: Craft
    turns: Array  # from the body's axes at the start to those at the end
    rates: tuple[Array, Array]
    spins: tuple[Array, Array]
    lasting_s: Array
    noise: float  # of a change of rate, on each axis

    @classmethod
    def of(cls, kinematics: Kinematics, joined: Flags, rate_error: float) -> "Exchanges | None":
        craft, record = kinematics.craft, kinematics.record
        rates, step_s = record.channels["rates"], record.usual_step_s
        # Across a gap, the turn is too uncertain.
        breaks = running(np.where(joined & (record.steps_s < 3.5 * step_s), 0.0, 1.0))
        found = None
        for periods in _PERIODS:
            lag = max(1, round(periods * craft.period_s / step_s))
            first = np.flatnonzero(breaks[lag:] == breaks[: len(breaks[lag:])])
            if len(first) < _LEAST_WINDOWS:
                break
            first = first[:: max(1, len(first) // (50 * _MOST_WINDOWS))]
            turns = kinematics.integrated[first + lag].inv() * kinematics.integrated[first]
            sizes = length(rates.values[first + lag] - turns.apply(rates.values[first]))
            found = lag, first, turns, sizes
            if (sizes > _CLEAR * rate_error).sum() >= 2 * _LEAST_WINDOWS:
                break
        if found is None:
            return None
        lag, first, turns, sizes = found
        # Much of what is left is the noise itself, which would draw the fit towards 0.
        order = np.argsort(-sizes)[:_MOST_WINDOWS]
        order = np.sort(order[sizes[order] > 4 * rate_error])
        if len(order) < _LEAST_WINDOWS:
            return None
        ends = first[order], first[order] + lag
        spins = record.channels["speeds"].values * craft.spins
        return cls(
            craft,
            turns[order].as_matrix(),
            (rates.values[ends[0]], rates.values[ends[1]]),
            (spins[ends[0]], spins[ends[1]]),
            record.time_s[ends[1]] - record.time_s[ends[0]],
            max(rate_error, 1e-9) * (2 / 3) ** 0.5,
        )

    def _change(self, before: Array, after: Array) -> Array:
        """Of vectors in the body, with a last index for each."""
        return np.asarray(after - self.turns @ before)

    @property
    def _by_entry(self) -> Array:
        return self._change(*(np.einsum("kij,nj->nik", _BASIS, one) for one in self.rates))

    def _by_wheel(self, axes: Array) -> Array:
        return self._change(*(one[:, None, :] * axes.T for one in self.spins))

    def signs(self) -> Array:
        """For each wheel, the sign with which it best mirrors the body. -1 only if clearly so."""
        wheels = len(self.craft.names)
        body = (self._by_entry @ self.craft.inertia[_ROWS, _COLUMNS]).ravel()
        parts = self._by_wheel(self.craft.axes).reshape(-1, wheels)
        patterns = np.array(list(product((1.0, -1.0), repeat=wheels)))
        sizes = np.sqrt(np.abs(np.einsum("pi,ij,pj->p", patterns, parts.T @ parts, patterns)))
        cosines = -patterns @ (parts.T @ body) / np.maximum(sizes * length(body), 1e-300)
        misses = np.maximum(1 - cosines, 0)
        # Among patterns that are about as good, the one that changes least.
        good = np.flatnonzero(misses <= 1.25 * misses.min())
        best = good[patterns[good].sum(axis=1).argmax()]
        clear = cosines[best] > 0.7 and misses[best] < 0.6 * misses[0]
        return np.asarray(patterns[best if clear else 0])

    def fit(self, craft: Craft, *, tilts: bool = False) -> tuple[InertiaFit, Craft]:
        """With `tilts`, the wheels' axes are fitted too. Returns the spacecraft as fitted."""
        stated, by_entry = craft.inertia[_ROWS, _COLUMNS], self._by_entry
        sizes = np.sqrt(np.diag(craft.inertia)[_ROWS] * np.diag(craft.inertia)[_COLUMNS])
        # A steady outside torque is fitted as well, lest it pass for inertia.
        pushed = -(np.eye(3) + self.turns) / 2 * self.lasting_s[:, None, None]
        torque = length(by_entry @ stated).max() / self.lasting_s.max()
        sideways = np.array([null_space(axis[None]).T for axis in craft.axes])
        columns = [by_entry * sizes, pushed * torque]
        columns += [self._by_wheel(sideways[:, n]) for n in range(2)] * tilts
        design = np.concatenate(columns, axis=2)
        missed = -(by_entry @ stated + self._by_wheel(craft.axes).sum(axis=2))
        # An entry that only noise excites stays as stated, and is as uncertain as it is large.
        noise = self.noise * np.sqrt(len(design))
        prior = np.concatenate(
            (2 * noise * sizes, np.full(design.shape[2] - 6, noise * sizes.min()))
        )
        found, weights = _robust(design, missed, prior)
        spread, unseen = _jackknife(design * weights[..., None], missed * weights, prior)
        inertia = craft.inertia + np.tensordot(found[:6] * sizes, _BASIS, 1)
        scale = np.maximum(1, np.abs(found[:6]).max())
        relative = 2.4 * spread[:6] + unseen[:6] * scale + craft.bounds[ALIGNMENT]
        fitted = replace(craft, inertia=inertia)
        if tilts:
            axes = craft.axes + np.einsum("sw,wsi->wi", found[9:].reshape(2, -1), sideways)
            fitted = replace(fitted, axes=axes / length(axes)[:, None])
        return InertiaFit(inertia, np.tensordot(relative * sizes, _BASIS, 1)), fitted


def _robust(design: Array, missed: Array, prior: Array) -> tuple[Array, Array]:
    """Nearly by least absolute deviations, since telemetry has spikes. Also each row's weight."""
    rows, wanted = design.reshape(-1, design.shape[2]), missed.ravel()
    stacked, padded = np.vstack((rows, np.diag(prior))), np.append(wanted, np.zeros(len(prior)))
    start = np.linalg.lstsq(stacked, padded)[0]
    size = max(1.5 * float(np.median(np.abs(rows @ start - wanted))), 1e-6 * prior[:6].min())

    def loss(squares: Array) -> Array:
        """Soft L1 for the data, and plain squares for the prior."""
        root = np.sqrt(1 + squares)
        values = np.array([2 * (root - 1), 1 / root, -0.5 / root**3])
        values[:, len(rows) :] = [squares[len(rows) :], np.ones(len(prior)), np.zeros(len(prior))]
        return values

    stacked, padded = stacked / size, padded / size
    found = least_squares(lambda x: stacked @ x - padded, start, lambda _: stacked, loss=loss).x
    return found, (1 + ((design @ found - missed) / size) ** 2) ** -0.25


def _jackknife(design: Array, missed: Array, prior: Array) -> tuple[Array, Array]:
    """Each figure's standard error over blocks of time, and the share of it that is the prior's."""
    blocks = list(
        zip(np.array_split(design, _BLOCKS), np.array_split(missed, _BLOCKS), strict=True)
    )
    grams = np.array([np.einsum("nia,nib->ab", rows, rows) for rows, _ in blocks])
    pulls = np.array([np.einsum("nia,ni->a", rows, wanted) for rows, wanted in blocks])
    whole = grams.sum(axis=0) + np.diag(prior**2)
    each = np.linalg.solve(whole - grams, (pulls.sum(axis=0) - pulls)[..., None])[..., 0]
    unseen = np.abs(np.linalg.solve(whole, np.diag(prior**2)))[:, :6].sum(axis=1)
    return np.sqrt((_BLOCKS - 1) * each.var(axis=0)), unseen


def departure(fit: InertiaFit, stated: Array) -> tuple[float, float, float]:
    """The least, the likeliest and the most `inertia_error`, given the fit's uncertainty."""
    ratios, directions = eigh(fit.kg_m2, stated)
    doubts = np.sqrt(
        np.einsum("ik,ij,jk->k", directions**2, fit.uncertainty_kg_m2**2, directions**2)
    )
    off = np.abs(ratios - 1)
    return float(np.max(off - doubts, initial=0)), float(off.max()), float(np.max(off + doubts))


def doubt(fit: InertiaFit, stated: Array) -> float:
    """The uncertainty, as an `inertia_error` about the fit."""
    moments = np.sqrt(np.diag(stated))
    return float(np.linalg.norm(fit.uncertainty_kg_m2 / np.outer(moments, moments), 2))
