"""How the fallback's errors answer each of their causes: lemma "error loop" of docs/slew-guard.md.

The state is the attitude's error, the rate's, and the feedback, at the start of a period.
"""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from safehold_offline.model.rational import Exact, exact
from safehold_offline.model.verdict import TooLarge

MAX_HORIZON = 4000
_GRID = 2**160


class Response(NamedTuple):
    """The causes, on the last axis, are the first errors of attitude and of rate, the errors of
    acceleration in the first period and in later ones, the slip, and the feedback's noise."""

    sums: Exact  # by period since the latch, from 0 to the horizon, and by state
    lasting: Exact  # by state: of all the causes within a horizon, long after the latch
    decay: Exact  # what is left of a state after a horizon, in absolute values


def transition(period: Fraction, kp: Fraction, kd: Fraction) -> Exact:
    error, lag = np.array([[1, period, period**2 / 2], [0, 1, period]])
    return np.array([error, lag, -kp * error - kd * lag])


def response(
    period: Fraction, latency: Fraction, kp: Fraction, kd: Fraction, horizon: int
) -> Response:
    """Powers are kept on a fine grid, and each result has room for what that loses."""
    if not 0 < horizon <= MAX_HORIZON:
        raise TooLarge(f"the tube's horizon is not from 1 to {MAX_HORIZON} periods")
    matrix, powers = transition(period, kp, kd), [exact(np.eye(3, dtype=int).tolist())]
    for _ in range(horizon):
        powers.append(matrix @ powers[-1] * _GRID // 1 * Fraction(1, _GRID))
        if abs(powers[-1]).max() > 2**40:
            raise TooLarge("the fallback's loop diverges")
    # A true power is the one on the grid, and the sum of earlier true powers times the steps
    # dropped. So its rows sum to less than 2^43, and each entry is within this.
    lost = Fraction(horizon * 2**43, _GRID)
    room = lost * (horizon + 1) * (1 + period) ** 2 * (1 + kp + kd)
    sums, lasting, decay = summed(np.array(powers), period, latency, kp, kd)
    return Response(sums + room, lasting + room, decay + room)


def summed(
    powers: Exact, period: Fraction, latency: Fraction, kp: Fraction, kd: Fraction
) -> Response:
    error, lag, feedback = (powers[:, :, column] for column in range(3))
    moved = error - kp * feedback

    def kick(before: Fraction, seen: bool) -> Exact:
        """Of a change of rate so long before a period's end. The sample may have come earlier."""
        return np.asarray(abs(before * moved + lag - seen * kd * feedback))

    # Each is convex in its time, so the trapezoid rule is an upper bound.
    pushed = latency / 2 * (kick(0 * latency, False) + kick(latency, False))
    pushed += (period - latency) / 2 * (kick(latency, True) + kick(period, True))

    def earlier(terms: Exact, periods: int = 1) -> Exact:
        return np.concatenate((0 * terms[:1].repeat(periods, axis=0), terms))[: len(terms)]

    causes = [abs(error), abs(lag), earlier(pushed), earlier(pushed.cumsum(axis=0), 2)]
    causes += (period * earlier(abs(moved).cumsum(axis=0)), earlier(abs(feedback).cumsum(axis=0)))
    sums = np.stack(causes, axis=-1)
    lasting = sums[-1] * np.array([0, 0, 0, 1, 1, 1])
    lasting[:, 3] += sums[-1, :, 2]
    return Response(sums, lasting, abs(powers[-1]))
