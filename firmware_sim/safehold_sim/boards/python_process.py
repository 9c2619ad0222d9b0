"""The Python board as the bench starts it: in simulated time, and open to injected faults."""

import os
import signal
import sys
import time
from enum import IntEnum
from pathlib import Path

from safehold_runtime import console
from safehold_runtime.board import Board
from safehold_runtime.flash import open_flash
from safehold_runtime.image import read_public_key
from safehold_runtime.port import open_port
from safehold_runtime.serve import serve

# Only an injected overrun misses it: on a busy bench, a step's time says nothing about the board.
_DEADLINE_S = 10**6


class Harm(IntEnum):
    """The bench writes one to its socket, sends SIGUSR1, and waits for a byte in answer."""

    UPSET = 0
    DAMAGE_BUNDLE = 1
    OVERRUN = 2


class _Clock:
    def __init__(self) -> None:
        self.leaps = 0  # the readings to come that leap past the deadline
        self._ahead_ns = 0

    def now_ns(self) -> int:
        if self.leaps:
            self.leaps -= 1
            self._ahead_ns += 2 * _DEADLINE_S * 10**9
        return time.monotonic_ns() + self._ahead_ns


def main(port: str, trust: str, store: str, orders: str) -> None:
    console.show_progress()
    with open_port(port) as opened, open_flash(Path(store)) as flash:
        clock = _Clock()
        board = Board(read_public_key(Path(trust)), flash, clock.now_ns, _DEADLINE_S)

        def obey(*_: object) -> None:
            (harm,) = os.read(int(orders), 1)
            if harm == Harm.OVERRUN:
                clock.leaps = 2  # at the step's start and at its end
            elif harm == Harm.DAMAGE_BUNDLE and board.loaded:
                board.loaded.live[len(board.loaded.live) // 2] ^= 1
            elif state := board.state:
                state.latches = (not state.latches[0], *state.latches[1:])
            os.write(int(orders), b"!")

        signal.signal(signal.SIGUSR1, obey)
        serve(board, opened, watchdog_s=0)


if __name__ == "__main__":
    main(*sys.argv[1:])
