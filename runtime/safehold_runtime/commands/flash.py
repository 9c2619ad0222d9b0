"""`safehold flash` and `safehold board`."""

from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from safehold_runtime import console
from safehold_runtime.commands.options import (
    FILE,
    baud_option,
    link_key_option,
    patience_option,
    port_option,
)
from safehold_runtime.refusal import BundleRefused
from safehold_runtime.verdict import Word

if TYPE_CHECKING:
    from safehold_runtime.ground import Ground
    from safehold_runtime.link import Status

_INQUIRY_S = 2.0  # a board that keeps no bars never answers


@click.command()
@click.argument("bundle", type=FILE)
@port_option
@click.option("--stage", is_flag=True, help="Only upload it; `safehold board activate` starts it.")
@link_key_option
@baud_option
@patience_option
@console.json_option
def flash(
    bundle: Path,
    port: str,
    stage: bool,
    link_key: Path | None,
    baud: int,
    patience_s: float,
    as_json: bool,
) -> None:
    """Upload a signed bundle to a board, and confirm that it runs.

    An upload that was broken off goes on from where it stopped.
    """
    from safehold_runtime.ground import flash_bundle

    try:
        status = flash_bundle(
            bundle, port, stage_only=stage, baud=baud, patience_s=patience_s, link_key=link_key
        )
    except BundleRefused as refusal:
        _refused(as_json, str(bundle), refusal)
    text = (
        f"{bundle} is staged. To start it: safehold board activate --port {port}"
        if stage
        else f"The board runs {bundle} (counter {status.counter}). It starts disarmed."
    )
    console.finish(as_json, Word.PASSED, text, _fields(status))


@click.command()
@click.argument("action", type=click.Choice(["status", "activate", "confirm", "revert", "lift"]))
@port_option
@link_key_option
@baud_option
@patience_option
@console.json_option
def board(
    action: str, port: str, link_key: Path | None, baud: int, patience_s: float, as_json: bool
) -> None:
    """Show a board's state, or take the next step of an update.

    `activate` puts the staged bundle on trial. `confirm` keeps it, and raises the rollback counter.
    `revert` drops the staged bundle, and goes back to the confirmed one.
    `lift` drops every bar on the network, and starts the running bundle afresh.
    """
    from safehold_runtime.ground import connect

    try:
        with connect(port, baud, patience_s, link_key=link_key) as ground:
            status = ground.hello()
            if action == "activate":
                status = ground.activate(status.staged_sha256)
            elif action == "confirm":
                status = ground.confirm(status.staged_sha256)
            elif action == "revert":
                status = ground.revert()
            elif action == "lift":
                status = ground.lift()
            bars = _bars(ground, min(patience_s, _INQUIRY_S))
    except BundleRefused as refusal:
        _refused(as_json, f"to {action}", refusal)
    fields = _fields(status) | bars
    rows = [(name.replace("_", " "), _shown(value)) for name, value in fields.items()]
    console.finish(as_json, Word.PASSED, console.table(rows), fields)


def _refused(as_json: bool, what: str, refusal: BundleRefused) -> NoReturn:
    fields = {"reason": str(refusal), "refusal": refusal.reason.name.lower()}
    console.finish(as_json, Word.FAILED, f"The board refused {what}: {refusal}.", fields)


def _fields(status: "Status") -> dict[str, object]:
    from safehold_runtime.events import Restart

    return {
        "sha256": status.bundle_sha256.hex() if status.loaded else None,
        "counter": status.counter if status.loaded else None,
        "minimum_counter": status.minimum_counter,
        "on_trial": bool(status.on_trial),
        "has_spare": bool(status.has_spare),
        "armed": bool(status.armed),
        "steps": status.steps,
        "worst_step_s": status.worst_step_ns / 1e9,
        "restart_cause": Restart(status.restart_cause).name.lower(),
        "restarts": status.restarts,
        "staged_sha256": status.staged_sha256.hex() if status.staged_size else None,
        "staged_size": status.staged_size,
        "staged_received": status.staged_received,
    }


def _bars(ground: "Ground", patience_s: float) -> dict[str, object]:
    from safehold_runtime.ground import LinkError

    try:
        barred = ground.inquire(patience_s)
    except LinkError:
        return dict.fromkeys(("barred", "bars_stored", "lifting_commands"), "unknown")
    mask = int.from_bytes(barred.commands, "little")
    return {
        "barred": bool(barred.bars),
        "bars_stored": bool(barred.stored),
        "lifting_commands": [code for code in range(mask.bit_length()) if mask >> code & 1],
    }


def _shown(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ", ".join(map(str, value)) or "none"
    return "none" if value is None else str(value)
