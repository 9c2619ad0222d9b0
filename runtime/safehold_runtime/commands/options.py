"""Options that the commands with a serial port share."""

import click

from safehold_runtime.port import DEFAULT_BAUD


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
    default=10.0,
    metavar="SECONDS",
    help="Give up on a board that is silent for this long.  [default: 10]",
)
