"""The C core, through binding.c. It reads the board's own copy of the bundle, in place."""

import ctypes
import struct
from ctypes import c_bool, c_char_p, c_uint8, c_uint32, c_uint64, c_void_p
from pathlib import Path

from safehold_runtime import bars, link
from safehold_runtime.core import Keep, Stepped
from safehold_runtime.events import Restart
from safehold_runtime.kept import KEPT_BYTES, Kept
from safehold_runtime.needs import needs_of
from safehold_runtime.plan import Plan
from safehold_runtime.refusal import BundleRefused, Refusal

# Its calls keep the interpreter's lock. Otherwise a step might wait for the recorder's thread.
Library = ctypes.PyDLL
_UPSET, _STORE_FIRST = 0, -1


class _Shared(ctypes.Structure):
    _fields_ = (
        ("latches", ctypes.POINTER(c_uint8)),
        ("sent", c_uint32),
        ("event_count", c_uint32),
        ("armed", c_bool),
        ("kept", c_uint32 * (KEPT_BYTES // 4)),
        ("reply", c_uint8 * link.MAX_FRAME_BYTES),
    )


def open_library(path: Path) -> Library:
    library = Library(str(path))
    library.binding_start.argtypes = c_void_p, *(c_void_p, c_uint32) * 3, c_uint8
    library.binding_step.argtypes = c_void_p, c_char_p, c_uint32, c_bool
    library.binding_end_step.argtypes = c_void_p, c_bool
    library.binding_drop_postponed.argtypes = (c_void_p,)
    return library


def _room(size: int) -> ctypes.Array[c_uint64]:
    return (c_uint64 * (size // 8 + 1))()


class CCore:
    def __init__(
        self, library: Library, bundle: bytearray, plan: Plan, cause: Restart, kept: Kept
    ) -> None:
        """`load_bundle` has verified these bytes, and made `plan` of them."""
        self._library, self._latches = library, len(plan.modes.circuit.latches)
        room = _room(library.binding_size())
        self._self, self._shared = ctypes.addressof(room), _Shared.from_buffer(room)
        self._reply = memoryview(self._shared.reply)
        ctypes.memmove(self._shared.kept, kept.encode(), KEPT_BYTES)
        needs = needs_of(plan, len(bundle))
        in_place = (c_uint8 * len(bundle)).from_buffer(bundle)
        # C points into these for as long as it flies.
        self._memory = in_place, _room(needs.state_bytes), _room(needs.scratch_bytes)
        sized = (x for part in self._memory for x in (part, ctypes.sizeof(part)))
        if refusal := library.binding_start(self._self, *sized, cause):
            raise BundleRefused(Refusal(refusal))
        self.steps, self.kept = 0, self._decode_kept()

    @property
    def armed(self) -> bool:
        return bool(self._shared.armed)

    @property
    def modes(self) -> bars.Modes:
        latches = tuple(map(bool, self._shared.latches[: self._latches]))
        return bars.Modes(latches, self.kept, self._shared.sent)

    def step(self, request: link.Packet, encoded: bytes, keep: Keep, late: bool) -> Stepped | None:
        size = self._library.binding_step(self._self, encoded, len(encoded), late)
        if size == _STORE_FIRST:
            size = self._library.binding_end_step(self._self, keep(self._decode_kept()))
            self.kept = self._decode_kept()
        if size == _UPSET:
            return None
        self.steps += 1
        reply, count = bytes(self._reply[:size]), self._shared.event_count
        # The events come last, before the CRC.
        return reply, struct.unpack(f">{count}I", reply[-2 - 4 * count : -2]) if count else ()

    def drop_postponed(self) -> None:
        self._library.binding_drop_postponed(self._self)

    def flip_latch(self) -> None:
        self._shared.latches[0] ^= 1

    def _decode_kept(self) -> Kept:
        return Kept.decode(bytes(self._shared.kept))
