"""`safehold prove`."""

import json
from pathlib import Path
from typing import Literal

import click

from safehold_offline.commands.options import evidence_option, search_options
from safehold_offline.model.verdict import Unknown
from safehold_runtime import console
from safehold_runtime.commands.options import FILE
from safehold_runtime.verdict import Word

_COMPETITION = {
    Word.REFUTED: ("sat", 10),
    Word.PROVED: ("unsat", 20),
    Word.UNKNOWN: ("unknown", 30),
}


@click.command()
@click.argument("file", type=FILE)
@click.argument("witness", type=FILE, required=False)
@click.argument("certificate", type=FILE, required=False)
@click.option(
    "--engine",
    type=click.Choice(["dar", "bmc", "induction", "simulation"], case_sensitive=False),
    help="Use one engine; bmc and simulation only find counterexamples.  [default: all]",
)
@click.option("--published-order", is_flag=True, help="Run DAR's global tests as its paper does.")
@click.option("--sequences", is_flag=True, help="Log DAR's two sequences after each round.")
@click.option("--invariant", is_flag=True, help="Show the invariant of each proved property.")
@click.option("--vcd", type=FILE, help="Write the first broken property's run as a waveform.")
@click.option("--diagram", type=FILE, help="Draw the modes, as .svg, .png, .pdf or .dot.")
@click.option("--aiger", type=FILE, help="Export the circuit: binary AIGER, or ASCII for .aag.")
@click.option(
    "--hwmcc",
    is_flag=True,
    help="Print sat, unsat or unknown; exit 10, 20 or 30; write WITNESS and CERTIFICATE.",
)
@click.option(
    "--certifaiger", is_flag=True, help="Add a model and a witness for each property to --out."
)
@evidence_option
@search_options(default_timeout_s=300)
@console.json_option
def prove(
    file: Path,
    *,
    engine: Literal["dar", "bmc", "induction", "simulation"] | None,
    published_order: bool,
    sequences: bool,
    invariant: bool,
    hwmcc: bool,
    certifaiger: bool,
    out: Path | None,
    timeout_s: float,
    seed: int,
    jobs: int | None,
    as_json: bool,
    **requested: Path | None,
) -> None:
    """Prove the properties of a mode file (.toml) or an AIGER circuit."""
    from safehold_offline.dar.engine.decide import ENGINES
    from safehold_offline.dar.explain.files import Requests
    from safehold_offline.dar.explain.summary import as_fields, as_text
    from safehold_offline.dar.prove import prove_file

    requests = Requests(**requested)
    if requests.witness and not hwmcc:
        raise click.UsageError("Give one file. WITNESS and CERTIFICATE go with --hwmcc.")
    if engine not in (None, "dar") and (published_order or sequences):
        raise click.UsageError(
            f"--published-order and --sequences need DAR, not --engine {engine}."
        )
    if certifaiger and not out:
        raise click.UsageError("--certifaiger needs --out.")
    with requests.prepared(file):
        result = prove_file(
            file,
            engines=(engine,) if engine else ENGINES,
            published_order=published_order,
            log_sequences=sequences,
            until_refuted=hwmcc,
            allow_vacuous=hwmcc,
            certifaiger=certifaiger,
            timeout_s=timeout_s,
            seed=seed,
            jobs=jobs,
            out=out,
        )
        requests.write(result)
    verdict = result.word if isinstance(result, Unknown) else result.verdict
    for notice in () if isinstance(result, Unknown) else result.warnings:
        click.echo(f"Warning: {notice.message}.", err=True)
    fields = as_fields(result, invariant) if as_json else {}
    if hwmcc:
        word, code = _COMPETITION[verdict]
        console.show(json.dumps({"verdict": verdict, **fields}) if as_json else word)
        raise click.exceptions.Exit(code)
    console.finish(as_json, verdict, "" if as_json else as_text(result, invariant), fields)
