"""Network addresses, and a bridge as a port."""

import select
import socket
from typing import Any
from urllib.parse import urlsplit

from safehold_runtime import link
from safehold_runtime.errors import InputError

MAX_DATAGRAM_BYTES = 1 << 16


def udp_address(text: str, family: int = socket.AF_UNSPEC) -> tuple[socket.AddressFamily, Any]:
    """Of HOST:PORT, or of PORT on loopback."""
    try:
        parts = urlsplit(f"//127.0.0.1:{text}" if text.isdecimal() else f"//{text}")
        if parts.port is None or not parts.hostname:
            raise ValueError("it lacks a host or a port")
        if any(mark in text for mark in "/?#@"):
            raise ValueError("it has more than a host and a port")
        host = "127.0.0.1" if parts.hostname == "localhost" else parts.hostname
        found = socket.getaddrinfo(host, parts.port, family, socket.SOCK_DGRAM)[0]
    except (OSError, ValueError) as error:
        remedy = "Write it as HOST:PORT, such as 127.0.0.1:10025."
        raise InputError(text, f"is no address to use ({error})", remedy) from error
    return found[0], found[4]


class BridgePort:
    """Takes and gives frames, as a serial port does."""

    def __init__(self, udp: socket.socket, wait_s: float) -> None:
        self._udp, self._wait_s, self._deframer = udp, wait_s, link.Deframer()

    def read(self) -> bytes:
        ready = select.select([self._udp], [], [], self._wait_s)[0]
        return link.framed(self._udp.recv(MAX_DATAGRAM_BYTES)) if ready else b""

    def write(self, data: bytes) -> None:
        for packet, _ in self._deframer.contents(data):
            self._udp.send(packet)
