"""Options that the searching commands share."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from safehold_offline.report.output.files import withdrawn
from safehold_runtime.commands.options import FILE

F = TypeVar("F", bound=Callable[..., Any])

evidence_option = click.option(
    "--out", type=FILE, metavar="DIR", help="Write the inputs and evidence here, for `check`."
)

seed_option = click.option(
    "--seed",
    type=click.IntRange(0, 2**31 - 1),
    default=0,
    metavar="N",
    help="Seed for every random choice.  [default: 0]",
)

scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Run the jobs on this Dask cluster."
)


def verdict_option(
    name: str, is_verdict: Callable[[bytes], object], words: str, default: str | None = None
) -> Callable[[F], F]:
    """A file for the verdict. An earlier one is withdrawn before even a wrong option can fail."""

    def withdraw(context: click.Context, _: click.Parameter, path: Path | None) -> Path | None:
        context.with_resource(withdrawn(path, is_verdict))
        return path

    return click.option(
        name,
        type=FILE,
        metavar="FILE",
        default=default,
        is_eager=True,
        callback=withdraw,
        help=words,
    )


def search_options(default_timeout_s: float) -> Callable[[F], F]:
    """`--timeout`, `--seed` and `--jobs`."""
    timeout = click.option(
        "--timeout",
        "timeout_s",
        type=click.FloatRange(min=0, min_open=True),
        callback=_not_nan,
        default=default_timeout_s,
        show_default=True,
        metavar="SECONDS",
        help="Give up after this much wall time.",
    )
    jobs = click.option(
        "--jobs", type=click.IntRange(min=1), help="Worker processes.  [default: one a core]"
    )
    return lambda command: timeout(seed_option(jobs(command)))


def _not_nan(context: click.Context, parameter: click.Parameter, seconds: float) -> float:
    if math.isnan(seconds):
        raise click.BadParameter("nan is not a number of seconds.")
    return seconds
