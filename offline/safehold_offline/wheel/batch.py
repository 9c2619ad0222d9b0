"""The board's friction estimator, compiled for whole series. It gives the board's bits."""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from safehold_offline.model.compiled import inlined, kernel
from safehold_runtime import friction
from safehold_runtime.friction import Estimator, Features, Settings, end_window, features_of, push
from safehold_runtime.functions import Floats

for _, _function in inspect.getmembers(friction, inspect.isfunction):
    if _function.__module__ == friction.__name__:
        inlined(_function)
# Records stand in for `Settings` and `Estimator`.
_SETTINGS = np.dtype([(name, np.float32) for name in Settings._fields])
_FRESH = {one.name: np.asarray(getattr(Estimator(), one.name)) for one in fields(Estimator)}
_STATE = np.dtype([(name, x.dtype, x.shape) for name, x in _FRESH.items()], align=True)


@dataclass(frozen=True, eq=False)
class Window:
    start: int  # the position of its first sample in the series
    features: Features
    cuts: NDArray[np.int64]  # where each new piece begins in the series
    jumps_mNm: Floats  # in dry friction, at each cut; zero where it does not count as a jump


def estimate(
    settings: Settings, speed_rad_s: ArrayLike, friction_mNm: ArrayLike
) -> Iterator[Window]:
    """Each window of an evenly sampled series. Missing samples fill up a short last window."""
    with np.errstate(over="ignore"):
        speeds = np.ascontiguousarray(speed_rad_s, dtype=np.float32)
        frictions = np.ascontiguousarray(friction_mNm, dtype=np.float32)
    if speeds.ndim != 1 or speeds.shape != frictions.shape:
        raise ValueError("speed and friction must be two series of one length")
    values = np.array(settings, np.float32)
    settings, given = Settings._make(values), values.view(_SETTINGS)
    length = int(settings.window_samples)
    room = min(length, len(speeds)) // int(settings.span_samples) + 1  # cuts are a span apart
    cuts, jumps = np.empty(room, np.int64), np.empty(room, np.float32)
    for start in range(0, len(speeds), length):
        part, states = slice(start, start + length), np.zeros(1, _STATE)
        count = _run(given, states, speeds[part], frictions[part], cuts, jumps)
        found = features_of(settings, Estimator(*states[0]))
        features = Features._make(int(x) if isinstance(x, np.integer) else x for x in found)
        yield Window(start, features, cuts[:count] + start, jumps[:count].copy())


@kernel
def _run(
    given: Any, states: Any, speeds: Floats, frictions: Floats, cuts: Any, jumps: Floats
) -> int:
    """How many cuts it made."""
    settings, state, count = given[0], states[0], 0
    for index in range(len(speeds)):
        push(settings, state, speeds[index], frictions[index])
        if state.cuts > count:
            cuts[count], jumps[count] = state.last_cut_time, state.last_cut_size
            count += 1
    state.time = int(settings.window_samples)
    end_window(settings, state)
    return count
