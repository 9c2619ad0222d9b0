"""Tables that name a user's files, as CSV that a spreadsheet shows and does not run."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from safehold_runtime.console import printable


def to_csv(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> bytes:
    """Only the column `file` may hold a user's text."""
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    for row in rows:
        name = printable(row.get("file", ""))
        like_formula = name.lstrip().startswith(tuple("=+-@"))
        writer.writerow({**row, "file": f"./{name}" if like_formula else name})
    return text.getvalue().encode()
