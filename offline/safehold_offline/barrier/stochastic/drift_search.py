"""Finds a drift certificate: trains a logarithm, and cuts the states and the noise until the
checker's bound on its drift is nearly the sampled one.

The constant b is worked out by bounding. With four states that means cutting four states and four
noises at once, which is why no useful bound comes of it there.
"""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from safehold_offline.barrier.network import Layout
from safehold_offline.barrier.sampling import DEVIATIONS, to_states, to_z
from safehold_offline.barrier.stochastic.drift_training import FLOOR, DriftTrainer, Goal
from safehold_offline.barrier.stochastic.simulation import Simulator
from safehold_offline.barrier.task import Means
from safehold_offline.check.engine.halving import halved
from safehold_offline.check.stochastic.drift import drift_bounds
from safehold_offline.check.stochastic.expectation import Expectation, Expected
from safehold_offline.check.stochastic.noise_cells import MAX_CELLS, MAX_PARTITION
from safehold_offline.jobs import Deadline
from safehold_offline.model.certificates import LEAF, Counts, Drift, even_cuts
from safehold_offline.model.mission import Shape
from safehold_offline.model.obligation import Reals
from safehold_offline.model.verdict import Unknown
from safehold_offline.model.words import point_in_words
from safehold_offline.search.tree import GrowingTree

_log = logging.getLogger("safehold")

_ROUNDS = 16  # of training, before each try at a proof
_TRIES = 8
_FIRST_BUDGET = 1_000_000  # pairs of a box and a noise cell, in one generation
_MAX_BOXES = 2_000_000
_MAX_DEPTH = 150
_START_DEPTH = 12  # of the cuts of the initial set
_PROBES = 48
_WORTH_PROVING = 0.1  # below this lower bound, time is better spent on more training
_GRAIN = 2.0**-40  # constants are multiples of it, so that 1 - b is exact


def search_drift(
    simulator: Simulator, goal: Goal, shape: Shape, means: Means
) -> Iterator[Drift | Unknown]:
    """A certificate after each spell of training, or why there is none yet."""
    size = len(simulator.system.states)
    layout = {
        "quadratic": Layout((), with_quadratic=True, learning_rate=3e-2),
        "relu": Layout((32, 16), with_quadratic=False, learning_rate=5e-3),
    }.get(shape, Layout((32,), with_quadratic=goal.lower, learning_rate=1e-2))
    _log.info("  training a %s certificate for the %s rule", layout.describe(size), goal.rule)
    trainer = DriftTrainer(simulator, goal, layout, means.rng)
    for attempt in range(_TRIES):
        for share in np.geomspace(0.7**attempt, 0.05 * 0.7**attempt, _ROUNDS):
            if means.deadline.passed:
                return
            trainer.round(share)
        yield _Cutter(trainer, means.threads).cut(_FIRST_BUDGET * 2**attempt, means.deadline)


@dataclass(frozen=True, eq=False)
class _Generation:
    """Boxes that have all been cut alike."""

    lower: Reals
    upper: Reals
    partition: Counts  # one for them all

    def refined(self, choice: int) -> "_Generation":
        """Halve the boxes along a state's axis, or else the cells of a random input."""
        size = self.lower.shape[1]
        if choice < size:
            axes = np.full(len(self.lower), choice, np.uint8)
            return _Generation(*halved(self.lower, self.upper, axes), self.partition)
        partition = self.partition.copy()
        partition[choice - size] *= 2
        return replace(self, partition=partition)

    def __getitem__(self, which: np.typing.NDArray[np.intp | np.bool_]) -> "_Generation":
        return _Generation(self.lower[which], self.upper[which], self.partition)

    @property
    def cells(self) -> int:
        return math.prod(self.partition.tolist())

    @property
    def middles(self) -> Reals:
        return (self.lower + self.upper) / 2


class _Cutter:
    def __init__(self, trainer: DriftTrainer, threads: int) -> None:
        self.trainer, self.goal, self.rng, self.threads = (
            trainer,
            trainer.goal,
            trainer.rng,
            threads,
        )
        self.system, goal = trainer.simulator.system, self.goal
        uncut = even_cuts(1, 0), np.ones((1, len(trainer.simulator.noises) * goal.k), np.uint16)
        choices = *uncut, DEVIATIONS, even_cuts(trainer.size, _START_DEPTH)
        self.draft = Drift(goal.rule, goal.k, trainer.logarithm(), FLOOR, 1, 0, *choices, goal.core)
        self.expectation = Expectation(self.system, self._with(-0.5))
        self.sampled = trainer.sampled_demands(trainer.hard).max(initial=-1.0)
        self.worst = trainer.hard[:1]

    def cut(self, budget: int, deadline: Deadline) -> Drift | Unknown:
        lower, upper = self.draft.logarithm.frame.covering(self.system.domain).outer()
        boxes = _Generation(lower[None], upper[None], self.draft.partitions[0])
        tree, nodes, b = GrowingTree(), np.zeros(1, np.int32), -1.0
        closed = []  # leaves, and their partition
        while True:
            demands = self._demands(self._expected(boxes))
            self._sample(boxes, demands)
            target = self._target()
            is_open = demands > target
            b = max(b, demands[~is_open].max(initial=-1.0))
            closed.append((nodes[~is_open], boxes.partition))
            boxes, nodes, demands = boxes[is_open], nodes[is_open], demands[is_open]
            too_many = len(nodes) * boxes.cells > budget or len(nodes) > _MAX_BOXES
            if not len(nodes) or too_many or tree.depth[nodes[0]] >= _MAX_DEPTH:
                break
            if deadline.passed or self._hopeless():
                break
            if (choice := self._choose(boxes, target)) < len(lower):
                nodes = tree.split(nodes, choice, boxes.middles[:, choice])
            boxes = boxes.refined(choice)
        if len(nodes):
            self.trainer.learn_from(boxes.middles[np.argsort(-demands)[:1024]])
            b = demands.max()
            if not self._hopeless():
                self.worst = boxes.middles[demands.argmax(), None]
        if self._useless(b):
            return self._failure()
        cuts = np.full(tree.nodes, LEAF, np.uint8)
        cuts[tree.tree.parent[: tree.splits]] = tree.tree.value[: tree.splits]
        partitions = np.tile(boxes.partition, (tree.nodes, 1))
        for leaves, partition in closed:
            partitions[leaves] = partition
        return replace(self._with(b), cuts=cuts, partitions=partitions[cuts == LEAF])

    def _with(self, b: float) -> Drift:
        b = math.ceil(max(b, 0.0 if self.goal.lower else -0.5) / _GRAIN) * _GRAIN
        return replace(self.draft, a=1 - b if self.goal.tied else 1.0, b=b)

    def _useless(self, b: float) -> bool:
        if b >= 1 or (b > 0 and self.goal.steady) or (b > -_GRAIN and not self.goal.lower):
            return True
        bounds = drift_bounds(self.system, self._with(b), self.system.horizon)
        return bounds.lower < _WORTH_PROVING and bounds.least_upper == 1

    def _hopeless(self) -> bool:
        return self._useless(self.sampled)

    def _target(self) -> float:
        if self.goal.steady:
            return 0.0
        if self.goal.lower:
            return float(1.25 * max(self.sampled, 0) + 0.003 / self.trainer.horizon)
        return float(0.7 * max(self.sampled, -0.5))

    def _failure(self) -> Unknown:
        state = to_states(self.trainer.frame, self.worst[:1]).ravel()
        where = point_in_words(self.system.states, state)
        problem = "fails" if self._hopeless() else "is undecided"
        return Unknown(f"the {self.goal.rule} rule's condition {problem} near {where}")

    def _expected(self, boxes: _Generation) -> Expected:
        partitions = np.tile(boxes.partition, (len(boxes.lower), 1))
        return self.expectation.over(boxes.lower, boxes.upper, partitions, self.threads)

    def _demands(self, expected: Expected) -> Reals:
        """The least b that each box allows."""
        demands = expected.excess(1.0)
        if self.goal.tied:
            low, high = np.full(len(demands), -0.5), np.ones(len(demands))
            for _ in range(36):
                middle = (low + high) / 2
                holds = expected.excess(1 - middle) <= middle - 1e-8
                low, high = np.where(holds, low, middle), np.where(holds, middle, high)
            demands = high
        return np.where(expected.exempt | expected.saturated, -1.0, demands)

    def _sample(self, boxes: _Generation, demands: Reals) -> None:
        """No cutting can bring b below what a state really needs."""
        chosen = np.concatenate(
            (np.argsort(-demands)[:16], self.rng.integers(len(demands), size=16))
        )
        middles = boxes[chosen].middles
        sampled = self.trainer.sampled_demands(middles)
        if sampled.max() > self.sampled:
            self.sampled, self.worst = sampled.max(), middles[sampled.argmax(), None]
            self.trainer.hard = np.concatenate((self.trainer.hard, self.worst.repeat(8, axis=0)))

    def _choose(self, boxes: _Generation, target: float) -> int:
        """What to halve next: whatever helps a few of the boxes most, if anything clearly does."""
        some = boxes[self.rng.permutation(len(boxes.lower))[:_PROBES]]
        size, free = some.lower.shape[1], self.expectation.random.free
        can_cut = ~free & (2 * some.partition <= MAX_PARTITION) & (2 * some.cells <= MAX_CELLS)
        choices = [*range(size), *(size + np.flatnonzero(can_cut)).tolist()]

        def shortfall(boxes: _Generation) -> float:
            expected = self._expected(boxes)
            over = (expected.excess(1 - target if self.goal.tied else 1.0) - target).clip(min=0)
            over = np.where(expected.exempt | expected.saturated, 0, over / expected.greatest)
            return float(np.sqrt(over).mean())

        gains = shortfall(some) / (np.array([shortfall(some.refined(c)) for c in choices]) + 1e-12)
        motions = self._motions(some)[choices]
        # Gains are blind to an input whose cells are still far too wide for halving to show.
        scores = np.log(gains + 1e-12) + 0.05 * np.log(motions + 1e-12)
        return int(choices[scores.argmax()])

    def _motions(self, boxes: _Generation) -> Reals:
        """How far a box's width, or a cell of each input, moves a successor in the frame."""
        simulator, frame = self.trainer.simulator, self.trainer.frame
        states = to_states(frame, boxes.middles)
        count = len(simulator.noises)
        quantiles = np.tile(self.rng.random((1, 1, len(states), count)), (count, 2, 1, 1))
        quantiles[range(count), :, :, range(count)] = [[0.001], [0.999]]
        ends = to_z(frame, simulator.advance(states, quantiles))
        moves = np.nan_to_num(np.linalg.norm(ends[:, 1] - ends[:, 0], axis=-1)).mean(axis=1)
        by_cell = np.tile(moves, self.goal.k) / boxes.partition
        return np.concatenate((boxes.upper[0] - boxes.lower[0], by_cell))
