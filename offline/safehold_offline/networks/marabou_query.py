"""One question to Marabou, built from our graph over the reals. Call it only in a worker.

Marabou takes a variable whose range is under 1e-5 to be constant, and meets constraints to about
that tolerance. So each input runs from 0 to 1, and every other variable is scaled by its spread.
"""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from safehold_offline.jobs.workers import TIMED_OUT
from safehold_offline.model.obligation import Obligation, Reals
from safehold_offline.model.verdict import Unknown
from safehold_runtime.graph import Graph, Node, Op

_MADE_OF_RELUS = {Op.RELU, Op.ABS, Op.MIN, Op.MAX}
_LINEAR = {Op.INPUT, Op.CONSTANT, Op.GATHER, Op.DENSE, Op.ADD, Op.SUB, Op.NEG, Op.CAST}
_SAMPLES = 64
_SPREAD = 1e4
_BROKEN = 1e-6 * _SPREAD


@dataclass(frozen=True, eq=False)
class Question:
    """Is there an input in this box at which the premises hold and this goal fails?"""

    obligation: Obligation
    goal: int
    lower: Reals
    upper: Reals
    # ReLUs held on (True) or off. Each element of a RELU, ABS, MIN or MAX is one, counted in order.
    phases: Mapping[int, bool] = field(default_factory=dict)
    # The least and the most that values may be, numbered as in `Graph.offsets`.
    limits: Mapping[int, tuple[float, float]] = field(default_factory=dict)
    margin: float = 0.0  # by this share of each value's spread


@dataclass(frozen=True)
class Unsat:
    pass


@dataclass(frozen=True, eq=False)
class Sat:
    point: Reals
    broken_relu: int | None = None  # Marabou sometimes answers with a ReLU far from its definition


def count_relus(graph: Graph) -> int:
    return sum(node.width for node in graph.nodes if node.op in _MADE_OF_RELUS)


def curved_operator(graph: Graph) -> Op | None:
    """The first operation that is not continuous and piecewise linear, if there is one."""
    fixed: list[bool] = []
    for node in graph.nodes:
        operands = [fixed[operand] for operand in node.operands]
        fixed.append(node.op is not Op.INPUT and all(operands))
        if not (
            node.op in _LINEAR | _MADE_OF_RELUS
            or (node.op is Op.MUL and any(operands))
            or (node.op in (Op.DIV, Op.SQRT) and operands[-1])
        ):
            return node.op
    return None


def ask(question: Question, seconds: float) -> Unsat | Sat | Unknown:
    try:
        from maraboupy import MarabouCore
    except ImportError as error:
        return Unknown(f"maraboupy cannot be loaded ({error})")
    obligation = question.obligation
    with np.errstate(all="ignore"):
        query = _Query(MarabouCore, question)
        outputs = query.outputs(obligation.graph)
        demands = np.vstack(
            (outputs[list(obligation.goals[question.goal])], -outputs[list(obligation.premises)])
        )
        if not (query.finite and np.isfinite(demands).all()):
            return Unknown("a value is too large for it")
        if not (
            all(query.demand(form, 0.0) for form in query.held)
            and all(query.demand(form, question.margin) for form in demands)
        ):
            return Unsat()
    if not query.demanded:
        return Sat((question.lower + question.upper) / 2)
    options = MarabouCore.Options()
    options._verbosity = 0
    options._timeoutInSeconds = math.ceil(min(seconds, 1e6))
    try:
        status, values, _ = MarabouCore.solve(query.finish(), options, "")
    except (RuntimeError, ValueError) as error:
        return Unknown(f"it failed ({error})")
    if status == "unsat":
        return Unsat()
    if status == "TIMEOUT":
        return TIMED_OUT
    if status != "sat":
        return Unknown(f"it answered {status}")
    share = np.array([values[index] for index in range(len(question.lower))])
    point = (1 - share) * question.lower + share * question.upper
    errors = {k: abs(values[y] - max(values[x], 0)) for k, (x, y) in query.relus.items()}
    broken = next((relu for relu, error in errors.items() if error > _BROKEN), None)
    return Sat(np.clip(point, question.lower, question.upper), broken)


class _Query:
    """Each value is a form: weights on the inputs and the ReLUs' outputs, and a constant last."""

    def __init__(self, core: Any, question: Question) -> None:
        graph = question.obligation.graph
        self.core, self.question = core, question
        self.finite, self.demanded = True, False
        terms = graph.inputs + count_relus(graph) + 1
        # For each term of a form: Marabou's variable, its range, and its value at some inputs.
        self.variables = list(range(graph.inputs))
        self.least, self.most = np.zeros(terms), np.ones(terms)
        self.samples = np.ones((terms, _SAMPLES))
        self.samples[: graph.inputs] = np.random.default_rng(0).random((graph.inputs, _SAMPLES))
        self.least[-1] = 1
        self.ranges = [(0.0, 1.0)] * graph.inputs  # of Marabou's variables
        self.equations: list[Any] = []
        self.numbers = itertools.count()
        self.relus: dict[int, tuple[int, int]] = {}  # by number, the variables before and after
        self.held: list[Reals] = []  # forms that the phases and limits keep at 0 or above

    def outputs(self, graph: Graph) -> Reals:
        inputs = self._constant(self.question.lower)
        inputs[:, : graph.inputs] = np.diag(self.question.upper - self.question.lower)
        forms = [inputs]
        for node in graph.nodes[1:]:
            operands = [forms[operand] for operand in node.operands]
            if node.op is Op.RELU:
                forms.append(self._relu(operands[0], graph.offsets[node.operands[0]]))
            else:
                forms.append(self._node(node, *operands))
        values, (one,) = np.vstack(forms), self._constant(np.ones(1))
        for value, ends in self.question.limits.items():
            sides = zip((1, -1), ends, strict=True)
            self.held += (
                sign * (values[value] - end * one) for sign, end in sides if math.isfinite(end)
            )
        return forms[-1]

    def demand(self, form: Reals, margin: float) -> bool:
        """Require the value to be at least 0. False if it plainly cannot be."""
        low, high = self._range(form)
        if low < 0 <= high or (margin and low < high > 0):
            scale = self._scale(form)
            self._define(form / scale, min(margin * _SPREAD, high / scale), high / scale)
            self.demanded = True
        return high >= 0

    def finish(self) -> Any:
        query = self.core.InputQuery()
        query.setNumberOfVariables(len(self.ranges))
        for index in range(len(self.question.lower)):
            query.markInputVariable(index, index)
        query.markOutputVariable(len(self.ranges) - 1, 0)
        for variable, (low, high) in enumerate(self.ranges):
            query.setLowerBound(variable, low)
            query.setUpperBound(variable, high)
        for equation in self.equations:
            query.addEquation(equation)
        for before, after in self.relus.values():
            self.core.addReluConstraint(query, before, after)
        return query

    def _node(self, node: Node, *operands: Reals) -> Reals:
        if node.op is Op.CONSTANT:
            return self._constant(node.data)
        a, b = operands[0], operands[-1]
        match node.op:
            case Op.GATHER:
                return np.asarray(np.vstack(operands)[node.data])
            case Op.DENSE:
                return np.asarray(node.data[:, :-1] @ a + self._constant(node.data[:, -1]))
            case Op.ADD:
                return a + b
            case Op.SUB:
                return a - b
            case Op.NEG:
                return -a
            case Op.MUL:
                return a * b[:, -1:] if a[:, :-1].any() else b * a[:, -1:]
            case Op.DIV:
                return a / b[:, -1:]
            case Op.SQRT:
                return self._constant(np.sqrt(a[:, -1]))
            case Op.ABS:
                return 2 * self._relu(a) - a
            case Op.MAX:
                return b + self._relu(a - b)
            case Op.MIN:
                return b - self._relu(b - a)
            case Op.CAST:
                return a
            case _:
                raise ValueError(f"{node.op.name} is not piecewise linear")

    def _constant(self, values: Reals) -> Reals:
        forms = np.zeros((len(values), len(self.least)))
        forms[:, -1] = values
        return forms

    def _relu(self, forms: Reals, first_value: int | None = None) -> Reals:
        results = np.zeros(forms.shape)
        for n, (form, result, relu) in enumerate(zip(forms, results, self.numbers, strict=False)):
            low, high = self._range(form)
            if first_value is not None and (ends := self.question.limits.get(first_value + n)):
                low, high = max(low, ends[0]), min(high, ends[1])
            self.finite &= math.isfinite(high - low)
            if (on := self.question.phases.get(relu)) is not None:
                self.held.append(form if on else -form)
                result[:] = form * on
            elif low >= 0:
                result[:] = form
            elif high > 0:
                scale, term = self._scale(form), len(self.variables)
                before = self._define(form / scale, low / scale, high / scale)
                self.variables.append(len(self.ranges))
                self.relus[relu] = before, len(self.ranges)
                self.ranges.append((0.0, high / scale))
                self.most[term] = high / scale
                self.samples[term] = np.maximum(form @ self.samples / scale, 0)
                result[term] = scale
        return results

    def _range(self, form: Reals) -> tuple[float, float]:
        ends = form * self.least, form * self.most
        return float(np.minimum(*ends).sum()), float(np.maximum(*ends).sum())

    def _scale(self, form: Reals) -> float:
        # Ranges by interval arithmetic grow far too wide in a deep network; samples do not.
        low, high = self._range(form)
        return max(float(np.ptp(form @ self.samples)), 1e-4 * (high - low)) / _SPREAD

    def _define(self, form: Reals, low: float, high: float) -> int:
        equation = self.core.Equation(self.core.Equation.EQ)
        for term in np.flatnonzero(form[:-1]):
            equation.addAddend(form[term], self.variables[term])
        equation.addAddend(-1.0, len(self.ranges))
        equation.setScalar(-form[-1])
        self.equations.append(equation)
        self.ranges.append((low, high))
        return len(self.ranges) - 1
