"""`safehold check`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from safehold_offline.model.verdict import Proved, Rejected
from safehold_runtime import console
from safehold_runtime.verdict import Word

if TYPE_CHECKING:
    from safehold_offline.check.folder import Review

_JUNIT = "Write the verdicts here, as JUnit XML."
_NOT_PASSED = {
    Word.FAILED: "do not rely on this folder",
    Word.REFUTED: "a claim does not hold",
    Word.LIKELY: "a claim rests on a statistical bound, which is no proof",
    Word.UNKNOWN: "a claim is undecided",
}


def _withdraw(context: click.Context, _: click.Parameter, junit: Path | None) -> Path | None:
    """An earlier verdict goes before even a wrong option can fail."""
    if junit:
        from safehold_offline.report.junit import is_our_junit
        from safehold_offline.report.output.files import withdrawn

        context.with_resource(withdrawn(junit, is_our_junit))
    return junit


@click.command()
@click.argument("folder", type=Path, metavar="DIR")
@click.option("--trust", type=Path, metavar="PUB", help="Require a bundle signed with this key.")
@click.option("--junit", type=Path, metavar="FILE", is_eager=True, callback=_withdraw, help=_JUNIT)
@click.option("--reference", is_flag=True, help="Bound with the short, slow reference checker.")
@console.json_option
def check(
    folder: Path, trust: Path | None, junit: Path | None, reference: bool, as_json: bool
) -> None:
    """Check every proof again, from the bundle and evidence alone."""
    from safehold_offline.check.folder import BUNDLE, check_folder
    from safehold_runtime.image import read_public_key

    def run() -> "Review":
        key = read_public_key(trust) if trust else None
        if not reference:
            return check_folder(folder, key)
        from safehold_offline.check.engine.reference import by_reference

        with by_reference():
            return check_folder(folder, key)

    if junit:
        from safehold_offline.report.checked import with_junit

        review = with_junit(run, junit, folder, trust)
    else:
        review = run()
    success = f"passed: every claim{' of the bundle' if review.unclaimed else ''} is proved"
    if trust:
        success += ", and the bundle is signed with the trusted key"
    elif (folder / BUNDLE).exists():
        success += ". Who signed the bundle was not checked; give --trust for that"
    finish_review(review, as_json, f"{success}.", signature=review.signature)


def finish_review(review: "Review", as_json: bool, success: str, **more: str) -> NoReturn:
    claims = [
        {"name": one.name, "verdict": one.verdict}
        | ({"reason": one.failure} if one.failure else {})
        | ({"code": one.result.code} if isinstance(one.result, Rejected) else {})
        for one in review.claims
    ]
    rows = [(one["name"], one["verdict"], one.get("reason", "")) for one in claims]
    rows += [(name, "not claimed", "") for name in review.unclaimed]
    lines = [console.table([("claim", "verdict", ""), *rows]), ""]
    fields: dict[str, object] = {"claims": claims, "unclaimed": list(review.unclaimed)}
    fields |= {"assumes": list(review.assumes), **more}
    if not review.passed:
        lines.append(f"{review.verdict}: {_NOT_PASSED[review.verdict]}.")
        console.finish(as_json, review.verdict, "\n".join(lines), fields)
    console.finish(as_json, Word.PASSED, "\n".join([*lines, *_provisos(review), success]), fields)


def _provisos(review: "Review") -> Iterator[str]:
    from safehold_runtime.bundle import decode_plan

    said = (one.result.proof for one in review.claims if isinstance(one.result, Proved))
    yield from (one for one in said if isinstance(one, str) and one.endswith("."))
    for assumed in review.assumes:
        yield f"These proofs assume that {assumed}. Certify again to do without that."
    if review.payload:
        plan = decode_plan(review.payload)
        if not plan.bars:
            yield "The bars are not proved, so a board guesses them. Certify again to prove them."
        if not plan.controls:
            yield "The bundle only monitors, and guarantees nothing about the spacecraft's motion."
        elif not plan.fine:
            yield "The bundle claims Hard, and not Fine."
        if plan.modes.property_names and plan.modes.circuit.constraints:
            yield "The mode file's properties hold only for as long as its [assumptions] do."
