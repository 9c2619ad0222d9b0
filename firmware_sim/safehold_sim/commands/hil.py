from pathlib import Path

import click

from safehold_offline.commands.options import FILE
from safehold_runtime import console
from safehold_runtime.commands.options import baud_option, patience_option


@click.command()
@click.argument("folder", type=FILE, metavar="DIR")
@click.argument("scenarios", type=FILE, nargs=-1, required=True, metavar="SCENARIO...")
@click.option("--trust", required=True, type=FILE, metavar="PUB", help="The key that signed it.")
@click.option(
    "--board",
    default="python",
    metavar="python|PORT",
    help="Start the Python board (the default), or use the board on this port.",
)
@click.option("--out", type=FILE, metavar="DIR", help="For logs and plots.  [default: DIR/runs]")
@click.option(
    "--jobs", type=click.IntRange(min=1), help="Scenarios side by side.  [default: one a core]"
)
@baud_option
@patience_option
@console.json_option
def hil(
    folder: Path,
    scenarios: tuple[Path, ...],
    trust: Path,
    board: str,
    out: Path | None,
    jobs: int | None,
    baud: int,
    patience_s: float,
    as_json: bool,
) -> None:
    """Fly scenarios: a certified bundle on a board, against a simulated plant."""
    from safehold_offline.model.verdict import Rejected
    from safehold_runtime.refusal import BundleRefused
    from safehold_sim.bench import fly_scenarios

    try:
        outcomes = fly_scenarios(
            folder,
            scenarios,
            trust,
            board=board,
            out=out,
            jobs=jobs,
            baud=baud,
            patience_s=patience_s,
        )
    except (BundleRefused, Rejected) as error:
        fields = {"reason": str(error), "scenarios": []}
        console.finish(as_json, "failed", f"Nothing was flown: {error}.", fields)
    rows = [(one.name, one.verdict, f"{one.steps:,}", one.summary) for one in outcomes]
    failures = [f"{one.name}: {failure}." for one in outcomes for failure in one.failures]
    lines = [
        console.table([("scenario", "verdict", "steps", "in simulation"), *rows]),
        *failures,
        f"Logs and plots: {outcomes[0].log.parent}",
    ]
    console.finish(
        as_json,
        "failed" if failures else "passed",
        "\n".join(lines),
        {"scenarios": [one.as_json() for one in outcomes]},
    )
