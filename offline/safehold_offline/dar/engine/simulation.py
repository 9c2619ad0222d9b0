"""Many random runs of a circuit side by side, one in each bit of a number."""

import random
from collections.abc import Sequence
from typing import Self

from safehold_runtime.circuit import Circuit

_RUNS_A_GROUP = 20
_MOST_BITS = 1 << 29  # of all variables together


class Runs:
    def __init__(self, count: int = 256) -> None:
        self.count, self.all = count, (1 << count) - 1

    @classmethod
    def fitting(cls, circuit: Circuit, wanted: int) -> Self:
        """Fewer than wanted, if the circuit's values would take much memory."""
        return cls(min(wanted, _MOST_BITS // circuit.variables))

    def draw(self, chance: random.Random, count: int) -> list[int]:
        return [chance.getrandbits(self.count) for _ in range(count)]

    def changing(self, step: int) -> int:
        """The runs whose inputs change in this step: some in every step, some in every second, ...

        Inputs that are held for long are what fills a persistence counter.
        """
        groups = (step & -step).bit_length()
        return self.all & (1 << _RUNS_A_GROUP * groups) - 1

    def at_reset(self, chance: random.Random, circuit: Circuit) -> list[int]:
        resets = (latch.reset for latch in circuit.latches)
        return [chance.getrandbits(self.count) if one is None else self.all * one for one in resets]

    def settle(self, circuit: Circuit, state: Sequence[int], inputs: Sequence[int]) -> list[int]:
        """For every literal, the runs in which it is true."""
        every = self.all
        values = [0, every]
        for value in (*inputs, *state):
            values += (value, value ^ every)
        for left, right in circuit.gates:
            value = values[left] & values[right]
            values += (value, value ^ every)
        return values

    def step(
        self, circuit: Circuit, state: Sequence[int], values: Sequence[int]
    ) -> tuple[int, list[int]]:
        """The runs that kept the constraints, and the next state. The others stay as they were."""
        allowed = self.all
        for literal in circuit.constraints:
            allowed &= values[literal]
        pairs = zip(circuit.latches, state, strict=True)
        return allowed, [now ^ (now ^ values[latch.next]) & allowed for latch, now in pairs]
