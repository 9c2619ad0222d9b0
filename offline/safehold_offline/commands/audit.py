"""`safehold audit`."""

import os
from pathlib import Path

import click
from click.core import ParameterSource

from safehold_offline.commands.options import verdict_option
from safehold_offline.commands.telemetry import table_options
from safehold_offline.report.output.files import require_writable, write_files
from safehold_offline.wheel.telemetry.options import AS_WRITTEN, Reading
from safehold_runtime import console
from safehold_runtime.commands.options import FILE
from safehold_runtime.errors import InputError


def _is_our_page(head: bytes) -> bool:
    return b"default-src 'none'" in head and b"<title>Audit of " in head


def _columns(
    context: click.Context, parameter: click.Parameter, lists: tuple[str, ...]
) -> dict[str, list[str]]:
    found = {}
    for one in lists:
        table, _, names = one.partition("=")
        if not names:
            raise click.BadParameter(f"{one!r} is not like rates=wx,wy,wz.")
        found[table.strip()] = [name.strip() for name in names.split(",")]
    return found


@click.command()
@click.argument("mission", type=FILE, metavar="MISSION_OR_BUILD")
@click.argument("log", type=FILE, required=False)
@click.option("--attitude", type=FILE, metavar="TABLE", help="Quaternions: w, x, y, z.")
@click.option("--rates", type=FILE, metavar="TABLE", help="The body's rates: x, y, z.")
@click.option("--wheel-speeds", type=FILE, metavar="TABLE", help="In the mission's order.")
@click.option("--torques", type=FILE, metavar="TABLE", help="The motors' commands, if recorded.")
@click.option("--states", type=FILE, metavar="TABLE", help="For a mission of loops.")
@click.option("--commands", type=FILE, metavar="TABLE", help="The loops' commands.")
@click.option(
    "--columns",
    multiple=True,
    callback=_columns,
    metavar="TABLE=NAMES",
    help="Choose a table's columns, as in rates=wx,wy,-wz. A minus changes the sign.",
)
@click.option("--rate-unit", metavar="UNIT", help="Such as deg/s or rad/s.")
@table_options
@verdict_option("--page", _is_our_page, "Write the page here.  [default: audit.html]", "audit.html")
@console.json_option
def audit(
    mission: Path,
    log: Path | None,
    columns: dict[str, list[str]],
    rate_unit: str | None,
    reading: Reading,
    page: Path,
    as_json: bool,
    **tables: Path | None,
) -> None:
    """Ask whether recorded telemetry bears out a mission's assumptions.

    LOG is a log of `hil`, or a board's recording. Or give tables instead, each with a time
    column and then its values.
    """
    from safehold_offline.audit import run
    from safehold_offline.audit.page import render_audit
    from safehold_offline.audit.summary import as_fields, as_text
    from safehold_offline.audit.tables import Tables

    paths = {name.replace("_", "-"): path for name, path in tables.items() if path}
    if not (log or paths):
        raise click.UsageError("Give a LOG, or tables such as --attitude or --states.")
    if log and (paths or columns or rate_unit or reading != AS_WRITTEN):
        raise click.UsageError("A LOG takes no tables, and none of their options.")
    # By now, an earlier audit's page has been set aside.
    chosen = click.get_current_context().get_parameter_source("page") is not ParameterSource.DEFAULT
    if not chosen and os.path.lexists(page):
        raise InputError(page, "is not an audit's page, and would be replaced", "Give --page.")
    inputs = [mission, *([log] if log else paths.values())]
    require_writable([page], inputs)
    done = run.audit(mission, log or Tables(paths, reading, rate_unit, columns))
    write_files({page: render_audit(done, inputs)})
    text = f"{as_text(done)}\nPage: {console.printable(str(page))}"
    console.finish(as_json, done.findings.verdict, text, as_fields(done) | {"page": str(page)})
