"""What every command shares: `--json`, progress on standard error, and exit codes."""

import json
import logging
from collections.abc import Mapping, Sequence
from typing import NoReturn

import click

EXIT_CODES = {"proved": 0, "passed": 0, "refuted": 1, "failed": 1, "unknown": 3}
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


def finish(as_json: bool, verdict: str, text: str, fields: Mapping[str, object]) -> NoReturn:
    """Print a command's result, and exit with the code of its verdict."""
    click.echo(json.dumps({"verdict": verdict, **fields}, allow_nan=False) if as_json else text)
    raise click.exceptions.Exit(EXIT_CODES[verdict])


def table(rows: Sequence[tuple[str, ...]]) -> str:
    """Rows as aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
