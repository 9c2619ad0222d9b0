"""A network, and the scores that its Softmax or ArgMax tail starts from."""

from dataclasses import dataclass

from safehold_runtime.graph import Graph


@dataclass(frozen=True, eq=False)
class Network:
    """`graph` is `body`, then a softmax if `softmax`, and then an arg max if `arg_max`."""

    graph: Graph
    body: Graph
    softmax: bool = False
    arg_max: bool = False
