"""A mission of two sliders under one policy, with its own numpy model of both."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

SLIDER = """format = 1
constants.dt = 1
state = { place = [-2, 2], speed = [-1, 1] }
initial = { place = [-0.05, 0.05], speed = [-0.02, 0.02] }
sensor_noise = { place = { uniform = 0.002 }, speed = { uniform = 0.001 } }
disturbance.push.range = [-0.005, 0.005]
controller.outputs = ["u"]
[next]
place = "place + dt * speed + dt**2 / 2 * (u + push)"
speed = "speed + dt * (u + push)"
"""
LOOP = """
[loop.{name}]
system = "slider.toml"
period_constant = "dt"
fault.push = [-0.01, 0.01]
network = {{ command.u = "0.05 * a{name}", limits.u = [-0.05, 0.05] }}
fallback.command.u = "-0.3 * (place + {late} * speed) - 0.9 * (speed + {late} * last_u)"
fallback.limits.u = [-0.2, 0.2]
hard.limits = {{ place = [-1, 1], speed = [-0.5, 0.5] }}
"""
MEAN, VARIANCE = np.array([0.01, 0, 0, 0.02, 0, 0.5]), np.array([0.04, 0.01, 0.04, 0.01, 1, 4])
NORMALISE = f"normalise = {{ mean = {MEAN.tolist()}, variance = {VARIANCE.tolist()}, clip = 5 }}"
MISSION = """format = 1
name = "sliders"
version = 1
period_s = 1
latency.command_s = {late}
setpoint = ["goal"]

[policy]
network = "policy.onnx"
output = "actions"
action = ["ax", "ay"]
clip = [-1, 1]
recorded = "pairs.csv"
{normalise}

[policy.observation]
px = "x.place"
vx = "x.speed"
py = "y.place"
vy = "y.speed"
before = "last.ax"
goal = "setpoint.goal"
"""
COLUMNS = ["px", "vx", "py", "vy", "before", "goal", "ax", "ay"]
GAINS = -np.array([[0.3, 0.9, 0.02, 0, 0.1, 0.001], [0.02, 0, 0.3, 0.9, 0, 0]]).T


def normalised(seen):
    return ((seen - MEAN) / np.sqrt(VARIANCE + 1e-8)).clip(-5, 5)


def act(seen, gains=GAINS):
    return (normalised(seen) @ gains).clip(-1, 1)


def observations(count=120):
    return np.random.default_rng(0).normal(MEAN, 1.5 * np.sqrt(VARIANCE), (count, 6))


def record(folder, seen, done, columns=COLUMNS):
    rows = np.hstack((seen, done))
    np.savetxt(folder / "pairs.csv", rows, "%.6g", ",", header=",".join(columns), comments="")


def write_sliders(folder, late=1, gains=GAINS):
    """The file has three outputs, as Stable-Baselines3's do, and one uses an unsupported step."""
    folder.mkdir(exist_ok=True)
    nodes = [
        helper.make_node("MatMul", ["input", "critic"], ["values"]),
        helper.make_node("MatMul", ["input", "gains"], ["actions"]),
        helper.make_node("Atan", ["values"], ["log_prob"]),
    ]
    shaped = [
        helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [1, w])
        for n, w in (("input", 6), ("values", 2), ("actions", 2), ("log_prob", 2))
    ]
    weights = {"gains": gains, "critic": GAINS[::-1]}
    stored = [numpy_helper.from_array(x.astype(np.float32), name) for name, x in weights.items()]
    graph = helper.make_graph(nodes, "policy", shaped[:1], shaped[1:], stored)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    onnx.save(model, folder / "policy.onnx")
    (folder / "slider.toml").write_text(SLIDER)
    loops = "".join(LOOP.format(name=name, late=late) for name in "xy")
    (folder / "mission.toml").write_text(MISSION.format(late=late, normalise=NORMALISE) + loops)
    record(folder, observations(), act(observations(), gains))
    return folder / "mission.toml"
