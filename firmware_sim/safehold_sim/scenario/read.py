"""Reads a scenario, and refuses a run of it that would not be flown or judged as it is written."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import cast

from safehold_offline.read.sources import Source
from safehold_offline.read.syntax import suggest
from safehold_offline.read.toml import parse_toml, validated
from safehold_runtime import layout
from safehold_runtime.errors import InputError
from safehold_runtime.plan import Plan
from safehold_runtime.wheel import LABELS
from safehold_sim.build import Build
from safehold_sim.scenario.described import DescribedScenario
from safehold_sim.scenario.dispersion import Draw
from safehold_sim.scenario.schema import CANNOT_TELL, Scenario, Timed, WatchScenario
from safehold_sim.scenario.trial import BASILISK, BUILT_IN, Trial, chances

MAX_PERIODS = 1_000_000
_WHEEL_FAULTS = ("friction", "anomaly", "power")
_SPACECRAFT_FAULTS = (*_WHEEL_FAULTS, "torque", "kick")
_WITH_NO_LOOP = (
    *("verdicts", "events", "modes", "final_mode", "missed_deadlines", "may_have_no_effect"),
)
_OF_SLEWS = ("arrives_in_s", "slower_than_unguarded", "slew_network_share", "arrival_deg")
_OF_LIMITS = ("broken", "unguarded_broken")
_UNGUARDED = ("unguarded_hard_limits", "unguarded_fine_limits")
_UNIT_TOLERANCE = 0.01

_Mistakes = Iterator[tuple[str, str, str]]  # each a problem, its remedy and its place


def read_trials(
    path: Path,
    build: Build,
    simulator: str = BUILT_IN,
    runs: Iterable[int | None] = (None,),
    seed: int | None = None,
) -> list[Trial]:
    """A run depends on the seed and its own number alone. Outside a campaign, that is 0."""
    source, trials = Source.at(path), []
    content = parse_toml(source) | ({} if seed is None else {"seed": seed})
    seed = content.get("seed", 0)
    if type(seed) is not int or seed < 0:
        raise InputError(path, "this must be a whole number from 0", "Correct it.", "seed")
    of_loops = Scenario if build.plan.controls else WatchScenario
    schema = DescribedScenario if build.mission.spacecraft else of_loops
    for run in runs:
        draw = Draw(path, chances(seed, run).dispersion)
        try:
            scenario = cast(
                Scenario | DescribedScenario | WatchScenario,
                validated(source, draw.settle(content), schema),
            )
            trial = Trial(path, run, build, scenario, draw.drawn, simulator)
            for mistake in chain(_in_plant(trial), _in_times(trial), _in_expectations(trial)):
                raise InputError(path, *mistake)
        except InputError as error:
            if not (run and draw.drawn):
                raise
            problem = f"as drawn for run {run}, {error.problem}"
            raise InputError(path, problem, error.remedy, error.place) from error
        trials.append(trial)
    return trials


def _in_plant(trial: Trial) -> _Mistakes:
    """What a plant would ignore is refused."""
    scenario, faults = trial.scenario, dict(trial.scenario.faults)
    needs = {f"faults.{kind}": "spacecraft" for kind in _SPACECRAFT_FAULTS if faults[kind]}
    needs |= {"faults.disturbance": "system"} if faults["disturbance"] else {}
    needs |= {"script.disturbance": "system"} if scenario.script.disturbance else {}
    if faults["tracker"] and not trial.truth:
        problem = "this is for a mission with a [spacecraft] table"
        yield problem, "Use faults.bias on a state.", "faults.tracker"
    if scenario.latency and not trial.build.plan.controls and scenario.latency.command_s:
        yield "the mission sends no commands", "Remove it.", "latency.command_s"
    if trial.is_own:
        remedy = "Model the fault in the plant, and set it under [parameters]."
        yield from (("your own plant cannot be given this", remedy, place) for place in needs)
        return
    if scenario.parameters:
        yield "these are for a plant of your own", "Give --plant FILE.py:NAME.", "parameters"
    if isinstance(scenario, WatchScenario):
        yield from _in_wheel_stand(trial, scenario, needs)
        return
    for place, plant in (needs | {"spacecraft": scenario.spacecraft and "spacecraft"}).items():
        if plant not in (None, scenario.plant):
            way = f'set plant = "{plant}"'
            if trial.truth:
                way = "use faults.torque"
            elif plant == "spacecraft" and not _is_spacecraft(trial.build.plan):
                way = "model it in a plant of your own, and give that with --plant"
            problem = f"the plant {scenario.plant!r} has no use for this"
            yield problem, f"Remove it, or {way}.", place
    if trial.truth:
        if faults["anomaly"] and not trial.truth.craft.friction_scale:
            remedy = "Give spacecraft.friction_scale, for the size of their wear."
            yield "the bearings have no friction to wear", remedy, "faults.anomaly"
        yield from _in_hardware_faults(trial, trial.truth.craft.axis_names)
    elif scenario.plant == "spacecraft":
        yield from _in_spacecraft(trial)
        yield from _in_hardware_faults(trial, [loop.name for loop in trial.build.plan.loops])
    elif trial.simulator == BASILISK:
        remedy = 'Set plant = "spacecraft", or leave --plant out.'
        yield "Basilisk simulates only spacecraft", remedy, "plant"


def _in_wheel_stand(trial: Trial, scenario: WatchScenario, needed: Iterable[str]) -> _Mistakes:
    for place in needed:
        if place.removeprefix("faults.") not in _WHEEL_FAULTS:
            yield "a mission with no loop has no body for this to act on", "Remove it.", place
        elif not trial.build.plan.wheels:
            yield "the mission has no wheel", "Remove it.", place
    if trial.simulator == BASILISK:
        yield "Basilisk simulates only spacecraft", "Leave --plant out.", "plant"
    if (given := len(scenario.wheels.speed_rad_s)) not in (1, n := len(trial.build.plan.wheels)):
        remedy = f"Give one value, or one for each of the mission's {n} wheels."
        yield f"has {given} values", remedy, "wheels.speed_rad_s"
    yield from _in_hardware_faults(trial, ())


def _is_spacecraft(plan: Plan) -> bool:
    axes, wheels = len(plan.loops), len(plan.wheels)
    states = [tuple(state.unit for state in loop.states) for loop in plan.loops]
    motors = [signal.unit for signal in plan.actuators.signals]
    fitting = [("deg", "deg/s")] * axes, ["mNm"] * wheels
    return axes in (1, 3) and wheels > 0 and (states, motors) == fitting


def _in_spacecraft(trial: Trial) -> _Mistakes:
    craft, plan = trial.craft, trial.build.plan
    if not _is_spacecraft(plan):
        problem = (
            "the spacecraft plant needs a mission with one or three axes, each a loop of angle"
            " [deg] and rate [deg/s], and one motor [mNm] for each of its wheels"
        )
        yield problem, 'Use plant = "system", or give a plant of your own with --plant.', "plant"
    if craft is None:
        yield "this table is missing", "Add it.", "spacecraft"
        return
    axes, wheels, spins = len(plan.loops), len(plan.wheels), trial.wheel_axes(craft)
    if len(spins) != wheels or any(
        len(one) != axes or abs(math.hypot(*one) - 1) > _UNIT_TOLERANCE for one in spins
    ):
        problem = f"each of the {wheels} wheels needs an axis: {axes} numbers, of length 1"
        remedy = "Give them here, or in the mission with an [allocation]."
        yield problem, remedy, "spacecraft.wheel_axes"
    if trial.aims and len(plan.setpoint) != axes:
        problem = "a spacecraft's set-point is an attitude, with one value for each axis"
        yield problem, "Use a plant of your own.", "setpoints"
    counts = {"inertia_kg_m2": (axes, "axes"), "wheel_speed_rad_s": (wheels, "wheels")}
    for key, (count, what) in counts.items():
        if (given := len(getattr(craft, key))) not in (1, count):
            remedy = f"Give one value, or one for each of the mission's {count} {what}."
            yield f"has {given} values", remedy, f"spacecraft.{key}"


def _in_hardware_faults(trial: Trial, axes: Sequence[str]) -> _Mistakes:
    faults, wheels = trial.scenario.faults, [one.name for one in trial.build.plan.wheels]
    for kind in _SPACECRAFT_FAULTS:
        key, owners = ("loop", axes) if kind == "torque" else ("wheel", wheels)
        for number, fault in enumerate(getattr(faults, kind), 1):
            if (name := getattr(fault, key, None)) is not None:
                trial.position(name, owners, f"faults.{kind}[{number}]")
    for number, push in enumerate(faults.torque, 1):
        if len(push.mNm) not in (1, 1 if push.loop else len(axes)):
            remedy = f"Give one, or with no loop, one for each of the {len(axes)} axes."
            yield f"has {len(push.mNm)} values", remedy, f"faults.torque[{number}].mNm"
    if faults.kick and len(axes) == 1:
        yield "this is for a body with three axes", "Use faults.torque.", "faults.kick"


def _in_times(trial: Trial) -> _Mistakes:
    """A fault that never acts would let a scenario pass for the wrong reason."""
    scenario, periods = trial.scenario, trial.periods
    if not 1 <= periods <= MAX_PERIODS:
        yield f"this is {periods:,} periods", f"Fly 1 to {MAX_PERIODS:,}.", "duration_s"
    if update := scenario.update:
        last_s = update.at_s if update.activate_at_s is None else update.activate_at_s
        if last_s < update.at_s or trial.period_at(last_s) >= periods:
            remedy = "Stage it and then activate it, both before the run's end."
            yield "these times cannot be kept", remedy, "update"
    lists = {f"faults.{kind}": faults for kind, faults in scenario.faults}
    lists |= {"commands": scenario.commands, "setpoints": scenario.setpoints}
    lists |= {"targets": scenario.targets} if isinstance(scenario, DescribedScenario) else {}
    entries = {f"{key}[{n}]": x for key in lists for n, x in enumerate(lists[key], 1)}
    places = [*(key for key in lists if lists[key]), *entries]
    for name in scenario.expect.may_have_no_effect:
        if name not in places:
            problem = f"the scenario has no {name!r}"
            yield problem, suggest(name, places), "expect.may_have_no_effect"
    for place, entry in entries.items():
        period = trial.period_at(entry.at_s)
        otherwise = f"or list {place!r} in expect.may_have_no_effect."
        if scenario.expect.allows_no_effect(place):
            continue
        if period >= periods:
            yield "this comes after the run's end", f"Make it earlier, {otherwise}", place
        if isinstance(entry, Timed) and not entry.active(trial.build.time_s(period)):
            yield "this is over before a period starts", f"Make it longer, {otherwise}", place
    for key, series in scenario.script:
        for name, values in series.items():
            if len(values) > periods:
                problem = f"{name} has {len(values):,} values, and the run {periods:,} periods"
                yield problem, "Remove the rest, or make the run longer.", f"script.{key}"


def _in_expectations(trial: Trial) -> _Mistakes:
    expect, plan = trial.scenario.expect, trial.build.plan
    for mode in expect.modes:
        trial.position(mode, plan.modes.mode_names, "expect.modes")
    if expect.final_mode is not None:
        trial.position(expect.final_mode, plan.modes.mode_names, "expect.final_mode")
    classes = [LABELS for _ in plan.wheels] + [one.classes for one in plan.classifiers]
    for name, labels in expect.verdicts.items():
        known = [
            *classes[trial.position(name, layout.verdicts(plan), "expect.verdicts")],
            CANNOT_TELL,
        ]
        for label in labels:
            if label.lower() not in map(str.lower, known):
                yield f"{label!r} is not known", suggest(label, known), f"expect.verdicts.{name}"
    if not plan.controls:
        for key in sorted(expect.model_fields_set - {*_WITH_NO_LOOP}):
            yield "a mission with no loop controls nothing", "Remove it.", f"expect.{key}"
    if trial.truth:
        for key in _OF_LIMITS:
            for name in getattr(expect, key):
                trial.position(name, trial.truth.limits.names, f"expect.{key}")
        if expect.broken and expect.hard_limits == "hold":
            remedy = 'Set hard_limits to "break" or "hold while armed".'
            yield "the hard limits are expected to hold", remedy, "expect.broken"
        if expect.longest_slew_s and not plan.loops:
            remedy = "Use arrives_in_s."
            yield "a change of target does not disarm", remedy, "expect.longest_slew_s"
    else:
        for key in sorted(expect.model_fields_set & {*_OF_SLEWS, *_OF_LIMITS}):
            yield "this is for a mission with a [spacecraft] table", "Remove it.", f"expect.{key}"
    fine = any(loop.fine for loop in trial.build.mission.loops)
    pointless = {
        "the mission has no fine limits": ("fine_limits", "unguarded_fine_limits") * (not fine),
        "the set-point never changes": ("longest_slew_s",) * (not trial.slews),
        "with no guard, nothing tells when a slew is over": _UNGUARDED * bool(trial.slews),
    }
    for problem, keys in pointless.items():
        yield from ((problem, "Remove it.", f"expect.{x}") for x in keys if getattr(expect, x))
