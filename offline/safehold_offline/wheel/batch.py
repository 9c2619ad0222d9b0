"""The board's friction estimator, compiled for whole series. It gives the board's bits."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import cache
from typing import Any

import numba
import numpy as np
from numba.extending import register_jitable
from numpy.typing import ArrayLike, NDArray

from safehold_runtime import friction
from safehold_runtime.friction import Estimator, Features, Settings, finish, push
from safehold_runtime.functions import Floats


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
    run, layout = _compiled()
    length = int(settings.window_samples)
    for start in range(0, len(speeds), length):
        part = slice(start, start + length)
        features, cuts, jumps = run(settings, np.zeros(1, layout), speeds[part], frictions[part])
        yield Window(start, _as_on_board(features), cuts + start, jumps)


def _run(settings: Settings, states: Any, speeds: Floats, frictions: Floats) -> Any:
    state = states[0]
    room = len(speeds) // int(settings.span_samples) + 1  # cuts are at least a span apart
    cuts, jumps = np.empty(room, np.int64), np.empty(room, np.float32)
    count = 0
    for index in range(len(speeds)):
        push(settings, state, speeds[index], frictions[index])
        if state.cuts > count:
            cuts[count], jumps[count] = state.last_cut_time, state.last_cut_size
            count += 1
    state.time = int(settings.window_samples)
    return finish(settings, state), cuts[:count].copy(), jumps[:count].copy()


@cache
def _compiled() -> tuple[Callable[..., Any], np.dtype[np.void]]:
    """The compiled loop, and a record type that stands in for `Estimator`.

    numba's disk cache stays off: it would not notice a change to the estimator's own file.
    """
    for _, function in inspect.getmembers(friction, inspect.isfunction):
        if function.__module__ == friction.__name__:
            register_jitable(error_model="numpy")(function)
    fresh = Estimator()
    values = {one.name: np.asarray(getattr(fresh, one.name)) for one in fields(fresh)}
    layout = np.dtype([(name, v.dtype, v.shape) for name, v in values.items()], align=True)
    return numba.njit(_run, error_model="numpy"), layout


def _as_on_board(features: Features) -> Features:
    """numba hands a float32 back as a Python float."""
    return Features._make(np.float32(one) if isinstance(one, float) else one for one in features)
