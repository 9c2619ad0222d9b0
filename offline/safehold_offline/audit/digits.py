"""How coarsely a file's numbers are rounded, as the numbers themselves show it."""

import numpy as np

from safehold_offline.audit.record import Array

_SAMPLE = 20_000
_TELLING = 12  # different values, after which a digit that none of them has is no accident
_MOST_DIGITS = 8  # what is finer may still have been a float32
_FLOAT32 = 2.0**-23


def rounding_of(columns: Array) -> Array:
    """Half a unit in each value's last place. Where that is in doubt, the coarser is taken."""
    sizes = np.abs(columns)
    samples = [_distinct(one) for one in sizes.T]
    # A column that hardly varies, such as an idle wheel's, is written like its neighbours.
    pooled = np.concatenate(samples)
    units = [
        _last_place(one, sample if len(sample) >= _TELLING else pooled)
        for one, sample in zip(sizes.T, samples, strict=True)
    ]
    return np.asarray(np.column_stack(units) / 2 + _FLOAT32 * sizes)


def finest_place(values: Array) -> float:
    """The largest power of ten, up to 1, of which all are multiples; 0 if it is below 1e-6."""
    sample = values[:: 1 + len(values) // _SAMPLE]
    slack = 4 * np.spacing(np.abs(sample).max())
    places = (10.0**-n for n in range(7))
    return next((one for one in places if is_multiple(sample, one, slack)), 0.0)


def is_multiple(values: Array, unit: float, slack: float) -> bool:
    return bool((np.abs(values - np.rint(values / unit) * unit) <= slack).all())


def _distinct(sizes: Array) -> Array:
    sizes = sizes[sizes > 1e-100]
    return np.unique(sizes[:: 1 + len(sizes) // _SAMPLE])


def _decades(sizes: Array) -> Array:
    return np.asarray(np.floor(np.log10(np.maximum(sizes, 1e-100)) + 1e-12))


def _last_place(sizes: Array, sample: Array) -> Array:
    """Files keep so many decimals, or so many digits, or as Grafana does, something of each."""
    if not len(sample):
        return np.zeros(len(sizes))
    decades, own = _decades(sample), _decades(sizes)
    scaled = (sample / 10**decades)[:, None] * 10.0 ** np.arange(_MOST_DIGITS)
    whole = np.abs(scaled - np.rint(scaled)) <= 1e-13 * scaled
    digits = np.where(whole.any(axis=1), whole.argmax(axis=1), 2 * _MOST_DIGITS)
    places = decades - digits
    found = np.maximum(places.min(), own - digits.max())
    for decade in np.unique(decades):
        if (alike := decades == decade).sum() >= _TELLING:
            found[own == decade] = places[alike].min()
    return np.asarray(10.0**found)
