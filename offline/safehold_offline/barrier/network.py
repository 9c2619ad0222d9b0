"""The networks that certificates are trained as, and their export as graphs."""

from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.optim.adam import adam

from safehold_offline.barrier.sampling import directions
from safehold_offline.model.barrier import Barrier, Frame
from safehold_offline.model.builder import Builder
from safehold_offline.model.obligation import Reals
from safehold_runtime.graph import Op

_ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0}
_ADAM |= {"amsgrad": False, "maximize": False, "foreach": False}


@dataclass(frozen=True)
class Layout:
    hidden: tuple[int, ...]
    with_quadratic: bool
    learning_rate: float

    def describe(self, size: int) -> str:
        layers = f"ReLU ({'-'.join(map(str, (size, *self.hidden, 1)))})"
        if not self.with_quadratic:
            return layers
        return f"quadratic plus {layers}" if self.hidden else "quadratic"


class Network(nn.Module):
    """A function of z, a frame's coordinates."""

    def __init__(self, size: int, layout: Layout) -> None:
        super().__init__()
        widths = (size, *layout.hidden, 1)
        self.layers = [nn.Linear(a, b) for a, b in pairwise(widths)]
        # `layers` stays a plain list, since a ModuleList forgets the type of its items.
        self.registered = nn.ModuleList(self.layers)
        self.stretch = nn.Linear(size, size) if layout.with_quadratic else None

    if TYPE_CHECKING:

        def __call__(self, z: Tensor) -> Tensor: ...

    def forward(self, z: Tensor) -> Tensor:
        x: Tensor = self.layers[0](z)
        for layer in self.layers[1:]:
            x = layer(x.relu())
        if self.stretch:
            x = x + self.stretch(z).square().sum(-1, keepdim=True)
        return x[..., 0]

    @torch.no_grad()
    def start_as_ball(self, rng: Generator) -> None:
        """Make the level set the unit sphere, or as nearly as ReLUs can."""
        first, last = self.layers[0], self.layers[-1]
        count, size = first.weight.shape
        if self.stretch:
            self.stretch.weight.copy_(torch.eye(size))
            self.stretch.bias.zero_()
            last.weight.zero_()
            last.bias.zero_()
        elif len(self.layers) == 2:
            # A sum of ramps in evenly spread directions is nearly a cone. Each ramp's fold lies on
            # a line of its own, which doubles the corners of the level set.
            ramp = np.arange(count)
            turns = ramp * 2 * np.pi / count + np.pi / count * (ramp * 2 >= count)
            even = np.column_stack((np.cos(turns), np.sin(turns)))
            first.weight.copy_(tensor(even if size == 2 else directions(count, size, rng)))
            first.bias.zero_()
            ramps = first(tensor(directions(64 * count, size, rng))).relu()
            fitted = np.linalg.lstsq(ramps.numpy(), np.ones(len(ramps)), rcond=1e-3)[0]
            last.weight.copy_(tensor(fitted[None]))
            last.bias.zero_()

    def values(self, z: Reals) -> Reals:
        with torch.no_grad():
            values: Reals = self(tensor(z)).double().numpy()
        return values

    def export(self, frame: Frame) -> Barrier:
        inverse = np.linalg.inv(frame.axes)
        builder = Builder(len(inverse))

        def on_states(layer: nn.Linear) -> tuple[Reals, Reals]:
            weight, bias = _parameters(layer)
            return weight @ inverse, bias - weight @ inverse @ frame.centre

        first, *rest = self.layers
        x = builder.dense(builder.input, *on_states(first), exact=False)
        for layer in rest:
            x = builder.apply(Op.RELU, x, exact=False)
            x = builder.dense(x, *_parameters(layer), exact=False)
        if self.stretch:
            z = builder.dense(builder.input, *on_states(self.stretch), exact=False)
            terms = builder.join([x, builder.apply(Op.MUL, z, z, exact=False)])
            x = builder.dense(terms, np.ones(len(terms)), exact=False)
        return Barrier(builder.finish(x), frame)


class Adam:
    """`torch.optim.Adam` gives the same results, but takes seconds to load torch's compiler."""

    def __init__(self, network: Network, rate: float, max_norm: float | None = None) -> None:
        self.parameters: list[Tensor] = [*network.parameters()]
        self.rate, self.max_norm = rate, max_norm
        self.moments = [[torch.zeros_like(one) for one in self.parameters] for _ in range(2)]
        self.counts = [torch.zeros(()) for _ in self.parameters]

    def descend(self, loss: Tensor) -> None:
        torch.autograd.backward(loss)
        if self.max_norm:
            nn.utils.clip_grad_norm_(self.parameters, self.max_norm)
        state: Any = [one.grad for one in self.parameters], *self.moments, [], self.counts
        with torch.no_grad():
            adam(self.parameters, *state, lr=self.rate, **_ADAM)
        for one in self.parameters:
            one.grad = None


def seed_torch(rng: Generator) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(int(rng.integers(2**31)))


def tensor(array: Reals) -> Tensor:
    return torch.as_tensor(array, dtype=torch.float32)


def _parameters(layer: nn.Linear) -> tuple[Reals, Reals]:
    return layer.weight.detach().double().numpy(), layer.bias.detach().double().numpy()
