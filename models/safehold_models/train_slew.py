"""Trains the slew example's policy with Stable-Baselines3, which the `retrain` extra installs.

Run as `python -m safehold_models.train_slew`. The reward is for closing on the target, at no more
than a cruising rate, and for staying there. Nothing here knows of the Sun or of a guard.
"""

from pathlib import Path
from typing import Any

import click
import numpy as np
import torch
from gymnasium.spaces import Box
from numpy.typing import NDArray
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

from safehold_models.stable_baselines import Array, Batch, Step, save

FOLDER = Path(__file__).parent / "slew"
COLUMNS = "ex,ey,ez,nx,ny,nz,wx,wy,wz,ax,ay,az"

_PERIOD_S, _EPISODE = 0.2, 150  # a command acts half a period late
_INERTIA = np.array([[0.52, -0.02, 0.01], [-0.02, 0.48, 0.015], [0.01, 0.015, 0.27]])
_TORQUE = np.array([10, 10, 6]) / 1000
_NEAR_GAIN = 15  # of the observation that tells the last few degrees apart
# Just under the rate that the guard allows a policy, so that it seldom has to step in.
_CRUISE = np.radians(2.5)
_ATTITUDE_NOISE, _RATE_NOISE = np.radians([0.015, 0.004])


class Fleet(Batch):
    """Many simulated imagers, far from their targets or near, stepped together."""

    def __init__(self, count: int, seed: int) -> None:
        super().__init__(count, Box(-np.inf, np.inf, (9,)), Box(-1, 1, (3,)))
        self._random = np.random.default_rng(seed)
        self._errors, self._heavier = np.zeros((count, 4)), np.ones((count, 1))
        self._rates, self._momenta, self._pending, self._wanted = np.zeros((4, count, 3))
        self._age = np.zeros(count, int)

    def reset(self) -> Array:
        self._restart(np.arange(self.num_envs))
        self._age[:] = self._random.integers(_EPISODE, size=self.num_envs)
        return self._observe()

    def step_async(self, actions: Array) -> None:
        self._wanted = actions.astype(np.float64)

    def step_wait(self) -> Step:
        before = self._angles()
        for action in (self._pending, self._wanted):
            self._move(_TORQUE * action, _PERIOD_S / 2)
        self._pending, angles = self._wanted, self._angles()
        progress = np.minimum((before - angles) / (_CRUISE * _PERIOD_S), 1)
        speed = np.linalg.norm(self._rates, axis=1) / _CRUISE
        there = 1.5 / np.sqrt(1 + (angles / np.radians(0.4)) ** 2 + (speed / 0.15) ** 2)
        effort = 0.1 * (self._wanted**2).sum(axis=1)
        rewards = progress + there - 4 * np.clip(speed - 1, 0, 1) - effort
        self._age += 1
        over, seen = (self._age >= _EPISODE) | (speed > 3), self._observe()
        notes: list[dict[str, Any]] = [{} for _ in over]
        for n in np.flatnonzero(over):
            notes[n] = {"terminal_observation": seen[n], "TimeLimit.truncated": True}
        self._restart(np.flatnonzero(over))
        return self._observe(), rewards, over, notes

    def _angles(self) -> Array:
        return np.asarray(2 * np.arccos(np.minimum(self._errors[:, 0], 1)))

    def _move(self, torque: Array, step_s: float) -> None:
        gyroscopic = np.cross(self._rates, self._momenta)
        change = step_s * (torque - gyroscopic) @ np.linalg.inv(_INERTIA) / self._heavier
        half_turn = step_s / 2 * (self._rates + change / 2)
        w, vector = self._errors[:, :1], self._errors[:, 1:]
        along = (vector * half_turn).sum(axis=1, keepdims=True)
        errors = np.hstack((w - along, vector + w * half_turn + np.cross(vector, half_turn)))
        self._errors = errors / np.copysign(np.linalg.norm(errors, axis=1), errors[:, 0])[:, None]
        self._rates += change
        self._momenta -= step_s * gyroscopic

    def _restart(self, which: NDArray[np.intp]) -> None:
        def draw(low: float, high: float) -> Array:
            return self._random.uniform(low, high, (len(which), 1))

        def direction() -> Array:
            vectors = self._random.standard_normal((len(which), 3))
            return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))

        halves = np.pi / 2 * draw(0, 1) ** 2
        self._errors[which] = np.hstack((np.cos(halves), np.sin(halves) * direction()))
        self._rates[which] = _CRUISE * draw(0, 1.1) * direction()
        self._momenta[which] = draw(0, 0.03) * direction()
        self._heavier[which], self._pending[which], self._age[which] = draw(0.92, 1.08), 0, 0

    def _observe(self) -> Array:
        noise = self._random.uniform(-1, 1, (2, self.num_envs, 3))
        errors = self._errors[:, 1:] + _ATTITUDE_NOISE / 2 * noise[0]
        rates = self._rates + _RATE_NOISE * noise[1]
        return np.hstack((errors, np.tanh(_NEAR_GAIN * errors), rates))


def train(steps: int, seed: int) -> PPO:
    """Two layers of 32 tanh units."""
    model = PPO(
        "MlpPolicy",
        VecNormalize(Fleet(512, seed), gamma=0.95),
        learning_rate=lambda remaining: 2e-3 * remaining,
        n_steps=32,
        batch_size=2048,
        n_epochs=6,
        gamma=0.95,
        gae_lambda=0.9,
        policy_kwargs={"log_std_init": -1.0, "net_arch": {"pi": [32, 32], "vf": [64, 64]}},
        seed=seed,
    )
    return model.learn(steps)


@click.command()
@click.option(
    "--out",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=FOLDER,
    help="A copy of the example.",
)
@click.option("--steps", type=click.IntRange(min=1), default=8_000_000, show_default=True)
@click.option("--seed", type=click.IntRange(min=0), default=0)
def main(out: Path, steps: int, seed: int) -> None:
    """Replace policy.onnx, pairs.csv and the normalisation that ends mission.toml."""
    if not (out / "mission.toml").is_file():
        raise click.UsageError(f"{out} has no mission.toml. Run `safehold init --example slew`.")
    torch.set_num_threads(1)
    save(train(steps, seed), Fleet(10, seed + 1), COLUMNS, out)


if __name__ == "__main__":
    main()
