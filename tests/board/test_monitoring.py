"""Plans that only monitor, slow monitors, derived friction and users' classifiers, on board."""

import math
from dataclasses import replace

import numpy as np
import pytest

from safehold_runtime import bars, flight
from safehold_runtime.bundle import BundleRefused, Refusal, decode_plan, encode_plan
from safehold_runtime.circuit import TRUE, Circuit, Latch
from safehold_runtime.classifier import FEATURES, Classifier, Region
from safehold_runtime.events import (
    OWN_CLASS,
    Event,
    EventKind,
    Restart,
    WheelStatus,
    describe,
    label_of,
)
from safehold_runtime.kept import NOTHING_KEPT
from safehold_runtime.link import Tick
from safehold_runtime.plan import NO_ACTUATORS, Bars, ModeLogic, Reading
from safehold_runtime.signals import Signal, signal_widths
from safehold_runtime.wheel import friction_factors
from support.firmware import CORTEX, DECODE, HOST, harness, needs_clang
from support.plans import PERIOD_US, WINDOW, affine, make_plan, refusal_of, within
from support.random_monitors import HOSTS, random_monitoring
from support.random_plans import random_ticks

PERIOD_S = PERIOD_US / 1e6


def watching(wheels=1, classifiers=(), channels=(), **of_wheels):
    plan = make_plan(1, wheels)
    names = [wheel.name for wheel in plan.wheels], [one.name for one in classifiers]
    circuit = Circuit(sum(signal_widths(*names).values()), (Latch(0),))
    return replace(
        plan,
        loops=(),
        wheels=tuple(replace(wheel, **of_wheels) for wheel in plan.wheels),
        actuators=NO_ACTUATORS,
        modes=ModeLogic(circuit, 0, 0, 0, (), ("watching",), ("none",), ()),
        invariant=Circuit(1, outputs=(TRUE,)),
        bars=Bars(Circuit(1), ()),
        fine=False,
        channels=tuple(map(Signal, channels)),
        classifiers=classifiers,
    )


def rising(every=1):
    """Whether the last of three samples is above the first. Up to 10, that is certified."""
    region = Region(within(10, 10, 10), affine([1, 0, -1], 0.5))
    network = affine([[1, 0, -1], [-1, 0, 1]])
    return Classifier("trend", ("falls", "rises"), None, (0,), 3, every, network, (None, region))


def flown(plan, rows, kept=NOTHING_KEPT):
    """Each row is the channels, the speeds and the readings, or None for a period that is lost."""
    state = flight.start(decode_plan(encode_plan(plan)), kept=kept)
    reports = [
        flight.step(state, Tick(n * PERIOD_US, 0, n * PERIOD_US, *row, b"\1" * len(row[1])))
        for n, row in enumerate(rows)
        if row
    ]
    return reports, state


def verdicts(plan, reports):
    events = (Event.from_word(word) for report in reports for word in report.events)
    return [describe(one, plan) for one in events if one.kind is EventKind.WHEEL_VERDICT]


def worn(count):
    """The speed, and a dry friction of 5 mNm, which is A2."""
    speed = 150 + 100 * np.sin(np.arange(count) * 7 / count)
    return speed, 5 + 0.02 * speed


def test_a_plan_with_no_loop_names_the_anomaly_and_never_arms():
    plan = watching()
    reports, _ = flown(plan, [((), (x,), (y,)) for x, y in zip(*worn(WINDOW), strict=True)])
    assert verdicts(plan, reports) == ["verdict on wheel0: A2 (certified)"]
    assert not any(one.armed or one.actuators or one.proposed or one.findings for one in reports)
    said = [describe(Event.from_word(word), plan) for word in reports[0].events]
    assert said == ["started", "the mode is now watching"]


@pytest.mark.parametrize("every", [1, 10])
@pytest.mark.parametrize("reading, constant", [(Reading.TORQUE, 1), (Reading.CURRENT, 25)])
def test_friction_is_derived_from_what_the_motor_did(every, reading, constant):
    speed, friction = worn(WINDOW * every)
    motor = friction + 1000 * 0.004 * np.diff(speed, prepend=speed[0]) / PERIOD_S
    assert np.abs(motor - friction).max() > 1
    gain, inertia = friction_factors(every, PERIOD_S, 0.004, constant)
    plan = watching(every=every, reading=reading, gain=gain, inertia=inertia)
    rows = [((), (x,), (y,)) for x, y in zip(speed, motor / constant, strict=True)]
    assert verdicts(plan, flown(plan, rows)[0]) == ["verdict on wheel0: A2 (certified)"]


def test_a_classifier_reads_a_window_of_a_channel_at_its_own_pace():
    plan = watching(0, (rising(every=2),), ["heat"])
    heats = [0, 99, 1, -99, 2, 0, 5, 0, 0, 0, 1, 0, 0, 0, 0, 0, 50, 0, 0, 0, math.nan, 0, 1]
    reports, _ = flown(plan, [((x,), (), ()) for x in heats])
    assert verdicts(plan, reports) == [
        "verdict on trend: rises (certified)",
        "verdict on trend: falls (not certified)",
        "verdict on trend: rises (not certified)",
        "verdict on trend: cannot tell",
    ]


def test_a_window_across_a_lost_period_cannot_tell():
    plan, rows = watching(0, (rising(),), ["heat"]), [((x,), (), ()) for x in range(8)]
    rows[1] = None
    assert [x[18:] for x in verdicts(plan, flown(plan, rows)[0])] == [
        "cannot tell",
        "rises (certified)",
    ]


def dryness(name="own"):
    network, source = affine([[0], [1]], [4.5, 0]), FEATURES.index("dry_mNm")
    return Classifier(name, ("fine", "dry"), 0, (source,), 1, 1, network, (None, None))


def test_a_classifier_reads_the_estimators_features_unless_they_mean_nothing():
    plan = watching(1, (dryness(),))
    rows = [((), (x,), (y,)) for x, y in zip(*worn(WINDOW), strict=True)]
    assert verdicts(plan, flown(plan, rows + [((), (100,), (7,))] * WINDOW)[0])[1::2] == [
        "verdict on own: dry (not certified)",
        "verdict on own: cannot tell",
    ]


def test_a_class_outlives_a_restart_and_is_never_taken_for_a_wheels_anomaly():
    plan, quiet = watching(1, (dryness(),)), [((), (0,), (0,))]
    _, state = flown(plan, [((), (x,), (y,)) for x, y in zip(*worn(WINDOW), strict=True)])

    def labels(plan):
        statuses = flown(plan, quiet, state.kept)[0][0].wheels
        return [label_of(plan, *pair) for pair in enumerate(statuses)]

    assert labels(plan) == ["A2", "dry"]
    assert labels(watching(1, (dryness("other"),))) == ["A2", None]
    state.kept = replace(state.kept, verdicts=bytes([0, OWN_CLASS | 0x5F]).ljust(16, b"\0"))
    assert labels(watching(1)) == [None]


@pytest.mark.parametrize(
    "plan",
    [
        watching(0),
        replace(watching(), fine=True),
        watching(every=1 << 20),
        watching(0, (rising(),)),
        watching(0, (replace(rising(), classes=("same", "same")),), ["heat"]),
        watching(0, (replace(rising(), every=0),), ["heat"]),
        watching(1, (dryness("wheel0"),)),
        watching(1, (dryness(),), model=None),
        watching(1, (replace(dryness(), wheel=1),)),
        watching(1, (replace(dryness(), sources=(len(FEATURES),)),)),
    ],
)
def test_a_plan_that_makes_no_sense_is_refused(plan):
    assert refusal_of(decode_plan, encode_plan(plan)) == Refusal.BAD_VALUE


@pytest.mark.parametrize(
    ("rig", "plans"),
    [pytest.param("host", 60, marks=HOST.marks), pytest.param("cortex-m4", 24, marks=CORTEX.marks)],
    indirect=["rig"],
)
def test_both_boards_monitor_alike(rig, plans, signed):
    rng, ground, statuses, kept = np.random.default_rng(5), rig.ground(), set(), NOTHING_KEPT
    for number in range(plans):
        plan = random_monitoring(rng, HOSTS[number % 3])
        ground.upload(signed(plan))
        twin = flight.start(decode_plan(encode_plan(plan)), Restart.ACTIVATED, kept)
        for sample in random_ticks(rng, plan, 130):
            report = flight.step(twin, sample)
            assert repr(ground.tick(sample)) == repr(report)
            kept = twin.kept
            assert rig.stored_bars() == kept.encode()
            judged = [one.wheel is None for one in plan.classifiers]
            kinds = [*(wheel.reading.name for wheel in plan.wheels), *judged]
            statuses |= {(kind, byte >> 5) for kind, byte in zip(kinds, report.wheels, strict=True)}
    # Each kind of monitor has given verdicts, certified and not.
    assert {(kind, code) for kind in (True, False) for code in (0b110, 0b111)} <= statuses
    assert {kind for kind, code in statuses if code & 2} >= {one.name for one in Reading}


def test_a_bundle_with_no_wheel_passes_a_worn_wheels_verdict_on():
    wheeled, worn = watching(1, ()), WheelStatus(1, 3, known=True).byte
    kept = bars.step(
        wheeled, bars.start(wheeled, NOTHING_KEPT), bars.Inputs(wheels=[worn << 1 | 1]), True
    ).kept
    other = watching(0, (rising(),), ["heat"])
    kept = bars.step(other, bars.start(other, kept), bars.Inputs(wheels=[1]), True).kept
    assert bars.start(wheeled, kept).kept.verdicts[0] == worn


@needs_clang
def test_damaged_payloads_are_refused_alike():
    rng, reasons = np.random.default_rng(0), set()
    plans = watching(0, (rising(),), ["heat"]), watching(2, (dryness(),), every=3)
    with harness() as ask:
        for number in range(2500):
            words = np.frombuffer(encode_plan(plans[number % 2]), "<u4").copy()
            at = rng.integers(len(words)) if number % 7 else words[5] // 4 + rng.integers(3, 6)
            near = (int(words[at]) + rng.integers(-2, 3)) % 2**32
            words[at] = rng.choice([0, 1, 2**32 - 1, near, int(words[at]) ^ 1 << rng.integers(32)])
            try:
                reason = decode_plan(words.tobytes()) and 0
            except BundleRefused as refusal:
                reason = refusal.reason
            assert ask(DECODE, data=words.tobytes())[0] == reason, (number, at)
            reasons.add(reason)
    assert len(reasons) >= 7
