"""How many cores there are to work on."""

import os


def cores() -> int:
    """A container or `taskset` may allow only a few of the machine's."""
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    return len(allowed) or os.cpu_count() or 1
