"""How an audit says that a run left an assumption."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

Found = Iterator[tuple[int, str]]  # a period, and what was wrong in it
FLOAT32_ROUNDING = 2.0**-23


def first_of(wrong: ArrayLike, detail: str) -> Found:
    for period in np.flatnonzero(wrong)[:1]:
        yield int(period), detail
