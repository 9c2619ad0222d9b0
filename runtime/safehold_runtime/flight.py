"""One period of flight. No I/O and no clock: time arrives with the sample.

The proofs assume exactly this step. Every test is written so that NaN fails it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from safehold_runtime import bars
from safehold_runtime.events import (
    BREACH,
    DISARMING,
    LOUD,
    TRIP,
    UNUSABLE,
    Driver,
    Event,
    EventKind,
    Finding,
    Restart,
    WheelStatus,
)
from safehold_runtime.functions import Floats
from safehold_runtime.graph import Graph, evaluate
from safehold_runtime.kept import NOTHING_KEPT, Kept
from safehold_runtime.link import Report, Tick
from safehold_runtime.plan import Controller, Loop, Plan, Ranges
from safehold_runtime.wheel import Monitor

_NOTHING = Finding(0)
_END_OF_TIME = 2**64 - 1


@dataclass(frozen=True, eq=False)
class _Command:
    """What one kind of controller would send."""

    loops: list[Floats]  # each loop's clipped commands
    actuators: Floats


@dataclass(frozen=True, eq=False)
class _Driven:
    """A period with a usable sample, in which a controller drove."""

    measured: list[Floats]  # each loop's y
    commands: list[Floats]
    setpoint: Floats
    action: Floats | None  # the policy's, whoever drove


@dataclass(eq=False)
class _Watch:
    monitor: Monitor
    status: WheelStatus
    too_fast: int = 0  # samples in a row


@dataclass(eq=False)
class State:
    plan: Plan
    latches: tuple[bool, ...]
    complement: tuple[bool, ...]
    wheels: list[_Watch]
    cause: Restart
    kept: Kept  # for the next `start`. The network is barred while it has any `bars`
    lift_from_us: int  # an earlier Tick lifts no bar
    sent: int = 0  # see `bars.Modes`
    postponed: int = 0  # the first Tick's command, if it would have lifted a bar
    late: bool = False  # set by whoever has a clock, if the last period missed its deadline
    steps: int = 0
    taken_us: int | None = None  # of the last fresh sample
    last: _Driven | None = None
    # As last reported.
    armed: bool = False
    driver: Driver | None = None
    mode: int | None = None


@dataclass(frozen=True, eq=False)
class _Tests:
    """What the barriers say."""

    outer: tuple[float, ...]
    inner: tuple[float, ...]
    arm: bool = False
    entry: bool = False


@dataclass(frozen=True, eq=False)
class _Guarded:
    findings: Finding
    tests: _Tests
    # None unless it is finite, up to the actuators.
    network: _Command | None = None
    fallback: _Command | None = None
    measured: list[Floats] = field(default_factory=list)  # each loop's y
    action: Floats | None = None
    proposed: list[Floats] | None = None  # by each loop's network


def start(plan: Plan, cause: Restart = Restart.POWER_ON, kept: Kept = NOTHING_KEPT) -> State:
    """The state after a reset, which is disarmed. The plan comes from `decode_plan`."""
    modes = bars.start(plan, kept)
    wheels = [
        _Watch(Monitor(one.model), WheelStatus.from_byte(byte))
        for one, byte in zip(plan.wheels, modes.kept.verdicts, strict=False)
    ]
    # The first Tick may be a repeat of one from before the restart.
    lift_from_us = _END_OF_TIME if kept.bars else 0
    latches = modes.latches
    return State(plan, latches, _complement(latches), wheels, cause, modes.kept, lift_from_us)


def step(state: State, sample: Tick, keep: Callable[[Kept], bool] = lambda _: True) -> Report:
    """Advance `state` by one period, in place.

    If `state.kept` is about to change, `keep` is to store it. Should that fail, no bar is lifted.
    """
    plan = state.plan
    with np.errstate(all="ignore"):
        findings = _admit(state, sample)
        if state.late:
            findings |= Finding.DEADLINE_MISSED
            state.late = False
        fresh = not findings & UNUSABLE
        values = np.array(sample.states, np.float32)
        speeds = np.array(sample.wheel_speeds, np.float32)
        *measured, setpoint = _by_loop(plan, values)
        if fresh:
            findings |= _screen(plan, measured, (speeds, setpoint))
            findings |= _watch_wheels(state, speeds, sample.wheels_powered)
        if findings & UNUSABLE:
            unknown = (math.nan,) * len(plan.loops)
            guarded = _Guarded(findings, _Tests(unknown, unknown))
        else:
            guarded = _guard(state, findings, measured, speeds, setpoint)
    verdicts = _feed_monitors(state, sample if fresh else None)
    findings = guarded.findings
    stale = bool(findings & Finding.STALE_SAMPLE)
    may_lift = sample.now_us >= state.lift_from_us and not stale
    inputs = _inputs(state, guarded, _command(state, sample, stale, may_lift), verdicts)
    state.lift_from_us = min(sample.now_us + 1, _END_OF_TIME)
    modes, sound = _step_modes(state, guarded, inputs, may_lift)
    if modes.kept != state.kept and not keep(modes.kept):
        modes, sound = _step_modes(state, guarded, inputs, may_lift=False)
    state.latches, state.kept, state.sent = modes
    state.complement = _complement(state.latches)
    if not sound:
        findings |= Finding.MODE_STATE_BROKEN
    driver, command = _choose(plan, state.latches, guarded)
    state.last = None
    if command:
        state.last = _Driven(guarded.measured, command.loops, setpoint, guarded.action)
    return _report(state, guarded, findings, driver, command, verdicts)


def _admit(state: State, sample: Tick) -> Finding:
    """Whether there is a fresh sample, one period after the last."""
    plan, last_us = state.plan, state.taken_us
    per_wheel = (sample.wheel_speeds, sample.wheel_frictions, sample.wheels_powered)
    states = sum(len(loop.states) for loop in plan.loops) + len(plan.setpoint)
    if len(sample.states) != states or any(len(one) != len(plan.wheels) for one in per_wheel):
        return Finding.NO_SAMPLE
    if sample.taken_us == last_us or not 0 <= sample.now_us - sample.taken_us <= plan.max_age_us:
        return Finding.STALE_SAMPLE
    state.taken_us = sample.taken_us
    on_time = last_us is None or sample.taken_us - last_us == plan.period_us
    return _NOTHING if on_time else Finding.MISSED_PERIOD


def _command(state: State, sample: Tick, stale: bool, may_lift: bool) -> int:
    """The first Tick's command lifts a bar only once the next Tick shows that it was no old one."""
    postponed, state.postponed = state.postponed, 0
    if state.steps == 0 and not (may_lift or stale):
        modes = bars.Modes(state.latches, state.kept, state.sent)
        if sample.command in bars.lifting_commands(state.plan, modes):
            state.postponed = sample.command
            return 0
    follows = may_lift and sample.now_us - state.lift_from_us < 2 * state.plan.period_us
    return sample.command or (postponed if follows else 0)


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
    for one, watch, speed in zip(state.plan.wheels, state.wheels, speeds.tolist(), strict=True):
        slow = abs(speed) <= one.speed_limit_rad_s
        watch.too_fast = 0 if slow else min(watch.too_fast + 1, one.debounce)
        if watch.too_fast == one.debounce:
            findings |= Finding.WHEEL_TOO_FAST
    return findings


def _guard(
    state: State, findings: Finding, sensed: list[Floats], speeds: Floats, setpoint: Floats
) -> _Guarded:
    plan = state.plan
    last = None if findings & Finding.MISSED_PERIOD else state.last
    if last and last.setpoint.tolist() != setpoint.tolist():
        findings |= Finding.SETPOINT_CHANGED
    limits = np.array([one.speed_limit_rad_s for one in plan.wheels], np.float32)
    speeds = _clip(speeds, Ranges(-limits, limits))
    sent = last.commands if last else [np.zeros(len(x.commands), np.float32) for x in plan.loops]
    measured = list(map(np.concatenate, zip(sensed, sent, strict=True))) if plan.delayed else sensed

    action, networks = None, [loop.network for loop in plan.loops]
    if plan.policy:
        action = _act(plan.policy, [*sensed, *sent, speeds, setpoint], last)
        proposed = None if action is None else _propose(networks, [action] * len(networks))
    else:
        proposed = _propose(networks, measured)

    tests, failed = _test_levels(plan, measured, proposed, last)
    findings |= failed
    network = _actuate(plan, proposed, speeds)
    fallback = _actuate(plan, _propose([loop.fallback for loop in plan.loops], measured), speeds)
    if proposed is None:
        findings |= Finding.NETWORK_NOT_FINITE
    if fallback is None or (network is None and proposed is not None):
        findings |= Finding.COMMAND_NOT_FINITE
    return _Guarded(findings, tests, network, fallback, measured, action, proposed)


def _test_levels(
    plan: Plan, measured: list[Floats], proposed: list[Floats] | None, last: _Driven | None
) -> tuple[_Tests, Finding]:
    findings, outers, inners = _NOTHING, [], []
    # Without the command that is still on its way, y is not known.
    arm_test = entry_test = last is not None or not plan.delayed
    for index, (loop, y) in enumerate(zip(plan.loops, measured, strict=True)):
        guard, levels = loop.guard, loop.guard.levels
        boxed = _within(y, guard.box)
        outer, inner = evaluate(guard.outer, y).item(), math.nan
        if not plan.tests_command:
            inner = evaluate(guard.inner, y).item()
        elif proposed:
            inner = evaluate(guard.inner, np.concatenate((y, proposed[index]))).item()
        outers.append(outer)
        inners.append(inner)
        arm_test = arm_test and boxed and outer <= levels.arm
        entry_test = entry_test and boxed and inner <= levels.entry
        if not boxed:
            findings |= Finding.OUTSIDE_BOX
        if not outer <= levels.breach:
            findings |= Finding.OUTSIDE_OUTER_SET
        if not (boxed and inner <= levels.quiet):
            findings |= Finding.OUTSIDE_INNER_SET
        if not (boxed and last and _follows(loop, last.measured[index], last.commands[index], y)):
            findings |= Finding.NOT_A_SUCCESSOR
    return _Tests(tuple(outers), tuple(inners), arm_test, entry_test), findings


def _act(policy: Graph, seen: list[Floats], last: _Driven | None) -> Floats | None:
    before = (
        np.zeros(policy.outputs, np.float32) if not last or last.action is None else last.action
    )
    action = evaluate(policy, np.concatenate((*seen, before)))
    return action if _finite(action) else None


def _follows(loop: Loop, last_y: Floats, last_commands: Floats, y: Floats) -> bool:
    excess = evaluate(loop.guard.successor, np.concatenate((last_y, last_commands, y)))
    return all(value <= 0 for value in excess.tolist())


def _propose(controllers: list[Controller], measured: list[Floats]) -> list[Floats] | None:
    commands = []
    for controller, y in zip(controllers, measured, strict=True):
        raw = evaluate(controller.graph, y)
        if not _finite(raw):
            return None
        commands.append(_clip(raw, controller.limits))
    return commands


def _actuate(plan: Plan, commands: list[Floats] | None, speeds: Floats) -> _Command | None:
    if commands is None:
        return None
    signals = evaluate(plan.actuators.graph, np.concatenate((*commands, speeds)))
    return _Command(commands, signals) if _finite(signals) else None


def _finite(values: Floats) -> bool:
    return all(map(math.isfinite, values.tolist()))


def _within(values: Floats, ranges: Ranges) -> bool:
    rows = zip(ranges.lower.tolist(), values.tolist(), ranges.upper.tolist(), strict=True)
    return all(lower <= value <= upper for lower, value, upper in rows)


def _clip(values: Floats, ranges: Ranges) -> Floats:
    """Spelled as comparisons, which pins down the sign of a zero."""
    raised = np.where(values < ranges.lower, ranges.lower, values)
    return np.where(raised > ranges.upper, ranges.upper, raised)


def _feed_monitors(state: State, sample: Tick | None) -> list[bool]:
    """For each wheel, whether a window ended."""
    ended = []
    for index, watch in enumerate(state.wheels):
        speed = sample.wheel_speeds[index] if sample else math.nan
        friction = sample.wheel_frictions[index] if sample else math.nan
        verdict = watch.monitor.feed(speed, friction)
        if verdict is not None:
            known = verdict.label is not None
            watch.status = WheelStatus(verdict.anomaly, verdict.urgency, verdict.certified, known)
        ended.append(verdict is not None)
    return ended


def _step_modes(
    state: State, guarded: _Guarded, inputs: bars.Inputs, may_lift: bool
) -> tuple[bars.Modes, bool]:
    """With False if the circuit had to be reset, which disarms."""
    plan, logic = state.plan, state.plan.modes
    modes = bars.Modes(state.latches, state.kept, state.sent)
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
    driven = not needs_driver or (intact and _choose(plan, latches, guarded)[1] is not None)
    if driven and bars.possible(plan, latches) and not (modes.kept.held and latches[logic.network]):
        return modes, intact
    return modes._replace(latches=bars.restored(plan, modes.kept)), False


def _inputs(state: State, guarded: _Guarded, command: int, verdicts: list[bool]) -> bars.Inputs:
    """In the order of signals.py."""
    findings = guarded.findings
    usable = not findings & UNUSABLE
    tests = (
        usable,
        bool(findings & BREACH),
        guarded.tests.arm,
        guarded.tests.entry,
        usable and not findings & LOUD,
        usable and not findings & Finding.NOT_A_SUCCESSOR,
    )
    wheels = zip(state.wheels, verdicts, strict=True)
    return bars.Inputs(tests, command, [watch.status.byte << 1 | ended for watch, ended in wheels])


def _complement(latches: tuple[bool, ...]) -> tuple[bool, ...]:
    return tuple(not latch for latch in latches)


def _choose(
    plan: Plan, latches: tuple[bool, ...], guarded: _Guarded
) -> tuple[Driver, _Command | None]:
    if latches[plan.modes.network]:
        if guarded.network:
            return Driver.NETWORK, guarded.network
    elif latches[plan.modes.fallback] and guarded.fallback:
        return Driver.FALLBACK, guarded.fallback
    return Driver.DEFAULT, None


def _report(
    state: State,
    guarded: _Guarded,
    findings: Finding,
    driver: Driver,
    command: _Command | None,
    verdicts: list[bool],
) -> Report:
    modes = state.plan.modes
    armed = state.latches[modes.armed]
    mode = bars.mode_of(state.plan, state.latches)
    events = [Event(EventKind.STARTED, state.cause)] if state.steps == 0 else []
    events += (
        Event(EventKind.WHEEL_VERDICT, watch.status.byte, index)
        for index, watch in enumerate(state.wheels)
        if verdicts[index]
    )
    if findings & Finding.MODE_STATE_BROKEN:
        events.append(Event(EventKind.MODE_RESET))
    if state.driver is Driver.NETWORK and driver is not Driver.NETWORK and findings & TRIP:
        events.append(Event(EventKind.GUARD_TRIPPED, findings & TRIP))
    if armed and not state.armed:
        events.append(Event(EventKind.ARMED))
    if state.armed and not armed:
        events.append(Event(EventKind.DISARMED, findings & DISARMING))
    if driver is Driver.NETWORK and state.driver is not Driver.NETWORK:
        events.append(Event(EventKind.NETWORK_TOOK_OVER))
    if driver is Driver.DEFAULT and state.driver is not Driver.DEFAULT:
        events.append(Event(EventKind.DEFAULT_SENT, findings & DISARMING))
    if mode != state.mode:
        events.append(Event(EventKind.MODE_CHANGED, mode))
    state.armed, state.driver, state.mode = armed, driver, mode
    state.steps += 1
    return Report(
        step=state.steps - 1,
        armed=int(armed),
        driver=int(driver),
        mode=mode,
        findings=int(findings),
        actuators=tuple((command.actuators if command else state.plan.actuators.default).tolist()),
        outer=guarded.tests.outer,
        inner=guarded.tests.inner,
        wheels=bytes(watch.status.byte for watch in state.wheels),
        events=tuple(event.word for event in events),
        proposed=_end_to_end(state.plan, guarded.proposed),
    )


def _end_to_end(plan: Plan, commands: list[Floats] | None) -> tuple[float, ...]:
    if commands is None:
        return (math.nan,) * sum(len(loop.commands) for loop in plan.loops)
    return tuple(value for one in commands for value in one.tolist())
