"""The one way in which code is compiled: IEEE arithmetic as written, and never `fastmath`."""

import hashlib
import re
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache

F = TypeVar("F", bound=Callable[..., Any])

_IMPORT = re.compile(rb"^from (safehold_[\w.]+) import (\([^)]*|.*)", re.MULTILINE)


def kernel(function: F, *, allocates: bool = False) -> F:
    """Compile a function. Dividing by zero gives inf or NaN."""
    # Reference counting on every array argument would cost more than many kernels do.
    compiled = numba.njit(function, error_model="numpy", nogil=True, _nrt=allocates)
    with suppress(RuntimeError, OSError):  # nowhere to keep it, as in a read-only container
        # numba names its files after the function, and watches only that function's own source.
        # But code and constants from other files are compiled in too, and pip leaves the cache.
        function.__qualname__ += f"_{_sources_sha256(function.__module__)[:16]}"
        compiled._cache = _OptionalCache(function)
    return cast(F, compiled)


def inlined(function: F) -> F:
    """A part of a kernel that is too small or too hot to be worth a call."""
    return cast(F, numba.njit(function, error_model="numpy", forceinline=True, _nrt=False))


class _OptionalCache(FunctionCache):  # type: ignore[misc]
    def _guard_against_spurious_io_errors(self) -> AbstractContextManager[None]:
        """A full disk, or another user's files, only cost the time to compile."""
        return suppress(OSError)


@cache
def _sources_sha256(module: str) -> str:
    """Of a module, and of all ours that it imports, however indirectly."""
    sources: dict[str, bytes] = {}
    waiting = [module]
    while waiting:
        if (name := waiting.pop()) not in sources and name in sys.modules:
            sources[name] = Path(sys.modules[name].__file__ or "").read_bytes()
            for package, names in _IMPORT.findall(sources[name]):
                within = (b"%s.%s" % (package, one) for one in re.findall(rb"\w+", names))
                waiting += (one.decode() for one in (package, *within))
    return hashlib.sha256(b"\0".join(sources[name] for name in sorted(sources))).hexdigest()
