"""Plans of random graphs and circuits, and samples that stray as far as a float32 can."""

from dataclasses import replace

import numpy as np

from safehold_runtime import layout
from safehold_runtime.circuit import TRUE, Circuit, Latch
from safehold_runtime.friction import BINS
from safehold_runtime.graph import ELEMENTWISE, Graph, Node, Op
from safehold_runtime.link import Tick
from safehold_runtime.plan import Actuators, Bars, Controller, Guard, Levels, Loop, ModeLogic
from safehold_runtime.signals import Signal, signal_widths
from support.graphs import random_graph
from support.plans import MAX_AGE_US, PERIOD_US, affine, changed, make_plan, make_wheel, within

EXTREMES = np.float32(
    [0, 1e-45, 1e-39, 1.2e-38, 1e-20, 0.5, 1, 16, 87, 88, 88.00001, 4096, 4096.001, 1e19, 3.4e38]
)
NOT_FINITE = np.float32([np.nan, np.inf])
_TAME = tuple(op for op in ELEMENTWISE if op not in (Op.SQRT, Op.DIV))


def wild_numbers(rng, shape, share):
    """Ordinary numbers, but for this share: extremes, any bits at all, and NaN or infinity."""
    odd = (
        rng.choice(EXTREMES, shape),
        rng.integers(2**31, size=shape, dtype=np.uint32).view(np.float32),
        rng.choice(NOT_FINITE, shape),
    )
    chosen = np.choose(rng.choice(3, shape, p=(0.6, 0.3, 0.1)), odd)
    ordinary = rng.normal(size=shape).astype(np.float32)
    return np.where(rng.random(shape) < share, np.copysign(chosen, ordinary), ordinary)


def sized_graph(rng, inputs, outputs):
    ops = _TAME if rng.random() < 0.8 else tuple(ELEMENTWISE)
    graph = random_graph(rng, inputs, exact=False, nodes=int(rng.integers(1, 7)), ops=ops)
    picks = rng.integers(graph.outputs // 2, graph.outputs, outputs).astype(np.int32)
    return Graph((*graph.nodes, Node(Op.GATHER, outputs, (len(graph.nodes) - 1,), picks)))


def signals(count):
    return tuple(Signal(f"s{index}") for index in range(count))


def random_loop(rng, name, actions, delayed, tests_command):
    states, commands = map(int, rng.integers(1, 4, 2))
    y = states + commands * delayed
    network, fallback = (
        Controller(sized_graph(rng, inputs, commands), within(*rng.choice([0, 1, 3e38], commands)))
        for inputs in (actions or y, y)
    )
    guard = Guard(
        within(*rng.choice([2.5, 3.4e38], y)),
        sized_graph(rng, y, 1),
        sized_graph(rng, y + commands * tests_command, 1),
        Levels(*rng.normal(1, size=4).astype(np.float32).tolist()),
        sized_graph(rng, 2 * y + commands, int(rng.integers(1, 3))),
    )
    sensors = within(*rng.choice([1e10, 3.4e38], states))
    return Loop(name, signals(states), signals(commands), sensors, network, fallback, guard)


def random_policy(rng, inputs, actions):
    """Dense, so that each of its inputs shows; and it may overflow."""
    weights = rng.normal(size=(actions, inputs)) * rng.choice([0.02, 0.02, 3e35])
    return affine(weights, then=Op.TANH)


def random_modes(rng, inputs):
    """Its last latches copy inputs, and number the mode, so that a wrong input shows."""
    count = int(rng.integers(3, 9))
    first = 1 + inputs + count + 4
    gates = tuple(tuple(rng.integers(2 * (first + n), size=2).tolist()) for n in range(30))
    following = rng.integers(2, 2 * (first + len(gates)), count).tolist()
    resets = [False, False, *(rng.random(count - 2) < 0.5).tolist()]
    copies = [Latch(2 * int(index)) for index in rng.integers(1, inputs + 1, 4)]
    circuit = Circuit(inputs, (*map(Latch, following, resets), *copies), gates)
    names = tuple(f"m{index}" for index in range(int(rng.choice([29, 32]))))
    commands = ("none", *(f"c{n}" for n in rng.permutation(8)[: rng.integers(7)]))
    return ModeLogic(circuit, 0, 1, 2, tuple(range(count - 1, count + 4)), names, commands, ())


def random_bars(rng, modes):
    """Each holds where two latches have given values. Some plans have more than can be kept."""
    latches, count = len(modes.circuit.latches), int(rng.choice([0, 2, 3, 20]))
    gates = tuple(tuple(rng.integers(2, 2 * latches + 2, 2).tolist()) for _ in range(count))
    outputs = tuple(2 * (1 + latches + n) for n in range(count))
    codes = range(1, len(modes.command_names))
    lifts = tuple(tuple(code for code in codes if rng.random() < 0.5) for _ in outputs)
    return Bars(Circuit(latches, gates=gates, outputs=outputs), lifts)


def with_settings(wheel, **settings):
    values = np.array(wheel.model.named._replace(**settings), np.float32)
    return changed(wheel, "model.settings", values)


def short_window(wheel, samples):
    """A wheel that gives a label after so few samples."""
    loose = {"least_speed_range_rad_s": 0.1, "most_dry_error_mNm": 99, "speed_glitch_rad_s": 99}
    quick = {
        "window_samples": samples,
        "span_samples": 2,
        "least_samples": 3,
        "dead_band_rad_s": 0.01,
    }
    return with_settings(wheel, **loose, **quick, pulse_samples=6, bin_mNm=0.1)


def short_windows(plan, samples):
    return replace(plan, wheels=tuple(short_window(wheel, samples) for wheel in plan.wheels))


def random_wheel(rng, name):
    wheel = short_window(make_wheel(name), int(rng.integers(10, 40)))
    networks = tuple(
        affine(
            rng.normal(size=(4, BINS)),
            np.add(rng.choice([0, 0.3], 4), [0.3, 0, 0, 0]),
            then=Op.RELU,
        )
        if rng.random() < 0.7
        else sized_graph(rng, BINS, 4)
        for _ in range(2)
    )
    regions = tuple(
        tuple(
            affine(rng.normal(size=(2, BINS)), -1) if rng.random() < 0.8 else None for _ in "0123"
        )
        for _ in range(2)
    )
    model = replace(wheel.model, networks=networks, regions=regions)
    return replace(wheel, model=model, debounce=int(rng.integers(1, 3)))


def random_plan(rng, loops=None, wheels=None, features=None):
    """`features` has a bit each for a set-point, a policy, a delay and a tested command."""
    features = int(rng.integers(16)) if features is None else features
    setpoints, actions = (int(rng.integers(1, 4)) * (features >> bit & 1) for bit in (0, 1))
    flags = {"delayed": bool(features & 4), "tests_command": bool(features & 8)}
    count = loops or rng.integers(1, 4)
    loops = tuple(random_loop(rng, f"loop{n}", actions, **flags) for n in range(count))
    names = [f"wheel{n}" for n in range(rng.integers(3) if wheels is None else wheels)]
    inputs, outputs = sum(len(loop.commands) for loop in loops) + len(names), rng.integers(1, 4)
    default = rng.normal(size=outputs).astype(np.float32)
    seen = sum(len(loop.states) for loop in loops) + inputs + setpoints + actions
    plan = replace(
        make_plan(1, len(names), setpoint=signals(setpoints), **flags),
        policy=random_policy(rng, seen, actions) if actions else None,
        loops=loops,
        wheels=tuple(random_wheel(rng, name) for name in names),
        actuators=Actuators(signals(outputs), sized_graph(rng, inputs, int(outputs)), default),
    )
    if len(names) > 1 and features % 2:
        plan = changed(plan, "wheels.1.model", plan.wheels[0].model)
    if rng.random() < 0.3:
        return plan
    modes = random_modes(rng, sum(signal_widths(names).values()))
    count = len(modes.circuit.latches)
    # Not both of two latches that start low.
    rare = Circuit(count, gates=((2, 2 * count),), outputs=(2 * count + 3,))
    invariant = rare if rng.random() < 0.5 else Circuit(count, outputs=(TRUE,))
    bars = random_bars(rng, modes) if rng.random() < 0.6 else None
    return replace(plan, modes=modes, invariant=invariant, bars=bars)


def random_ticks(rng, plan, count):
    setpoints = 0 if plan.shield or plan.channels else len(plan.setpoint)
    states, wheels = len(layout.states(plan)) - setpoints, len(plan.wheels)
    taken = int(rng.choice([0, 2**32 - 3 * PERIOD_US])) if rng.random() < 0.8 else 2**64 - 10**7
    viscous, dry = rng.choice([0.0, 0.02, 0.02, 0.03], wheels), np.full(wheels, 3.5)
    setpoint = wild_numbers(rng, setpoints, 0)
    for period in range(count):
        odd = rng.random(6) < 0.03
        if odd[5] or not np.isfinite(setpoint).all():
            setpoint = wild_numbers(rng, setpoints, 0.3)
        taken = (taken + PERIOD_US * (int(rng.choice([0, 2, -1])) if odd[0] else 1)) % 2**64
        age = int(rng.choice([-1, MAX_AGE_US, MAX_AGE_US + 1])) if odd[1] else 0
        speeds = 150 + 120 * np.sin(period / 7 + np.arange(wheels))
        dry = np.where(rng.random(wheels) < 0.1, rng.uniform(3.5, 5.5, wheels), dry)
        readings = np.float32([speeds, dry + viscous * speeds])
        if odd[2]:
            readings = wild_numbers(rng, readings.shape, 0.7)
        with np.errstate(invalid="ignore"):
            yield Tick(
                (taken + age) % 2**64,
                int(rng.integers(rng.choice([7, 7, 256]))) if rng.random() < 0.3 else 0,
                taken,
                (*wild_numbers(rng, states + int(odd[3]), 0.06).tolist(), *setpoint.tolist()),
                *map(tuple, readings.tolist()),
                bytes(rng.integers(3, size=wheels).tolist() if odd[4] else [1] * wheels),
            )
