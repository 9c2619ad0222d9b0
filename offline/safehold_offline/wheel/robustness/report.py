"""A sweep's results as files, as text and as JSON."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from safehold_offline.report.output.files import head
from safehold_offline.wheel.robustness.results import ALL, CAVEAT, SETTING, Results, Row
from safehold_offline.wheel.spreadsheet import to_csv
from safehold_runtime.console import table
from safehold_runtime.wheel import WheelModel

INDEX = "rates.csv"
_TABLES = INDEX, "end_to_end.csv", "regions.csv", "counterexamples.csv"
_PLOTS = "rates.png", "detection.png", "end_to_end.png", "counterexamples.png", "regions.png"
FILES = _TABLES + _PLOTS
# The first columns of the tables that may have no rows.
_RATES_START = (*SETTING, "class")
_COUNTEREXAMPLES_START = (*SETTING, "file", "first_sample", "class", "rival")


def is_index(path: Path) -> bool:
    return head(path).startswith(",".join(_RATES_START).encode())


def render(results: Results) -> dict[str, bytes]:
    from safehold_offline.wheel.robustness import plots  # matplotlib is slow to load

    rates, kept, coverage = results.rates(), results.end_to_end(), results.coverage()
    broken = list(results.counterexamples())
    model, classes = results.study.model, results.study.class_names
    tables = (
        _csv(rates, _RATES_START),
        _csv(kept),
        _csv(coverage),
        _csv(broken, _COUNTEREXAMPLES_START),
    )
    kept_apart = "Envelopes proved to keep anomaly and none apart"
    pictures = (
        plots.plot_rates(rates, classes, "rate", "Envelopes proved to keep their class"),
        plots.plot_rates(rates, classes, "detection_rate", kept_apart),
        plots.plot_end_to_end(kept),
        plots.plot_counterexamples(broken, float(model.named.bin_mNm))
        if isinstance(model, WheelModel)
        else None,
        plots.plot_coverage(coverage),
    )
    return {name: data for name, data in zip(FILES, tables + pictures, strict=True) if data}


def _csv(rows: Sequence[Row], columns_if_empty: Sequence[str] = ()) -> bytes:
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


def as_fields(results: Results) -> dict[str, object]:
    return {
        "windows": results.study.windows,
        "correct": len(results.study.subjects),
        "note": CAVEAT,
        "rates": results.rates(),
        "end_to_end": results.end_to_end(),
        "regions": results.coverage(),
    }


def as_text(results: Results) -> str:
    study = results.study
    paragraphs = (
        f"{len(study.subjects):,} of {study.windows:,} windows are labelled correctly. Of those:",
        _sweep_table(results),
        f"{CAVEAT}\nThe last column is sampled, at 95% confidence.",
        _region_table(results),
    )
    return "\n\n".join(paragraphs)


def _sweep_table(results: Results) -> str:
    rates = {(r["perturbation"], r["strength"]): r for r in results.rates() if r["class"] == ALL}
    rows: list[tuple[str, ...]] = [
        ("perturbation", "strength", "proved", "detection proved", "label kept, at least")
    ]
    for kept in results.end_to_end():
        if kept["label"] == ALL:
            proved = rates.get((kept["perturbation"], kept["strength"]), {})
            shares = proved.get("rate"), proved.get("detection_rate"), kept["label_kept_lower_95"]
            rows.append((kept["perturbation"], f"{kept['strength']:g}", *map(_percent, shares)))
    return table(rows)


def _region_table(results: Results) -> str:
    rows = [("region", "verdict", "covers", "published constraints alone", "")]
    rows += (
        (row["class"], row["verdict"], _percent(row["coverage"]), _published(row), row["note"])
        for row in results.coverage()
    )
    ours = isinstance(results.study.model, WheelModel)
    return table([row if ours else row[:3] + row[4:] for row in rows])


def _percent(share: float | None) -> str:
    """Rounded down, so that 100.0% means all."""
    return "-" if share is None else f"{int(1000 * share + 1e-9) / 10:.1f}%"


def _published(row: Row) -> str:
    if row.get("published_trimmed_to") is None:
        return str(row.get("published_verdict"))
    trimmed = "" if row["published_trimmed_to"] == 1 else " once trimmed"
    return f"{_percent(row['published_proved_coverage'])}{trimmed}"
