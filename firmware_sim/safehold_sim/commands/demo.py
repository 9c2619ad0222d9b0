"""`safehold demo`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from safehold_offline.commands import certify
from safehold_offline.commands.options import search_options
from safehold_runtime import console
from safehold_runtime.commands.options import FILE
from safehold_runtime.verdict import Word

if TYPE_CHECKING:
    from safehold_sim.demo import Demonstration


@click.command()
@click.option(
    "--out", type=FILE, default="demo", show_default=True, metavar="DIR", help="Work in here."
)
@search_options(certify.DEFAULT_TIMEOUT_S)
@console.json_option
def demo(out: Path, timeout_s: float, seed: int, jobs: int | None, as_json: bool) -> None:
    """Certify, check and fly the pointing and slew examples. The timeout is for certifying each."""
    from safehold_sim.demo import demonstrate

    first, *others = every = demonstrate(out, timeout_s, seed, jobs)
    fields = _fields(first) | {one.example: _fields(one) for one in others}
    text = "\n".join(line for one in every for line in _lines(one))
    verdict = Word.PASSED if every[-1].review else every[-1].certification.verdict
    console.finish(as_json, Word.FAILED if any(map(_failures, every)) else verdict, text, fields)


def _fields(done: "Demonstration") -> dict[str, object]:
    flights = [one.as_json() for one in done.flights]
    return certify.as_fields(done.certification) | {"scenarios": flights}


def _failures(done: "Demonstration") -> list[str]:
    claims = done.review.claims if done.review else ()
    failures = [f"{one.name}: {one.failure}" for one in claims if one.failure]
    return failures + [f"{one.name}: {failure}" for one in done.flights for failure in one.failures]


def _lines(done: "Demonstration") -> list[str]:
    result, review = done.certification, done.review
    if review is None:
        return ["", certify.describe(result)]
    notes = [f"{len(result.outcomes)} claims"]
    if opinions := [one.opinion for one in result.outcomes if one.opinion]:
        missing = [opinion for opinion in opinions if not opinion.startswith("Marabou agrees")]
        second = f"Marabou agrees on {len(opinions) - len(missing)} of {len(opinions)} put to it"
        notes.append(missing[0] if len(missing) == len(opinions) else second)
    rows = [
        (done.example, "verdict", ""),
        ("certify", result.verdict, "; ".join(notes)),
        ("check", review.verdict, "signature and proofs, from the files"),
        *((f"fly {one.name}", one.verdict, f"simulated: {one.summary}") for one in done.flights),
    ]
    flown = [f"Flights: {one.log.with_name('bench.html')}" for one in done.flights[:1]]
    return ["", console.table(rows), *_failures(done), "", f"Report: {result.report}", *flown]
