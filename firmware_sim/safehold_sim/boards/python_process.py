"""The Python board as the bench starts it: in simulated time, and open to injected faults."""

import logging
import os
import signal
import sys
import time
from pathlib import Path

from safehold_runtime.board import Board
from safehold_runtime.flash import open_flash
from safehold_runtime.image import read_public_key
from safehold_runtime.native.library import choose_library
from safehold_runtime.port import open_port
from safehold_runtime.serve import serve

# Only an injected overrun misses it: on a busy bench, a step's time says nothing about the board.
_DEADLINE_S = 10**6


def main(port: str, trust: str, store: str, orders: str) -> None:
    """The bench writes a fault's name to `orders`, sends SIGUSR1, and waits for an answer."""
    logging.basicConfig(format="%(message)s", level=logging.INFO)
    library, which = choose_library()
    logging.info(which)
    leaps: list[int] = []  # what the next readings of the clock are ahead by, the last first

    def now_ns() -> int:
        return time.monotonic_ns() + (leaps.pop() if leaps else 0)

    def suffer(*_: object) -> None:
        fault = os.read(int(orders), 100)
        if fault == b"overrun":
            leaps[:] = 2 * _DEADLINE_S * 10**9, 0  # at the step's end, and at its start
        elif fault == b"damage the bundle" and board.loaded:
            board.loaded.live[len(board.loaded.live) // 2] ^= 1
        elif board.loaded:
            board.loaded.core.flip_latch()
        os.write(int(orders), b"!")

    with open_port(port) as opened, open_flash(Path(store)) as flash:
        board = Board(read_public_key(Path(trust)), flash, now_ns, _DEADLINE_S, library=library)
        signal.signal(signal.SIGUSR1, suffer)
        serve(board, opened, watchdog_s=0)


if __name__ == "__main__":
    main(*sys.argv[1:])
