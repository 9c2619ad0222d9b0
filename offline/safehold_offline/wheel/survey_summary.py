"""What `classify` and `friction` tell their user: as text, as JSON and as the trend's table.

Only `classify`'s answers are `labelled`.
"""

from collections.abc import Iterable

from safehold_offline.wheel.analysis import Analysis, Answer, Stretch, shortest
from safehold_offline.wheel.spreadsheet import to_csv
from safehold_runtime.console import printable

_FIT_COLUMNS = (
    "dry_mNm",
    "dry_error_mNm",
    "viscous_mNm_s_per_rad",
    "viscous_error_mNm_s_per_rad",
    "noise_mNm",
)
_WINDOW_COLUMNS = ("start", "end", "samples", "glitches", "jumps", *_FIT_COLUMNS)


def headline(answer: Answer, *, labelled: bool) -> str:
    if labelled:
        return answer.label or "cannot tell"
    if answer.dry_mNm is None:
        return "friction is not observable"
    return f"dry {answer.dry_mNm:.4g} mNm, viscous {answer.viscous_mNm_s_per_rad:.4g} mNm s/rad"


def as_text(analysis: Analysis, *, labelled: bool) -> str:
    answer = analysis.answer
    first = f"{printable(analysis.name)}: {headline(answer, labelled=labelled)}"
    if answer.label:
        first += " (certified)" if answer.certified else " (uncertified)"
    return "\n  ".join((first, answer.reason, *(f"note: {note}" for note in analysis.notes)))


def as_fields(analysis: Analysis, *, labelled: bool) -> dict[str, object]:
    answer = analysis.answer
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


def trend_csv(analyses: Iterable[Analysis], *, labelled: bool) -> bytes:
    """One row for each window of each recording."""
    rows: list[dict[str, object]] = []
    for one in analyses:
        own = [_row(window, labelled) for window in one.windows] or [{"reason": one.answer.reason}]
        rows += ({"file": one.name, **row} for row in own)
    verdict_columns = ("label", "certified") if labelled else ()
    return to_csv(("file", *_WINDOW_COLUMNS, *verdict_columns, "reason"), rows)


def _row(window: Stretch, labelled: bool) -> dict[str, object]:
    answer, features = window.answer, window.features
    fit = (
        features.dry_mNm,
        features.dry_error_mNm,
        features.viscous_mNm_s_rad,
        features.viscous_error_mNm_s_rad,
        features.noise_mNm,
    )
    values = (
        *(window.start, window.end, features.samples, features.glitches, features.jumps),
        *(None if answer.dry_mNm is None else shortest(one) for one in fit),
    )
    row: dict[str, object] = dict(zip(_WINDOW_COLUMNS, values, strict=True))
    return row | _verdict(answer, labelled) | {"reason": answer.reason}


def _verdict(answer: Answer, labelled: bool) -> dict[str, object]:
    return {"label": answer.label, "certified": answer.certified} if labelled else {}
