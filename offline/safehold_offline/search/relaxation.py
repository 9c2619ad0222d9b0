"""The engine's relaxation of a subdomain as a linear program, and its duals as multipliers."""

from dataclasses import dataclass

import highspy
import numpy as np

from safehold_offline.check.engine.program import INPUT, LINEAR, RELU, Program
from safehold_offline.check.engine.workspace import Workspace
from safehold_offline.model.obligation import Indices, Reals

_NEGLIGIBLE = 1e-11
_STATUS = highspy.HighsModelStatus


@dataclass(frozen=True)
class Optimum:
    depth: float  # the most that the goal's least value can be; -inf if the subdomain is empty
    # The multipliers for a proof, by operation.
    weights: Reals
    slopes: Reals  # NaN for the engine's own
    line_weights: Reals  # how much the depth rises as each operation's lines are moved up
    values: Reals  # of each operation, there


def quiet_highs() -> highspy.Highs:
    """A solver for many small, similar problems, which presolve would only slow down."""
    highs = highspy.Highs()
    highs.setOptionValue("output_flag", False)
    highs.setOptionValue("presolve", "off")
    return highs


class Relaxation:
    """The columns are the operations and the depth. Each line of an operation is a constraint."""

    def __init__(self, program: Program) -> None:
        self._program = program
        count = len(program.opcode)
        self._named = np.isin(np.arange(count), program.of_value)
        self._relus = np.flatnonzero(program.opcode == RELU)
        self._owner = np.repeat(np.arange(count), np.diff(program.first))  # of each term
        self._curved = np.flatnonzero(program.opcode[self._owner] != LINEAR)
        self._highs = quiet_highs()
        self._basis: highspy.HighsBasis | None = None
        self._basis_rows = 0

    def load(self, work: Workspace, lane: int) -> None:
        """Take the subdomain in this lane, in which every operation must be defined."""
        program, relus = self._program, self._relus
        count = len(program.opcode)
        self._slopes = program.weight.copy()
        owners = self._owner[self._curved]
        self._slopes[self._curved] = work.slope_above[
            owners, self._curved - program.first[owners], lane
        ]
        below, above = work.offset_below[:, lane].copy(), work.offset_above[:, lane].copy()
        relu_below = below[relus]
        is_input = program.opcode == INPUT
        below[is_input | (program.opcode == RELU)], above[is_input] = -np.inf, np.inf
        # A proof can lean only on the ranges of operations that are values of the graph.
        named = self._named
        self._range = (
            np.where(named, work.lower[:, lane], -np.inf),
            np.where(named, work.upper[:, lane], np.inf),
        )
        operands = program.operand[program.first[relus]]
        right, left = count + np.arange(2 * len(relus)).reshape(2, -1)
        ones = np.ones(len(relus))
        self._terms = [
            (np.arange(count), np.arange(count), np.ones(count)),
            (self._owner, program.operand, -self._slopes),
            (right, relus, ones),
            (right, operands, -ones),
            (left, relus, ones),
            (left, operands, -program.bias[relus]),
        ]
        self._sides = (
            np.concatenate((below, relu_below, relu_below)),
            np.concatenate((above, np.full(2 * len(relus), np.inf))),
        )

    def maximise(self, goal: Indices, signs: Reals, seconds: float) -> Optimum | None:
        """Make the least of `signs * values` as great as it can be. None if HiGHS gives up."""
        count, highs = len(self._program.opcode), self._highs
        lines = len(self._sides[0])
        extra = lines + np.arange(len(goal))
        terms = [*self._terms, (extra, goal, signs), (extra, goal * 0 + count, -np.abs(signs))]
        rows, columns, entries = map(np.concatenate, zip(*terms, strict=True))
        # An operation may use an operand twice, and HiGHS wants each place once.
        places, which = np.unique(rows * (count + 1) + columns, return_inverse=True)
        rows, columns = np.divmod(places, count + 1)
        lp = highspy.HighsLp()
        lp.num_col_, lp.num_row_ = count + 1, lines + len(goal)
        lp.col_cost_ = np.append(np.zeros(count), -1.0)
        lp.col_lower_ = np.append(self._range[0], -np.inf)
        lp.col_upper_ = np.append(self._range[1], np.inf if len(goal) else 1.0)
        lp.row_lower_ = np.append(self._sides[0], np.zeros(len(goal)))
        lp.row_upper_ = np.append(self._sides[1], np.full(len(goal), np.inf))
        lp.a_matrix_.format_ = highspy.MatrixFormat.kRowwise
        lp.a_matrix_.start_ = np.searchsorted(rows, np.arange(lp.num_row_ + 1))
        lp.a_matrix_.index_ = columns
        lp.a_matrix_.value_ = np.bincount(which, entries).astype(float)
        if highs.passModel(lp) == highspy.HighsStatus.kError:
            return None
        if self._basis is not None and self._basis_rows == lp.num_row_:
            highs.setBasis(self._basis)
        highs.setOptionValue("time_limit", highs.getRunTime() + min(seconds, 1e9))
        highs.run()
        status = highs.getModelStatus()
        if status == _STATUS.kInfeasible:
            _, found, ray = highs.getDualRay()
            if not (found and np.any(ray)):
                return None
            return Optimum(
                -np.inf, *self._multipliers(-np.array(ray) / np.abs(ray).max()), np.zeros(count)
            )
        if status != _STATUS.kOptimal:
            self._basis = None
            return None
        self._basis, self._basis_rows = highs.getBasis(), lp.num_row_
        solution = highs.getSolution()
        *values, depth = solution.col_value
        return Optimum(depth, *self._multipliers(-np.array(solution.row_dual)), np.array(values))

    def _multipliers(self, duals: Reals) -> tuple[Reals, Reals, Reals]:
        """The multipliers whose backward pass weighs each operation's lines by these duals."""
        program, relus = self._program, self._relus
        count = len(program.opcode)
        right, left = duals[count : count + 2 * len(relus)].reshape(2, -1)
        weights = duals[:count].copy()
        weights[relus] += right + left
        pressed = np.maximum(weights[relus], right + left) < -_NEGLIGIBLE
        blend = (right + left * program.bias[relus])[pressed] / (right + left)[pressed]
        slopes = self._slopes.copy()
        slopes[program.first[relus[pressed]]] = blend
        # What an operation's users do not pass down to it, its multiplier has to put there.
        own = weights - np.bincount(program.operand, slopes * weights[self._owner], count)
        own[~self._named | (program.opcode == INPUT) | (np.abs(own) <= _NEGLIGIBLE)] = 0
        hints = np.full(count, np.nan)
        hints[relus[pressed]] = blend
        return own, hints, weights
