"""A table as ground software and spreadsheets export it: delimited text, or Parquet."""

import csv
import io
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import polars as pl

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
_EXPORT = "Export it as CSV or TSV in UTF-8, or as Parquet."


@dataclass(frozen=True, eq=False)
class Column:
    """Text cells are as written. Those from Parquet keep their type."""

    path: Path
    name: str
    cells: pl.Series
    lines: pl.Series  # of each cell in the file; for Parquet, its row

    def keep(self, rows: pl.Series) -> "Column":
        return Column(self.path, self.name, self.cells.filter(rows), self.lines.filter(rows))

    def error(self, problem: str, remedy: str, row: int | None = None) -> InputError:
        line = "" if row is None else f"line {self.lines[row]}, "
        return InputError(self.path, problem, remedy, f"{line}column {self.name!r}")

    def refuse(self, bad: pl.Series, problem: str, remedy: str) -> None:
        """Raises for the first bad cell, if there is one."""
        if len(rows := bad.arg_true()):
            raise self.error(f"{str(self.cells[rows[0]])[:60]!r} {problem}", remedy, rows[0])


def read_table(
    path: Path, is_wanted: Callable[[str], bool], limit_bytes: int = MAX_TABLE_BYTES
) -> list[Column]:
    """The header is the line with most wanted names. With no header, columns are numbered."""
    data = read_limited(path, limit_bytes)
    try:
        if data.startswith(b"PAR1"):
            frame = pl.read_parquet(io.BytesIO(data))
            names, first_line = frame.columns, 1
        else:
            names, frame, first_line = _read_text(path, data, is_wanted)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, csv.Error, OSError) as error:
        cause = str(error).strip().partition("\n")[0][:120]
        raise InputError(path, f"is not a whole table ({cause})", _EXPORT) from error
    lines = pl.int_range(first_line, first_line + frame.height, dtype=pl.UInt32, eager=True)
    return [Column(path, name, frame[:, n], lines) for n, name in enumerate(names)]


def _read_text(
    path: Path, data: bytes, is_wanted: Callable[[str], bool]
) -> tuple[list[str], pl.DataFrame, int]:
    if b"\0" in data[:1024]:
        raise InputError(path, "is neither UTF-8 text nor Parquet", _EXPORT)
    data = data.removeprefix(b"\xef\xbb\xbf")
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    try:
        data.decode()
    except UnicodeDecodeError as error:
        line = 1 + data.count(b"\n", 0, error.start)
        problem = f"is not UTF-8 text: it has the byte 0x{data[error.start]:02X}"
        raise InputError(path, problem, _EXPORT, f"line {line}") from error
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
    separator = _SNIFFER.sniff(sample[:_SNIFFED_CHARACTERS], marks).delimiter if marks else "\t"

    def cells(line: str) -> list[str]:
        row = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        return [cell.strip() for cell in row]

    if header is None:
        skip = next(n for n, line in enumerate(lines) if any(cells(line)))
        names = [str(n + 1) for n in range(max(len(cells(line)) for line in lines))]
    else:
        skip = header + 1
        names = [name.lstrip("%# ") or str(n + 1) for n, name in enumerate(cells(sample))]
    if len(names) > MAX_COLUMNS:
        raise InputError(path, f"has more than {MAX_COLUMNS:,} columns", "Export fewer.")
    body = b"".join(data.split(b"\n", skip)[skip:])
    # Our own header has one column more, to catch cells that the file's header does not name.
    own = separator.join(map(str, range(len(names) + 1))).encode()
    frame = pl.read_csv(
        own + b"\n" + body, separator=separator, infer_schema=False, truncate_ragged_lines=True
    )
    if len(extra := (frame[:, -1].str.strip_chars().str.len_bytes() > 0).arg_true()):
        raise InputError(
            path,
            f"has more cells than the {len(names)} that the header names",
            "If numbers have decimal commas, separate the cells with semicolons or tabs.",
            f"line {skip + 1 + extra[0]}",
        )
    return names, frame, skip + 1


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
        if cells and not _NUMBER.fullmatch(cells[0]):
            names = [cell for cell in cells if not _NUMBER.fullmatch(cell)]
            if (wanted := sum(map(is_wanted, cells))) or names == cells:
                # Where rows have decimal commas, a title's commas part no names.
                parted = bool(wanted) and marks[0] in line
                scores[number] = parted, wanted, len(names), len(cells), -number
    return max(scores, key=scores.__getitem__, default=None)
