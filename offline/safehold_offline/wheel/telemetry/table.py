"""A table as ground software and spreadsheets export it: delimited text, xlsx or Parquet."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from safehold_offline.wheel.telemetry import stray_rows
from safehold_offline.wheel.telemetry.containers import (
    EXPORT,
    ZIP,
    as_utf8,
    require_within,
    unpacked,
)
from safehold_offline.wheel.telemetry.workbook import sheet_text
from safehold_runtime.errors import InputError
from safehold_runtime.files import read_limited

MAX_TABLE_BYTES = 2 << 30
MAX_COLUMNS = 4096
_HEAD_LINES = 200  # the header is among these
_HEAD_BYTES = 1 << 20
_SNIFFED_CHARACTERS = 500  # its patterns are slow on long lines
_SNIFFER = csv.Sniffer()
_SNIFFER.preferred = list("\t;|,")  # the comma comes last, since it may be a decimal mark
_NUMBER = re.compile(r"[-+]?\.?\d[\d.,:/eETZ +-]*")
_ANNOTATION = re.compile(r"#(group|datatype|default)[,;\t]")  # InfluxDB's, above each header
_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"


@dataclass(frozen=True, eq=False)
class Column:
    """Text cells are as written. Those from Parquet keep their type."""

    path: Path
    name: str
    cells: pl.Series
    lines: pl.Series  # of each cell in the file; for Parquet, its row
    notes: tuple[str, ...] = ()  # on the lines of its file that were skipped

    def keep(self, rows: pl.Series) -> "Column":
        return replace(self, cells=self.cells.filter(rows), lines=self.lines.filter(rows))

    def error(self, problem: str, remedy: str, row: int | None = None) -> InputError:
        line = "" if row is None else f"line {self.lines[row]}, "
        return InputError(self.path, problem, remedy, f"{line}column {self.name!r}")

    def refuse(self, bad: pl.Series, problem: str, remedy: str) -> None:
        """Raises for the first bad cell, if there is one."""
        if len(rows := bad.arg_true()):
            raise self.error(f"{str(self.cells[rows[0]])[:60]!r} {problem}", remedy, rows[0])


def read_table(
    path: Path,
    is_wanted: Callable[[str], bool],
    limit_bytes: int = MAX_TABLE_BYTES,
    *,
    sheet: str | None = None,
    every_row: bool = False,
) -> list[Column]:
    """The header is the line with most wanted names. With no header, columns are numbered.

    Torn lines and totals are skipped, and each column's `notes` say so, unless `every_row` counts.
    """
    data = unpacked(path, read_limited(path, limit_bytes), limit_bytes)
    try:
        if data.startswith(b"PAR1"):
            return _read_parquet(path, data, limit_bytes)
        if data.startswith((ZIP, _OLD_WORKBOOK)):
            return _read_text(path, sheet_text(path, data, is_wanted, sheet), is_wanted, every_row)
        data = as_utf8(path, data)
        return _read_text(path, data, is_wanted, every_row)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, csv.Error, OSError) as error:
        cause = str(error).strip().partition("\n")[0][:120]
        raise InputError(path, f"is not a whole table ({cause})", EXPORT) from error


def _read_parquet(path: Path, data: bytes, limit_bytes: int) -> list[Column]:
    source = pl.scan_parquet(io.BytesIO(data))
    cells = source.select(pl.len()).collect().item() * len(source.collect_schema())
    require_within(path, 8 * cells, limit_bytes)
    frame = source.collect()
    lines = _numbered(frame, 1)
    return [Column(path, cells.name, cells, lines) for cells in frame]


def _numbered(frame: pl.DataFrame, first: int) -> pl.Series:
    return pl.int_range(first, first + frame.height, dtype=pl.UInt32, eager=True)


def _read_text(
    path: Path, data: bytes, is_wanted: Callable[[str], bool], every_row: bool
) -> list[Column]:
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    lines = _head(data)
    if not (filled := [line for line in lines if line.strip(' \t;|,"')]):
        raise InputError(path, "is empty", "Export it again.")
    # A name or a title may hold any mark, but a separator is in the rows too.
    rows = [line for line in filled[(len(filled) - 1) // 2 :] if line[0] not in "#%"] or filled
    if not (marks := "".join(one for one in _SNIFFER.preferred if one in "".join(rows))):
        data = _with_tabs_for_spaces(data)
        lines = _head(data)
    header = _header(lines, marks or "\t", is_wanted)
    sample = rows[0] if header is None else lines[header]
    if header is None and marks:  # any one row may be torn
        sample = max(rows, key=lambda line: sum(mark in line for mark in marks))
    separator = _SNIFFER.sniff(sample[:_SNIFFED_CHARACTERS], marks).delimiter if marks else "\t"

    def cells(line: str) -> list[str]:
        row = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        return [cell.strip() for cell in row]

    if header is None:
        skip = next(n for n, line in enumerate(lines) if any(cells(line)))
        widths = Counter(len(cells(line)) for line in lines if line.strip())
        usual = [width for width, count in widths.items() if count > widths.total() / 20]
        names = [str(n + 1) for n in range(max(usual or widths))]
    else:
        skip = header + 1
        names = [name.lstrip("%# ") or str(n + 1) for n, name in enumerate(cells(sample))]
    if len(names) > MAX_COLUMNS:
        raise InputError(path, f"has more than {MAX_COLUMNS:,} columns", "Export fewer.")
    body = b"".join(data.split(b"\n", skip)[skip:])
    frame, numbers, notes = _read_rows(path, body, separator, len(names), skip + 1, every_row)
    return [Column(path, name, frame[:, n], numbers, notes) for n, name in enumerate(names)]


def _read_rows(
    path: Path, body: bytes, separator: str, width: int, first_line: int, every_row: bool
) -> tuple[pl.DataFrame, pl.Series, tuple[str, ...]]:
    """The cells, each row's line, and notes on the lines that are skipped."""
    if not every_row and b'"' in body:
        body = stray_rows.without_torn_quotes(body)
    # Our own header has one column more, to catch cells that the file's header does not name.
    own = separator.join(map(str, range(width + 1))).encode()
    frame = pl.read_csv(
        own + b"\n" + body, separator=separator, infer_schema=False, truncate_ragged_lines=True
    )
    lines, notes = _numbered(frame, first_line), []
    if not every_row:
        totals = stray_rows.totals(frame)
        torn = stray_rows.torn(frame, body, separator) & ~totals
        for rows, what in ((torn, "torn line{}"), (totals, "row{} of totals")):
            if rows.any():
                notes.append(stray_rows.note(lines.filter(rows), what))
        if notes:
            frame, lines = frame.filter(~(torn | totals)), lines.filter(~(torn | totals))
    if len(extra := stray_rows.overfull(frame).arg_true()):
        raise InputError(
            path,
            f"has more cells than the {width} that the header names",
            "If numbers have decimal commas, separate the cells with semicolons or tabs.",
            f"line {lines[extra[0]]}",
        )
    return frame, lines, tuple(notes)


def _head(data: bytes) -> list[str]:
    text = data[:_HEAD_BYTES].decode(errors="ignore")  # the cut may fall inside a character
    return text.split("\n", _HEAD_LINES)[:_HEAD_LINES]


def _with_tabs_for_spaces(data: bytes) -> bytes:
    """But not those before a bracketed unit, within a date and time, or after a comment's mark."""
    data = re.sub(rb"(?m)^ +| +$", b"", data)
    data = re.sub(rb" +(?![ (\[]|\d\d?:\d\d)", b"\t", data)
    return re.sub(rb"(?m)^[#%]+\t", b"# ", data)


def _header(lines: list[str], marks: str, is_wanted: Callable[[str], bool]) -> int | None:
    """Among the lines that are no row of numbers, that with most wanted names, then most names."""
    scores = {}
    for number, line in enumerate(lines):
        cells = [cell for part in re.split(f"[{marks}]", line) if (cell := part.strip().strip('"'))]
        # pandas numbers the columns that it has no names for.
        counted = cells[:2] in (["0", "1"], ["0", *cells[-1:]]) and is_wanted(cells[-1])
        if cells and (counted or not _NUMBER.fullmatch(cells[0])) and not _ANNOTATION.match(line):
            names = [cell for cell in cells if not _NUMBER.fullmatch(cell)]
            # In a log with no header, a lone message such as "Ready" names no column.
            lone = len(cells) == 1 and any(marks[0] in one for one in lines[number + 1 :])
            wanted = sum(map(is_wanted, cells))
            if (wanted or names == cells) and not lone:
                # Where rows have decimal commas, a title's commas part no names.
                parted = bool(wanted) and marks[0] in line
                scores[number] = parted, wanted, len(names), len(cells), -number
    return max(scores, key=scores.__getitem__, default=None)
