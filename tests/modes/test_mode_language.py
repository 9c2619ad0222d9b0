import random
import re
from pathlib import Path

import pytest

from safehold_offline.dar.engine.decide import decide
from safehold_offline.jobs import Deadline
from safehold_runtime.errors import InputError
from support.mode_files import compiled
from support.mode_interpreter import Interpreter, random_mode_file

HEAD = 'format = 1\nmodes = ["idle", "busy"]\ninputs = { go = "flag", level = [0, 5] }\n'


def test_the_circuit_steps_as_a_plain_interpreter_does():
    for seed in range(120):
        text, chance = random_mode_file(seed), random.Random(seed)
        design, interpreter = compiled(text), Interpreter(text)
        circuit, legend = design.circuit, design.legend
        state = [latch.reset for latch in circuit.latches]
        late = False
        for _ in range(30):
            held = {field.name: field.decode(state) for field in legend.state}
            assert held.items() >= interpreter.state.items(), text
            # Any bit pattern at all, so also codes past an input's last value.
            bits = [chance.random() < 0.5 for _ in range(circuit.inputs)]
            assumed, broken = interpreter.step(
                {one.name: one.decode(bits) for one in legend.inputs}
            )
            values = circuit.settle(state, bits)
            assert [values[literal] for literal in circuit.constraints] == assumed, text
            assert values[circuit.bad[0]] == broken[0], text
            # A response has no meaning after its first violation.
            assert late or values[circuit.bad[1]] == broken[1], text
            late = late or broken[1]
            state = circuit.step(state, bits)


def documented_example():
    page = (Path(__file__).parents[2] / "docs" / "mode-logic.md").read_text()
    return re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1]


def verdicts(text):
    return [decide(claim, Deadline()).verdict.word for claim in compiled(text).properties]


def test_the_documented_example_holds_with_no_step_to_spare():
    text = documented_example()
    assert verdicts(text) == ["proved"] * 3
    assert verdicts(text.replace("within = 3", "within = 2")) == ["proved", "proved", "refuted"]


def test_every_input_pattern_is_a_legal_value():
    text = 'format = 1\nmodes = "only"\ninputs = { n = [-2, 2], e = ["a", "b", "c"] }\n'
    text += 'properties = { n = "-2 <= n <= 2", e = "(e == a) + (e == b) + (e == c) == 1" }'
    assert verdicts(text) == ["proved", "proved"]


def test_an_assumption_narrows_the_runs():
    text = HEAD + 'properties.low = "level < 4"\n'
    assert verdicts(text) == ["refuted"]
    assert verdicts(text + 'assumptions.calm = "level <= 3"') == ["proved"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('properties.p = "mode == bsy"', "properties.p: 'bsy'.*\nDid you mean 'busy'"),
        ('properties.p = "levl > 1"', "Did you mean 'level'"),
        ('properties.p = "busy"', "write mode == busy"),
        ('properties.p = "usable"', r"add a \[board\]"),
        ('properties.p = "level"', "not true or false"),
        ('properties.p = "mode < busy"', "not a number"),
        ('properties.p = "mode == 1"', "not of the same enum"),
        ('properties.p = "go && go"', "not an expression"),
        ('properties.p = "go # and more"', "comment"),
        ('properties.p = "level * 2 > 1"', "not part of the mode language"),
        ('properties.p = "level > 1.5"', "not part of the mode language"),
        ("properties.p = \"print('hello')\"", "not part of the mode language"),
        ('properties.p = "go is true"', "not supported"),
        ('properties.p = "next(go)"', "not known here"),
        ('properties.p = "level < 99999999999"', "number is above"),
        (f'properties.p = "{"not " * 60}go"', "nested"),
        (f'properties.p = "{"not " * 2400}go"', "nested"),
        (f'properties.p = "{"(" * 300}go{")" * 300}"', "nested"),
        (f'properties.p = "{"go or " * 2000}go"', "characters"),
        ('properties.p = { when = "go", then = "go" }', "'within'"),
        ('properties.p = { when = "go", then = "go", withn = 2 }', "Did you mean 'within'"),
        ('transitions = [{ to = "Busy" }]', r"transitions\[1\].to.*\nDid you mean 'busy'"),
        ('transitions = [{ from = "off", to = "busy" }]', r"transitions\[1\].from"),
        ('transitions = [{ from = [], to = "busy" }]', "empty"),
        ('transitions = [{ to = "busy", when = "next(mode) == idle" }]', "not known here"),
        ('transitions = [{ to = "busy", assign = { go = true } }]', "no flag, counter or enum"),
        ('let = { a = "b", b = "a" }', "let.a: 'b' is not known"),
        ("flags.go = {}", "already used"),
        ("flags.not = {}", "word of the language"),
        ('flags."two words" = {}', "not a name"),
        ("counters.n = { max = 2, initial = 3 }", "above"),
        ('enums.e = { values = ["a", "a"] }', "twice"),
        ('enums.e = { values = ["e", "f"], next = "e" }', "both an enum and a value"),
        ('commands = ["none"]', "no command"),
        ('initial = "off"', "Use one of: idle, busy"),
    ],
    ids=lambda text: text[:40],
)
def test_mistakes_are_named(text, message):
    with pytest.raises(InputError, match=message):
        compiled(HEAD + text)


def test_logic_that_grows_without_bound_is_refused():
    sums = "".join(f'let.n{i + 1} = "n{i} + level + n{i}"\n' for i in range(2000))
    with pytest.raises(InputError, match="gates"):
        compiled(HEAD + 'let.n0 = "level"\n' + sums)


def test_nested_chains_are_compiled_once():
    chain = "go"
    for _ in range(40):
        chain = f"(0 <= {chain} <= 1)"
    assert verdicts(HEAD + f'properties.p = "{chain}"') == ["proved"]
