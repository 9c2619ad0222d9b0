"""The ground's end of the link: asks, repeats until it is answered, and uploads bundles."""

import hashlib
import logging
import time
from pathlib import Path

from safehold_runtime import link
from safehold_runtime.errors import InputError
from safehold_runtime.files import read_limited
from safehold_runtime.image import MAX_BUNDLE_BYTES
from safehold_runtime.port import DEFAULT_BAUD, Port, open_port
from safehold_runtime.refusal import BundleRefused, Refusal

DEFAULT_PATIENCE_S = 10.0
_REPEAT_AFTER_S = 0.25


class LinkError(Exception):
    """The board is gone, silent, or not making sense."""


class Ground:
    """Each request is repeated for up to `patience_s`. Start with `hello`."""

    def __init__(self, port: Port, patience_s: float = DEFAULT_PATIENCE_S) -> None:
        self._patience_s = patience_s
        self._port = port
        self._deframer = link.Deframer()
        self._sequence = 0

    def hello(self, patience_s: float | None = None) -> link.Status:
        """The board's status. Later requests count on from the last one that it acted on."""
        status = self._exchange(link.Hello(), patience_s or self._patience_s)
        if not isinstance(status, link.Status) or status.protocol != link.PROTOCOL:
            raise LinkError("the board speaks another version of the link")
        if status.last_sequence != link.NO_SEQUENCE:
            self._sequence = status.last_sequence % link.SEQUENCES
        return status

    def tick(self, tick: link.Tick) -> link.Report:
        reply = self._ask(tick)
        if not isinstance(reply, link.Report):
            raise LinkError("the board has no bundle to fly")
        return reply

    def upload(self, bundle: bytes) -> link.Status:
        """The status once the board runs this bundle, or `BundleRefused` with its reason."""
        chunks = (
            link.Chunk(offset, bundle[offset : offset + link.MAX_CHUNK_BYTES])
            for offset in range(0, len(bundle), link.MAX_CHUNK_BYTES)
        )
        requests: list[link.Request] = [link.Begin(len(bundle)), *chunks, link.Commit()]
        for request in requests:
            reply = self._ask(request)
            if isinstance(reply, link.Refused) and reply.reason in list(Refusal):
                raise BundleRefused(Refusal(reply.reason))
            if not isinstance(reply, link.Received):
                raise LinkError(f"the board answered an upload with {reply}")
        status = self.hello()
        if status.bundle_sha256 != hashlib.sha256(bundle).digest():
            raise LinkError("the board took the bundle, but does not run it")
        return status

    def _ask(self, request: link.Request) -> link.Message:
        self._sequence = (self._sequence + 1) % link.SEQUENCES
        return self._exchange(request, self._patience_s)

    def _exchange(self, request: link.Request, patience_s: float) -> link.Message:
        data = link.frame(link.Packet(self._sequence, request))
        give_up = time.monotonic() + patience_s
        repeat = 0.0
        try:
            while (now := time.monotonic()) < give_up:
                if now >= repeat:
                    self._port.write(data)
                    repeat = now + _REPEAT_AFTER_S
                for packet in self._deframer.feed(self._port.read()):
                    if packet.sequence == self._sequence and _answers(packet.message, request):
                        return packet.message
        except OSError as error:
            raise LinkError(f"the link to the board broke ({error})") from error
        raise LinkError(f"the board did not answer within {patience_s:g} s")


def _answers(message: link.Message, request: link.Request) -> bool:
    """A `Hello` borrows its sequence count, and a line may echo a request."""
    greeting = isinstance(request, link.Hello)
    return isinstance(message, link.Reply) and isinstance(message, link.Status) == greeting


def flash_bundle(
    bundle: Path, port: str, *, baud: int = DEFAULT_BAUD, patience_s: float = DEFAULT_PATIENCE_S
) -> link.Status:
    """Upload a bundle and confirm that it runs. Raises `BundleRefused` if the board says no."""
    data = read_limited(bundle, MAX_BUNDLE_BYTES)
    with open_port(port, baud) as opened:
        ground = Ground(opened, patience_s)
        try:
            ground.hello()
            logging.getLogger("safehold").info("Uploading %s bytes to %s", f"{len(data):,}", port)
            return ground.upload(data)
        except LinkError as error:
            remedy = "Check the cable and the baud rate, and that the board is running."
            raise InputError(port, str(error), remedy) from error
