"""A signed example on the emulated Cortex-M4: its memory, its worst step, and its digests.

Usage: cortex.py DIR PUB SCENARIO...     (as for `safehold hil`)

Each scenario is flown on both boards. On the Cortex-M4 the spare copy is spoilt before each period,
so that each step, those that end a wheel's window too, also has a sector of flash to mend.
"""

import io
import mmap
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from safehold_runtime.console import table
from safehold_runtime.flash import SECTOR_BYTES
from safehold_runtime.ground import Ground
from safehold_runtime.native.library import CHOICE
from safehold_runtime.needs import CORTEX_SLOT_BYTES, needs_of
from safehold_sim.boards.cortex.emulator import NS_PER_INSTRUCTION, cortex_board
from safehold_sim.boards.python import python_board
from safehold_sim.build import read_build
from safehold_sim.flying.pace import Clock
from safehold_sim.flying.record import digest
from safehold_sim.flying.run import ClosedLoop
from safehold_sim.flying.target import Target
from safehold_sim.scenario.read import read_trials

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.stack import stack_bound, stack_used


def flown(trial, board):
    run = ClosedLoop(trial, Target(board), io.BytesIO(), Clock(60)).fly(io.BytesIO())
    if run.cut_short:
        sys.exit(f"{trial.name}: {run.cut_short}")
    return digest(run.reports.values())


def keep_spoiling_the_spare(board, size):
    """A new board's first bundle goes to slot 1, so slot 0 holds the spare."""
    with board.flash.open("r+b") as file:
        flash = mmap.mmap(file.fileno(), CORTEX_SLOT_BYTES, offset=3 * SECTOR_BYTES)
    write = board.write

    def spoil_and_write(data):
        flash[:size] = bytes(size)
        write(data)

    board.write = spoil_and_write


def print_memory(board):
    listing = subprocess.check_output(["arm-none-eabi-size", board.firmware], text=True)
    text, data, rest = map(int, listing.splitlines()[1].split()[:3])
    print(f"{board.firmware.name}: {text + data:,} bytes of code, {data + rest:,} of RAM")
    print(
        f"Stack, in that RAM: {stack_used(board):,} used, {stack_bound(board.firmware):,} at most"
    )


def main(scratch, folder, trust, *scenarios):
    os.environ[CHOICE] = "python"  # or the firmware would be compared with its own C
    build = read_build(folder, trust)
    print(needs_of(build.plan, (folder / "payload.bin").stat().st_size))
    rows = [("scenario", "periods", "worst step, instructions", "Cortex-M4", "Python")]
    with (
        cortex_board(trust, scratch, scratch / "qemu.log") as cortex,
        python_board(trust, scratch, scratch / "python.log") as python,
    ):
        ground = Ground(cortex, 60)
        ground.hello()
        ground.upload(build.bundle)
        keep_spoiling_the_spare(cortex, len(build.bundle))
        for path in scenarios:
            (trial,) = read_trials(path, build)
            digests = [flown(trial, board)[:16] for board in (cortex, python)]
            worst = ground.hello().worst_step_ns // NS_PER_INSTRUCTION
            rows.append((trial.name, f"{trial.periods:,}", f"{worst:,}", *digests))
        print_memory(cortex)
    print(table(rows))
    return all(row[-1] == row[-2] for row in rows[1:])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        sys.exit(0 if main(*map(Path, (name, *sys.argv[1:]))) else "The digests differ.")
