"""What the simulated boards share: a process on a serial line, and the faults it can be given."""

import os
import select
import shutil
import signal
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from safehold_runtime.errors import InputError
from safehold_runtime.port import READ_WAIT_S


def no_room_for_store() -> InputError:
    problem = "has no room for the simulated board's store"
    return InputError(tempfile.gettempdir(), problem, "Make room, or set TMPDIR to another place.")


class SimulatedBoard(ABC):
    """The bench's end of the line, which is a `Port`."""

    process: subprocess.Popen[bytes]
    _line: int  # a descriptor that does not block

    def __init__(self, log: Path) -> None:
        log.write_bytes(b"")
        self.log = log

    def read(self) -> bytes:
        data = b""
        if select.select([self._line], [], [], READ_WAIT_S)[0]:
            with suppress(ConnectionResetError):
                data = os.read(self._line, 4096)
        if not data and (status := self.process.poll()) is not None:
            raise ConnectionError(f"the board's process died with status {status}")
        return data

    def write(self, data: bytes) -> None:
        # What a stalled board has no room for is lost, as on a real line.
        with suppress(BlockingIOError, BrokenPipeError):
            os.write(self._line, data)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def reset(self) -> None:
        """Cut the power and bring it back. Only the flash survives."""
        self.kill()
        self.power_on()

    def suffer(self, fault: str) -> None:
        """One of a scenario's `faults.board`, between two periods."""
        if fault == "stall":
            self.process.send_signal(signal.SIGSTOP)
        elif fault == "die":
            self.kill()
        elif fault == "reset":
            self.reset()
        else:
            self._upset(fault)

    @abstractmethod
    def power_on(self) -> None: ...

    @abstractmethod
    def _upset(self, fault: str) -> None:
        """Flip a bit of the mode state or the loaded bundle, or make the next step seem long."""

    def _start(self, command: Sequence[str], keep: Sequence[int]) -> None:
        # A board that is stalled, or in an emulator, does not see its line close. Linux can end it.
        leash = ["setpriv", "--pdeathsig=KILL"] if shutil.which("setpriv") else []
        with self.log.open("ab") as output:
            self.process = subprocess.Popen(
                [*leash, *command],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
                pass_fds=keep,
                start_new_session=True,
            )
