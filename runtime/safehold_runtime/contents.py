"""What a bundle holds, as plain data."""

import hashlib
from dataclasses import asdict
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from safehold_runtime import layout
from safehold_runtime.bundle import decode_plan, load_bundle
from safehold_runtime.image import open_image
from safehold_runtime.needs import needs_of
from safehold_runtime.refusal import Refusal, require
from safehold_runtime.sections import is_payload


def contents_of(data: bytes, trusted_key: Ed25519PublicKey | None = None) -> dict[str, Any]:
    """Of a bundle, or with no key of an unsigned payload too. Raises `BundleRefused`."""
    if is_payload(data):
        require(trusted_key is None, Refusal.UNSIGNED)
        plan, payload_bytes, signature = decode_plan(data), len(data), "none"
    else:
        plan, payload_bytes = load_bundle(data, trusted_key), len(open_image(data, None))
        signature = "trusted" if trusted_key else "unchecked"
    return {
        "name": plan.name,
        "counter": plan.counter,
        "signature": signature,
        "sha256": hashlib.sha256(data).hexdigest(),
        "evidence_sha256": plan.evidence_sha256.hex(),
        "period_s": plan.period_us / 1e6,
        "fine": plan.fine,
        "loops": [
            {
                "name": loop.name,
                "states": [state.name for state in loop.states],
                "commands": [command.name for command in loop.commands],
                "levels": asdict(loop.guard.levels),
            }
            for loop in plan.loops
        ],
        "states": [state.name for state in layout.states(plan)],
        "wheels": [wheel.name for wheel in plan.wheels],
        "monitors": {one.name: list(one.classes) for one in plan.classifiers},
        "actuators": [signal.name for signal in plan.actuators.signals],
        "modes": list(plan.modes.mode_names),
        "commands": list(plan.modes.command_names[1:]),
        "bars": plan.bars
        and [[plan.modes.command_names[code] for code in codes] for codes in plan.bars.lifts],
        "claims": list(plan.claims),
        "needs": asdict(needs_of(plan, payload_bytes)),
    }
