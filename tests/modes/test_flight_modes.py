import pickle
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from types import SimpleNamespace

import pytest

from safehold_offline.check.circuit.modes import RULES, check_modes
from safehold_offline.check.claims.properties import ModeProperty
from safehold_offline.dar.modes import find_invariant
from safehold_offline.dar.properties import PropertyProver
from safehold_offline.jobs import Deadline
from safehold_offline.model.verdict import Candidate, Refuted, Rejected
from safehold_offline.read.modes import default_modes, read_flight_modes
from safehold_offline.read.sources import Source
from safehold_runtime.circuit import FALSE, Circuit
from safehold_runtime.errors import InputError
from safehold_runtime.signals import signal_widths
from support.circuits import holds

POINTING = files("safehold_models").joinpath("pointing/modes.toml").read_text()
PENDULUM = files("safehold_models").joinpath("pendulum/modes.toml").read_text()
WELL = {"usable": 1, "arm_test": 1, "entry_test": 1, "level_test": 1, "successor_test": 1}


def default_flight_modes(wheels):
    return read_flight_modes(default_modes(), wheels)


def search_property(modes, index):
    prover = PropertyProver([ModeProperty("", "properties", index)], None, modes.design)
    return prover.search(Deadline(), 0)


def check_mode_property(logic, index, parts):
    ModeProperty("", "properties", index).check(SimpleNamespace(modes=logic), parts)


def flight(text, wheels=("wheel",)):
    return read_flight_modes(Source("modes.toml", None, {"modes.toml": text.encode()}), wheels)


def changed(old, new, text=POINTING):
    assert text.count(old) == 1
    return text.replace(old, new)


def fly(logic, periods):
    """The mode and the state after each period, given how its signals differ from all well."""
    state = [latch.reset for latch in logic.circuit.latches]
    for period in periods:
        signals = WELL | period
        signals["command"] = logic.command_names.index(signals.get("command", "none"))
        widths = signal_widths(["wheel"]).items()
        bits = [bool(signals.get(name, 0) >> i & 1) for name, width in widths for i in range(width)]
        state = logic.circuit.step(state, bits)
        yield logic.mode_names[sum(state[bit] << i for i, bit in enumerate(logic.mode))], state


@pytest.mark.parametrize(
    ("modes", "wheels"),
    [
        (lambda wheels: flight(POINTING, wheels), ["wheel"]),
        (lambda wheels: flight(POINTING, wheels), ["spare", "wheel"]),
        (lambda wheels: flight(PENDULUM, wheels), []),
        (default_flight_modes, []),
        (default_flight_modes, ["x", "y", "z"]),
    ],
)
def test_the_examples_and_the_default_are_proved(modes, wheels):
    modes = modes(wheels)
    assert pickle.dumps(modes)
    assert modes.logic.circuit.inputs == sum(signal_widths(wheels).values())
    check_modes(modes.logic, find_invariant(modes, Deadline(), 0).proof)
    for index in range(len(modes.logic.property_names)):
        proof = search_property(modes, index).parts
        check_mode_property(modes.logic, index, proof)


def test_the_manual_prints_the_default():
    page = (Path(__file__).parents[2] / "docs" / "mode-logic.md").read_text()
    printed = page.split("```toml\n")[2].partition("```")[0]
    assert flight(printed, ()).logic.circuit == default_flight_modes(()).logic.circuit


def test_the_pointing_modes_tell_their_story():
    hold = [({}, "fallback")] * 3 + [({}, "nominal")]
    story = [
        ({"arm_test": 0}, "disarmed"),
        ({}, "fallback"),
        *hold,
        ({"successor_test": 0}, "fallback"),
        *hold,
        ({"wheel_verdict": 1, "wheel_anomaly": 2, "wheel_urgency": 1}, "nominal"),
        ({"wheel_verdict": 1, "wheel_anomaly": 2, "wheel_urgency": 2}, "degraded"),
        ({"usable": 0}, "disarmed"),
        ({"command": "use_network"}, "degraded"),
        ({"command": "clear_wheel", "wheel_urgency": 2}, "fallback"),
        *hold,
        ({"command": "use_fallback"}, "fallback"),
        *[({}, "fallback")] * 6,
        ({"command": "use_network"}, "nominal"),
        ({"breach": 1}, "disarmed"),
    ]
    periods, expected = zip(*story, strict=True)
    assert tuple(mode for mode, _ in fly(flight(POINTING).logic, periods)) == expected


BUGS = {
    "starts-disarmed": ("modes = [\n", 'initial = "fallback"\nmodes = [\n'),
    "fault-disarms": ('"not usable or breach"', '"not usable"'),
    "stays-armed": ('when = "fault"', 'when = "fault or wheel_worn"'),
    "arm-tested": ('"not arm_test"', '"not arm_test and command != use_network"'),
    "someone-drives": ('"usable and not network"', '"mode == fallback"'),
    "network-guarded": ('"level_test and successor_test"', '"level_test"'),
    "entry-tested": ("hold == 3 and entry_test", "hold == 3"),
}


@pytest.mark.parametrize("rule", RULES)
def test_each_rule_catches_its_bug(rule):
    modes = flight(changed(*BUGS[rule]))
    verdict = find_invariant(modes, Deadline(), 0)
    assert isinstance(verdict, Refuted)
    assert verdict.counterexample.text.startswith(f"modes.{rule} is broken")
    assert RULES[rule] in verdict.counterexample.text
    with pytest.raises(Rejected):
        check_modes(modes.logic, find_invariant(flight(POINTING), Deadline(), 0).proof)


@pytest.mark.parametrize(
    ("old", "new", "rule"),
    [
        ('"not usable or breach"', '"breach"', "fault-disarms"),
        ('"level_test and successor_test"', '"successor_test"', "network-guarded"),
        ('"mode != disarmed"', '"mode == fallback and arm_test"', "network-guarded"),
    ],
)
def test_each_part_of_a_rule_counts(old, new, rule):
    story = find_invariant(flight(changed(old, new)), Deadline(), 0).counterexample.text
    assert story.split()[0] == f"modes.{rule}"


def test_assumptions_serve_the_users_properties_and_never_the_rules():
    text = changed(*BUGS["fault-disarms"])
    text = changed("[properties]\n", '[properties]\ncalm = "not breach"\n', text)
    assumed = flight(text + '[assumptions]\nno_breach = "not breach"\n')
    assert isinstance(find_invariant(assumed, Deadline(), 0), Refuted)
    proof = search_property(assumed, 0).parts
    check_mode_property(assumed.logic, 0, proof)
    with pytest.raises(Rejected):
        check_mode_property(flight(text).logic, 0, proof)
    assert "calm is broken" in search_property(flight(text), 0).counterexample.text


def test_a_rule_that_rests_on_a_counter_is_proved():
    text = changed('"mode != disarmed"', '"mode != disarmed or one != other"')
    text += "[counters.one]\nmax = 5\nup = 'breach'\n[counters.other]\nmax = 5\nup = 'breach'\n"
    modes = flight(text)
    verdict = find_invariant(modes, Deadline(), 0)
    assert isinstance(verdict, Candidate)
    check_modes(modes.logic, verdict.proof)
    assert find_invariant(modes, Deadline.after(0), 0).word == "unknown"


def test_the_flown_invariant_notices_corrupted_state():
    modes = flight(PENDULUM, ["wheel"])
    logic, invariant = modes.logic, find_invariant(modes, Deadline(), 0).proof
    run = dict(fly(logic, [{"arm_test": 0}, {}, {}]))
    assert set(run) == set(logic.mode_names)
    for state in run.values():
        assert holds(invariant, state)
        for bit in (*logic.mode, logic.armed, logic.network):
            assert not holds(invariant, [value != (i == bit) for i, value in enumerate(state)])


def test_malformed_logic_is_rejected():
    modes = flight(POINTING)
    logic, circuit = modes.logic, modes.logic.circuit
    invariant = find_invariant(modes, Deadline(), 0).proof
    free = (*circuit.latches[:-1], replace(circuit.latches[-1], reset=None))
    for damaged in [
        replace(logic, armed=len(circuit.latches)),
        replace(logic, armed=logic.armed - len(circuit.latches)),
        replace(logic, mode=(0, 99)),
        replace(logic, network=logic.fallback, fallback=logic.network),
        replace(logic, property_names=()),
        replace(logic, circuit=replace(circuit, latches=free)),
        replace(logic, circuit=replace(circuit, inputs=circuit.inputs + 1)),
    ]:
        with pytest.raises(Rejected):
            check_modes(damaged, invariant)
    with pytest.raises(Rejected):
        check_modes(logic, Circuit(len(circuit.latches), outputs=(FALSE,)))


@pytest.mark.parametrize(
    ("text", "wheels", "message"),
    [
        (POINTING, ["wheel_x"], "no wheel 'wheel'"),
        (changed('armed = "mode != disarmed"', ""), ["wheel"], "outputs.armed"),
        (POINTING + '[inputs]\nsun = "flag"', ["wheel"], "only the board's signals"),
    ],
    ids=["wheel", "output", "input"],
)
def test_a_file_that_does_not_fit_the_board_is_refused(text, wheels, message):
    with pytest.raises(InputError, match=message):
        flight(text, wheels)
