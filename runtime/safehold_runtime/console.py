"""What every command shares: `--json`, progress on standard error, and exit codes."""

import json
import logging
import os
import sys
from collections.abc import Mapping, Sequence
from typing import NoReturn

import click

from safehold_runtime.files import unwritable
from safehold_runtime.verdict import Word

EXIT_CODES = {Word.PROVED: 0, Word.PASSED: 0, Word.REFUTED: 1, Word.FAILED: 1, Word.UNKNOWN: 3}
EXIT_CODES[Word.LIKELY] = 0
EXIT_BAD_INPUT = 2
EXIT_BUG = 70
EXIT_INTERRUPTED = 130

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object on standard output."
)


def show_progress() -> None:
    """Send what the library logs to the `safehold` logger to standard error."""
    logger = logging.getLogger("safehold")
    logger.handlers = [logging.StreamHandler()]
    logger.setLevel(logging.INFO)
    logger.propagate = False


def show(text: str) -> None:
    """Print on standard output, which may be a file on a full disk."""
    try:
        click.echo(text)
    except BrokenPipeError:
        raise  # click ends the command quietly
    except OSError as error:
        # Python would otherwise try again as it exits, and change the exit code.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise unwritable("standard output", error) from error


def finish(as_json: bool, verdict: Word, text: str, fields: Mapping[str, object]) -> NoReturn:
    """Print a command's result, and exit with the code of its verdict."""
    show(json.dumps({"verdict": verdict, **fields}, allow_nan=False) if as_json else text)
    raise click.exceptions.Exit(EXIT_CODES[verdict])


def printable(text: str) -> str:
    """With escapes for control characters, which steer a terminal and which XML cannot hold."""
    return "".join(one if one.isprintable() else ascii(one)[1:-1] for one in text)


def table(rows: Sequence[tuple[str, ...]]) -> str:
    """Rows as aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
