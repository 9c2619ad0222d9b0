"""The link: bytes in, messages out. Each message is a CCSDS space packet in a COBS frame.

The classes in `MESSAGES` are the one definition of the wire format: their fields, in order, are
the packet's data, big-endian, and a CRC-16 follows. A reply repeats its request's sequence count.
"""

import binascii
import struct
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any, get_type_hints

from cobs import cobs

PROTOCOL = 1
SEQUENCES = 1 << 14
NO_SEQUENCE = 0xFFFF
MAX_CHUNK_BYTES = 512
CHUNK_ALIGNMENT = 16  # of every chunk but the last, since flash is written in whole words
MAX_FRAME_BYTES = 2560
NO_SHA256 = bytes(32)

# A type's note is its `struct` code. After "*" it is a list: a 16-bit count, then the items.
U8 = Annotated[int, "B"]
U16 = Annotated[int, "H"]
U32 = Annotated[int, "I"]
U64 = Annotated[int, "Q"]
Sha256 = Annotated[bytes, "32s"]
Bitmap = Annotated[bytes, "32s"]
Octets = Annotated[bytes, "*B"]
Words = Annotated[tuple[int, ...], "*I"]
Reals = Annotated[tuple[float, ...], "*f"]


@dataclass(frozen=True)
class Hello:
    """Begins a ground program, and asks for a `Status`. It may carry any sequence count."""


@dataclass(frozen=True)
class Begin:
    """Starts staging a bundle, or says how far it has got if it is the one being staged."""

    size: U32
    sha256: Sha256


@dataclass(frozen=True)
class Chunk:
    """The next bytes of the bundle being staged."""

    offset: U32
    data: Octets


@dataclass(frozen=True)
class Activate:
    """Has the board check the staged bundle and run it on trial, until its next restart.

    Given the hash of the running bundle, it starts that afresh.
    """

    sha256: Sha256


@dataclass(frozen=True)
class Confirm:
    """Keeps the bundle on trial, and raises the rollback counter to its own."""

    sha256: Sha256


@dataclass(frozen=True)
class Revert:
    """Drops the staged bundle. If that is on trial, the confirmed one runs again."""


@dataclass(frozen=True)
class Inquire:
    """Asks for the `Barred` reply. It changes nothing, so it may carry any sequence count."""


@dataclass(frozen=True)
class Lift:
    """Drops every bar on the network, and starts the running bundle afresh."""


@dataclass(frozen=True)
class Rehearse:
    """An `Activate` for a bench: the bundle flies with bars of its own, which are not stored.

    Any restart ends that, as does a `Hello`, with which the next ground program begins.
    """

    sha256: Sha256
    carry: U8  # the bars of the rehearsal so far go on
    discard: U8  # the staged bundle is dropped at the end


@dataclass(frozen=True)
class Tick:
    """One period. With all its lists empty, it says that the sensors gave nothing."""

    now_us: U64
    command: U8
    taken_us: U64 = 0
    states: Reals = ()
    wheel_speeds: Reals = ()
    wheel_frictions: Reals = ()
    wheels_powered: Octets = b""


@dataclass(frozen=True)
class Status:
    """The reply to a `Hello`."""

    protocol: U8
    last_sequence: U16  # of the last request acted on, or NO_SEQUENCE
    loaded: U8
    armed: U8
    on_trial: U8
    has_spare: U8  # the other slot holds a copy of the confirmed bundle
    restart_cause: U8  # a `Restart`
    restarts: U32  # after a fault, since the power came on
    minimum_counter: U32
    counter: U32  # of the running bundle
    steps: U64
    worst_step_ns: U64  # on the board's own clock
    staged_size: U32
    staged_received: U32
    bundle_sha256: Sha256  # zeros if none is loaded
    staged_sha256: Sha256


@dataclass(frozen=True)
class Barred:
    """The reply to an `Inquire`."""

    last_sequence: U16
    bars: U8  # how many hold. With any, the network does not drive
    stored: U8  # 0 while the store cannot be written, so that a restart may lose one
    commands: Bitmap  # bit N % 8 of byte N // 8: command N helps to lift one


@dataclass(frozen=True)
class Received:
    """A step of an update is done."""

    size: U32  # of what is staged so far


@dataclass(frozen=True)
class Refused:
    """A step of an update is not done. The running bundle goes on."""

    reason: U8  # a `Refusal`


@dataclass(frozen=True)
class NoBundle:
    """The reply to a `Tick` when there is nothing to fly."""


@dataclass(frozen=True)
class Report:
    """The outcome of one period."""

    step: U64  # periods since the bundle was loaded, from 0
    armed: U8
    driver: U8  # a `Driver`
    mode: U16
    findings: U16  # `Finding` flags
    actuators: Reals
    outer: Reals  # each loop's barrier values; NaN with no usable sample
    inner: Reals
    wheels: Octets  # each wheel's latest `WheelStatus`, and then each classifier's
    proposed: Reals  # every loop's clipped network commands, whoever drives; NaN if there are none
    events: Words  # each an `Event`


@dataclass(frozen=True)
class Challenge:
    """What a board with a link key gives to a request that has no fresh tag."""

    session: U64
    number: U64  # the highest that it has accepted


Update = Begin | Chunk | Activate | Confirm | Revert | Lift | Rehearse
Request = Hello | Inquire | Tick | Update
Reply = Status | Barred | Received | Refused | NoBundle | Report
Message = Request | Reply | Challenge

# By application process identifier. Requests are telecommands and replies are telemetry.
MESSAGES: dict[int, type[Message]] = {
    0x10: Hello,
    0x11: Begin,
    0x12: Chunk,
    0x13: Activate,
    0x14: Tick,
    0x15: Confirm,
    0x16: Revert,
    0x17: Inquire,
    0x18: Lift,
    0x19: Rehearse,
    0x20: Status,
    0x21: Received,
    0x22: Refused,
    0x23: NoBundle,
    0x24: Report,
    0x25: Barred,
    0x26: Challenge,
}
FIELDS: dict[type[Message], dict[str, str]] = {
    kind: {
        name: hint.__metadata__[0]
        for name, hint in get_type_hints(kind, include_extras=True).items()
    }
    for kind in MESSAGES.values()
}

_HEADER = struct.Struct(">HHH")
_TELECOMMAND = 0x1000
_UNSEGMENTED = 0xC000
_IDENTIFIERS = {
    kind: apid | (_TELECOMMAND if issubclass(kind, Request) else 0)
    for apid, kind in MESSAGES.items()
}
_KINDS = {identifier: kind for kind, identifier in _IDENTIFIERS.items()}
_NAN = float("nan")  # goes on the wire as 7fc00000, whatever the sign or payload of the original


@dataclass(frozen=True)
class Packet:
    sequence: int
    message: Message


def follows(sequence: int, last: int) -> bool:
    """Counts wrap, so "later" means less than half a turn ahead."""
    return 0 < (sequence - last) % SEQUENCES < SEQUENCES // 2


def frame(packet: Packet) -> bytes:
    return framed(encode_packet(packet))


def framed(content: bytes, led: bool = True) -> bytes:
    # A leading zero ends whatever noise came before.
    return b"\0" * led + bytes(cobs.encode(content)) + b"\0"


def encode_packet(packet: Packet) -> bytes:
    kind = type(packet.message)
    body = b"".join(_pack(code, getattr(packet.message, n)) for n, code in FIELDS[kind].items())
    # The length field is one less than the bytes after the header, the CRC included.
    data = _HEADER.pack(_IDENTIFIERS[kind], _UNSEGMENTED | packet.sequence, len(body) + 1) + body
    return data + _crc(data).to_bytes(2)


def _pack(code: str, value: Any) -> bytes:
    if code[0] != "*":
        return struct.pack(f">{code}", value)
    items = [item if item == item else _NAN for item in value]
    return struct.pack(f">H{len(items)}{code[1]}", len(items), *items)


def _crc(data: bytes) -> int:
    return binascii.crc_hqx(data, 0xFFFF)


def decode_packet(data: bytes) -> Packet | None:
    """None unless the bytes are exactly one whole, known packet."""
    try:
        identifier, sequence, length = _HEADER.unpack_from(data)
        kind = _KINDS.get(identifier)
        if kind is None or sequence < _UNSEGMENTED or length != len(data) - 7 or _crc(data) != 0:
            return None
        values: list[Any] = []
        offset = _HEADER.size
        for code in FIELDS[kind].values():
            if code[0] == "*":
                layout = f">2x{int.from_bytes(data[offset : offset + 2])}{code[1]}"
                items = struct.unpack_from(layout, data, offset)
                values.append(bytes(items) if code == "*B" else items)
            else:
                layout = f">{code}"
                values += struct.unpack_from(layout, data, offset)
            offset += struct.calcsize(layout)
    except struct.error:
        return None
    return Packet(sequence % SEQUENCES, kind(*values)) if offset == len(data) - 2 else None


def decode_unfinished(data: bytes) -> Packet | None:
    """Its length may be zero, and its CRC zero or missing, as a dictionary leaves them."""
    for body in (data, data[:-2]) if data.endswith(b"\0\0") or _crc(data) == 0 else (data,):
        stated = int.from_bytes(body[4:6])
        if len(body) >= _HEADER.size and stated in (0, len(data) - 7, len(body) - 5):
            whole = body[:4] + (min(len(body), MAX_FRAME_BYTES) - 5).to_bytes(2) + body[6:]
            if packet := decode_packet(whole + _crc(whole).to_bytes(2)):
                return packet
    return None


class Deframer:
    """Takes bytes in pieces of any size. Bad frames are dropped."""

    def __init__(self) -> None:
        self._partial, self._led = b"", False

    def feed(self, data: bytes) -> list[Packet]:
        return [packet for one, _ in self.contents(data) if (packet := decode_packet(one))]

    def contents(self, data: bytes) -> list[tuple[bytes, bool]]:
        """What each frame holds, and whether it had a leading zero of its own."""
        *frames, rest = (self._partial + data).split(b"\0")
        self._partial = rest[: MAX_FRAME_BYTES + 1]  # enough to know that it is too long
        found = []
        for one in frames:
            if 0 < len(one) <= MAX_FRAME_BYTES:
                with suppress(cobs.DecodeError):
                    found.append((bytes(cobs.decode(one)), self._led))
            self._led = not one
        return found
