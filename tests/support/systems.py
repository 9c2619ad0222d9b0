"""Small system files, and certificates written out by hand."""

import numpy as np

from safehold_offline.barrier.stochastic.cascade import run_cascade
from safehold_offline.barrier.stochastic.request import Request
from safehold_offline.jobs import Deadline
from safehold_offline.model.barrier import Barrier, Frame
from safehold_offline.model.builder import Builder
from safehold_offline.model.certificates import Drift, even_cuts
from safehold_offline.read.sources import Source
from safehold_offline.read.system_claim import read_system
from safehold_runtime.graph import Op


def one_state(after, *, domain=(-2, 2), initial=(0, 0), noise="", claim=""):
    return (
        f"format = 1\nstate.x = {list(domain)}\ninitial.x = {list(initial)}\nnext.x = '{after}'\n"
        f"[disturbance]\n{noise}\n[claim]\n{claim}\n"
    )


# Held near 0, by a noise that has no bound.
LEAKY = one_state("0.5 * x + r", noise="r.normal = 0.45", claim="horizon = 20\nprobability = 0.6")
# Pulled to 0 from within 1, and pushed away from further out.
WELL = "x + 0.4 * x * (x**2 - 1) + r"
NEAR_THE_RIM, PAST_THE_RIM = (
    one_state(WELL, initial=(x, x), noise="r.uniform = 0.15", claim="probability = 0.5")
    for x in (0.8, 1.05)
)
DRIFTING = one_state(
    "x + 0.2 + r", initial=(1, 1), noise="r.uniform = 0.3", claim="horizon = 200\nprobability = 0.9"
)


def written(folder, text):
    (folder / "system.toml").write_text(text)
    return folder / "system.toml"


def system_of(folder, text):
    return read_system(Source.at(written(folder, text)))


def search(system, **request):
    return run_cascade(system, Request(**request), Deadline.after(600), seed=0)


def through(xs, values):
    """A ReLU network of one state that joins these points, and is level beyond them."""
    slopes = np.diff(values) / np.diff(xs)
    builder = Builder(1)
    ramps = builder.dense(builder.input, np.ones((len(xs), 1)), -np.array(xs, float), exact=False)
    ramps = builder.apply(Op.RELU, ramps, exact=False)
    changes = np.diff(slopes, prepend=0, append=0)
    graph = builder.finish(builder.dense(ramps, changes[None], [values[0]], exact=False))
    return Barrier(graph, Frame(np.eye(1), np.zeros(1)))


def drift(rule, logarithm, a, b, *, k=1, inputs=1, cells=1024, depth=8, core=None):
    """With the domain cut evenly."""
    partitions = np.full((2**depth, k * inputs), cells, np.uint16)
    choices = even_cuts(1, depth), partitions, 6, even_cuts(1, 12)
    return Drift(rule, k, logarithm, -4.0, a, b, *choices, core)
