"""A shield in flight: what it remembers, and its part of each period."""

from typing import NamedTuple

import numpy as np

from safehold_runtime.events import Finding
from safehold_runtime.functions import Floats, clip
from safehold_runtime.graph import evaluate
from safehold_runtime.plan import Plan
from safehold_runtime.shield import Shield

_NONE = np.zeros(0, np.float32)


class Assessment(NamedTuple):
    findings: Finding
    values: Floats | None = None  # all of the graph's, if it gave any
    proposed: Floats | None = None  # the policy's commands, if they are finite


class Shielding:
    def __init__(self, plan: Plan, shield: Shield) -> None:
        self.plan, self.shield = plan, shield
        self.memory = np.zeros(shield.remembered(len(plan.actuators.signals)), np.float32)
        self._essential = np.array(
            [shield.essential >> n & 1 for n in range(len(shield.states))], bool
        )
        self._action = np.zeros(plan.policy.outputs if plan.policy else 0, np.float32)
        self._held_for = 0  # more periods
        self._assessed = self._continues = False

    def assess(
        self, states: Floats, speeds: Floats, powered: bytes, on_time: bool, senses: Floats = _NONE
    ) -> Assessment:
        shield, running = self.shield, np.frombuffer(powered, np.uint8) == 1
        known = np.isfinite(speeds)
        if not np.isfinite(states[self._essential]).all() or (running & ~known).any():
            return Assessment(Finding.SAMPLE_NOT_FINITE)
        speeds, continues = np.where(known, speeds, np.float32(0)), self._continues and on_time
        parts = [self.memory, np.where(np.isfinite(states), states, np.inf), speeds, running]
        parts.append(np.array([continues]))
        findings, proposed = Finding(0), None
        if drive := shield.drive:
            acted = self._act((states, speeds), senses, continues, drive.policy_every)
            commands = self._action[-len(drive.commands) :]
            parts += (commands, np.array([acted]))
            findings, proposed = (
                (findings, commands) if acted else (Finding.NETWORK_NOT_FINITE, None)
            )
        inputs = np.concatenate(parts, dtype=np.float32)
        values = shield.graph.evaluate(clip(inputs, shield.ranges.lower, shield.ranges.upper))
        if np.isnan(values[0]):
            self.memory[:] = 0
            # Loops would be left with no states.
            failure = Finding.COMMAND_NOT_FINITE if drive else Finding.SAMPLE_NOT_FINITE
            return Assessment(findings | failure, None, proposed)
        for position, raised in shield.alarms:
            if values[position] > 0:
                findings |= raised
        self.memory[: len(shield.carried)] = values[list(shield.carried)]
        self._assessed = True
        return Assessment(findings, values, proposed)

    def _act(
        self, sample: tuple[Floats, Floats], senses: Floats, continues: bool, every: int
    ) -> bool:
        if continues and self._held_for:
            self._held_for -= 1
            return True
        before = self._action if continues else np.zeros_like(self._action)
        seen = np.concatenate((*sample, before, senses))
        action = evaluate(self.plan.policy, seen) if self.plan.policy else before
        finite = bool(np.isfinite(action).all())
        self._action = action if finite else np.zeros_like(action)
        self._held_for = every - 1 if finite else 0
        return finite

    def end_period(self, outcome: Floats) -> None:
        """Every period. The outcome may be the actuators' signals alone, which carries zeros."""
        self.memory[len(self.shield.carried) :] = 0
        self.memory[-len(outcome) :] = outcome
        self._continues, self._assessed = self._assessed, False
