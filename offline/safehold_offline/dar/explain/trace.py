"""A failing run in the user's own names."""

from collections.abc import Sequence
from itertools import groupby

from safehold_offline.check.circuit.answers import replay
from safehold_offline.dar.explain.buses import with_buses
from safehold_offline.model.circuits import Field, Legend, Property, Trace, cone
from safehold_runtime.console import table

Step = dict[str, dict[str, bool | int | str]]

_PAGE_WIDTH = 100
_SHORTEST_GAP = 6  # steps
_MOST_ROWS = 40  # beyond which signals that never leave their first value are left out


def named_steps(claim: Property, trace: Trace, legend: Legend) -> list[Step]:
    """For each step, the whole state that it starts in and all of its inputs."""
    return [
        {
            "state": {field.name: field.decode(state) for field in legend.state},
            "inputs": {field.name: field.decode(inputs) for field in legend.inputs},
        }
        for state, inputs in zip(replay(claim, trace), trace.inputs, strict=False)
    ]


def explain(claim: Property, trace: Trace, legend: Legend) -> str:
    """What broke, and a table with a column for each step, of the signals that can matter."""
    circuit, legend = claim.circuit, with_buses(legend)
    relevant = cone(circuit, (claim.bad, *circuit.constraints))
    inputs = _among(relevant, legend.inputs, first=1)
    state = _among(relevant, legend.state, first=1 + circuit.inputs)
    crowded = len(inputs) + len(state) > _MOST_ROWS

    def rows(fields: Sequence[Field], run: Sequence[Sequence[bool]]) -> list[list[str]]:
        return [
            [f"  {field.name}", *(_shown(field.decode(vector)) for vector in run)]
            for field in fields
            if not crowded or any(field.decode(vector) != field.values[0] for vector in run)
        ]

    states = replay(claim, trace)
    blank = [""] * len(states)
    lines = [["step", *map(str, range(len(trace.inputs))), "after"]]
    if state_rows := rows(state, states):
        lines += [["state", *blank], *state_rows]
    if input_rows := rows(inputs, trace.inputs):
        lines += [["inputs", *blank], *([*row, ""] for row in input_rows)]
    heading = f"{claim.name} is broken in step {trace.depth}."
    if claim.meaning:
        heading += f"\nIt requires: {claim.meaning}"
    if crowded:
        heading += "\nSignals that stay at 0, no or their first value are left out."
    return "\n\n".join([heading, *_pages(_abridged(lines))])


def _among(variables: set[int], fields: Sequence[Field], first: int) -> list[Field]:
    """The fields that have one of these variables, if their bit 0 is the variable `first`."""
    return [field for field in fields if any(first + bit in variables for bit in field.bits)]


def _shown(value: bool | int | str) -> str:
    return ("yes" if value else "no") if isinstance(value, bool) else str(value)


def _abridged(lines: list[list[str]]) -> list[Sequence[str]]:
    """The columns, less long stretches in which every signal just stays or counts on."""
    names, *columns = zip(*lines, strict=True)

    def change(step: int) -> list[object]:
        return [
            int(new) - int(old) if old.isdigit() and new.isdigit() else (old, new)
            for old, new in zip(columns[step - 1], columns[step], strict=True)
        ]

    def steady(step: int) -> bool:
        return 0 < step < len(columns) - 1 and change(step) == change(step + 1)

    kept: list[Sequence[str]] = [names]
    for dull, steps in groupby(range(len(columns)), key=steady):
        stretch = [columns[step] for step in steps]
        gap = ["..." if cell else "" for cell in stretch[0]]
        kept += [stretch[0], gap] if dull and len(stretch) > _SHORTEST_GAP else stretch
    return kept


def _pages(whole: list[Sequence[str]]) -> list[str]:
    """The table in pieces that fit a terminal, each with the first column."""
    names, *columns = whole
    room = max(_PAGE_WIDTH - max(map(len, names)), _PAGE_WIDTH // 2)
    pages: list[list[Sequence[str]]] = [[]]
    used = 0
    for column in columns:
        width = 2 + max(map(len, column))
        if pages[-1] and used + width > room:
            pages.append([])
            used = 0
        pages[-1].append(column)
        used += width
    return [table(list(zip(names, *page, strict=True))) for page in pages]
