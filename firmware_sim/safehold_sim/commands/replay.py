"""`safehold replay`."""

from dataclasses import asdict
from pathlib import Path

import click

from safehold_runtime import console
from safehold_runtime.commands.options import FILE
from safehold_runtime.verdict import Word
from safehold_sim.commands.hil import trust_option, update_option


@click.command()
@click.argument("folder", type=FILE, metavar="DIR")
@click.argument("log", type=FILE)
@trust_option
@update_option
@console.json_option
def replay(folder: Path, log: Path, trust: Path, update: Path | None, as_json: bool) -> None:
    """Run a log of `hil`, or a recording, through the flight code, and compare every answer."""
    from safehold_offline.model.verdict import Rejected
    from safehold_runtime.refusal import BundleRefused
    from safehold_sim.replay import replay_log

    try:
        result = replay_log(folder, log, trust, update)
    except (BundleRefused, Rejected) as error:
        console.finish(
            as_json, Word.FAILED, f"Nothing was replayed: {error}.", {"reason": str(error)}
        )
    if result.difference:
        console.finish(as_json, Word.FAILED, f"failed: {result.difference}.", asdict(result))
    early = "" if result.logged_digest else " The log ends before its run did."
    if result.skipped:
        early += f" {result.skipped:,} more lack their start, or were flown by another bundle."
    text = f"passed: {result.steps:,} periods replay alike.{early}\nDigest: {result.digest}"
    console.finish(as_json, Word.PASSED, text, asdict(result))
