"""Makes the plant that a trial names."""

from numpy.random import Generator

from safehold_sim.plants.hardware import Hardware, Layout
from safehold_sim.plants.own import OwnPlant
from safehold_sim.plants.plant import Plant, Setup
from safehold_sim.plants.spacecraft import SpacecraftPlant
from safehold_sim.plants.system import SystemPlant
from safehold_sim.scenario.trial import BUILT_IN, Trial


def make_plant(trial: Trial, random: Generator) -> Plant:
    plan, period_s, late = trial.build.plan, trial.build.time_s(1), trial.late_share
    default = plan.actuators.default.tolist()
    if trial.is_own:
        parameters = dict(trial.scenario.parameters)
        setup = Setup(trial.start, period_s, parameters, random, late * period_s, tuple(default))
        return OwnPlant(trial.simulator, setup, len(plan.wheels))
    if (craft := trial.craft) is None:
        return SystemPlant(trial, random)
    loops, wheels = [one.name for one in plan.loops], [one.name for one in plan.wheels]
    layout = Layout(loops, wheels, trial.wheel_axes(craft))
    hardware = Hardware(craft, layout, trial.scenario.faults, random, late, default)
    if trial.simulator == BUILT_IN:
        return SpacecraftPlant(hardware, trial.start, period_s)
    from safehold_sim.plants.basilisk import BasiliskPlant  # an extra, and slow to load

    return BasiliskPlant(hardware, trial.start, period_s)
