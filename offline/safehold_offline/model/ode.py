"""A plant that is given as a differential equation."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from safehold_offline.model.box import as_float
from safehold_offline.model.builder import Value
from safehold_runtime.graph import Graph

Method = Literal["euler", "rk4", "exact"]


@dataclass(frozen=True, eq=False)
class Integrated(Graph):
    """One period of an ODE. If the method is `exact`, the nodes are RK4's, and only come near."""

    derivative: Graph  # with the same inputs
    method: Method
    period: Fraction
    substeps: int


def stepped(rate: Callable[[Value], Value], state: Value, method: Method, h: Fraction) -> Value:
    k1 = rate(state)
    if method == "euler":
        return state + k1 * as_float(h)
    k2 = rate(state + k1 * as_float(h / 2))
    k3 = rate(state + k2 * as_float(h / 2))
    k4 = rate(state + k3 * as_float(h))
    return state + (k1 + (k2 + k3) * 2.0 + k4) * as_float(h / 6)
