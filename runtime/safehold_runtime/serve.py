"""The Python board on a serial port, under a watchdog."""

import logging
import signal
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NoReturn

from safehold_runtime import link
from safehold_runtime.authentication import read_link_key
from safehold_runtime.board import Board
from safehold_runtime.errors import InputError
from safehold_runtime.events import Restart
from safehold_runtime.flash import open_flash
from safehold_runtime.image import read_public_key
from safehold_runtime.native.library import choose_library
from safehold_runtime.port import DEFAULT_BAUD, DEFAULT_WATCHDOG_S, Port, is_remote, open_port
from safehold_runtime.recorder import Recorder
from safehold_runtime.recording import Exchange, Start

_RECONNECT_WAIT_S = 0.2
_log = logging.getLogger("safehold")


class _Hung(BaseException):
    """Not an `Exception`, so that nothing on the way up takes it for its own."""


class Tap:
    """Records what a board is asked and answers."""

    def __init__(self, board: Board, recorder: Recorder) -> None:
        self._board, self._recorder = board, recorder
        self._started: object = None
        self.note()

    def note(self) -> None:
        for request, encoded in self._board.obeyed:
            if reply := link.decode_packet(encoded):
                self._recorder.add(Exchange(request, reply))
        loaded = self._board.loaded
        if loaded and loaded is not self._started and loaded.core.steps == 0:
            self._recorder.add(Start(loaded.sha256, loaded.core.kept))
            self._started = loaded


def run_board(
    port: str,
    trust: Path,
    store: Path,
    *,
    baud: int = DEFAULT_BAUD,
    reconnect: bool = True,
    deadline_s: float | None = None,
    watchdog_s: float = DEFAULT_WATCHDOG_S,
    record: Path | None = None,
    link_key: Path | None = None,
) -> link.Status:
    """Be a board. With `reconnect` it never returns; without, it does when the port vanishes.

    The watchdog is a signal, so call this in the main thread.
    """
    if link_key is None and is_remote(port):
        problem = "is on a network, where anyone could command a board that has no link key"
        raise InputError(port, problem, "Give --link-key; `safehold keygen --link` makes one.")
    trusted_key, secret = read_public_key(trust), read_link_key(link_key) if link_key else None
    library, which = choose_library()
    with ExitStack() as stack:
        with open_port(port, baud) as opened:
            flash = stack.enter_context(open_flash(store))
            _log.info(which)
            board = Board(trusted_key, flash, time.monotonic_ns, deadline_s, secret, library)
            tap = Tap(board, stack.enter_context(Recorder(record))) if record else None
            _log.info("Listening on %s.", port)
            serve(board, opened, watchdog_s, tap)
        while reconnect:
            time.sleep(_RECONNECT_WAIT_S)
            with suppress(InputError), open_port(port, baud) as again:
                _log.info("Listening on %s again.", port)
                serve(board, again, watchdog_s, tap)
        return board.status()


def serve(board: Board, port: Port, watchdog_s: float, tap: Tap | None = None) -> None:
    """Until the port is gone. A `watchdog_s` of zero turns the watchdog off."""
    previous = signal.signal(signal.SIGALRM, _bark)
    try:
        while True:
            if not (data := port.read()):
                continue
            replies = _receive(board, data, watchdog_s)
            try:
                if replies:
                    port.write(replies)
            finally:
                if tap:  # only now, so that the command does not wait for it
                    tap.note()
    except OSError as error:
        _log.warning("The port is gone (%s).", error)
    finally:
        signal.signal(signal.SIGALRM, previous)


def _receive(board: Board, data: bytes, watchdog_s: float) -> bytes:
    try:
        signal.setitimer(signal.ITIMER_REAL, watchdog_s)
        try:
            return board.receive(data)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except _Hung:
        _log.error("A request took over %g s. Restarting.", watchdog_s)
        board.restart(Restart.WATCHDOG)
    except Exception:
        # The twin of a processor's fault handler: a board that stops controls nothing.
        _log.exception("A request failed. Restarting.")
        board.restart(Restart.FAULT)
    return b""


def _bark(*_: object) -> NoReturn:
    raise _Hung
