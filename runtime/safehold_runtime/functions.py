"""What proofs suppose of a board's float32 arithmetic.

They allow each function of smooth.py the error stated here. `benchmarks/function_errors.py`
measures the real error at every float32.
"""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

ABSOLUTE_ERROR = 2.0**-20  # of tanh, sigmoid, sin, cos, erf and log
EXP_RELATIVE_ERROR = 2.0**-20
EXP_ABSOLUTE_ERROR = 2.0**-124  # results below the normal range are not resolved
LOG_RELATIVE_ERROR = 2.0**-20  # beside the absolute one
LOG_LEAST = 2.0**-126  # log is undefined below this
EXP_LIMIT = 88.0  # exp is undefined above this
TRIG_LIMIT = 4096.0  # sin and cos are undefined beyond this


def clip(values: Floats, lower: Floats, upper: Floats) -> Floats:
    """Spelled as comparisons, which pins down the sign of a zero."""
    raised = np.where(values < lower, lower, values)
    return np.where(raised > upper, upper, raised)


def is_ieee() -> bool:
    """Whether this thread keeps subnormal numbers and rounds to nearest. Libraries change it."""
    # Subnormal in and out; then three quarters of the last place, above and below zero.
    left = np.array([0x00000002, 0x3F800000, 0xBF800000], np.uint32).view(np.float32)
    right = np.array([0x00000001, 0x33C00000, 0xB3C00000], np.uint32).view(np.float32)
    with np.errstate(all="ignore"):
        return bool((left + right).view(np.uint32).tolist() == [3, 0x3F800001, 0xBF800001])
