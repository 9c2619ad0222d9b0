"""Runs jobs on a Dask cluster that shares neither a disk nor a clock with the caller.

Each of Dask's threads hands its job to a process of its own, as `Workers` does here, so a crash or
a hang still costs one job. Dask runs a job again if its machine is lost.
"""

import io
import logging
import math
import pickle
import queue
import random
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from importlib.metadata import version
from typing import Any, TypeVar

import distributed
from distributed.worker import thread_state

from safehold_offline.jobs.workers import TIMED_OUT, Deadline, Workers
from safehold_offline.model.clock import clock
from safehold_offline.model.verdict import Unknown
from safehold_runtime.errors import InputError

T = TypeVar("T")

_log = logging.getLogger("safehold")
_CONNECT_SECONDS = 10.0
_DESERTED_SECONDS = 60.0  # with no worker at all, before giving up
_GRACE_SECONDS = 0.5  # for a result that was handed in at the deadline to arrive
_POLL_SECONDS = 1.0
_JOBS_AHEAD = 4  # for each of the cluster's threads
_LOST = (OSError, distributed.comm.CommClosedError, distributed.client.ClosedClientError)


class Cluster(Workers):
    """`count` is the cluster's threads. `local` is for what has to run on this machine."""

    def __init__(self, address: str, local: Workers, deadline: Deadline) -> None:
        super().__init__()
        self._address, self._local = address, local
        self._patience = max(0.1, deadline.within(_CONNECT_SECONDS).remaining)

    @property
    def local(self) -> Workers:
        return self._local

    def __enter__(self) -> "Cluster":
        with ExitStack() as stack:
            stack.enter_context(self._local)
            try:
                client = distributed.Client(
                    self._address, timeout=self._patience, set_as_default=False
                )
                self._client = stack.enter_context(client)
                # The scheduler's clock is the one that both sides can read.
                self._origin = client.run_on_scheduler(time.time) - time.monotonic()
                self._require_safehold()
            except (*_LOST, ValueError, TypeError) as error:
                remedy = "Give the address that `dask scheduler` prints, such as tcp://HOST:8786."
                problem = f"no Dask scheduler answers here ({error})"
                raise InputError(self._address, problem, remedy) from error
            self.count = max(1, self._threads())
            _log.info("Using the cluster at %s", self._address)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def run(
        self, jobs: Sequence[Callable[[], T]], deadline: Deadline, seconds_each: float = math.inf
    ) -> Generator[tuple[int, T | Unknown], None, None]:
        waiting, last_call = deque(enumerate(jobs)), Deadline(deadline.at + _GRACE_SECONDS)
        sent: dict[distributed.Future, int] = {}
        ended: queue.SimpleQueue[distributed.Future] = queue.SimpleQueue()
        deserted, failure = Deadline.after(_DESERTED_SECONDS), TIMED_OUT
        try:
            while (waiting or sent) and not last_call.passed:
                while waiting and len(sent) < _JOBS_AHEAD * self.count and not deadline.passed:
                    position, job = waiting[0]
                    origin = self._origin + clock.behind_s()
                    task = _pack(job), origin, deadline.at, seconds_each, version("safehold")
                    future = self._client.submit(_work, *task, pure=False)
                    sent[future] = position
                    waiting.popleft()
                    future.add_done_callback(ended.put)
                try:
                    future = ended.get(timeout=min(_POLL_SECONDS, last_call.remaining))
                except queue.Empty:
                    if threads := self._threads():
                        self.count, deserted = threads, Deadline.after(_DESERTED_SECONDS)
                    elif deserted.passed:
                        failure = Unknown("the cluster has no workers")
                        break
                else:
                    yield sent.pop(future), _result(future)
        except _LOST:
            failure = Unknown("the scheduler was lost")
        finally:
            for future in sent:
                future.release()
        for position in (*sent.values(), *(position for position, _ in waiting)):
            yield position, failure

    def audit(self, count: int) -> list[int]:
        return random.sample(range(count), min(count, len(str(count))))

    def _threads(self) -> int:
        if self._client.status != "running":
            raise ConnectionError("the connection is closed")
        return sum(self._client.nthreads().values())

    def _require_safehold(self) -> None:
        """Dask itself would fail later, with an error about unpickling."""
        if not self._threads():
            _log.info("The cluster has no workers yet")
        try:
            self._client.run_on_scheduler(version, "safehold")
            found = self._client.run(version, "safehold").values()
        except ImportError as error:
            problem = "the scheduler or a worker does not have safehold"
            raise InputError(self._address, problem, _install(version("safehold"))) from error
        for theirs in found:
            _require_version(theirs, version("safehold"))


def _require_version(workers: str, callers: str) -> None:
    if workers != callers:
        raise InputError("--scheduler", f"a worker has safehold {workers}", _install(callers))


def _install(release: str) -> str:
    return f"Install safehold {release} on every machine, with its 'cluster' extra."


def _result(future: distributed.Future) -> Any:
    try:
        result, error = future.result()
    except distributed.KilledWorker:
        return Unknown("every worker that took this job was lost")
    except distributed.client.FutureCancelledError:
        return Unknown("the scheduler was lost, or cancelled the job")
    if error:
        raise error
    return result


class _Pickler(pickle.Pickler):
    def persistent_id(self, obj: object) -> float | None:
        return obj.at if isinstance(obj, Deadline) else None


def _pack(job: Callable[[], object]) -> bytes:
    packed = io.BytesIO()
    _Pickler(packed).dump(job)
    return packed.getvalue()


def _unpack_and_run(packed: bytes, shift_s: float) -> object:
    """Every deadline in the job is moved from the caller's clock to this machine's."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, at: float) -> Deadline:
            return Deadline(at + shift_s)

    return Unpickler(io.BytesIO(packed)).load()()


_kept = threading.local()  # a process for each of Dask's threads, which spares it the imports


def _work(
    packed: bytes, origin: float, until: float, seconds_each: float, release: str
) -> tuple[object, Exception | None]:
    """`origin` is the scheduler's time when the caller's clock read 0."""
    worker, key, done = distributed.get_worker(), thread_state.key, threading.Event()
    shift_s = origin - (time.time() + worker.scheduler_delay) + clock.now()
    if getattr(_kept, "workers", None) is None:
        _kept.workers = Workers(1)
    workers, abandoned = _kept.workers, threading.Event()

    def stop_if_abandoned() -> None:
        """Dask cannot stop a task that has started: it only marks it."""
        while not done.wait(_POLL_SECONDS):
            with suppress(KeyError):
                if worker.state.tasks[key].state == "cancelled":
                    abandoned.set()
                    workers.interrupt()

    watcher = threading.Thread(target=stop_if_abandoned, daemon=True)
    watcher.start()
    try:
        _require_version(version("safehold"), release)
        job = partial(_unpack_and_run, packed, shift_s)
        return workers.map([job], Deadline(until + shift_s), seconds_each)[0], None
    except Exception as error:  # returned, so that it is not taken for a failure of the cluster
        return None, error
    finally:
        done.set()
        watcher.join()
        if abandoned.is_set():
            workers.__exit__()
            _kept.workers = None
