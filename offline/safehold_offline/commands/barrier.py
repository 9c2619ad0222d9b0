"""`safehold barrier`."""

from pathlib import Path
from typing import TYPE_CHECKING, assert_never

import click

from safehold_offline.commands.options import FILE, evidence_option, search_options
from safehold_runtime import console

if TYPE_CHECKING:
    from safehold_offline.model.mission import Shape


@click.command()
@click.argument("system", type=FILE)
@click.option(
    "--shape",
    type=click.Choice(["auto", "quadratic", "relu", "mixed"], case_sensitive=False),
    default="auto",
    show_default=True,
    help="Of the certificate. Mixed is a quadratic plus a ReLU network.",
)
@evidence_option
@search_options(default_timeout_s=300)
@console.json_option
def barrier(
    system: Path,
    shape: "Shape",
    out: Path | None,
    timeout_s: float,
    seed: int,
    jobs: int | None,
    as_json: bool,
) -> None:
    """Certify a closed loop with a barrier certificate."""
    from safehold_offline.jobs import Deadline

    deadline = Deadline.after(timeout_s)

    from safehold_offline.decide import decide_system
    from safehold_offline.model.verdict import Proved, Refuted, Unknown

    answer = decide_system(system, deadline, out=out, shape=shape, seed=seed, jobs=jobs)
    fields: dict[str, object] = {"lower": answer.lower, "upper": answer.upper, "rule": answer.rule}
    match answer.verdict:
        case Proved(certified):
            text = f"proved: no run ever fails, by the invariant rule. Barrier: {certified.shape}."
        case Refuted(run):
            text = f"refuted. {run.text()}"
            fields["counterexample"] = {"columns": run.columns, "rows": run.rows}
        case Unknown(reason):
            text = f"unknown: {reason}."
            fields["reason"] = reason
        case _:
            assert_never(answer.verdict)
    console.finish(as_json, answer.verdict.word, text, fields)
