"""`safehold demo`."""

from pathlib import Path

import click

from safehold_offline.commands import certify
from safehold_offline.commands.options import search_options
from safehold_runtime import console
from safehold_runtime.commands.options import FILE
from safehold_runtime.verdict import Word


@click.command()
@click.option(
    "--out", type=FILE, default="demo", show_default=True, metavar="DIR", help="Work in here."
)
@search_options(certify.DEFAULT_TIMEOUT_S)
@console.json_option
def demo(out: Path, timeout_s: float, seed: int, jobs: int | None, as_json: bool) -> None:
    """Certify, check and fly the pointing example. The timeout is for certifying."""
    from safehold_offline.jobs import Deadline
    from safehold_sim.demo import demonstrate

    done = demonstrate(out, Deadline.after(timeout_s), seed, jobs)
    result, review = done.certification, done.review
    fields = certify.as_fields(result) | {"scenarios": [one.as_json() for one in done.flights]}
    if review is None:
        console.finish(as_json, result.verdict, certify.describe(result), fields)
    failures = [f"{one.name}: {one.failure}" for one in review.claims if one.failure]
    failures += [f"{one.name}: {failure}" for one in done.flights for failure in one.failures]
    opinions = [one.opinion for one in result.outcomes if one.opinion]
    missing = [opinion for opinion in opinions if not opinion.startswith("Marabou agrees")]
    second = f"Marabou agrees on {len(opinions) - len(missing)} of {len(opinions)} put to it"
    second = missing[0] if len(missing) == len(opinions) > 0 else second
    rows = [
        ("stage", "verdict", ""),
        ("certify", result.verdict, f"{len(result.outcomes)} claims; {second}"),
        ("check", review.verdict, "signature and proofs, from the files"),
        *((f"fly {one.name}", one.verdict, f"simulated: {one.summary}") for one in done.flights),
    ]
    text = "\n".join(["", console.table(rows), *failures, "", f"Report: {result.report}"])
    console.finish(as_json, Word.FAILED if failures else Word.PASSED, text, fields)
