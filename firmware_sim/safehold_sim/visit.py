"""A board at a port is someone's own: the bench flies on it, and leaves it as it was.

Runs are rehearsals, so the board's own bars and rollback counter are never touched, and the board
itself goes back to its confirmed bundle if the bench cannot tell it to.
"""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

from safehold_runtime.errors import InputError
from safehold_runtime.events import Event, EventKind, Restart
from safehold_runtime.ground import Ground, LinkError, open_link
from safehold_runtime.link import Report, Status
from safehold_runtime.refusal import BundleRefused
from safehold_sim.build import Build
from safehold_sim.flying.pace import Clock
from safehold_sim.flying.target import Target

_log = logging.getLogger("safehold")


class Visit(Target):
    def __init__(self, name: str, baud: int, clock: Clock, build: Build, key: Path | None) -> None:
        self._key = key
        self._name, self._baud, self._clock, self._build = name, baud, clock, build
        self._open, self._is_open = ExitStack(), False
        self._found: Status | None = None  # what is to be put back
        self._silence = ""  # why nothing was found
        self._is_confirmed = self._slot_was_free = False

    def connected(self) -> Self:
        if not self._is_open:
            self.port = self._open.enter_context(open_link(self._name, self._baud, self._key))
            self._is_open = True
        return self

    def hang_up(self) -> None:
        """The next use opens the port again, which a link that broke needs."""
        self._is_open = False
        self._open.close()

    def arrive(self, updates: bool, discard_staged: bool) -> None:
        """`updates` says whether any run stages one."""
        ground, name, ours = self._ground(), self._name, self._build.sha256
        try:
            found = ground.hello()
        except LinkError as error:
            self._silence = str(error)
            return
        try:
            ground.inquire(self._clock.patience_s)
        except LinkError as error:
            remedy = "Update its software, which may be too old to keep its bars during a test."
            raise InputError(name, f"answers Hello but not Inquire: {error}", remedy) from error
        confirmed = found.bundle_sha256 == ours and not found.on_trial
        staged = {ours, self._build.following.sha256 if updates else ours}
        if len(staged) > 1 and not confirmed:
            problem = "has no slot for --update while the bundle under test is not its own"
            raise InputError(name, problem, "Flash that bundle first, or use a simulated board.")
        if found.staged_size and (updates or not confirmed) and staged != {found.staged_sha256}:
            if not discard_staged:
                where = "on trial" if found.on_trial else "staged"
                remedy = "Confirm or revert it with `safehold board`, or give --discard-staged."
                raise InputError(name, f"has a bundle {where}, which this would destroy", remedy)
            with self._asking("drop its staged bundle"):
                found = ground.revert()
            confirmed = found.bundle_sha256 == ours
        self._found, self._is_confirmed = found, confirmed
        self._slot_was_free = not found.staged_size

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
            self.greet(ground := self._ground())
            if not self._is_confirmed:
                ground.stage(self._build.bundle)
                ground.rehearse(self._build.sha256)  # so that its end leaves the bundle staged
                ground.upload(self._build.bundle)
                self._found = None
        _log.info("The board at %s keeps the bundle.", self._name)

    def leave(self) -> None:
        try:
            if found := self._found:
                ground = self._ground()
                if ground.hello(self._clock.patience_s).staged_size and self._slot_was_free:
                    ground.revert()
                if found.on_trial:
                    ground.activate(found.staged_sha256)
        except (LinkError, InputError, BundleRefused):
            _log.warning(
                "The board at %s is out of reach. It goes back to its confirmed bundle and its bars"
                " when it is next greeted or restarted.",
                self._name,
            )
        finally:
            self.hang_up()

    def _ground(self) -> Ground:
        return Ground(self.connected().port, self._clock.start_patience_s)

    @contextmanager
    def _asking(self, what: str) -> Iterator[None]:
        try:
            yield
        except (LinkError, BundleRefused) as error:
            remedy = "See `safehold board status`."
            raise InputError(self._name, f"did not {what}: {error}", remedy) from error
