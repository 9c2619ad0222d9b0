"""The board's friction estimator, compiled for whole series. It gives the board's bits."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import cache
from typing import Any

import numpy as np
from numba.extending import register_jitable
from numba.np.unsafe.ndarray import to_fixed_tuple
from numpy.typing import ArrayLike, NDArray

from safehold_offline.model.compiled import kernel
from safehold_runtime import friction
from safehold_runtime.friction import Estimator, Features, Settings, finish, push
from safehold_runtime.functions import Floats
from safehold_runtime.wheel import SETTING_COUNT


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
    length, values = int(settings.window_samples), np.array(settings, np.float32)
    for start in range(0, len(speeds), length):
        part = slice(start, start + length)
        features, cuts, jumps = run(values, np.zeros(1, layout), speeds[part], frictions[part])
        yield Window(start, _as_on_board(features), cuts + start, jumps)


@cache
def _compiled() -> tuple[Callable[..., Any], np.dtype[np.void]]:
    """The compiled loop, and a record type that stands in for `Estimator`."""
    for _, function in inspect.getmembers(friction, inspect.isfunction):
        if function.__module__ == friction.__name__:
            register_jitable(error_model="numpy", forceinline=True)(function)
    fresh = Estimator()
    values = {one.name: np.asarray(getattr(fresh, one.name)) for one in fields(fresh)}
    layout = np.dtype([(name, v.dtype, v.shape) for name, v in values.items()], align=True)

    def run(values: Floats, states: Any, speeds: Floats, frictions: Floats) -> Any:
        settings, state = Settings(*to_fixed_tuple(values, SETTING_COUNT)), states[0]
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

    return kernel(run, allocates=True), layout


def _as_on_board(features: Features) -> Features:
    """numba hands a float32 back as a Python float."""
    return Features._make(np.float32(one) if isinstance(one, float) else one for one in features)
