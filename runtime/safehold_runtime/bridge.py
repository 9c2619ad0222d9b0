"""Owns a board's port, and shares it with programs that speak plain CCSDS packets over UDP."""

import logging
import select
import socket
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from safehold_runtime import link
from safehold_runtime.errors import InputError
from safehold_runtime.ground import Ground, LinkError, open_link
from safehold_runtime.port import (
    DEFAULT_BAUD,
    DEFAULT_LISTEN,
    DEFAULT_PATIENCE_S,
    Port,
    is_loopback,
)
from safehold_runtime.subscribers import Subscribers, subscribers_at
from safehold_runtime.udp import MAX_DATAGRAM_BYTES, udp_address

_MOST_CLIENTS = 64
_MOST_WAITING = 64
# With its CRC, tag and COBS, a longer one may not fit a frame. A board would not answer it, and
# every client would wait until the bridge lost patience.
_MAX_REQUEST_BYTES = link.MAX_FRAME_BYTES - 40
_RECONNECT_WAIT_S = 0.2
_REPEATS_WITHIN_S = 1.0  # of an update's reply
_log = logging.getLogger("safehold")


@dataclass(frozen=True)
class _Asked:
    client: Any  # its address
    sequence: int
    request: link.Request
    datagram: bytes
    at_s: float


@dataclass(frozen=True)
class _Answered:
    datagram: bytes
    reply: bytes
    at_s: float


class Bridge:
    """The board takes one request at a time, under the bridge's own count. Ticks go first."""

    def __init__(
        self, udp: socket.socket, listeners: Sequence[Any], stream: Subscribers | None
    ) -> None:
        self._udp, self._listeners, self._stream = udp, listeners, stream
        self._waiting: list[_Asked] = []
        self._answered: dict[tuple[Any, bool], _Answered] = {}  # a client's last update and Tick
        self._published: Counter[type] = Counter()

    def serve(self, ground: Ground) -> NoReturn:
        """Raises `LinkError` if the board is lost. The request in hand is then dropped."""
        while True:
            self._take_in()
            asked = min(self._waiting, key=lambda x: not isinstance(x.request, link.Tick))
            self._waiting.remove(asked)
            self._send(self._reply_to(asked, ground), asked.client)

    def forget_waiting(self) -> None:
        """Nobody expects a request to be obeyed long after it went unanswered."""
        self._waiting.clear()
        while select.select([self._udp], [], [], 0)[0]:
            self._udp.recv(MAX_DATAGRAM_BYTES)

    def _take_in(self) -> None:
        while len(self._waiting) < _MOST_WAITING:
            if not select.select([self._udp], [], [], 0 if self._waiting else None)[0]:
                return
            datagram, client = self._udp.recvfrom(MAX_DATAGRAM_BYTES)
            fits = len(datagram) <= _MAX_REQUEST_BYTES
            packet = link.decode_unfinished(datagram) if fits else None
            if packet and isinstance(packet.message, link.Request):
                asked = _Asked(client, packet.sequence, packet.message, datagram, time.monotonic())
                self._waiting.append(asked)
            else:
                _log.warning("%s sent %d bytes that are no request.", client[0], len(datagram))

    def _reply_to(self, asked: _Asked, ground: Ground) -> bytes:
        request = asked.request
        key = asked.client, isinstance(request, link.Tick)
        if (earlier := self._answered.get(key)) and self._repeats(asked, earlier):
            return earlier.reply
        answer = ground.ask(request)
        reply = link.encode_packet(link.Packet(asked.sequence, answer))
        if not isinstance(request, link.Hello | link.Inquire):
            self._answered.pop(key, None)
            self._answered[key] = _Answered(asked.datagram, reply, time.monotonic())
        if len(self._answered) > 2 * _MOST_CLIENTS:
            del self._answered[next(iter(self._answered))]
        # Listeners see every client's replies, so these have counts of their own.
        count = self._published[type(answer)] % link.SEQUENCES
        self._published[type(answer)] += 1
        published = link.encode_packet(link.Packet(count, answer))
        for listener in self._listeners:
            self._send(published, listener)
        if self._stream:
            self._stream.publish(published)
        return reply

    def _repeats(self, asked: _Asked, earlier: _Answered) -> bool:
        """A ground system may give every command the count 0, and mean each of them."""
        # By when it came, since it may then have waited behind another client's slow request.
        recent = asked.at_s - earlier.at_s < _REPEATS_WITHIN_S
        is_tick = isinstance(asked.request, link.Tick)
        return asked.datagram == earlier.datagram and (is_tick or recent)

    def _send(self, data: bytes, address: Any) -> None:
        with suppress(OSError):  # one client's trouble is no reason to fail the others
            self._udp.sendto(data, address)


def run_bridge(
    port: str,
    *,
    listen: str = DEFAULT_LISTEN,
    telemetry: Sequence[str] = (),
    stream: str | None = None,
    baud: int = DEFAULT_BAUD,
    patience_s: float = DEFAULT_PATIENCE_S,
    link_key: Path | None = None,
) -> NoReturn:
    """A port that is missing at the start is an error. Later, the bridge waits for it."""
    family, address = udp_address(listen)
    listeners = [_listener(one, family) for one in telemetry]
    served = subscribers_at(stream) if stream else nullcontext()
    with (
        served as subscribers,
        ExitStack() as line,
        socket.socket(family, socket.SOCK_DGRAM) as udp,
    ):
        ground = Ground(line.enter_context(open_link(port, baud, link_key)), patience_s)
        try:
            udp.bind(address)
        except OSError as error:
            problem = f"cannot be listened on ({error.strerror})"
            raise InputError(listen, problem, "Choose another with --listen.") from error
        if not is_loopback(address[0]):
            _log.warning("Whoever can reach %s can command the board.", listen)
        bridge, complaint = Bridge(udp, listeners, subscribers), ""
        while True:
            try:
                ground.hello()
                if complaint:
                    bridge.forget_waiting()
                _log.info("Listening on %s:%d, for the board at %s.", *udp.getsockname()[:2], port)
                complaint = ""
                bridge.serve(ground)
            except LinkError as error:
                if complaint != str(error):
                    _log.warning("Waiting, since %s.", complaint := str(error))
            ground = Ground(_reopened(line, port, baud, link_key), patience_s)


def _listener(text: str, family: socket.AddressFamily) -> Any:
    address = udp_address(text, family)[1]
    if address[1] == 0:
        raise InputError(text, "has port 0, to which nothing can be sent", "Give the listener's.")
    return address


def _reopened(line: ExitStack, port: str, baud: int, link_key: Path | None) -> Port:
    line.close()
    while True:
        time.sleep(_RECONNECT_WAIT_S)
        with suppress(InputError):
            return line.enter_context(open_link(port, baud, link_key))
