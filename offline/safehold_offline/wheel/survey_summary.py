"""What `classify` and `friction` tell their user: as text, as JSON and as the trend's table."""

from collections.abc import Sequence

from safehold_offline.wheel.analysis import Analysis, Answer, Stretch, shortest
from safehold_offline.wheel.spreadsheet import to_csv
from safehold_runtime.classifier import FEATURES, feature_vector
from safehold_runtime.console import printable

_COUNTS = ("samples", "glitches", "jumps")
_FIT = ("dry_mNm", "dry_error_mNm", "viscous_mNm_s_rad", "viscous_error_mNm_s_rad", "noise_mNm")
_FIT_COLUMNS = {name.replace("s_rad", "s_per_rad"): name for name in _FIT}  # and their features
# The other features that a user's own classifier may read.
_LAST = tuple(name for name in FEATURES if name not in (*_COUNTS, *_FIT_COLUMNS))


def headline(analysis: Analysis) -> str:
    answer = analysis.answer
    if analysis.labelled:
        return answer.label or "cannot tell"
    if answer.dry_mNm is None:
        return "friction is not observable"
    return f"dry {answer.dry_mNm:.4g} mNm, viscous {answer.viscous_mNm_s_per_rad:.4g} mNm s/rad"


def as_text(analysis: Analysis) -> str:
    answer = analysis.answer
    first = f"{printable(analysis.name)}: {headline(analysis)}"
    if answer.label:
        first += " (certified)" if answer.certified else " (uncertified)"
    return "\n  ".join((first, answer.reason, *(f"note: {note}" for note in analysis.notes)))


def as_fields(analysis: Analysis) -> dict[str, object]:
    answer, labelled = analysis.answer, analysis.labelled
    windows = [
        _row(one, labelled)
        | {"pulses": one.features.pulses.tolist(), "steps": one.features.steps.tolist()}
        for one in analysis.windows
    ]
    return {
        "file": analysis.name,
        "reason": answer.reason,
        "dry_mNm": answer.dry_mNm,
        "viscous_mNm_s_per_rad": answer.viscous_mNm_s_per_rad,
        **_verdict(answer, labelled),
        "notes": analysis.notes,
        "bin_mNm": float(analysis.settings.bin_mNm) if analysis.settings else None,
        "windows": windows,
    }


def trend_csv(analyses: Sequence[Analysis]) -> bytes:
    """One row for each window of each recording."""
    rows: list[dict[str, object]] = []
    for one in analyses:
        own = [_row(window, one.labelled) | _last_columns(window) for window in one.windows]
        rows += ({"file": one.name, **row} for row in own or [_whole(one.answer)])
    verdict_columns = ("label", "certified") if analyses[0].labelled else ()
    return to_csv(
        ("file", "start", "end", *_COUNTS, *_FIT_COLUMNS, *verdict_columns, "reason", *_LAST), rows
    )


def _last_columns(window: Stretch) -> dict[str, object]:
    values = dict(zip(FEATURES, feature_vector(window.features), strict=True))
    return {name: shortest(values[name]) for name in _LAST}


def _whole(answer: Answer) -> dict[str, object]:
    fit = {"dry_mNm": answer.dry_mNm, "viscous_mNm_s_per_rad": answer.viscous_mNm_s_per_rad}
    return {**fit, "reason": answer.reason}


def _row(window: Stretch, labelled: bool) -> dict[str, object]:
    answer, features = window.answer, window.features
    row: dict[str, object] = {"start": window.start, "end": window.end}
    row |= {name: getattr(features, name) for name in _COUNTS}
    for column, name in _FIT_COLUMNS.items():
        row[column] = None if answer.dry_mNm is None else shortest(getattr(features, name))
    return row | _verdict(answer, labelled) | {"reason": answer.reason}


def _verdict(answer: Answer, labelled: bool) -> dict[str, object]:
    return {"label": answer.label, "certified": answer.certified} if labelled else {}
