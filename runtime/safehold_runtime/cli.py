"""The one `safehold` command. Subcommands join it through entry points."""

import errno
import io
import json
import signal
import sys
import traceback
from contextlib import suppress
from importlib.metadata import entry_points
from typing import NoReturn

import click

from safehold_runtime import console
from safehold_runtime.errors import InputError
from safehold_runtime.files import unwritable

_COMMANDS = "safehold.commands"


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(entry_points(group=_COMMANDS).names)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for entry in entry_points(group=_COMMANDS, name=cmd_name):
            command: click.Command = entry.load()
            return command
        return None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="safehold")
def safehold() -> None:
    """Certify learned components on the ground, and check the certificates on board."""
    console.show_progress()


def main() -> NoReturn:
    # Being told to stop unwinds like Ctrl-C, so that workers and boards are stopped too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that the locale cannot hold
    try:
        sys.exit(safehold(prog_name="safehold", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        _exit_with(console.EXIT_BAD_INPUT, error.format_message())
    except (click.Abort, KeyboardInterrupt):
        _fail(console.EXIT_INTERRUPTED, "Interrupted.")
    except InputError as error:
        _fail(console.EXIT_BAD_INPUT, str(error))
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            _fail(console.EXIT_BAD_INPUT, str(unwritable(error.filename or "a file", error)))
        from safehold_runtime.extras import missing_extra

        if advice := missing_extra(error):
            _fail(console.EXIT_BAD_INPUT, advice)
        traceback.print_exc()
        _fail(console.EXIT_BUG, "This is a bug in safehold. Please report the lines above.")


def _fail(code: int, message: str) -> NoReturn:
    click.echo(message, err=True)
    _exit_with(code, message)


def _exit_with(code: int, message: str) -> NoReturn:
    if "--json" in sys.argv[1:]:
        with suppress(InputError, BrokenPipeError):
            console.show(json.dumps({"error": message}))
    sys.exit(code)
