"""`safehold keygen` and `safehold sign`."""

from pathlib import Path

import click

from safehold_offline.commands.check import finish_review
from safehold_runtime import console
from safehold_runtime.commands.options import FILE
from safehold_runtime.verdict import Word


@click.command()
@click.argument("name", type=FILE)
@click.option("--link", is_flag=True, help="Write a key for the link instead, NAME.link.")
@console.json_option
def keygen(name: Path, link: bool, as_json: bool) -> None:
    """Write a new key pair, NAME.pem and NAME.pub.pem."""
    from safehold_offline.signing import generate_keys, generate_link_key

    if link:
        path = generate_link_key(name)
        text = f"Link key, for the board and its ground to keep secret: {path}"
        console.finish(as_json, Word.PASSED, text, {"link_key": str(path)})
    private, public = generate_keys(name)
    text = f"Private key, to keep secret: {private}\nPublic key, for boards and reviewers: {public}"
    console.finish(as_json, Word.PASSED, text, {"key": str(private), "public_key": str(public)})


@click.command()
@click.argument("folder", type=FILE, metavar="DIR")
@click.option("--key", type=FILE, required=True, metavar="PEM", help="The private key.")
@console.json_option
def sign(folder: Path, key: Path, as_json: bool) -> None:
    """Check an unsigned build, and then write its signed bundle."""
    from safehold_offline.release import sign_folder
    from safehold_offline.signing import read_private_key

    review = sign_folder(folder, read_private_key(key))
    finish_review(review, as_json, f"passed. Bundle: {folder / 'bundle.bin'}")
