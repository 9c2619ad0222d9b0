"""`safehold init`."""

from pathlib import Path

import click

from safehold_models.examples import EXAMPLES, copy_example
from safehold_runtime import console
from safehold_runtime.commands.options import FILE
from safehold_runtime.verdict import Word


@click.command()
@click.argument("folder", type=FILE, metavar="DIR")
@click.option("--example", type=click.Choice(EXAMPLES), default=EXAMPLES[0], show_default=True)
@console.json_option
def init(folder: Path, example: str, as_json: bool) -> None:
    """Copy an example mission, with its scenarios."""
    mission = copy_example(example, folder)
    text = f"Wrote {mission}. Next: safehold certify {mission} --out {folder / 'build'}"
    console.finish(as_json, Word.PASSED, text, {"mission": str(mission)})
