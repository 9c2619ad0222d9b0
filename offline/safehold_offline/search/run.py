"""A run that fails, in words and as a table."""

import csv
import io
from dataclasses import dataclass

from safehold_offline.model.box import Box
from safehold_offline.model.system import System
from safehold_runtime.console import table

UNSAFE = "the state is unsafe"
_SHOWN_STEPS = 12  # at each end of a long run


@dataclass(frozen=True, eq=False)
class Run:
    """A failing run. The last row has only the states."""

    failure: str
    columns: tuple[str, ...]
    rows: list[list[float]]
    last_share: float = 1  # of a period, between the last two rows

    @property
    def steps(self) -> list[float]:
        return [*range(len(self.rows) - 1), len(self.rows) - 2 + self.last_share]

    @property
    def fails_at_start(self) -> bool:
        return len(self.rows) == 1

    def text(self) -> str:
        varied = [
            index
            for index in range(len(self.columns))
            if index < len(self.rows[-1]) or any(row[index] for row in self.rows[:-1])
        ]
        lines = [
            (f"{step:.10g}", *(f"{row[i]:.4g}" if i < len(row) else "" for i in varied))
            for step, row in zip(self.steps, self.rows, strict=True)
        ]
        if len(lines) > 2 * _SHOWN_STEPS + 1:
            lines[_SHOWN_STEPS:-_SHOWN_STEPS] = [("...", *[""] * len(varied))]
        header = ("step", *(self.columns[i] for i in varied))
        when = (
            "In the initial set itself" if self.fails_at_start else f"At step {self.steps[-1]:.10g}"
        )
        return f"{when}, {self.failure}:\n{table([header, *lines])}"

    def csv(self) -> bytes:
        text = io.StringIO()
        rows = ([step, *row] for step, row in zip(self.steps, self.rows, strict=True))
        csv.writer(text, lineterminator="\n").writerows([("step", *self.columns), *rows])
        return text.getvalue().encode()


def columns_of(system: System) -> tuple[str, ...]:
    noises = (f"{name} noise" for name in system.states)
    return *system.states, *system.commands, *noises, *system.disturbances


def edges(names: tuple[str, ...], box: Box, what: str) -> tuple[str, ...]:
    """Words for each value of `beyond(box, ...)`."""
    return tuple(
        f"{name} is {side} {what} {float(end):g}"
        for side, ends in (("above", box.upper), ("below", box.lower))
        for name, end in zip(names, ends, strict=True)
    )
