"""The Python board: answers the link's requests, and flies the bundle that it has accepted."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import assert_never

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from safehold_runtime import bars, link
from safehold_runtime.authentication import TRAILER_BYTES, Gate
from safehold_runtime.bundle import load_bundle
from safehold_runtime.core import Core, PythonCore
from safehold_runtime.counts import Counts, Standing
from safehold_runtime.events import NO_GUARANTEE, Event, Restart, describe
from safehold_runtime.flash import Flash
from safehold_runtime.functions import is_ieee
from safehold_runtime.image import verify_image
from safehold_runtime.kept import NOTHING_KEPT, Kept
from safehold_runtime.native.core import CCore, Library
from safehold_runtime.plan import Plan
from safehold_runtime.refusal import BundleRefused, Refusal, require
from safehold_runtime.store import Store

RETRY_PERIODS = 64  # between tries to store bars in a flash that has failed
_log = logging.getLogger("safehold")


@dataclass(eq=False)
class Loaded:
    """A bundle in memory. The plan's arrays lie in `live`, which is scrubbed against `copy`."""

    live: bytearray
    copy: bytes
    sha256: bytes
    plan: Plan
    core: Core
    late: bool = False  # the last period missed its deadline


class Board:
    """Owns no port: `receive` takes bytes and returns the bytes to send.

    A period's work is late if it takes longer on `clock_ns` than `deadline_s`, which by default is
    the mission's period. With no clock nothing is ever late. With a `library` the C core steps,
    and otherwise the Python one.
    """

    def __init__(
        self,
        trusted_key: Ed25519PublicKey,
        flash: Flash,
        clock_ns: Callable[[], int] = lambda: 0,
        deadline_s: float | None = None,
        link_key: bytes | None = None,
        library: Library | None = None,
    ) -> None:
        self._trusted_key, self._link_key = trusted_key, link_key
        self.obeyed: list[tuple[link.Packet, bytes]] = []  # in the last `receive`, with replies
        self._flash, self._library = flash, library
        self._clock_ns = clock_ns
        self._deadline_s = deadline_s
        self._restarts = 0
        self.loaded: Loaded | None = None
        self._store = Store(flash)
        self._reset(Restart.POWER_ON)

    def restart(self, cause: Restart) -> None:
        """Forget all that is not in the flash, as a processor's reset does."""
        self._restarts += 1
        self._reset(cause)

    def _reset(self, cause: Restart) -> None:
        self._deframer = link.Deframer()
        self._gate = Gate(self._link_key) if self._link_key else None
        self._counts = Counts()
        self._replies: dict[type, bytes] = {}  # to the last request of each kind
        self._asked: int | None = None  # the count of the last Hello or Inquire
        self._boot(cause)

    def _boot(self, cause: Restart) -> None:
        """Fly the confirmed bundle, if there is one."""
        self.loaded, self._on_trial, self._worst_step_ns = None, False, 0
        self._rehearsing = False
        self._lending = False  # what is staged from now on is on loan
        before, store = self._store, Store(self._flash)
        self._store = store
        if not store.has_record:
            store.recover(self._highest_stored_counter())
        if store.damaged:
            cause = Restart.STORE_DAMAGED
            _log.warning("The store's record is damaged. Flash the newest bundle.")
        home = store.record.slot
        bundle = store.confirmed()
        with suppress(OSError):
            store.mend()
        if before.unstored:
            store.keep(before.kept)
        store.end_loan()
        if store.record.confirmed_size and (bundle is None or store.record.slot != home):
            cause = Restart.BUNDLE_DAMAGED
            _log.warning("The stored bundle is damaged%s.", "; the spare is not" if bundle else "")
        self._cause = cause
        if bundle is not None:
            try:
                self._load(bundle, cause, store.kept)
            except BundleRefused as refusal:
                _log.warning("The stored bundle is not flown: %s.", refusal)

    def _highest_stored_counter(self) -> int | None:
        counters = []
        for image in self._store.images():
            with suppress(BundleRefused):
                counters.append(verify_image(image, self._trusted_key).counter)
        return max(counters, default=None)

    def _load(self, bundle: bytes, cause: Restart, kept: Kept) -> None:
        """A refused bundle changes nothing: the one that is running goes on."""
        live = bytearray(bundle)
        plan = load_bundle(live, self._trusted_key, self._store.record.counter)
        core = self._start_core(live, plan, cause, kept)
        self.loaded = Loaded(live, bundle, hashlib.sha256(bundle).digest(), plan, core)
        self._cause, self._worst_step_ns = cause, 0
        _log.info("Loaded %r, counter %d. Disarmed: %s.", plan.name, plan.counter, NO_GUARANTEE)
        if core.kept.bars:
            _log.info(_describe_bars(self.loaded))

    def _start_core(self, live: bytearray, plan: Plan, cause: Restart, kept: Kept) -> Core:
        if self._library:
            try:
                return CCore(self._library, live, plan, cause, kept)
            except BundleRefused as refusal:
                _log.warning("The Python core flies this bundle. The C core says: %s.", refusal)
        return PythonCore(plan, cause, kept)

    def receive(self, data: bytes) -> bytes:
        self.obeyed, frames = [], []
        for content, led in self._deframer.contents(data):
            gate = self._gate
            packet, challenge = gate.open(content) if gate else (link.decode_packet(content), None)
            if packet is None or not isinstance(packet.message, link.Request):
                continue
            encoded = content[:-TRAILER_BYTES] if gate else content
            reply = (
                _reply(packet, challenge)
                if challenge
                else self._answer(packet, packet.message, encoded)
            )
            if reply:
                frames.append(link.framed(gate.tagged(reply) if gate else reply, led))
        return b"".join(frames)

    def _answer(self, packet: link.Packet, request: link.Request, encoded: bytes) -> bytes | None:
        if isinstance(request, (link.Hello, link.Inquire)):
            self._asked = packet.sequence
            is_hello = isinstance(request, link.Hello)
            reply = _reply(packet, self._greet() if is_hello else self.barred())
        else:
            is_first = self._counts.last == link.NO_SEQUENCE
            if (standing := self._counts.admit(packet, encoded[-2:])) is not Standing.NEW:
                return self._replies[type(request)] if standing is Standing.REPEATED else None
            if isinstance(request, link.Tick):
                reply = self._step(packet, encoded)
            else:
                reply = _reply(packet, self._update(request))
            if is_first and self._asked in (None, packet.sequence) and self.loaded:
                self.loaded.core.drop_postponed()  # this may repeat a Tick from before the restart
        self._replies[type(request)] = reply
        self.obeyed.append((packet, reply))
        return reply

    def _greet(self) -> link.Status:
        self._counts.greet()
        self._end_rehearsal()
        if self.loaded:
            self.loaded.core.drop_postponed()  # its Tick was another ground program's
        return self.status()

    def status(self) -> link.Status:
        loaded, record = self.loaded, self._store.record
        return link.Status(
            protocol=link.PROTOCOL,
            last_sequence=self._counts.last,
            loaded=loaded is not None,
            armed=loaded is not None and loaded.core.armed,
            on_trial=self._on_trial,
            has_spare=self._store.has_spare,
            restart_cause=self._cause,
            restarts=self._restarts % 2**32,
            minimum_counter=record.counter,
            counter=loaded.plan.counter if loaded else 0,
            steps=loaded.core.steps if loaded else 0,
            worst_step_ns=self._worst_step_ns,
            staged_size=record.staged_size,
            staged_received=self._store.received,
            bundle_sha256=loaded.sha256 if loaded else link.NO_SHA256,
            staged_sha256=record.staged_sha256,
        )

    def barred(self) -> link.Barred:
        loaded = self.loaded
        codes = bars.lifting_commands(loaded.plan, loaded.core.modes) if loaded else []
        return link.Barred(
            last_sequence=self._counts.last,
            bars=len((loaded.core if loaded else self._store).kept.bars),
            stored=not self._store.unstored,
            commands=sum(1 << code for code in codes).to_bytes(32, "little"),
        )

    def _step(self, tick: link.Packet, encoded: bytes) -> bytes:
        began_ns, serial = self._clock_ns(), self._store.record.serial
        if self.loaded and self.loaded.live != self.loaded.copy:
            self._recover("The bundle has changed in memory", Restart.BUNDLE_DAMAGED)
        reply = self._fly(tick, encoded)
        if self.loaded and not reply:
            changed = "flight's state in memory" if is_ieee() else "processor's arithmetic"
            self._recover(f"The {changed} has changed", Restart.FAULT)
            reply = self._fly(tick, encoded)
        if not (reply and (loaded := self.loaded)):
            return _reply(tick, link.NoBundle())
        if self._store.record.serial == serial:  # or else the bars have had the flash
            with suppress(OSError):  # `has_spare` tells the ground
                self._store.tend(loaded.copy)
        took_ns = self._clock_ns() - began_ns
        self._worst_step_ns = max(self._worst_step_ns, took_ns)
        period_ns = loaded.plan.period_us * 1000
        loaded.late = took_ns > (period_ns if self._deadline_s is None else self._deadline_s * 1e9)
        return reply

    def _recover(self, problem: str, cause: Restart) -> None:
        _log.warning("%s. Restarting.", problem)
        self._restarts += 1
        self._boot(cause)

    def _fly(self, tick: link.Packet, encoded: bytes) -> bytes | None:
        """The Report's packet, if there is a core and it can step."""
        if (loaded := self.loaded) is None:
            return None
        core, store = loaded.core, self._store
        before, keep = core.kept.bars, _keep_nowhere if self._rehearsing else store.offer
        if (stepped := core.step(tick, encoded, keep, loaded.late)) is None:
            return None
        if not self._rehearsing:
            if store.unstored and core.steps % RETRY_PERIODS == 0:
                store.insist(core.kept)
            store.keep(core.kept)
        reply, events = stepped
        if core.kept.bars != before:
            _log.info("step %d: %s", core.steps - 1, _describe_bars(loaded))
        for word in events:
            _log.info("step %d: %s", core.steps - 1, describe(Event.from_word(word), loaded.plan))
        return reply

    def _end_rehearsal(self) -> None:
        self._lending = False
        if self._rehearsing:
            self._boot(Restart.REVERTED)
        elif not self._on_trial:
            self._store.end_loan()

    def _update(self, request: link.Update) -> link.Received | link.Refused:
        try:
            self._act(request)
            return link.Received(self._store.received)
        except OSError as error:
            refusal = BundleRefused(Refusal.NOT_STORED, str(error))
        except BundleRefused as error:
            refusal = error
        _log.warning("Refused: %s.", refusal)
        return link.Refused(refusal.reason)

    def _act(self, request: link.Update) -> None:
        if not isinstance(request, link.Begin | link.Chunk | link.Rehearse):
            self._end_rehearsal()
        store = self._store
        match request:
            case link.Begin(size, sha256):
                require(not self._on_trial or store.is_staging(size, sha256), Refusal.ON_TRIAL)
                store.begin(size, sha256, self._lending)
            case link.Chunk(offset, data):
                store.append(offset, data)
            case link.Activate(sha256):
                self._activate(sha256, store.kept)
            case link.Rehearse(sha256, carry, discard):
                if sha256 != link.NO_SHA256:
                    carried = self.loaded if carry and self._rehearsing else None
                    kept = carried.core.kept if carried else NOTHING_KEPT
                    self._activate(sha256, kept, bool(discard))
                    self._rehearsing = True
                    store.lend(bool(discard))
                self._lending = bool(discard)
            case link.Lift():
                require(store.offer(NOTHING_KEPT), Refusal.NOT_STORED)
                if self.loaded:
                    self._load(self.loaded.copy, Restart.ACTIVATED, NOTHING_KEPT)
            case link.Confirm(sha256):
                self._confirm(sha256)
            case link.Revert():
                store.discard()
                if self._on_trial:
                    self._boot(Restart.REVERTED)
            case _:
                assert_never(request)

    def _activate(self, sha256: bytes, kept: Kept, discard: bool = True) -> None:
        if self.loaded and self.loaded.sha256 == sha256 != self._store.record.staged_sha256:
            self._load(self.loaded.copy, Restart.ACTIVATED, kept)
            return
        bundle = self._store.staged(sha256)
        try:
            require(hashlib.sha256(bundle).digest() == sha256, Refusal.ALTERED, "on its way here")
            self._load(bundle, Restart.ACTIVATED, kept)
        except BundleRefused:
            if discard and not self._on_trial:
                with suppress(OSError):
                    self._store.discard()  # so that the slot holds a spare again
            raise
        self._on_trial = True

    def _confirm(self, sha256: bytes) -> None:
        if self.loaded is None or self.loaded.sha256 != sha256:
            raise BundleRefused(Refusal.NOT_RUNNING)
        if self._on_trial:
            require(self._store.staged(sha256) == self.loaded.copy, Refusal.ALTERED, "in the flash")
            self._store.confirm(self.loaded.plan.counter)
            self._on_trial = False


def _reply(request: link.Packet, message: link.Message) -> bytes:
    return link.encode_packet(link.Packet(request.sequence, message))


def _keep_nowhere(_: Kept) -> bool:
    return True


def _describe_bars(loaded: Loaded) -> str:
    if not loaded.core.kept.bars:
        return "the network is no longer barred"
    codes = bars.lifting_commands(loaded.plan, loaded.core.modes)
    names = [loaded.plan.modes.command_names[code] for code in codes]
    return f"the network is barred; see {', '.join(names) or 'safehold board lift'}"
