"""The checker in plain Python, one box at a time. Of the fast one it shares only `program`."""

from collections.abc import Iterator
from contextlib import contextmanager

from safehold_offline.check.engine import splits
from safehold_offline.check.engine.reference import proofs


@contextmanager
def by_reference() -> Iterator[None]:
    """Within this, the checkers of every thread use the reference in place of the fast engine."""
    splits.reference.append(proofs)  # not a context variable, which threads would not inherit
    try:
        yield
    finally:
        splits.reference.pop()
