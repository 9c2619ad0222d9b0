import math
from dataclasses import astuple
from fractions import Fraction
from importlib.resources import files

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.model.system import Noise
from safehold_offline.read.mission import read_mission
from safehold_offline.read.sources import Source
from safehold_runtime.wheel import Monitor
from safehold_sim.build import read_build
from safehold_sim.flying.track import Track
from safehold_sim.plants.body import RigidBody
from safehold_sim.plants.hardware import Hardware
from safehold_sim.plants.noise import Dice
from safehold_sim.plants.plant import PlantError
from safehold_sim.plants.spacecraft import AxesPlant
from safehold_sim.plants.system import SystemPlant
from safehold_sim.scenario.craft import stated_craft
from safehold_sim.scenario.read import read_trials
from safehold_sim.scenario.schema import DisturbanceFault, Faults, Spacecraft
from support.flights import needs_basilisk, scenario


def example(name):
    return read_mission(Source.at(str(files("safehold_models") / name / "mission.toml")))


def spacecraft(faults=None, start=(0, 0), seed=0, kind=RigidBody, axes=None, late=0, **changes):
    usual = {"inertia_kg_m2": [40, 50, 60], "wheel_inertia_kg_m2": 0.004, "motor_limit_mNm": 100}
    craft = Spacecraft(**usual | changes)
    random, faults = np.random.default_rng(seed), Faults(**faults or {})
    count = len(start) // 2
    axes = np.eye(count) if axes is None else axes
    built = stated_craft(craft, "xyz"[:count], "xyzw"[: len(axes)], axes.tolist())
    return AxesPlant(Hardware(built, faults, random, late), start, 1.0, kind)


ALONE = {"momentum_torque_mNm": 0}
TUMBLING = (20, 1, -30, 2, 10, -1.5)
SKEWED = np.array([[2, 1, 2], [-1, 2, 2], [-2, -2, 1], [0, -3, 0]]) / 3


@pytest.mark.parametrize("axes", [np.eye(3), SKEWED])
def test_a_tumbling_body_keeps_its_momentum_in_space(axes):
    plant = spacecraft(start=TUMBLING, axes=axes, wheel_speed_rad_s=[300, -100, 200], **ALONE)

    def momentum():
        angles, rates = np.radians(plant.states[0::2]), np.radians(plant.states[1::2])
        speeds = np.array([wheel.speed_rad_s for wheel in plant.wheels])
        stored = 0.004 * (speeds + axes @ rates) @ axes
        return Rotation.from_mrp(angles / 4).apply([40, 50, 60] * rates + stored)

    before = momentum()
    for second, motors in enumerate(np.random.default_rng(0).uniform(-40, 40, (200, len(axes)))):
        plant.advance(second, motors)
    assert momentum() == pytest.approx(before, abs=1e-4)
    assert np.abs(np.subtract(plant.states, TUMBLING))[0::2].min() > 20


@needs_basilisk
@pytest.mark.parametrize(
    ("start", "axes", "late"),
    [(TUMBLING, None, 0), ((0.1, -0.02), None, 0), (TUMBLING, SKEWED, 0.25)],
)
def test_basilisk_and_the_built_in_plant_move_alike(start, axes, late):
    from safehold_sim.plants.basilisk import BasiliskBody

    faults = {
        "friction": [{"at_s": 3.5, "for_s": 4, "extra_mNm": 20, "wheel": "x"}],
        "torque": [{"at_s": 1, "for_s": 5, "mNm": 7}],
        "power": [{"at_s": 12, "for_s": 2}],
    }
    ours, theirs = (
        spacecraft(
            faults, start, kind=kind, axes=axes, late=late, wheel_speed_rad_s=[300, -250, 200]
        )
        for kind in (RigidBody, BasiliskBody)
    )
    for second, motors in enumerate(np.random.default_rng(0).uniform(-120, 120, (20, 4))):
        for plant in (ours, theirs) if second == 15 else ():
            plant.aim([40, -10, 25][: len(start) // 2])
        paths = [x.advance(second, motors[: len(x.wheels)].tolist()) for x in (ours, theirs)]
        # Commands acting one step late would make a difference fifty times as large.
        assert np.abs(np.subtract(*paths))[:, 1::2].max() < 3e-4
        assert np.abs(np.subtract(*paths))[:, 0::2].max() < (2e-3 if axes is None else 4e-3)
        for a, b in zip(ours.wheels, theirs.wheels, strict=True):
            assert astuple(a) == pytest.approx(astuple(b), abs=0.1)


@needs_basilisk
def test_basilisk_prints_nothing_and_its_refusal_fails_the_run(capfd):
    from safehold_sim.plants.basilisk import BasiliskBody

    spacecraft(kind=BasiliskBody, wheel_inertia_kg_m2=1e-12).advance(0, [50])
    assert capfd.readouterr().out == ""
    with pytest.raises(PlantError, match="inertia"):
        spacecraft(start=TUMBLING, kind=BasiliskBody, inertia_kg_m2=[10, 10, 60])


def test_a_body_that_has_diverged_takes_no_setpoint():
    with pytest.raises(PlantError, match="diverged"):
        spacecraft(start=(math.nan, 0)).aim([1])


def test_a_late_command_acts_for_the_rest_of_its_period():
    prompt, late = (spacecraft(late=share, **ALONE) for share in (0, 0.37))
    lost = prompt.advance(0, [50])[-1][1] - late.advance(0, [50])[-1][1]
    assert lost == pytest.approx(-math.degrees(0.37 * 0.05 / 40), rel=0.01)


def test_motor_and_friction_conserve_momentum():
    plant = spacecraft({"friction": [{"at_s": 20.5, "for_s": 9, "extra_mNm": 30}]}, **ALONE)
    speeds = []
    for second, motor in enumerate(np.random.default_rng(0).uniform(-150, 130, 200)):
        plant.advance(second, [motor])
        rate, speed = math.radians(plant.states[1]), plant.wheels[0].speed_rad_s
        assert 40 * rate + 0.004 * (speed + rate) == pytest.approx(0.004 * 150)
        speeds.append(speed)
    assert min(speeds) < 0 < max(speeds)
    assert np.abs(np.diff(speeds)).max() < (100 + 50) / 4  # the motor saturates


def test_friction_stops_an_undriven_wheel_and_does_not_reverse_it():
    plant = spacecraft(**ALONE)
    for second in range(200):
        plant.advance(second, [0])
        assert plant.wheels[0].speed_rad_s > -1e-3
    assert plant.wheels[0].speed_rad_s == pytest.approx(0, abs=1e-6)


def test_the_spacecraft_moves_as_the_mission_says():
    mission = example("pointing")
    plant = spacecraft(start=(0.1, -0.02), **ALONE)
    (reading,) = plant.wheels
    (u,) = evaluate_ideal(mission.applied, [25, reading.speed_rad_s])
    chosen = {"torque": reading.friction_mNm - 0.02 * reading.speed_rad_s, "scale": 1, "drift": 0}
    system = mission.loops[0].system
    expected = evaluate_ideal(system.plant, [0.1, -0.02, u, *map(chosen.get, system.disturbances)])
    plant.advance(0, [25])
    assert plant.states == pytest.approx(expected, abs=2e-4)
    assert abs(plant.states[1] + 0.02) > 0.02


def test_a_peak_between_samples_breaks_a_limit():
    plant = spacecraft(start=(0, 0.065), **ALONE)
    path = np.array([plant.states, *plant.advance(0, [97])])
    assert abs(path[[0, -1], 0]).max() < 0.01
    extremes = path.min(axis=0, keepdims=True), path.max(axis=0, keepdims=True)
    track = Track(path[[0, -1]], None, None, *extremes, *[None] * 4)
    assert track.outside((np.array([-0.01, -1]), np.array([0.01, 1]))).tolist() == [[True, False]]


@pytest.mark.parametrize("label", ["A2", "B1", "C3", "D2"])
def test_the_monitor_names_a_wheel_flown_in_closed_loop(label):
    model = example("pointing").wheels[0].model
    plant, monitor = spacecraft({"anomaly": [{"label": label, "at_s": 0}]}), Monitor(model)
    random = np.random.default_rng(1)
    for second in range(model.window_samples):
        (angle, rate), (reading,) = plant.states, plant.wheels
        sensed = random.normal((reading.speed_rad_s, reading.friction_mNm), 0.05)
        verdict = monitor.feed(*sensed)
        plant.advance(second, [140 * angle + 560 * rate + 0.02 * reading.speed_rad_s])
        assert abs(reading.speed_rad_s) < 350
    assert verdict.label == label


def test_a_fault_sets_its_disturbance_for_its_time_only(pendulum_build, tmp_path):
    text = 'faults.disturbance = [{ name = "push", value = 5, at_s = 0.1, for_s = 0.2 }]'
    build = read_build(pendulum_build.out, pendulum_build.public_key)
    (trial,) = read_trials(scenario(tmp_path, text), build)
    for time_s, rate in ((0.08, 0), (0.1, 0.8), (0.28, 0.8), (0.3, 0)):
        plant = SystemPlant(trial, np.random.default_rng(0))
        plant.advance(time_s, [0])
        assert plant.states[1] == pytest.approx(rate, abs=0.02)


def test_a_fault_comes_back():
    fault = DisturbanceFault(name="push", value=5, at_s=0.1, for_s=0.2, every_s=0.7)
    for first in (0, 700_000):
        steps = [n for n in range(20) if fault.active((first + n) * 100_000 / 1e6)]
        assert steps == [1, 2, 8, 9, 15, 16]


def test_noise_follows_its_law():
    laws = ("uniform", "range", "triangular", "normal")
    dice = Dice([Noise(law, Fraction(1), Fraction(3)) for law in laws], np.random.default_rng(0))
    draws = np.array([dice.roll() for _ in range(5000)])
    assert draws.mean(axis=0) == pytest.approx([2] * 4, abs=0.05)
    assert draws.var(axis=0) == pytest.approx([1 / 3, 1 / 3, 1 / 6, 1], rel=0.08)
    assert np.abs(draws[:, :3] - 2).max() <= 1
