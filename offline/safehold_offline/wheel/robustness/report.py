"""The files that a sweep writes."""

from collections.abc import Sequence

import numpy as np

from safehold_offline.wheel.robustness.results import SETTING, Results, Row
from safehold_offline.wheel.spreadsheet import to_csv

INDEX = "rates.csv"
# The first columns of the tables that may have no rows.
_RATES_START = (*SETTING, "class")
_COUNTEREXAMPLES_START = (*SETTING, "file", "first_sample", "class", "rival")


def render(results: Results) -> dict[str, bytes]:
    from safehold_offline.wheel.robustness import plots  # matplotlib is slow to load

    rates, kept, coverage = results.rates(), results.end_to_end(), results.coverage()
    broken = list(results.counterexamples())
    bin_mNm = float(results.study.model.named.bin_mNm)
    return {
        INDEX: _table(rates, _RATES_START),
        "end_to_end.csv": _table(kept),
        "regions.csv": _table(coverage),
        "counterexamples.csv": _table(broken, _COUNTEREXAMPLES_START),
        "rates.png": plots.plot_rates(rates, "rate", "Envelopes proved to keep their class"),
        "detection.png": plots.plot_rates(
            rates, "detection_rate", "Envelopes proved to keep anomaly and none apart"
        ),
        "end_to_end.png": plots.plot_end_to_end(kept),
        "counterexamples.png": plots.plot_counterexamples(broken, bin_mNm),
        "regions.png": plots.plot_coverage(coverage),
    }


def _table(rows: Sequence[Row], columns_if_empty: Sequence[str] = ()) -> bytes:
    flat = [_cells(row) for row in rows]
    return to_csv(list(flat[0]) if flat else columns_if_empty, flat)


def _cells(row: Row) -> Row:
    cells: Row = {}
    for name, value in row.items():
        if isinstance(value, np.ndarray):
            cells |= {f"{name}_{index}": str(number) for index, number in enumerate(value)}
        else:
            cells[name] = f"{value:.6g}" if isinstance(value, float) else value
    return cells
