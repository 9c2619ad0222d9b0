"""The Python board as the bench starts it: in simulated time, and open to an injected upset."""

import math
import os
import signal
import sys
import time
from pathlib import Path

from safehold_runtime import console
from safehold_runtime.board import Board
from safehold_runtime.flash import open_flash
from safehold_runtime.image import read_public_key
from safehold_runtime.port import open_port
from safehold_runtime.serve import serve


def main(port: str, trust: str, store: str, acknowledgements: str) -> None:
    console.show_progress()
    with open_port(port) as opened, open_flash(Path(store)) as flash:
        # On a busy bench, the time that a step takes says nothing about the board.
        board = Board(read_public_key(Path(trust)), flash, time.monotonic_ns, math.inf)

        def upset(*_: object) -> None:
            if state := board.state:
                state.latches = (not state.latches[0], *state.latches[1:])
            os.write(int(acknowledgements), b"!")

        signal.signal(signal.SIGUSR1, upset)
        serve(board, opened, watchdog_s=0)


if __name__ == "__main__":
    main(*sys.argv[1:])
