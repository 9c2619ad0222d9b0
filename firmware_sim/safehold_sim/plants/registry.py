"""Makes the plant that a trial names."""

from numpy.random import Generator

from safehold_sim.plants.body import RigidBody
from safehold_sim.plants.hardware import Hardware
from safehold_sim.plants.own import OwnPlant
from safehold_sim.plants.plant import Plant, Setup
from safehold_sim.plants.spacecraft import AttitudePlant, AxesPlant, Simulator
from safehold_sim.plants.system import SystemPlant
from safehold_sim.plants.wheels import WheelsPlant
from safehold_sim.scenario.craft import stated_craft
from safehold_sim.scenario.schema import WatchScenario
from safehold_sim.scenario.trial import BUILT_IN, Trial


def make_plant(trial: Trial, random: Generator) -> Plant:
    plan, period_s, late = trial.build.plan, trial.build.time_s(1), trial.late_share
    default, truth, faults = plan.actuators.default.tolist(), trial.truth, trial.scenario.faults
    frame_rate = tuple(map(float, truth.described.orbit_rate if truth else (0, 0, 0)))
    if trial.is_own:
        start, craft = (truth.start, truth.craft) if truth else (trial.start, None)
        given = start, period_s, dict(trial.scenario.parameters), random, late * period_s
        setup = Setup(*given, tuple(default), craft, frame_rate)
        return OwnPlant(trial.simulator, setup, len(plan.wheels), len(plan.channels))
    if truth:
        hardware = Hardware(truth.craft, faults, random, late, default)
        return AttitudePlant(hardware, truth.start, period_s, _simulator(trial), frame_rate)
    loops, wheels = [one.name for one in plan.loops], [one.name for one in plan.wheels]
    if isinstance(trial.scenario, WatchScenario):
        return WheelsPlant(wheels, trial.scenario.wheels, faults, period_s, random)
    if (table := trial.craft) is None:
        return SystemPlant(trial, random)
    craft = stated_craft(table, loops, wheels, trial.wheel_axes(table))
    hardware = Hardware(craft, faults, random, late, default)
    return AxesPlant(hardware, trial.start, period_s, _simulator(trial))


def _simulator(trial: Trial) -> Simulator:
    if trial.simulator == BUILT_IN:
        return RigidBody
    from safehold_sim.plants.basilisk import BasiliskBody  # an extra, and slow to load

    return BasiliskBody
