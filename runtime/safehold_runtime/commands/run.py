from pathlib import Path

import click

from safehold_runtime import console
from safehold_runtime.commands.options import baud_option, port_option

_PATH = click.Path(path_type=Path)


@click.command()
@port_option
@click.option("--trust", required=True, type=_PATH, metavar="PUB", help="Fly only what it signed.")
@click.option("--store", required=True, type=_PATH, metavar="DIR", help="Keep the bundle here.")
@baud_option
@click.option(
    "--reconnect/--no-reconnect",
    default=True,
    help="Wait for a port that vanishes to come back (the default), or stop.",
)
@console.json_option
def run(port: str, trust: Path, store: Path, baud: int, reconnect: bool, as_json: bool) -> None:
    """Be the board: check bundles, and fly them over a serial port."""
    from safehold_runtime.board import run_board

    status = run_board(port, trust, store, baud=baud, reconnect=reconnect)
    text = f"Stopped after {status.steps:,} steps."
    console.finish(as_json, "passed", text, {"steps": status.steps})
