import copy
import re
from itertools import islice, product
from pathlib import Path

import pytest

from safehold_offline.dar.engine.decide import decide
from safehold_offline.dar.explain.probes import constant_properties, find_notices, require_runs
from safehold_offline.jobs import Deadline
from safehold_runtime.errors import InputError
from support.command import safehold
from support.mode_files import compiled, persistence
from support.mode_interpreter import Interpreter, random_mode_file

DOCS = Path(__file__).parents[2] / "docs"
DOOR = """
format = 1
modes = ["shut", "open", "jammed"]
inputs.push = "flag"
counters.age = { max = 3, up = true }
transitions = [
    { from = "shut", to = "open", when = "push" },
    { from = "open", to = "shut" },
    { from = "open", to = "jammed", when = "push" },
]
"""
ALWAYS = [("mode", "jammed"), ("transition", "3")]


def notices(text):
    return [(one.kind, one.subject) for one in find_notices(compiled(text), Deadline(), 0)]


@pytest.mark.parametrize(
    ("text", "vacuous"),
    [
        ('"implies(mode == open, next(mode) == shut)"', False),
        ('"implies(mode == jammed, push)"', True),
        ('"not (mode == open and age == 0) or push"', True),
        ('"mode != jammed or push"', True),
        ('"mode not in (jammed, open) or push"', False),
        ('"age < 4 and implies(age == 0, implies(mode == open, push))"', True),
        ('{ when = "mode == open", then = "mode == shut", within = 1 }', False),
        ('{ when = "mode == jammed", then = "false", within = 1 }', True),
    ],
)
def test_a_premise_that_never_applies_is_named(text, vacuous):
    assert notices(f"{DOOR}properties.p = {text}") == ALWAYS + [("premise", "p")] * vacuous


@pytest.mark.parametrize(
    ("assumed", "when"),
    [("push and not push", "at reset"), ("age < 3", "by step 3 "), ("long < 300", "by step 300 ")],
)
def test_assumptions_that_end_every_run_are_bad_input(assumed, when):
    text = f'{DOOR}counters.long = {{ max = 1000, up = true }}\nassumptions.one = "{assumed}"'
    with pytest.raises(InputError, match=f"no input meets the assumptions {when}"):
        require_runs(compiled(text), Path("door.toml"))


def test_assumptions_that_shut_out_a_mode_are_named():
    require_runs(compiled(DOOR + 'assumptions.calm = "not push"'), Path("door.toml"))
    assert ("mode", "open") in notices(DOOR + 'assumptions.calm = "not push"')


def test_a_mode_behind_a_long_wait_is_not_called_unreachable():
    assert notices(persistence(1000, within=1001)) == []


def test_only_a_property_that_says_nothing_is_called_constant():
    stated = {"idle": "push or not push", "never": "false", "aged": "age > 0"}
    stated["built"] = "next(age) <= 3"
    text = DOOR + "".join(f'properties.{name} = "{one}"\n' for name, one in stated.items())
    assert [one.subject for one in constant_properties(compiled(text))] == ["idle", "never"]


def modes_reached(text):
    start = Interpreter(text)
    start.file["properties"] = {}
    low, high = start.file["inputs"]["level"]
    choices = {"button": [False, True], "level": range(low, high + 1)}
    choices |= {"dial": ["red", "green", "blue"], "command": ["none", "go", "stop"]}
    seen, waiting, modes = set(), [start], set()
    while waiting and len(modes) < len(start.file["modes"]):
        now = waiting.pop()
        for values in product(*choices.values()):
            after = copy.copy(now)
            assumed, _ = after.step(dict(zip(choices, values, strict=True)))
            if all(assumed):
                modes |= {now.state["mode"], after.state["mode"]}
                if (key := tuple(after.state.values())) not in seen:
                    seen.add(key)
                    waiting.append(after)
    return modes, set(start.file["modes"])


def test_unreachable_modes_are_those_that_the_interpreter_never_reaches():
    unreachable = 0
    texts = map(random_mode_file, range(99))
    # The interpreter has to visit every state.
    small = (text for text in texts if len(compiled(text).circuit.latches) <= 11)
    for text in islice(small, 8):
        reached, modes = modes_reached(text)
        assert {name for kind, name in notices(text) if kind == "mode"} == modes - reached, text
        unreachable += len(modes - reached)
    assert unreachable > 0


def test_the_tutorials_last_property_tells_the_stuck_light_from_the_sound_one():
    added = re.search(r"```toml\n(.*?)```", (DOCS / "traffic-light.md").read_text(), re.DOTALL)[1]
    sound = (DOCS / "examples" / "traffic-light.toml").read_text() + added
    stuck = sound.replace("timer == 2", "timer == 4")
    words = [
        decide(compiled(one).properties[-1], Deadline()).verdict.word for one in (sound, stuck)
    ]
    assert words == ["proved", "refuted"]


def test_the_tutorial_shows_what_the_command_prints(tmp_path):
    """Each `sed` line edits the example, and the text block after it is part of the output."""
    page = (DOCS / "traffic-light.md").read_text()
    example = (DOCS / "examples" / "traffic-light.toml").read_text()
    pattern = (
        r"```sh\n(?:sed 's/(.*)/(.*)/' .*\n)?safehold prove \S+(.*)\n```\n\n```text\n([^`]*)```"
    )
    steps = re.findall(pattern, page)
    assert len(steps) == page.count("```text") >= 3
    for old, new, options, shown in steps:
        (tmp_path / "light.toml").write_text(example.replace(old, new))
        run = safehold("prove", "light.toml", *options.split(), "--jobs", 1, cwd=tmp_path)
        assert shown in run.out or shown in run.err, run.out + run.err
