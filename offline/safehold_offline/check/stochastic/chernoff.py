"""Checks a Chernoff certificate. With C the states where U is below 1, it owes three things.

- `start`: U is at most U0 on the initial set.
- `containment`: each state of C in the domain is live, and is not on the domain's boundary.
- `drift`: `E U(next) <= a U + b` at each state of C in the domain.

C is convex. So if it holds a start, it is wholly inside the domain, and U is at least 1 at each
failed state. Then min(U, 1) meets the `exponential-lower` rule. `docs/chernoff.md` has the proofs.
"""

from collections.abc import Iterator
from fractions import Fraction
from functools import partial
from threading import Lock

import numpy as np

from safehold_offline.check.engine.halving import halved
from safehold_offline.check.engine.lines import Enclosing, in_shares
from safehold_offline.check.stochastic.chernoff_drift import Swept, sweep
from safehold_offline.check.stochastic.chernoff_step import Step
from safehold_offline.check.stochastic.drift_rules import RULES, Constants, exp_range
from safehold_offline.check.stochastic.effort_table import corners_of
from safehold_offline.check.stochastic.loop import dangers
from safehold_offline.check.stochastic.noise_cells import ROUNDING
from safehold_offline.model.barrier import Frame
from safehold_offline.model.builder import graph_of
from safehold_offline.model.certificates import Bounds
from safehold_offline.model.chernoff import Chernoff, Whole
from safehold_offline.model.obligation import Reals
from safehold_offline.model.system import System
from safehold_offline.model.verdict import NotShown, TooLarge
from safehold_offline.model.words import point_in_words

MAX_CELLS = 1_000_000  # of width 1, that may meet C
MAX_WORK = 1e12  # for `drift`, in terms of one box, which take about 10 ns each
MAX_BOXES = 20_000_000  # for `containment`, and for finding the cells
CELLS_A_SHARE = 64
_MAX_DEPTH = 200
_MAX_EXPONENT = 1e5  # the sum of its terms' sizes, so that it errs by less than ROUNDING
_BOXES_A_CALL = 2048


def check_chernoff(system: System, encoded: bytes, threads: int = 1) -> Bounds:
    """Raises Rejected unless the certificate meets all its obligations."""
    certificate = Chernoff.decode(encoded, len(system.states))
    bounds = chernoff_bounds(system, certificate, system.horizon)
    for states in uncontained(system, certificate):
        where = point_in_words(system.states, states[0])
        raise NotShown(f"the states where U is below 1 are not shown to be live near {where}")
    lower, upper = first_cells(system, certificate)
    drift = DriftCheck(certificate, Step(system, certificate.relaxation, threads))

    def check(part: slice) -> None:
        for states in drift.open_states(lower[part], upper[part]):
            if len(states):
                where = point_in_words(system.states, states[0])
                raise NotShown(f"the chernoff rule's condition is not shown to hold near {where}")

    in_shares(check, np.ones(len(lower), np.int64), CELLS_A_SHARE, threads)
    return bounds


def chernoff_bounds(system: System, certificate: Chernoff, horizon: int | None) -> Bounds:
    """What follows if `containment` and `drift` hold."""
    frame = certificate.frame
    with np.errstate(all="ignore"):
        reach = np.abs(frame.covering(system.domain).outer()).max(axis=0)
        reach = np.abs(frame.axes) @ reach + np.abs(frame.centre)
        sizes = np.abs(certificate.slopes) @ reach + np.abs(certificate.offsets)
    if not (sizes < _MAX_EXPONENT).all():
        raise TooLarge("a Chernoff certificate is too steep for a domain of this size")
    start = Fraction(1)
    if system.domain.contains(system.initial):
        # U is convex, and so greatest at a corner.
        corners = np.where(corners_of(len(system.states)), *system.initial.outer())
        greatest = log_u(certificate, corners)[0].max() + ROUNDING
        start = min(exp_range(float(np.clip(greatest, -60, 0)))[1], start)
    constants = Constants(Fraction(certificate.a), Fraction(certificate.b))
    return Bounds(lower=RULES["exponential-lower"].bound(constants, start, horizon))


def log_u(certificate: Chernoff, states: Reals) -> tuple[Reals, Reals]:
    """At rows of states: log U, and each term's share of U."""
    exponents = states @ certificate.slopes.T + certificate.offsets
    greatest = exponents.max(axis=1)
    terms = np.exp(exponents - greatest[:, None])
    total = terms.sum(axis=1)
    return greatest + np.log(total), terms / total[:, None]


def uncontained(system: System, certificate: Chernoff) -> Iterator[Reals]:
    """Rows of states near which `containment` is not shown. It holds if there are none."""
    size, (low, high) = len(system.states), system.domain.outer()
    danger = Enclosing(graph_of(partial(dangers, system), size))
    waiting, boxes, plain = [(low[None], high[None], 0)], 0, Frame(np.eye(size), np.zeros(size))
    while waiting:
        lower, upper, depth = waiting.pop()
        boxes += len(lower) * max(1, len(danger.program.operand) // 1000)
        if boxes > MAX_BOXES:
            raise TooLarge("a Chernoff certificate comes too close to failed states to be checked")
        least, greatest, _ = danger.over(lower.T, upper.T)
        at_middle, falls = _tangent(certificate, plain, lower, upper)
        is_open = ~((greatest < 0).all(axis=0) | (at_middle > falls.sum(axis=1)))
        stuck = is_open & (((least > 0).any(axis=0) & (at_middle < 0)) | (depth == _MAX_DEPTH))
        if stuck.any():
            yield (lower[stuck] + upper[stuck]) / 2
            continue
        # The second term sees that every axis is cut in the end, which the dangers may need.
        axes = (falls + 0.25 * (upper - lower) / (high - low)).argmax(axis=1)
        waiting += _halves(lower[is_open], upper[is_open], axes[is_open], depth)


def first_cells(system: System, certificate: Chernoff) -> tuple[Reals, Reals]:
    """Boxes of the frame, at most 1 wide, that cover the states of C in the domain."""
    low, high = certificate.frame.covering(system.domain).outer()
    waiting, found, boxes, cells = [(low[None], high[None], 0)], [], 0, 0
    while waiting:
        lower, upper, depth = waiting.pop()
        at_middle, falls = _tangent(certificate, certificate.frame, lower, upper)
        meets, small = ~(at_middle > falls.sum(axis=1)), (upper - lower <= 1).all(axis=1)
        found.append((lower[meets & small], upper[meets & small]))
        boxes, cells = boxes + len(lower), cells + len(found[-1][0])
        if boxes > MAX_BOXES or cells > MAX_CELLS or depth > _MAX_DEPTH:
            raise TooLarge("a Chernoff certificate's frame makes too many cells")
        lower, upper = lower[meets & ~small], upper[meets & ~small]
        waiting += _halves(lower, upper, (upper - lower).argmax(axis=1), depth)
    lower, upper = map(np.concatenate, zip(*found, strict=True))
    return lower, upper


class DriftCheck:
    """Relaxes the step on cells, and halves those on which the condition is not shown."""

    def __init__(self, certificate: Chernoff, step: Step) -> None:
        self.certificate, self.step = certificate, step
        self.enclosing = step.in_frame(certificate.frame)
        tables = len(step.tables) * 4**step.size * 12
        self._a_cell = len(self.enclosing.program.operand) + 10 * len(certificate.offsets) + tables
        self.work, self._lock = 0, Lock()

    def open_states(self, lower: Reals, upper: Reals) -> Iterator[Reals]:
        """For each batch, rows of states near which `drift` is not shown. Mostly there are none."""
        waiting, frame = [(lower, upper, 0)], self.certificate.frame
        while waiting:
            lower, upper, depth = waiting.pop()
            at_middle, falls = _tangent(self.certificate, frame, lower, upper)
            meets = ~(at_middle > falls.sum(axis=1))
            lower, upper = lower[meets], upper[meets]
            swept = self._swept(lower, upper)
            lower, upper, point = (x[~swept.holds] for x in (lower, upper, swept.point))
            axes = swept.axis[~swept.holds]
            points = lower + (upper - lower) * (point + 1) / 2
            # No halving will help where the condition fails even at a single state.
            stuck, loose = np.full(len(points), depth == _MAX_DEPTH), axes < 0
            inside = loose & (_tangent(self.certificate, frame, points, points)[0] < 0)
            stuck[inside] |= ~self._swept(points[inside], points[inside]).holds
            yield points[stuck] @ frame.axes.T + frame.centre
            axes = np.where(loose, (upper - lower).argmax(axis=1), axes)
            waiting += _halves(lower[~stuck], upper[~stuck], axes[~stuck], depth)

    def _swept(self, lower: Reals, upper: Reals) -> Swept:
        step, certificate = self.step, self.certificate
        motion = step.motion(self.enclosing, certificate.frame, lower, upper)
        swept = sweep(certificate, motion, step.laws, step.tail, lower, upper)
        with self._lock:
            self.work += int(swept.work.sum()) + (len(lower) + 32) * self._a_cell
            if self.work > MAX_WORK:
                raise TooLarge("a Chernoff certificate takes too long to check")
        return swept


def _tangent(
    certificate: Chernoff, frame: Frame, lower: Reals, upper: Reals
) -> tuple[Reals, Reals]:
    """By box: log U is convex, so it is at least the first less the sum of the second, by axis."""
    at_middle, shares = log_u(certificate, (lower + upper) / 2 @ frame.axes.T + frame.centre)
    # Any shares that sum to 1 give a line below log U. Only a sum's own rounding has to be covered.
    falls = np.abs(shares @ certificate.slopes @ frame.axes) * (upper - lower) / 2
    return at_middle - 1000 * ROUNDING, falls


def _halves(lower: Reals, upper: Reals, axes: Whole, depth: int) -> list[tuple[Reals, Reals, int]]:
    lower, upper = halved(lower, upper, axes.astype(np.uint8))
    parts = (slice(k, k + _BOXES_A_CALL) for k in range(0, len(lower), _BOXES_A_CALL))
    return [(lower[part], upper[part], depth + 1) for part in parts]
