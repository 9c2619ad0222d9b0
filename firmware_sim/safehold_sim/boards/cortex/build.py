"""Builds the firmware. It holds no mission and no key, so one build serves all, from a cache."""

import fcntl
import hashlib
import logging
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from safehold_runtime.c_definitions import CORE, CORE_FLAGS
from safehold_runtime.errors import InputError
from safehold_runtime.files import unwritable
from safehold_sim.boards.cortex import sodium

PORTS = Path(__file__).parents[2] / "ports"
MPS2 = PORTS / "mps2"
PROBE = Path(__file__).with_name("probe.c")
OBJCOPY = "arm-none-eabi-objcopy"
COMPILER = "arm-none-eabi-gcc"
EMULATOR = "qemu-system-arm"
_REMEDY = (
    "On Debian or Ubuntu: apt-get install gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm"
)

TARGET = ("-mcpu=cortex-m4", "-mthumb", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard")
WARNINGS = ("-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Wdouble-promotion", "-Wvla")
_CODE = ("-O2", "-g", "-ffreestanding", "-fbuiltin", "-ffunction-sections", "-fdata-sections")
_LINK = ("-nostartfiles", "--specs=nano.specs", "-Wl,--gc-sections")
_PARTIAL = (
    "-r",
    "-nostdlib",
    "-Wl,--unique",
)  # so the last link can drop unused functions
_SODIUM_FLAGS = ("-Os", "-w", "-DCONFIGURED=1", "-DNATIVE_LITTLE_ENDIAN", "-DNDEBUG")


def require_tools(*names: str) -> None:
    if missing := [name for name in names if shutil.which(name) is None]:
        problem = f"needs {' and '.join(missing)}, which cannot be found"
        raise InputError("cortex-m4", problem, _REMEDY)


def build_firmware(main: Sequence[Path] = (MPS2 / "main.c", PROBE)) -> Path:
    """The ELF file for the MPS2. `main` is what runs on top of the core and the start-up code."""
    code = build_object(MPS2, [MPS2 / "startup.c", *main])
    with _cache() as cache:
        script = MPS2 / "mps2.ld"
        return _made(cache / "firmware.elf", [*_LINK, f"-T{script}"], [code], [script])


def build_object(port: Path, sources: Sequence[Path]) -> Path:
    """These, the core and libsodium, in one file that is yet to be placed."""
    require_tools(COMPILER)
    with _cache() as cache:
        source = sodium.find_libsodium(cache)
        theirs = [source / name for name in sodium.SOURCES]
        flags = [*_SODIUM_FLAGS, f"-I{source / 'include' / 'sodium'}", *_PARTIAL]
        library = _made(cache / "libsodium.o", flags, theirs, [])
        flags = [*CORE_FLAGS, *WARNINGS, *_PARTIAL, f"-I{CORE}", "-isystem", f"{source}/include"]
        headers = sorted(CORE.glob("*.h"))
        core = _made(cache / "core.o", flags, sorted(CORE.glob("*.c")), headers)
        headers += sorted(port.glob("*.h"))
        return _made(cache / "port.o", [*flags, f"-I{port}"], [*sources, core, library], headers)


def link(port: Path, parts: Sequence[Path], elf: Path) -> None:
    """Relative paths are from the ELF's folder."""
    script = f"-T{port / port.name}.ld"
    run_tool([COMPILER, *TARGET, *_LINK, script, *map(str, parts), "-o", elf.name], elf.parent)


@contextmanager
def _cache() -> Iterator[Path]:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    cache = home.absolute() / "safehold"
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield cache
    except OSError as error:
        raise unwritable(cache, error) from error


def _made(name: Path, flags: list[str], sources: list[Path], included: list[Path]) -> Path:
    """The compiler's output, under a name that says what it was made from."""
    command = [COMPILER, *TARGET, *_CODE, *flags]
    digest = hashlib.sha256("\0".join((*command, run_tool([COMPILER, "--version"]))).encode())
    for path in (*sources, *included):
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    made = name.with_stem(f"{name.stem}-{digest.hexdigest()[:16]}")
    if not made.exists():
        logging.getLogger("safehold").info("Building %s for the Cortex-M4", name.stem)
        with tempfile.TemporaryDirectory(dir=name.parent) as folder:
            draft = Path(folder) / name.name
            run_tool([*command, *map(str, sources), "-o", str(draft)])
            draft.rename(made)
    return made


def run_tool(command: list[str], folder: Path | None = None) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        problem = f"the firmware does not build:\n{done.stderr.strip()}"
        raise InputError("cortex-m4", problem, _REMEDY)
    if done.stderr:
        logging.getLogger("safehold").warning("%s", done.stderr.strip())
    return done.stdout
