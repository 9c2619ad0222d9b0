"""Trains the cubesat example's policy with Stable-Baselines3, which the `retrain` extra installs.

Run as `python -m safehold_models.train_policy`. The reward is for pointing well with smooth
commands. Nothing here knows of a barrier, a guard or a hard limit.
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

FOLDER = Path(__file__).parent / "cubesat"
COLUMNS = "ex,ey,ez,wx,wy,wz,s1,s2,s3,s4,ux,uy,uz,ax,ay,az"

_PERIOD_S, _SUBSTEPS, _EPISODE = 0.2, 2, 100
_INERTIA, _WHEEL_INERTIA = np.array([0.12, 0.10, 0.07]), 2e-5
_AXES = np.array([[1, 0, 1], [0, 1, 1], [-1, 0, 1], [0, -1, 1]]) * [0.8165, 0.8165, 0.5774]
_ALLOCATION = np.linalg.pinv(_AXES)
_TORQUE_MNM, _FEED_FORWARD, _VISCOUS = 0.6, 1e-4, 2e-4
_NOISE, _LOST = 0.005, 2.0  # in deg and deg/s


class Fleet(Batch):
    """Many simulated CubeSats near their set-points, stepped together."""

    def __init__(self, count: int, seed: int) -> None:
        super().__init__(count, Box(-np.inf, np.inf, (13,)), Box(-1, 1, (3,)))
        self._random = np.random.default_rng(seed)
        self._angles, self._rates, self._inertia, self._outside = np.zeros((4, count, 3))
        self._pending, self._wanted = np.zeros((2, count, 3))
        self._speeds, self._dry = np.zeros((2, count, 4))
        self._age = np.zeros(count, int)

    def reset(self) -> Array:
        self._restart(np.arange(self.num_envs))
        self._age[:] = self._random.integers(_EPISODE, size=self.num_envs)
        return self._observe()

    def step_async(self, actions: Array) -> None:
        self._wanted = _TORQUE_MNM * actions.astype(np.float64)

    def step_wait(self) -> Step:
        self._move(_FEED_FORWARD * self._speeds - self._pending @ _ALLOCATION)
        jerk, self._pending = self._wanted - self._pending, self._wanted
        cost = (self._angles / 0.15) ** 2 + (self._rates / 0.4) ** 2 + (jerk / 0.6) ** 2
        rewards = 1 / np.sqrt(1 + cost.sum(axis=1))
        self._age += 1
        lost = np.abs(np.hstack((self._angles, self._rates))).max(axis=1) > _LOST
        over, seen = lost | (self._age >= _EPISODE), self._observe()
        notes: list[dict[str, Any]] = [{} for _ in over]
        for n in np.flatnonzero(over):
            notes[n] = {"terminal_observation": seen[n], "TimeLimit.truncated": not lost[n]}
        self._restart(np.flatnonzero(over))
        return self._observe(), rewards, over, notes

    def _move(self, motors_mNm: Array) -> None:
        step_s = _PERIOD_S / _SUBSTEPS
        for _ in range(_SUBSTEPS):
            friction = self._dry * np.tanh(self._speeds) + _VISCOUS * self._speeds
            net, rates = (motors_mNm - friction) / 1000, np.radians(self._rates)
            momentum = self._inertia * rates + _WHEEL_INERTIA * self._speeds @ _AXES
            torque = self._outside / 1000 - net @ _AXES - np.cross(rates, momentum)
            change = step_s * np.degrees(torque / self._inertia)
            self._angles += step_s * (self._rates + change / 2)
            self._rates += change
            self._speeds += step_s * net / _WHEEL_INERTIA

    def _restart(self, which: NDArray[np.intp]) -> None:
        def draw(low: float, high: float, width: int) -> Array:
            return self._random.uniform(low, high, (len(which), width))

        self._angles[which], self._rates[which] = draw(-0.4, 0.4, 3), draw(-0.4, 0.4, 3)
        self._inertia[which] = _INERTIA * draw(0.95, 1.05, 3)
        self._outside[which], self._dry[which] = draw(-0.03, 0.03, 3), draw(0.03, 0.06, 4)
        self._speeds[which] = draw(-280, 280, 1) + draw(-120, 120, 4)
        self._pending[which], self._age[which] = draw(-0.3, 0.3, 3), 0

    def _observe(self) -> Array:
        states = np.hstack((self._angles, self._rates))
        sensed = states + self._random.uniform(-_NOISE, _NOISE, states.shape)
        return np.hstack((sensed, self._speeds, self._pending))


def train(steps: int, seed: int) -> PPO:
    """The default policy: two layers of 64 tanh units."""
    model = PPO(
        "MlpPolicy",
        VecNormalize(Fleet(256, seed), gamma=0.95),
        learning_rate=lambda remaining: 2e-3 * remaining,
        n_steps=32,
        batch_size=1024,
        n_epochs=6,
        gamma=0.95,
        gae_lambda=0.9,
        policy_kwargs={"log_std_init": -1.0},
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
@click.option("--steps", type=click.IntRange(min=1), default=2_000_000, show_default=True)
@click.option("--seed", type=click.IntRange(min=0), default=0)
def main(out: Path, steps: int, seed: int) -> None:
    """Replace policy.onnx, pairs.csv and the normalisation that ends mission.toml."""
    if not (out / "mission.toml").is_file():
        raise click.UsageError(f"{out} has no mission.toml. Run `safehold init --example cubesat`.")
    torch.set_num_threads(1)
    save(train(steps, seed), Fleet(10, seed + 1), COLUMNS, out)


if __name__ == "__main__":
    main()
