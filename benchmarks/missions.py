"""Certifies missions that are unlike the examples, each with and without fine limits.

Each plant is simulated, and has two linear-quadratic regulators: a gentle one as a ReLU network,
and a stiff one as the fallback. Disturbances and noise are sized so that, in the linearised loop,
the worst case uses a stated share of the tightest limit or command. So a safe set exists.

    python benchmarks/missions.py FOLDER [--share 0.3] [--timeout 120] [NAME ...]
"""

import argparse
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy.linalg import solve_discrete_are

from safehold_offline.certify import certify_mission
from safehold_offline.jobs import Deadline
from safehold_offline.model.builder import Builder
from safehold_offline.model.ideal import evaluate_ideal
from safehold_offline.networks.export import to_onnx
from safehold_offline.read.sources import Source
from safehold_offline.read.system_claim import read_system
from safehold_runtime.graph import Op

FINE = 0.25  # of the hard limits


@dataclass(frozen=True)
class Plant:
    """States and commands are (at rest, how far from there). Disturbance d_U adds to U."""

    period_s: float
    states: dict[str, tuple[float, float]]
    commands: dict[str, tuple[float, float]]
    rates: dict[str, str]
    late: float = 0.0  # of a period
    let: dict[str, str] = field(default_factory=dict)


PLANTS = {
    "heater": Plant(
        5, {"T": (293, 10)}, {"P": (12, 12)}, {"T": "(P + d_P - 12 * (T / 293)**4) / 400"}
    ),
    "tank": Plant(
        0.05,
        {"p": (2e6, 2e5), "valve": (0.5, 0.45)},
        {"drive": (0.5, 0.5)},
        {"p": "4e5 * (2 * valve - sqrt(p / 2e6))", "valve": "5 * (drive + d_drive - valve)"},
    ),
    "bearing": Plant(
        1e-4,
        {"gap": (0, 1e-4), "speed": (0, 0.05)},
        {"i": (0, 1)},
        {
            "gap": "speed",
            "speed": "2e-6 * (((2 + i + d_i) / (5e-4 - gap))**2"
            " - ((2 - i - d_i) / (5e-4 + gap))**2)",
        },
    ),
    "drive": Plant(
        0.005,
        {"angle": (0, 0.2), "speed": (0, 4), "current": (0, 3)},
        {"volts": (0, 12)},
        {
            "angle": "speed",
            "speed": "40 * current - 2 * tanh(speed)",
            "current": "50 * (volts + d_volts - 2 * current - 0.1 * speed)",
        },
    ),
    "gimbal": Plant(
        0.02,
        {"tilt": (0, 0.2), "rate": (0, 0.6)},
        {"nozzle": (0, 0.2)},
        {"tilt": "rate", "rate": "2 * sin(tilt) + 12 * sin(nozzle + d_nozzle)"},
        late=0.5,
    ),
    "docking": Plant(
        1,
        {"x": (0, 2), "vx": (0, 0.2), "y": (0, 2), "vy": (0, 0.2)},
        {"fx": (0, 1), "fy": (0, 1)},
        {
            "x": "vx",
            "vx": "3.6e-6 * x + 2.2e-3 * vy + (fx + d_fx) / 12",
            "y": "vy",
            "vy": "-2.2e-3 * vx + (fy + d_fy) / 12",
        },
    ),
    "boom": Plant(
        0.05,
        {"hub": (0, 0.1), "hub_rate": (0, 0.2), "tip": (0, 0.1), "tip_rate": (0, 0.2)},
        {"torque": (0, 1)},
        {
            "hub": "hub_rate",
            "hub_rate": "torque + d_torque + spring / 2",
            "tip": "tip_rate",
            "tip_rate": "-spring",
        },
        let={"spring": "4 * (tip - hub) + 0.3 * (tip_rate - hub_rate)"},
    ),
}


def entries(pairs):
    return "".join(f"{name} = {value}\n" for name, value in pairs)


def ranges(signals, share):
    return [(n, [at - share * far, at + share * far]) for n, (at, far) in signals.items()]


def system_text(plant, start, noise, push):
    states, commands = plant.states, plant.commands
    scaled = [f"({name} - {at}) / {far}" for name, (at, far) in states.items()]
    return (
        f"format = 1\n[state]\n{entries(ranges(states, 1.5))}"
        f"[initial]\n{entries(ranges(states, start))}[sensor_noise]\n"
        + entries((n, f"{{ uniform = {noise * far} }}") for n, (_, far) in states.items())
        + "[disturbance]\n"
        + entries((f"d_{n}", f"{{ uniform = {push * far} }}") for n, (_, far) in commands.items())
        + f"[controller]\nnetwork = 'network.onnx'\ninputs = {scaled}\noutputs = {[*commands]}\n"
        + f"[let]\n{entries((n, repr(x)) for n, x in plant.let.items())}"
        + f"[derivative]\nperiod = {plant.period_s}\nmethod = 'rk4'\n"
        + entries((n, repr(x)) for n, x in plant.rates.items())
    )


def write_network(folder, plant, gains):
    at, far = np.array([*plant.commands.values()], float).T
    builder, both = Builder(gains.shape[1]), np.kron([[1], [-1]], np.eye(len(gains)))
    hidden = builder.apply(
        Op.RELU, builder.dense(builder.input, -both @ gains, exact=False), exact=False
    )
    network = builder.finish(builder.dense(hidden, far[:, None] * both.T, at, exact=False))
    (folder / "network.onnx").write_bytes(to_onnx(network))


def linearised(folder, plant):
    """A and B, with each state and command in units of how far it may go."""
    size, count = len(plant.states), len(plant.commands)
    write_network(folder, plant, np.ones((count, size)))
    (folder / "plant.toml").write_text(system_text(plant, 0.1, 0.1, 0.1))
    step = read_system(Source.at(folder / "plant.toml")).plant
    at, far = np.array([*plant.states.values(), *plant.commands.values()], float).T
    nudges = np.pad(np.diag(1e-4 * far), ((0, 0), (0, count)))
    at = np.pad(at, (0, count))
    slopes = (evaluate_ideal(step, at + nudges) - evaluate_ideal(step, at - nudges)) / 2e-4
    return np.hsplit(slopes.T / far[:size, None], [size])


def regulator(a, b, effort):
    cost = solve_discrete_are(a, b, np.eye(len(a)), effort * np.eye(b.shape[1]))
    return np.linalg.solve(effort * np.eye(b.shape[1]) + b.T @ cost @ b, b.T @ cost @ a)


def worst_case(a, b, gains, through):
    """The greatest state or command that inputs of size 1 can cause."""
    total, response = 0, through
    for _ in range(20_000):
        total += np.abs(np.vstack((response, gains @ response))).sum(axis=1)
        response = (a - b @ gains) @ response
    return float(total.max())


def write_mission(folder, plant, share, fine):
    folder.mkdir(parents=True, exist_ok=True)
    a, b = linearised(folder, plant)
    gentle, stiff = regulator(a, b, 4.0), regulator(a, b, 1.0)
    fault = share / worst_case(a, b, stiff, b)
    push = min(fault, FINE * share / worst_case(a, b, gentle, b))
    noise = 0.1 * FINE * share / max(worst_case(a, b, k, b @ k) for k in (gentle, stiff))
    write_network(folder, plant, gentle)
    (folder / "plant.toml").write_text(system_text(plant, 0.15 * FINE, noise, push))
    laws = (
        (
            name,
            repr(
                f"{at} - "
                + " - ".join(
                    f"{far * k / wide} * ({n} - {rest})"
                    for k, (n, (rest, wide)) in zip(row, plant.states.items(), strict=True)
                )
            ),
        )
        for (name, (at, far)), row in zip(plant.commands.items(), stiff, strict=True)
    )
    faults = {f"d_{name}": (0, far) for name, (_, far) in plant.commands.items()}
    tables = {
        "fault": ranges(faults, fault),
        "network.limits": ranges(plant.commands, FINE if fine else 1),
        "fallback.limits": ranges(plant.commands, 1),
        "fallback.command": laws,
        "hard.limits": ranges(plant.states, 1),
    } | ({"fine.limits": ranges(plant.states, FINE)} if fine else {})
    (folder / "mission.toml").write_text(
        f"format = 1\nname = '{folder.name}'\nversion = 1\nperiod_s = {plant.period_s}\n"
        f"latency.command_s = {plant.late * plant.period_s}\nloop.main.system = 'plant.toml'\n"
        + "".join(f"[loop.main.{name}]\n{entries(table)}" for name, table in tables.items())
    )
    return folder / "mission.toml"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=[*PLANTS])
    parser.add_argument("--share", type=float, default=0.3)
    parser.add_argument("--timeout", type=float, default=120)
    given = parser.parse_args()
    print("| Plant | States | Claims | Verdict | Seconds | Not proved |\n|---|---|---|---|---|---|")
    for name in given.names:
        for claims in ("Hard", "Fine"):
            folder, plant = given.folder / f"{name}-{claims.lower()}", PLANTS[name]
            mission = write_mission(folder, plant, given.share, claims == "Fine")
            began = time.monotonic()
            result = certify_mission(
                mission, folder / "build", Deadline.after(given.timeout), jobs=1
            )
            took = time.monotonic() - began
            left = "; ".join(
                f"{one.claim.name}: {one.detail[:200]}"
                for one in result.outcomes
                if one.detail and one.tried
            )
            row = name, len(plant.states), claims, result.verdict, f"{took:.0f}", left
            print("|", " | ".join(map(str, row)), "|", flush=True)


if __name__ == "__main__":
    main()
