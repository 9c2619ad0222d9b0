"""The Python board as a process of its own, on a pseudo-terminal."""

import os
import select
import subprocess
import sys
import tempfile
import tty
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from safehold_runtime.port import READ_WAIT_S, Port


class _Terminal:
    """The bench's end."""

    def __init__(self, descriptor: int, process: subprocess.Popen[bytes]) -> None:
        self._descriptor, self._process = descriptor, process

    def read(self) -> bytes:
        if select.select([self._descriptor], [], [], READ_WAIT_S)[0]:
            return os.read(self._descriptor, 4096)
        if (status := self._process.poll()) is not None:
            raise ConnectionError(f"the board's process died with status {status}")
        return b""

    def write(self, data: bytes) -> None:
        # What a stalled board has no room for is lost, as on a real line.
        with suppress(BlockingIOError):
            os.write(self._descriptor, data)


@contextmanager
def python_board(trust: Path, scratch: Path, log: Path) -> Iterator[Port]:
    """A board with an empty store. It does not outlive the block, or this process."""
    with ExitStack() as stack:
        ours, theirs = os.openpty()
        stack.callback(os.close, ours)
        stack.callback(os.close, theirs)
        tty.setraw(theirs)
        os.set_blocking(ours, False)
        store = tempfile.mkdtemp(dir=scratch)
        # If this process is killed, its end closes, and `--no-reconnect` ends the board.
        options = [f"--port={os.ttyname(theirs)}", f"--trust={trust}", f"--store={store}"]
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "safehold_runtime", "run", *options, "--no-reconnect"],
            stdin=subprocess.DEVNULL,
            stdout=stack.enter_context(log.open("wb")),
            stderr=subprocess.STDOUT,
            env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,
        )
        stack.callback(process.wait)
        stack.callback(process.kill)
        yield _Terminal(ours, process)
