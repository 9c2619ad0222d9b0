"""Has numba turn a kernel into machine code that runs without it."""

import fcntl
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from typing import IO, Any

import numba
from llvmlite import binding as llvm
from llvmlite import ir
from numba import types
from numba.extending import overload
from numba.np.arrayobj import populate_array

from safehold_runtime.errors import InputError
from safehold_runtime.writing import drafted

# Dividing by zero gives inf or NaN. Reference counting on every array argument would cost more
# than many kernels do.
_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_SLOT = ir.IntType(64)
_PATIENCE_S = 60

_log = logging.getLogger("safehold")


def compile_once(
    function: Callable[..., Any],
    arguments: tuple[Any, ...],
    callees: list[Any],
    machine: Any,
    paths: Sequence[Path],
    stored: Callable[[], bytes | None],
    sealed: Callable[[bytes], bytes],
) -> bytes:
    """Keep it in the first place that can be written. Other processes wait, and read it there."""
    if numba.config.DISABLE_JIT:
        raise InputError("NUMBA_DISABLE_JIT", "is set, and safehold has to compile", "Unset it.")
    with ExitStack() as stack:
        for path in paths:
            with suppress(OSError):
                for folder in reversed(path.absolute().parents):
                    folder.mkdir(0o755, exist_ok=True)
                _take_turn(stack.enter_context(path.with_suffix(".lock").open("a")))
                break
        if body := stored():
            return body
        name = function.__name__.strip("_")
        _log.info("Compiling `%s` for this machine. That is done once, and time limits wait.", name)
        while callees:
            callee, choose, inline = callees.pop()
            overload(callee, jit_options=_OPTIONS | {"forceinline": inline}, strict=False)(choose)
        body = _machine_code(function, numba.typeof(arguments), machine)
        for path in paths:
            with suppress(OSError), drafted(path, sealed(body), 0o644) as draft:
                draft.replace(path)
                break
        return body


def _take_turn(lock: IO[str]) -> None:
    """Or go ahead without, as the process that has the turn may be suspended."""
    for attempt in range(10 * _PATIENCE_S):
        with suppress(BlockingIOError):
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if attempt == 10 * _PATIENCE_S // 3:
            _log.info("Waiting for another process to compile.")
        time.sleep(0.1)
    return None


def load_helpers() -> None:
    """The C functions of numba's own that some code calls. Compiling anything makes them known."""
    numba.njit(lambda: None)()


def _machine_code(function: Callable[..., Any], kinds: Any, machine: Any) -> bytes:
    """A line that names the C functions which it calls, and then an object file with `entry`."""
    dispatcher = numba.njit(tuple(kinds), no_cpython_wrapper=True, **_OPTIONS)(function)
    (compiled,) = dispatcher.overloads.values()
    if compiled.library.has_dynamic_globals:
        raise TypeError(f"{function.__name__} uses an address that only this process has")
    module = llvm.parse_assembly(compiled.library.get_llvm_str())
    module.link_in(llvm.parse_assembly(str(_entry(compiled))))
    called = (x.name for x in module.functions if x.is_declaration)
    names = " ".join(name for name in called if not name.startswith("llvm."))
    return f"{names}\n".encode() + bytes(machine.emit_object(module))


def _entry(compiled: Any) -> Any:
    """`int64 entry(int64 *slots)`, which is 0 unless the kernel raised an exception.

    The numbers of the result replace the first slots, each as a float64.
    """
    context, signature = compiled.target_context, compiled.signature
    module = context.create_module("entry")
    entry = ir.Function(module, ir.FunctionType(_SLOT, [_SLOT.as_pointer()]), "entry")
    builder = ir.IRBuilder(entry.append_basic_block())
    given, taken = ((builder.gep(entry.args[0], [_SLOT(n)]) for n in count()) for _ in range(2))
    arguments = [_load(context, builder, kind, given) for kind in signature.args]
    status, value = context.call_internal_no_propagate(
        builder, compiled.fndesc, signature, arguments
    )
    result = signature.return_type
    numbers = [] if result == types.none else [(result, value)]
    if isinstance(result, types.BaseTuple):
        numbers = [(kind, builder.extract_value(value, n)) for n, kind in enumerate(result)]
    for kind, number in numbers:
        real = context.cast(builder, number, kind, types.float64)
        builder.store(builder.bitcast(real, _SLOT), next(taken))
    builder.ret(builder.zext(status.is_error, _SLOT))
    return module


def _load(context: Any, builder: Any, kind: Any, slots: Iterator[Any]) -> Any:
    """A value of this type, as `compiled._flatten` wrote it."""
    if isinstance(kind, types.Array):
        array = context.make_array(kind)(context, builder)
        data = builder.inttoptr(builder.load(next(slots)), array.data.type)
        shape, strides = ([builder.load(next(slots)) for _ in range(kind.ndim)] for _ in range(2))
        size = context.get_abi_sizeof(context.get_data_type(kind.dtype))
        populate_array(array, data, shape, strides, size, None)
        return array._getvalue()
    if isinstance(kind, types.BaseTuple):
        return context.make_tuple(builder, kind, [_load(context, builder, x, slots) for x in kind])
    if kind == types.none:
        return context.get_dummy_value()
    number = builder.load(next(slots))
    if isinstance(kind, types.Float):
        return context.cast(builder, builder.bitcast(number, ir.DoubleType()), types.float64, kind)
    return builder.trunc(number, context.get_value_type(kind))
