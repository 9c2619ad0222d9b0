"""Simulated telemetry of a spacecraft under a PD law. It shares no code with the bench or audit."""

import tomllib
from dataclasses import dataclass

import numba
import numpy as np
import polars as pl
from scipy.spatial.transform import Rotation

MISSION = """format = 1
name = "imager"
version = 1
period_s = 0.25
latency = { command_s = 0.1 }

[spacecraft]
inertia_kg_m2 = [[0.3, 0.01, -0.02], [0.01, 0.36, 0.005], [-0.02, 0.005, 0.18]]
inertia_error = 0.05
outside_torque_mNm = 0.02
attitude_error_deg = 0.02
rate_error_deg_s = 0.005

[spacecraft.wheels]
inertia_kg_m2 = 0.0001
max_torque_mNm = 8
max_speed_rad_s = 600
torque_error_mNm = 0.05
speed_error_rad_s = 0.3

[wheel]
a.axis = [1, 0, 0.7]
b.axis = [0, 1, 0.7]
c.axis = [-1, 0, 0.7]
d.axis = [0, -1, 0.7]
"""
_STEPS = 10  # to a period, and a latency is a whole number of them


@dataclass(frozen=True)
class Truth:
    """Errors are shares of the mission's bounds. `torque` and `bias` hold from `from_s`."""

    torque: float = 0.8
    bias: float = 0.0
    from_s: float = 0.0
    inertia: tuple = (1, 1, 1)  # factors about each axis
    latency_s: float | None = None
    noise: float = 1.0
    friction: float = 0.8
    slew_deg: float = 40.0


# By the assumption that each breaks.
FAULTS = {
    "outside_torque_mNm": Truth(torque=2, from_s=150),
    "rate_error_deg_s": Truth(bias=3, from_s=150),
    "inertia_error": Truth(inertia=(1.2, 1.2, 1.2)),
    "latency_s": Truth(latency_s=0.2),
}


@numba.njit
def _slope(x, motors, outside, inverse, axes):
    """`x` is the quaternion, the whole momentum in the body, and each wheel's in space."""
    rate = inverse @ (x[4:7] - x[7:] @ axes)
    found = np.empty_like(x)
    for i in range(3):
        j, k = (i + 1) % 3, (i + 2) % 3
        found[1 + i] = (x[0] * rate[i] + x[1 + j] * rate[k] - x[1 + k] * rate[j]) / 2
        found[4 + i] = outside[i] - rate[j] * x[4 + k] + rate[k] * x[4 + j]
    found[0] = -(x[1] * rate[0] + x[2] * rate[1] + x[3] * rate[2]) / 2
    for n in range(len(motors)):
        found[7 + n] = motors[n]
    return found


@numba.njit
def _fly(model, targets, outside, rate_errors, friction, period_s, late):
    inertia, inverse, axes, share, most = model
    states, sent = np.zeros((len(targets), 7 + len(axes))), np.zeros((len(targets), len(axes)))
    x, step = np.zeros(7 + len(axes)), period_s / _STEPS
    x[0] = 1
    for n in range(len(targets)):
        rate = inverse @ (x[4:7] - x[7:] @ axes) + rate_errors[n]
        wanted = (0.03 / period_s * (targets[n] - x[1:4]) - rate) * 0.15 / period_s
        motors = -(share @ (inertia @ wanted))
        motors += (share @ (x[7:] @ axes) - x[7:]) * 0.01 / period_s  # or friction spins them up
        for i in range(len(x)):
            states[n, i] = x[i]
        for i in range(len(axes)):
            sent[n, i] = min(most, max(-most, motors[i]))
        for k in range(_STEPS):
            due = (n * _STEPS + k - late) // _STEPS
            acting = friction + sent[max(due, 0)] * (due >= 0)
            middle = x + step / 2 * _slope(x, acting, outside[n], inverse, axes)
            x = x + step * _slope(middle, acting, outside[n], inverse, axes)
    return states, sent


def simulate(truth, rows=1200, seed=0, mission=MISSION, cycle_s=np.inf):
    """Columns by table, in SI. The outside torque changes its sign twice in each `cycle_s`."""
    file, random = tomllib.loads(mission), np.random.default_rng(seed)
    craft, period_s = file["spacecraft"], file["period_s"]
    wheels, time_s = craft["wheels"], np.arange(rows) * period_s
    axes = np.array([one["axis"] for one in file["wheel"].values()], float)
    axes /= np.linalg.norm(axes, axis=1)[:, None]
    stated, spin = np.array(craft["inertia_kg_m2"]), wheels["inertia_kg_m2"]
    inertia = stated * np.sqrt(np.outer(truth.inertia, truth.inertia))
    inverse = np.linalg.inv(inertia - spin * axes.T @ axes)

    def directions(count):
        return Rotation.random(count, random).apply([1, 0, 0])

    def within(bound):
        return directions(rows) * bound * truth.noise * random.random((rows, 1)) ** (1 / 3)

    after = (time_s >= truth.from_s)[:, None]
    outside = np.where(after, truth.torque, Truth.torque) * craft["outside_torque_mNm"] / 1e3
    outside = outside * directions(1) * np.where(time_s % cycle_s < cycle_s / 2, 1, -1)[:, None]
    gyro = np.radians(craft["rate_error_deg_s"])
    rate_errors = within(gyro) + after * truth.bias * gyro * directions(1)
    targets = directions(rows // 200 + 1) * np.sin(np.radians(truth.slew_deg) / 4)
    friction = random.choice([-1, 1], len(axes)) * truth.friction * wheels["torque_error_mNm"] / 1e3
    latency_s = file["latency"]["command_s"] if truth.latency_s is None else truth.latency_s
    share = np.ascontiguousarray(np.linalg.pinv(axes.T))
    model = stated, inverse, axes, share, wheels["max_torque_mNm"] / 1e3
    timing = float(period_s), round(latency_s / period_s * _STEPS)
    states, sent = _fly(
        model, targets.repeat(200, 0)[:rows], outside, rate_errors, friction, *timing
    )
    rates = (states[:, 4:7] - states[:, 7:] @ axes) @ inverse
    tracker = Rotation.from_rotvec(within(np.radians(craft["attitude_error_deg"])))
    measured = Rotation.from_quat(states[:, [1, 2, 3, 0]]) * tracker
    tachometers = random.uniform(-1, 1, sent.shape) * truth.noise * wheels["speed_error_rad_s"]
    speeds = states[:, 7:] / spin - rates @ axes.T + tachometers

    def table(names, values):
        return pl.DataFrame({"time [s]": time_s} | dict(zip(names, values.T, strict=True)))

    return {
        "attitude": table(["q0", "q1", "q2", "q3"], measured.as_quat()[:, [3, 0, 1, 2]]),
        "rates": table([f"{axis} [rad/s]" for axis in "xyz"], rates + rate_errors),
        "wheel-speeds": table([f"{name} [rad/s]" for name in file["wheel"]], speeds),
        "torques": table([f"{name} [Nm]" for name in file["wheel"]], sent),
    }


def export(folder, tables, mission=MISSION, **options):
    """Returns the arguments of `audit`."""
    (folder / "mission.toml").write_text(mission)
    arguments = [folder / "mission.toml", "--page", folder / "audit.html"]
    for name, table in tables.items():
        table.write_csv(folder / f"{name}.csv", **options)
        arguments += [f"--{name}", folder / f"{name}.csv"]
    return arguments
