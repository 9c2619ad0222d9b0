"""Policies with a history, a state, channels or choices fly as torch runs them, on both boards."""

import shutil
import warnings

import numpy as np
import pytest
import torch
from torch import nn

from safehold_models.examples import copy_example
from safehold_offline.read.mission import read_mission
from safehold_offline.read.sources import Source
from safehold_runtime.errors import InputError
from support import policies
from support.builds import Build
from support.command import in_process
from support.files import edit
from support.firmware import CORTEX
from support.flights import fly, rows_of, scenario

pytestmark = pytest.mark.usefixtures("no_plots")

POLICY = """[policy]
network = "policy.onnx"
action = ["ax", "ay", "az"]
torque_mNm = ["ax", "ay", "az"]
recorded = "pairs.csv"
{keys}
[policy.observation]
wx = "100 * rate.x"
wy = "100 * rate.y"
wz = "100 * rate.z"
light = "sun_sensor / 2"
"""
FLIGHT = """start.rate_deg_s = [0.3, -0.2, 0.1]
channels.sun_sensor = { values = [1, -1, 0.5], noise = 0.3 }
expect.ends = "either"
"""
CHOICES = [[0, 0, 0], [1, 0, 0], [0, -1, 0], [0, 0, 0.5]]


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.cell, self.head = kind(4, 32), nn.Linear(32, 3)

    def forward(self, seen, *state):
        output, state = self.cell(seen[None], state if state[1:] else state[0])
        return self.head(output[0]), *(state if isinstance(state, tuple) else [state])


class Discrete(nn.Linear):
    def forward(self, seen):
        return super().forward(seen).argmax(1), seen.sum(1)


def normed():
    hidden = nn.Linear(4, 64), nn.LayerNorm(64), nn.GELU(), nn.Linear(64, 64), nn.LayerNorm(64)
    return nn.Sequential(*hidden, nn.GELU(), nn.Linear(64, 3))


def stacked():
    steps = nn.Conv1d(4, 8, 3, padding=1), nn.Mish(), nn.MaxPool1d(2), nn.Flatten()
    return nn.Sequential(*steps, nn.Linear(24, 3))


# The network, the mission's keys, and how many states it has.
KINDS = {
    "LayerNorm and GELU": (normed, "", 0),
    "frame stack": (stacked, 'history = 6\nhistory_start = "first"', 0),
    "GRU": (lambda: Recurrent(nn.GRU), "state.2 = 2", 1),
    "LSTM": (lambda: Recurrent(nn.LSTM), 'state = { in1 = "out1", in2 = "out2" }', 2),
    "discrete": (lambda: Discrete(4, 4), f"output = 1\nchoices = {CHOICES}", 0),
}


def episode(kind, network, observations):
    """As training would run it."""
    state, actions = [torch.zeros(1, 1, 32)] * KINDS[kind][2], []
    frames = [observations[0]] * 6
    for seen in observations:
        frames = [*frames[1:], seen]
        given = np.transpose(frames) if kind == "frame stack" else seen
        action = network(torch.tensor(given, dtype=torch.float32)[None], *state)
        if state:
            action, *state = action
        actions.append(CHOICES[action[0]] if kind == "discrete" else action[0].tolist())
    return np.array(actions)


def write_mission(folder, kind):
    torch.manual_seed(0)
    make, keys, states = KINDS[kind]
    mission, network = copy_example("slew", folder), make().eval()
    given = (
        torch.ones((1, 4, 6) if kind == "frame stack" else (1, 4)),
        *[torch.ones(1, 1, 32)] * states,
    )
    names = {f"{x}put_names": [f"{x}{n}" for n in range(len(given))] for x in ("in", "out")}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network, given, folder / "policy.onnx", dynamo=False, **names)
    head = mission.read_text().partition("[policy]")[0]
    mission.write_text(
        head.replace("format = 1\n", 'format = 1\nchannels = ["sun_sensor"]\n')
        + POLICY.format(keys=keys)
    )
    seen = np.random.default_rng(0).normal(size=(30, 4))
    policies.record(
        folder, seen, episode(kind, network, seen), ["wx", "wy", "wz", "light", "ax", "ay", "az"]
    )
    return network


@pytest.mark.parametrize("kind", KINDS)
def test_it_certifies_and_both_boards_give_torchs_actions(slew_build, tmp_path, kind):
    build = Build(tmp_path / "mission")
    network = write_mission(build.folder, kind)
    shutil.copy(slew_build.public_key, build.public_key)
    cache = shutil.copytree(slew_build.out / "cache", tmp_path / "cache")
    options = "--key", slew_build.key, "--out", build.out, "--cache", cache, "--jobs", 1
    done = in_process("certify", build.mission, *options)
    assert done.code == 0, done.err
    path = scenario(tmp_path, FLIGHT, duration_s=4)
    (outcome,) = fly(build, tmp_path / "python", path)
    rows = rows_of(outcome.log)[1:-1]
    seen = np.array([row["sensed"] for row in rows])[:, [4, 5, 6, -1]] * [100, 100, 100, 0.5]
    proposed = [row["proposed"] for row in rows]
    np.testing.assert_allclose(proposed, episode(kind, network, seen), atol=1e-4)
    assert outcome.failures == () and np.ptp(proposed, axis=0).max() > 0.01
    if not CORTEX.marks[0].args[0]:
        (twin,) = fly(build, tmp_path / "cortex", path, board="cortex-m4")
        assert (twin.failures, twin.digest) == ((), outcome.digest)


@pytest.mark.parametrize(
    ("kind", "old", "new", "message"),
    [
        ("GRU", "state.2 = 2", "output = 1", r"(?s)lists 4, but.*add state = \{ 'in1' = OUTPUT"),
        ("GRU", "state.2 = 2", "state.2 = 1", "output of another size"),
        ("GRU", "state.2 = 2", "state.3 = 2", r"has inputs \['in0', 'in1'\]"),
        ("frame stack", "history = 6", "", r"(?s)has 24 inputs.*set history = 6"),
        ("discrete", "[1, 0, 0]", "[1, 0]", "needs a value for each name"),
        ("discrete", "sun_sensor / 2", "2", "'sun_sensor' is not read"),
    ],
)
def test_a_mistake_is_named(tmp_path, kind, old, new, message):
    write_mission(tmp_path / "m", kind)
    edit(tmp_path / "m/mission.toml", old, new)
    with pytest.raises(InputError, match=message):
        read_mission(Source.at(tmp_path / "m/mission.toml"))


def test_the_recorded_pairs_show_a_stack_that_starts_otherwise(tmp_path):
    write_mission(tmp_path / "m", "frame stack")
    edit(tmp_path / "m/mission.toml", '"first"', '"zeros"')
    done = in_process("certify", tmp_path / "m/mission.toml", "--out", tmp_path / "out")
    assert done.code == 2 and "history_start should be 'first'" in done.err
