"""The options of every command that reads telemetry."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any

import click

from safehold_offline.wheel.telemetry.options import Reading

_MARKS = {"point": ".", "comma": ","}
_OF_TABLES = (
    click.option("--time", metavar="COLUMN", help="The time column's name, or number from 1."),
    click.option("--sheet", metavar="NAME", help="Of a workbook that has several."),
    click.option("--time-unit", metavar="UNIT", help="Of numeric times, such as s or ms."),
    click.option("--speed-unit", metavar="UNIT", help="Such as rpm, rad/s or deg/s."),
    click.option("--torque-unit", metavar="UNIT", help="Such as mNm or Nm."),
    click.option(
        "--date-order",
        type=click.Choice(["dmy", "mdy", "ymd"], case_sensitive=False),
        help="For dates such as 01/02/2025.",
    ),
    click.option(
        "--decimal-mark",
        type=click.Choice(list(_MARKS), case_sensitive=False),
        callback=lambda context, parameter, word: _MARKS.get(word),
        help="For numbers such as 1,234.",
    ),
)
_OF_A_WHEEL = (
    click.option("--speed", metavar="COLUMN", help="The wheel speed column."),
    click.option("--friction", metavar="COLUMN", help="The friction torque column."),
    click.option("--motor-torque", metavar="COLUMN", help="Derive friction from this column."),
    click.option("--motor-current", metavar="COLUMN", help="Or from this, with --torque-constant."),
    click.option("--wheel", metavar="TAG", help="Read only the rows with this tag, such as RW2."),
    click.option("--current-unit", metavar="UNIT", help="Such as A or mA."),
    click.option("--torque-constant", metavar="AMOUNT", help="The motor's, such as '25 mNm/A'."),
    click.option("--inertia", metavar="AMOUNT", help="The wheel's, such as '0.004 kg m^2'."),
    click.option(
        "--torque-timing",
        type=click.Choice(["before", "after", "around"], case_sensitive=False),
        help="When a motor's torque acts, from its time stamp. A board's is before.",
    ),
    click.option("--coast-down", is_flag=True, help="Derive friction from an unpowered fall."),
    click.option("--filled-down", is_flag=True, help="A repeated value is not a new sample."),
)


def reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command gets them all as one argument, `reading`."""
    return _gathered(command, _OF_A_WHEEL + _OF_TABLES)


def table_options(command: Callable[..., None]) -> Callable[..., None]:
    """The same, without those that choose a wheel's channels."""
    return _gathered(command, _OF_TABLES)


def _gathered(command: Callable[..., None], options: Sequence[Any]) -> Callable[..., None]:
    @functools.wraps(command)
    def gathered(**arguments: Any) -> None:
        names = [one.name for one in fields(Reading) if one.name in arguments]
        reading = Reading(**{name: arguments.pop(name) for name in names})
        command(reading=reading, **arguments)

    result: Callable[..., None] = gathered
    for option in reversed(options):
        result = option(result)
    return result
