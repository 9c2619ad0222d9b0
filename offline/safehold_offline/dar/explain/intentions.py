"""What the author of a mode file must have meant to be possible, as properties to break."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from safehold_offline.model.circuits import Design, Property
from safehold_offline.read.mode_compiler import Compiler, ModeDesign
from safehold_offline.read.mode_expressions import Expression
from safehold_offline.read.syntax import one_line
from safehold_runtime.circuit import TRUE


@dataclass(frozen=True)
class Probe:
    """Something that the author of a mode file must have meant to be possible."""

    kind: Literal["mode", "transition", "premise"]
    subject: str  # the mode's name, the transition's number, or the property's name
    happens: Property  # broken by just the runs in which it happens; its meaning is the warning


def probes_of(design: Design) -> tuple[Probe, ...]:
    if not isinstance(design, ModeDesign):
        return ()
    return _Prober(design.file, design.legend.inputs, design.path).probes()


class _Prober(Compiler):
    def probes(self) -> tuple[Probe, ...]:
        self.design()
        file, scope, taken, constraints = self.file, self.scope, self.taken, self.constraints
        wanted: list[tuple[Literal["mode", "transition", "premise"], str, int, str]] = []
        for mode in file.modes:
            entered = self._read(f"'{mode}' in (mode, next(mode))", scope, "modes").condition()
            wanted.append(("mode", mode, entered, f"mode {mode} is unreachable"))
        for number, (transition, fires) in enumerate(zip(file.transitions, taken, strict=True), 1):
            warning = f"transition {number}, to {transition.to}, is never taken"
            wanted.append(("transition", str(number), fires, warning))
        for name, one in file.properties.items():
            asks = _Premises(one.when or str(one.always), scope, self.gates, self.path, name)
            for text, applies in [(one.when, asks.condition())] if one.when else asks.premises():
                warning = f"in {name}, what follows from {one_line(text)!r} holds vacuously"
                wanted.append(("premise", name, applies, f"{warning}, as that never applies"))
        latches = {literal: self.latches[literal] for literal in self.latch_bits}
        events = [literal for _, _, literal, _ in wanted]
        circuit = self.gates.finish(self.input_bits, latches, bad=events, constraints=constraints)
        return tuple(
            Probe(kind, subject, Property(f"{kind} {subject}", circuit, literal, warning))
            for (kind, subject, _, warning), literal in zip(wanted, circuit.bad, strict=True)
        )


class _Premises(Expression):
    def premises(self) -> list[tuple[str, int]]:
        """The text of each premise in this condition, and the literal that says it applies."""
        return list(self._premises(self._root, TRUE))

    def _premises(self, node: ast.expr, context: int) -> Iterator[tuple[str, int]]:
        match node:
            case ast.BoolOp(ast.And(), operands):
                for operand in operands:
                    yield from self._premises(operand, context)
            case ast.Call(ast.Name("implies"), [premise, *conclusions]) | ast.BoolOp(
                ast.Or(), [ast.UnaryOp(ast.Not(), premise), *conclusions]
            ):
                applies = self._gates.both(context, self._condition(premise))
                yield ast.unparse(premise), applies
                for conclusion in conclusions:
                    yield from self._premises(conclusion, applies)
            case ast.BoolOp(
                ast.Or(), [ast.Compare(left, [ast.NotEq() | ast.NotIn() as unlike], right), *rest]
            ):
                like = ast.Eq() if isinstance(unlike, ast.NotEq) else ast.In()
                denied = ast.UnaryOp(ast.Not(), ast.Compare(left, [like], right))
                yield from self._premises(ast.BoolOp(ast.Or(), [denied, *rest]), context)
