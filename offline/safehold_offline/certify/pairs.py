"""Reads recorded pairs: what a policy observed in training, and what it did."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from safehold_offline.model.obligation import Reals
from safehold_offline.wheel.telemetry.cells import decimal_mark, numbers
from safehold_offline.wheel.telemetry.table import Column, read_table
from safehold_runtime.errors import InputError

MIN_PAIRS = 8
MAX_PAIRS_BYTES = 64 << 20


def read_pairs(path: Path, needed: Sequence[str], optional: Sequence[str]) -> dict[str, Reals]:
    """The columns with these names, in any order and letter case. Empty rows are passed over."""
    wanted = [*needed, *optional]
    folded = {name.casefold() for name in wanted}
    table = read_table(path, lambda heading: heading.casefold() in folded, MAX_PAIRS_BYTES)
    columns: dict[str, Column] = {}
    for name in wanted:
        found = [column for column in table if column.name == name]
        found = found or [column for column in table if column.name.casefold() == name.casefold()]
        if len(found) > 1 or (not found and name in needed):
            problem = f"has {len(found) or 'no'} columns named {name!r}"
            raise InputError(path, problem, f"Give it one column each for {', '.join(needed)}.")
        if found:
            columns[name] = found[0]
    mark = decimal_mark(list(columns.values()), "Save the numbers with decimal points.")
    values = np.array([_bare(column, mark) for column in columns.values()])
    filled = ~np.isnan(values).all(axis=0)
    for column, own in zip(columns.values(), values, strict=True):
        if len(rows := np.flatnonzero(filled & ~np.isfinite(own))):
            raise column.error("has no number", "Fill it in, or remove the row.", int(rows[0]))
    if filled.sum() < MIN_PAIRS:
        problem = f"has {filled.sum()} pairs, and at least {MIN_PAIRS} are needed"
        raise InputError(path, problem, "Record a whole episode.")
    return dict(zip(columns, values[:, filled], strict=True))


def _bare(column: Column, mark: str) -> Reals:
    found = numbers(column, mark)
    if found.units is not None:
        remedy = "Give the number alone, as the policy saw or gave it."
        column.refuse(found.units.is_not_null(), "has more than a number", remedy)
    return found.values
