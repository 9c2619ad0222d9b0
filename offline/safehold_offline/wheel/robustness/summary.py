"""A sweep's results as text and as JSON."""

from safehold_offline.wheel.robustness.results import ALL, CAVEAT, Results, Row
from safehold_runtime.console import table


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
    rows = [
        (row["class"], row["verdict"], _percent(row["coverage"]), _published(row), row["note"])
        for row in results.coverage()
    ]
    return table([("region", "verdict", "covers", "published constraints alone", ""), *rows])


def _percent(share: float | None) -> str:
    """Rounded down, so that 100.0% means all."""
    return "-" if share is None else f"{int(1000 * share + 1e-9) / 10:.1f}%"


def _published(row: Row) -> str:
    if row["published_trimmed_to"] is None:
        return str(row["published_verdict"])
    trimmed = "" if row["published_trimmed_to"] == 1 else " once trimmed"
    return f"{_percent(row['published_proved_coverage'])}{trimmed}"
