"""The board's functions err by no more than proofs allow. A benchmark tries every float32."""

import numpy as np
import pytest
from scipy import special

from safehold_runtime import functions as board
from safehold_runtime import smooth

SPREAD = np.arange(0, 1 << 32, 4099, dtype=np.uint64).astype(np.uint32).view(np.float32)
FINITE = SPREAD[np.isfinite(SPREAD)]


@pytest.mark.parametrize(
    ("ours", "true", "limit"),
    [
        (smooth.sigmoid, lambda x: 0.5 + 0.5 * np.tanh(x / 2), np.inf),
        (smooth.tanh, np.tanh, np.inf),
        (smooth.erf, special.erf, np.inf),
        (smooth.sin, np.sin, board.TRIG_LIMIT),
        (smooth.cos, np.cos, board.TRIG_LIMIT),
    ],
)
def test_a_bounded_function(ours, true, limit):
    x = FINITE[np.abs(FINITE) <= limit]
    with np.errstate(all="ignore"):
        assert np.abs(ours(x) - true(x.astype(np.float64))).max() <= board.ABSOLUTE_ERROR


def test_log():
    x = FINITE[FINITE >= board.LOG_LEAST]
    true = np.log(x.astype(np.float64))
    allowed = board.LOG_RELATIVE_ERROR * np.abs(true) + board.ABSOLUTE_ERROR
    assert (np.abs(smooth.log(x) - true) <= allowed).all()
    with np.errstate(all="ignore"):
        assert np.isnan(smooth.log(FINITE[FINITE < board.LOG_LEAST])).all()


def test_exp():
    x = FINITE[FINITE <= board.EXP_LIMIT]
    with np.errstate(all="ignore"):
        true, ours = np.exp(x.astype(np.float64)), smooth.exp(x)
    assert (np.abs(ours - true) <= board.EXP_RELATIVE_ERROR * true + board.EXP_ABSOLUTE_ERROR).all()
