"""Measures the board's functions against float64 at every float32 (7 minutes on two cores).

Usage: function_errors.py [NAME ...]
"""

import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from scipy import special

from safehold_runtime import functions as board
from safehold_runtime import smooth

CHUNK = 1 << 16
# The reference, and the greatest size at which the board's function is defined.
FUNCTIONS = {
    "exp": (np.exp, np.inf),
    "sigmoid": (lambda x: 0.5 + 0.5 * np.tanh(x / 2), np.inf),
    "tanh": (np.tanh, np.inf),
    "erf": (special.erf, np.inf),
    "log": (np.log, np.inf),
    "sin": (np.sin, board.TRIG_LIMIT),
    "cos": (np.cos, board.TRIG_LIMIT),
}


def worst_share(name):
    """The greatest error, as a share of what proofs allow."""
    reference, limit = FUNCTIONS[name]
    worst, steps = 0.0, np.arange(CHUNK, dtype=np.uint32)
    with np.errstate(all="ignore"):
        for start in range(0, 1 << 32, CHUNK):
            x = (steps + np.uint32(start)).view(np.float32)
            x = x[np.isfinite(x) & (np.abs(x) <= limit)]
            x = x[x <= board.EXP_LIMIT] if name == "exp" else x
            x = x[x >= board.LOG_LEAST] if name == "log" else x
            true, allowed = reference(x.astype(np.float64)), board.ABSOLUTE_ERROR
            if name == "exp":
                allowed = board.EXP_RELATIVE_ERROR * true + board.EXP_ABSOLUTE_ERROR
            if name == "log":
                allowed += board.LOG_RELATIVE_ERROR * np.abs(true)
            errors = np.abs(getattr(smooth, name)(x) - true) / allowed
            worst = np.maximum(worst, errors.max(initial=0.0))  # keeps a NaN
    return worst


if __name__ == "__main__":
    with ProcessPoolExecutor() as pool:
        names = sys.argv[1:] or list(FUNCTIONS)
        shares = dict(zip(names, pool.map(worst_share, names), strict=True))
    for name, share in shares.items():
        print(f"{name:8} {share:.3f} of the allowed error")
    sys.exit(not all(share <= 1 for share in shares.values()))
