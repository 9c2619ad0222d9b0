"""Trains the logarithm of a drift certificate, on sampled successors and on counterexamples."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from scipy.stats import qmc
from torch import Tensor

from safehold_offline.barrier.network import Adam, Layout, Network, seed_torch, tensor
from safehold_offline.barrier.sampling import sample, some_of, to_states, to_z
from safehold_offline.barrier.stochastic.simulation import Simulator
from safehold_offline.check.stochastic.drift_rules import RULES
from safehold_offline.model.barrier import Barrier, Frame
from safehold_offline.model.certificates import Invariant
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.model.obligation import Flags, Reals

FLOOR = -4.0
_POOL = 1536
_BATCH = 192
_STEPS_A_ROUND = 40
_GUIDES = 64


@dataclass(frozen=True, eq=False)
class Goal:
    rule: str
    k: int = 1
    core: Invariant | None = None
    guided: bool = True  # toward simulated shares, which has not been seen to tighten a bound

    @property
    def lower(self) -> bool:
        return RULES[self.rule].side == "lower"

    @property
    def steady(self) -> bool:
        """b has to be 0."""
        return RULES[self.rule].takes_core

    @property
    def tied(self) -> bool:
        """a is 1 - b. For the other rules it is 1."""
        return self.rule in ("exponential-lower", "discounted-upper", "k-step-upper")

    @property
    def floored(self) -> bool:
        return not self.lower and not self.tied


@dataclass(frozen=True, eq=False)
class _Samples:
    z: Tensor
    after: Tensor  # by state, draw and choice of the worst-case inputs
    fixed: Tensor  # U there where failure or the core fixes it, and NaN elsewhere

    def __getitem__(self, which: Tensor | slice) -> "_Samples":
        return _Samples(self.z[which], self.after[which], self.fixed[which])


class DriftTrainer:
    def __init__(self, simulator: Simulator, goal: Goal, layout: Layout, rng: Generator) -> None:
        seed_torch(rng)
        self.simulator, self.goal, self.rng = simulator, goal, rng
        self.size = len(simulator.system.states)
        self.horizon = (simulator.system.horizon or 10**4) // goal.k
        self.draws = 64 if len(simulator.noises) * goal.k <= 2 else 256
        self.caution = 0.02  # the share of U that the checker may lose in a step
        runs = simulator.runs(simulator.starts(256, rng), min(simulator.steps, 200), rng)
        self.visited = np.concatenate([states[alive] for states, alive in runs])
        self.frame = _whitening(self.visited, simulator)
        self.starts = tensor(to_z(self.frame, simulator.starts(2**self.size + 32, rng)))
        guides = np.concatenate(
            (simulator.starts(_GUIDES // 2, rng), self._some(self.visited, _GUIDES // 2))
        )
        self.guides = tensor(to_z(self.frame, guides))
        self.safe_shares = (
            tensor(simulator.safe_shares(guides, 64, rng)[-1]) if goal.guided else None
        )
        self.network = Network(self.size, layout)
        self.optimiser = Adam(self.network, 1e-2, max_norm=10.0)
        self.hard = np.empty((0, self.size))
        self._start_as_bowl()
        self.rate = layout.learning_rate

    def logarithm(self) -> Barrier:
        return self.network.export(self.frame)

    def round(self, share: float) -> None:
        """Draw new states, keep the hardest, and train on those at this share of the full rate."""
        self.optimiser.rate = self.rate * share
        pool = self._sampled(self._candidates())
        if not len(pool.z):
            return
        for step in range(_STEPS_A_ROUND):
            if step % 10 == 0:
                order = self._shortfalls(pool).argsort(descending=True)
            ranks = torch.rand(_BATCH) ** 3 * len(order)
            self.optimiser.descend(self._loss(pool[order[ranks.long()]]))
        self.hard = pool.z[self._shortfalls(pool).argsort(descending=True)[: _POOL // 6]].numpy()

    def learn_from(self, z: Reals) -> None:
        """Take up states at which the checker's bound was too high."""
        self.hard = np.concatenate((self.hard, self._some(z, _POOL // 6)))

    def sampled_demands(self, z: Reals) -> Reals:
        """The least b that the condition allows at each state, by sampling."""
        wanted = self._needs_condition(z)
        demands = np.full(len(z), -np.inf)
        if wanted.any():
            with torch.no_grad():
                now, later = self._means(self._sampled(z[wanted], 4 * self.draws))
            demand = (later - now) / (1 - now).clamp(min=0.02) if self.goal.tied else later - now
            demands[wanted] = torch.where((now < 1) | self.goal.floored, demand, -np.inf).numpy()
        return demands

    def _loss(self, samples: _Samples) -> Tensor:
        """The bound that the samples would give, with a hinge on the rule's condition."""
        goal, start = self.goal, self.network(self.starts).max()
        shortfall = self._shortfall(samples)
        b = torch.zeros(())
        if goal.floored:
            b = 0.01 * (shortfall / 0.01).logsumexp(0)
            loss = 10 * b + 10 * start.clamp(FLOOR, 0).exp() / self.horizon
        elif goal.steady:
            loss = start.clamp(min=-8) + 100 * shortfall.relu().mean()
        elif goal.lower:
            b = torch.linalg.vector_norm(shortfall.relu().double() + 1e-9, 6).float()
            loss = (start.clamp(max=0).exp() + self.horizon * b + 1e-4).log() + start.relu()
        else:
            loss = start.exp().clamp(max=1) + start.relu() + 30 * shortfall.relu().mean()
        if self.safe_shares is not None:
            claimed = self._u(self.network(self.guides))
            if goal.lower:
                loss = loss + (self.safe_shares - 1 + claimed + self.horizon * b).relu().mean()
            else:
                weight = 0.1 if goal.floored else 1
                loss = loss + (claimed - self.safe_shares).relu().mean() * weight
        return loss

    def _shortfall(self, samples: _Samples) -> Tensor:
        """By how much each state misses the condition, with room for the checker's error."""
        goal, (now, later) = self.goal, self._means(samples)
        if goal.steady:
            return (later + 1e-12).log() - self.network(samples.z) + self.caution
        if goal.floored:
            return later * (1 + self.caution) - now
        # Past the clip the condition is void, and it fades out there so as to leave a gradient.
        unclipped = self.network(samples.z).clamp(max=3)
        if goal.lower:
            return later * (1 + self.caution) - unclipped.exp()
        # As a ratio, or else U could sink to 0 everywhere and miss by no more than the discount.
        discount, room = min(0.2, 3 / min(self.horizon, 1500)), self.caution * now * (1.2 - now)
        return ((later + room.detach() + discount) / (1 + discount)).log() - unclipped

    def _shortfalls(self, pool: _Samples) -> Tensor:
        with torch.no_grad():
            parts = range(0, len(pool.z), 128)
            return torch.cat([self._shortfall(pool[start : start + 128]) for start in parts])

    def _means(self, samples: _Samples) -> tuple[Tensor, Tensor]:
        """U, and its mean k steps later."""
        later = torch.where(
            samples.fixed.isnan(), self._u(self.network(samples.after)), samples.fixed
        )
        return self._u(self.network(samples.z)), later.amax(dim=2).mean(dim=1)

    def _u(self, logarithm: Tensor) -> Tensor:
        return logarithm.clamp(FLOOR if self.goal.floored else -60, 0).exp()

    def _candidates(self) -> Reals:
        rng, count = self.rng, _POOL
        visited = to_z(self.frame, self._some(self.visited, 2 * count))
        scale = rng.uniform(0, 1, (2 * count, 1))
        z = np.concatenate(
            (
                visited + rng.normal(size=visited.shape) * scale,
                to_z(self.frame, sample(self.simulator.system.domain, 4 * count, rng)),
            )
        )
        z = np.concatenate((z, self._onto_levels(self._some(z, 2 * count))))
        z = z[self._needs_condition(z)]
        if not self.goal.floored:
            z = z[self.network.values(z) < 0.3 + rng.exponential(0.1, len(z))]
        hard = np.tile(self.hard, (3, 1))
        hard = hard + rng.normal(size=hard.shape) * 0.5 ** rng.uniform(2, 8, (len(hard), 1))
        hard = hard[self._needs_condition(hard)]
        return np.concatenate((hard, self._some(z, max(count - len(hard), count // 2))))

    def _onto_levels(self, z: Reals) -> Reals:
        """Points on the way from visited states to these, where U is neither tiny nor clipped."""
        near = to_z(self.frame, self._some(self.visited, len(z)))
        wanted = -self.rng.exponential(1.5, len(z))
        for _ in range(8):
            middle = (near + z) / 2
            past = (self.network.values(middle) > wanted) == self.goal.lower
            past |= self.simulator.danger(to_states(self.frame, middle)) > 0
            near, z = np.where(past[:, None], near, middle), np.where(past[:, None], middle, z)
        return near

    def _needs_condition(self, z: Reals) -> Flags:
        states = to_states(self.frame, z)
        return np.asarray((self.simulator.danger(states) <= 0) & ~self._in_core(states))

    def _in_core(self, states: Reals) -> Flags:
        if not self.goal.core:
            return np.zeros(states.shape[:-1], np.bool_)
        return np.asarray(evaluate_ideal(self.goal.core.barrier.graph, states)[..., 0] < 0.95)

    def _sampled(self, z: Reals, draws: int = 0) -> _Samples:
        simulator, k, rng = self.simulator, self.goal.k, self.rng
        inputs, free = len(simulator.noises), simulator.free
        draws = 1 if free.all() else draws or self.draws
        choices = 2 ** min(3, int(free.sum()) * k)
        even = qmc.Sobol(max(1, inputs * k), seed=rng).random(draws)[:, : inputs * k]
        quantiles = np.tile(even.reshape(1, draws, 1, k, inputs), (len(z), 1, choices, 1, 1))
        bits = np.arange(choices)[:, None] >> np.arange(k * free.sum()) % 3 & 1
        flips = rng.integers(2, size=(len(z), 1, 1, k, free.sum()))
        quantiles[..., free] = bits.reshape(choices, k, -1) ^ flips
        states = to_states(self.frame, z)[:, None, None]
        failed = np.zeros(quantiles.shape[:3], np.bool_)
        for step in range(k):
            states = simulator.advance(states, quantiles[..., step, :])
            failed |= simulator.danger(states) > 0
        fixed = np.where(failed, float(self.goal.lower), np.where(self._in_core(states), 0, np.nan))
        after = np.nan_to_num(to_z(self.frame, states)).clip(-1e3, 1e3)
        return _Samples(tensor(z), tensor(after), tensor(fixed))

    def _start_as_bowl(self) -> None:
        """Fit a bowl that reaches 0 about where runs fail; for an upper bound, a dome, or
        if it is discounted, the share of runs that survive."""
        domain = to_z(self.frame, sample(self.simulator.system.domain, 2048, self.rng)) * 1.01
        failed = domain[self.simulator.danger(to_states(self.frame, domain)) > 0]
        edge = min(2.0, np.linalg.norm(failed, axis=1).min(initial=2.0))
        z = tensor(np.concatenate((domain, self.rng.normal(size=domain.shape) * edge * 0.6)))
        radius = z.norm(dim=1) / max(edge, 0.1)
        target = 6 * (radius.square() - 1) if self.goal.lower else -0.3 - radius.clamp(max=2)
        if self.goal.tied and not self.goal.lower:
            z = z[torch.as_tensor(self._needs_condition(z.numpy()))][::2]
            starts = to_states(self.frame, z.double().numpy()).repeat(8, axis=0)
            *_, (_, alive) = self.simulator.runs(starts, min(self.simulator.steps, 200), self.rng)
            target = tensor(np.log(0.2 + alive.reshape(-1, 8).mean(axis=1)))
        if self.network.stretch and self.goal.lower:
            self.network.start_as_ball(self.rng)
            with torch.no_grad():
                self.network.stretch.weight.mul_(6**0.5 / max(edge, 0.1))
                self.network.layers[-1].bias.fill_(-6)
            return
        for _ in range(300):
            pick = torch.randint(len(z), (256,))
            self.optimiser.descend((self.network(z[pick]) - target[pick].clamp(max=4)).abs().mean())

    def _some(self, rows: Reals, count: int) -> Reals:
        return some_of(rows, count, self.rng)


def _whitening(states: Reals, simulator: Simulator) -> Frame:
    """Coordinates in which runs mostly stay within a distance of 1."""
    least = np.ptp(simulator.system.domain.inner(), axis=0) / 200
    spread = np.atleast_2d(np.cov(states.T)) + np.diag(least**2)
    return Frame(3 * np.linalg.cholesky(spread), states.mean(axis=0))
