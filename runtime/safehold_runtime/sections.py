"""The container of a payload: a table of sections, each an aligned array that C reads in place.

Sections lie end to end in the table's order, and a reader takes each exactly once.
"""

import struct
from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from safehold_runtime.functions import Floats
from safehold_runtime.image import MAX_PAYLOAD_BYTES
from safehold_runtime.refusal import BundleRefused, Refusal, require

T = TypeVar("T")

FORMAT = 1
MAX_TEXT_BYTES = 1024
_MAGIC = b"SHLD"
_HEADER = struct.Struct("<4sIII")  # magic, format, bytes in all, sections
_ENTRY = struct.Struct("<III")  # kind, offset, bytes


class Kind(IntEnum):
    WORDS = 1  # uint32
    FLOATS = 2  # float32
    TEXTS = 3  # UTF-8, each text ended by a zero byte
    BYTES = 4


def is_payload(data: bytes) -> bool:
    return data.startswith(_MAGIC)


def _padding(size: int) -> bytes:
    return bytes(-size % 4)


class Writer:
    def __init__(self) -> None:
        self._sections: list[tuple[Kind, bytes]] = []

    def words(self, values: Iterable[int]) -> None:
        listed = list(values)
        require(all(0 <= value < 2**32 for value in listed), Refusal.BAD_VALUE, "beyond 32 bits")
        self._sections.append((Kind.WORDS, np.array(listed, "<u4").tobytes()))

    def floats(self, *parts: ArrayLike) -> None:
        data = b"".join(np.asarray(part, "<f4").tobytes() for part in parts)
        self._sections.append((Kind.FLOATS, data))

    def texts(self, texts: Iterable[str]) -> None:
        listed = list(texts)
        require(
            not any("\0" in text for text in listed), Refusal.BAD_VALUE, "a zero byte in a name"
        )
        self._sections.append((Kind.TEXTS, "".join(f"{text}\0" for text in listed).encode()))

    def raw(self, data: bytes) -> None:
        self._sections.append((Kind.BYTES, data))

    def finish(self) -> bytes:
        start = _HEADER.size + _ENTRY.size * len(self._sections)
        table, body = bytearray(), bytearray()
        for kind, data in self._sections:
            table += _ENTRY.pack(kind, start + len(body), len(data))
            body += data + _padding(len(data))
        return _HEADER.pack(_MAGIC, FORMAT, start + len(body), len(self._sections)) + table + body


def written(write: Callable[[Writer, T], None], value: T) -> bytes:
    out = Writer()
    write(out, value)
    return out.finish()


class Reader:
    """Each method takes the next section, which must be of that kind and have `count` items.

    Arrays of floats are not copied, so scrubbing the payload scrubs them.
    """

    def __init__(self, payload: bytes | memoryview) -> None:
        require(len(payload) <= MAX_PAYLOAD_BYTES, Refusal.TOO_LARGE)
        require(len(payload) >= _HEADER.size, Refusal.WRONG_LENGTH)
        magic, version, size, count = _HEADER.unpack_from(payload)
        require(magic == _MAGIC, Refusal.UNKNOWN_FORMAT, "it holds no flight plan")
        require(version == FORMAT, Refusal.UNKNOWN_FORMAT, f"format {version}")
        require(size == len(payload), Refusal.WRONG_LENGTH)
        self._payload = memoryview(payload)
        self._offset = _HEADER.size + _ENTRY.size * count
        require(self._offset <= size, Refusal.BAD_SECTION, "the table is too long")
        self._entries = _ENTRY.iter_unpack(payload[_HEADER.size : self._offset])

    def words(self, count: int | None = None) -> list[int]:
        words: list[int] = self._array(Kind.WORDS, "<u4", count).tolist()
        return words

    def floats(self, count: int | None = None, *, finite: bool = True) -> Floats:
        values = self._array(Kind.FLOATS, "<f4", count).astype(np.float32, copy=False)
        require(not finite or np.isfinite(values).all(), Refusal.BAD_VALUE, "it is not finite")
        return values

    def texts(self, count: int | None = None) -> tuple[str, ...]:
        try:
            *texts, rest = str(self._take(Kind.TEXTS), "utf-8").split("\0")
        except UnicodeDecodeError as error:
            raise BundleRefused(Refusal.BAD_SECTION, "a name is not UTF-8") from error
        require(not rest and count in (None, len(texts)), Refusal.BAD_SECTION, "wrong size")
        short = all(len(text.encode()) <= MAX_TEXT_BYTES for text in texts)
        require(short, Refusal.TOO_LARGE, f"a name is longer than {MAX_TEXT_BYTES} bytes")
        return tuple(texts)

    def raw(self, count: int) -> bytes:
        return self._array(Kind.BYTES, "u1", count).tobytes()

    def finish(self) -> None:
        done = next(self._entries, None) is None and self._offset == len(self._payload)
        require(done, Refusal.BAD_SECTION, "something is left over")

    def _array(self, kind: Kind, dtype: str, count: int | None) -> NDArray[Any]:
        data = self._take(kind)
        items, rest = divmod(len(data), np.dtype(dtype).itemsize)
        require(not rest and count in (None, items), Refusal.BAD_SECTION, "wrong size")
        return np.frombuffer(data, dtype)

    def _take(self, kind: Kind) -> memoryview:
        found, offset, size = next(self._entries, (0, 0, 0))
        require((found, offset) == (kind, self._offset), Refusal.BAD_SECTION, "out of place")
        end = offset + size
        self._offset = end + len(_padding(size))
        inside = self._offset <= len(self._payload)
        padded = self._payload[end : self._offset] == _padding(size)
        require(inside and padded, Refusal.BAD_SECTION, "out of bounds")
        return self._payload[offset:end]
