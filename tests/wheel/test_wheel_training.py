import runpy
from dataclasses import replace

import numpy as np
import pytest

from safehold_offline.wheel.score import Confusion, score
from safehold_offline.wheel.series import Series, UntrainableError
from safehold_offline.wheel.simulate import Fleet, simulate_all
from safehold_offline.wheel.train import Choices, train
from safehold_runtime.wheel import LABELS
from support.command import SHARED, needs_shared
from support.wheels import example_model


def simulated(per_class, seed, fleet=None):
    return [one.series for one in simulate_all(fleet or Fleet(), per_class, seed)]


@needs_shared
def test_example_model_on_an_independent_generator():
    make = runpy.run_path(str(SHARED / "tools" / "make_series.py"))["make_series"]
    made = ((make(11, label, number), label) for label in LABELS for number in range(200))
    result = score(example_model(), (Series(s.speed, s.friction, label) for s, label in made))
    assert result.mean_accuracy >= 0.975
    assert result.detected >= 0.995
    assert result.false_alarms <= 0.02


def test_training_adapts_to_another_wheel_and_rate_with_glitches_and_gaps():
    fleet, random = Fleet(period_s=2.0), np.random.default_rng(0)

    def other(series):
        chance = random.random(len(series.speed_rad_s))
        fault = np.select([chance < 0.001, chance > 0.95], [2, np.nan], 1)
        return Series(series.speed_rad_s * fault / 10, series.friction_mNm * 40, series.label)

    model = train([other(one) for one in simulated(80, 1, fleet)], fleet.period_s).model
    assert (model.period_s, model.window_samples) == (2.0, 4000)
    assert score(model, map(other, simulated(60, 2, fleet))).mean_accuracy > 0.95
    for network in model.networks:
        weights = np.abs(np.concatenate([node.data.ravel() for node in network.nodes]))
        assert weights[weights > 0].min() >= 1e-3


def test_the_same_seed_gives_the_same_files(monkeypatch):
    monkeypatch.setattr("safehold_offline.wheel.classifier._STEPS", 100)
    series = simulated(6, 3)
    assert train(series, 1.0, Choices(seed=4)).files == train(series, 1.0, Choices(seed=4)).files


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda one: replace(one, label=one.label.replace("C2", "N")), "class C2 has 0 series"),
        (lambda one: replace(one, label=one.label.replace("C2", "E1")), "'E1' is not one of"),
        (lambda one: replace(one, speed_rad_s=one.speed_rad_s * 0 + 90), "does not vary"),
        (lambda one: replace(one, speed_rad_s=one.speed_rad_s * np.nan), "does not vary"),
        (lambda one: replace(one, friction_mNm=-one.friction_mNm), "no higher in class A1"),
        (lambda one: replace(one, friction_mNm=one.friction_mNm * 0), "friction is zero"),
    ],
)
def test_series_that_cannot_give_a_model_say_why(change, message):
    with pytest.raises(UntrainableError, match=message):
        train([change(one) for one in simulated(6, 3)], 1.0)


def test_cannot_tell_is_neither_right_nor_an_alarm():
    counts = np.eye(13, 14, dtype=int) * 10
    counts[0, [0, 3, 13]] = 7, 1, 2
    counts[1, [0, 1, 2, 13]] = 1, 4, 3, 2
    result = Confusion(counts)
    assert result.false_alarms == 0.1
    assert result.detected == 117 / 120
    assert result.mean_accuracy == pytest.approx(12.1 / 13)
