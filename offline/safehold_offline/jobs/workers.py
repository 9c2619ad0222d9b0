"""Runs jobs in worker processes that can be killed. A crash or a hang costs one job.

A job is a `functools.partial` of a module-level function. What it logs to the `safehold` logger
reaches the caller's, and what it raises is raised in the caller.

No library's pool will do. The standard one and pebble either fork, which copies the signing key, or
run the user's script again. loky's loses every job to one crash, and prints tracebacks at Ctrl-C.
None passes on logs or interim results.
"""

import ctypes
import gc
import logging
import logging.handlers
import math
import os
import signal
import socket
import subprocess
import sys
import traceback
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from multiprocessing.connection import Connection, wait
from multiprocessing.reduction import ForkingPickler
from types import SimpleNamespace
from typing import Any, Self, TypeVar

from safehold_offline.model.clock import clock
from safehold_offline.model.cores import cores
from safehold_offline.model.verdict import Unknown

T = TypeVar("T")

TIMED_OUT = Unknown("the time limit was reached")
DIED = Unknown("the worker process died")
# The remedy when a cluster's result is not this machine's.
UNLIKE = "Give every worker the versions and the kind of processor that this machine has."
# Jobs are the unit of parallelism, and one thread also keeps their results reproducible.
_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")}
_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Deadline:
    """A moment on the clock, which stands still while code is compiled here or in a worker."""

    at: float = math.inf

    @classmethod
    def after(cls, seconds: float) -> "Deadline":
        return cls(clock.now() + seconds)

    @property
    def remaining(self) -> float:
        return max(0.0, self.at - clock.now())

    @property
    def passed(self) -> bool:
        return self.remaining == 0

    def within(self, seconds: float) -> "Deadline":
        return Deadline(min(self.at, clock.now() + seconds))

    def share(self, share: float) -> "Deadline":
        """When this share of the remaining time will have passed."""
        return self.within(share * self.remaining)


@dataclass(frozen=True)
class _Raised:
    error: Exception


@dataclass(frozen=True)
class _Interim:
    result: object


@dataclass(frozen=True)
class _Compiling:
    begins: bool


_outboxes: list[Callable[[Any], None]] = []  # in a worker, the way to its caller


def hand_in(result: object) -> None:
    """Leave a result that stands in for the job's own, should the job be killed or crash."""
    for send in _outboxes:
        send(_Interim(result))


class _Worker:
    def __init__(self, *modules: str) -> None:
        self.interim: list[Any] = []
        ours, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"import {__name__} as jobs; jobs._serve()", *modules],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env=os.environ | _ONE_THREAD | {"PYTHONPATH": os.pathsep.join(sys.path)},
                # Ctrl-C reaches the caller alone, which then kills its workers.
                start_new_session=True,
            )
        self.connection = Connection(ours.detach())

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        self.connection.close()
        clock.hold(self, False)


class Workers:
    """Up to `count` processes, started when needed and kept until the `with` block ends."""

    def __init__(self, count: int | None = None) -> None:
        self.count = count or cores()
        self._idle: list[_Worker] = []
        self._started: list[_Worker] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._started:
            worker.kill()

    @property
    def local(self) -> "Workers":
        """Workers on this machine: for jobs that read its files, or that check others' work."""
        return self

    def start_one(self, module: str) -> None:
        """It imports the module while the caller goes on."""
        self._started.append(_Worker(module))
        self._idle.append(self._started[-1])

    def audit(self, count: int) -> list[int]:
        """Which of so many results that come with no proof are to be worked out again here."""
        return []

    def interrupt(self) -> None:
        """From any thread: end the running jobs, as if they had crashed."""
        for worker in self._started:
            worker.process.kill()

    def run(
        self, jobs: Sequence[Callable[[], T]], deadline: Deadline, seconds_each: float = math.inf
    ) -> Generator[tuple[int, T | Unknown], None, None]:
        """Each job's position and result, as it ends. Closing the iterator kills the rest."""
        waiting = deque(enumerate(jobs))
        busy: dict[Any, tuple[int, _Worker, Deadline]] = {}
        try:
            while waiting or busy:
                while waiting and len(busy) < self.count:
                    position, job = waiting.popleft()
                    if deadline.passed:
                        yield position, TIMED_OUT
                        continue
                    worker = self._take()
                    worker.interim = []
                    busy[worker.connection] = position, worker, deadline.within(seconds_each)
                    with suppress(ConnectionError):  # reported below, as a worker that died
                        worker.connection.send((clock.behind_s(), job))
                patience = min((limit.remaining for *_, limit in busy.values()), default=0.0)
                ready = wait(list(busy), timeout=min(patience, 3600))
                for connection, (position, worker, limit) in list(busy.items()):
                    if connection in ready:
                        results = self._receive(worker)
                    elif limit.passed:
                        worker.kill()
                        results = worker.interim or [TIMED_OUT]
                    else:
                        continue
                    for result in results:
                        del busy[connection]
                        if isinstance(result, _Raised):
                            raise result.error
                        yield position, result
        finally:
            for _, worker, _ in busy.values():
                worker.kill()

    def map(
        self, jobs: Sequence[Callable[[], T]], deadline: Deadline, seconds_each: float = math.inf
    ) -> list[T | Unknown]:
        """Every job's result, in the order of the jobs."""
        results = dict(self.run(jobs, deadline, seconds_each))
        return [results[position] for position in range(len(jobs))]

    def _take(self) -> _Worker:
        if self._idle:
            return self._idle.pop()
        self._started.append(_Worker())
        return self._started[-1]

    def _receive(self, worker: _Worker) -> list[Any]:
        """The job's result, or nothing if the worker only logged."""
        try:
            message = worker.connection.recv()
        except (EOFError, OSError):
            worker.kill()
            died = Unknown(f"{DIED.reason} (status {worker.process.returncode})")
            return worker.interim or [died]
        if isinstance(message, _Interim):
            worker.interim = [message.result]
            return []
        if isinstance(message, _Compiling):
            clock.hold(worker, message.begins)
            return []
        if isinstance(message, logging.LogRecord):
            logger = logging.getLogger(message.name)
            if logger.isEnabledFor(message.levelno):
                logger.handle(message)
            return []
        self._idle.append(worker)
        return [message]


def _serve() -> None:
    if sys.platform == "linux":
        # A solver that never returns to Python would otherwise outlive a killed caller.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    gc.disable()
    for module in sys.argv[1:]:
        import_module(module)
    connection = Connection(sys.stdin.fileno())
    _outboxes.append(connection.send)
    clock.watchers.append(lambda stops: connection.send(_Compiling(stops)))
    logger = logging.getLogger("safehold")
    logger.addHandler(logging.handlers.QueueHandler(SimpleNamespace(put_nowait=connection.send)))
    logger.setLevel(logging.INFO)
    logger.propagate = False
    with suppress(EOFError, ConnectionError):
        while True:
            message = connection.recv_bytes()
            connection.send(_outcome(message))


def _outcome(message: bytes) -> object:
    try:
        behind_s, job = ForkingPickler.loads(message)
        clock.follow(behind_s)
        # The first job's imports make many objects that never die. Searching them for cycles would
        # take a tenth of a worker's start.
        if not gc.isenabled():
            gc.freeze()
            gc.enable()
        return job()
    except MemoryError:
        return Unknown("the worker process ran out of memory")
    except Exception as error:
        error.add_note(f"In a worker process:\n{traceback.format_exc()}")
        return _Raised(error)
