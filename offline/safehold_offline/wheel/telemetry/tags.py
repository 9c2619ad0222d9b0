"""Several wheels in one table, told apart by a column of tags."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import polars as pl

from safehold_offline.wheel.telemetry.cells import Array
from safehold_offline.wheel.telemetry.headings import has_unit_of, heading
from safehold_offline.wheel.telemetry.table import Column
from safehold_offline.wheel.telemetry.units import Kind
from safehold_runtime.errors import InputError

_MOST_TAGS = 32
_WHICH_WHEEL = re.compile(
    r"(reaction )?(wheel|rwa?) ?(id|name|no|nr|num|number|index|idx|serial|sn)?"
    r"|axis|dut|sn|s n|serial( no| number)?"
)
_WHEEL_NAME = re.compile(r"(?<![a-z])(?:wheel|rwa?)(?:_?id)?[ _=:#-]*(\d+|[a-dxyz])(?![a-z])")
_LEAST_ROWS = 8
_BLOCK = 64


@dataclass(frozen=True, eq=False)
class _Tags:
    column: Column
    cells: pl.Series  # trimmed, and in lower case
    usual: list[str]  # a value that few rows have is a stray cell, and no wheel's name

    def rows(self, tag: str) -> pl.Series:
        return (self.cells == tag).fill_null(False)

    def wheels(self) -> list[str]:
        """One tag for each wheel, if the heading or the tags say that they name wheels."""
        if _WHICH_WHEEL.fullmatch(" ".join(heading(self.column.name).name)):
            return [] if has_unit_of(self.column, Kind.SPEED) else self.usual
        named = {match[1]: tag for tag in self.usual[::-1] if (match := _WHEEL_NAME.search(tag))}
        return sorted(named.values(), key=self.usual.index)

    def written(self, tag: str) -> str:
        return str(self.column.cells[self.rows(tag).arg_true()[0]]).strip()[:40]

    def refusal(self, tags: Sequence[str], problem: str) -> InputError:
        names = [self.written(tag) for tag in tags[:8]]
        remedy = f"Choose one of {', '.join(names)}, as in --wheel {names[0]!r}."
        row = self.rows(tags[1]).arg_true()[0]
        return self.column.error(f"{names[1]!r} {problem}", remedy, row)


def _tags(columns: Sequence[Column], least: int = 2) -> list[_Tags]:
    """The columns that have at least this many values, but few."""
    found = []
    for column in columns:
        kind = column.cells.dtype
        if not (kind.is_numeric() or kind in (pl.String, pl.Categorical, pl.Enum)):
            continue
        # Most columns are measurements, which their first rows already show.
        if column.cells.head(1000).n_unique() > 4 * _MOST_TAGS:
            continue
        cells = column.cells.cast(pl.String).str.strip_chars().str.to_lowercase()
        names = cells.filter(cells != "")
        counts = names.unique_counts()
        common = counts > max(2, len(names) / (2 * _MOST_TAGS))
        if common.sum() >= least and counts.filter(common).sum() >= 0.9 * len(names):
            usual = names.unique(maintain_order=True).filter(common)
            found.append(_Tags(column, cells, usual.to_list()))
    return found


def rows_of(wheel: str, columns: Sequence[Column], time: Column) -> pl.Series:
    """`wheel` is a tag, one `key=value` of a list of tags or its value, or `COLUMN=TAG`."""
    wanted, every = wheel.strip().lower(), _tags(columns, least=1)
    fits = []
    for tags in every:
        own = re.sub(rf"^{re.escape(tags.column.name.lower())} *= *", "", wanted)
        part = re.compile(rf"(^|[,;=] *){re.escape(own)}($|[,;])")
        if chosen := [tag for tag in tags.usual if part.search(tag) or tag == own + ".0"]:
            fits.append((tags, tags.cells.is_in(chosen).fill_null(False)))
    fits = [one for one in fits if one[0].wheels()] or fits
    if not fits:
        named = [one for one in every if one.wheels()] or [one for one in every if one.usual[1:]]
        known = ", ".join(repr(one.written(tag)) for one in named[:2] for tag in one.usual[:8])
        problem = f"has no rows tagged {wheel!r}" + f" (it has {known})" * bool(known)
        remedy = "Check --wheel. Where each wheel has its own columns, choose them with --speed."
        raise InputError(time.path, problem, remedy)
    if any((rows != fits[0][1]).any() for _, rows in fits):
        names = [tags.column.name for tags, _ in fits]
        problem = f"has the tag {wheel!r} in the columns {names[0]!r} and {names[1]!r}"
        raise InputError(time.path, problem, f"Say which, as in --wheel '{names[0]}={wheel}'.")
    return fits[0][1]


def require_one_wheel(
    columns: Sequence[Column], along: Array, channels: Sequence[Array], timed: bool = True
) -> None:
    """Raises if a column names several wheels, or parts the channels into different series.

    `along` is each row's time or, in a table that is not `timed`, its speed.
    """
    every = _tags(columns)
    for tags in every:
        if len(wheels := tags.wheels()) > 1:
            raise tags.refusal(wheels, "names a second wheel")
    # A number may be a table's index, and a word is the better thing to choose a wheel by.
    for tags in sorted(every, key=lambda one: one.usual[0].isdecimal()):
        groups = [tags.rows(tag).to_numpy() for tag in tags.usual[:3]]
        for values in channels:
            present = np.isfinite(along + values)
            series = [_series(along[rows & present], values[rows & present]) for rows in groups]
            if any(_differ(one, other, timed) for one, other in combinations(series, 2)):
                problem = f"tags a second wheel: it has other values at the same {_noun(timed)}"
                raise tags.refusal(tags.usual, problem)


def _noun(timed: bool) -> str:
    return "times" if timed else "speeds"


def _series(along: Array, values: Array) -> tuple[Array, Array]:
    places, first = np.unique(along, return_index=True)
    return places, values[first]


def _differ(one: tuple[Array, Array], other: tuple[Array, Array], timed: bool) -> bool:
    """Whether both are sampled regularly, side by side, and disagree.

    A mode's rows are not side by side with the rest, a flag's are irregular, and those of a
    counter or a ground station agree.
    """
    if min(len(one[0]), len(other[0])) < _LEAST_ROWS:
        return False
    (times, values), (sparse_times, sparse) = sorted(
        (one, other), key=lambda series: np.median(np.diff(series[0]))
    )
    steps = [np.diff(times), np.diff(sparse_times)]
    if timed and any(np.mean(np.abs(own / np.median(own) - 1) < 0.4) < 0.7 for own in steps):
        return False
    after = np.searchsorted(times, sparse_times).clip(1, len(times) - 1)
    beside = (sparse_times >= times[0]) & (sparse_times <= times[-1])
    beside &= times[after] - times[after - 1] < 2.5 * np.median(steps[0])
    if beside.sum() < max(_LEAST_ROWS, len(sparse) / 10):
        return False
    off = sparse[beside] - np.interp(sparse_times[beside], times, values)
    size, step = np.median(np.abs(off)), np.median(np.abs(np.diff(values)))
    # Like wheels under one command may differ by little, but then always in the same way.
    biased = timed and len(off) >= _BLOCK and abs(np.sign(off).mean()) > 0.5
    return bool(size > (0.5 if biased else 3) * step)


def require_one_series(column: Column, values: Array, anywhere: bool) -> None:
    """Raises if sorted values alternate between two series, all along or else `anywhere`.

    A ripple in torque may alternate for a while, where it is sampled twice in a cycle.
    """
    if len(values) < _BLOCK + 2:
        return
    near, far = np.abs(values[1:-1] - values[:-2]), np.abs(values[2:] - values[:-2])
    zigzag = (far > 0) & (near > 4 * far) & (near > 0.02 * np.abs(values).mean())
    shares = zigzag[: len(zigzag) // _BLOCK * _BLOCK].reshape(-1, _BLOCK).mean(axis=1)
    if (shares.max() if anywhere else shares.mean()) > 0.7:
        raise column.error(
            "its values alternate between two series, as those of two wheels would, "
            "or of an hour that the clock repeats",
            "Export one wheel to a column, or a column of tags for --wheel, with times in UTC.",
        )
