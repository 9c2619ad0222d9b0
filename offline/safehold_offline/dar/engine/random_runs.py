"""Looks for a failure by simulation, which reaches depths that an unrolling cannot.

Uniform inputs seldom fill a queue or keep a reset low. So in each run most inputs lean to one value
(swarm testing, after Groce and others).
"""

import random
from collections.abc import Generator, Iterator
from itertools import count, islice

from safehold_offline.dar.engine.sat import Meter
from safehold_offline.dar.engine.simulation import Runs
from safehold_offline.dar.engine.system import System
from safehold_offline.model.circuits import Trace
from safehold_runtime.circuit import Circuit

_RUNS = 2048
_SHORTEST, _LONGEST = 64, 4096  # steps from reset
_SIGNAL_COST, _INPUT_COST = 2, 30

_Step = tuple[list[int], list[int], int, int]  # state, inputs, the runs that step, those that fail


def simulate(system: System, meter: Meter, seed: int) -> Generator[Trace | None, None, None]:
    """Ends once it has yielded a failing run, which is seldom a shortest one."""
    circuit, seeds = system.circuit, random.Random(seed)
    for attempt in count(1):
        # Each length gets the same share of the work.
        length, own = min(_LONGEST, _SHORTEST * (attempt & -attempt)), seeds.getrandbits(64)
        for taken, (*_, failed) in enumerate(islice(_steps(circuit, own), length), 1):
            meter.work += _SIGNAL_COST * circuit.variables + _INPUT_COST * circuit.inputs
            if failed:
                # To draw the inputs again takes less memory than to keep them.
                yield _trace(system, islice(_steps(circuit, own), taken), failed & -failed)
                return
            yield None


def _steps(circuit: Circuit, seed: int) -> Iterator[_Step]:
    chance, runs = random.Random(seed), Runs.fitting(circuit, _RUNS)

    def rarely(halvings: int) -> int:
        chosen = runs.all
        for _ in range(halvings):
            chosen &= chance.getrandbits(runs.count)
        return chosen

    state = runs.at_reset(chance, circuit)
    habits = [(rarely(1), rarely(2)) for _ in range(circuit.inputs)]
    while True:
        inputs = [usual ^ rarely(1) & (uniform | rarely(3)) for usual, uniform in habits]
        allowed, after = runs.step(circuit, state, runs.settle(circuit, state, inputs))
        yield state, inputs, allowed, after[-1]
        state = after


def _trace(system: System, steps: Iterator[_Step], run: int) -> Trace:
    start: list[bool] = []
    given = []
    for state, inputs, allowed, _ in steps:
        start = start or [bool(value & run) for value in state]
        if allowed & run:
            given.append([bool(value & run) for value in inputs])
    return system.trace(start, given)
