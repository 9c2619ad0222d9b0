"""The six perturbations of a window, and the strengths at which each is tried."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from safehold_offline.model.obligation import Reals
from safehold_runtime.functions import Floats

ENVELOPE_SAMPLES = 10
_USUAL_LEAST_STRENGTH = 0.001
_MOST_MISSING = 0.5


@dataclass(frozen=True)
class Perturbation:
    name: str
    title: str
    is_random: bool
    least_snr_db: float | None = None  # strengths rise until the signal-to-noise ratio is this
    mean_square: float | None = None  # of what is added, in units of strength times amplitude


PERTURBATIONS = {
    one.name: one
    for one in (
        Perturbation("gaussian", "Gaussian noise", True, 35, 1),
        Perturbation("uniform", "Uniform noise", True, 35, 1 / 3),
        Perturbation("poisson", "Poisson noise", True, 35, 2),
        Perturbation("trend", "Linear trend", False, 35, 1 / 3),
        Perturbation("scaling", "Amplitude scaling", False, 20),
        Perturbation("missing", "Missing data", True),
    )
}


def amplitudes(window: Floats) -> Floats:
    """Of each channel, greatest less least. A window has a row for speed and one for friction."""
    return np.asarray(np.nanmax(window, axis=1) - np.nanmin(window, axis=1))


def crest(window: Floats) -> float:
    """The crest factor: amplitude over root mean square, in the channel where that is greater."""
    power = np.nanmean(np.square(window, dtype=float), axis=1)
    return float(np.max(amplitudes(window) / np.sqrt(power + 1e-300)))


def snr_db(perturbation: Perturbation, strength: float, typical_crest: float) -> float | None:
    """The expected signal-to-noise ratio in the worse channel. Missing data has none."""
    if perturbation.least_snr_db is None:
        return None
    gain = 1 if perturbation.mean_square is None else perturbation.mean_square * typical_crest**2
    return float(-10 * np.log10(gain * strength**2))


def strengths(perturbation: Perturbation, typical_crest: float, count: int) -> list[float]:
    """Rising on a log scale, to three digits."""
    at_one, most = snr_db(perturbation, 1, typical_crest), _MOST_MISSING
    if at_one is not None and perturbation.least_snr_db is not None:
        most = 10 ** ((at_one - perturbation.least_snr_db) / 20)
    scale = np.geomspace(most, min(_USUAL_LEAST_STRENGTH, most / 2), count)
    return sorted({float(f"{strength:.3g}") for strength in scale})


def perturbed(
    perturbation: Perturbation,
    window: Floats,
    window_samples: int,
    strengths: Sequence[float],
    samples: int,
    random: np.random.Generator,
) -> Iterator[Floats]:
    """For each sample, the window at each strength. Samples after the envelope's are fresh ones.

    One draw serves all strengths. These common random numbers keep the curves smooth, and the draws
    at any one strength are still independent.
    """
    sizes = np.array(strengths, np.float32)[:, None, None]
    amplitude, length = amplitudes(window)[:, None], window.shape[1]
    shares: Reals = np.linspace(0.5, 1, ENVELOPE_SAMPLES)
    for sample in range(samples):
        if not perturbation.is_random:
            share = shares[sample] if sample < ENVELOPE_SAMPLES else random.uniform(0.5, 1)
        match perturbation.name:
            case "gaussian":
                change = amplitude * random.standard_normal(window.shape, np.float32)
            case "uniform":
                change = amplitude * (2 * random.random(window.shape, np.float32) - 1)
            case "poisson":
                change = amplitude * random.poisson(1, window.shape)
            case "trend":
                change = amplitude * share * np.arange(length) / window_samples
            case "scaling":
                change = window * share
            case _:
                dropped = random.permutation(length) < np.rint(sizes * length)
                yield np.where(dropped, np.float32(np.nan), window)
                continue
        yield window + sizes * change.astype(np.float32)
