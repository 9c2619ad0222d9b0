"""The expressions of a mode file, a subset of Python, as gates. They are parsed, never run."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from safehold_offline.model import circuit_numbers as numbers
from safehold_offline.model.circuit_builder import CircuitBuilder, negate
from safehold_offline.model.circuit_numbers import Number
from safehold_offline.read.mode_file import MAX_NUMBER
from safehold_offline.read.syntax import one_line, parse_expression, shortened, suggest
from safehold_runtime.circuit import FALSE, TRUE
from safehold_runtime.errors import InputError
from safehold_runtime.signals import BOARD_SIGNALS, WHEEL_SIGNALS

MAX_CHARACTERS = 10_000
MAX_NESTING = 50
MAX_GATES = 200_000
_SYNTAX = "Use and, or, not, implies(a, b), == != < <= > >=, in (...), + - and `a if c else b`."

Choice = dict[str, int]  # an enum: for each of its values, the literal that says it has that value
Value = int | Number | Choice  # a bare literal is true or false


@dataclass(frozen=True)
class Scope:
    names: Mapping[str, Value]
    after: Mapping[str, Value]  # what `next(name)` can read


class Expression:
    def __init__(
        self, text: str, scope: Scope, gates: CircuitBuilder, path: Path, place: str
    ) -> None:
        self._scope, self._gates, self._path, self._place = scope, gates, path, place
        # `a < b < c` reads b twice, which nesting would otherwise make exponential.
        self._values: dict[ast.expr, Value] = {}
        self._root = parse_expression(
            one_line(text), MAX_CHARACTERS, MAX_NESTING, _SYNTAX, self._error
        )

    def value(self) -> Value:
        return self._value(self._root)

    def condition(self) -> int:
        return self._condition(self._root)

    def like(self, model: Value) -> Value:
        """Its value, which has to be of the same type as this one."""
        if isinstance(model, dict):
            return self._choice(self._root, model)
        return self._number(self._root) if isinstance(model, Number) else self.condition()

    def _error(self, problem: str, remedy: str) -> InputError:
        return InputError(self._path, problem, remedy, self._place)

    def _value(self, node: ast.expr) -> Value:
        if node not in self._values:
            self._values[node] = self._build(node)
        if len(self._gates.operands) > MAX_GATES:
            raise self._error(f"the logic needs over {MAX_GATES:,} gates", "Simplify it.")
        return self._values[node]

    def _build(self, node: ast.expr) -> Value:
        gates = self._gates
        match node:
            case ast.Constant(True) | ast.Name("true"):
                return TRUE
            case ast.Constant(False) | ast.Name("false"):
                return FALSE
            case ast.Constant(int(value)):
                if value > MAX_NUMBER:
                    raise self._error(f"a number is above {MAX_NUMBER:,}", "Use a smaller one.")
                return Number.constant(value)
            case ast.Name(name):
                if name not in self._scope.names:
                    raise self._error(f"{name!r} is not known here", self._remedy(name))
                return self._scope.names[name]
            case ast.Call(ast.Name("next"), [ast.Name(name)], []):
                if name not in self._scope.after:
                    raise self._error(
                        f"next({name}) is not known here",
                        "Flags, counters and enums can read next(mode). Properties and assumptions"
                        " can read the next mode, flags, counters, enums and outputs.",
                    )
                return self._scope.after[name]
            case ast.Call(ast.Name("implies"), [premise, conclusion], []):
                return gates.either(negate(self._condition(premise)), self._condition(conclusion))
            case ast.BoolOp(ast.And(), operands):
                return gates.all(map(self._condition, operands))
            case ast.BoolOp(ast.Or(), operands):
                return gates.any(map(self._condition, operands))
            case ast.UnaryOp(ast.Not(), operand):
                return negate(self._condition(operand))
            case ast.UnaryOp(ast.USub(), operand):
                return numbers.subtract(gates, Number.constant(0), self._number(operand))
            case ast.BinOp(left, ast.Add(), right):
                return numbers.add(gates, self._number(left), self._number(right))
            case ast.BinOp(left, ast.Sub(), right):
                return numbers.subtract(gates, self._number(left), self._number(right))
            case ast.Compare(first, operators, others):
                links = zip(operators, pairwise([first, *others]), strict=True)
                return gates.all(self._compare(operator, *pair) for operator, pair in links)
            case ast.IfExp(test, then, otherwise):
                if (model := self._enum_among(then, otherwise)) is not None:
                    return self._choice(node, model)
                if all(isinstance(self._value(one), int) for one in (then, otherwise)):
                    return gates.choose(*map(self._condition, (test, then, otherwise)))
                branches = self._number(then), self._number(otherwise)
                return numbers.select(gates, self._condition(test), *branches)
        raise self._error(f"{_quoted(node)} is not part of the mode language", _SYNTAX)

    def _condition(self, node: ast.expr) -> int:
        value = self._value(node)
        if not isinstance(value, int):
            raise self._error(f"{_quoted(node)} is not true or false", "Compare it with a value.")
        return value

    def _number(self, node: ast.expr) -> Number:
        """True counts as 1, so that votes can be added up."""
        value = self._value(node)
        if isinstance(value, dict):
            raise self._error(f"{_quoted(node)} is not a number", "Compare it with ==, != or in.")
        return value if isinstance(value, Number) else Number.unsigned([value])

    def _choice(self, node: ast.expr, model: Choice) -> Choice:
        if isinstance(node, ast.IfExp):
            test = self._condition(node.test)
            then, otherwise = self._choice(node.body, model), self._choice(node.orelse, model)
            return {one: self._gates.choose(test, then[one], otherwise[one]) for one in model}
        if (word := self._word(node)) is not None:
            if word not in model:
                raise self._error(f"{word!r} is not one of the values", suggest(word, list(model)))
            return {one: TRUE if one == word else FALSE for one in model}
        if isinstance(node, ast.Name) and node.id in model:
            raise self._error(
                f"{node.id!r} is both an enum and a value", "Quote the value, or rename one."
            )
        value = self._value(node)
        if not isinstance(value, dict) or not value.keys() <= model.keys():
            raise self._error(
                f"{_quoted(node)} is not of the same enum", f"Use one of: {', '.join(model)}."
            )
        return {one: value.get(one, FALSE) for one in model}

    def _word(self, node: ast.expr) -> str | None:
        """The enum value that this spells, if an enum's value belongs here."""
        match node:
            case ast.Constant(str(word)):
                return word
            case ast.Name(word) if not isinstance(self._scope.names.get(word), dict):
                return word
        return None

    def _enum_among(self, *nodes: ast.expr) -> Choice | None:
        """The widest enum among these, which says how to read the bare words beside it."""
        values: list[Value | None] = []
        for node in nodes:
            if isinstance(node, ast.IfExp):
                values.append(self._enum_among(node.body, node.orelse))
            elif self._word(node) is None:
                values.append(self._value(node))
        return max((one for one in values if isinstance(one, dict)), key=len, default=None)

    def _compare(self, operator: ast.cmpop, left: ast.expr, right: ast.expr) -> int:
        match operator, right:
            case ast.Eq(), _:
                return self._equal(left, right)
            case ast.NotEq(), _:
                return negate(self._equal(left, right))
            case ast.In(), ast.Tuple(members) | ast.List(members) | ast.Set(members):
                return self._gates.any(self._equal(left, member) for member in members)
            case ast.In(), _ if self._word(right) is not None:  # `x in (a)` lacks Python's comma
                return self._equal(left, right)
            case ast.NotIn(), _:
                return negate(self._compare(ast.In(), left, right))
            case ast.Lt(), _:
                return numbers.less(self._gates, self._number(left), self._number(right))
            case ast.Gt(), _:
                return self._compare(ast.Lt(), right, left)
            case ast.LtE(), _:
                return negate(self._compare(ast.Lt(), right, left))
            case ast.GtE(), _:
                return negate(self._compare(ast.Lt(), left, right))
        raise self._error(f"the comparison with {_quoted(right)} is not supported", _SYNTAX)

    def _equal(self, left: ast.expr, right: ast.expr) -> int:
        model = self._enum_among(left, right)
        if model is None:
            return numbers.equal(self._gates, self._number(left), self._number(right))
        one, other = self._choice(left, model), self._choice(right, model)
        return self._gates.any(self._gates.both(one[word], other[word]) for word in model)

    def _remedy(self, name: str) -> str:
        for owner, value in self._scope.names.items():
            if isinstance(value, dict) and name in value:
                return f"It is a value: write {owner} == {name}."
        if name in BOARD_SIGNALS and name != "command":
            return "To read the board's signals, add a [board] table."
        wheel, _, signal = name.rpartition("_")
        if wheel and signal in WHEEL_SIGNALS and f"{wheel}_verdict" not in self._scope.names:
            return f"If {wheel!r} is one of the mission's wheels, list it in [board] as `wheels`."
        return suggest(name, list(self._scope.names))


def _quoted(node: ast.expr) -> str:
    try:
        return shortened(ast.unparse(node))
    except ValueError:  # Python refuses to print a number of thousands of digits
        return "this"
