"""`python -m safehold_runtime.native` compiles the C core into the installed package."""

import sys

import click

from safehold_runtime.native.library import install

try:
    click.echo(f"Wrote {install()}")
except OSError as error:
    sys.exit(f"The C core is not installed: {error}.")
