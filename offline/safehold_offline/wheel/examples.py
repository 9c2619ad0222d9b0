"""A user's examples for a classifier: a table with its inputs, and the class of each row."""

from pathlib import Path

import numpy as np
import polars as pl
import scipy
from numpy.typing import NDArray

from safehold_offline.model.obligation import Reals
from safehold_offline.read.monitors import MonitorFiles
from safehold_offline.read.syntax import suggest
from safehold_offline.wheel.telemetry.cells import decimal_mark, numbers
from safehold_offline.wheel.telemetry.headings import absent
from safehold_offline.wheel.telemetry.table import Column, read_table
from safehold_runtime.classifier import Classifier
from safehold_runtime.errors import InputError
from safehold_runtime.functions import Floats
from safehold_runtime.graph import evaluate

MAX_EXAMPLES_BYTES = 64 << 20
_BENEFIT = 0.1  # of the doubt, as a share of each class's examples
_LABELS = ("label", "class")


def examples_by_class(classifier: Classifier, files: MonitorFiles) -> list[Floats]:
    rows, winners = read_examples(classifier, files, files.examples.path)
    return [rows[winners == n] for n in range(len(classifier.classes))]


def require_order(classifier: Classifier, files: MonitorFiles, examples: list[Floats]) -> None:
    """Regions would prove under the wrong names too, around the network's few mistakes."""
    count = len(classifier.classes)
    given = (evaluate(classifier.network, rows).argmax(axis=1) for rows in examples)
    shares = np.array([np.bincount(row, minlength=count) / max(len(row), 1) for row in given])
    _, best = scipy.optimize.linear_sum_assignment(
        shares.T + _BENEFIT * np.eye(count), maximize=True
    )
    if (best != np.arange(count)).any():
        order = ", ".join(repr(classifier.classes[n]) for n in best)
        problem = f"{files.network.name} misses these examples, as if its order were {order}"
        raise InputError(
            files.examples.path, problem, "Correct the monitor's `classes`, or the labels."
        )


def read_examples(
    classifier: Classifier, files: MonitorFiles, path: Path
) -> tuple[Floats, NDArray[np.int64]]:
    """Rows of the board's inputs, and their classes. Rows with a blank or NaN are left out."""
    wanted = [name.casefold() for name in files.columns]
    table = read_table(
        path, lambda x: x.strip().casefold() in (*wanted, *_LABELS), MAX_EXAMPLES_BYTES
    )
    by_name = {column.name.strip().casefold(): column for column in table}
    exact = {column.name.strip(): column for column in table}
    # A trend has the wheel monitor's own `label`, so a `class` beside it is the user's.
    labels = by_name.get("class") or by_name.get("label")
    if labels is None:
        raise absent(table, "has no column 'class' or 'label'", "Add one, with each row's class.")
    others = [column for column in table if column is not labels]
    if set(files.columns) <= exact.keys():
        others = [exact[name] for name in files.columns]
    elif len(set(wanted)) < len(set(files.columns)) and by_name.keys() & wanted:
        raise absent(
            table, "has names that differ only in letter case", "Spell each as the mission does."
        )
    elif set(wanted) <= by_name.keys():
        others = [by_name[name] for name in wanted]
    elif classifier.wheel is not None or len(others) != len(wanted) or by_name.keys() & wanted:
        name = next(x for x in files.columns if x.casefold() not in by_name)
        raise absent(table, f"has no column {name!r}", "Give a column for each of the inputs.")
    winners = _winners(labels, classifier.classes)
    rows = np.empty((len(winners), len(wanted)), np.float32)
    mark = decimal_mark(others, "Write decimals with a point.")
    with np.errstate(over="ignore"):
        rows[:, list(files.order)] = np.column_stack([_plain(column, mark) for column in others])
    usable = np.isfinite(rows).all(axis=1) & (winners >= 0)
    if not usable.any():
        raise InputError(path, "has no example", "Add rows, with a number for each input.")
    return rows[usable], winners[usable]


def _plain(column: Column, mark: str) -> Reals:
    found = numbers(column, mark)
    if found.units is not None:
        column.refuse(
            found.units.is_not_null(), "has a unit", "Give the number as the network takes it."
        )
    return found.values


def _winners(labels: Column, classes: tuple[str, ...]) -> NDArray[np.int64]:
    """By name, or by number from 0. A blank is -1."""
    known = {"": -1} | {str(n): n for n in range(len(classes))}
    known |= {name.casefold(): n for n, name in enumerate(classes)}
    exact = {name: n for n, name in enumerate(classes)}
    cells = labels.cells.cast(pl.String).fill_null("").str.strip_chars(' \t"')
    numbered = cells.str.replace(",", ".").cast(pl.Float64, strict=False)
    texts = [text if x is None else f"{x:g}" for text, x in zip(cells, numbered, strict=True)]
    for row, text in enumerate(texts):
        if text.casefold() not in known:
            raise labels.error(f"{text[:40]!r} is not a class", suggest(text, list(classes)), row)
    return np.array([exact.get(text, known[text.casefold()]) for text in texts], np.int64)
