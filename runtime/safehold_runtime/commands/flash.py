from pathlib import Path

import click

from safehold_runtime import console
from safehold_runtime.commands.options import baud_option, patience_option, port_option


@click.command()
@click.argument("bundle", type=click.Path(path_type=Path))
@port_option
@baud_option
@patience_option
@console.json_option
def flash(bundle: Path, port: str, baud: int, patience_s: float, as_json: bool) -> None:
    """Upload a signed bundle to a board, and confirm that it runs."""
    from safehold_runtime.ground import flash_bundle
    from safehold_runtime.refusal import BundleRefused

    try:
        status = flash_bundle(bundle, port, baud=baud, patience_s=patience_s)
    except BundleRefused as refusal:
        fields = {"reason": str(refusal), "refusal": refusal.reason.name.lower()}
        console.finish(as_json, "failed", f"The board refused {bundle}: {refusal}.", fields)
    console.finish(
        as_json,
        "passed",
        f"The board runs {bundle} (counter {status.minimum_counter}). It starts disarmed.",
        {"counter": status.minimum_counter, "sha256": status.bundle_sha256.hex()},
    )
