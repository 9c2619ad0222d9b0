"""A run that tried nothing does not pass, and the page says what was flown."""

import re

import pytest

from safehold_runtime.errors import InputError
from safehold_sim.judging.judge import percent
from support.flights import fly, scenario

BLIND = 'faults.sensor = [{ sends = "nothing", at_s = 0 }]\n'
BLINDED = 'faults.sensor = [{ sends = "nan", at_s = 0.3 }]\n'
BREAK = '{ does = "break", at_s = 0.1, for_s = 0.06 }'
LOST = f'commands = [{{ name = "use_fallback", at_s = 0.12 }}]\nfaults.link = [{BREAK}]\n'
LATE = 'faults.disturbance = [{ name = "push", value = 50, at_s = 20 }]\n'

# Each scenario, and how its only failure begins.
CASES = {
    BLIND: "the board never armed (there is no sample)",
    BLIND + 'expect.final_mode = "disarmed"': "the board never armed",
    BLIND + 'expect.ends = "either"': "the board never armed",
    BLIND + 'expect.ends = "never armed"': None,
    BLINDED: "the board ended disarmed, from 0.3 s",
    BLINDED + "expect.disarms = 1": "the board ended disarmed",
    BLINDED + 'expect.ends = "disarmed"': None,
    BLINDED + 'expect.ends = "either"': None,
    BLINDED + 'expect.final_mode = "disarmed"': None,
    BLINDED + 'expect.modes = ["nominal", "disarmed"]': None,
    'expect.ends = "disarmed"': "the board ended armed",
    'expect.ends = "never armed"': "the board armed, but",
    """faults.link = [{ does = "break", at_s = 0.3 }]
    expect.final_mode = "nominal"
    """: "the board ended disarmed, from 0.3 s (no sample reached the board)",
    """faults.disturbance = [{ name = "push", value = 50, at_s = 0.1 }]
    expect.hard_limits = "break"
    """: None,
    LOST: "commands[1] never took effect, since nothing reached the board",
    LOST + 'expect.may_have_no_effect = "commands"': None,
    f"""faults.link = [{BREAK}, {{ does = "corrupt", at_s = 0.1, for_s = 0.04 }}]
    """: "faults.link[2] never took effect",
    f"""faults.link = [{BREAK}]
    faults.board = [{{ does = "overrun", at_s = 0.1 }}]
    """: "faults.board[1] never took effect",
    """faults.sensor = [{ sends = "nan", at_s = 0.1, for_s = 0.06 }]
    faults.bias = [{ name = "angle", offset = 1, at_s = 0.1, for_s = 0.04 }]
    """: "faults.bias[1] never took effect, since another fault hid it",
    """faults.sensor = [{ sends = "frozen", at_s = 0, for_s = 0.02 }]
    """: "faults.sensor[1] never took effect, since the first period",
    """faults.disturbance = [
        { name = "push", value = 50, at_s = 0.1, for_s = 0.1 },
        { name = "push", value = 0, at_s = 0 },
    ]""": "faults.disturbance[1] never took effect, since another fault hid it",
    LATE + 'expect.may_have_no_effect = ["faults.disturbance[1]"]': None,
    'expect.events = [{ event = "armed", from_s = 3 }]': "the event armed is due from 3 s, after",
}


def test_a_run_fails_for_what_it_did_not_try(pendulum_build, tmp_path, no_plots):
    paths = [scenario(tmp_path, text, f"case{n}", 0.4) for n, text in enumerate(CASES)]
    outcomes = fly(pendulum_build, tmp_path / "runs", *paths)
    for one, (text, start) in zip(outcomes, CASES.items(), strict=True):
        found = [failure[: len(start or failure)] for failure in one.failures]
        assert found == ([start] if start else []), text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LATE, r"faults.disturbance\[1\]: this comes after the run's end"),
        (LATE.replace("20", "{ uniform = [0, 2.5] }"), "as drawn for run .* after the run's end"),
        (LATE + 'expect.may_have_no_effect = "faults.sensor"', "has no 'faults.sensor'"),
        (f"script.disturbance.push = {[0] * 100 + [1]}", "101 values, and the run 100 periods"),
    ],
)
def test_what_lies_after_the_end_is_refused(pendulum_build, tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        fly(pendulum_build, tmp_path / "runs", scenario(tmp_path, text), runs=range(40))


def test_the_page_gives_the_share_of_the_whole_run(pendulum_build, tmp_path, no_plots):
    late_start = 'faults.sensor = [{ sends = "nothing", at_s = 0, for_s = 1.3 }]\n'
    still = 'faults.disturbance = [{ name = "push", value = 0, at_s = 0 }]'
    (one,) = fly(pendulum_build, tmp_path / "runs", scenario(tmp_path, late_start + still))
    page = (tmp_path / "runs/bench.html").read_text()
    titles, cells = (re.findall(f'<{tag} class="number">(.*?)<', page) for tag in ("th", "td"))
    shown = dict(zip(titles, cells, strict=True))
    assert 0.3 < one.network_share <= 0.35
    assert shown["Network drove"] == f"{one.network_share:.0%}"
    assert shown["Once settled"] == "100%"


def test_a_share_is_never_rounded_up():
    assert list(map(percent, (0.999, 0.29, 1, -0.001, None))) == ["99%", "29%", "100%", "-1%", ""]
