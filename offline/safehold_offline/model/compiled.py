"""The one way in which code is compiled: IEEE arithmetic as written, and never `fastmath`.

numba takes longer to load than most proofs take to check. So its machine code is kept on disk, and
only a kernel that is not there yet brings in `compiler.py`.
"""

import ctypes
import hashlib
import os
import re
import struct
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, wraps
from importlib.util import find_spec
from pathlib import Path
from threading import Lock
from typing import Any, TypeVar, cast, get_args

import numpy as np

from safehold_runtime import IMPORTED_NS

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

_IMPORT = re.compile(rb"^from (safehold_[\w.]+) import (\([^)]*|.*)", re.MULTILINE)
_LAYOUT = 0x0503  # of an array's flags: in C order, in Fortran order, aligned, writeable
_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)

# What kernels may call, what that stands for given its arguments' types, and whether to inline it.
callees: list[tuple[Callable[..., Any], Callable[..., Any], bool]] = []
_loading = Lock()


def kernel(function: F) -> F:
    """Compile a function that Python calls. It may not allocate, and other threads run meanwhile.

    It takes arrays, numbers, None and tuples of those, and returns the numbers of its annotation.
    """
    # Code and constants from other files are compiled in too, and pip leaves old machine code.
    sources, returns = _sources_sha256(function.__module__), function.__annotations__["return"]
    result_types = get_args(returns) or (returns,) * (returns is not None)
    entries: dict[object, Any] = {}

    @wraps(function)
    def call(*arguments: Any) -> Any:
        slots: list[float] = []
        if (kind := _flatten(arguments, slots)) not in entries:
            with _loading:
                entries[kind] = entries.get(kind) or _entry(function, sources, kind, arguments)
        layout = "".join(["d" if isinstance(slot, float) else "q" for slot in slots])
        memory = (ctypes.c_double * max(len(slots), len(result_types)))()
        struct.pack_into(layout, memory, 0, *slots)
        if entries[kind](memory):
            raise RuntimeError(f"the compiled {function.__name__} raised an exception")
        found = tuple(convert(memory[n]) for n, convert in enumerate(result_types))
        return found if get_args(returns) else found[0] if found else None

    callees.append((call, lambda *_: function, False))
    return cast(F, call)


def subroutine(function: F) -> F:
    """A part of kernels. Called from Python, it is interpreted."""
    callees.append((function, lambda *_: function, False))
    return function


def inlined(function: F) -> F:
    """A subroutine that is too small or too hot to be worth a call."""
    callees.append((function, lambda *_: function, True))
    return function


def by_class(versions: Mapping[type, Callable[..., T]]) -> Callable[..., T]:
    """A subroutine with a version for each class of its first argument, which is a named tuple.

    Only the version that a kernel needs is compiled into it.
    """

    def chosen(first: Any, *rest: Any) -> T:
        return versions[type(first)](first, *rest)

    callees.append((chosen, lambda first, *_: versions[first.instance_class], True))
    return chosen


def _flatten(value: Any, slots: list[float]) -> object:
    """Append it as `compiler._load` reads it. Gives all that its type in numba depends on."""
    if type(value) is np.ndarray and not value.dtype.hasobject:
        slots += (value.ctypes.data, *value.shape, *value.strides)
        flags = value.flags.num & _LAYOUT
        return value.dtype, value.ndim, flags & ~2 if flags & 1 else flags
    if isinstance(value, tuple):
        return type(value), *[_flatten(one, slots) for one in value]
    if isinstance(value, float | np.floating):
        slots.append(float(value))
    elif isinstance(value, int | np.integer | np.bool_):
        slots.append(int(value))
    elif value is not None:
        raise TypeError(f"a kernel cannot take a {type(value).__name__}")
    return type(value)


def _entry(function: Callable[..., Any], sources: str, kind: object, arguments: Any) -> Any:
    from llvmlite import binding as llvm

    machine, processor = _machine()
    what = function.__module__, function.__qualname__, sources, kind, processor
    key = hashlib.sha256(repr(what).encode()).digest()
    paths = [x / f"{function.__name__}.{key.hex()[:24]}.kernel" for x in _folders(function)]

    def stored() -> bytes | None:
        """A full disk, a damaged file or one that a stranger may have written only costs time."""
        for path in paths:
            with suppress(OSError), path.open("rb") as file:
                status, data = os.fstat(file.fileno()), file.read()
                is_ours = status.st_uid in (0, os.geteuid(), Path(__file__).stat().st_uid)
                if is_ours and not status.st_mode & 0o022 and data == sealed(data[32:]):
                    return data[32:]
        return None

    def sealed(body: bytes) -> bytes:
        return hashlib.sha256(key + body).digest() + body

    if (body := stored()) is None:
        from safehold_offline.model.clock import clock

        with clock.stopped():
            from safehold_offline.model.compiler import compile_once

            body = compile_once(function, arguments, callees, machine(), paths, stored, sealed)
    names, _, code = body.partition(b"\n")
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine())
    if not all(map(llvm.address_of_symbol, names.decode().split())):
        from safehold_offline.model.compiler import load_helpers

        load_helpers()
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    entry: Any = _ENTRY(engine.get_function_address("entry"))
    entry.engine = engine  # which owns the code
    return entry


@cache
def _machine() -> tuple[Callable[[], Any], tuple[object, ...]]:
    """Makes LLVM's description of this processor. Also what else the machine code depends on."""
    from llvmlite import binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    processor, features = llvm.get_host_cpu_name(), ""
    with suppress(RuntimeError):  # LLVM cannot tell on every system
        features = llvm.get_host_cpu_features().flatten()
    # As numba has it for its own code.
    relocation = "static" if target.name.startswith("x86") else "default"
    how = {"opt": 3, "reloc": relocation, "codemodel": "jitdefault", "jit": True}
    numba = Path(getattr(find_spec("numba"), "origin", "")).with_name("_version.py")
    files = numba, Path(__file__), Path(__file__).with_name("compiler.py")
    compiler = hashlib.sha256(b"".join(map(_as_loaded, files))).digest(), llvm.llvm_version_info
    return (
        lambda: target.create_target_machine(processor, features, **how),
        (target.triple, processor, features, compiler),
    )


def _folders(function: Callable[..., Any]) -> list[Path]:
    """Where numba itself would keep it, in order."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen)]
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    folders = Path(function.__code__.co_filename).with_name("__pycache__"), Path(home, "safehold")
    return [folder for folder in folders if folder.is_absolute()]


def _as_loaded(source: Path) -> bytes:
    """If it has changed while this process ran, what was loaded is unknown and matches nothing."""
    text, has_changed = (
        source.read_bytes(),
        IMPORTED_NS <= source.stat().st_ctime_ns <= time.time_ns(),
    )
    return text + os.urandom(16) * has_changed


@cache
def _sources_sha256(module: str) -> str:
    """Of a module, and of all ours that it imports, however indirectly."""
    sources: dict[str, bytes] = {}
    waiting = [module]
    while waiting:
        if (name := waiting.pop()) not in sources and name in sys.modules:
            sources[name] = _as_loaded(Path(sys.modules[name].__file__ or ""))
            for package, names in _IMPORT.findall(sources[name]):
                within = (b"%s.%s" % (package, one) for one in re.findall(rb"\w+", names))
                waiting += (one.decode() for one in (package, *within))
    return hashlib.sha256(b"\0".join(sources[name] for name in sorted(sources))).hexdigest()
