"""The one way in which code is compiled: IEEE arithmetic as written, and never `fastmath`."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F) -> F:
    """Compile a function that allocates nothing. Dividing by zero gives inf or NaN."""
    # Reference counting on every array argument would cost more than many kernels do.
    compiled = numba.njit(function, error_model="numpy", nogil=True, _nrt=False)
    with suppress(RuntimeError):  # nowhere to keep it, as in a read-only container
        compiled.enable_caching()
    return cast(F, compiled)


def inlined(function: F) -> F:
    """A part of a kernel that is too small or too hot to be worth a call."""
    return cast(F, numba.njit(function, error_model="numpy", forceinline=True, _nrt=False))
