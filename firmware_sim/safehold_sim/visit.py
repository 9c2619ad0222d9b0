"""A board at a port is someone's own: the bench flies on it, and leaves it as it was.

Runs are rehearsals, so the board's own bars and rollback counter are never touched, and the board
itself goes back to its confirmed bundle if the bench cannot tell it to.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from safehold_runtime.errors import InputError
from safehold_runtime.events import Event, EventKind, Restart
from safehold_runtime.ground import Ground, LinkError
from safehold_runtime.link import Report, Status
from safehold_runtime.port import Port, open_port
from safehold_runtime.refusal import BundleRefused
from safehold_sim.build import Build
from safehold_sim.flying.starts import START_PATIENCE_S, Starts
from safehold_sim.scenario.trial import Trial

_log = logging.getLogger("safehold")


@dataclass(frozen=True)
class Address:
    port: str
    baud: int
    patience_s: float


class Visit(Starts):
    def __init__(self, address: Address, build: Build) -> None:
        self._address, self._build = address, build
        self._open = ExitStack()
        self._port: Port | None = None
        self._found: Status | None = None
        self._silence = ""  # why nothing was found
        self._kept = False

    def port(self) -> Port:
        self._port = self._port or self._open.enter_context(
            open_port(self._address.port, self._address.baud)
        )
        return self._port

    def hang_up(self) -> None:
        """The next use opens the port again, which a link that broke needs."""
        self._port = None
        self._open.close()

    def arrive(self, trials: Sequence[Trial], discard_staged: bool) -> None:
        ground, name = self._ground(), self._address.port
        try:
            found = ground.hello()
        except LinkError as error:
            self._silence = str(error)
            return
        try:
            ground.inquire(self._address.patience_s)
        except LinkError as error:
            remedy = "Update its software, which may be too old to keep its bars during a test."
            raise InputError(name, f"answers Hello but not Inquire: {error}", remedy) from error
        ours = self._build.sha256
        updates = any(trial.scenario.update for trial in trials)
        if updates and self._build.following.sha256 != ours and not _confirmed(found, ours):
            problem = "has no slot for --update while the bundle under test is not its own"
            raise InputError(name, problem, "Flash that bundle first, or use a simulated board.")
        staged = (ours, self._build.following.sha256 if updates else ours)
        needs_slot = updates or not _confirmed(found, ours)
        if found.staged_size and needs_slot and set(staged) != {found.staged_sha256}:
            if not discard_staged:
                where = "on trial" if found.on_trial else "staged"
                remedy = "Confirm or revert it with `safehold board`, or give --discard-staged."
                raise InputError(name, f"has a bundle {where}, which this would destroy", remedy)
            with self._asking("drop its staged bundle"):
                found = ground.revert()
        self._found = found

    def greet(self, ground: Ground, patience_s: float | None = None) -> None:
        if self._found is None:
            raise LinkError(self._silence)
        ground.inquire(patience_s)  # a Hello would end the rehearsal

    def start(self, ground: Ground, build: Build) -> None:
        self.greet(ground)
        if self._is_confirmed:
            ground.hello()  # ends the last run's rehearsal, and so drops any update that it staged
        if self._slot_was_free:
            ground.borrow_slot()
        if not self._is_confirmed:
            ground.stage(build.bundle)
        ground.rehearse(build.sha256, discard=self._slot_was_free)

    def is_ours(self, first: Report) -> bool:
        """A restart ends a rehearsal, and the run's commands would then lift the board's bars."""
        return Event(EventKind.STARTED, Restart.ACTIVATED).word in first.events

    def activate(self, ground: Ground, sha256: bytes) -> None:
        ground.rehearse(sha256, carry=True, discard=self._slot_was_free)

    def keep(self) -> None:
        """Confirm the bundle. The board's own bars hold for it too."""
        with self._asking("keep the bundle"):
            ground = self._ground()
            self.greet(ground)
            if not self._is_confirmed:
                ground.stage(self._build.bundle)
                ground.rehearse(self._build.sha256)  # so that its end leaves the bundle staged
                ground.upload(self._build.bundle)
                self._kept = True
        _log.info("The board at %s keeps the bundle.", self._address.port)

    def leave(self) -> None:
        found = self._found
        try:
            if found and not self._kept:
                ground = self._ground()
                if ground.hello(self._address.patience_s).staged_size and self._slot_was_free:
                    ground.revert()
                if found.on_trial:
                    ground.activate(found.staged_sha256)
        except (LinkError, InputError, BundleRefused):
            _log.warning(
                "The board at %s is out of reach. It goes back to its confirmed bundle and its bars"
                " when it is next greeted or restarted.",
                self._address.port,
            )
        finally:
            self.hang_up()

    @property
    def _is_confirmed(self) -> bool:
        return self._found is not None and _confirmed(self._found, self._build.sha256)

    @property
    def _slot_was_free(self) -> bool:
        return self._found is not None and not self._found.staged_size

    def _ground(self) -> Ground:
        return Ground(self.port(), max(self._address.patience_s, START_PATIENCE_S))

    @contextmanager
    def _asking(self, what: str) -> Iterator[None]:
        try:
            yield
        except (LinkError, BundleRefused) as error:
            remedy = "See `safehold board status`."
            raise InputError(self._address.port, f"did not {what}: {error}", remedy) from error


@contextmanager
def visiting(address: Address, trials: Sequence[Trial], discard_staged: bool) -> Iterator[Visit]:
    visit = Visit(address, trials[0].build)
    try:
        visit.arrive(trials, discard_staged)
        yield visit
    finally:
        visit.leave()


def _confirmed(status: Status, sha256: bytes) -> bool:
    return status.bundle_sha256 == sha256 and not status.on_trial
