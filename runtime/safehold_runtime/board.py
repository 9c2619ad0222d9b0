"""The Python board: answers the link's requests, and flies the bundle that it has accepted."""

import hashlib
import logging
import time
from contextlib import suppress
from pathlib import Path
from typing import assert_never

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from safehold_runtime import flight, link
from safehold_runtime.bundle import load_bundle
from safehold_runtime.errors import InputError
from safehold_runtime.events import NO_GUARANTEE, Event, describe
from safehold_runtime.image import MAX_BUNDLE_BYTES, read_public_key
from safehold_runtime.plan import Plan
from safehold_runtime.port import DEFAULT_BAUD, Port, open_port
from safehold_runtime.refusal import BundleRefused, Refusal, require
from safehold_runtime.store import Store, Stored

_log = logging.getLogger("safehold")
_RECONNECT_WAIT_S = 0.2


class Board:
    """Owns no port and no clock: `receive` takes bytes and returns the bytes to send."""

    def __init__(self, trusted_key: Ed25519PublicKey, store: Store) -> None:
        self._trusted_key = trusted_key
        self._store = store
        self._deframer = link.Deframer()
        self._last: link.Packet | None = None  # the reply to the last request acted on
        self._upload = bytearray()
        self._upload_size = 0
        self._sha256 = bytes(32)
        self.state: flight.State | None = None
        stored = store.read()
        self._minimum_counter = stored.counter
        if stored.bundle:
            try:
                self._start(load_bundle(stored.bundle, trusted_key, stored.counter), stored.bundle)
            except BundleRefused as refusal:
                _log.warning("The stored bundle is not flown: %s.", refusal)

    def receive(self, data: bytes) -> bytes:
        replies = map(self._answer, self._deframer.feed(data))
        return b"".join(link.frame(reply) for reply in replies if reply is not None)

    def _answer(self, packet: link.Packet) -> link.Packet | None:
        request, last = packet.message, self._last
        if not isinstance(request, link.Request):
            return None
        if isinstance(request, link.Hello):
            return link.Packet(packet.sequence, self.status())
        if last is not None and not link.follows(packet.sequence, last.sequence):
            return last if packet.sequence == last.sequence else None
        try:
            reply = self._act(request)
        except BundleRefused as refusal:
            _log.warning("Refused: %s.", refusal)
            reply = link.Refused(refusal.reason)
        self._last = link.Packet(packet.sequence, reply)
        return self._last

    def status(self) -> link.Status:
        return link.Status(
            protocol=link.PROTOCOL,
            last_sequence=self._last.sequence if self._last else link.NO_SEQUENCE,
            loaded=self.state is not None,
            armed=self.state is not None and self.state.armed,
            minimum_counter=self._minimum_counter,
            steps=self.state.steps if self.state else 0,
            bundle_sha256=self._sha256,
        )

    def _act(self, request: link.Tick | link.Begin | link.Chunk | link.Commit) -> link.Reply:
        match request:
            case link.Tick():
                return self._step(request)
            case link.Begin(size):
                self._upload, self._upload_size = bytearray(), 0
                require(size <= MAX_BUNDLE_BYTES, Refusal.TOO_LARGE)
                self._upload_size = size
            case link.Chunk(offset, data):
                fits = offset == len(self._upload) and offset + len(data) <= self._upload_size
                require(fits, Refusal.WRONG_LENGTH, "a chunk is out of place")
                self._upload += data
            case link.Commit():
                self._install()
            case _:
                assert_never(request)
        return link.Received(len(self._upload))

    def _step(self, tick: link.Tick) -> link.Report | link.NoBundle:
        if self.state is None:
            return link.NoBundle()
        report = flight.step(self.state, tick)
        for word in report.events:
            _log.info("step %d: %s", report.step, describe(Event.from_word(word), self.state.plan))
        return report

    def _install(self) -> None:
        """A refused bundle changes nothing: the one that is running goes on."""
        bundle, size = bytes(self._upload), self._upload_size
        self._upload, self._upload_size = bytearray(), 0
        require(len(bundle) == size, Refusal.WRONG_LENGTH, "the upload is not complete")
        plan = load_bundle(bundle, self._trusted_key, self._minimum_counter)
        try:
            self._store.write(Stored(plan.counter, bundle))
        except InputError as error:
            raise BundleRefused(Refusal.NOT_STORED, error.problem) from error
        self._start(plan, bundle)

    def _start(self, plan: Plan, bundle: bytes) -> None:
        self.state = flight.start(plan)
        self._minimum_counter = plan.counter
        self._sha256 = hashlib.sha256(bundle).digest()
        _log.info("Loaded %r, counter %d. Disarmed: %s.", plan.name, plan.counter, NO_GUARANTEE)


def run_board(
    port: str, trust: Path, store: Path, *, baud: int = DEFAULT_BAUD, reconnect: bool = True
) -> link.Status:
    """Be a board. With `reconnect` it never returns; without, it does when the port vanishes."""
    trusted_key = read_public_key(trust)
    with open_port(port, baud) as opened:
        board = Board(trusted_key, Store(store))
        _log.info("Listening on %s.", port)
        _serve(board, opened)
    while reconnect:
        time.sleep(_RECONNECT_WAIT_S)
        with suppress(InputError), open_port(port, baud) as opened:
            _log.info("Listening on %s again.", port)
            _serve(board, opened)
    return board.status()


def _serve(board: Board, port: Port) -> None:
    try:
        while True:
            if replies := board.receive(port.read()):
                port.write(replies)
    except OSError as error:
        _log.warning("The port is gone (%s).", error)
