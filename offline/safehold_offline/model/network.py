"""A network, and the scores that its Softmax or ArgMax tail starts from."""

from dataclasses import dataclass

from safehold_runtime.graph import Graph, Node


@dataclass(frozen=True, eq=False)
class Mean(Node):
    """A quotient that the file has as a mean. onnxruntime may take it for a normalisation's."""


@dataclass(frozen=True, eq=False)
class Bilinear(Node):
    """The terms of a product of two computed matrices. onnxruntime may move scalings across it."""


@dataclass(frozen=True, eq=False)
class Network:
    """`graph` is `body`, then a softmax if `softmax`, and then an arg max if `arg_max`."""

    graph: Graph
    body: Graph
    softmax: bool = False
    arg_max: bool = False
