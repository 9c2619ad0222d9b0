"""`safehold bridge`."""

from typing import Any

import click

from safehold_runtime.commands.options import (
    baud_option,
    link_key_option,
    patience_option,
    port_option,
)
from safehold_runtime.port import DEFAULT_LISTEN


@click.command()
@port_option
@click.option(
    "--listen",
    default=DEFAULT_LISTEN,
    metavar="HOST:PORT",
    help=f"Take requests here, and answer each to its sender.  [default: {DEFAULT_LISTEN}]",
)
@click.option(
    "--telemetry",
    multiple=True,
    metavar="HOST:PORT",
    help="Send every reply here too. Give it once for each listener.",
)
@click.option(
    "--stream", metavar="HOST:PORT", help="Send every reply to whoever connects here by TCP."
)
@link_key_option
@baud_option
@patience_option
def bridge(**options: Any) -> None:
    """Share a board among programs that speak plain CCSDS packets over UDP."""
    from safehold_runtime.bridge import run_bridge

    run_bridge(**options)
