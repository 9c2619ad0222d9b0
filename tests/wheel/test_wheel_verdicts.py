from dataclasses import replace

import numpy as np
import pytest

from safehold_offline.model.builder import Builder, over_reals
from safehold_offline.wheel.simulate import Fleet, simulate
from safehold_runtime.friction import BINS
from safehold_runtime.wheel import LABELS, Reason, decide
from support.wheels import example_model, fly, plain_wheel

MODEL = example_model()
(HEALTHY,) = (verdict.features for verdict in fly(MODEL, *plain_wheel()).values())


def constant(*outputs, inputs=BINS, weight=0.0):
    builder = Builder(inputs)
    weights = np.full((len(outputs), inputs), weight)
    return builder.finish(builder.dense(builder.input, weights, outputs, exact=False))


def answering(c, d, regions=MODEL.regions):
    networks = tuple(constant(*np.eye(4)[urgency]) for urgency in (c, d))
    return replace(MODEL, networks=networks, regions=regions)


def regions_for(*classes):
    """For each network, a region that holds everything, for this class alone."""
    return tuple(tuple(constant(0, -1) if n == one else None for n in range(4)) for one in classes)


def test_each_window_gives_one_verdict_and_starts_afresh():
    series = [simulate(Fleet(), label, seed=8).series for label in ("D1", "N", "B2", "C3")]
    speed = np.concatenate([one.speed_rad_s for one in series])
    friction = np.concatenate([one.friction_mNm for one in series])
    verdicts = fly(MODEL, speed.tolist(), friction.tolist())
    assert {at: (one.label, one.anomaly, one.urgency) for at, one in verdicts.items()} == {
        7999: ("D1", 4, 1),
        15999: ("N", 0, 0),
        23999: ("B2", 2, 2),
        31999: ("C3", 3, 3),
    }


@pytest.mark.parametrize("noise", [0, 0.05])
@pytest.mark.parametrize("jumps", [[], [(3000, 0.3)]])
def test_a_wheel_that_hardly_jumps_is_healthy(noise, jumps):
    assert fly(MODEL, *plain_wheel(jumps, noise))[7999].label == "N"


@pytest.mark.parametrize(
    ("speed", "friction", "reason"),
    [
        (np.full(8000, np.nan), plain_wheel()[1], Reason.TOO_FEW_SAMPLES),
        (plain_wheel()[0], np.full(8000, 1e300), Reason.TOO_FEW_SAMPLES),
        (np.zeros(8000), np.zeros(8000), Reason.TOO_FEW_SAMPLES),
        (np.resize([150] + [np.nan] * 4, 8000), np.full(8000, 7), Reason.TOO_FEW_SAMPLES),
        (np.full(8000, 150), np.full(8000, 7), Reason.SPEED_TOO_STEADY),
        # A noisy tachometer must not pass for a varied speed.
        (np.random.default_rng(0).normal(150, 2, 8000), np.full(8000, 7), Reason.SPEED_TOO_STEADY),
        # Two holds, whose difference could as well be a jump in the gap between them.
        (
            np.repeat([100, np.nan, 250, 250], 2000),
            np.repeat([6, 9], 4000),
            Reason.SPEED_TOO_STEADY,
        ),
        (plain_wheel()[0], np.repeat([3e38, -3e38], 4000), Reason.OVERFLOW),
    ],
)
@pytest.mark.filterwarnings("error")
def test_cannot_tell(speed, friction, reason):
    verdict = fly(answering(0, 0, regions_for(0, 0)), speed, friction)[7999]
    assert (verdict.label, verdict.reason) == (None, reason)
    assert (verdict.anomaly, verdict.urgency, verdict.certified) == (0, 0, False)


@pytest.mark.parametrize(
    ("a", "b", "c", "d", "label"),
    [
        (3, 1, 3, 3, "B1"),
        (0, 3, 0, 0, "B3"),
        (3, 0, 3, 3, "A3"),
        (2, 0, 1, 3, "C1"),
        (2, 0, 0, 1, "D1"),
        (2, 0, 0, 0, "A2"),
        (1, 0, 0, 0, "A1"),
        (0, 0, 0, 0, "N"),
    ],
)
def test_order_of_decisions(a, b, c, d, label):
    features = HEALTHY._replace(
        dry_mNm=getattr(MODEL.named, f"a{a}_mNm", HEALTHY.dry_mNm),
        viscous_mNm_s_rad=getattr(MODEL.named, f"b{b}_mNm_s_rad", HEALTHY.viscous_mNm_s_rad),
    )
    verdict = decide(answering(c, d), features)
    assert verdict.label == label in LABELS
    assert verdict.certified == (label in ("B1", "B3", "A3")), "no network, so no region needed"


def test_certified_needs_the_region_of_each_network_consulted():
    assert decide(answering(0, 2, regions_for(0, 2)), HEALTHY).certified
    assert decide(answering(1, 2, regions_for(1, None)), HEALTHY).certified
    assert not decide(answering(0, 2, regions_for(1, 2)), HEALTHY).certified
    assert not decide(answering(0, 2, regions_for(0, 1)), HEALTHY).certified


def test_uncertified_outside_a_region_outside_the_unit_box_and_in_a_tie():
    model = answering(1, 0, regions_for(1, 0))
    outside = ((None, constant(-1, 1e-30), None, None), (None,) * 4)
    assert not decide(replace(model, regions=outside), HEALTHY).certified
    assert not decide(model, HEALTHY._replace(pulses=HEALTHY.pulses + 2)).certified
    tie = decide(replace(model, networks=(constant(0, 1, 1, 0),) * 2), HEALTHY)
    assert (tie.label, tie.certified) == ("C1", False)


def test_a_network_that_overflows_gives_no_class():
    model = replace(MODEL, networks=(constant(0, 0, 0, 0, weight=3e38),) * 2)
    assert decide(model, HEALTHY._replace(pulses=HEALTHY.pulses + 1)).reason is Reason.OVERFLOW


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("span_samples", 33),
        ("span_samples", 2.5),
        ("window_samples", 0),
        ("window_samples", 2**21),
        ("least_samples", 8001),
        ("bin_mNm", 0),
        ("noise_floor_mNm", np.nan),
        ("period_s", np.inf),
        ("a2_mNm", 9),
        ("b3_mNm_s_rad", 0.001),
    ],
)
def test_settings_that_cannot_run_are_refused(name, value):
    with pytest.raises(ValueError, match=name):
        example_model(**{name: value})


@pytest.mark.parametrize(
    "change",
    [
        {"settings": MODEL.settings[:-1]},
        {"settings": MODEL.settings.astype(float)},
        {"networks": MODEL.networks[:1]},
        {"networks": (constant(0, 0, 0),) * 2},
        {"networks": tuple(map(over_reals, MODEL.networks))},
        {"regions": ((None,) * 3,) * 2},
        {"regions": ((constant(0, inputs=3),) * 4,) * 2},
    ],
)
def test_shapes_that_cannot_run_are_refused(change):
    with pytest.raises(ValueError, match=r"wheel model|network C"):
        replace(MODEL, **change)
