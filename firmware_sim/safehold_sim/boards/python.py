"""The Python board on a pseudo-terminal."""

import os
import signal
import socket
import sys
import tempfile
import tty
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from safehold_runtime.native.library import choose_library
from safehold_sim.boards.simulated import SimulatedBoard

_UPSET_PATIENCE_S = 30.0


class _PythonBoard(SimulatedBoard):
    def __init__(self, trust: Path, store: str, log: Path, stack: ExitStack) -> None:
        super().__init__(log)
        self._line, terminal = os.openpty()
        stack.callback(os.close, self._line)
        stack.callback(os.close, terminal)
        tty.setraw(terminal)
        os.set_blocking(self._line, False)
        self._orders, theirs = map(stack.enter_context, socket.socketpair())
        self._orders.settimeout(_UPSET_PATIENCE_S)
        self._their_end = theirs.fileno()
        self._arguments = [os.ttyname(terminal), str(trust), store, str(self._their_end)]

    def power_on(self) -> None:
        program = [sys.executable, "-P", "-m", "safehold_sim.boards.python_process"]
        self._start([*program, *self._arguments], [self._their_end])

    def _upset(self, fault: str) -> None:
        self._orders.sendall(fault.encode())
        self.process.send_signal(signal.SIGUSR1)
        self._orders.recv(1)


@contextmanager
def python_board(trust: Path, scratch: Path, log: Path) -> Iterator[SimulatedBoard]:
    """A board with an empty store. It does not outlive the block, or this thread."""
    choose_library()  # any compiling is done here, where no ground is waiting for an answer
    with ExitStack() as stack:
        board = _PythonBoard(trust, tempfile.mkdtemp(dir=scratch), log, stack)
        board.power_on()
        stack.callback(board.kill)
        yield board
