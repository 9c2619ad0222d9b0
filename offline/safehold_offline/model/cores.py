"""How many cores there are to work on, and work that threads share."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import TypeVar

M = TypeVar("M")
P = TypeVar("P")
T = TypeVar("T")


def cores() -> int:
    """A container or `taskset` may allow only a few of the machine's."""
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    return len(allowed) or os.cpu_count() or 1


def on_threads(job: Callable[[M, P], T], memories: Sequence[M], parts: Sequence[P]) -> list[T]:
    """The job's result for each part. There is a thread for each memory, which a job has alone."""
    if min(len(memories), len(parts)) < 2:
        return [job(memories[0], part) for part in parts]
    free: SimpleQueue[M] = SimpleQueue()
    for memory in memories:
        free.put(memory)

    def with_memory(part: P) -> T:
        memory = free.get()
        try:
            return job(memory, part)
        finally:
            free.put(memory)

    pool = ThreadPoolExecutor(len(memories))
    try:
        return list(pool.map(with_memory, parts))
    finally:
        pool.shutdown(cancel_futures=True)  # or an error or Ctrl-C would wait for them all
