"""The lines of a bench's log, which `replay` and `audit` both read."""

import json
from collections.abc import Generator
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from safehold_runtime.errors import InputError
from safehold_runtime.files import unreadable
from safehold_runtime.link import MAX_FRAME_BYTES

MAX_LINE_BYTES = 1024 * MAX_FRAME_BYTES
LOG_REMEDY = "Give a .jsonl file as `safehold hil` wrote it, or a board's recording."


def _parsed(text: bytes) -> Any:
    try:
        return from_json(text)  # twice as fast
    except ValueError:
        return json.loads(text)  # it also takes a file name that is no text, and a byte-order mark


def log_records(log: Path) -> Generator[tuple[int, dict[str, Any]], None, None]:
    """Each with its line's number, up to the last whole one."""
    try:
        with log.open("rb") as file:
            for line, text in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES + 1), b""), 1):
                if len(text) > MAX_LINE_BYTES:
                    problem = f"is longer than the limit of {MAX_LINE_BYTES:,} bytes"
                    raise InputError(log, problem, LOG_REMEDY, f"line {line}")
                if text.isspace():
                    continue
                try:
                    record = _parsed(text)
                except (ValueError, RecursionError):
                    if not text.endswith(b"\n"):
                        return  # cut off in the middle of writing
                    record = None
                if not isinstance(record, dict):
                    raise InputError(log, "is not a JSON object", LOG_REMEDY, f"line {line}")
                yield line, record
    except OSError as error:
        raise unreadable(log, error) from error
