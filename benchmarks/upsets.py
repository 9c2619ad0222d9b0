"""Flips seeded bits in a signed example as it flies, and counts the periods until each is reported.

Usage: upsets.py BUNDLE PUB [python|host|cortex-m4] [FLIPS]     (1,000 on the Cortex-M4 by default)

The mission needs a wheel. It fails if a flip goes unnoticed, or changes a report before then.
"""

import logging
import sys
import tempfile
from pathlib import Path

from safehold_runtime.bundle import load_bundle
from safehold_runtime.console import table
from safehold_runtime.link import Tick
from safehold_runtime.packed_wheels import write_wheel_model
from safehold_runtime.sections import Writer

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.firmware import open_rig
from support.upsets import inject, most_periods


def wheel_bytes(bundle, plan):
    """From the first model's settings to the end of the last model."""
    out = Writer()
    write_wheel_model(out, plan.wheels[-1].model)
    payload = out.finish()
    last = payload[int.from_bytes(payload[20:24], "little") :]
    start = bundle.index(plan.wheels[0].model.settings.tobytes())
    return range(start, bundle.rindex(last) + len(last))


def main(path, trust, kind="cortex-m4", flips="1000"):
    bundle = Path(path).read_bytes()
    plan = load_bundle(bundle, None)
    wheels, states = wheel_bytes(bundle, plan), sum(len(loop.states) for loop in plan.loops)
    first = bundle.index(plan.evidence_sha256) + len(plan.evidence_sha256)
    places = {
        "loops, first wheel's name and limit": range(first, wheels.start),
        "wheel models": wheels,
        "actuators, circuits, signature": range(wheels.stop, len(bundle)),
        "header, table, names": range(first),
        "mode state": "latches",
    }
    if kind != "python":
        places |= {"plan in RAM": "plan", "loops and wheels in RAM": "parts"}
        places |= {"monitors and last values": "live"}

    def sample_at(period):
        now, each = period * plan.period_us, len(plan.wheels)
        sensed = (period % 7 / 1024,) * states + (0.0,) * len(plan.setpoint)
        return Tick(now, 0, now, sensed, (100.0,) * each, (6.0,) * each, b"\1" * each)

    with (
        tempfile.TemporaryDirectory() as scratch,
        open_rig(kind, Path(trust), Path(scratch)) as rig,
    ):
        found = inject(rig, bundle, sample_at, places, int(flips))
    rows = [("place", "flips", "found before the next step", "most periods")]
    rows += [(name, *map(str, (len(n), n.count(1), max(n)))) for name, n in found.items()]
    print(f"{kind}: {len(bundle):,} bytes, so at most {most_periods(bundle)} periods")
    print(table(rows))


if __name__ == "__main__":
    logging.disable()
    main(*sys.argv[1:])
