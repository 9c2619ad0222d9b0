"""What the scripts that train with Stable-Baselines3 share: its interfaces, and the export."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnv

Array = NDArray[np.float64]
Step = tuple[Array, Array, NDArray[np.bool_], list[dict[str, Any]]]

_NORMALISE = "[policy.normalise]\n"  # the mission's last table


class Batch(VecEnv):
    """Environments that are rows of arrays. These methods are for those that are objects."""

    render_mode = None

    def get_attr(self, attr_name: str, indices: object = None) -> list[Any]:
        return [getattr(self, attr_name)] * self.num_envs

    def set_attr(self, attr_name: str, value: object, indices: object = None) -> None:
        setattr(self, attr_name, value)

    def env_method(self, method_name: str, *arguments: object, **named: object) -> list[Any]:
        raise AttributeError(method_name)

    def env_is_wrapped(self, wrapper_class: type, indices: object = None) -> list[bool]:
        return [False] * self.num_envs

    def close(self) -> None:
        pass


class Deterministic(torch.nn.Module):
    """What the library's guide to exporting wraps a policy in: actions, values, log-probability."""

    def __init__(self, policy: torch.nn.Module) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, observation: torch.Tensor) -> Any:
        return self.policy(observation, deterministic=True)


def save(model: PPO, fleet: Batch, columns: str, out: Path) -> None:
    """Replaces policy.onnx, pairs.csv and the normalisation that ends mission.toml."""
    export(model, out / "policy.onnx")
    record(model, fleet, columns, out / "pairs.csv")
    state_normalisation(model, out / "mission.toml")


def export(model: PPO, path: Path) -> None:
    wrapped, example = (
        Deterministic(model.policy).eval(),
        torch.zeros(1, *model.observation_space.shape),
    )
    torch.onnx.export(
        wrapped, (example,), path, opset_version=17, input_names=["input"], dynamo=False
    )
    onnx.checker.check_model(path)


def record(model: PPO, fleet: Batch, columns: str, path: Path) -> None:
    """Raw observations, and what the library itself makes of them."""
    scaler, rows = model.get_vec_normalize_env(), []
    seen = fleet.reset()
    for _ in range(20):
        actions, _ = model.predict(scaler.normalize_obs(seen), deterministic=True)
        rows.append(np.hstack((seen, actions)))
        seen = fleet.step(actions)[0]
    np.savetxt(path, np.vstack(rows), "%.5g", ",", header=columns, comments="")


def state_normalisation(model: PPO, mission: Path) -> None:
    scaler = model.get_vec_normalize_env()
    lists = {"mean": scaler.obs_rms.mean, "variance": scaler.obs_rms.var}
    lines = [f"{key} = [{', '.join(f'{x:.6g}' for x in row)}]" for key, row in lists.items()]
    lines += [f"epsilon = {scaler.epsilon:g}", f"clip = {scaler.clip_obs:g}", ""]
    kept = mission.read_text(encoding="utf-8").partition(_NORMALISE)[0]
    mission.write_text(kept + _NORMALISE + "\n".join(lines), encoding="utf-8")
