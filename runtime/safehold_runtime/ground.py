"""The ground's end of the link: asks, repeats until it is answered, and uploads bundles."""

import hashlib
import logging
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeVar

from safehold_runtime import link
from safehold_runtime.authentication import AuthenticatedPort, read_link_key
from safehold_runtime.errors import InputError
from safehold_runtime.events import Restart
from safehold_runtime.files import read_limited
from safehold_runtime.image import MAX_BUNDLE_BYTES, bundle_file
from safehold_runtime.port import DEFAULT_BAUD, DEFAULT_PATIENCE_S, READ_WAIT_S, Port, open_port
from safehold_runtime.recorder import Recorder
from safehold_runtime.recording import Exchange
from safehold_runtime.refusal import BundleRefused, Refusal
from safehold_runtime.udp import BridgePort, udp_address

_BRIDGE = "udp://"
_REPEAT_AFTER_S = 0.25
# Each wait is longer than the last, or else repeats would pile up without end on a slow line.
_BACK_OFF = 1.5
# Of what is no question.
_OUTCOMES: tuple[type[link.Reply], ...] = link.Received, link.Refused, link.NoBundle, link.Report

_Answer = TypeVar("_Answer", link.Status, link.Barred)
_Reply = TypeVar("_Reply", bound=link.Reply)


class LinkError(Exception):
    """The board is gone, silent, or not making sense."""


class KeyWanted(LinkError):
    """The board would not take a request under our link key, or without one."""


class Ground:
    """Each request is repeated for up to `patience_s`. Start with `hello`.

    After a `LinkError`, set `port` if it had to be opened again, and make the same request: it
    keeps its sequence count, so the board does not act on it twice.

    Each request's reply is written to `recording`, as a space packet with no frame. A
    `recorder` takes the requests too, for `audit` and `replay`, and is safe to use in flight.
    """

    def __init__(
        self,
        port: Port,
        patience_s: float = DEFAULT_PATIENCE_S,
        recording: BinaryIO | None = None,
        recorder: Recorder | None = None,
    ) -> None:
        self._recording, self._recorder = recording, recorder
        self._patience_s = patience_s
        self.port = port
        self._deframer = link.Deframer()
        self._sequence = 0
        self._unanswered: link.Packet | None = None

    def hello(self, patience_s: float | None = None) -> link.Status:
        """The board's status. Later requests count on from the last one that it acted on."""
        status = self._question(link.Hello(), link.Status, patience_s)
        if status.protocol != link.PROTOCOL:
            raise LinkError("the board speaks another version of the link")
        if status.restart_cause not in list(Restart):
            raise LinkError(f"the board gives {status.restart_cause} as the cause of its start")
        return status

    def inquire(self, patience_s: float | None = None) -> link.Barred:
        """The bars on the network. Later requests count on as they do after `hello`."""
        return self._question(link.Inquire(), link.Barred, patience_s)

    def _question(
        self, request: link.Request, kind: type[_Answer], patience_s: float | None
    ) -> _Answer:
        answer = self._exchange(request, (kind,), patience_s or self._patience_s, back_off=1)
        if answer.last_sequence != link.NO_SEQUENCE:
            self._sequence = answer.last_sequence % link.SEQUENCES
        return answer

    def ask(self, request: link.Request) -> link.Reply:
        """Any request, with the board's reply as it is."""
        if isinstance(request, link.Hello | link.Inquire):
            return self.hello() if isinstance(request, link.Hello) else self.inquire()
        return self._ask(request)

    def tick(self, tick: link.Tick) -> link.Report:
        reply = self._ask(tick)
        if not isinstance(reply, link.Report):
            raise LinkError("the board has no bundle to fly")
        return reply

    def upload(self, bundle: bytes) -> link.Status:
        """A whole update. This and its steps raise `BundleRefused` with the board's reason."""
        sha256 = hashlib.sha256(bundle).digest()
        self.stage(bundle)
        self.activate(sha256)
        return self.confirm(sha256)

    def stage(self, bundle: bytes, most_chunks: int | None = None) -> bool:
        """Send what the board still lacks, or that many chunks of it. True once it has all."""
        received = self._update(link.Begin(len(bundle), hashlib.sha256(bundle).digest()))
        for offset in range(received, len(bundle), link.MAX_CHUNK_BYTES)[:most_chunks]:
            try:
                data = bundle[offset : offset + link.MAX_CHUNK_BYTES]
                received = self._update(link.Chunk(offset, data))
            except BundleRefused as refusal:
                if refusal.reason is not Refusal.WRONG_LENGTH:
                    raise
                raise LinkError("the board lost its place in the upload; send it again") from None
        return received == len(bundle)

    def activate(self, sha256: bytes) -> link.Status:
        """Put the staged bundle on trial, or start the running one afresh."""
        self._update(link.Activate(sha256))
        return self._running(sha256)

    def confirm(self, sha256: bytes) -> link.Status:
        self._update(link.Confirm(sha256))
        return self._running(sha256)

    def revert(self) -> link.Status:
        self._update(link.Revert())
        return self.hello()

    def lift(self) -> link.Status:
        """Drop every bar on the network. The running bundle starts afresh."""
        self._update(link.Lift())
        return self.hello()

    def rehearse(self, sha256: bytes, *, carry: bool = False, discard: bool = False) -> None:
        """Fly the staged or the running bundle, leaving the stored bars alone, until `hello`."""
        self._update(link.Rehearse(sha256, carry, discard))

    def borrow_slot(self) -> None:
        """A bundle that is staged from now on is dropped at the next `hello` or restart."""
        self.rehearse(link.NO_SHA256, discard=True)

    def _running(self, sha256: bytes) -> link.Status:
        status = self.hello()
        if status.bundle_sha256 != sha256:
            raise LinkError("the board took the bundle, but does not run it")
        return status

    def _update(self, request: link.Update) -> int:
        reply = self._ask(request)
        if isinstance(reply, link.Refused) and reply.reason in list(Refusal):
            raise BundleRefused(Refusal(reply.reason))
        if not isinstance(reply, link.Received):
            raise LinkError(f"the board answered an update with {reply}")
        return reply.size

    def _ask(self, request: link.Request) -> link.Reply:
        last = self._unanswered
        if last is None or last.message != request:
            # A count is never used for two requests: the first may yet arrive.
            after = self._sequence if last is None else last.sequence
            last = self._unanswered = link.Packet((after + 1) % link.SEQUENCES, request)
        self._sequence = last.sequence
        reply = self._exchange(request, _OUTCOMES, self._patience_s, _BACK_OFF)
        self._unanswered = None
        return reply

    def _exchange(
        self,
        request: link.Request,
        kinds: tuple[type[_Reply], ...],
        patience_s: float,
        back_off: float,
    ) -> _Reply:
        """A question borrows its count and a line may echo, so a reply is also told by its kind."""
        asked = link.Packet(self._sequence, request)
        data = link.frame(asked)
        give_up = time.monotonic() + patience_s
        repeat, wait_s, challenged = 0.0, _REPEAT_AFTER_S, False
        while (now := time.monotonic()) < give_up:
            try:
                if now >= repeat:
                    self.port.write(data)
                    repeat, wait_s = now + wait_s, wait_s * back_off
                packets = self._deframer.feed(self.port.read())
            except OSError as error:
                self._record(asked, None)
                raise LinkError(f"the link to the board broke ({error})") from error
            for packet in packets:
                challenged |= isinstance(packet.message, link.Challenge)
                if packet.sequence == self._sequence and isinstance(packet.message, kinds):
                    if self._recording is not None:
                        self._recording.write(link.encode_packet(packet))
                    self._record(asked, packet)
                    return packet.message
        self._record(asked, None)
        if challenged:
            raise KeyWanted("the board has a link key, and this end has none or another")
        raise LinkError(f"the board did not answer within {patience_s:g} s")

    def _record(self, request: link.Packet, reply: link.Packet | None) -> None:
        if self._recorder:
            self._recorder.add(Exchange(request, reply))


@contextmanager
def open_link(name: str, baud: int = DEFAULT_BAUD, link_key: Path | None = None) -> Iterator[Port]:
    """A serial port, authenticated if there is a key; or a bridge, as udp://HOST:PORT."""
    key = read_link_key(link_key) if link_key else None
    if not name.lower().startswith(_BRIDGE):
        with open_port(name, baud) as port:
            yield AuthenticatedPort(port, key) if key else port
        return
    if key:
        raise InputError(name, "is a bridge, which has the key itself", "Leave out --link-key.")
    family, address = udp_address(name[len(_BRIDGE) :])
    with socket.socket(family, socket.SOCK_DGRAM) as udp:
        try:
            udp.connect(address)
        except OSError as error:
            raise InputError(name, f"cannot be reached ({error.strerror})", "Check it.") from error
        yield BridgePort(udp, READ_WAIT_S)


@contextmanager
def connect(
    port: str,
    baud: int = DEFAULT_BAUD,
    patience_s: float = DEFAULT_PATIENCE_S,
    recorder: Recorder | None = None,
    link_key: Path | None = None,
) -> Iterator[Ground]:
    """The board on a serial port, already greeted. A link that fails is an `InputError`."""
    with open_link(port, baud, link_key) as opened:
        ground = Ground(opened, patience_s, recorder=recorder)
        try:
            ground.hello()
            yield ground
        except KeyWanted as error:
            raise InputError(port, str(error), "Give its key with --link-key.") from error
        except LinkError as error:
            state = "has this link key" if link_key else "is running"
            remedy = f"Check the cable and the baud rate, and that the board {state}."
            raise InputError(port, str(error), remedy) from error


def flash_bundle(
    bundle: Path,
    port: str,
    *,
    stage_only: bool = False,
    baud: int = DEFAULT_BAUD,
    patience_s: float = DEFAULT_PATIENCE_S,
    link_key: Path | None = None,
) -> link.Status:
    """Upload a bundle and confirm that it runs. Raises `BundleRefused` if the board says no."""
    data = read_limited(bundle_file(bundle), MAX_BUNDLE_BYTES)
    with connect(port, baud, patience_s, link_key=link_key) as ground:
        logging.getLogger("safehold").info("Uploading %s bytes to %s", f"{len(data):,}", port)
        if not stage_only:
            return ground.upload(data)
        ground.stage(data)
        return ground.hello()
