"""What the slew guard costs on the emulated Cortex-M4, and whether both boards agree.

Usage: slew_cortex.py [MISSION...]     (by default, the tests' fleet; about two minutes)

Each board flies a simulated slew into a cone, a tumble, and a dead wheel. The guard's cost
is the worst step less that of the same bundle with an empty guard, which still runs the policy, the
mode logic, the link and the scrubbing of all else.
"""

import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from safehold_offline.read.sources import Source
from safehold_offline.signing import generate_keys, read_private_key, sign_payload
from safehold_runtime import flight
from safehold_runtime.bundle import encode_plan
from safehold_runtime.console import table
from safehold_runtime.events import Restart
from safehold_runtime.ground import Ground
from safehold_runtime.shield import OUTCOMES
from safehold_runtime.signals import Ranges
from safehold_runtime.sparse import SparseGraph
from safehold_sim.boards.cortex.emulator import NS_PER_INSTRUCTION, cortex_board
from safehold_sim.flying.record import digest

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.slews import OnBoard, own_policy, past_the_cone
from support.spacecraft import FLEET, guarded


def without_guard(plan):
    """Every test passes, and every result is 0."""
    shield, wheels = plan.shield, len(plan.wheels)
    inputs = len(shield.states) + 3 * wheels + 5
    graph = SparseGraph(np.zeros(1, np.float32), inputs, ())
    drive = replace(
        shield.drive, tests=(0,) * 3, outcomes=((0,) * wheels,) * OUTCOMES, readings=(0,)
    )
    ranges = Ranges(*np.zeros((2, inputs), np.float32))
    return replace(
        plan, shield=replace(shield, ranges=ranges, graph=graph, alarms=(), carried=(), drive=drive)
    )


def fly(craft, answer):
    flights = past_the_cone(craft, [-15])
    board = flights.guards = OnBoard(answer, craft.plan.period_us)
    for number in range(300):
        if number == 200:
            flights.bodies.rate += 1.2 * float(craft.craft.rate_limit) * np.array([[0.6, -0.8, 0]])
        if number == 280:
            board.alter = lambda tick: replace(tick, wheels_powered=b"\0" + tick.wheels_powered[1:])
        flights.period(own_policy(craft.plan))
    return digest(board.reports)[:16]


def main(scratch, sources):
    generate_keys(scratch / "key")
    key = read_private_key(scratch / "key.pem")
    rows = [
        ("spacecraft", "wheels", "cones", "worst step", "of it, the guard", "Cortex-M4", "Python")
    ]
    with cortex_board(scratch / "key.pub.pem", scratch, scratch / "qemu.log") as cortex:
        ground = Ground(cortex, 60)
        for name, source in sources.items():
            craft, worst = guarded(source), []
            for plan in (without_guard(craft.plan), craft.plan):
                ground.hello()
                ground.upload(sign_payload(encode_plan(plan), plan.counter, key))
                # The first flight also writes the spare copy.
                fly(craft, ground.tick)
                ground.lift()
                theirs = fly(craft, ground.tick)
                worst.append(ground.hello().worst_step_ns // NS_PER_INSTRUCTION)
            ours = fly(craft, partial(flight.step, flight.start(craft.plan, Restart.ACTIVATED)))
            counts = len(craft.craft.wheels), len(craft.craft.cones), worst[1], worst[1] - worst[0]
            rows.append((name, *(f"{one:,}" for one in counts), theirs, ours))
    print(table(rows))
    return all(row[-1] == row[-2] for row in rows[1:])


if __name__ == "__main__":
    given = {name: Source.at(name) for name in sys.argv[1:]}
    with tempfile.TemporaryDirectory() as folder:
        agree = main(Path(folder), given or {name: one.source() for name, one in FLEET.items()})
    sys.exit(0 if agree else "The digests differ.")
