"""Compiles a mode file to one circuit, in the order in which a step happens."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from safehold_offline.model import circuit_numbers as numbers
from safehold_offline.model.circuit_builder import CircuitBuilder, negate
from safehold_offline.model.circuit_numbers import Number
from safehold_offline.model.circuits import Design, Field, Legend, Property
from safehold_offline.read.mode_expressions import MAX_GATES, Choice, Expression, Scope, Value
from safehold_offline.read.mode_file import ModeFile, Requirement
from safehold_offline.read.syntax import one_line, suggest
from safehold_runtime.circuit import FALSE, TRUE, Latch
from safehold_runtime.errors import InputError

Values = Sequence[bool | int | str]  # FLAG, a range, or names
FLAG = (False, True)


def width_of(values: Values) -> int:
    return (len(values) - 1).bit_length()


@dataclass(frozen=True, kw_only=True)
class ModeDesign(Design):
    file: ModeFile
    path: Path

    is_mode_file = True


class Compiler:
    def __init__(self, file: ModeFile, inputs: Sequence[Field], path: Path) -> None:
        self.file, self.inputs, self.path = file, tuple(inputs), path
        self.gates = CircuitBuilder()
        self.input_bits = self.gates.fresh(sum(len(field.bits) for field in inputs))
        self.latch_bits: list[int] = []
        self.latches: dict[int, Latch] = {}
        self.fields: dict[str, Field] = {}  # all that latches hold

    def design(self) -> ModeDesign:
        file = self.file
        self._require_distinct_names()
        sensed, idle = {}, {}
        for field in self.inputs:
            sensed[field.name] = self._sense(field, [self.input_bits[bit] for bit in field.bits])
            idle[field.name] = self._constant(field.values, field.values[0], field.name)
        initial = self._declare_variables()
        variables = {name: self._stored(name) for name in initial}
        for name in file.outputs:
            self._declare(name, FLAG)
        outputs = {name: self._stored(name) for name in file.outputs}
        before = self._with_lets(sensed | variables) | outputs

        self.taken = self._taken(Scope(before, {}))
        after = self._step(before, self.taken)
        after |= self._outputs(sensed | after)
        initial |= self._outputs(idle | initial)
        for name, value in after.items():
            self._store(name, value, initial[name])

        scope = self.scope = Scope(before, after)
        constraints = self.constraints = [
            self._read(text, scope, f"assumptions.{name}").condition()
            for name, text in file.assumptions.items()
        ]
        bad = [self._violation(name, one, scope) for name, one in file.properties.items()]
        latches = {literal: self.latches[literal] for literal in self.latch_bits}
        circuit = self.gates.finish(self.input_bits, latches, bad=bad, constraints=constraints)
        properties = tuple(
            Property(name, circuit, literal, _meaning(one))
            for (name, one), literal in zip(file.properties.items(), circuit.bad, strict=True)
        )
        legend = Legend(self.inputs, tuple(self.fields.values()))
        assumed = tuple(f"{name}: {one_line(text)}" for name, text in file.assumptions.items())
        return ModeDesign(circuit, legend, properties, assumed, file=file, path=self.path)

    def _require_distinct_names(self) -> None:
        file = self.file
        taken = {"mode": "the mode"}
        for table, names in (
            ("inputs", [field.name for field in self.inputs]),
            ("flags", file.flags),
            ("counters", file.counters),
            ("enums", file.enums),
            ("let", file.let),
            ("outputs", file.outputs),
        ):
            for name in names:
                if name in taken:
                    problem = f"this name is already used for {taken[name]}"
                    raise InputError(self.path, problem, "Rename it.", f"{table}.{name}")
                taken[name] = f"one of the {table}"

    def _declare_variables(self) -> dict[str, Value]:
        """Their initial values."""
        file = self.file
        wanted: list[tuple[str, Values, bool | int | str, str]] = [
            ("mode", file.modes, file.initial or file.modes[0], "initial")
        ]
        wanted += [(name, FLAG, one.initial, "") for name, one in file.flags.items()]
        wanted += [(n, range(one.max + 1), one.initial, "") for n, one in file.counters.items()]
        wanted += [
            (name, one.values, one.initial or one.values[0], f"enums.{name}.initial")
            for name, one in file.enums.items()
        ]
        for name, values, *_ in wanted:
            self._declare(name, values)
        return {name: self._constant(values, one, place) for name, values, one, place in wanted}

    def _step(self, before: Mapping[str, Value], taken: list[int]) -> dict[str, Value]:
        """The mode, flags, counters and enums after the step."""
        file, gates = self.file, self.gates
        scope = Scope(before, {})
        mode = before["mode"]
        for number, (transition, fires) in enumerate(zip(file.transitions, taken, strict=True), 1):
            target = self._constant(file.modes, transition.to, f"transitions[{number}].to")
            mode = self._select(fires, target, mode)
        after = {"mode": mode} | self._own_rules(Scope(before, {"mode": mode}))
        for number, (transition, fires) in enumerate(zip(file.transitions, taken, strict=True), 1):
            for name, text in transition.assign.items():
                place = f"transitions[{number}].assign.{name}"
                if name == "mode" or name not in after:
                    remedy = suggest(name, list(after)[1:])
                    raise InputError(self.path, "this is no flag, counter or enum", remedy, place)
                value = self._read(text, scope, place).like(before[name])
                if isinstance(value, Number):
                    value = numbers.saturate(gates, value, file.counters[name].max)
                after[name] = self._select(fires, value, after[name])
        return after

    def _taken(self, scope: Scope) -> list[int]:
        """For each transition, whether it is the first that can be taken."""
        gates, modes = self.gates, self.file.modes
        mode = self._choice(modes, self._bits("mode"))
        taken, free = [], TRUE
        for number, transition in enumerate(self.file.transitions, 1):
            place = f"transitions[{number}]"
            can = self._read(transition.when, scope, f"{place}.when").condition()
            if transition.sources:
                for source in transition.sources:
                    self._constant(modes, source, f"{place}.from")
                can = gates.both(can, gates.any(mode[source] for source in transition.sources))
            taken.append(gates.both(free, can))
            free = gates.both(free, negate(can))
        return taken

    def _own_rules(self, scope: Scope) -> dict[str, Value]:
        file, gates = self.file, self.gates
        after: dict[str, Value] = {}
        for name, flag in file.flags.items():
            raised = self._read(flag.set, scope, f"flags.{name}.set").condition()
            clear = self._read(flag.clear, scope, f"flags.{name}.clear").condition()
            after[name] = gates.either(raised, gates.both(self._bits(name)[0], negate(clear)))
        for name, counter in file.counters.items():
            up = self._read(counter.up, scope, f"counters.{name}.up").condition()
            down = self._read(counter.down, scope, f"counters.{name}.down").condition()
            clear = self._read(counter.clear, scope, f"counters.{name}.clear").condition()
            after[name] = self._count(name, up, down, clear)
        for name, enum in file.enums.items():
            after[name] = scope.names[name]
            if enum.next is not None:
                after[name] = self._read(enum.next, scope, f"enums.{name}.next").like(after[name])
        return after

    def _count(self, name: str, up: int, down: int, clear: int) -> Number:
        gates, now = self.gates, Number.unsigned(self._bits(name))
        top = Number.constant(len(self.fields[name].values) - 1)
        rises = gates.all([up, negate(down), numbers.less(gates, now, top)])
        falls = gates.all([down, negate(up), gates.any(now.bits)])
        moved = numbers.add(gates, now, Number((falls,)), carry=rises)  # one bit alone is -1 or 0
        return numbers.select(gates, clear, Number.constant(0), moved)

    def _outputs(self, names: Mapping[str, Value]) -> dict[str, Value]:
        known = self._with_lets(names)
        for name, text in self.file.outputs.items():
            known[name] = self._read(text, Scope(known, {}), f"outputs.{name}").condition()
        return {name: known[name] for name in self.file.outputs}

    def _with_lets(self, names: Mapping[str, Value]) -> dict[str, Value]:
        known = dict(names)
        for name, text in self.file.let.items():
            known[name] = self._read(text, Scope(known, {}), f"let.{name}").value()
        return known

    def _violation(self, name: str, wanted: Requirement, scope: Scope) -> int:
        gates, place = self.gates, f"properties.{name}"
        if wanted.when is None or wanted.then is None or wanted.within is None:
            return negate(self._read(str(wanted.always), scope, place).condition())
        asked = self._read(wanted.when, scope, f"{place}.when").condition()
        answered = self._read(wanted.then, scope, f"{place}.then").condition()
        # One answer serves every open request, so only the oldest needs timing.
        timer = f"waited({name})"
        self._declare(timer, range(wanted.within + 1))
        waited = Number.unsigned(self._bits(timer))
        waiting = gates.both(gates.any([asked, *waited.bits]), negate(answered))
        self._store(timer, self._count(timer, TRUE, FALSE, negate(waiting)), Number.constant(0))
        in_time = numbers.less(gates, waited, Number.constant(wanted.within))
        return gates.both(waiting, negate(in_time))

    def _read(self, text: str, scope: Scope, place: str) -> Expression:
        self._require_room()
        return Expression(text, scope, self.gates, self.path, place)

    def _require_room(self) -> None:
        if len(self.gates.operands) > MAX_GATES:
            raise InputError(self.path, f"needs over {MAX_GATES:,} gates", "Simplify it.")

    def _declare(self, name: str, values: Values) -> None:
        first = len(self.latch_bits)
        self.latch_bits += self.gates.fresh(width_of(values))
        self.fields[name] = Field(name, range(first, len(self.latch_bits)), values)

    def _bits(self, name: str) -> list[int]:
        return [self.latch_bits[bit] for bit in self.fields[name].bits]

    def _stored(self, name: str) -> Value:
        return self._decode(self.fields[name], self._bits(name))

    def _store(self, name: str, value: Value, initial: Value) -> None:
        codes = self._encode(name, value), self._encode(name, initial)
        for literal, following, reset in zip(self._bits(name), *codes, strict=True):
            self.latches[literal] = Latch(following, reset == TRUE)

    def _sense(self, field: Field, bits: Sequence[int]) -> Value:
        """An input. A code past the last value stands for the first."""
        self._require_room()
        if not isinstance(field.values, range):
            return self._decode(field, bits)
        code, zero = Number.unsigned(bits), Number.constant(0)
        legal = numbers.less(self.gates, code, Number.constant(len(field.values)))
        code = numbers.select(self.gates, legal, code, zero)
        return numbers.add(self.gates, code, Number.constant(field.values.start))

    def _decode(self, field: Field, bits: Sequence[int]) -> Value:
        self._require_room()
        if isinstance(field.values, range):
            return Number.unsigned(bits)
        return bits[0] if field.values == FLAG else self._choice(field.values, bits)

    def _choice(self, values: Values, bits: Sequence[int]) -> Choice:
        others = {
            str(value): numbers.equal(self.gates, Number.unsigned(bits), Number.constant(code))
            for code, value in enumerate(values[1:], 1)
        }
        return {str(values[0]): negate(self.gates.any(others.values()))} | others

    def _encode(self, name: str, value: Value) -> Sequence[int]:
        field = self.fields[name]
        if isinstance(value, dict):
            codes = list(enumerate(map(str, field.values)))
            return [
                self.gates.any(value[word] for code, word in codes if code >> place & 1)
                for place in range(len(field.bits))
            ]
        return value.in_width(len(field.bits)) if isinstance(value, Number) else [value]

    def _constant(self, values: Values, value: bool | int | str, place: str) -> Value:
        if isinstance(value, bool):
            return TRUE if value else FALSE
        if isinstance(value, int):
            return Number.constant(value)
        words = list(map(str, values))
        if value not in words:
            raise InputError(self.path, f"{value!r} is not listed", suggest(value, words), place)
        return {word: TRUE if word == value else FALSE for word in words}

    def _select(self, condition: int, then: Value, otherwise: Value) -> Value:
        gates = self.gates
        self._require_room()
        match then, otherwise:
            case dict(one), dict(other):
                return {word: gates.choose(condition, one[word], other[word]) for word in other}
            case Number() as one_number, Number() as other_number:
                return numbers.select(gates, condition, one_number, other_number)
            case int(literal), int(other_literal):
                return gates.choose(condition, literal, other_literal)
        raise TypeError("the two values are of different types")


def _meaning(wanted: Requirement) -> str:
    text = wanted.always or f"when {wanted.when}, then {wanted.then} within {wanted.within} steps"
    return one_line(text)
