"""`safehold check`."""

from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from safehold_runtime import console
from safehold_runtime.commands.options import FILE

if TYPE_CHECKING:
    from safehold_offline.check.folder import Review


@click.command()
@click.argument("folder", type=FILE, metavar="DIR")
@click.option("--trust", type=FILE, metavar="PUB", help="Require a bundle signed with this key.")
@click.option("--junit", type=FILE, metavar="FILE", help="Write the verdicts here, as JUnit XML.")
@console.json_option
def check(folder: Path, trust: Path | None, junit: Path | None, as_json: bool) -> None:
    """Check every proof again, from the bundle and evidence alone."""
    from safehold_offline.check.folder import BUNDLE, check_folder
    from safehold_offline.junit import Case, junit_xml
    from safehold_offline.output import write_files
    from safehold_runtime.image import read_public_key

    review = check_folder(folder, read_public_key(trust) if trust else None)
    if junit:
        cases = [Case("check", one.name, one.failure) for one in review.claims]
        write_files({junit: junit_xml("check", cases)})
    success = "passed: every claim is proved"
    if trust:
        success += ", and the bundle is signed with the trusted key"
    elif (folder / BUNDLE).exists():
        success += ". Who signed the bundle was not checked; give --trust for that"
    finish_review(review, as_json, f"{success}.")


def finish_review(review: "Review", as_json: bool, success: str) -> NoReturn:
    from safehold_runtime.bundle import decode_plan

    claims = [
        {"name": one.name, "verdict": "failed", "reason": one.failure}
        if one.failure is not None
        else {"name": one.name, "verdict": "proved"}
        for one in review.claims
    ]
    rows = [(one["name"], one["verdict"], one.get("reason", "")) for one in claims]
    ending = success if review.passed else "failed: do not rely on this folder."
    if review.passed and review.payload and not decode_plan(review.payload).fine:
        ending = f"The bundle claims Hard, and not Fine.\n{ending}"
    text = f"{console.table([('claim', 'verdict', ''), *rows])}\n\n{ending}"
    console.finish(as_json, "passed" if review.passed else "failed", text, {"claims": claims})
