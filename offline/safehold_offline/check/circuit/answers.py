"""Checks a model checker's answers as it holds them: an invariant, or a failing run."""

from typing import Protocol, TypeVar

from safehold_offline.check.circuit.invariant import check_invariant
from safehold_offline.model.circuits import Property, Trace
from safehold_offline.model.verdict import Mismatched, NotShown, Proved
from safehold_runtime.circuit import Circuit


class _Inductive(Protocol):
    @property
    def depth(self) -> int: ...

    def circuit(self) -> Circuit: ...


Found = TypeVar("Found", bound=_Inductive)


def check_found(claim: Property, found: Found) -> Proved[Found]:
    """The invariant is as a model checker holds it."""
    check_invariant(claim, found.circuit(), found.depth)
    return Proved(found)


def replay(claim: Property, trace: Trace) -> list[tuple[bool, ...]]:
    """The state before each step and after the last, if this run breaks the property."""
    circuit = claim.circuit
    lengths = {len(inputs) for inputs in trace.inputs}
    if len(trace.start) != len(circuit.latches) or lengths != {circuit.inputs}:
        raise Mismatched("the run does not fit the circuit")
    for latch, value in zip(circuit.latches, trace.start, strict=True):
        if latch.reset not in (None, value):
            raise NotShown("the run does not start in a reset state")
    states = [trace.start]
    for step, inputs in enumerate(trace.inputs):
        signal = circuit.settle(states[-1], inputs)
        if not all(signal[literal] for literal in circuit.constraints):
            raise NotShown(f"the run breaks a constraint in step {step}")
        states.append(tuple(signal[latch.next] for latch in circuit.latches))
    if not signal[claim.bad]:
        raise NotShown(f"the run does not end in a violation of {claim.name}")
    return states
