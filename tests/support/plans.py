"""A small flight plan, built by hand so that tests can work out what a board must do.

Each loop measures (x, v). Its outer value is |x| and its inner value 10|x|. The network commands
-4x, clipped to 1; the fallback -x, clipped to 2. A successor has v within 1 of the last v plus the
last command. The one actuator is the sum of the commands and of the wheels' speeds / 128.
"""

from dataclasses import replace

import numpy as np
import pytest

from safehold_offline.model.builder import Builder
from safehold_runtime.circuit import FALSE, TRUE, Circuit, Latch
from safehold_runtime.friction import BINS, Settings
from safehold_runtime.graph import Op
from safehold_runtime.link import Tick
from safehold_runtime.plan import Actuators, Controller, Guard, Levels, Loop, ModeLogic, Plan, Wheel
from safehold_runtime.refusal import BundleRefused
from safehold_runtime.signals import Ranges, Signal, signal_widths
from safehold_runtime.wheel import WheelModel

PERIOD_US = 1_000_000
MAX_AGE_US = 1000
DEFAULT = 0.25
WINDOW = 200
USE_FALLBACK = 1


def affine(weights, bias=0.0, then=None):
    builder = Builder(np.atleast_2d(weights).shape[1])
    value = builder.dense(builder.input, weights, bias, exact=False)
    return builder.finish(builder.apply(then, value, exact=False) if then else value)


def within(*radii):
    return Ranges(-np.array(radii, np.float32), np.array(radii, np.float32))


def make_loop(name):
    successor = affine([[0, -1, -1, 0, 1], [0, 1, 1, 0, -1]], -1)
    levels = Levels(arm=2.0, breach=3.0, entry=5.0, quiet=10.0)
    outer, inner = affine([1, 0], then=Op.ABS), affine([10, 0], then=Op.ABS)
    return Loop(
        name,
        (Signal("x", "m"), Signal("v", "m/s")),
        (Signal("u", "N"),),
        within(100, 100),
        Controller(affine([-4, 0]), within(1)),
        Controller(affine([-1, 0]), within(2)),
        Guard(within(4, 8), outer, inner, levels, successor),
    )


def make_wheel(name):
    values = dict.fromkeys(Settings._fields, 1.0) | {
        "window_samples": WINDOW,
        "span_samples": 16,
        "least_cut_score": 11,
        "least_jump_score": 25,
        "speed_glitch_rad_s": 5,
        "noise_mNm": 0.05,
        "noise_floor_mNm": 0.02,
        "viscous_mNm_s_rad": 0.02,
        "viscous_spread_mNm_s_rad": 0.01,
        "least_samples": 100,
        "least_speed_range_rad_s": 50,
        **{"a1_mNm": 4.25, "a2_mNm": 4.75, "a3_mNm": 5.35},
        **{"b1_mNm_s_rad": 0.022, "b2_mNm_s_rad": 0.027, "b3_mNm_s_rad": 0.032},
    }
    quiet = affine(np.zeros((4, BINS)), [1, 0, 0, 0])
    regions = ((affine(np.zeros(BINS), -1), None, None, None),) * 2
    settings = np.array(list(values.values()), np.float32)
    return Wheel(name, 256.0, 3, WheelModel(settings, (quiet, quiet), regions))


def input_literals(wheels):
    names = [f"{name}{bit or ''}" for name, n in signal_widths(wheels).items() for bit in range(n)]
    return {name: 2 * (1 + index) for index, name in enumerate(names)}


def make_modes(wheels):
    """Latches: armed, network, fallback. Command 1 keeps the network off for its period."""
    signal = input_literals(wheels)
    armed, network = 2 * (len(signal) + 1), 2 * (len(signal) + 2)
    gates = []

    def every(first, *others):
        for other in others:
            gates.append((first, other))
            first = 2 * (len(signal) + 3 + len(gates))
        return first

    def either(a, b):
        return every(a ^ 1, b ^ 1) ^ 1

    arms = every(signal["usable"], signal["breach"] ^ 1, either(armed, signal["arm_test"]))
    quiet = every(signal["level_test"], signal["successor_test"], signal["command"] ^ 1)
    drives = every(arms, quiet, either(network, signal["entry_test"]))
    latches = (Latch(arms), Latch(drives), Latch(TRUE, True))
    circuit = Circuit(len(signal), latches, tuple(gates), bad=(FALSE,))
    names = ("disarmed", "fallback", "unused", "nominal")
    return ModeLogic(circuit, 0, 1, 2, (0, 1), names, ("none", "use_fallback"), ("never",))


def make_plan(loops=1, wheels=1, **changes):
    names = [f"wheel{index}" for index in range(wheels)]
    mixer = affine([1] * loops + [1 / 128] * wheels)
    plan = Plan(
        name="test π",
        counter=5,
        period_us=PERIOD_US,
        max_age_us=MAX_AGE_US,
        loops=tuple(make_loop(f"loop{index}") for index in range(loops)),
        wheels=tuple(map(make_wheel, names)),
        actuators=Actuators((Signal("motor", "N"),), mixer, np.array([DEFAULT], np.float32)),
        modes=make_modes(names),
        invariant=Circuit(3, gates=((4, 3),), outputs=(9,)),  # the network drives only if armed
        fine=True,
        claims=("arm", "fallback"),
        evidence_sha256=bytes(range(32)),
    )
    return replace(plan, **changes)


def changed(thing, path, value):
    """A copy with one part replaced, such as "loops.0.guard.outer"."""
    if not path:
        return value
    head, _, rest = path.partition(".")
    if head.isdigit():
        at = int(head)
        return (*thing[:at], changed(thing[at], rest, value), *thing[at + 1 :])
    return replace(thing, **{head: changed(getattr(thing, head), rest, value)})


def refusal_of(function, *arguments):
    with pytest.raises(BundleRefused) as caught:
        function(*arguments)
    return caught.value.reason


def tick(period, states=(0.0, 0.0), speed=0.0, friction=0.0, **changes):
    now = period * PERIOD_US
    return replace(Tick(now, 0, now, tuple(states), (speed,), (friction,), b"\1"), **changes)
