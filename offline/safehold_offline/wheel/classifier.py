"""Trains one small ReLU network on histograms."""

import numpy as np
import torch
from numpy.typing import NDArray

from safehold_offline.model.builder import Builder, Value
from safehold_runtime.friction import BINS
from safehold_runtime.functions import Floats
from safehold_runtime.graph import Graph, Op
from safehold_runtime.wheel import CLASSES

_HIDDEN = 10
_STEPS = 1500
_BATCH = 256
_ABSENT_SHARE = 0.4  # of each batch, which makes false alarms dearer than misses
_SMOOTHING_BINS = 1.5
_INPUT_GAIN = 10.0
_PRUNE_BELOW = 1e-3  # solvers mistake a neuron with tiny weights for a constant


def train_network(histograms: Floats, classes: NDArray[np.int64], seed: int) -> Graph:
    random = np.random.default_rng(seed)
    # Neighbouring bins mean nearly the same, so the weights are learned as a smooth curve.
    bins = np.arange(BINS)
    kernel = np.exp(-0.5 * ((bins[:, None] - bins) / _SMOOTHING_BINS) ** 2)
    smooth = torch.tensor(_INPUT_GAIN * kernel / kernel.sum(axis=1, keepdims=True)).float()
    centre = torch.from_numpy(histograms.mean(axis=0))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        first, second = torch.nn.Linear(BINS, _HIDDEN), torch.nn.Linear(_HIDDEN, CLASSES)
    network = torch.nn.Sequential(first, torch.nn.ReLU(), second)
    optimiser = torch.optim.AdamW(network.parameters(), lr=0.03, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, _STEPS)
    shares = np.where(classes == 0, _ABSENT_SHARE, (1 - _ABSENT_SHARE) / (CLASSES - 1))
    chances = shares / np.bincount(classes)[classes]
    for rows in random.choice(len(classes), (_STEPS, _BATCH), p=chances / chances.sum()):
        inputs = torch.from_numpy(_varied(histograms[rows], classes[rows], random))
        scores = network((inputs - centre) @ smooth)
        loss = torch.nn.functional.cross_entropy(scores, torch.from_numpy(classes[rows]))
        optimiser.zero_grad()
        torch.autograd.backward(loss)
        optimiser.step()
        schedule.step()
    builder, weights = Builder(BINS), first.weight @ smooth.T
    sums = _dense(builder.input, weights, first.bias - weights @ centre)
    hidden = builder.apply(Op.RELU, sums, exact=False)
    return builder.finish(_dense(hidden, second.weight, second.bias))


def _varied(histograms: Floats, classes: NDArray[np.int64], random: np.random.Generator) -> Floats:
    """Teaches what the examples may not show: fewer jumps than a healthy wheel's are no anomaly."""
    thinned = (classes == 0) & (random.random(len(classes)) < 0.1)
    factors = np.where(thinned, np.maximum(0, random.uniform(-0.3, 1, len(classes))), 1)
    return (histograms * factors[:, None]).astype(np.float32)


def _dense(x: Value, weights: torch.Tensor, bias: torch.Tensor) -> Value:
    pruned = (torch.where(one.abs() < _PRUNE_BELOW, 0, one).detach() for one in (weights, bias))
    return x.builder.dense(x, *(one.numpy() for one in pruned), exact=False)
