"""A workbook's sheet as tab-separated text, so that it is read just as its export would be."""

import io
from collections.abc import Callable
from datetime import date, timedelta
from pathlib import Path

from python_calamine import (
    CalamineError,
    CalamineSheet,
    SheetMetadata,
    SheetTypeEnum,
    SheetVisibleEnum,
    load_workbook,
)

from safehold_offline.wheel.telemetry.containers import EXPORT, MAX_UNPACKED_BYTES, require_within
from safehold_runtime.errors import InputError

_HEAD_ROWS = 200
_BLANKS = str.maketrans('\t\r\n"', "    ")


def sheet_text(
    path: Path, data: bytes, is_wanted: Callable[[str], bool], chosen: str | None
) -> bytes:
    """By default, of the sheet whose header has most wanted names. Each row is one line."""
    try:
        book = load_workbook(io.BytesIO(data))
        names = [one.name for one in book.sheets_metadata if _is_meant(one, chosen)]
        best: list[str] = []
        top, sheet = -1, None
        for name in names:
            one = book.get_sheet_by_name(name, load_merged_cells=False)
            require_within(path, 8 * one.total_height * one.total_width, MAX_UNPACKED_BYTES)
            if one.height and (score := _score(one, is_wanted)) >= top:
                best, top, sheet = [*best, name] if score == top else [name], score, one
        if sheet is None and not chosen:
            raise InputError(path, "is empty", "Export it again.")
        if sheet is None or len(best) > 1:
            problem = "has several sheets like this" if best else f"has no data on {chosen!r}"
            listed = ", ".join(map(repr, (best or book.sheet_names)[:12]))
            remedy = "Choose one with --sheet, or save it as a file of its own."
            raise InputError(path, f"{problem} (it has {listed})", remedy)
        rows = sheet.to_python(skip_empty_area=False)
    except CalamineError as error:
        problem = f"cannot be read as a workbook ({str(error)[:120]})"
        raise InputError(path, problem, EXPORT) from error
    return "\n".join("\t".join(map(_text, row)) for row in rows).encode()


def _is_meant(sheet: SheetMetadata, chosen: str | None) -> bool:
    if chosen:
        return sheet.name.strip().casefold() == chosen.strip().casefold()
    return sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible


def _score(sheet: CalamineSheet, is_wanted: Callable[[str], bool]) -> int:
    rows = sheet.to_python(nrows=_HEAD_ROWS)
    return max(sum(is_wanted(one) for one in row if one and isinstance(one, str)) for row in rows)


def _text(cell: object) -> str:
    match cell:
        case float():
            return repr(cell).removesuffix(".0")
        case str():
            return cell.translate(_BLANKS)
        case timedelta():
            return f"{cell.total_seconds()} s"
        case date() if type(cell) is date:  # as the reader gives a time that falls on midnight
            return f"{cell} 00:00:00"
        case _:
            return str(cell)
