"""Missions unlike the examples: a heater, with a one-sided command and a state far from 0."""

import numpy as np
import onnx
import pytest

from safehold_offline.barrier.guard.advice import advise, knobs
from safehold_offline.barrier.guard.search import find_guard
from safehold_offline.certify import certify_mission
from safehold_offline.check.folder import check_folder
from safehold_offline.dar.explain.cautions import find_cautions
from safehold_offline.jobs import Deadline
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.read.mission import read_mission, read_mission_files
from safehold_offline.read.sources import Source
from safehold_offline.signing import generate_keys, read_private_key
from safehold_runtime.bundle import decode_plan
from safehold_runtime.errors import InputError
from safehold_runtime.graph import evaluate
from safehold_sim.bench import fly_scenarios
from support.claims import verdict_on
from support.files import edit
from support.flights import scenario
from support.networks import perceptron

SYSTEM = """format = 1
state.T = [-20, 60]
initial.T = [19, 21]
sensor_noise.T = { uniform = 0.05 }
disturbance.sun = { range = [0, 1] }
controller = { network = "net.onnx", inputs = ["T - 20"], outputs = ["power"] }
next.T = "T + (power + sun - 0.6 * T) / 50"
"""
LOOP = """
[loop.cell]
system = "cell.toml"
fault.sun = [0, 4]
network.limits.power = [0, 25]
fallback.command.power = "where(T < 20, 25, 0)"
fallback.limits.power = [0, 25]
hard.limits.T = [5, 35]
fine.limits.T = [17, 23]
"""


@pytest.fixture
def mission(tmp_path):
    onnx.save(perceptron(([[-3.0]], [11.5])), tmp_path / "net.onnx")
    (tmp_path / "cell.toml").write_text(SYSTEM)
    (tmp_path / "mission.toml").write_text(
        f'format = 1\nname = "heater"\nversion = 1\nperiod_s = 10\n{LOOP}'
    )
    return tmp_path / "mission.toml"


def first_loop(mission):
    return read_mission(Source.at(mission)).loops[0]


@pytest.mark.parametrize(
    ("command", "applied", "limits", "word"),
    [
        (None, None, None, "proved"),
        ("power / 25", "25 * duty", [0, 1], "proved"),
        ("0.5 - power / 50", "25 - 50 * duty", [0, 0.6], "proved"),
        ("-power", "-duty", [-25, 0], "proved"),
        ("power - 1", "duty + 1", [0, 25], "refuted"),
        ("power", "duty", [0, 24], "refuted"),
    ],
)
def test_an_actuator_may_have_a_limit_of_zero(mission, command, applied, limits, word):
    if command:
        stage = f'applied.power = "{applied}"\n[actuator.duty]\ncommand = "{command}"\n'
        mission.write_text(f"{mission.read_text()}{stage}limits = {limits}\n")
    assert verdict_on("motor", mission).word == word
    if word == "proved":
        low, high = limits or (0, 25)
        stage = read_mission(Source.at(mission)).actuators
        sent = evaluate(stage.graph, np.linspace(0, 25, 10_001)[:, None])
        assert low <= sent.min() and sent.max() <= high


def test_the_default_command_may_be_at_a_limit(mission):
    mission.write_text(mission.read_text().replace("[0, 25]", "[0.01, 25]"))
    with pytest.raises(InputError, match="0 is outside its limits"):
        read_mission(Source.at(mission))
    edit(mission, "period_s = 10", "period_s = 10\ndefault_command.power = 0.01")
    assert 0.01 <= read_mission(Source.at(mission)).actuators.default[0] < 0.0100001


@pytest.mark.parametrize("loss", ["0.6 * T", "12 * sqrt((T - 10) / 10)"])
def test_the_board_arms_well_outside_the_initial_set(mission, loss):
    edit(mission.parent / "cell.toml", "0.6 * T", loss)
    found = find_guard(first_loop(mission), Deadline.after(300), 0)
    assert found.proves_all
    guard = found.case.guard
    assert (evaluate_ideal(guard.outer, [[15.0], [25.0]]) < guard.levels.arm).all()


def test_wide_fine_limits_get_an_inner_set_that_leaves_room_for_a_fault(mission, caplog):
    edit(mission, "[17, 23]", "[-10, 50]")
    edit(mission, "[5, 35]", "[17, 23]")
    with caplog.at_level("INFO", "safehold"):
        assert find_guard(first_loop(mission), Deadline.after(300), 0).proves_all
    assert caplog.text.count("for the inner barrier") == 2


def test_advice_narrows_a_fault_towards_the_nominal_range(mission):
    edit(mission, "fault.sun = [0, 4]", "fault.sun = [0, 64]")
    knob, *_ = knobs(first_loop(mission), 0, 10, None, fine=False)
    # With the heater off, more than 21 W of sun takes the cell past 35 degrees.
    assert advise("cell", knob, Deadline.after(300), 0).proves in ("[0, 18]", "[0, 20]")


@pytest.mark.usefixtures("no_plots")
def test_if_one_loop_has_no_fine_all_guards_test_the_command(mission, tmp_path):
    edit(mission, "period_s = 10", "period_s = 10\nrequire = []")
    narrow = LOOP.replace("loop.cell", "loop.other").replace("[17, 23]", "[19.5, 23]")
    mission.write_text(mission.read_text() + narrow)
    private, public = generate_keys(tmp_path / "flight")
    options = {"key": read_private_key(private), "jobs": 1}
    for cached in (False, True):
        result = certify_mission(mission, tmp_path / "out", Deadline.after(600), **options)
        outcomes = {one.claim.name: one for one in result.outcomes}
        assert {one.cached for one in result.outcomes} == {cached}
    assert (result.verdict, result.verdict_on("fine")) == ("proved", "refuted")
    assert "does not fly" in outcomes["cell.nominal"].detail
    assert "In the initial set itself" in outcomes["other.nominal"].detail
    review = check_folder(tmp_path / "out")
    plan = decode_plan(review.payload)
    assert review.passed and plan.tests_command and not plan.fine
    for words in ("at the samples only", "Hard only", "This is not guaranteed"):
        assert words in result.report.read_text()
    path = scenario(tmp_path, duration_s=600)
    (flown,) = fly_scenarios(tmp_path / "out", [path], public, out=tmp_path / "runs", jobs=1)
    assert (flown.verdict, flown.settled_network_share) == ("passed", 1)


@pytest.mark.parametrize(("fallback", "warned"), [("mode == on", 1), ("usable", 0)])
def test_modes_that_leave_a_disarmed_board_idle_get_a_warning(mission, fallback, warned):
    (mission.parent / "modes.toml").write_text(f"""format = 1
    modes = ["off", "on"]
    transitions = [
        {{ to = "off", when = "not usable or breach" }},
        {{ to = "on", when = "arm_test" }},
    ]
    outputs = {{ armed = "mode == on", network = "false", fallback = "{fallback}" }}
    """)
    edit(mission, "period_s = 10", 'period_s = 10\nmodes = "modes.toml"')
    cautions = find_cautions(read_mission_files(Source.at(mission)).modes, Deadline.after(60), 0)
    assert ["no controller driving" in one for one in cautions] == [True] * warned


@pytest.mark.parametrize(
    ("file", "old", "new", "words"),
    [
        ("cell.toml", "{ uniform = 0.05 }", "0.05", "as in { uniform = 0.1 }"),
        ("mission.toml", "[17, 23]", "[17, 23]\nrequire = []", "at the top of the file"),
        ("cell.toml", "format = 1\n", "", "first line: format = 1"),
        ("mission.toml", "hard.limits.T = [5, 35]", "", "keys from: limits, between_samples"),
        ("mission.toml", "limits.T = [5, 35]", "limits = [5, 35]", "a table of name = value"),
        ("mission.toml", "where(T < 20, 25, 0)", "25 if T < 20 else 0", "where(c, a, b)"),
        ("mission.toml", "[17, 23]", "[17, 23]\n[actuator.a]\ncommand = 1\nlimits = [0, 1]", "* a"),
    ],
)
def test_a_first_mistake_is_shown_the_right_form(mission, file, old, new, words):
    edit(mission.parent / file, old, new)
    with pytest.raises(InputError) as raised:
        read_mission(Source.at(mission))
    assert words in str(raised.value)
