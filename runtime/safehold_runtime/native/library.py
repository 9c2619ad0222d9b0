"""Finds the compiled C core, in the package or the user's cache, or else compiles it."""

import fcntl
import hashlib
import logging
import os
import platform
import shutil
import stat
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import suppress
from pathlib import Path

from safehold_runtime.c_definitions import CORE, CORE_FLAGS
from safehold_runtime.errors import InputError
from safehold_runtime.native.core import Library, open_library
from safehold_runtime.writing import drafted

CHOICE = "SAFEHOLD_BOARD_CORE"
PACKAGE = Path(__file__).parent
_PARTS = """bars bundle circuit classifier flight friction functions graph link monitoring safehold
scrub seal sections shield sparse wheel"""
SOURCES = (PACKAGE / "binding.c", *(CORE / f"{name}.c" for name in _PARTS.split()))
FLAGS = (*CORE_FLAGS, "-O2", "-fno-fast-math", "-shared", "-fPIC", "-fvisibility=hidden")
_PATIENCE_S = 600
_log = logging.getLogger("safehold")


def choose_library() -> tuple[Library | None, str]:
    """None for the Python core; and a sentence that says which flies. Call it before a flight."""
    choice = os.environ.get(CHOICE, "").lower()
    if choice not in ("", "c", "python"):
        raise InputError(CHOICE, f"is {choice!r}", "Set it to c or python, or unset it.")
    if choice == "python":
        return None, f"The Python core flies, as {CHOICE} asks."
    try:
        return _installed() or _cached(), "The C core flies."
    except OSError as error:
        if choice:
            remedy = "Mend that, or unset it to let the Python core fly."
            raise InputError(
                CHOICE, f"asks for the C core, and there is none: {error}", remedy
            ) from error
        return None, f"The slower Python core flies, as there is no C core: {error}."


def install() -> Path:
    """Compiles into the package, for users with no compiler or no cache. Raises OSError."""
    _compile(_compiler(), path := _guarded(PACKAGE) / _name())
    return path


def _installed() -> Library | None:
    with suppress(OSError):
        if _is_whole(path := _guarded(PACKAGE / _name())):
            return open_library(path)
    return None


def _cached() -> Library:
    compiler = _compiler()
    try:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    except RuntimeError as error:
        raise OSError("this user has no home") from error
    folder = _guarded(home / "safehold" / "native", make=True)
    path = folder / _name(compiler, _run([compiler, "--version"]))
    if not _is_whole(path):
        with (folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not _is_whole(path):
                _log.info("Compiling the C core, once, into %s.", folder)
                _compile(compiler, path)
    return open_library(_guarded(path))


def _name(*maker: str) -> str:
    """It changes with all that the library is made from, and for."""
    target = sysconfig.get_platform(), str(sys.maxsize), platform.libc_ver()[0]
    digest = hashlib.sha256("\0".join((*target, *FLAGS, *maker)).encode())
    for path in (*SOURCES, *sorted(CORE.glob("*.h"))):
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return f"core-{digest.hexdigest()[:16]}.so"


def _guarded(path: Path, make: bool = False) -> Path:
    """The real path, if only this user and root can change what is there. It may `make` folders."""
    path, is_hidden = Path(os.path.realpath(path)), False
    for part in (*reversed(path.parents), path):
        if make and not part.exists():
            part.mkdir(0o700, exist_ok=True)
        status = part.stat()
        is_sticky = part != path and status.st_mode & stat.S_ISVTX  # as /tmp is
        is_open = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and not (is_sticky or is_hidden)
        if is_open or status.st_uid not in (0, os.geteuid()):
            raise OSError(f"another user can write to {part}")
        # Nobody else gets past such a folder.
        is_hidden = is_hidden or not status.st_mode & (stat.S_IXGRP | stat.S_IXOTH)
    return path


def _compiler() -> str:
    name = os.environ.get("CC") or "cc"
    if (found := shutil.which(name)) is None:
        raise OSError(f"there is no compiler {name!r}")
    return found


def _compile(compiler: str, path: Path) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        made = Path(folder) / path.name
        _run([compiler, *FLAGS, f"-I{CORE}", *map(str, SOURCES), "-lm", "-o", str(made)])
        with drafted(path, _sealed(made.read_bytes()), 0o644) as draft:
            draft.replace(path)


def _sealed(library: bytes) -> bytes:
    """The loader ignores what follows a library's last section."""
    return library + hashlib.sha256(library).digest()


def _is_whole(path: Path) -> bool:
    """A damaged library would be flown as it is, or crash the loader."""
    return path.exists() and (data := path.read_bytes()) == _sealed(data[:-32])


def _run(command: list[str]) -> str:
    try:
        done = subprocess.run(
            command, capture_output=True, errors="replace", timeout=_PATIENCE_S, check=False
        )
    except subprocess.TimeoutExpired as error:
        raise OSError(f"{command[0]} took over {_PATIENCE_S} s") from error
    if done.returncode:
        errors = (line for line in done.stderr.splitlines() if "error" in line)
        raise OSError(f"{command[0]} failed ({next(errors, f'status {done.returncode}')})")
    return done.stdout
