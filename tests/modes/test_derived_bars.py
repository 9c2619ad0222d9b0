"""Which states of the mode logic are bars, and the checker's view of a bundle that says so."""

from dataclasses import replace
from importlib.resources import files
from itertools import combinations, product

import numpy as np
import pytest

from safehold_offline.certify.pack import bind
from safehold_offline.check.circuit.bars import Derivation, check_bars
from safehold_offline.check.folder import check_evidence
from safehold_offline.dar.bars import find_bars
from safehold_offline.dar.modes import ModesProver
from safehold_offline.jobs import Deadline
from safehold_offline.model.verdict import Rejected, TooLarge
from safehold_offline.read.evidence import read_evidence
from safehold_runtime.bundle import encode_plan, load_bundle
from safehold_runtime.circuit import FALSE, TRUE, Circuit, Latch
from safehold_runtime.plan import Bars, ModeLogic
from support.barring import FILES, flight_modes, logic_file, proved


def named(logic, bars):
    return {tuple(logic.command_names[code] for code in codes) for codes in bars.lifts}


def holding(bars, state):
    values = bars.circuit.settle((), state)
    return {
        x for x, literal in zip(bars.lifts, bars.circuit.outputs, strict=True) if values[literal]
    }


def by_brute_force(logic):
    """Each state's bars, from the graph of all states. The logic has no wheels."""
    states = list(product((False, True), repeat=len(logic.circuit.latches)))
    codes = range(1, len(logic.command_names))
    moves = {}
    for state, code, tests in product(states, (0, *codes), product((False, True), repeat=6)):
        after = logic.circuit.step(state, [*tests, *(bool(code >> n & 1) for n in range(8))])
        moves.setdefault(state, set()).add((code, not tests[0] or tests[1], after))

    def blocked(codes, faults):
        free, count = set(), -1
        while len(free) != count:
            count = len(free)
            free |= {
                state
                for state in states
                for code, fault, after in moves[state]
                if code not in codes and fault <= faults and (after[logic.network] or after in free)
            }
        return set(states) - free

    sets = [one for size in range(len(codes) + 1) for one in combinations(codes, size)]
    found = {state: set() for state in states}
    for faults in (True, False):
        blocks = {one: blocked(one, faults) for one in sets}
        for one in sets if faults else sets[1:]:
            for state in blocks[one].difference(*(blocks[x] for x in sets if set(x) < set(one))):
                found[state].add(one)
    return found


def random_logic(rng):
    """Four latches that read the tests, each other and whether each of three commands came."""
    gates = []

    def both(left, right):
        gates.append((int(left), int(right)))
        return 2 * (18 + len(gates))

    high = TRUE
    for bit in range(2, 8):
        high = both(high, 2 * (7 + bit) + 1)
    came = [both(high, both(14 + (~code & 1), 16 + (~code >> 1 & 1))) for code in (1, 2, 3)]
    own = [30, 32, 34, 36]

    def signal():
        return both(rng.choice([*came, *came, 2, 3, 4]), rng.choice([TRUE, *own]) ^ rng.integers(2))

    latches = [
        Latch(both(signal() ^ 1, both(one, both(signal() ^ 1, signal() ^ 1)) ^ 1) ^ 1)
        for one in own[1:]
    ]
    drives = both(*(one ^ rng.integers(2) for one in rng.choice(own[1:], 2, replace=False)))
    circuit = Circuit(14, (Latch(drives), *latches), tuple(gates))
    return ModeLogic(circuit, 1, 0, 2, (), ("only",), ("none", "a", "b", "c"), ())


def test_the_bars_of_random_circuits_are_those_of_brute_force():
    rng, seen = np.random.default_rng(0), set()
    for _ in range(25):
        logic = random_logic(rng)
        bars = find_bars(logic, Circuit(4, outputs=(TRUE,)))
        for state, found in by_brute_force(logic).items():
            assert holding(bars, state) == found
        seen |= set(map(len, bars.lifts))
    assert seen >= {0, 1, 2}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("pendulum", {("use_network",)}),
        ("flag", {("go", "reset_all")}),
        ("enum", {("go",)}),
        ("counter", {("go",)}),
        ("starts barred", {("go",)}),
        ("toggle", {("flip",)}),
        ("mode", {("go",)}),
        ("for good", {()}),
    ],
)
def test_a_bar_may_take_any_form(name, expected):
    modes = flight_modes(FILES[name], ())
    invariant, bars = proved(modes)
    check_bars(modes.logic, invariant, bars)
    assert named(modes.logic, bars) == expected
    for state, found in by_brute_force(modes.logic).items():
        if invariant.settle((), state)[invariant.outputs[0]]:
            assert holding(bars, state) == found


@pytest.mark.parametrize(
    ("example", "wheels", "lift"),
    [
        ("pointing", ["wheel"], "use_network"),
        ("three-axis", ["wheel_x", "wheel_y", "wheel_z"], "use_network"),
        ("cubesat", ["w1", "w2", "w3", "w4"], "use_policy"),
    ],
)
def test_the_examples_have_two_bars(example, wheels, lift):
    text = files("safehold_models").joinpath(f"{example}/modes.toml").read_text()
    modes = flight_modes(text, wheels)
    assert named(modes.logic, proved(modes)[1]) == {(lift,), ("clear_wheel",)}


def test_a_wait_of_a_million_periods_is_no_bar():
    tables = """flags.off = { set = "command == stop", clear = "command == go" }
counters.wait = { max = 1000000, up = "mode == fallback", clear = "next(mode) == disarmed" }"""
    modes = flight_modes(logic_file(["stop", "go"], "off or wait < 1000000", tables), ())
    bars = proved(modes)[1]
    assert named(modes.logic, bars) == {("go",)}
    assert not holding(bars, [bool(latch.reset) for latch in modes.logic.circuit.latches])


def counters(**rules):
    return "\n".join(f"counters.{name} = {{ {rule} }}" for name, rule in rules.items())


def compared(most):
    return counters(
        stops=f'max = {most}, up = "command == stop"', goes=f'max = {most}, up = "command == go"'
    )


@pytest.mark.parametrize(
    ("barred", "tables", "lifts"),
    [
        ("stops > goes", compared(4000), {("go",)}),
        ("seen < 100000", counters(seen='max = 100000, up = "wheel0_verdict"'), set()),
        (
            "stops > 0",
            counters(stops='max = 1000000, up = "command == stop", down = "command == go"'),
            {("go",)},
        ),
        (
            " or ".join(f"wait{n} < {n}077" for n in range(1, 5)),
            counters(**{f"wait{n}": f'max = {n}077, up = "mode == fallback"' for n in range(1, 5)}),
            set(),
        ),
    ],
    ids=["compared", "verdicts", "commands", "timers"],
)
def test_long_counts_are_worked_out(barred, tables, lifts):
    modes = flight_modes(logic_file(["stop", "go"], barred, tables))
    assert named(modes.logic, proved(modes)[1]) == lifts


def test_counters_whose_bits_are_interleaved_give_the_bars_of_brute_force(monkeypatch):
    def only_interleaved(logic, invariant, order, budget):
        if order == sorted(order):
            raise TooLarge
        return Derivation(logic, invariant, order, budget)

    monkeypatch.setattr("safehold_offline.check.circuit.bars.Derivation", only_interleaved)
    modes = flight_modes(logic_file(["stop", "go"], "stops > goes", compared(3)), ())
    invariant, bars = proved(modes)
    for state, found in by_brute_force(modes.logic).items():
        if invariant.settle((), state)[invariant.outputs[0]]:
            assert holding(bars, state) == found


def test_each_of_sixteen_wheels_may_have_its_own_bar():
    wheels = [f"w{n}" for n in range(16)]
    rule = (
        'flags.{0}_worn = {{ set = "{0}_verdict and {0}_urgency > 1", clear = "command == {0}" }}'
    )
    barred = " or ".join(f"{wheel}_worn" for wheel in wheels)
    modes = flight_modes(logic_file(wheels, barred, "\n".join(map(rule.format, wheels))), wheels)
    assert named(modes.logic, proved(modes)[1]) == {(wheel,) for wheel in wheels}


def test_bars_that_cannot_be_worked_out_leave_the_claim_unknown(monkeypatch):
    monkeypatch.setattr("safehold_offline.check.circuit.bars.BUDGETS", (100,))
    verdict = ModesProver([], None, flight_modes(FILES["pointing"])).search(Deadline(), 0)
    assert verdict.word == "unknown" and "bars" in verdict.reason


def test_wrong_bars_are_rejected():
    modes = flight_modes(FILES["pointing"])
    invariant, bars = proved(modes)
    circuit, (first, second) = bars.circuit, bars.circuit.outputs
    for wrong in [
        Bars(replace(circuit, outputs=()), ()),
        Bars(replace(circuit, outputs=(first,)), bars.lifts[:1]),
        Bars(replace(circuit, outputs=(first,)), bars.lifts),
        Bars(replace(circuit, outputs=(first, FALSE)), bars.lifts),
        Bars(replace(circuit, outputs=(TRUE, second)), bars.lifts),
        Bars(circuit, bars.lifts[::-1]),
        Bars(circuit, (bars.lifts[0], (2, 3))),
        Bars(Circuit(circuit.inputs + 1, outputs=(first, second)), bars.lifts),
    ]:
        with pytest.raises(Rejected):
            check_bars(modes.logic, invariant, wrong)


def test_the_modes_claim_covers_the_bundles_bars(pendulum_build):
    plan = load_bundle((pendulum_build.out / "bundle.bin").read_bytes(), None)
    assert named(plan.modes, plan.bars) == {("use_network",)}
    never = replace(plan.bars, circuit=replace(plan.bars.circuit, outputs=(FALSE,)))
    for bars in (never, None):
        bound, evidence = bind(
            replace(plan, bars=bars), read_evidence(pendulum_build.out / "evidence")
        )
        failed = [one.name for one in check_evidence(evidence, encode_plan(bound)) if one.failure]
        assert failed == ["modes"]
