"""The one way in which code is compiled: IEEE arithmetic as written, and never `fastmath`."""

import hashlib
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import overload, register_jitable

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

_IMPORT = re.compile(rb"^from (safehold_[\w.]+) import (\([^)]*|.*)", re.MULTILINE)


# Dividing by zero gives inf or NaN. Reference counting on every array argument would cost more
# than many kernels do.
_OPTIONS = {"error_model": "numpy", "nogil": True, "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: F, *, allocates: bool = False) -> F:
    """Compile a function that Python calls."""
    compiled = numba.njit(function, **_OPTIONS | {"_nrt": allocates})
    with suppress(RuntimeError, OSError):  # nowhere to keep it, as in a read-only container
        # numba names its files after the function, and watches only that function's own source.
        # But code and constants from other files are compiled in too, and pip leaves the cache.
        function.__qualname__ += f"_{_sources_sha256(function.__module__)[:16]}"
        compiled._cache = _OptionalCache(function)
    return cast(F, compiled)


def subroutine(function: F) -> F:
    """A part of kernels. It has no entry from Python, which would take longest to compile."""
    return cast(F, register_jitable(**_OPTIONS)(function))


def inlined(function: F) -> F:
    """A subroutine that is too small or too hot to be worth a call."""
    return cast(F, register_jitable(forceinline=True, **_OPTIONS)(function))


def by_class(versions: Mapping[type, Callable[..., T]]) -> Callable[..., T]:
    """A subroutine with a version for each class of its first argument, which is a named tuple.

    Only the version that a kernel needs is compiled into it.
    """

    def chosen(first: Any, *rest: Any) -> T:
        return versions[type(first)](first, *rest)

    def compiled(first: Any, *rest: Any) -> Callable[..., T]:
        return versions[first.instance_class]

    overload(chosen, jit_options=_OPTIONS | {"forceinline": True}, strict=False)(compiled)
    return chosen


class _OptionalCache(FunctionCache):  # type: ignore[misc]
    def load_overload(self, signature: object, context: object) -> object:
        """numba would first load all that it needs to compile, which takes half a second."""
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            found = self._load_overload(signature, context)
            # The index is written first, so a kill or a race can leave it naming another's code.
            return found if found and found.signature.args == signature else None

    def _guard_against_spurious_io_errors(self) -> AbstractContextManager[None]:
        """A full disk, a damaged file or another user's only costs the time to compile."""
        return suppress(Exception)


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
