"""Reads a system file: a plant, its controller, its noise and the claim about them."""

from collections.abc import Mapping
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from safehold_offline.model.box import Box
from safehold_offline.model.builder import Builder, Value
from safehold_offline.model.ode import Integrated, Method, stepped
from safehold_offline.model.system import NO_NOISE, Noise, System
from safehold_offline.read.expression import MAX_MAGNITUDE, Scope
from safehold_offline.read.fields import Format, Formula, Probability, Range, Size, for_each
from safehold_offline.read.onnx import read_onnx
from safehold_offline.read.onnx_model import require_own_inputs
from safehold_offline.read.sources import Source
from safehold_offline.read.toml import Table, read_toml
from safehold_runtime.errors import InputError
from safehold_runtime.graph import Graph

MAX_STATES = 32
MAX_DISTURBANCES = 32
MAX_SUBSTEPS = 100
MAX_HORIZON = 10**9


class NoiseTable(Table):
    uniform: Size | None = None
    triangular: Size | None = None
    normal: Size | None = None
    range: Range | None = None

    @model_validator(mode="before")
    @classmethod
    def _names_its_law(cls, given: object) -> object:
        if not isinstance(given, dict):
            raise ValueError("this needs a law, as in { uniform = 0.1 } or { range = [0, 2] }")
        return given

    @model_validator(mode="after")
    def _has_one_law(self) -> Self:
        if len(self.model_fields_set) != 1:
            raise ValueError("this needs exactly one of uniform, triangular, normal and range")
        return self

    def noise(self) -> Noise:
        if self.range is not None:
            return Noise("range", *self.range)
        if self.normal is not None:
            return Noise("normal", -self.normal, self.normal)
        if self.triangular is not None:
            return Noise("triangular", -self.triangular, self.triangular)
        radius = self.uniform or Fraction(0)
        return Noise("uniform", -radius, radius)


class _Controller(Table):
    network: str | None = None  # None: a mission's policy gives the outputs
    inputs: list[Formula] = Field(default_factory=list)
    outputs: list[str] = Field(min_length=1)


class _Derivative(Table):
    """Its other keys are the states."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Formula]
    period: Formula
    method: Annotated[Method, BeforeValidator(lambda word: str(word).lower())]
    substeps: int = Field(1, ge=1, le=MAX_SUBSTEPS, strict=True)


class _Claim(Table):
    unsafe: str | None = None
    probability: Probability = Fraction(1)
    horizon: int | None = Field(default=None, ge=1, le=MAX_HORIZON, strict=True)
    goal: str | None = None
    goal_steps: Range | None = None
    confidence: Probability | None = None


class _File(Table):
    format: Format
    constants: dict[str, Formula] = Field(default_factory=dict)
    state: dict[str, Range] = Field(min_length=1, max_length=MAX_STATES)
    initial: dict[str, Range]
    sensor_noise: dict[str, NoiseTable] = Field(default_factory=dict)
    disturbance: dict[str, NoiseTable] = Field(default_factory=dict, max_length=MAX_DISTURBANCES)
    controller: _Controller | None = None
    let: dict[str, Formula] = Field(default_factory=dict)
    next: dict[str, Formula] | None = None
    derivative: _Derivative | None = None
    claim: _Claim = _Claim()


class SystemFile:
    """A system file, kept open so that a mission can write expressions in its names."""

    def __init__(self, source: Source) -> None:
        self._source, self.path = source, source.path
        self.table = read_toml(source, _File)
        self.states = list(self.table.state)

    @property
    def network(self) -> Source | None:
        controller = self.table.controller
        name = controller.network if controller else None
        return self._source.beside(name) if name else None

    def system(self, *, under_policy: bool = False) -> System:
        file, path, states = self.table, self.path, self.states
        if file.controller and under_policy == bool(file.controller.network):
            problem = "cannot be used beside a [policy]" if under_policy else "this is missing"
            remedy = "Leave it out." if under_policy else "Name an ONNX file."
            raise InputError(path, problem, remedy, "controller.network")
        for name, (low, high) in file.state.items():
            if low == high:
                raise InputError(path, "the range has no width", "Widen it.", f"state.{name}")
        sensed = {name: law.noise() for name, law in file.sensor_noise.items()}
        return System(
            states=tuple(states),
            domain=Box.of(file.state.values()),
            initial=Box.of(for_each(path, "initial", file.initial, states)),
            sensor_noise=tuple(for_each(path, "sensor_noise", sensed, states, NO_NOISE)),
            disturbances={name: law.noise() for name, law in file.disturbance.items()},
            commands=tuple(file.controller.outputs if file.controller else ()),
            plant=self.plant(),
            unsafe=self._unsafe(),
            unsafe_text=file.claim.unsafe or "",
            controller=self._controller(),
            probability=file.claim.probability,
            horizon=file.claim.horizon,
        )

    def scope(
        self, state: Value, path: Path, *, exact: bool, changed: Mapping[str, Fraction] = {}
    ) -> Scope:
        """The constants, with some changed, and the states, for expressions written in `path`."""
        scope = Scope(self.path, state.builder, exact=exact)
        for name, text in self.table.constants.items():
            place = f"constants.{name}"
            scope.define(name, changed[name] if name in changed else scope.term(text, place), place)
        scope.define_elements(self.states, state, "state")
        scope.path = path
        return scope

    def require_period(self, period_s: Fraction, constant: str | None, place: str) -> None:
        """One step of this file has to be a mission's period, as far as the file tells."""
        if (ode := self.table.derivative) and self._period(ode) != period_s:
            problem = f"is not the mission's period_s, {float(period_s):g}"
            raise InputError(self.path, problem, "Make them equal.", "derivative.period")
        if constant is None or ode:
            return
        if self._constant(constant) != period_s:
            problem = f"has no constant {constant!r} that equals period_s"
            raise InputError(self.path, problem, f"Name the step's length in {place}.")

    def _period(self, ode: _Derivative) -> Fraction:
        period = self._constants().term(ode.period, "derivative.period")
        if not (isinstance(period, Fraction) and 0 < period < MAX_MAGNITUDE):
            remedy = "Give a number, or arithmetic on constants."
            raise InputError(
                self.path, "must be a positive constant, below 1e30", remedy, "derivative.period"
            )
        return period

    def _constant(self, name: str) -> Fraction | None:
        term = self._constants().names.get(name)
        return term if isinstance(term, Fraction) else None

    def _constants(self) -> Scope:
        return self.scope(Builder(len(self.states)).input, self.path, exact=True)

    def _unsafe(self) -> Graph | None:
        if self.table.claim.unsafe is None:
            return None
        return self.condition(self.path, "claim.unsafe", self.table.claim.unsafe)

    def condition(self, path: Path, place: str, text: str) -> Graph:
        """As `System.unsafe` has it."""
        builder = Builder(len(self.states))
        scope = self.scope(builder.input, path, exact=True)
        return builder.finish(scope.value(scope.condition(text, place).margin))

    def _controller(self) -> Graph | None:
        controller, source = self.table.controller, self.network
        if controller is None or source is None:
            return None
        builder = Builder(len(self.states))
        scope = self.scope(builder.input, self.path, exact=False)
        inputs = [
            scope.number(text, f"controller.inputs[{number}]")
            for number, text in enumerate(controller.inputs, 1)
        ]
        network = read_onnx(source)
        for key, listed, width in (
            ("inputs", len(inputs), network.inputs),
            ("outputs", len(controller.outputs), network.outputs),
        ):
            if listed != width:
                require_own_inputs(source, len(inputs))
                problem = f"lists {listed}, but {controller.network} has {width} {key}"
                remedy = "List one for each, in the network's order."
                raise InputError(self.path, problem, remedy, f"controller.{key}")
        return builder.finish(builder.embed(network, builder.join(inputs)))

    def plant(self, share: Fraction = Fraction(1), period_constant: str | None = None) -> Graph:
        """Over a share of the period. Unless this is an ODE, that takes the period's constant."""
        file, changed = self.table, {}
        if period_constant and not file.derivative and (whole := self._constant(period_constant)):
            changed = {period_constant: share * whole}
        commands = file.controller.outputs if file.controller else []
        builder, (state, command, disturbance) = Builder.with_parts(
            len(self.states), len(commands), len(file.disturbance)
        )

        def right_side(place: str, table: dict[str, str], at: Value) -> Value:
            scope = self.scope(at, self.path, exact=True, changed=changed)
            scope.define_elements(commands, command, "controller.outputs")
            scope.define_elements(file.disturbance, disturbance, "disturbance")
            for name, text in file.let.items():
                scope.define(name, scope.term(text, f"let.{name}"), f"let.{name}")
            return scope.vector(place, table, self.states)

        ode = file.derivative
        if file.next is not None and ode is None:
            return builder.finish(right_side("next", file.next, state))
        if file.next is not None or ode is None:
            remedy = "Give the next state under [next], or an ODE under [derivative]."
            raise InputError(self.path, "needs exactly one of [next] and [derivative]", remedy)
        rate = partial(right_side, "derivative", ode.model_extra or {})
        period, first = share * self._period(ode), state
        for _ in range(ode.substeps):
            state = stepped(rate, state, ode.method, period / ode.substeps)
        nodes = builder.finish(state).nodes
        return Integrated(nodes, builder.finish(rate(first)), ode.method, period, ode.substeps)
