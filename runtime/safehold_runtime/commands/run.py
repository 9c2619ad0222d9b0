"""`safehold run`."""

from typing import Any

import click

from safehold_runtime import console
from safehold_runtime.commands.options import (
    FILE,
    baud_option,
    link_key_option,
    port_option,
    seconds,
)
from safehold_runtime.port import DEFAULT_WATCHDOG_S
from safehold_runtime.verdict import Word


@click.command()
@port_option
@click.option("--trust", required=True, type=FILE, metavar="PUB", help="Fly only what it signed.")
@click.option("--store", required=True, type=FILE, metavar="DIR", help="Keep the bundles here.")
@link_key_option
@baud_option
@click.option(
    "--reconnect/--no-reconnect",
    default=True,
    help="Wait for a port that vanishes to come back (the default), or stop.",
)
@click.option(
    "--deadline",
    "deadline_s",
    type=seconds,
    metavar="SECONDS",
    help="Disarm if a period's work takes longer.  [default: the mission's period]",
)
@click.option(
    "--watchdog",
    "watchdog_s",
    type=seconds,
    default=DEFAULT_WATCHDOG_S,
    metavar="SECONDS",
    help=f"Restart if a request takes longer.  [default: {DEFAULT_WATCHDOG_S:g}]",
)
@click.option(
    "--record", type=FILE, metavar="FILE", help="Record the flight, for `audit` and `replay`."
)
@console.json_option
def run(as_json: bool, **options: Any) -> None:
    """Be the board: check bundles, and fly them over a serial port."""
    from safehold_runtime.serve import run_board

    status = run_board(**options)
    text = f"Stopped after {status.steps:,} steps."
    console.finish(as_json, Word.PASSED, text, {"steps": status.steps})
