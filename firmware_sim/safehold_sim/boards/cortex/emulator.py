"""The firmware in QEMU, as a board for the bench."""

import select
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TypeVar

from safehold_runtime.errors import InputError
from safehold_runtime.flash import SECTOR_BYTES
from safehold_runtime.image import read_public_key
from safehold_runtime.needs import CORTEX_SLOT_BYTES
from safehold_sim.boards.cortex import stm32f405
from safehold_sim.boards.cortex.build import (
    COMPILER,
    EMULATOR,
    PROBE,
    build_firmware,
    require_tools,
)
from safehold_sim.boards.cortex.debugger import Debugger, symbols
from safehold_sim.boards.simulated import SimulatedBoard, no_room_for_store

# The clock counts instructions, so every run takes the same time: that of 125 million a second.
_SHIFT = 3
NS_PER_INSTRUCTION = 1 << _SHIFT
_FLASH_BYTES = 16 << 20
_USED_FLASH_BYTES = 3 * SECTOR_BYTES + 2 * CORTEX_SLOT_BYTES  # the key's sector, and the store
_PLAN_POINT = 8  # where probe.c's `probe_points` has the address of the plan
_OVERRUN_TURNS = 32  # of the timer: longer than the longest period
STM32_STAND_INS = PROBE.with_name("hosted_flash.c"), PROBE
_Board = TypeVar("_Board", bound="CortexBoard")


class CortexBoard(SimulatedBoard):
    """`flash` is a file that starts with the trusted key, and outlasts a power cut."""

    debugger: Debugger

    def __init__(self, firmware: Path, flash: Path, log: Path) -> None:
        super().__init__(log)
        self.firmware, self.flash, self._sockets = firmware, flash, ExitStack()

    def power_on(self) -> None:
        self._sockets.close()
        (line, uart), (probe, stub) = socket.socketpair(), socket.socketpair()
        self._sockets.enter_context(line).setblocking(False)
        self._line = line.fileno()
        self._probe, self._overrunning = self._sockets.enter_context(probe), False
        self.debugger = Debugger(probe)
        options = {
            **self._machine(str(self.flash).replace(",", ",,")),
            "-display": "none",
            "-nic": "none",
            "-serial": "chardev:uart",
            "-gdb": "chardev:stub",
        }
        command = [EMULATOR, "-nodefaults", "-S"]
        command += (word for option in options.items() for word in option)
        with uart, stub:
            # The multiplexer is there for its buffer, which more than doubles the line's speed.
            # Its escape character is set to one that no byte can be.
            command += ("-chardev", f"socket,id=uart,fd={uart.fileno()},mux=on", "-echr", "256")
            command += ("-chardev", f"socket,id=stub,fd={stub.fileno()}")
            self._start(command, [uart.fileno(), stub.fileno()])
        self.debugger.ask("?")
        self.debugger.resume()

    def _machine(self, flash: str) -> dict[str, str]:
        memory = f"memory-backend-file,id=flash,size={_FLASH_BYTES},share=on,mem-path={flash}"
        return {
            "-machine": "mps2-an386,memory-backend=flash",
            "-object": memory,
            "-kernel": str(self.firmware),
            "-icount": f"shift={_SHIFT}",
        }

    def _upset(self, fault: str) -> None:
        places = symbols(self.firmware)
        with self.debugger.halted() as probe:
            if fault == "overrun":  # `read` moves the clock on, once it has stopped in mid-step
                probe.ask(f"Z0,{places['sh_begin_step']:x},2")
                self._overrunning = True
            elif fault == "damage the bundle":
                probe.flip(probe.word(places["probe_points"] + _PLAN_POINT), 0)
            elif latches := probe.word(probe.word(places["probe_points"])):
                probe.flip(latches, 0)

    def read(self) -> bytes:
        if self._overrunning and select.select([self._probe], [], [], 0)[0]:
            self._overrunning, probe, places = False, self.debugger, symbols(self.firmware)
            probe.wait()
            (turns,) = (at + 4 for name, at in places.items() if name.partition(".")[0] == "ticks")
            probe.write(turns, (probe.word(turns) + _OVERRUN_TURNS).to_bytes(4, "little"))
            probe.ask(f"z0,{places['sh_begin_step']:x},2")
            probe.resume()
        return super().read()

    def close(self) -> None:
        self.kill()
        self._sockets.close()


class Stm32Board(CortexBoard):
    """`flash` is the whole image."""

    def _machine(self, flash: str) -> dict[str, str]:
        return {
            "-machine": "netduinoplus2",
            "-kernel": str(self.flash),
            "-semihosting-config": f"enable=on,target=native,arg={flash}",
            # With no PLL to be found, the firmware takes 168 MHz for 16. So to its clock an
            # instruction lasts 10.5 ns, or 1.8 of the real chip's cycles.
            "-icount": "shift=0",
        }


@contextmanager
def stm32_board(trust: Path, scratch: Path, log: Path) -> Iterator[Stm32Board]:
    """The flight image with an empty store, and with a stand-in for its flash driver."""
    require_tools(COMPILER, EMULATOR)
    settings = stm32f405.Settings(read_public_key(trust).public_bytes_raw())
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        try:
            elf, raw, _ = stm32f405.write_image(Path(folder), settings, b"", STM32_STAND_INS)
        except OSError as error:
            raise no_room_for_store() from error
        with powered(Stm32Board(elf, raw, log)) as board:
            yield board


@contextmanager
def powered(board: _Board) -> Iterator[_Board]:
    with closing(board):
        try:
            board.power_on()
        except (ConnectionError, TimeoutError) as error:
            raise InputError(EMULATOR, "does not start", f"See {board.log}.") from error
        yield board


@contextmanager
def cortex_board(
    trust: Path, scratch: Path, log: Path, firmware: Path | None = None
) -> Iterator[CortexBoard]:
    """A board with an empty store. It does not outlive the block, or this thread."""
    require_tools(COMPILER, EMULATOR)
    firmware = firmware or build_firmware()
    with tempfile.NamedTemporaryFile(buffering=0, dir=scratch, suffix=".flash") as flash:
        # Written out, since a hole that a full disk cannot fill would kill the emulator.
        used = read_public_key(trust).public_bytes_raw().ljust(_USED_FLASH_BYTES, b"\0")
        try:
            Path(flash.name).write_bytes(used)
        except OSError as error:
            raise no_room_for_store() from error
        flash.truncate(_FLASH_BYTES)
        with powered(CortexBoard(firmware, Path(flash.name), log)) as board:
            yield board
