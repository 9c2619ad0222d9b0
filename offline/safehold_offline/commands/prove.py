"""`safehold prove`."""

from pathlib import Path
from typing import Literal

import click

from safehold_offline.commands.options import FILE, evidence_option, search_options
from safehold_offline.model.verdict import Refuted, Unknown
from safehold_runtime import console


@click.command()
@click.argument("file", type=FILE)
@click.option(
    "--engine",
    type=click.Choice(["dar", "bmc"], case_sensitive=False),
    help="Use one engine; bmc finds counterexamples but proves nothing.  [default: both]",
)
@evidence_option
@search_options(default_timeout_s=300)
@console.json_option
def prove(
    file: Path,
    engine: Literal["dar", "bmc"] | None,
    out: Path | None,
    timeout_s: float,
    seed: int,
    jobs: int | None,
    as_json: bool,
) -> None:
    """Prove the properties of a mode file (.toml) or an AIGER circuit."""
    from safehold_offline.dar.decide import ENGINES
    from safehold_offline.dar.explain import explain, named_steps
    from safehold_offline.dar.prove import prove_file

    engines = (engine,) if engine else ENGINES
    outcome = prove_file(file, engines=engines, timeout_s=timeout_s, seed=seed, jobs=jobs, out=out)
    legend = outcome.design.legend
    rows: list[tuple[str, ...]] = [("property", "verdict", "engine", "")]
    stories, properties, reasons = [], [], []
    for claim, decision in zip(outcome.design.properties, outcome.decisions, strict=True):
        verdict, note = decision.verdict, ""
        entry: dict[str, object] = {"name": claim.name, "verdict": verdict.word}
        entry |= {"depth": None, "engine": decision.engine}
        if isinstance(verdict, Refuted):
            trace = verdict.counterexample
            entry |= {"depth": trace.depth, "counterexample": named_steps(claim, trace, legend)}
            note = f"in step {trace.depth}"
            stories.append(explain(claim, trace, legend))
        elif isinstance(verdict, Unknown):
            entry["reason"] = note = verdict.reason
            reasons.append(f"{claim.name}: {note}")
        properties.append(entry)
        rows.append((claim.name, verdict.word, decision.engine or "", note))
    fields: dict[str, object] = {"properties": properties}
    if outcome.verdict == Unknown.word:
        fields["reason"] = reasons[0]
    console.finish(as_json, outcome.verdict, "\n\n".join([*stories, console.table(rows)]), fields)
