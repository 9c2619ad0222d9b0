"""Steps the mode circuit so that no bar on the network is lost. docs/board.md has the argument.

A bar that holds in the circuit's state is the circuit's *own*. Once the circuit has lost one, to
a restart, a disarming or an update, the board *holds* it: it fails the entry test until a command
lifts the bar. Every function here is pure.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from safehold_runtime.events import CLASS_BITS, OWN_CLASS, WheelStatus
from safehold_runtime.kept import (
    BAR_NAMES,
    KEPT_BARS,
    KEPT_LATCHES,
    KEPT_VERDICTS,
    NAMELESS,
    Bar,
    Kept,
    fold,
)
from safehold_runtime.plan import MAX_BARS, Plan
from safehold_runtime.signals import BOARD_SIGNALS, WHEEL_SIGNALS

Latches = tuple[bool, ...]

_ENTRY_TEST, _LEVEL_TEST, _COMMAND = map(
    list(BOARD_SIGNALS).index, ("entry_test", "level_test", "command")
)
_WHEEL_BITS = sum(WHEEL_SIGNALS.values())
NO_SAMPLE = (False,) * _COMMAND


class Inputs(NamedTuple):
    tests: Sequence[bool] = NO_SAMPLE  # the board's signals before `command`
    command: int = 0
    wheels: Sequence[int] = ()  # each wheel's and classifier's signals, as the bits of one number

    @property
    def told(self) -> bool:
        """Whether a command or a verdict came."""
        return bool(self.command) or any(wheel & 1 for wheel in self.wheels)


class Modes(NamedTuple):
    latches: Latches
    kept: Kept
    sent: int = 0  # a bit for each of the plan's bars that the ground has lifted for the orphans


def start(plan: Plan, kept: Kept) -> Modes:
    if kept.logic != _identity(plan):
        kept = replace(kept, held=(1 << len(kept.bars)) - 1, latches=0)
    if kept.wheels != _wheel_names(plan):
        # Any of these wheels may be the worn one. A plan with none passes the verdict on.
        ours = (0 if byte & OWN_CLASS else byte for byte in kept.verdicts)
        worst = max(ours, key=lambda byte: WheelStatus.from_byte(byte).urgency)
        kept = _with_verdicts(
            plan, kept, [worst] * len(plan.wheels) or [0] * len(plan.classifiers) + [worst]
        )
    latches = restored(plan, kept)
    own = _own(plan, latches) if plan.bars else _guessed(plan, kept.latches)
    if plan.bars:
        # Logic that starts barred does so at every start, whatever state it is given back.
        kept = _noted(plan, kept, own | _own(plan, _reset(plan)), kept.latches)
    return Modes(latches, _noted(plan, kept, own, kept.latches))


def restored(plan: Plan, kept: Kept) -> Latches:
    """The state to go on from after a restart or an upset. It is disarmed."""
    latches = _flipped(plan, kept.latches)
    active = latches[plan.modes.armed] or latches[plan.modes.network]
    return latches if possible(plan, latches) and not active else _reset(plan)


def possible(plan: Plan, latches: Latches) -> bool:
    named = mode_of(plan, latches) < len(plan.modes.mode_names)
    return named and plan.invariant.settle((), latches)[plan.invariant.outputs[0]]


def mode_of(plan: Plan, latches: Latches) -> int:
    return sum(latches[latch] << bit for bit, latch in enumerate(plan.modes.mode))


def step(plan: Plan, before: Modes, inputs: Inputs, may_lift: bool) -> Modes:
    kept, network = before.kept, plan.modes.network
    lifted, sent = _lifted(plan, before, inputs.command if may_lift else 0)
    if kept.held & ~lifted:
        tests = list(inputs.tests)
        tests[_ENTRY_TEST] = False
        tests[_LEVEL_TEST] &= not before.latches[network]
        inputs = inputs._replace(tests=tests)

    after = _next(plan, before.latches, inputs)
    if inputs.command and not may_lift:
        without = _next(plan, before.latches, inputs._replace(command=0))
        otherwise, obeyed = _own(plan, without), _own(plan, after)
        if otherwise and (otherwise & ~obeyed or otherwise == obeyed):  # it does more than add
            after, inputs = without, inputs._replace(command=0)

    # The state is kept anew only when it has cause to be, which spares the flash.
    quiet = Inputs(inputs.tests)
    moved = inputs.told and after != _next(plan, before.latches, quiet)
    own = kept.own if plan.bars is None else _own(plan, after)
    goes_on = after[network] and (not moved or _next(plan, after, quiet)[network])
    if goes_on and not (plan.bars and own):
        own = latches = 0
    elif moved or own != kept.own:
        latches = _lasting(plan, after)
        own = own if plan.bars else _guessed(plan, latches)
    else:
        latches = kept.latches
    if lifted or (own, latches) != (kept.own, kept.latches):
        # A guess that no longer holds was no bar.
        dropped = 0 if plan.bars else ~kept.held
        kept = _noted(plan, kept, own, latches, lifted | dropped)
    if any(wheel & 1 for wheel in inputs.wheels):
        passed_on = b"" if plan.wheels else kept.verdicts[len(inputs.wheels) :]
        kept = _with_verdicts(plan, kept, [*(wheel >> 1 for wheel in inputs.wheels), *passed_on])
    return Modes(after, kept, sent)


def lifting_commands(plan: Plan, modes: Modes) -> list[int]:
    """The codes of the commands that bring some bar nearer to being lifted."""
    codes = range(1, len(plan.modes.command_names))
    return [code for code in codes if _lifted(plan, modes, code) != _lifted(plan, modes, 0)]


def _lifted(plan: Plan, before: Modes, command: int) -> tuple[int, int]:
    """A bit for each kept bar that this command lifts, and `Modes.sent` after it."""
    kept, names = before.kept, plan.modes.command_names
    if not (kept.bars and 0 < command < len(names)):
        return 0, before.sent
    lifts, known = _lifts(plan), [_key(name) for name in names[1:]]
    its = [_bar(plan, codes) for codes in lifts if command in codes]
    lifted = _bits(known[command - 1] in bar or bar in its for bar in kept.bars)
    # An orphan has no command here. It goes once the ground has lifted all of the plan's bars.
    orphans = kept.held & _bits(not set(bar) & set(known) for bar in kept.bars)
    sent = before.sent | _bits(command in codes for codes in lifts) if orphans else 0
    if sent and sent == _bits(map(bool, lifts)):
        return lifted | orphans, 0
    return lifted, sent


def _noted(plan: Plan, kept: Kept, own: int, latches: int, lifted: int = 0) -> Kept:
    """With the circuit's `own` bars. Any other that is not lifted is held from now on."""
    owned = [_bar(plan, codes) for index, codes in enumerate(_lifts(plan)) if own >> index & 1]
    rows: list[tuple[Bar, bool]] = []
    for index, bar in enumerate(kept.bars):
        stays = not lifted >> index & 1
        if stays or bar in owned:
            rows.append((bar, stays and (bool(kept.held >> index & 1) or bar not in owned)))
    for bar in owned:
        if all(bar != other for other, _ in rows):
            rows.append((bar, False))
    if len(rows) > KEPT_BARS:
        rows[KEPT_BARS - 1 :] = [(NAMELESS, True)]
    logic = _identity(plan) if rows or latches else 0
    bars, held = tuple(bar for bar, _ in rows), _bits(held for _, held in rows)
    return replace(kept, bars=bars, held=held, logic=logic, own=own, latches=latches)


def _with_verdicts(plan: Plan, kept: Kept, statuses: Sequence[int]) -> Kept:
    """Only anomalies are kept, so that a healthy wheel costs the flash nothing."""
    verdicts = bytes(byte if byte & CLASS_BITS else 0 for byte in statuses[:KEPT_VERDICTS])
    wheels = _wheel_names(plan) if any(verdicts) else 0
    return replace(kept, wheels=wheels, verdicts=verdicts.ljust(KEPT_VERDICTS, b"\0"))


def _wheel_names(plan: Plan) -> int:
    own = (name for one in plan.classifiers for name in (one.name, *one.classes))
    return fold(map(_key, (*(wheel.name for wheel in plan.wheels), *own)))


def _lifts(plan: Plan) -> Sequence[Sequence[int]]:
    if plan.bars:
        return plan.bars.lifts
    return [(), *((code,) for code in range(1, min(len(plan.modes.command_names), MAX_BARS)))]


def _own(plan: Plan, latches: Latches) -> int:
    if plan.bars is None:
        return _guessed(plan, _lasting(plan, latches))
    values = plan.bars.circuit.settle((), latches)
    return _bits(values[literal] for literal in plan.bars.circuit.outputs)


def _guessed(plan: Plan, lasting: int) -> int:
    """For a plan that states no bars: a command lifts one if it leads back towards reset."""
    if not lasting:
        return 0
    latches = _flipped(plan, lasting)
    left = [_away(plan, _next(plan, latches, Inputs(command=c))) for c in range(len(_lifts(plan)))]
    return _bits(one < left[0] for one in left) or 1


def _lasting(plan: Plan, latches: Latches) -> int:
    """What a period with no sample, which disarms, leaves of this state; 0 if nothing of note."""
    if len(latches) > KEPT_LATCHES:
        return 0
    left, usual = (_away(plan, _next(plan, one, Inputs())) for one in (latches, _reset(plan)))
    return 0 if left == usual else left


def _next(plan: Plan, latches: Latches, inputs: Inputs) -> Latches:
    bits = [*inputs.tests, *_spread(inputs.command, BOARD_SIGNALS["command"])]
    for wheel in inputs.wheels or (0,) * (len(plan.wheels) + len(plan.classifiers)):
        bits += _spread(wheel, _WHEEL_BITS)
    return plan.modes.circuit.step(latches, bits)


def _reset(plan: Plan) -> Latches:
    return _flipped(plan, 0)


def _flipped(plan: Plan, away: int) -> Latches:
    latches = plan.modes.circuit.latches
    return tuple(bool(one.reset) != bool(away >> index & 1) for index, one in enumerate(latches))


def _away(plan: Plan, latches: Latches) -> int:
    return _bits(latches) ^ _bits(_reset(plan))


def _identity(plan: Plan) -> int:
    circuit = plan.modes.circuit
    pairs = (*((one.next, bool(one.reset)) for one in circuit.latches), *circuit.gates)
    return fold((circuit.inputs, *(word for pair in pairs for word in pair)))


def _bar(plan: Plan, codes: Sequence[int]) -> Bar:
    return (*(_key(plan.modes.command_names[code]) for code in codes), *NAMELESS)[:BAR_NAMES]


def _key(name: str) -> int:
    return fold(name.encode()) or 1


def _bits(flags: Iterable[bool]) -> int:
    return sum(flag << index for index, flag in enumerate(flags))


def _spread(number: int, width: int) -> list[bool]:
    return [bool(number >> bit & 1) for bit in range(width)]
