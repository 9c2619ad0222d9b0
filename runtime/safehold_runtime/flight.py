"""One period of flight. No I/O and no clock: time arrives with the sample.

The proofs assume exactly this step. Every test is written so that NaN fails it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from safehold_runtime import bars, events, layout
from safehold_runtime.events import Driver, Event, EventKind, Finding, Restart
from safehold_runtime.functions import Floats, clip
from safehold_runtime.graph import Graph, evaluate
from safehold_runtime.kept import NOTHING_KEPT, Kept
from safehold_runtime.link import Report, Tick
from safehold_runtime.monitoring import Monitoring
from safehold_runtime.plan import Plan
from safehold_runtime.shield import Drive
from safehold_runtime.shielding import Assessment, Shielding
from safehold_runtime.signals import Ranges

_NOTHING = Finding(0)
_END_OF_TIME = 2**64 - 1


@dataclass(eq=False)
class _Period:
    """What a period has worked out so far. With no usable sample, that is next to nothing."""

    findings: Finding
    outer: list[float]  # each loop's barrier values
    inner: list[float]
    setpoint: list[float] = field(default_factory=list)
    arm_test: bool = False
    entry_test: bool = False
    measured: list[Floats] = field(default_factory=list)  # each loop's y
    action: Floats | None = None  # the policy's, whoever drives
    # What each kind of controller would send, if that is finite: by loop, and to the actuators.
    commands: dict[Driver, list[Floats]] = field(default_factory=dict)
    actuators: dict[Driver, Floats] = field(default_factory=dict)
    driver: Driver = Driver.DEFAULT
    outcomes: list[Floats] = field(default_factory=list)  # see `Drive`
    bent: bool = False  # with the policy in charge, a substitute for its command goes out


@dataclass(eq=False)
class State:
    plan: Plan
    latches: tuple[bool, ...]
    complement: tuple[bool, ...]
    monitoring: Monitoring
    too_fast: list[int]  # by wheel: samples in a row
    cause: Restart
    kept: Kept  # for the next `start`. The network is barred while it has any `bars`
    lift_from_us: int  # an earlier Tick lifts no bar
    shielding: Shielding | None
    watched: Floats  # what `Plan.watch` carries
    sent: int = 0  # see `bars.Modes`
    postponed: int = 0  # the first Tick's command, if it would have lifted a bar
    late: bool = False  # set by whoever has a clock, if the last period missed its deadline
    steps: int = 0
    taken_us: int | None = None  # of the last fresh sample
    last: _Period | None = None  # if a controller drove in it
    # As last reported.
    armed: bool = False
    driver: Driver | None = None
    mode: int | None = None
    alarms: Finding = _NOTHING

    @property
    def modes(self) -> bars.Modes:
        return bars.Modes(self.latches, self.kept, self.sent)


def start(plan: Plan, cause: Restart = Restart.POWER_ON, kept: Kept = NOTHING_KEPT) -> State:
    """The state after a reset, which is disarmed. The plan comes from `decode_plan`."""
    modes = bars.start(plan, kept)
    monitoring = Monitoring(plan, len(layout.states(plan)), modes.kept.verdicts)
    wheels = monitoring, [0] * len(plan.wheels)
    # The first Tick may be a repeat of one from before the restart.
    lift_from_us = _END_OF_TIME if kept.bars else 0
    latches = modes.latches, _complement(modes.latches)
    watched = plan.watch.outputs - 1 if plan.watch else 0
    carried = Shielding(plan, plan.shield) if plan.shield else None, _zeros(watched)
    return State(plan, *latches, *wheels, cause, modes.kept, lift_from_us, *carried)


def step(state: State, sample: Tick, keep: Callable[[Kept], bool] = lambda _: True) -> Report:
    """Advance `state` by one period, in place.

    If `state.kept` is about to change, `keep` is to store it. Should that fail, no bar is lifted.
    """
    plan = state.plan
    findings = _admit(state, sample) | (Finding.DEADLINE_MISSED if state.late else _NOTHING)
    fresh, stale = not findings & events.UNUSABLE, Finding.STALE_SAMPLE in findings
    now = _Period(findings, [math.nan] * len(layout.gauges(plan)), [math.nan] * len(plan.loops))
    with np.errstate(all="ignore"):
        if fresh:
            _take_in(state, now, sample)
        on_time = Finding.MISSED_PERIOD not in findings
        verdicts = state.monitoring.feed(sample if fresh else None, on_time)
    if now.findings & events.ALARMS:
        now.findings |= Finding.OUTSIDE_BOX
    may_lift = sample.now_us >= state.lift_from_us and not stale
    inputs = _inputs(state, now, _command(state, sample, stale, may_lift), verdicts)
    state.lift_from_us = min(sample.now_us + 1, _END_OF_TIME)
    modes, sound = _step_modes(state, now, inputs, may_lift)
    if modes.kept != state.kept and not keep(modes.kept):
        modes, sound = _step_modes(state, now, inputs, may_lift=False)
    state.latches, state.kept, state.sent = modes
    state.complement, state.late = _complement(state.latches), False
    if not sound:
        now.findings |= Finding.MODE_STATE_BROKEN
    now.driver = _choose(plan, state.latches, now)
    state.last = None if now.driver is Driver.DEFAULT else now
    outcome = _outcome(plan, state.latches, now)
    if state.shielding:
        state.shielding.end_period(outcome)
    return _report(state, now, verdicts, outcome[len(outcome) - len(plan.actuators.signals) :])


def _admit(state: State, sample: Tick) -> Finding:
    """Whether there is a fresh sample, one period after the last."""
    plan, last_us = state.plan, state.taken_us
    per_wheel = [len(sample.wheel_speeds), len(sample.wheels_powered)]
    if sample.wheel_frictions or any(wheel.model for wheel in plan.wheels):
        per_wheel.append(len(sample.wheel_frictions))
    if len(sample.states) != len(layout.states(plan)) or set(per_wheel) != {len(plan.wheels)}:
        return Finding.NO_SAMPLE
    if sample.taken_us == last_us or not 0 <= sample.now_us - sample.taken_us <= plan.max_age_us:
        return Finding.STALE_SAMPLE
    state.taken_us = sample.taken_us
    on_time = last_us is None or sample.taken_us - last_us == plan.period_us
    return _NOTHING if on_time else Finding.MISSED_PERIOD


def _command(state: State, sample: Tick, stale: bool, may_lift: bool) -> int:
    """The first Tick's command lifts a bar only once the next Tick shows that it was no old one."""
    postponed, state.postponed = state.postponed, 0
    doubtful = state.steps == 0 and not (may_lift or stale)
    if doubtful and sample.command in bars.lifting_commands(state.plan, state.modes):
        state.postponed = sample.command
        return 0
    follows = may_lift and sample.now_us - state.lift_from_us < 2 * state.plan.period_us
    return sample.command or (postponed if follows else 0)


def _take_in(state: State, now: _Period, sample: Tick) -> None:
    """A fresh sample."""
    plan = state.plan
    states, speeds = (np.array(one, np.float32) for one in (sample.states, sample.wheel_speeds))
    now.findings |= _watch_wheels(state, speeds, sample.wheels_powered)
    first = len(states) - len(plan.channels)
    states, senses = states[:first], states[first:][list(plan.senses)]
    if shielding := state.shielding:
        on_time = not now.findings & (Finding.MISSED_PERIOD | Finding.DEADLINE_MISSED)
        found = shielding.assess(states, speeds, sample.wheels_powered, on_time, senses)
        now.findings |= found.findings
        if shielding.shield.drive:
            _note_drive(shielding.shield.drive, now, found)
        if found.values is None or not plan.loops:
            return
        states = found.values[list(shielding.shield.measured)]
    *sensed, setpoint = _by_loop(plan, states)
    now.setpoint = setpoint.tolist()
    now.findings |= _screen(plan, sensed, (speeds, setpoint))
    if plan.loops and not now.findings & events.UNUSABLE:
        _guard(state, now, sensed, speeds, senses)


def _note_drive(drive: Drive, now: _Period, found: Assessment) -> None:
    if found.proposed is not None:
        now.commands[Driver.NETWORK] = [found.proposed]
    if (values := found.values) is not None:
        now.arm_test, now.entry_test, own = (values[list(drive.tests)] <= 0).tolist()
        now.findings |= _NOTHING if now.entry_test else Finding.OUTSIDE_INNER_SET
        now.outcomes = [values[list(positions)] for positions in drive.outcomes]
        now.outer, now.bent = values[list(drive.readings)].tolist(), not own


def _by_loop(plan: Plan, values: Floats) -> list[Floats]:
    """Each loop's states, and then the set-point."""
    parts = []
    for loop in plan.loops:
        parts.append(values[: len(loop.states)])
        values = values[len(loop.states) :]
    return [*parts, values]


def _screen(plan: Plan, measured: list[Floats], others: tuple[Floats, ...]) -> Finding:
    if not all(map(_finite, (*measured, *others))):
        return Finding.SAMPLE_NOT_FINITE
    inside = all(_within(y, one.sensor_range) for one, y in zip(plan.loops, measured, strict=True))
    return _NOTHING if inside else Finding.SAMPLE_OUT_OF_RANGE


def _watch_wheels(state: State, speeds: Floats, powered: bytes) -> Finding:
    findings = _NOTHING if all(one == 1 for one in powered) else Finding.WHEEL_NOT_POWERED
    for n, (one, speed) in enumerate(zip(state.plan.wheels, speeds.tolist(), strict=True)):
        slow = abs(speed) <= one.speed_limit_rad_s
        state.too_fast[n] = 0 if slow else min(state.too_fast[n] + 1, one.debounce)
        if state.too_fast[n] == one.debounce:
            findings |= Finding.WHEEL_TOO_FAST
    return findings


def _guard(
    state: State, now: _Period, sensed: list[Floats], speeds: Floats, senses: Floats
) -> None:
    plan, last = state.plan, None if now.findings & Finding.MISSED_PERIOD else state.last
    if last and last.setpoint != now.setpoint:
        now.findings |= Finding.SETPOINT_CHANGED
    limits = np.array([one.speed_limit_rad_s for one in plan.wheels], np.float32)
    speeds = clip(speeds, -limits, limits)
    sent = last.commands[last.driver] if last else [_zeros(len(x.commands)) for x in plan.loops]
    delayed = map(np.concatenate, zip(sensed, sent, strict=True))
    seen = now.measured = list(delayed) if plan.delayed else sensed
    if plan.policy:
        before = last.action if last and last.action is not None else _zeros(plan.policy.outputs)
        action = evaluate(
            plan.policy, np.hstack((*sensed, *sent, speeds, now.setpoint, before, senses))
        )
        now.action = action if _finite(action) else None
        seen = [action[plan.memory :]] * len(plan.loops)
    # A graph that is given a value that is not finite gives none that is.
    _propose(plan, now, Driver.NETWORK, seen, speeds)
    _propose(plan, now, Driver.FALLBACK, now.measured, speeds)
    _test_levels(plan, now, last)
    if plan.watch:
        results = evaluate(plan.watch, np.hstack((state.watched, *sensed, *sent, last is not None)))
        state.watched = results[:-1] if _finite(results) else _zeros(len(state.watched))
        now.findings |= Finding.SENSOR_STUCK if results[-1] > 0 else _NOTHING


def _propose(plan: Plan, now: _Period, driver: Driver, seen: list[Floats], speeds: Floats) -> None:
    commands, is_network = [], driver is Driver.NETWORK
    for loop, inputs in zip(plan.loops, seen, strict=True):
        controller = loop.network if is_network else loop.fallback
        if not _finite(raw := evaluate(controller.graph, inputs)):
            now.findings |= Finding.NETWORK_NOT_FINITE if is_network else Finding.COMMAND_NOT_FINITE
            return
        commands.append(clip(raw, controller.limits.lower, controller.limits.upper))
    now.commands[driver] = commands
    if _finite(signals := evaluate(plan.actuators.stage, np.concatenate((*commands, speeds)))):
        now.actuators[driver] = signals
    else:
        now.findings |= Finding.COMMAND_NOT_FINITE


def _test_levels(plan: Plan, now: _Period, last: _Period | None) -> None:
    proposed = now.commands.get(Driver.NETWORK)
    # Without the command that is still on its way, y is not known.
    now.arm_test = now.entry_test = last is not None or not plan.delayed
    for index, (loop, y) in enumerate(zip(plan.loops, now.measured, strict=True)):
        guard, levels = loop.guard, loop.guard.levels
        boxed = _within(y, guard.box)
        outer, inner = evaluate(guard.outer, y).item(), math.nan
        if not plan.tests_command:
            inner = evaluate(guard.inner, y).item()
        elif proposed:
            inner = evaluate(guard.inner, np.concatenate((y, proposed[index]))).item()
        now.outer[index], now.inner[index] = outer, inner
        now.arm_test = now.arm_test and boxed and outer <= levels.arm
        now.entry_test = now.entry_test and boxed and inner <= levels.entry
        if not boxed:
            now.findings |= Finding.OUTSIDE_BOX
        if not outer <= levels.breach:
            now.findings |= Finding.OUTSIDE_OUTER_SET
        if not (boxed and inner <= levels.quiet):
            now.findings |= Finding.OUTSIDE_INNER_SET
        if not (boxed and last and _follows(guard.successor, last, index, y)):
            now.findings |= Finding.NOT_A_SUCCESSOR


def _follows(successor: Graph, last: _Period, loop: int, y: Floats) -> bool:
    inputs = np.concatenate((last.measured[loop], last.commands[last.driver][loop], y))
    return all(excess <= 0 for excess in evaluate(successor, inputs).tolist())


def _zeros(count: int) -> Floats:
    return np.zeros(count, np.float32)


def _finite(values: Floats) -> bool:
    return all(map(math.isfinite, values.tolist()))


def _within(values: Floats, ranges: Ranges) -> bool:
    rows = zip(ranges.lower.tolist(), values.tolist(), ranges.upper.tolist(), strict=True)
    return all(lower <= value <= upper for lower, value, upper in rows)


def _step_modes(
    state: State, now: _Period, inputs: bars.Inputs, may_lift: bool
) -> tuple[bars.Modes, bool]:
    """With False if the circuit had to be reset, which disarms."""
    plan, logic, modes = state.plan, state.plan.modes, state.modes
    intact = state.complement == _complement(state.latches)
    if intact:
        modes = bars.step(plan, modes, inputs, may_lift)
    else:
        modes = modes._replace(latches=bars.restored(plan, state.kept))
        if inputs.told:  # it may set a bar
            modes = bars.step(plan, modes, inputs._replace(tests=bars.NO_SAMPLE), may_lift)
    latches = modes.latches
    # Proved mode logic never fails this, but the board does not take that on trust.
    needs_driver = latches[logic.armed] or latches[logic.network]
    driven = not needs_driver or (intact and _choose(plan, latches, now) is not Driver.DEFAULT)
    if driven and bars.possible(plan, latches) and not (modes.kept.held and latches[logic.network]):
        return modes, intact
    return modes._replace(latches=bars.restored(plan, modes.kept)), False


def _inputs(state: State, now: _Period, command: int, verdicts: list[bool]) -> bars.Inputs:
    """In the order of signals.py."""
    findings = now.findings
    usable = not findings & events.UNUSABLE
    tests = (
        usable,
        bool(findings & events.BREACH),
        now.arm_test,
        now.entry_test,
        usable and not findings & events.LEVEL_TEST_FAILED,
        usable and not findings & Finding.NOT_A_SUCCESSOR,
    )
    wheels = zip(state.monitoring.statuses, verdicts, strict=True)
    return bars.Inputs(tests, command, [status << 1 | ended for status, ended in wheels])


def _complement(latches: tuple[bool, ...]) -> tuple[bool, ...]:
    return tuple(not latch for latch in latches)


def _choose(plan: Plan, latches: tuple[bool, ...], now: _Period) -> Driver:
    wanted = Driver.FALLBACK if latches[plan.modes.fallback] else Driver.DEFAULT
    wanted = Driver.NETWORK if latches[plan.modes.network] else wanted
    return wanted if now.outcomes or wanted in now.actuators else Driver.DEFAULT


def _outcome(plan: Plan, latches: tuple[bool, ...], now: _Period) -> Floats:
    """It ends with the actuators' signals."""
    if now.outcomes and now.driver is not Driver.DEFAULT:
        return now.outcomes[0 if now.driver is Driver.NETWORK else 2 - latches[plan.modes.armed]]
    return now.actuators.get(now.driver, plan.actuators.default)


def _report(state: State, now: _Period, verdicts: list[bool], actuators: Floats) -> Report:
    plan, driver, findings = state.plan, now.driver, now.findings
    armed, mode = state.latches[plan.modes.armed], bars.mode_of(plan, state.latches)
    statuses = bytes(state.monitoring.statuses)
    told = [Event(EventKind.STARTED, state.cause)] if state.steps == 0 else []
    told += (Event(EventKind.WHEEL_VERDICT, x, n) for n, x in enumerate(statuses) if verdicts[n])
    if findings & events.ALARMS != state.alarms:
        state.alarms = findings & events.ALARMS
        told.append(Event(EventKind.ALARM, state.alarms))
    if findings & Finding.MODE_STATE_BROKEN:
        told.append(Event(EventKind.MODE_RESET))
    if state.driver is Driver.NETWORK and driver is not Driver.NETWORK and findings & events.TRIP:
        told.append(Event(EventKind.GUARD_TRIPPED, findings & events.TRIP))
    if armed and not state.armed:
        told.append(Event(EventKind.ARMED))
    if state.armed and not armed:
        told.append(Event(EventKind.DISARMED, findings & events.DISARMING))
    if driver is Driver.NETWORK and state.driver is not Driver.NETWORK:
        told.append(Event(EventKind.NETWORK_TOOK_OVER))
    if driver is Driver.DEFAULT and state.driver is not Driver.DEFAULT and plan.controls:
        told.append(Event(EventKind.DEFAULT_SENT, findings & events.DISARMING))
    if mode != state.mode:
        told.append(Event(EventKind.MODE_CHANGED, mode))
    state.armed, state.driver, state.mode = armed, driver, mode
    state.steps += 1
    proposed = now.commands.get(Driver.NETWORK) or [np.full(len(layout.commands(plan)), np.nan)]
    return Report(
        step=state.steps - 1,
        armed=int(armed),
        driver=int(Driver.FALLBACK if driver is Driver.NETWORK and now.bent else driver),
        mode=mode,
        findings=int(findings & ~events.ALARMS),
        actuators=tuple(actuators.tolist()),
        outer=tuple(now.outer),
        inner=tuple(now.inner),
        wheels=statuses,
        events=tuple(event.word for event in told),
        proposed=tuple(value for one in proposed for value in one.tolist()),
    )
