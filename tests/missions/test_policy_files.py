"""Mistakes in how a policy, its latency and its wheels are stated."""

import shutil

import numpy as np
import pytest

from safehold_models.examples import copy_example
from safehold_offline.certify.recorded import require_recorded_actions
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.read.mission import read_mission_files
from safehold_offline.read.sources import Source
from safehold_runtime.errors import InputError
from support.command import assert_bad_input, safehold
from support.files import edit
from support.policies import (
    COLUMNS,
    GAINS,
    NORMALISE,
    VARIANCE,
    act,
    normalised,
    observations,
    record,
    write_sliders,
)

SEEN = observations()


def compared(mission):
    files = read_mission_files(Source.at(mission))
    return require_recorded_actions(files.policy, files.mission.loops)


def test_certify_refuses_an_export_without_its_normalisation(tmp_path):
    edit(mission := write_sliders(tmp_path), NORMALISE, "")
    run = safehold("certify", mission, "--out", tmp_path / "out")
    assert_bad_input(run, "pairs.csv", "trained on normalised observations")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('output = "actions"', "output = 1", "output should be 'actions'"),
        ('output = "actions"', "", "which output"),
        ('output = "actions"', "output = 3", "unsupported operator"),
        ("clip = [-1, 1]", "", r"clip should be \[-1, 1\]"),
        (str(VARIANCE.tolist()), str(np.sqrt(VARIANCE).tolist()), "standard deviations"),
        ('["ax", "ay"]', '["ay", "ax"]', "another order"),
        (
            'px = "x.place"\nvx = "x.speed"',
            'vx = "x.speed"\npx = "x.place"',
            "vx and px are swapped",
        ),
        ('goal = "setpoint.goal"', "", "lists 5, but policy.onnx has 6"),
        ("last.ax", "last.az", "'last.az' is not known"),
        ("command_s = 1", "command_s = 1.5", "more than a period"),
        ("hard.limits", "fine.limits.place = [-1, 1]\nhard.limits", "Hard alone"),
        ('"dt"', '"step"', "equals period_s"),
    ],
)
def test_a_mistake_in_the_mission_is_named(tmp_path, old, new, words):
    edit(mission := write_sliders(tmp_path), old, new)
    with pytest.raises(InputError, match=words):
        compared(mission)


@pytest.mark.parametrize(
    ("seen", "done", "words"),
    [
        (normalised(SEEN), act(SEEN), "normalised twice"),
        (SEEN, 0.05 * act(SEEN), "scaled, by 0.05"),
        (SEEN, -act(SEEN), "scaled, by -1"),
        (SEEN, np.tanh(normalised(SEEN) @ GAINS), "tanh"),
        (SEEN, act(SEEN) + np.random.default_rng(1).normal(0, 0.1, (120, 2)), "sampled"),
        (SEEN, act(SEEN, GAINS + 0.2), "another checkpoint"),
        (SEEN[:3], act(SEEN[:3]), "at least 8"),
    ],
)
def test_a_mistake_in_the_recording_is_named(tmp_path, seen, done, words):
    mission = write_sliders(tmp_path)
    record(tmp_path, seen, done)
    with pytest.raises(InputError, match=words):
        compared(mission)


def test_a_step_that_is_no_motion_in_time_cannot_be_parted(tmp_path):
    mission = write_sliders(tmp_path, late=0.25)
    edit(tmp_path / "slider.toml", '"speed + dt', '"0.5 * speed + dt')
    with pytest.raises(InputError, match="even when dt is 0"):
        compared(mission)


def test_recorded_commands_check_the_scaling(tmp_path):
    mission = write_sliders(tmp_path)
    record(tmp_path, SEEN, np.hstack((act(SEEN), 0.05 * act(SEEN))), [*COLUMNS, "x.u", "y.u"])
    assert compared(mission) == 120
    edit(mission, "0.05 * ay", "0.04 * ay")
    with pytest.raises(InputError, match=r"y\.u is"):
        compared(mission)


def test_pairs_as_a_spreadsheet_saves_them(tmp_path):
    mission, pairs = write_sliders(tmp_path), tmp_path / "pairs.csv"
    text = pairs.read_text().upper().replace(",", ";").replace(".", ",").replace("\n", "\r\n;;\r\n")
    pairs.write_text(f"Episode 4\n\n{text}", "utf-8-sig")
    assert compared(mission) == 120


def with_wheels(folder, axes):
    mission = write_sliders(folder / "sliders")
    shutil.copytree(
        copy_example("pointing", folder / "other").parent / "wheel", mission.parent / "w"
    )
    text = '\n[allocation]\ncommands = ["y.u", "x.u"]\nfeed_forward = 0.001\nlimits = [-1, 1]\n'
    for number, axis in enumerate(axes):
        text += (
            f'[wheel.w{number}]\nmodel = "w/model.toml"\nspeed_limit_rad_s = 300\naxis = {axis}\n'
        )
    mission.write_text(mission.read_text() + text)
    return read_mission_files(Source.at(mission)).mission


def test_allocation_is_the_pseudo_inverse(tmp_path):
    axes = [[1, 0], [-0.5, 0.866], [-0.6, -0.8]]
    mission, speeds = with_wheels(tmp_path, axes), np.array([10, -20, 30])
    motors = evaluate_ideal(mission.actuators.graph, np.array([0.1, -0.2, *speeds]))
    assert motors == pytest.approx(0.001 * speeds - np.linalg.pinv(axes).T @ [-0.2, 0.1], abs=1e-7)
    assert evaluate_ideal(mission.applied, np.append(motors, speeds)) == pytest.approx([0.1, -0.2])


def test_wheels_that_cannot_give_every_command_are_refused(tmp_path):
    with pytest.raises(InputError, match="cannot give every command"):
        with_wheels(tmp_path, [[1, 1], [2, 2]])
