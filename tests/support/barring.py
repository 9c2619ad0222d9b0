"""Mode files whose bars take every form, and plans that fly them."""

from dataclasses import replace
from functools import cache
from importlib.resources import files

from safehold_offline.dar.bars import find_bars
from safehold_offline.dar.modes import find_invariant
from safehold_offline.jobs import Deadline
from safehold_offline.read.modes import default_modes, read_flight_modes
from safehold_offline.read.sources import Source
from support.plans import make_plan
from support.random_plans import short_windows

WINDOW = 8


def logic_file(commands, barred, tables=""):
    """The usual three modes, with the network kept off while `barred`."""
    return f"""format = 1
modes = ["disarmed", "fallback", "nominal"]
commands = {commands}
let.may_drive = "level_test and successor_test and not ({barred})"
transitions = [
    {{ to = "disarmed", when = "not usable or breach" }},
    {{ from = "disarmed", to = "fallback", when = "arm_test" }},
    {{ from = "fallback", to = "nominal", when = "may_drive and entry_test" }},
    {{ from = "nominal", to = "fallback", when = "not may_drive" }},
]
outputs.armed = "mode != disarmed"
outputs.network = "mode == nominal"
outputs.fallback = "usable and not network"
{tables}
"""


def _example(name):
    text = files("safehold_models").joinpath(f"{name}/modes.toml").read_text()
    return (
        text.replace('["wheel"]', "[]")
        .replace("wheel_verdict", "wheel0_verdict")
        .replace("wheel_urgency", "wheel0_urgency")
    )


FILES = {
    "pendulum": _example("pendulum"),
    "pointing": _example("pointing"),
    # It acts a period late, and either of two commands lifts it.
    "flag": logic_file(
        ["stop", "go", "reset_all"],
        "off",
        'flags.off = { set = "command == stop", clear = "command in (go, reset_all)" }',
    ),
    "enum": logic_file(
        ["stop", "go"],
        "role == watching",
        """enums.role.values = ["flying", "watching"]
enums.role.next = "'watching' if command == stop else ('flying' if command == go else role)" """,
    ),
    "counter": logic_file(
        ["stop", "go"],
        "stops > 0",
        'counters.stops = { max = 3, up = "command == stop", down = "command == go" }',
    ),
    "starts barred": logic_file(
        ["stop", "go"],
        "not allowed",
        'flags.allowed = { set = "command == go", clear = "command == stop" }',
    ),
    "toggle": logic_file(
        ["flip"],
        "off",
        'flags.off = { set = "command == flip and not off", clear = "command == flip" }',
    ),
    # Any disarming leaves this mode.
    "mode": logic_file(["stop", "go"], "false")
    .replace('"nominal"]', '"nominal", "parked"]')
    .replace(
        '    { from = "fallback",',
        """    { from = ["fallback", "nominal"], to = "parked", when = "command == stop" },
    { from = "parked", to = "fallback", when = "command == go" },
    { from = "fallback",""",
    ),
    # No latch holds the verdict.
    "verdict": logic_file(["stop"], "wheel0_urgency >= 2"),
    "for good": logic_file(["stop"], "off", 'flags.off.set = "command == stop"'),
}


def flight_modes(text, wheels=("wheel0",)):
    return read_flight_modes(Source("modes.toml", None, {"modes.toml": text.encode()}), wheels)


def proved(modes):
    """The invariant and the bars."""
    invariant = find_invariant(modes, Deadline(), 0).proof
    return invariant, find_bars(modes.logic, invariant, modes.counters)


@cache
def barring_plan(name, stated=True):
    """Unless `stated`, the bundle does not say what its bars are."""
    modes = (
        read_flight_modes(default_modes(), ["wheel0"])
        if name == "default"
        else flight_modes(FILES[name])
    )
    invariant, bars = proved(modes)
    plan = short_windows(make_plan(modes=modes.logic, invariant=invariant), WINDOW)
    return replace(plan, bars=bars if stated else None)
