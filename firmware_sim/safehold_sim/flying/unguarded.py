"""A run with no board, which shows what the guard is worth."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from safehold_offline.model.spacecraft import Spacecraft
from safehold_runtime.graph import Graph, evaluate
from safehold_runtime.link import Tick
from safehold_runtime.plan import Plan
from safehold_sim.flying.motion import ATTITUDE, RATE, TARGET, loop_states
from safehold_sim.flying.track import Track
from safehold_sim.flying.world import World
from safehold_sim.rotations import unit
from safehold_sim.scenario.limits import Limits
from safehold_sim.scenario.trial import Trial
from safehold_sim.scenario.truth import Truth


def fly_unguarded(trial: Trial) -> Track:
    """The bundle's network in sole charge, with the same plant, faults and seed."""
    world, plan, craft = World(trial), trial.build.plan, trial.build.mission.spacecraft
    network = (
        _PolicyAlone(plan.policy, craft)
        if craft and plan.policy and not plan.loops
        else _NetworkAlone(plan, trial.truth)
    )
    for _ in range(trial.periods):
        tick = world.sense()
        first = len(tick.states) - len(plan.channels)
        senses = [tick.states[first + n] for n in plan.senses if tick.states]
        world.advance(network.answer(replace(tick, states=tick.states[:first]), senses))
    return world.track(trial.periods)


class _PolicyAlone:
    """Its torque is shared out by least squares, and scaled as a whole into the motors' limits."""

    def __init__(self, policy: Graph, craft: Spacecraft) -> None:
        self._policy, self._every, self._limits = (
            policy,
            craft.policy_every,
            Limits(craft).torques_mNm,
        )
        self._allocation = -np.linalg.pinv(craft.axes.astype(float))
        self._action, self._held_for = [0.0] * policy.outputs, 0

    def answer(self, tick: Tick, senses: list[float]) -> list[float]:
        if self._held_for and tick.states:
            self._held_for -= 1
        else:
            seen = [*tick.states, *tick.wheel_speeds, *self._action, *senses]
            action = evaluate(self._policy, seen) if tick.states else np.array([np.nan])
            finite = bool(np.isfinite(action).all())
            self._action = action.tolist() if finite else [0.0] * self._policy.outputs
            self._held_for = self._every - 1 if finite else 0
        motors = self._allocation @ self._action[-3:]
        motors /= max(1, *np.abs(motors) / self._limits)
        return list(motors.clip(-self._limits, self._limits).tolist())


class _NetworkAlone:
    def __init__(self, plan: Plan, truth: Truth | None) -> None:
        self._plan, self._truth = plan, truth
        self._action: list[float] = []
        self._forget()

    def answer(self, tick: Tick, senses: list[float]) -> list[float]:
        plan = self._plan
        if tick.states:
            limits = np.array([wheel.speed_limit_rad_s for wheel in plan.wheels])
            speeds = np.clip(tick.wheel_speeds, -limits, limits).tolist()
            self._propose(self._of_loops(tick.states), speeds, senses)
            driven = evaluate(plan.actuators.stage, [*chain(*self._commands), *speeds])
            if np.isfinite(driven).all():
                return list(driven.tolist())
        self._forget()
        return list(plan.actuators.default.tolist())

    def _of_loops(self, states: Sequence[float]) -> Sequence[float]:
        """Their states, and then the set-point."""
        if self._truth is None:
            return states
        motion, target = [*unit(states[ATTITUDE]), *states[RATE]], unit(states[TARGET])
        return [*loop_states(motion, target, self._truth.frame_rate), *target]

    def _propose(self, values: Sequence[float], speeds: list[float], senses: list[float]) -> None:
        plan, rest = self._plan, iter(values)
        states = [[next(rest) for _ in loop.states] for loop in plan.loops]
        if plan.policy:
            seen = [*chain(*states, *self._commands), *speeds, *rest, *self._action, *senses]
            self._action = evaluate(plan.policy, seen).tolist()
        for n, loop in enumerate(plan.loops):
            own = states[n] + (self._commands[n] if plan.delayed else [])
            raw = evaluate(loop.network.graph, self._action[plan.memory :] if plan.policy else own)
            limits = loop.network.limits
            self._commands[n] = raw.clip(limits.lower, limits.upper).tolist()

    def _forget(self) -> None:
        self._commands = [[0.0] * len(loop.commands) for loop in self._plan.loops]
        self._action = [0.0] * (self._plan.policy.outputs if self._plan.policy else 0)
