"""Options that the board's commands share with the others."""

from pathlib import Path

import click

from safehold_runtime.port import DEFAULT_BAUD, DEFAULT_PATIENCE_S

# Readers report a missing file themselves, in the same words as a file that another one names.
FILE = click.Path(path_type=Path)


def seconds(text: str) -> float:
    value = float(text)
    if not 0 < value <= 1e6:
        raise ValueError(f"{text} is not between 0 and 1,000,000 seconds")
    return value


port_option = click.option(
    "--port", required=True, metavar="PORT", help="A serial device, or a pyserial URL."
)
baud_option = click.option(
    "--baud",
    type=click.IntRange(1, 2**31 - 1),
    default=DEFAULT_BAUD,
    metavar="RATE",
    help=f"The serial port's bits a second.  [default: {DEFAULT_BAUD}]",
)
patience_option = click.option(
    "--patience",
    "patience_s",
    type=seconds,
    default=DEFAULT_PATIENCE_S,
    metavar="SECONDS",
    help=f"Give up on a board that is silent for this long.  [default: {DEFAULT_PATIENCE_S:g}]",
)
link_key_option = click.option(
    "--link-key", type=FILE, metavar="FILE", help="The key that authenticates the link."
)
