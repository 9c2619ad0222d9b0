"""A flight plan as a payload, and back. No file or port is touched here.

Decoding trusts nothing, signed or not: a plan that comes out of it cannot make the step fail.
The checkers read their plan through the same code, so what is proved is what flies.
"""

from dataclasses import astuple
from typing import TYPE_CHECKING

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from safehold_runtime.circuit import Circuit
from safehold_runtime.functions import is_ieee
from safehold_runtime.graph import Graph
from safehold_runtime.image import open_image, read_public_key, verify_image
from safehold_runtime.packed import (
    MAX_VALUES,
    read_circuit,
    read_graph,
    read_ranges,
    read_signals,
    require_distinct,
    write_circuit,
    write_graph,
    write_ranges,
    write_signals,
)
from safehold_runtime.plan import (
    MAX_BARS,
    NO_ACTUATORS,
    Actuators,
    Bars,
    Controller,
    Guard,
    Levels,
    Loop,
    ModeLogic,
    Plan,
    Wheel,
)
from safehold_runtime.refusal import BundleRefused, Refusal, require
from safehold_runtime.sections import Reader, Writer
from safehold_runtime.signals import BOARD_SIGNALS, MAX_SIGNALS, WHEEL_SIGNALS

if TYPE_CHECKING:
    from safehold_runtime.classifier import Classifier

__all__ = ["BundleRefused", "Refusal", "decode_plan", "encode_plan", "load_bundle"]
__all__ += ["open_image", "read_public_key"]

# With these, a period's request and its reply each fit one frame of the link.
MAX_LOOPS = 16
MAX_WHEELS = 16
MAX_MODE_BITS = 16
MAX_MODES = 256
MAX_MEMORY = 1024  # values that a policy carries beside its action
LIFT_WORDS = 8  # for each bar: a bit for each command

# The header's flags. A board refuses any that it does not know, so a later feature can add its
# sections under a flag of its own, and bundles without it keep their bytes.
FLAG_FINE = 1
FLAG_DELAYED = 2
FLAG_TESTS_COMMAND = 4
FLAG_BARS = 8
FLAG_SHIELD = 16
FLAG_WATCH = 32
FLAG_SENSING = 64
FLAG_CLASSIFIERS = 128
# Two bytes of the flags are counts: of the set-point's values, and of a policy's action's.
SETPOINT_SHIFT = 8
ACTION_SHIFT = 16
FLAG_CHANNELS = 1 << 24
FLAG_MEMORY = 1 << 25
KNOWN_FLAGS = 0x03FFFFFF
_OF_LOOPS = FLAG_WATCH | 0xFF << SETPOINT_SHIFT
_OF_CONTROL = _OF_LOOPS | FLAG_FINE | 0xFF << ACTION_SHIFT


def load_bundle(
    data: bytes | bytearray, trusted_key: Ed25519PublicKey | None, minimum_counter: int = 0
) -> Plan:
    """The plan in a signed image, or `BundleRefused`. No plan is read before its signature."""
    image = verify_image(data, trusted_key)
    too_old = f"its counter is {image.counter}, and the least allowed is {minimum_counter}"
    require(image.counter >= minimum_counter, Refusal.ROLLBACK, too_old)
    plan = decode_plan(image.payload)
    require(plan.counter == image.counter, Refusal.COUNTER_MISMATCH)
    return plan


def encode_plan(plan: Plan) -> bytes:
    """Refuses only what the format cannot hold. Whether it can fly is for `decode_plan` to say."""
    out = Writer()
    counts = (len(plan.loops), len(plan.wheels))
    flags = FLAG_FINE * plan.fine | FLAG_DELAYED * plan.delayed | FLAG_BARS * bool(plan.bars)
    flags |= FLAG_TESTS_COMMAND * plan.tests_command | len(plan.setpoint) << SETPOINT_SHIFT
    flags |= (plan.policy.outputs - plan.memory if plan.policy else 0) << ACTION_SHIFT
    flags |= FLAG_MEMORY * bool(plan.memory or plan.senses)
    flags |= FLAG_SHIELD * bool(plan.shield) | FLAG_WATCH * bool(plan.watch)
    flags |= FLAG_SENSING * any(wheel.every > 1 or wheel.reading for wheel in plan.wheels)
    flags |= FLAG_CLASSIFIERS * bool(plan.classifiers) | FLAG_CHANNELS * bool(plan.channels)
    out.words((plan.counter, plan.period_us, plan.max_age_us, flags, *counts))
    out.texts((plan.name,))
    out.texts(plan.claims)
    out.raw(plan.evidence_sha256)
    for loop in plan.loops:
        _write_loop(out, loop)
    if plan.wheels:
        from safehold_runtime.packed_wheels import write_sensing, write_wheels

        write_wheels(out, plan.wheels)
        write_sensing(out, plan.wheels if flags & FLAG_SENSING else ())
    if plan.channels:
        write_signals(out, plan.channels)
    if plan.classifiers:
        from safehold_runtime.packed_classifiers import write_classifier

        out.words((len(plan.classifiers),))
        for classifier in plan.classifiers:
            write_classifier(out, classifier)
    if plan.controls:
        write_signals(out, plan.actuators.signals)
        if plan.actuators.graph:
            write_graph(out, plan.actuators.graph)
        out.floats(plan.actuators.default)
    _write_modes(out, plan.modes)
    write_circuit(out, plan.invariant)
    if plan.setpoint:
        write_signals(out, plan.setpoint)
    if plan.shield:
        from safehold_runtime.shield import write_shield

        write_shield(out, plan.shield)
    if flags & FLAG_MEMORY:
        out.words((plan.memory,))
        out.words(plan.senses)
    if plan.policy:
        write_graph(out, plan.policy)
    if plan.bars:
        write_bars(out, plan.bars)
    if plan.watch:
        out.words((plan.watch.outputs - 1,))
        write_graph(out, plan.watch)
    return out.finish()


def decode_plan(payload: bytes | memoryview) -> Plan:
    """The plan in an unsigned payload, or `BundleRefused`."""
    require(is_ieee(), Refusal.WRONG_ANSWER, "it flushes subnormal numbers, or rounds otherwise")
    source = Reader(payload)
    counter, period_us, max_age_us, flags, loop_count, wheel_count = source.words(6)
    require(not flags & ~KNOWN_FLAGS, Refusal.UNKNOWN_FORMAT, "it needs a later board")
    controls = loop_count or flags & FLAG_SHIELD
    needless = 0 if loop_count else _OF_LOOPS if controls else _OF_CONTROL
    busy = controls or wheel_count or flags & FLAG_CLASSIFIERS
    require(period_us > 0 and busy and not flags & needless, Refusal.BAD_VALUE, "the plan's header")
    require(loop_count <= MAX_LOOPS, Refusal.TOO_LARGE, f"more than {MAX_LOOPS} loops")
    require(wheel_count <= MAX_WHEELS, Refusal.TOO_LARGE, f"more than {MAX_WHEELS} wheels")
    setpoints, actions = flags >> SETPOINT_SHIFT & 0xFF, flags >> ACTION_SHIFT & 0xFF
    fits = max(setpoints, actions) <= MAX_SIGNALS
    require(fits, Refusal.TOO_LARGE, f"more than {MAX_SIGNALS} signals")
    (name,), claims, evidence_sha256 = source.texts(1), source.texts(), source.raw(32)
    loops = tuple(_read_loop(source, flags) for _ in range(loop_count))
    wheels: tuple[Wheel, ...] = ()
    if wheel_count:
        from safehold_runtime.packed_wheels import read_sensing, read_wheels

        wheels = read_wheels(source, wheel_count)
        wheels = tuple(read_sensing(source, wheels)) if flags & FLAG_SENSING else wheels
    channels = read_signals(source) if flags & FLAG_CHANNELS else ()
    classifiers = _read_classifiers(source, wheels) if flags & FLAG_CLASSIFIERS else ()
    require_distinct([loop.name for loop in loops])
    require_distinct([x.name for x in wheels] + [x.name for x in classifiers])
    states, commands = sum(len(x.states) for x in loops), sum(len(x.commands) for x in loops)
    actuators = NO_ACTUATORS
    if controls:
        actuators = _read_actuators(source, commands and commands + len(wheels))
    verdict_bits = (len(wheels) + len(classifiers)) * sum(WHEEL_SIGNALS.values())
    modes = _read_modes(source, sum(BOARD_SIGNALS.values()) + verdict_bits)
    invariant = read_invariant(source, modes.circuit)
    setpoint = read_signals(source) if setpoints else ()
    require(len(setpoint) == setpoints, Refusal.BAD_VALUE, "the set-point")
    shield, seen = None, states + commands + len(wheels) + setpoints
    if flags & FLAG_SHIELD:
        from safehold_runtime.shield import read_shield

        shield = read_shield(
            source, states + setpoints, len(wheels), len(actuators.signals), actions
        )
        seen += 0 if loops else len(shield.states)
    (memory,), senses = (source.words(1), source.words()) if flags & FLAG_MEMORY else ((0,), [])
    sound = memory <= MAX_MEMORY and len(senses) <= len(channels) > max(senses, default=-1)
    require(
        sound and (actions or not flags & FLAG_MEMORY), Refusal.BAD_VALUE, "the policy's memory"
    )
    carried = memory + actions
    policy = (
        read_graph(source, "policy", seen + carried + len(senses), carried) if actions else None
    )
    bars = read_bars(source, modes) if flags & FLAG_BARS else None
    watch = _read_watch(source, states + commands) if flags & FLAG_WATCH else None
    sample = (len(shield.states) if shield else states + setpoints) + len(channels)
    for one in classifiers:
        require(
            one.reads_within(sample + 2 * len(wheels)), Refusal.BAD_VALUE, f"{one.name}: its inputs"
        )
    source.finish()
    return Plan(
        name=name,
        counter=counter,
        period_us=period_us,
        max_age_us=max_age_us,
        loops=loops,
        wheels=wheels,
        actuators=actuators,
        modes=modes,
        invariant=invariant,
        fine=bool(flags & FLAG_FINE),
        claims=claims,
        evidence_sha256=evidence_sha256,
        delayed=bool(flags & FLAG_DELAYED),
        tests_command=bool(flags & FLAG_TESTS_COMMAND),
        setpoint=setpoint,
        policy=policy,
        bars=bars,
        shield=shield,
        watch=watch,
        channels=channels,
        classifiers=classifiers,
        memory=memory,
        senses=tuple(senses),
    )


def _read_classifiers(source: Reader, wheels: tuple[Wheel, ...]) -> "tuple[Classifier, ...]":
    from safehold_runtime.packed_classifiers import read_classifier

    (count,) = source.words(1)
    require(count > 0, Refusal.BAD_VALUE, "the number of classifiers")
    few = count <= MAX_WHEELS - len(wheels)
    require(few, Refusal.TOO_LARGE, f"more than {MAX_WHEELS} wheels and classifiers")
    return tuple(read_classifier(source, wheels) for _ in range(count))


def _read_watch(source: Reader, seen: int) -> Graph:
    (carried,) = source.words(1)
    require(carried <= MAX_VALUES, Refusal.TOO_LARGE, "the watch carries too much")
    return read_graph(source, "watch", carried + seen + 1, carried + 1)


def _write_loop(out: Writer, loop: Loop) -> None:
    out.texts((loop.name,))
    write_signals(out, loop.states)
    write_signals(out, loop.commands)
    write_ranges(out, loop.sensor_range)
    for controller in (loop.network, loop.fallback):
        write_graph(out, controller.graph)
        write_ranges(out, controller.limits)
    write_guard(out, loop.guard)


def write_guard(out: Writer, guard: Guard) -> None:
    write_ranges(out, guard.box)
    write_graph(out, guard.outer)
    write_graph(out, guard.inner)
    out.floats(astuple(guard.levels))
    write_graph(out, guard.successor)


def read_guard(source: Reader, name: str, y: int, u: int, tests_command: bool) -> Guard:
    """For a loop with so many measurements and commands."""
    return Guard(
        read_ranges(source, y),
        read_graph(source, f"{name}.outer", y, 1),
        read_graph(source, f"{name}.inner", y + u * tests_command, 1),
        Levels(*source.floats(4).tolist()),
        read_graph(source, f"{name}.successor", 2 * y + u, None),
    )


def _read_loop(source: Reader, flags: int) -> Loop:
    (name,) = source.texts(1)
    states, commands = read_signals(source), read_signals(source)
    sensor_range = read_ranges(source, len(states))
    y = len(states) + len(commands) * bool(flags & FLAG_DELAYED)
    network, fallback = (
        Controller(
            read_graph(source, f"{name}.{role}", inputs, len(commands)),
            read_ranges(source, len(commands)),
        )
        for role, inputs in (("network", flags >> ACTION_SHIFT & 0xFF or y), ("fallback", y))
    )
    guard = read_guard(source, name, y, len(commands), bool(flags & FLAG_TESTS_COMMAND))
    return Loop(name, states, commands, sensor_range, network, fallback, guard)


def _read_actuators(source: Reader, inputs: int) -> Actuators:
    signals = read_signals(source)
    graph = read_graph(source, "actuators", inputs, len(signals)) if inputs else None
    return Actuators(signals, graph, source.floats(len(signals)))


def _write_modes(out: Writer, modes: ModeLogic) -> None:
    write_circuit(out, modes.circuit)
    out.words((modes.armed, modes.network, modes.fallback))
    out.words(modes.mode)
    out.texts(modes.mode_names)
    out.texts(modes.command_names)
    out.texts(modes.property_names)


def _read_modes(source: Reader, inputs: int) -> ModeLogic:
    circuit = read_circuit(source, "modes", inputs)
    (armed, network, fallback), mode = source.words(3), tuple(source.words())
    names, commands, properties = source.texts(), source.texts(), source.texts(len(circuit.bad))
    bad = Refusal.BAD_CIRCUIT
    require(max(armed, network, fallback, *mode) < len(circuit.latches), bad, "no such latch")
    resets = (circuit.latches[armed].reset, circuit.latches[network].reset)
    require(not any(resets), bad, "it starts armed, or with the network driving")
    require(len(mode) <= MAX_MODE_BITS and 0 < len(names) <= 1 << len(mode), bad, "mode names")
    require(len(names) <= MAX_MODES, Refusal.TOO_LARGE, f"more than {MAX_MODES} modes")
    first = sum(bool(circuit.latches[latch].reset) << bit for bit, latch in enumerate(mode))
    require(first < len(names), bad, "it starts in a mode that has no name")
    fits = len(commands) <= 1 << BOARD_SIGNALS["command"]
    require(fits and commands[:1] == ("none",), bad, "command names")
    require_distinct(names)
    require_distinct(commands)
    return ModeLogic(circuit, armed, network, fallback, mode, names, commands, properties)


def read_invariant(source: Reader, circuit: Circuit) -> Circuit:
    invariant = read_circuit(source, "invariant", len(circuit.latches))
    shaped = len(invariant.outputs) == 1 and not invariant.latches
    require(shaped, Refusal.BAD_CIRCUIT, "the invariant needs one output and no latches")
    at_reset = invariant.settle((), [bool(latch.reset) for latch in circuit.latches])
    require(at_reset[invariant.outputs[0]], Refusal.BAD_CIRCUIT, "the invariant fails at reset")
    return invariant


def write_bars(out: Writer, bars: Bars) -> None:
    write_circuit(out, bars.circuit)
    masks = [sum(1 << code for code in codes) for codes in bars.lifts]
    out.words([mask >> 32 * word & 0xFFFFFFFF for mask in masks for word in range(LIFT_WORDS)])


def read_bars(source: Reader, modes: ModeLogic) -> Bars:
    circuit = read_circuit(source, "bars", len(modes.circuit.latches))
    count = len(circuit.outputs)
    require(not circuit.latches, Refusal.BAD_CIRCUIT, "the bars have latches")
    require(count <= MAX_BARS, Refusal.TOO_LARGE, f"more than {MAX_BARS} bars")
    words = source.words(count * LIFT_WORDS)
    lifts = tuple(
        tuple(code for code in range(32 * LIFT_WORDS) if words[at + code // 32] >> code % 32 & 1)
        for at in range(0, len(words), LIFT_WORDS)
    )
    named = all(0 < code < len(modes.command_names) for codes in lifts for code in codes)
    require(named, Refusal.BAD_CIRCUIT, "a bar is lifted by a command that has no name")
    return Bars(circuit, lifts)
