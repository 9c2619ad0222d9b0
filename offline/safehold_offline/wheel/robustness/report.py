"""The files that a sweep writes."""

import csv
import io
from collections.abc import Sequence

import numpy as np

from safehold_offline.wheel.robustness.results import Results, Row

INDEX = "rates.csv"
_COUNTEREXAMPLE_START = (
    "perturbation",
    "strength",
    "snr_db",
    "file",
    "first_sample",
    "class",
    "rival",
)


def render(results: Results) -> dict[str, bytes]:
    from safehold_offline.wheel.robustness import plots  # matplotlib is slow to load

    rates, kept, coverage = results.rates(), results.end_to_end(), results.coverage()
    broken = list(results.counterexamples())
    bin_mNm = float(results.study.model.named.bin_mNm)
    return {
        INDEX: _table(rates),
        "end_to_end.csv": _table(kept),
        "regions.csv": _table(coverage),
        "counterexamples.csv": _table(broken)
        if broken
        else f"{','.join(_COUNTEREXAMPLE_START)}\n".encode(),
        "rates.png": plots.plot_rates(rates, "rate", "Envelopes proved to keep their class"),
        "detection.png": plots.plot_rates(
            rates, "detection_rate", "Envelopes proved to keep anomaly and none apart"
        ),
        "end_to_end.png": plots.plot_end_to_end(kept),
        "counterexamples.png": plots.plot_counterexamples(broken, bin_mNm),
        "regions.png": plots.plot_coverage(coverage),
    }


def _table(rows: Sequence[Row]) -> bytes:
    flat = [_cells(row) for row in rows]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(flat[0]) if flat else [], lineterminator="\n")
    writer.writeheader()
    writer.writerows(flat)
    return text.getvalue().encode(errors="backslashreplace")


def _cells(row: Row) -> Row:
    cells: Row = {}
    for name, value in row.items():
        if isinstance(value, np.ndarray):
            cells |= {f"{name}_{index}": str(number) for index, number in enumerate(value)}
        elif name == "file" and value.startswith(tuple("=+-@\t\r")):
            cells[name] = f"./{value}"  # a spreadsheet would take it for a formula
        else:
            cells[name] = f"{value:.6g}" if isinstance(value, float) else value
    return cells
