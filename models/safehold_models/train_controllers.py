"""Trains the examples' controllers: `python -m safehold_models.train_controllers`.

Each learns to shrink an ellipse under the worst disturbance, from everywhere inside it, and to use
little torque. That ellipse only shapes the loss: `certify` finds a barrier of its own.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

_STEPS = 3000
_BATCH = 1024


@dataclass(frozen=True)
class Example:
    folder: str
    extent: tuple[float, float]  # of the ellipse, in angle and in rate
    correlation: float
    noise: tuple[float, float]
    torque_limit: float
    effort_weight: float
    successors: Callable[[Tensor, Tensor, Tensor], list[tuple[Tensor, Tensor]]]  # the extreme ones


def _pointing(angle: Tensor, rate: Tensor, torque: Tensor) -> list[tuple[Tensor, Tensor]]:
    gain = math.degrees(1e-3 / 40)
    changes = [k * gain * (torque + d) for k in (0.97, 1.03) for d in (-12, 12)]
    return [(angle + rate + a / 2 + e, rate + a) for a in changes for e in (-0.0047, 0.0047)]


def _pendulum(angle: Tensor, rate: Tensor, torque: Tensor) -> list[tuple[Tensor, Tensor]]:
    changes = [0.02 * (19.62 * torch.sin(angle) + 8 * (torque + d)) for d in (-0.1, 0.1)]
    return [(angle + 0.02 * (rate + a / 2), rate + a) for a in changes]


EXAMPLES = (
    Example("pointing", (0.085, 0.058), -0.55, (0.003, 0.0015), 30.0, 0.3, _pointing),
    Example("pendulum", (0.1, 0.4), -0.6, (0.001, 0.005), 0.8, 0.02, _pendulum),
)


def train(example: Example, seed: int = 0) -> nn.Sequential:
    """A network from the state to the torque, in the example's own units."""
    torch.manual_seed(seed)
    first, middle, last = nn.Linear(2, 8), nn.Linear(8, 8), nn.Linear(8, 1)
    network = nn.Sequential(first, nn.ReLU(), middle, nn.ReLU(), last)
    extent, r = torch.tensor(example.extent), example.correlation
    from_disc = torch.linalg.cholesky(torch.tensor([[1, r], [r, 1]])).T * extent
    to_disc = torch.linalg.inv(from_disc)
    optimiser = torch.optim.AdamW(network.parameters(), lr=0.02, weight_decay=1e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, _STEPS)
    for _ in range(_STEPS):
        radius = 1.15 * torch.rand(_BATCH, 1) ** 0.5
        state = radius * nn.functional.normalize(torch.randn(_BATCH, 2)) @ from_disc
        sensed = state + torch.tensor(example.noise) * torch.randn(_BATCH, 2).sign()
        wanted = network(sensed / extent)[:, 0]
        torque = wanted.clamp(-1, 1) * example.torque_limit
        after = [torch.stack(s, 1) for s in example.successors(state[:, 0], state[:, 1], torque)]
        worst = (torch.stack(after) @ to_disc).square().sum(2).amax(0)
        growth = (worst - 0.95 * radius[:, 0].clamp(min=0.9).square()).relu()
        loss = (worst + 10 * growth + example.effort_weight * wanted.square()).mean()
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        optimiser.step()
        schedule.step()
    with torch.no_grad():
        first.weight.div_(extent)
        last.weight.mul_(example.torque_limit)
        last.bias.mul_(example.torque_limit)
    return network.eval()


def main() -> None:
    torch.set_num_threads(1)
    for example in EXAMPLES:
        program = torch.onnx.export(
            train(example),
            (torch.zeros(1, 2),),
            input_names=["state"],
            output_names=["torque"],
            verbose=False,
        )
        if program is None:
            raise RuntimeError("torch exported nothing")
        # The exporter notes a stack trace at each node, with this machine's paths in it.
        for node in program.model.graph:
            node.metadata_props.clear()
        program.save(Path(__file__).parent / example.folder / "controller.onnx")


if __name__ == "__main__":
    main()
