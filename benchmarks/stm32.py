"""Flies every example's scenarios on the emulated STM32F405, beside the Python board.

Usage: stm32.py [EXAMPLE...]     (all by default; about a quarter of an hour)
       stm32.py key              the worst of `pendulum`'s first steps, without a link key and with
"""

import os
import sys
import tempfile
from pathlib import Path

from safehold_runtime.authentication import AuthenticatedPort
from safehold_runtime.console import table
from safehold_runtime.ground import Ground
from safehold_runtime.image import read_public_key
from safehold_runtime.link import Tick
from safehold_runtime.native.library import CHOICE
from safehold_sim.bench import fly_scenarios
from safehold_sim.boards.cortex import stm32f405
from safehold_sim.boards.cortex.emulator import STM32_STAND_INS, Stm32Board, powered

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.builds import certified

EXAMPLES = "pendulum", "pointing", "slew", "cubesat", "three-axis"
NS_PER_INSTRUCTION = 10.5  # see `Stm32Board`


def key_cost():
    build, rows = certified("pendulum"), [("link", "worst step, instructions")]
    trusted = read_public_key(build.public_key).public_bytes_raw()
    store = stm32f405.store_with((build.out / "bundle.bin").read_bytes(), 1)
    for name, key in (("open", None), ("authenticated", bytes(32))):
        with tempfile.TemporaryDirectory() as folder:
            settings = stm32f405.Settings(trusted, key)
            elf, raw, _ = stm32f405.write_image(Path(folder), settings, store, STM32_STAND_INS)
            with powered(Stm32Board(elf, raw, Path(folder, "log"))) as board:
                ground = Ground(AuthenticatedPort(board, key) if key else board, 60)
                ground.hello()
                for now in range(0, 1_200_000, 20_000):
                    ground.tick(Tick(now, 0, now, (0.0, 0.0)))
                rows.append((name, f"{ground.hello().worst_step_ns / NS_PER_INSTRUCTION:,.0f}"))
    print(table(rows))


def main(examples):
    os.environ[CHOICE] = "python"  # or the firmware would be compared with its own C
    rows, agree = [("example", "scenarios", "periods", "passed", "same digest")], True
    for example in examples:
        build = certified(example)
        paths = sorted(build.folder.glob("scenarios/*.toml"))
        with tempfile.TemporaryDirectory() as out:
            python, stm32 = (
                fly_scenarios(build.out, paths, build.public_key, board=x, out=Path(out, x), jobs=1)
                for x in ("python", "stm32f405")
            )
        unlike = [a.name for a, b in zip(python, stm32, strict=True) if a.digest != b.digest]
        passed, periods = sum(not x.failures for x in stm32), sum(x.steps for x in stm32)
        same = f"all but {', '.join(unlike)}" if unlike else "all"
        rows.append((example, str(len(paths)), f"{periods:,}", str(passed), same))
        agree &= not unlike
    print(table(rows))
    return agree


if __name__ == "__main__":
    if sys.argv[1:] == ["key"]:
        key_cost()
    elif not main(sys.argv[1:] or EXAMPLES):
        sys.exit("The digests differ.")
