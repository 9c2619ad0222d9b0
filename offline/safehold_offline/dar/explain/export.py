"""Circuits and answers in the formats of other model checkers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from safehold_offline.dar.engine.states import Invariant
from safehold_offline.dar.explain.witness_circuit import witness_circuit
from safehold_offline.model.aiger import to_aiger
from safehold_offline.model.circuit_builder import CircuitBuilder
from safehold_offline.model.circuits import Design, Field, Trace
from safehold_runtime.circuit import Circuit, Latch


def design_as_aiger(design: Design, binary: bool) -> bytes:
    """With its names, and one bad signal for each property."""
    circuit = _with_every_property(design)
    symbols = [*_symbols("i", design.legend.inputs), *_symbols("l", design.legend.state)]
    symbols += [f"b{index} {claim.name}" for index, claim in enumerate(design.properties)]
    return to_aiger(circuit, binary, symbols)


def certificate(design: Design, invariants: Sequence[Invariant], binary: bool) -> bytes:
    """Certifaiger's witness circuit: each bad signal also rises where an invariant fails."""
    circuits, depth = [one.circuit() for one in invariants], max(one.depth for one in invariants)
    return to_aiger(witness_circuit(_with_every_property(design), circuits, depth), binary)


def for_certifaiger(design: Design, index: int, answer: Invariant | Trace) -> dict[str, bytes]:
    """By file name. Its scripts look only at a model's first property, so each gets a model."""
    alone, name = replace(design, properties=(design.properties[index],)), f"property-{index}"
    files = {f"{name}.aig": design_as_aiger(alone, binary=True)}
    if isinstance(answer, Trace):
        return files | {f"{name}.witness.aiw": witness(0, answer)}
    return files | {f"{name}.witness.aig": certificate(alone, [answer], binary=True)}


def witness(index: int, trace: Trace) -> bytes:
    """A failing run of that property, as AIGER 1.9 spells it."""
    vectors = ("".join("01"[bit] for bit in vector) for vector in (trace.start, *trace.inputs))
    return "\n".join(["1", f"b{index}", *vectors, ".\n"]).encode()


def status_witness(index: int, proved: bool, kind: str = "b") -> bytes:
    return f"{0 if proved else 2}\n{kind}{index}\n.\n".encode()


def _with_every_property(design: Design) -> Circuit:
    circuit, gates = design.circuit, CircuitBuilder()
    inputs, state = gates.fresh(circuit.inputs), gates.fresh(len(circuit.latches))
    ours = gates.copy(circuit, inputs, state)
    copies, bad = {id(circuit): ours}, []
    for claim in design.properties:
        if id(claim.circuit) not in copies:
            copies[id(claim.circuit)] = gates.copy(claim.circuit, inputs, state)
        bad.append(copies[id(claim.circuit)][claim.bad])
    latches = {
        literal: Latch(ours[latch.next], latch.reset)
        for literal, latch in zip(state, circuit.latches, strict=True)
    }
    constraints = [ours[literal] for literal in circuit.constraints]
    return gates.finish(inputs, latches, bad=bad, constraints=constraints)


def _symbols(letter: str, fields: Sequence[Field]) -> Iterator[str]:
    for field in fields:
        for place, bit in enumerate(field.bits):
            yield f"{letter}{bit} {field.name}" + (f"[{place}]" if len(field.bits) > 1 else "")
