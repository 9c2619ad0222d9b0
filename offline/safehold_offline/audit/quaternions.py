"""A table's quaternions, and the conventions in which exports differ from the mission's."""

from dataclasses import replace

import numpy as np

from safehold_offline.audit.columns import LEAST_SAMPLES, Table
from safehold_offline.audit.craft import ATTITUDE, Craft
from safehold_offline.audit.kinematics import Kinematics
from safehold_offline.audit.record import Channel, Record, length
from safehold_runtime.errors import InputError

MOST_LENGTH_ERROR = 0.05  # beyond which a board takes an attitude for none
_MOST_ROWS = 20_000
_SCALAR_LAST, _INVERSE = "has its scalar last", "turns reference vectors into the body"
_OTHERS = {
    _SCALAR_LAST: ([3, 0, 1, 2], 1),
    _INVERSE: ([0, 1, 2, 3], -1),
    f"{_SCALAR_LAST} and {_INVERSE}": ([3, 0, 1, 2], -1),
}


def of_table(table: Table) -> Table:
    """Without rows that are no attitude, and with signs that let it be interpolated."""
    unit = np.abs(length(table.channel.values) - 1) < MOST_LENGTH_ERROR
    if unit.sum() < max(LEAST_SAMPLES, len(unit) / 2):
        remedy = "Give the attitude as w, x, y, z, and choose those with --columns if need be."
        raise InputError(table.path, "most of its rows are not quaternions of length 1", remedy)
    notes, kept = table.notes, table.channel[unit]
    if lost := int((~unit).sum()):
        notes += (f"{table.path.name}: rows that are no attitude count as missing: {lost:,}.",)
    flips = np.where(np.sum(kept.values[1:] * kept.values[:-1], axis=1) < 0, -1.0, 1.0)
    values = kept.values * np.cumprod(np.append(1.0, flips))[:, None]
    channel = Channel(values, kept.rounding)
    return replace(table, time_s=table.time_s[unit], channel=channel, notes=notes)


def require_convention(craft: Craft, record: Record, table: Table) -> None:
    """Raises if the attitude follows the rates far better when it is read in another way."""
    head = slice(_MOST_ROWS)
    rates, attitude = record.channels["rates"][head], record.channels["attitude"][head]
    turns = length(rates.values[1:]) * record.steps_s[: len(rates.values) - 1]
    telling = (turns > 4 * craft.bounds[ATTITUDE]) & (turns < 1)
    if telling.sum() < 4 * LEAST_SAMPLES:
        return

    def slip(order: list[int], sign: int) -> float:
        values = attitude.values[:, order] * [1, sign, sign, sign]
        channels = {"rates": rates, "attitude": Channel(values, attitude.rounding)}
        read = Record(record.time_s[head], record.joined[: len(turns)], channels)
        return float(np.median(length(Kinematics(craft, read).slips)[telling] / turns[telling]))

    slips = {words: slip(*way) for words, way in _OTHERS.items()}
    best = min(slips, key=slips.__getitem__)
    if slip([0, 1, 2, 3], 1) > max(0.5, 4 * slips[best]):
        order, sign = _OTHERS[best]
        scalar, *others = (table.headings[n] for n in order)
        names = ",".join([scalar, *("-" * (sign < 0) + name for name in others)])
        remedy = f"If so, give --columns 'attitude={names}'. If not, check the rates' axes."
        raise InputError(table.path, f"follows the rates only if it {best}", remedy)
