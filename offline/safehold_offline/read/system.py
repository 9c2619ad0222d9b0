"""Reads a system file: a plant, its controller, its noise and the claim about them."""

from collections.abc import Mapping
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from safehold_offline.model.box import Box, as_float
from safehold_offline.model.builder import Builder, Value
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.model.system import NO_NOISE, Noise, System
from safehold_offline.read.expression import Scope
from safehold_offline.read.fields import Format, Formula, Probability, Range, Size, for_each
from safehold_offline.read.onnx import read_onnx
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
    method: Annotated[Literal["euler", "rk4"], BeforeValidator(lambda word: str(word).lower())]
    substeps: int = Field(1, ge=1, le=MAX_SUBSTEPS, strict=True)


class _Claim(Table):
    unsafe: str | None = None
    probability: Probability = Fraction(1)
    horizon: int | None = Field(default=None, ge=1, le=MAX_HORIZON, strict=True)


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


def read_system(source: Source) -> System:
    return SystemFile(source).system()


class SystemFile:
    """A system file, kept open so that a mission can write expressions in its names."""

    def __init__(self, source: Source) -> None:
        self._source, self._path = source, source.path
        self._file = read_toml(source, _File)
        self.states = list(self._file.state)

    @property
    def network(self) -> Source | None:
        controller = self._file.controller
        name = controller.network if controller else None
        return self._source.beside(name) if name else None

    def system(self, *, under_policy: bool = False) -> System:
        file, path, states = self._file, self._path, self.states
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
            plant=self._plant(),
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
        scope = Scope(self._path, state.builder, exact=exact)
        for name, text in self._file.constants.items():
            place = f"constants.{name}"
            scope.define(name, changed[name] if name in changed else scope.term(text, place), place)
        scope.define_elements(self.states, state, "state")
        scope.path = path
        return scope

    def delayed_plant(self, late: Fraction, period_constant: str | None) -> Graph:
        """The last commands hold for this share of the period. See `MissionLoop.delayed_plant`."""
        count = len(self._file.controller.outputs) if self._file.controller else 0
        sizes = len(self.states), count, count, len(self._file.disturbance)
        builder, (state, last, command, disturbance) = Builder.with_parts(*sizes)
        for share, held in ((late, last), (1 - late, command)):
            if share:
                part = self._plant(share, period_constant)
                state = builder.embed(part, builder.join([state, held, disturbance]))
        return builder.finish(state)

    @property
    def is_ode(self) -> bool:
        return self._file.derivative is not None

    def require_period(self, period_s: Fraction, constant: str | None, place: str) -> None:
        """One step of this file has to be a mission's period, as far as the file tells."""
        if (ode := self._file.derivative) and self._period(ode) != period_s:
            problem = f"is not the mission's period_s, {float(period_s):g}"
            raise InputError(self._path, problem, "Make them equal.", "derivative.period")
        if constant is None or ode:
            return
        if self._constant(constant) != period_s:
            problem = f"has no constant {constant!r} that equals period_s"
            raise InputError(self._path, problem, f"Name the step's length in {place}.")
        self._require_still_in_no_time(constant)

    def _require_still_in_no_time(self, constant: str) -> None:
        """Only then do parts of a period make sense."""
        states = np.random.default_rng(0).uniform(
            *Box.of(self._file.state.values()).inner(), (16, len(self.states))
        )
        plant = self._plant(Fraction(0), constant)
        noises = [law.noise() for law in self._file.disturbance.values()]
        calm = [float(noise.lower + noise.upper) / 2 for noise in noises]
        rest = [1.0] * (plant.inputs - len(self.states) - len(calm)) + calm
        after = evaluate_ideal(plant, np.hstack((states, np.tile(rest, (16, 1)))))
        if not np.allclose(after, states, rtol=1e-9, atol=0):
            problem = f"moves the state even when {constant} is 0, so a step cannot be parted"
            raise InputError(self._path, problem, "Write the plant as a [derivative].", "next")

    def _period(self, ode: _Derivative) -> Fraction:
        period = self._constants().term(ode.period, "derivative.period")
        if not (isinstance(period, Fraction) and period > 0):
            remedy = "Give a number, or arithmetic on constants."
            raise InputError(self._path, "must be a positive constant", remedy, "derivative.period")
        return period

    def _constant(self, name: str) -> Fraction | None:
        term = self._constants().names.get(name)
        return term if isinstance(term, Fraction) else None

    def _constants(self) -> Scope:
        return self.scope(Builder(len(self.states)).input, self._path, exact=True)

    def _unsafe(self) -> Graph | None:
        if self._file.claim.unsafe is None:
            return None
        return self.condition(self._path, "claim.unsafe", self._file.claim.unsafe)

    def condition(self, path: Path, place: str, text: str) -> Graph:
        """As `System.unsafe` has it."""
        builder = Builder(len(self.states))
        scope = self.scope(builder.input, path, exact=True)
        return builder.finish(scope.value(scope.condition(text, place).margin))

    def _controller(self) -> Graph | None:
        controller, source = self._file.controller, self.network
        if controller is None or source is None:
            return None
        builder = Builder(len(self.states))
        scope = self.scope(builder.input, self._path, exact=False)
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
                problem = f"lists {listed}, but {controller.network} has {width} {key}"
                remedy = "List one for each, in the network's order."
                raise InputError(self._path, problem, remedy, f"controller.{key}")
        return builder.finish(builder.embed(network, builder.join(inputs)))

    def _plant(self, share: Fraction = Fraction(1), period_constant: str | None = None) -> Graph:
        """Over a share of the period. Unless this is an ODE, that takes the period's constant."""
        file, changed = self._file, {}
        if period_constant and not self.is_ode and (whole := self._constant(period_constant)):
            changed = {period_constant: share * whole}
        commands = file.controller.outputs if file.controller else []
        builder, (state, command, disturbance) = Builder.with_parts(
            len(self.states), len(commands), len(file.disturbance)
        )

        def right_side(place: str, table: dict[str, str], at: Value) -> Value:
            scope = self.scope(at, self._path, exact=True, changed=changed)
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
            raise InputError(self._path, "needs exactly one of [next] and [derivative]", remedy)
        h, rates = share * self._period(ode) / ode.substeps, ode.model_extra or {}
        for _ in range(ode.substeps):
            k1 = right_side("derivative", rates, state)
            if ode.method == "euler":
                state = state + k1 * as_float(h)
                continue
            k2 = right_side("derivative", rates, state + k1 * as_float(h / 2))
            k3 = right_side("derivative", rates, state + k2 * as_float(h / 2))
            k4 = right_side("derivative", rates, state + k3 * as_float(h))
            state = state + (k1 + (k2 + k3) * 2.0 + k4) * as_float(h / 6)
        return builder.finish(state)
