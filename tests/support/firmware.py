"""Boards behind one interface: Python, and the C core on the host and in the emulators.

`python -m support.firmware` builds them ahead of the tests.
"""

import hashlib
import mmap
import os
import shutil
import struct
import subprocess
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest.mock import patch

import pytest

from safehold_runtime import needs
from safehold_runtime.authentication import AuthenticatedPort
from safehold_runtime.board import Board
from safehold_runtime.c_definitions import CORE, CORE_FLAGS
from safehold_runtime.flash import SECTOR_BYTES
from safehold_runtime.ground import Ground
from safehold_runtime.image import read_public_key
from safehold_runtime.kept import KEPT_BYTES
from safehold_runtime.native.library import CHOICE, choose_library
from safehold_sim.boards.cortex import stm32f405
from safehold_sim.boards.cortex.build import (
    COMPILER,
    EMULATOR,
    WARNINGS,
    build_firmware,
)
from safehold_sim.boards.cortex.debugger import symbols
from safehold_sim.boards.cortex.emulator import STM32_STAND_INS, cortex_board, stm32_board
from support.boards import ERASED_SECTOR, MemoryFlash
from support.builds import shared

PROGRAMS = Path(__file__).parents[1] / "board" / "c"
CORE_SOURCES = [path for path in sorted(CORE.glob("*.c")) if path.name != "crypto_sodium.c"]
HOST_FLAGS = [*CORE_FLAGS, *WARNINGS, "-Werror", "-O1", "-g", f"-I{CORE}"]
HOST_FLAGS += "-D_DEFAULT_SOURCE", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"
SLOT_BYTES = 32 * SECTOR_BYTES
SET_UP, START, RECEIVE, FAULT, CLOCK, FLIP, DECODE, EVALUATE, ESTIMATE, ARITHMETIC = range(10)
EVERY = 2**32 - 2  # operation of the flash
IN_RAM = ("plan", "parts", "latches", "live")


def _needs(present, packages):
    missing = not present and not os.environ.get("CI")
    return pytest.mark.skipif(missing, reason=f"needs Debian's {packages}")


needs_cortex = _needs(
    shutil.which(COMPILER) and shutil.which(EMULATOR),
    "gcc-arm-none-eabi, libnewlib-arm-none-eabi and qemu-system-arm",
)
needs_clang = _needs(
    shutil.which("clang") and shutil.which("clang-tidy") and Path("/usr/include/sodium.h").exists(),
    "clang, clang-tidy, libclang-rt-dev and libsodium-dev",
)
needs_cc = _needs(shutil.which("cc"), "gcc or clang")
PYTHON = "python"
NATIVE = pytest.param("native", marks=needs_cc)  # the Python board with the C core
HOST = pytest.param("host", marks=needs_clang)
MODELLED = pytest.param("modelled", marks=needs_clang)  # with the STM32F405's flash and driver
CORTEX = pytest.param("cortex-m4", marks=needs_cortex)
STM32 = pytest.param("stm32f405", marks=needs_cortex)


class PowerCut(Exception):
    pass


@cache
def native_library():
    with patch.dict(os.environ, {CHOICE: "c"}):
        return choose_library()[0]


@cache
def _host_folder():
    """The core is compiled for the host once, with what the sanitizers and the fuzzer need."""
    sources = sorted((*CORE.glob("*.[ch]"), *PROGRAMS.glob("*.[ch]"), Path(__file__)))
    sources += sorted(stm32f405.PORT.glob("*.[ch]"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    with shared(f"host-{digest[:16]}") as folder:
        if not (folder / "harness").exists():
            folder.mkdir(exist_ok=True)
            compile_ = ["clang", *HOST_FLAGS, "-fsanitize=fuzzer-no-link", "-c", *CORE.glob("*.c")]
            subprocess.run(compile_, cwd=folder, check=True)
            driver = "-DMODELLED_BUS", f"-I{stm32f405.PORT}", stm32f405.PORT / "flash.c"
            link_for_host(
                folder / "harness", PROGRAMS / "harness.c", *driver, *sorted(folder.glob("*.o"))
            )
    return folder


def core_objects(*without):
    return [path for path in sorted(_host_folder().glob("*.o")) if path.stem not in without]


def link_for_host(program, *parts):
    subprocess.run(["clang", *HOST_FLAGS, *parts, "-lsodium", "-o", program], check=True)


@contextmanager
def harness(*arguments):
    """Yields `ask(what, *numbers, data=)`. A sanitizer's finding fails the test."""
    command = [_host_folder() / "harness", *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def ask(what, *numbers, data=b""):
            process.stdin.write(
                struct.pack("<5I", what, *(*numbers, 0, 0, 0)[:3], len(data)) + data
            )
            process.stdin.flush()
            size = process.stdout.read(4)
            assert size, "the C core crashed"
            return process.stdout.read(int.from_bytes(size, "little"))

        yield ask
    assert process.returncode == 0


class Rig:
    """A `Port`, with `flash` to look into, `power_cycle()` and `flip(where, byte, bit)`.

    The two that answer at once also count flash `operations`, and have
    `fault(operation, share_in_256ths, power_cut)`, `set_clock(ns_per_look)` and `receive(bytes)`.
    """

    slot_bytes = SLOT_BYTES
    waiting = b""
    link_key = None

    def write(self, data):
        self.waiting += self.receive(data)

    def read(self):
        data, self.waiting = self.waiting, b""
        return data

    def set_link_key(self, key):
        self.link_key = key
        self.power_cycle()

    def ground(self):
        ground = Ground(AuthenticatedPort(self, self.link_key) if self.link_key else self, 60)
        ground.hello()
        return ground

    def slot_start(self, slot):
        return 2 * SECTOR_BYTES + slot * self.slot_bytes

    def home(self):
        """Where the confirmed bundle starts in the flash."""
        return self.slot_start(self.flash[12])

    def stored_bars(self):
        return bytes(self.flash[96 : 96 + KEPT_BYTES])

    def flip_stored(self, offset, bit):
        self.flash[offset] ^= 1 << bit

    def flip_loaded(self, offset, bit):
        self.flip_stored(self.home() + offset, bit)


class _FaultyFlash(MemoryFlash):
    operations = 0
    fault = (None, 0, False)

    def erase(self, offset):
        self._operate(offset, ERASED_SECTOR, self.data)

    def write(self, offset, data):
        assert set(self.read(offset, len(data))) == {0xFF}, "written without an erase"
        self._operate(offset, data, bytes(offset) + data)

    def _operate(self, offset, data, half_done):
        at, share, power_cut = self.fault
        self.operations += 1
        if at not in (EVERY, self.operations - 1):
            return super().write(offset, data)
        done = len(data) * share // 256
        super().write(offset, data[:done])
        if 0 < done < len(data):
            self.data[offset + done] = half_done[offset + done] | 0x55
        raise PowerCut if power_cut else OSError("worn out")


class PythonRig(Rig):
    def __init__(self, key, library=None):
        self.key, self._library, self._device = key, library, _FaultyFlash(SLOT_BYTES)
        self.flash = self._device.data
        self._now = self._ns_per_look = 0
        self.power_cycle()

    @property
    def operations(self):
        return self._device.operations

    def power_cycle(self):
        self.waiting = b""
        self.board = Board(self.key, self._device, self._look, None, self.link_key, self._library)

    def _look(self):
        self._now += self._ns_per_look
        return self._now

    def set_clock(self, ns_per_look):
        self._ns_per_look = ns_per_look

    def receive(self, data):
        return self.board.receive(data)

    def fault(self, *fault):
        self._device.fault = fault

    def flip_loaded(self, offset, bit):
        self.board.loaded.live[offset] ^= 1 << bit

    def flip(self, where, byte, bit):
        assert where == "latches"
        core, name = self.board.loaded.core, ("latches", "complement")[bit % 2]
        if self._library:
            core.flip_latch()
            return
        bits = list(getattr(core.state, name))
        bits[byte % len(bits)] ^= True
        setattr(core.state, name, tuple(bits))


class HostRig(Rig):
    def __init__(self, key, ask, flash, modelled=False):
        self.key, self._ask, self.flash, self._modelled = key, ask, flash, modelled
        self.set_memory(needs.CORTEX_STATE_BYTES, needs.CORTEX_SCRATCH_BYTES)

    def set_memory(self, state_bytes, scratch_bytes):
        keys = self.key.public_bytes_raw() + (self.link_key or b"")
        self._ask(SET_UP, state_bytes, scratch_bytes, self._modelled, data=keys)
        self.power_cycle()

    def set_link_key(self, key):
        self.link_key = key
        self.set_memory(needs.CORTEX_STATE_BYTES, needs.CORTEX_SCRATCH_BYTES)

    def wait(self, ms):
        self._ask(CLOCK, 0, ms)
        self.now_ms += ms

    def power_cycle(self):
        self.waiting = b""
        self._run(START, b"")

    def receive(self, data):
        return self._run(RECEIVE, data)

    def _run(self, what, data):
        answer = self._ask(what, data=data)
        self.operations, powered, self.erases, self.now_ms = struct.unpack_from("<4I", answer)
        if not powered:
            raise PowerCut
        return answer[16:]

    def fault(self, *fault):
        self._ask(FAULT, *fault)

    def set_clock(self, ns_per_look):
        self._ask(CLOCK, ns_per_look)

    def set_arithmetic(self, mxcsr):
        self._ask(ARITHMETIC, mxcsr)

    def flip(self, where, byte, bit):
        self._ask(FLIP, (*IN_RAM, "record", "scalars").index(where), byte, bit)


class CortexRig(Rig):
    slot_bytes = needs.CORTEX_SLOT_BYTES

    def __init__(self, board, flash):
        self.board, self.flash = board, flash
        self.read, self.write, self.power_cycle = board.read, board.write, board.reset

    def flip(self, where, byte, bit):
        with self.board.debugger.halted() as probe:
            table = probe.read(symbols(self.board.firmware)["probe_points"], 28)
            latches, count, plan, plan_size, parts, first, last = struct.unpack("<7I", table)
            start, size = {
                "plan": (plan, plan_size),
                "parts": (probe.word(parts), probe.word(parts + 4)),
                "live": (probe.word(first), probe.word(last) - probe.word(first)),
                "latches": (probe.word(latches), 2 * probe.word(count)),
            }[where]
            probe.flip(start + byte % size, bit)


@contextmanager
def open_rig(kind, trust, folder, slot_bytes=SLOT_BYTES):
    key = read_public_key(trust)
    if kind == PYTHON:
        yield PythonRig(key)
    elif kind == "native":
        yield PythonRig(key, native_library())
    elif kind == "stm32f405":
        with stm32_board(trust, folder, folder / "qemu.log") as board:
            yield CortexRig(board, None)
    elif kind in ("host", "modelled"):
        blank = MemoryFlash(slot_bytes).data if kind == "host" else b"\xff" * (864 << 10)
        (path := folder / "host.flash").write_bytes(blank)
        with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as flash, harness(path) as ask:
            yield HostRig(key, ask, flash, kind == "modelled")
    else:
        with (
            cortex_board(trust, folder, folder / "qemu.log") as board,
            board.flash.open("r+b") as file,
            mmap.mmap(file.fileno(), 0, offset=SECTOR_BYTES) as flash,
        ):
            yield CortexRig(board, flash)


if __name__ == "__main__":
    build_firmware()
    stm32f405.build_code(STM32_STAND_INS)
    _host_folder()
    native_library()
