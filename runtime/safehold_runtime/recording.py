"""A flight's recording: the link's requests and replies, as bytes. See docs/link.md.

After the heading, each entry is a kind, a payload and a CRC-32, COBS-encoded between zeros. So a
reader finds its place again after any damage, and a file that was cut off loses one entry at most.
"""

import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from cobs import cobs

from safehold_runtime import link
from safehold_runtime.errors import InputError
from safehold_runtime.files import unreadable
from safehold_runtime.kept import Kept

RECORDING_FORMAT = 1
_MAGIC = b"safehold recording\n"
HEADING = _MAGIC + bytes([RECORDING_FORMAT, link.PROTOCOL])

_EXCHANGE, _START, _LOST = b"E", b"S", b"L"
_LENGTH = struct.Struct(">H")
_MAX_ENTRY_BYTES = 3 * link.MAX_FRAME_BYTES
_BLOCK_BYTES = 1 << 20


@dataclass(frozen=True)
class Exchange:
    request: link.Packet
    reply: link.Packet | None  # None: the ground gave up, and the board may or may not have acted


@dataclass(frozen=True)
class Start:
    """What a bundle starts from. Only the board itself knows that."""

    bundle_sha256: bytes
    kept: Kept


@dataclass(frozen=True)
class Lost:
    """Entries are missing here: the disk did not take them, or they have been damaged since."""


Entry = Exchange | Start | Lost


def encode_entry(entry: Entry) -> bytes:
    if isinstance(entry, Exchange):
        request = link.encode_packet(entry.request)
        reply = link.encode_packet(entry.reply) if entry.reply else b""
        data = _EXCHANGE + _LENGTH.pack(len(request)) + request + reply
    elif isinstance(entry, Start):
        data = _START + entry.bundle_sha256 + entry.kept.encode()
    else:
        data = _LOST
    return b"\0" + bytes(cobs.encode(data + zlib.crc32(data).to_bytes(4))) + b"\0"


def _decode_entry(framed: bytes) -> Entry:
    try:
        whole = cobs.decode(framed)
    except cobs.DecodeError:
        return Lost()
    kind, payload = whole[:1], whole[1:-4]
    if zlib.crc32(whole[:-4]).to_bytes(4) != whole[-4:]:
        return Lost()
    if kind == _START:
        return Start(payload[:32], Kept.decode(payload[32:]))
    end = _LENGTH.size + int.from_bytes(payload[: _LENGTH.size])
    if kind == _EXCHANGE and (request := link.decode_packet(payload[_LENGTH.size : end])):
        return Exchange(request, link.decode_packet(payload[end:]))
    return Lost()


def is_recording(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(len(_MAGIC)) == _MAGIC
    except OSError as error:
        raise unreadable(path, error) from error


def read_recording(path: Path) -> Iterator[Entry]:
    """Up to the last whole entry."""
    try:
        with path.open("rb") as file:
            _require_heading(path, file.read(len(HEADING)))
            yield from map(_decode_entry, _frames(file))
    except OSError as error:
        raise unreadable(path, error) from error


def _require_heading(path: Path, heading: bytes) -> None:
    if len(heading) < len(HEADING) or not heading.startswith(_MAGIC):
        raise InputError(path, "is not a recording", "Give a file that `run --record` wrote.")
    if heading != HEADING:
        problem = f"is a recording of format {heading[-2]} and link {heading[-1]}"
        raise InputError(path, problem, "Use the version of safehold that wrote it.")


def _frames(file: BinaryIO) -> Iterator[bytes]:
    rest = b""
    while block := file.read(_BLOCK_BYTES):
        *frames, rest = (rest + block).split(b"\0")
        rest = rest[:_MAX_ENTRY_BYTES]  # a longer one is damaged, and stays so when cut
        yield from filter(None, frames)


def bundle_after(entry: Entry) -> bytes | None:
    """The SHA-256 of the bundle that runs from this entry on, if the entry tells."""
    if isinstance(entry, Start):
        return entry.bundle_sha256
    if isinstance(entry, Lost) or entry.reply is None:
        return None
    match entry.request.message, entry.reply.message:
        case _, link.Status(bundle_sha256=sha256):
            pass
        case link.Activate(sha256) | link.Rehearse(sha256), link.Received():
            pass
        case _:
            return None
    return None if sha256 == link.NO_SHA256 else sha256
