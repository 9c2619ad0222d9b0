"""Expressions: a subset of Python, parsed into a graph and never evaluated."""

import ast
import keyword
import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import reduce
from itertools import pairwise
from pathlib import Path

from safehold_offline.model.box import as_float
from safehold_offline.model.builder import Builder, Value
from safehold_offline.read.fields import exact_number, for_each
from safehold_offline.read.syntax import one_line, parse_expression, shortened, suggest
from safehold_runtime.errors import InputError
from safehold_runtime.graph import Op

MAX_CHARACTERS = 20_000
MAX_NESTING = 150
MAX_POWER = 64
MAX_NODES = 200_000  # of one graph
MAX_MAGNITUDE = 10**30  # a number is 0, or within this factor of 1
_MAX_FOLDED_BITS = 4096
_SYNTAX = "Write it as in Python, such as 2 * x**2."
_RANGE = "A number must be 0 or of a size from 1e-30 up to 1e30."

_UNARY = {"sin": Op.SIN, "cos": Op.COS, "tanh": Op.TANH, "exp": Op.EXP, "sqrt": Op.SQRT}
_ARGUMENTS = dict.fromkeys((*_UNARY, "abs", "sign"), 1) | {"clip": 3, "where": 3}
_FUNCTIONS = [*_ARGUMENTS, "min", "max"]
_ARITHMETIC = {ast.Add: Op.ADD, ast.Sub: Op.SUB, ast.Mult: Op.MUL, ast.Div: Op.DIV}
_FOLDS: dict[Op, Callable[..., Fraction]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.DIV: operator.truediv,
    Op.NEG: operator.neg,
    Op.ABS: operator.abs,
    Op.MIN: min,
    Op.MAX: max,
    Op.LESS: lambda a, b: Fraction(a < b),
    Op.LESS_EQUAL: lambda a, b: Fraction(a <= b),
}

Number = Fraction | Value


@dataclass(frozen=True)
class Truth:
    value: Number  # 1 or 0
    margin: Number  # at least 0 if true, at most 0 if false


Term = Number | Truth


class Scope:
    """The names that expressions may use, and the graph and arithmetic that they go into."""

    def __init__(self, path: Path, builder: Builder, *, exact: bool) -> None:
        self.path, self.builder, self.exact = path, builder, exact
        self.names: dict[str, Term] = {"pi": builder.constant(math.pi, exact=exact)}
        self._place, self._text = "", b""

    @classmethod
    def over(cls, path: Path, inputs: Sequence[str], *, exact: bool) -> "Scope":
        """For a new graph, whose inputs have these names. They may have a dot."""
        scope = cls(path, Builder(len(inputs)), exact=exact)
        scope.names |= {name: scope.builder.input[n] for n, name in enumerate(inputs)}
        return scope

    def define(self, name: str, term: Term, place: str) -> None:
        require_name(self.path, name, place)
        if name in self.names:
            raise InputError(self.path, f"{name!r} is already defined", "Rename one.", place)
        self.names[name] = term

    def define_elements(self, names: Iterable[str], x: Value, place: str) -> None:
        for position, name in enumerate(names):
            self.define(name, x[position], f"{place}.{name}")

    def term(self, text: str, place: str) -> Term:
        self._place, text = place, one_line(text)
        self._text = text.encode()
        term = self._term(parse_expression(text, MAX_CHARACTERS, MAX_NESTING, _SYNTAX, self._error))
        if len(self.builder.nodes) > MAX_NODES:
            raise self._error(f"makes more than {MAX_NODES:,} operations", "Simplify the model.")
        return term

    def number(self, text: str, place: str) -> Value:
        return self.value(self._as_number(self.term(text, place)))

    def vector(self, place: str, table: Mapping[str, str], names: Sequence[str]) -> Value:
        """The table's expression for each of the names, which must be exactly its keys."""
        texts = zip(names, for_each(self.path, place, table, names), strict=True)
        return self.builder.join([self.number(text, f"{place}.{name}") for name, text in texts])

    def condition(self, text: str, place: str) -> Truth:
        return self._as_truth(self.term(text, place))

    def value(self, number: Number) -> Value:
        if isinstance(number, Value):
            return number
        if abs(number) > MAX_MAGNITUDE:
            raise self._error("makes a number beyond 1e30", "Use other units.")
        return self.builder.constant(
            as_float(number) if self.exact else float(number), exact=self.exact
        )

    def _term(self, node: ast.expr) -> Term:
        source = self._text[node.col_offset : node.end_col_offset].decode()

        def number(child: ast.expr) -> Number:
            return self._as_number(self._term(child))

        def truth(child: ast.expr) -> Truth:
            return self._as_truth(self._term(child))

        match node:
            case ast.Constant(value=int() | float() as value) if not isinstance(value, bool):
                try:
                    return exact_number(Decimal(value if isinstance(value, int) else source))
                except (ValueError, ArithmeticError) as error:
                    raise self._error(f"{shortened(source)} is out of range", _RANGE) from error
            case ast.Name() | ast.Attribute(value=ast.Name()):
                if source not in self.names:
                    remedy = suggest(source, list(self.names))
                    raise self._error(f"the name {source!r} is not known here", remedy)
                return self.names[source]
            case ast.UnaryOp(op=ast.UAdd()):
                return number(node.operand)
            case ast.UnaryOp(op=ast.USub()):
                return self._apply(Op.NEG, number(node.operand))
            case ast.UnaryOp(op=ast.Not()):
                return self._negation(truth(node.operand))
            case ast.BinOp(op=ast.Pow()):
                return self._power(number(node.left), number(node.right))
            case ast.BinOp(op=ast.BitXor()):
                raise self._error("^ is not a power here", "Write ** for a power.")
            case ast.IfExp():
                raise self._error("`a if c else b` is not supported", "Write where(c, a, b).")
            case ast.BinOp() if type(node.op) in _ARITHMETIC:
                operands = number(node.left), number(node.right)
                return self._apply(_ARITHMETIC[type(node.op)], *operands)
            case ast.BoolOp():
                op = Op.MIN if isinstance(node.op, ast.And) else Op.MAX
                return self._combine(op, [truth(child) for child in node.values])
            case ast.Compare():
                sides = pairwise([number(side) for side in (node.left, *node.comparators)])
                links = zip(node.ops, sides, strict=True)
                return self._combine(Op.MIN, [self._compare(op, *pair) for op, pair in links])
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                self._require_signature(name, len(arguments))
                if name == "where":
                    chosen = truth(arguments[0]).value
                    return self._apply(Op.WHERE, chosen, *map(number, arguments[1:]))
                return self._call(name, [number(argument) for argument in arguments])
        raise self._error(
            f"{shortened(source)} is not supported",
            f"Use numbers, names, + - * / **, comparisons, and, or, not, {', '.join(_FUNCTIONS)}.",
        )

    def _require_signature(self, name: str, given: int) -> None:
        if name not in _FUNCTIONS:
            raise self._error(f"the function {name!r} is not known", suggest(name, _FUNCTIONS))
        if given != _ARGUMENTS.get(name, max(given, 2)):
            needed = _ARGUMENTS.get(name, "at least 2")
            raise self._error(f"{name} is given {given} arguments", f"Give it {needed}.")

    def _call(self, name: str, arguments: list[Number]) -> Number:
        x, zero = arguments[0], Fraction(0)
        if name == "clip":
            low, high = arguments[1:]
            if isinstance(low, Fraction) and isinstance(high, Fraction) and low > high:
                raise self._error("clip's ends are reversed", "Write clip(x, low, high).")
            return self._apply(Op.MIN, self._apply(Op.MAX, x, low), high)
        if name == "sign":
            return self._apply(Op.SUB, self._apply(Op.LESS, zero, x), self._apply(Op.LESS, x, zero))
        if name in ("min", "max"):
            return reduce(lambda a, b: self._apply(Op[name.upper()], a, b), arguments)
        return self._apply(_UNARY.get(name, Op.ABS), x)

    def _power(self, base: Number, power: Number) -> Number:
        if not (isinstance(power, Fraction) and power.denominator == 1 and abs(power) <= MAX_POWER):
            raise self._error(
                f"a power must be a whole number up to {MAX_POWER}", "Use sqrt or exp for others."
            )
        if power < 0:
            return self._apply(Op.DIV, Fraction(1), self._power(base, -power))
        if power <= 1:
            return base if power else Fraction(1)
        half = self._power(base, Fraction(power // 2))
        square = self._apply(Op.MUL, half, half)
        return self._apply(Op.MUL, square, base) if power % 2 else square

    def _compare(self, op: ast.cmpop, a: Number, b: Number) -> Truth:
        match op:
            case ast.Lt() | ast.LtE():
                value = self._apply(Op.LESS if isinstance(op, ast.Lt) else Op.LESS_EQUAL, a, b)
                return Truth(value, self._apply(Op.SUB, b, a))
            case ast.Gt() | ast.GtE():
                return self._compare(ast.Lt() if isinstance(op, ast.Gt) else ast.LtE(), b, a)
            case ast.Eq() | ast.NotEq():
                both = [self._compare(ast.LtE(), a, b), self._compare(ast.LtE(), b, a)]
                equal = self._combine(Op.MIN, both)
                return equal if isinstance(op, ast.Eq) else self._negation(equal)
        raise self._error("`in` and `is` are not supported", "Use < <= > >= == or !=.")

    def _negation(self, truth: Truth) -> Truth:
        value = self._apply(Op.SUB, Fraction(1), truth.value)
        return Truth(value, self._apply(Op.NEG, truth.margin))

    def _combine(self, op: Op, parts: list[Truth]) -> Truth:
        def both(a: Truth, b: Truth) -> Truth:
            return Truth(self._apply(op, a.value, b.value), self._apply(op, a.margin, b.margin))

        return reduce(both, parts)

    def _apply(self, op: Op, *operands: Number) -> Number:
        if op is Op.DIV and operands[1] == 0:
            raise self._error("divides by zero", "Check the divisor.")
        if op is Op.WHERE and isinstance(operands[0], Fraction):
            return operands[1] if operands[0] else operands[2]
        if op in _FOLDS and all(isinstance(operand, Fraction) for operand in operands):
            folded = _FOLDS[op](*operands)
            if max(part.bit_length() for part in folded.as_integer_ratio()) <= _MAX_FOLDED_BITS:
                return folded
        return self.builder.apply(op, *map(self.value, operands), exact=self.exact)

    def _as_number(self, term: Term) -> Number:
        if isinstance(term, Truth):
            raise self._error(
                "has a condition where a number belongs", "Use where(condition, 1, 0)."
            )
        return term

    def _as_truth(self, term: Term) -> Truth:
        if not isinstance(term, Truth):
            raise self._error("has a number where a condition belongs", "Compare it, as in x > 1.")
        return term

    def _error(self, problem: str, remedy: str) -> InputError:
        return InputError(self.path, problem, remedy, self._place)


def require_name(path: Path, name: str, place: str) -> None:
    if not re.fullmatch(r"[^\W\d]\w{0,39}", name) or keyword.iskeyword(name):
        remedy = "Use up to 40 letters, digits and _, a letter first, and no Python keyword."
        raise InputError(path, f"{shortened(name)} cannot be a name", remedy, place)
