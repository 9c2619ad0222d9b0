"""Both ends of an authenticated link. docs/link.md has the format.

A request is fresh if its tag is for the board's present session, and its number is above all that
the board has accepted in that session. A reply's tag covers its request's, so it is as fresh.
"""

import hmac
import re
import secrets
import struct
from collections import deque
from pathlib import Path

from safehold_runtime import link
from safehold_runtime.errors import InputError
from safehold_runtime.files import read_limited, require_private
from safehold_runtime.image import MAX_KEY_BYTES
from safehold_runtime.port import Port

LINK_KEY_BYTES = 32
TAG_BYTES = 16
KEY_HEADING = "safehold link key 1"
_NUMBER = struct.Struct(">Q")
TRAILER_BYTES = _NUMBER.size + TAG_BYTES  # after a request's packet
# A ground program starts this far ahead, so no request that was kept from the board outlives it.
_HEAD_START = 1 << 24
_MOST_AWAITED = 64


def new_link_key() -> bytes:
    """The content of its file."""
    return f"{KEY_HEADING}\n{secrets.token_hex(LINK_KEY_BYTES)}\n".encode()


def read_link_key(path: Path) -> bytes:
    text = read_limited(path, MAX_KEY_BYTES).decode("utf-8-sig", "replace")
    if not (match := re.fullmatch(rf"\s*{KEY_HEADING}\s+([0-9a-fA-F]{{64}})\s*", text)):
        remedy = "Give the NAME.link that `safehold keygen --link NAME` wrote."
        raise InputError(path, "is not a link key", remedy)
    require_private(path)
    return bytes.fromhex(match[1])


def _request_tag(key: bytes, session: int, numbered: bytes) -> bytes:
    return hmac.digest(key, b"Q" + _NUMBER.pack(session) + numbered, "sha256")[:TAG_BYTES]


def _reply_tag(key: bytes, request_tag: bytes, packet: bytes) -> bytes:
    return hmac.digest(key, b"A" + request_tag + packet, "sha256")[:TAG_BYTES]


class Gate:
    """The board's end. Each start has a new one."""

    def __init__(self, key: bytes) -> None:
        self._key = key
        self.session, self._number = secrets.randbits(64), 0
        self._tag = b""  # of the request in hand

    def open(self, content: bytes) -> tuple[link.Packet | None, link.Challenge | None]:
        """The packet in a frame's content, and the answer to give it instead of obeying."""
        if bare := link.decode_packet(content):
            self._tag = b""
            return bare, link.Challenge(0, 0)
        numbered, self._tag = content[:-TAG_BYTES], content[-TAG_BYTES:]
        packet = link.decode_packet(numbered[: -_NUMBER.size])
        number = int.from_bytes(numbered[-_NUMBER.size :])
        genuine = hmac.compare_digest(self._tag, _request_tag(self._key, self.session, numbered))
        if not (packet and genuine and number > self._number):
            return packet, link.Challenge(self.session, self._number)
        self._number = number
        return packet, None

    def tagged(self, reply: bytes) -> bytes:
        return reply + _reply_tag(self._key, self._tag, reply) if self._tag else reply


class AuthenticatedPort:
    """The ground's end: a port that takes plain frames, and gives only the board's own replies."""

    def __init__(self, port: Port, key: bytes) -> None:
        self._port, self._key = port, key
        self._outgoing, self._incoming = link.Deframer(), link.Deframer()
        # The first request is refused. Its tag is new, so the challenge cannot be a recorded one.
        self._session, self._number = secrets.randbits(64), 0
        self._awaited: deque[bytes] = deque(maxlen=_MOST_AWAITED)
        self._latest = b""

    def write(self, data: bytes) -> None:
        for content, _ in self._outgoing.contents(data):
            self._send(content)

    def _send(self, packet: bytes) -> None:
        self._latest, self._number = packet, self._number + 1
        numbered = packet + _NUMBER.pack(self._number)
        self._awaited.appendleft(tag := _request_tag(self._key, self._session, numbered))
        self._port.write(link.framed(numbered + tag))

    def read(self) -> bytes:
        contents = self._incoming.contents(self._port.read())
        return b"".join(link.framed(one) for content, _ in contents if (one := self._open(content)))

    def _open(self, content: bytes) -> bytes | None:
        data, given = content[:-TAG_BYTES], content[-TAG_BYTES:]
        packet = link.decode_packet(data)
        challenge = packet.message if packet else None
        tags = (
            x for x in self._awaited if hmac.compare_digest(given, _reply_tag(self._key, x, data))
        )
        if (tag := next(tags, None)) is None:
            # `Ground` takes this as a hint that the keys differ, and as nothing more.
            return data if isinstance(challenge, link.Challenge) else None
        is_latest = tag == self._awaited[0]
        while self._awaited.pop() != tag:  # the board answers in order, so older ones are over
            pass
        if not isinstance(challenge, link.Challenge):
            return data
        if challenge.session != self._session or is_latest:
            # No number is given twice in a session: a request that was kept back may have it.
            spent = self._number if challenge.session == self._session else 0
            self._session = challenge.session
            self._number = max(spent, challenge.number + _HEAD_START)
            self._send(self._latest)
        return None
