"""Programs that connect by TCP to be sent packets, and so need listen on no port themselves."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from safehold_runtime.errors import InputError
from safehold_runtime.udp import udp_address

_MOST = 16


class Subscribers:
    def __init__(self, server: socket.socket) -> None:
        self._server = server
        self._lines: list[socket.socket] = []

    def publish(self, packet: bytes) -> None:
        """Nobody is waited for. One that does not keep up is cut off, and may connect again."""
        with suppress(OSError):
            while len(self._lines) < _MOST:
                self._lines.append(self._server.accept()[0])
        for line in self._lines.copy():
            with suppress(OSError):
                if line.send(packet, socket.MSG_DONTWAIT) == len(packet):
                    continue
            self._lines.remove(line)
            line.close()

    def close(self) -> None:
        for one in (self._server, *self._lines):
            one.close()


@contextmanager
def subscribers_at(text: str) -> Iterator[Subscribers]:
    family, address = udp_address(text)
    try:
        server = socket.create_server(address, family=family)
    except OSError as error:
        problem = f"cannot be listened on ({error.strerror})"
        raise InputError(text, problem, "Choose another with --stream.") from error
    server.setblocking(False)
    subscribers = Subscribers(server)
    try:
        yield subscribers
    finally:
        subscribers.close()
