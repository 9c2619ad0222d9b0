"""Builds the firmware. It holds no mission and no key, so one build serves all, from a cache."""

import fcntl
import hashlib
import logging
import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from safehold_runtime.c_definitions import CORE
from safehold_runtime.errors import InputError
from safehold_runtime.files import unwritable
from safehold_sim.boards.cortex import sodium

PORT = Path(__file__).parents[2] / "ports" / "mps2"
COMPILER = "arm-none-eabi-gcc"
EMULATOR = "qemu-system-arm"
_REMEDY = (
    "On Debian or Ubuntu: apt-get install gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm"
)

TARGET = ("-mcpu=cortex-m4", "-mthumb", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard")
# What the core needs of any compiler. Without the first, no known answer comes out right.
CORE_FLAGS = ("-ffp-contract=off", "-std=c11", "-fno-math-errno", "-fno-strict-aliasing")
WARNINGS = ("-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Wdouble-promotion", "-Wvla")
_CODE = ("-O2", "-g", "-ffreestanding", "-fbuiltin", "-ffunction-sections", "-fdata-sections")
_LINK = ("-nostartfiles", "--specs=nano.specs", "-Wl,--gc-sections", f"-T{PORT / 'mps2.ld'}")
_SODIUM_FLAGS = ("-Os", "-w", "-DCONFIGURED=1", "-DNATIVE_LITTLE_ENDIAN", "-DNDEBUG")


def require_tools(*names: str) -> None:
    if missing := [name for name in names if shutil.which(name) is None]:
        problem = f"needs {' and '.join(missing)}, which cannot be found"
        raise InputError("cortex-m4", problem, _REMEDY)


def build_firmware(main: Sequence[Path] = (PORT / "main.c",)) -> Path:
    """The ELF file. `main` is what runs on top of the core and the start-up code."""
    require_tools(COMPILER)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "safehold"
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            source = sodium.find_libsodium(cache)
            theirs = [source / name for name in sodium.SOURCES]
            flags = [*_SODIUM_FLAGS, f"-I{source / 'include' / 'sodium'}", "-r", "-nostdlib"]
            library = _made(cache / "libsodium.o", flags, theirs, [])
            ours = [*sorted(CORE.glob("*.c")), PORT / "startup.c", *main, library]
            flags = [*CORE_FLAGS, *WARNINGS, *_LINK, f"-I{CORE}", f"-I{PORT}"]
            flags += ("-isystem", str(source / "include"))
            included = sorted((*CORE.glob("*.h"), *PORT.glob("*.h"), PORT / "mps2.ld"))
            return _made(cache / "firmware.elf", flags, ours, included)
    except OSError as error:
        raise unwritable(cache, error) from error


def _made(name: Path, flags: list[str], sources: list[Path], included: list[Path]) -> Path:
    """The compiler's output, under a name that says what it was made from."""
    command = [COMPILER, *TARGET, *_CODE, *flags]
    digest = hashlib.sha256("\0".join((*command, _run([COMPILER, "--version"]))).encode())
    for path in (*sources, *included):
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    made = name.with_stem(f"{name.stem}-{digest.hexdigest()[:16]}")
    if not made.exists():
        logging.getLogger("safehold").info("Building %s for the Cortex-M4", name.stem)
        with tempfile.TemporaryDirectory(dir=name.parent) as folder:
            draft = Path(folder) / name.name
            _run([*command, *map(str, sources), "-o", str(draft)])
            draft.rename(made)
    return made


def _run(command: list[str]) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        problem = f"the firmware does not build:\n{done.stderr.strip()}"
        raise InputError("cortex-m4", problem, _REMEDY)
    if done.stderr:
        logging.getLogger("safehold").warning("%s", done.stderr.strip())
    return done.stdout
