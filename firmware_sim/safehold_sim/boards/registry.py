"""The simulated boards, by the names that `--board` takes."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from safehold_sim.boards.cortex.emulator import cortex_board, stm32_board
from safehold_sim.boards.python import python_board
from safehold_sim.boards.simulated import SimulatedBoard

# Each takes the trusted key, a folder to work in and a file to log to.
BOARDS: dict[str, Callable[[Path, Path, Path], AbstractContextManager[SimulatedBoard]]] = {
    "python": python_board,
    "cortex-m4": cortex_board,
    "stm32f405": stm32_board,
}
