"""VNN-LIB 1 and 2: linear assertions about a network's inputs and outputs."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import chain, pairwise, product

from safehold_offline.model.box import Box
from safehold_offline.model.feasible import feasible
from safehold_offline.model.property import Case, Constraint, Property
from safehold_offline.read.sources import Source
from safehold_offline.read.vnnlib_names import Names, NamingError
from safehold_runtime.errors import InputError

MAX_VNNLIB_BYTES = 1 << 22
MAX_NESTING = 64
MAX_CASES = 10_000  # once the assertions are multiplied out into an `or` of `and`s
MAX_TERMS = 1_000_000  # in all those cases
_MAX_BITS = 4096
_MAX_MAGNITUDE = 10**300

# A word takes in any square brackets after it.
_TOKEN = re.compile(
    r';[^\r\n]*|\r\n?|\n|[()]|"[^"\r\n]*"|[^\s();[]++[ \t]*\[[^][();\r\n]*]|[^\s();]+'
)
_NUMBER = re.compile(r"[+-]?([0-9]{1,400}(\.[0-9]{0,400})?|\.[0-9]{1,400})([eE][+-]?[0-9]{1,3})?")
_IGNORED = {"set-logic", "set-info", "set-option", "get-model", "get-value"}
# For `a < b` and the like: the signs s for which s * (a - b) must not be negative, and if strictly.
_COMPARISONS = {
    "<=": ((-1,), False),
    "<": ((-1,), True),
    ">=": ((1,), False),
    ">": ((1,), True),
    "=": ((1, -1), False),
    "==": ((1, -1), False),
}
_CONSTANT = -1
_UNSWAP = "Check that no lower and upper bound are swapped: an empty set proves nothing."

_Sum = dict[int, Fraction]  # a weight for each variable, and for _CONSTANT
_Cases = list[tuple[Constraint, ...]]


@dataclass(frozen=True)
class _Form:
    """A word, or a list in brackets."""

    line: int
    word: str = ""
    items: list["_Form"] = field(default_factory=list)

    @property
    def head(self) -> str:
        return self.items[0].word.lower() if self.items else ""


def read_vnnlib(source: Source, names: Names) -> Property:
    """`names` is for the network, and takes in the file's declarations."""
    return _Reader(source, names).read()


class _Reader:
    def __init__(self, source: Source, names: Names) -> None:
        self.source, self.inputs, self.names = source, names.inputs, names

    def error(self, form: _Form, problem: str, remedy: str) -> InputError:
        return InputError(self.source.path, problem, remedy, f"line {form.line}")

    def read(self) -> Property:
        asserted = []
        for form in self.forms():
            if form.head in ("check-sat", "exit"):
                break  # what follows is no part of the question
            if form.head == "declare-const":
                self.declare(form)
            elif form.head == "assert" and len(form.items) == 2:
                asserted.append(form.items[1])
            elif form.head == "declare-network":
                self.declare_network(form)
            elif form.head == "vnnlib-version":
                if not form.items[-1].word.startswith("<2."):
                    raise self.error(form, "this version is not known", "Write VNN-LIB 1 or 2.")
            elif form.head not in _IGNORED:
                problem = f"{(form.word or form.head)[:40]!r} does not start a command here"
                remedy = "Write (declare-const X_0 Real) or (assert CONDITION), or ; for a comment."
                raise self.error(form, problem, remedy)
        if not asserted:
            remedy = "Check that it is a VNN-LIB file, with its assertions before (check-sat)."
            raise InputError(self.source.path, "asserts nothing", remedy)
        cases = self.combine(asserted, every=True, negated=False)
        if not any(map(feasible, cases)):
            raise self.contradiction(asserted)
        names, tensors = {n: x for x, n in self.names.numbered.items()}, self.names.tensors.values()
        return Property(tuple(filter(None, map(self.case, cases))), names, tuple(tensors))

    def contradiction(self, asserted: list[_Form]) -> InputError:
        """Names the first assertion that nothing meets along with the earlier ones."""

        def contradictory(last: int) -> bool:
            cases = self.combine(asserted[: last + 1], every=True, negated=False)
            return not any(map(feasible, cases))

        form = asserted[bisect_left(range(len(asserted)), True, key=contradictory)]
        problem = "no values meet the assertions up to this one, whatever the network does"
        return self.error(form, problem, _UNSWAP)

    def forms(self) -> Iterator[_Form]:
        line = 1
        open_lists: list[_Form] = []
        for match in _TOKEN.finditer(self.source.text(MAX_VNNLIB_BYTES)):
            token = match[0]
            if token[0] in ";\r\n":
                line += token[0] != ";"
            elif token == "(":
                open_lists.append(_Form(line))
                if len(open_lists) > MAX_NESTING:
                    problem = f"brackets are nested more than {MAX_NESTING} deep"
                    raise self.error(_Form(line), problem, "Flatten the expression.")
            elif token == ")" and not open_lists:
                raise self.error(_Form(line), "this ')' closes nothing", "Remove it.")
            else:
                word = token if token[0] == '"' else "".join(token.split())
                form = open_lists.pop() if token == ")" else _Form(line, word)
                if open_lists:
                    open_lists[-1].items.append(form)
                else:
                    yield form
        if open_lists:
            remedy = "Add the ')', or check that the file is whole."
            raise self.error(open_lists[0], "this '(' is never closed", remedy)

    def declare(self, form: _Form) -> None:
        words = [item.word for item in form.items[1:]]
        with self.naming(form):
            self.names.declare(*words if len(words) == 2 else ("", ""))

    def declare_network(self, form: _Form) -> None:
        parts = [item for item in form.items[1:] if item.items]
        if self.names.tensors or {x.head for x in parts} != {"declare-input", "declare-output"}:
            remedy = "Declare one network, with inputs and outputs. Make a hidden tensor an output."
            raise self.error(form, "this declares a second network, or more than that", remedy)
        for side in ("input", "output"):
            own = [[x.word for x in one.items[1:]] for one in parts if one.head.endswith(side)]
            with self.naming(form):
                self.names.declare_tensors(side, own)

    @contextmanager
    def naming(self, form: _Form) -> Iterator[None]:
        try:
            yield
        except NamingError as error:
            raise self.error(form, *error.args) from error

    def condition(self, form: _Form, negated: bool) -> _Cases:
        parts = form.items[1:]
        if form.head in ("and", "or") and parts:
            return self.combine(parts, (form.head == "and") != negated, negated)
        if form.head == "not" and len(parts) == 1:
            return self.condition(parts[0], not negated)
        if form.head == "!=" and len(parts) == 2:
            return self.condition(replace(form, items=[_Form(form.line, "="), *parts]), not negated)
        if form.head not in _COMPARISONS or len(parts) < 2:
            remedy = "Use <=, <, >=, >, =, and, or, not; for example (<= X_0 0.5)."
            raise self.error(form, f"{(form.word or form.head)[:40]!r} makes no condition", remedy)
        signs, strict = _COMPARISONS[form.head]
        constraints = []
        for a, b in pairwise(map(self.term, parts)):
            for sign in [-sign for sign in signs] if negated else signs:
                total = self.added(form, [(sign, a), (-sign, b)])
                constant = total.pop(_CONSTANT, Fraction(0))
                constraints.append(Constraint(total, constant, strict != negated))
        return [(one,) for one in constraints] if negated else [tuple(constraints)]

    def combine(self, parts: list[_Form], every: bool, negated: bool) -> _Cases:
        """The cases in which every part holds, or any part."""
        found, count, terms = [], int(every), 0
        for part in parts:
            cases = self.condition(part, negated)
            size = sum(len(one.weights) + 1 for case in cases for one in case)
            if every:
                count, terms = count * len(cases), terms * len(cases) + size * count
            else:
                count, terms = count + len(cases), terms + size
            if count > MAX_CASES or terms > MAX_TERMS:
                problem = (
                    f"multiplied out, the assertions pass the limit of {MAX_CASES:,} cases "
                    f"or {MAX_TERMS:,} terms"
                )
                raise self.error(part, problem, "Split the property into several files.")
            # One that only clashes with other assertions may be meant, as in a shared template.
            if not every and not any(map(feasible, cases)):
                raise self.error(part, "no values meet this alternative", _UNSWAP)
            found.append(cases)
        return [tuple(chain(*choice)) for choice in product(*found)] if every else [*chain(*found)]

    def term(self, form: _Form) -> _Sum:
        if _NUMBER.fullmatch(form.word):
            return self.added(form, [(1, {_CONSTANT: Fraction(form.word)})])
        with self.naming(form):
            if (variable := self.names.variable(form.word)) is not None:
                return {variable: Fraction(1)}
        if form.word:
            problem = f"{form.word[:40]!r} is neither a number nor a declared variable"
            raise self.error(form, problem, "Declare each X_i and Y_i, and write numbers as 0.5.")
        if form.head not in ("+", "-", "*", "/") or len(form.items) < 2:
            raise self.error(form, f"{form.head[:40]!r} makes no linear term", "Use + - * or /.")
        first, *rest = map(self.term, form.items[1:])
        if form.head == "+":
            return self.added(form, [(1, one) for one in (first, *rest)])
        if form.head == "-":
            return self.added(form, [(1 if rest else -1, first), *((-1, one) for one in rest)])
        for other in rest:
            if form.head == "*" and set(first) <= {_CONSTANT}:
                first, other = other, first
            if set(other) - {_CONSTANT}:
                raise self.error(form, "this is not linear", "Multiply and divide by numbers only.")
            if form.head == "/" and not other:
                raise self.error(form, "this divides by zero", "Correct the divisor.")
            factor = other.get(_CONSTANT, Fraction(0))
            first = self.added(form, [(factor if form.head == "*" else 1 / factor, first)])
        return first

    def added(self, form: _Form, parts: list[tuple[int | Fraction, _Sum]]) -> _Sum:
        total: _Sum = {}
        for factor, part in parts:
            for variable, weight in part.items():
                number = total[variable] = total.get(variable, 0) + factor * weight
                if abs(number) > _MAX_MAGNITUDE or number.denominator.bit_length() > _MAX_BITS:
                    problem = "a number here is above 1e300, or has too many digits"
                    raise self.error(form, problem, "Rescale or round it.")
        return {variable: weight for variable, weight in total.items() if weight}

    def case(self, constraints: tuple[Constraint, ...]) -> Case | None:
        """None if no input can meet the constraints on single inputs."""
        lower: dict[int, Fraction] = {}
        upper: dict[int, Fraction] = {}
        rest = []
        for one in constraints:
            if not one.weights:
                if not one.holds([]):
                    return None
            elif len(one.weights) > 1 or min(one.weights) >= self.inputs:
                rest.append(one)
            else:
                ((index, weight),) = one.weights.items()
                ends, tighter = (lower, max) if weight > 0 else (upper, min)
                end = -one.constant / weight
                ends[index] = tighter(end, ends.get(index, end))
                if one.strict:  # a box includes its ends
                    rest.append(one)
        if any(low > upper.get(index, math.inf) for index, low in lower.items()):
            return None
        for index in range(self.inputs):
            for ends, side, comparison in ((lower, "lower", ">="), (upper, "upper", "<=")):
                if index not in ends or abs(ends[index]) > _MAX_MAGNITUDE:
                    name = self.names.of_input(index)
                    remedy = f"Add (assert ({comparison} {name} NUMBER))."
                    raise InputError(self.source.path, f"{name} has no {side} bound", remedy)
        return Case(Box.of((lower[i], upper[i]) for i in range(self.inputs)), tuple(rest))
