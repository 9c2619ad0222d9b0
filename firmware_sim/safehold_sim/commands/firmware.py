"""`safehold firmware`."""

from pathlib import Path
from typing import Any

import click

from safehold_runtime import console
from safehold_runtime.commands.options import FILE, baud_option, link_key_option
from safehold_runtime.verdict import Word


@click.command()
@click.argument("build", type=FILE)
@click.option(
    "--target",
    required=True,
    type=click.Choice(["stm32f405"], case_sensitive=False),
    expose_value=False,
)
@click.option("--trust", required=True, type=FILE, metavar="PUB", help="Fly only what it signed.")
@click.option("--out", required=True, type=FILE, metavar="DIR", help="For the three files.")
@click.option(
    "--crystal",
    "crystal_mhz",
    type=click.IntRange(4, 26),
    metavar="MHZ",
    help="The board's crystal.  [default: the internal oscillator, which drifts with temperature]",
)
@link_key_option
@baud_option
@console.json_option
def firmware(build: Path, as_json: bool, **options: Any) -> None:
    """Write a microcontroller's firmware, with a signed bundle inside, as ELF, binary and hex."""
    from safehold_runtime.refusal import BundleRefused
    from safehold_sim.firmware import write_firmware

    try:
        elf, raw, hexed = write_firmware(build, **options)
    except BundleRefused as refusal:
        text = f"failed: a board would refuse {build}: {refusal}."
        console.finish(as_json, Word.FAILED, text, {"reason": str(refusal)})
    text = (
        f"Wrote {elf}, {raw.name} and {hexed.name}. They have run only in emulation.\n"
        f"To replace all of a board's flash: st-flash --reset write {raw} 0x8000000"
    )
    console.finish(
        as_json, Word.PASSED, text, {"elf": str(elf), "bin": str(raw), "hex": str(hexed)}
    )
