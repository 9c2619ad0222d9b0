import random
from dataclasses import replace

import pytest

from safehold_offline.check.circuit.invariant import check_invariant
from safehold_offline.dar.engine.decide import Strategy, decide, decide_named
from safehold_offline.dar.engine.octagons import find_limits
from safehold_offline.dar.engine.states import Invariant
from safehold_offline.dar.explain.words import Words
from safehold_offline.jobs import Deadline
from safehold_offline.model.verdict import Proved
from safehold_runtime.circuit import FALSE
from support.circuits import holds
from support.mode_files import compiled, persistence
from support.mode_interpreter import random_mode_file


def assert_words_mean(invariant, legend, chance):
    """Python evaluates the printed conditions. Returns the truth values met."""
    lines = [line.replace("waited(", "(waited_") for line in Words(legend).conditions(invariant)]
    code = compile(" and ".join(f"({line})" for line in lines), "invariant", "eval")
    names = {"true": True, "false": False, "implies": lambda a, b: not a or b}
    names |= {word: word for one in legend.state for word in one.values[:9] if type(word) is str}
    circuit, met = invariant.circuit(), set()
    for _ in range(40):
        codes = [chance.choice([0, chance.randrange(len(one.values))]) for one in legend.state]
        state = []
        for field, value in zip(legend.state, codes, strict=True):
            names[field.name.replace("(", "_").rstrip(")")] = field.values[value]
            state += [bool(value >> place & 1) for place in range(len(field.bits))]
        met.add(truth := holds(circuit, state))
        assert eval(code, names) == truth, lines  # noqa: S307
    return met


def test_any_set_of_states_is_put_in_words_that_mean_it():
    chance, met = random.Random(0), set()
    for seed in range(40):
        text = random_mode_file(seed) if seed else persistence(100_000, within=200)
        design = compiled(text)
        latches = len(design.circuit.latches)

        def patterns(latches=latches):
            return [
                {bit: chance.random() < 0.5 for bit in chance.sample(range(latches), size)}
                for size in chance.choices([1, 2, 3, 4], k=chance.randint(0, 4))
            ]

        for _ in range(10):
            excluded = [[patterns() for _ in range(chance.randint(1, 3))] for _ in range(2)]
            met |= assert_words_mean(Invariant(latches, excluded), design.legend, chance)
    assert met == {False, True}


def test_limits_are_inductive_and_change_no_verdict():
    chance, found = random.Random(0), 0
    for seed in range(20):
        design = compiled(random_mode_file(seed))
        claim = design.properties[1]
        limits = find_limits(claim, design.legend, Deadline())
        found += len(limits)
        invariant = Invariant(len(design.circuit.latches), [], limits)
        check_invariant(replace(claim, bad=FALSE), invariant.circuit())
        assert_words_mean(invariant, design.legend, chance)
        plain, helped = (decide(claim, Deadline(), limits=one).verdict for one in ((), limits))
        assert plain.word == helped.word, seed
    assert found > 100


@pytest.mark.parametrize("published_order", [False, True])
def test_a_response_after_a_long_persistence_is_proved(published_order):
    design = compiled(persistence(1000, within=1001))
    claim, legend = design.properties[0], design.legend
    strategy = Strategy(published_order=published_order)
    verdict = decide_named(claim, legend, Deadline(), strategy).verdict
    assert isinstance(verdict, Proved)
    conditions = Words(legend).conditions(verdict.proof)
    assert "implies(mode == normal, waited(answered) - heat <= 0)" in conditions


def test_a_response_one_step_too_tight_is_refuted():
    design = compiled(persistence(120, within=120))
    decision = decide_named(design.properties[0], design.legend, Deadline())
    assert (decision.verdict.counterexample.depth, decision.shortest) == (120, True)
