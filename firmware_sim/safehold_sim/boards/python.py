"""The Python board on a pseudo-terminal."""

import os
import select
import signal
import socket
import sys
import tempfile
import tty
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from safehold_sim.boards.python_process import Harm
from safehold_sim.boards.simulated import SimulatedBoard

_UPSET_PATIENCE_S = 30.0


class _PythonBoard(SimulatedBoard):
    def __init__(self, trust: Path, store: str, log: Path, stack: ExitStack) -> None:
        self._line, terminal = os.openpty()
        self._orders, self._their_end = (end.detach() for end in socket.socketpair())
        for descriptor in (self._line, terminal, self._orders, self._their_end):
            stack.callback(os.close, descriptor)
        tty.setraw(terminal)
        os.set_blocking(self._line, False)
        self._arguments = [os.ttyname(terminal), str(trust), store, str(self._their_end)]
        self._log = log

    def power_on(self) -> None:
        command = [
            sys.executable,
            "-P",
            "-m",
            "safehold_sim.boards.python_process",
            *self._arguments,
        ]
        one_thread = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        self._start(command, self._log, [self._their_end], one_thread)

    def upset(self) -> None:
        self._order(Harm.UPSET)

    def damage_bundle(self) -> None:
        self._order(Harm.DAMAGE_BUNDLE)

    def overrun(self) -> None:
        self._order(Harm.OVERRUN)

    def _order(self, harm: Harm) -> None:
        os.write(self._orders, bytes([harm]))
        self.process.send_signal(signal.SIGUSR1)
        if not select.select([self._orders], [], [], _UPSET_PATIENCE_S)[0]:
            raise ConnectionError("the board did not take the upset")
        os.read(self._orders, 1)


@contextmanager
def python_board(trust: Path, scratch: Path, log: Path) -> Iterator[SimulatedBoard]:
    """A board with an empty store. It does not outlive the block, or this thread."""
    with ExitStack() as stack:
        log.write_bytes(b"")
        board = _PythonBoard(trust, tempfile.mkdtemp(dir=scratch), log, stack)
        board.power_on()
        stack.callback(board.kill)
        yield board
