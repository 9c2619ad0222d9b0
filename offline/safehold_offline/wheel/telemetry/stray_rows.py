"""Rows of a text table that hold no sample: torn lines, and a spreadsheet's totals."""

import polars as pl

_MOST_TORN = 0.05  # a larger share of the lines is the file's format, and no accident
_TOTAL = (
    r"(?i)^\s*(grand |sub-?)?(totals?|sum|summe|gesamt|average|avg|mean|mittelwert|median|count"
    r"|min(imum)?|max(imum)?|st(an)?d(ard)?\.? ?(dev(iation)?)?)\.?(:.*| \(.*\))?\s*$"
)
_LAST_ROWS = 20


def overfull(frame: pl.DataFrame) -> pl.Series:
    """Rows with a cell in the frame's last column, which the file's header does not name."""
    return (frame[:, -1].str.strip_chars().str.len_bytes() > 0).fill_null(False)


def torn(frame: pl.DataFrame, body: bytes, separator: str) -> pl.Series:
    """Lines with too many cells or too few, where those are rare. `frame` is read from `body`."""
    found = pl.repeat(False, frame.height, eager=True)
    for rows in (overfull(frame), _short(frame, body, separator)):
        if 0 < rows.sum() <= _MOST_TORN * frame.height:
            found |= rows
    return found


def without_torn_quotes(body: bytes) -> bytes:
    """A line that is torn inside quotes would swallow the next ones. It becomes one short line."""
    lines = pl.Series([body.decode()]).str.split("\n")[0]
    quotes = lines.str.count_matches('"', literal=True)
    broken = quotes % 2 == 1
    # Where most lines have no quotes, these are likelier to be a remark's, over several lines.
    if not 0 < broken.sum() <= _MOST_TORN * (quotes > 0).sum():
        return body
    return str(lines.set(broken, "torn").str.join("\n").item()).encode()


def _short(frame: pl.DataFrame, body: bytes, separator: str) -> pl.Series:
    """The frame has null for a cell that is absent, but also for one that is only empty."""
    unfinished = frame[:, -2].is_null()
    if not unfinished.any():
        return unfinished
    lines = pl.Series([body.removesuffix(b"\n").decode()]).str.split("\n")[0]
    if len(lines) != frame.height:  # a quoted cell has a line break
        return pl.repeat(False, frame.height, eager=True)
    cells = lines.str.count_matches(separator, literal=True) + 1
    short = unfinished & (cells < frame.width - 1) & ~lines.str.contains(r"^\s*([#%]|$)")
    return pl.Series(short)


def totals(frame: pl.DataFrame) -> pl.Series:
    """Rows at either end that begin with a word such as Total, unlike the rows between them."""
    found = pl.repeat(False, frame.height, eager=True)
    for rows in (range(frame.height)[:_LAST_ROWS], range(frame.height)[-_LAST_ROWS:]):
        part = frame.slice(rows.start, len(rows))
        begun = pl.repeat(False, len(rows), eager=True)
        for cells, whole in zip(part, frame, strict=True):
            labelled = cells.str.contains(_TOTAL).fill_null(False) & ~begun
            # A tag column may say "mean" of every row.
            if labelled.any() and whole.str.contains(_TOTAL).sum() <= _most_totals(frame.height):
                found.scatter(labelled.arg_true() + rows.start, True)
            begun |= (cells.str.strip_chars() != "").fill_null(False)
            if begun.all():
                break
    return found


def _most_totals(height: int) -> float:
    return min(_LAST_ROWS, height / 3)


def note(lines: pl.Series, what: str) -> str:
    """`what` is singular, and has a {} where the plural has its s."""
    if len(lines) == 1:
        return f"one {what.format('')} was skipped (line {lines[0]})"
    return f"{len(lines):,} {what.format('s')} were skipped (the first is line {lines[0]})"
