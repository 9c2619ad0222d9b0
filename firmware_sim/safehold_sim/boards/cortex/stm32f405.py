"""An STM32F405's flash image: the firmware, its settings, and a store that may hold a bundle."""

import hashlib
import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from safehold_runtime.needs import Needs
from safehold_runtime.port import DEFAULT_BAUD
from safehold_runtime.store import Record
from safehold_sim.boards.cortex.build import OBJCOPY, PORTS, build_object, link, run_tool

NAME = "stm32f405"
PORT = PORTS / NAME
FLASH_BYTES = 1 << 20
_SOURCES = "startup.c", "main.c", "clock.c", "uart.c"
_RECORD_SECTOR_BYTES = 16 << 10
_STORE_BYTES = 864 << 10
_CONTENTS = """.section .settings, "a"
.incbin "settings.bin"
.section .store, "a"
.incbin "store.bin"
"""


@dataclass(frozen=True)
class Settings:
    trusted_key: bytes
    link_key: bytes | None = None
    crystal_mhz: int = 0  # none
    baud: int = DEFAULT_BAUD

    def encode(self) -> bytes:
        keys = self.trusted_key, self.link_key or b"", self.link_key is not None
        return struct.pack("<32s32s3I", *keys, self.crystal_mhz, self.baud)


def shortfall(needs: Needs) -> str | None:
    """What a bundle needs more of than the port's header gives."""
    header = (PORT / f"{NAME}.h").read_text(encoding="utf-8")
    room = {name.lower(): int(n) for name, n in re.findall(r"#define (\w+)_BYTES (\d+)u", header)}
    wanted = {
        "slot": needs.bundle_bytes,
        "state": needs.state_bytes,
        "scratch": needs.scratch_bytes,
    }
    over = (f"{n:,} bytes of {x}, and has {room[x]:,}" for x, n in wanted.items() if n > room[x])
    return next(over, None)


def store_with(bundle: bytes, counter: int) -> bytes:
    """As if it had been confirmed. The rest is erased, so that nothing of an old store stays."""
    digest = hashlib.sha256(bundle).digest()
    record = Record(counter=counter, confirmed_size=len(bundle), confirmed_sha256=digest).encode()
    copies = 2 * record.ljust(_RECORD_SECTOR_BYTES, b"\xff")
    return (copies + bundle).ljust(_STORE_BYTES, b"\xff")


def build_code(drivers: Sequence[Path]) -> Path:
    return build_object(PORT, [*(PORT / name for name in _SOURCES), *drivers])


def write_image(
    folder: Path, settings: Settings, store: bytes, drivers: Sequence[Path] = (PORT / "flash.c",)
) -> tuple[Path, Path, Path]:
    """The ELF, the raw image and the Intel hex. Keys reach no other folder, such as the cache."""
    code = build_code(drivers)
    (folder / "settings.bin").write_bytes(settings.encode())
    (folder / "store.bin").write_bytes(store.ljust(_STORE_BYTES, b"\xff"))
    (folder / "contents.s").write_text(_CONTENTS, encoding="utf-8")
    elf, raw, hexed = (folder / f"firmware.{ending}" for ending in ("elf", "bin", "hex"))
    link(PORT, [code, Path("contents.s")], elf)
    run_tool([OBJCOPY, "-O", "binary", "--gap-fill=0xFF", elf.name, raw.name], folder)
    run_tool([OBJCOPY, "-O", "ihex", elf.name, hexed.name], folder)
    return elf, raw, hexed
