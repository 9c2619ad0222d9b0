"""`safehold inspect`."""

from pathlib import Path
from typing import Any

import click

from safehold_runtime import console
from safehold_runtime.commands.options import FILE
from safehold_runtime.verdict import Word

_LISTS = ("states", "wheels", "actuators", "modes", "commands", "claims")


@click.command()
@click.argument("bundle", type=FILE)
@click.option("--trust", type=FILE, metavar="PUB", help="Require it to be signed with this key.")
@console.json_option
def inspect(bundle: Path, trust: Path | None, as_json: bool) -> None:
    """Show what a bundle or an unsigned payload holds. This checks no proofs."""
    from safehold_runtime.contents import contents_of
    from safehold_runtime.files import read_limited
    from safehold_runtime.image import MAX_BUNDLE_BYTES, bundle_file, read_public_key
    from safehold_runtime.refusal import BundleRefused

    data = read_limited(bundle_file(bundle), MAX_BUNDLE_BYTES)
    key = read_public_key(trust) if trust else None
    try:
        contents = contents_of(data, key)
    except BundleRefused as error:
        text = f"failed: a board would refuse {bundle}: {error}."
        console.finish(as_json, Word.FAILED, text, {"reason": str(error)})
    console.finish(as_json, Word.PASSED, _describe(contents), contents)


def _describe(contents: dict[str, Any]) -> str:
    signature = {
        "trusted": "by the trusted key",
        "unchecked": "whole, but who made it was not checked; give --trust for that",
        "none": "none",
    }
    needs, guarantees = contents["needs"], "Hard and Fine" if contents["fine"] else "Hard"
    rows = [
        ("mission", f"{contents['name']}, version {contents['counter']}"),
        ("signature", signature[contents["signature"]]),
        ("SHA-256", contents["sha256"]),
        ("evidence", contents["evidence_sha256"]),
        ("period", f"{contents['period_s']:g} s"),
        ("guarantees", guarantees if contents["actuators"] else "none: it only monitors"),
        *(
            (f"loop {one['name']}", f"{', '.join(one['states'])} -> {', '.join(one['commands'])}")
            for one in contents["loops"]
        ),
        *((key, ", ".join(contents[key]) or "none") for key in _LISTS),
        *((f"monitor {name}", ", ".join(x)) for name, x in contents["monitors"].items()),
        ("bars", _bars(contents["bars"])),
        ("needs", ", ".join(f"{count:,} {key.replace('_', ' ')}" for key, count in needs.items())),
    ]
    # A bundle may be anyone's, and its names must not steer the terminal.
    return console.table([tuple(map(console.printable, row)) for row in rows])


def _bars(bars: list[list[str]] | None) -> str:
    if bars is None:
        return "not stated, so the board guesses them; certify the mission again"
    return "; ".join(f"until {' or '.join(one) or 'board lift'}" for one in bars) or "none"
