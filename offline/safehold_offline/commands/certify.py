"""`safehold certify`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from safehold_offline.commands.options import scheduler_option, search_options
from safehold_runtime import console
from safehold_runtime.commands.options import FILE
from safehold_runtime.verdict import Word

if TYPE_CHECKING:
    from safehold_offline.report.certification import Certification

DEFAULT_TIMEOUT_S = 1800


@click.command()
@click.argument("mission", type=FILE)
@click.option("--key", type=FILE, metavar="PEM", help="Sign the bundle with this private key.")
@click.option("--out", type=FILE, required=True, metavar="DIR", help="Write the results here.")
@click.option("--cache", type=FILE, metavar="DIR", help="Keep proofs here.  [default: OUT/cache]")
@search_options(DEFAULT_TIMEOUT_S)
@scheduler_option
@console.json_option
def certify(
    mission: Path,
    key: Path | None,
    out: Path,
    cache: Path | None,
    timeout_s: float,
    seed: int,
    jobs: int | None,
    scheduler: str | None,
    as_json: bool,
) -> None:
    """Prove a mission's safety case, and pack it into a bundle."""
    from safehold_offline.jobs import Deadline

    deadline = Deadline.after(timeout_s)

    from safehold_offline.certify import certify_mission
    from safehold_offline.signing import read_private_key

    secret = read_private_key(key) if key else None
    result = certify_mission(
        mission, out, deadline, key=secret, seed=seed, jobs=jobs, cache=cache, scheduler=scheduler
    )
    console.finish(as_json, result.verdict, describe(result), as_fields(result))


def describe(result: "Certification") -> str:
    rows = [
        (one.claim.name, one.verdict + ("" if one.claim.required else " (not required)"))
        for one in result.outcomes
    ]
    lines = [console.table([("claim", "verdict"), *rows]), ""]
    explained: set[str] = set()
    for one in result.outcomes:
        if one.detail and one.detail not in explained and one.tried:
            lines += [f"{one.claim.name} is {one.verdict}: {one.detail}", ""]
            explained.add(one.detail)
    lines += [f"Warning: {one}.\n" for one in result.warnings]
    if result.advice:
        heading = "loop", "for", "change", "from", "to"
        rows_of_advice = [
            (one.loop, one.guarantee, one.key, one.stated, one.proves or "(0 is not enough)")
            for one in result.advice
        ]
        title = "Each of these changes was tried by itself, and proves:"
        lines += [title, console.table([heading, *rows_of_advice]), ""]
    reused = [one for one in result.outcomes if one.cached]
    if proofs := sum(one.verdict is Word.PROVED for one in reused):
        lines.append(f"{proofs} of {len(rows)} proofs came from the cache, and were checked again.")
    if any(
        one.verdict is Word.UNKNOWN and result.verdict_on(one.claim.group) is not Word.REFUTED
        for one in reused
    ):
        lines.append(
            "An earlier search left optional claims unknown. A longer --timeout tries again."
        )
    if result.slew or result.hold:
        from safehold_offline.report.wording import findings

        lines += [*findings(result), ""]
    if result.needs:
        lines.append(str(result.needs))
    if result.verdict is Word.PROVED and result.lacks_fine:
        lines.append("Only Hard is guaranteed. The network flies, but its fine limits may break.")
    if result.bundle:
        lines.append(f"proved. Bundle: {result.bundle}")
    elif result.verdict is Word.PROVED:
        lines.append(f"proved, and not signed. To sign: safehold sign {result.folder} --key PEM")
    else:
        lines.append(f"{result.verdict}: no bundle was written.")
    return "\n".join([*lines, f"Report: {result.report}"])


def as_fields(result: "Certification") -> dict[str, object]:
    explanation = {Word.REFUTED: "counterexample", Word.UNKNOWN: "reason"}
    claims = [
        {"name": one.claim.name, "verdict": one.verdict, "cached": one.cached}
        | {"required": one.claim.required}
        | ({explanation[one.verdict]: one.detail} if one.detail else {})
        | ({"margin": one.margin} if one.margin is not None else {})
        | ({"note": one.note} if one.note else {})
        | ({"marabou": one.opinion} if one.opinion else {})
        for one in result.outcomes
    ]
    fields: dict[str, object] = {"claims": claims, "report": str(result.report)}
    fields["bundle"] = result.bundle and str(result.bundle)
    fields["advice"] = [asdict(one) for one in result.advice]
    fields["warnings"] = list(result.warnings)
    fields["needs"] = result.needs and asdict(result.needs)
    if figures := result.slew or result.hold:
        fields["guard"] = asdict(figures)
    if result.verdict is Word.UNKNOWN:
        undecided = [one for one in result.outcomes if one.claim.required and one.detail]
        first = max(undecided, key=lambda one: one.tried)
        fields["reason"] = f"{first.claim.name}: {first.detail}"
    return fields
