"""Many random runs of a circuit side by side, one in each bit of a number."""

import random
from collections.abc import Sequence

from safehold_runtime.circuit import Circuit

_RUNS = 256
_RUNS_A_GROUP = 20
ALL_RUNS = (1 << _RUNS) - 1


def random_bits(chance: random.Random, count: int) -> list[int]:
    return [chance.getrandbits(_RUNS) for _ in range(count)]


def changing_runs(step: int) -> int:
    """The runs whose inputs change in this step: some in every step, some in every second, ...

    Inputs that are held for long are what fills a persistence counter.
    """
    groups = (step & -step).bit_length()
    return ALL_RUNS & (1 << _RUNS_A_GROUP * groups) - 1


def at_reset(chance: random.Random, circuit: Circuit) -> list[int]:
    resets = (latch.reset for latch in circuit.latches)
    return [chance.getrandbits(_RUNS) if reset is None else ALL_RUNS * reset for reset in resets]


def settle(circuit: Circuit, state: Sequence[int], inputs: Sequence[int]) -> list[int]:
    """For every literal, the runs in which it is true."""
    values = [0, ALL_RUNS]
    for value in (*inputs, *state):
        values += (value, value ^ ALL_RUNS)
    for left, right in circuit.gates:
        value = values[left] & values[right]
        values += (value, value ^ ALL_RUNS)
    return values
