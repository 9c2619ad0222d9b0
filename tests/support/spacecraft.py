"""Described spacecraft for tests and benchmarks, each with a slew law of its own."""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np

from safehold_offline.check.claims import mission_claims
from safehold_offline.check.spacecraft.checked import checked_tube
from safehold_offline.dar.modes import provers
from safehold_offline.jobs import Deadline
from safehold_offline.model.builder import Builder
from safehold_offline.model.flight_plan import Synthesized, assemble
from safehold_offline.networks.export import to_onnx
from safehold_offline.read.mission import read_mission_files
from safehold_offline.read.sources import Source
from safehold_offline.spacecraft.search import Designed, find_design
from safehold_runtime.bundle import decode_plan, encode_plan
from safehold_runtime.graph import Op

ORTHOGONAL = [[1, 0, 0], [0, 1, 0], [0, 0, 1]]
SKEWED = [*ORTHOGONAL, [1, 1, 1]]
TRACKER = "keep_out.tracker = { axis = [1, 0, 0], direction = [0, 0, 1], angle_deg = 30 }"


def pyramid(count):
    turns = np.arange(count) * 2 * np.pi / count
    return np.round([[np.cos(x), np.sin(x), 0.7] for x in turns], 4).tolist()


@dataclass(frozen=True)
class Description:
    """By default a 12U with four wheels."""

    inertia: tuple = ((0.28, 0.01, -0.012), (0.01, 0.31, 0.008), (-0.012, 0.008, 0.21))
    axes: str = str(pyramid(4))
    wheel_inertia: float = 1e-4
    torque_mNm: float = 7
    speed_rad_s: float = 550
    friction_mNm: float = 0.1
    outside_mNm: float = 0.04
    period_s: float = 0.2
    latency_s: float | None = None  # None: a period
    rate_deg_s: float = 3
    inertia_error: float = 0.1
    attitude_error_deg: float = 0.05
    rate_error_deg_s: float = 0.01
    cones: str = TRACKER
    # More lines for [spacecraft], [spacecraft.wheels] and [policy].
    more: dict = field(default_factory=dict, hash=False)

    def text(self):
        axes = np.array(self.axes.replace("[", "").replace("]", "").split(","), float).reshape(
            -1, 3
        )
        wheels = "".join(f"w{n}.axis = {axis}\n" for n, axis in enumerate(axes.tolist(), 1))
        latency = self.period_s if self.latency_s is None else self.latency_s
        return f"""format = 1
name = "described"
version = 1
period_s = {self.period_s}
latency.command_s = {latency}

[spacecraft]
inertia_kg_m2 = {np.array(self.inertia).tolist()}
inertia_error = {self.inertia_error}
outside_torque_mNm = {self.outside_mNm}
attitude_error_deg = {self.attitude_error_deg}
rate_error_deg_s = {self.rate_error_deg_s}
{self.more.get("spacecraft", "")}

[spacecraft.wheels]
inertia_kg_m2 = {self.wheel_inertia}
max_torque_mNm = {self.torque_mNm}
max_speed_rad_s = {self.speed_rad_s}
torque_error_mNm = {self.friction_mNm}
speed_error_rad_s = 0.4
{self.more.get("wheels", "")}

[wheel]
{wheels}
[limits]
rate_deg_s = {self.rate_deg_s}
{self.cones}

[policy]
network = "law.onnx"
action = ["ax", "ay", "az"]
torque_mNm = ["ax", "ay", "az"]
{self.more.get("policy", "")}

[policy.observation]
ex = "error.x"
ey = "error.y"
ez = "error.z"
wx = "rate.x"
wy = "rate.y"
wz = "rate.z"
"""

    def gain(self):
        """The law's wanted rate, for each radian of error."""
        most = 0.45e-3 * self.torque_mNm / np.linalg.eigvalsh(self.inertia)[-1]
        return min(most / (0.85 * np.radians(self.rate_deg_s)), 1 / 3)

    def law(self):
        """It turns about the error's axis at up to 0.85 of the rate limit, and knows no cone."""
        builder, (error, rate) = Builder.with_parts(3, 3)
        inertia, top, gain = np.array(self.inertia), 0.85 * np.radians(self.rate_deg_s), self.gain()

        def trimmed(x, size):
            square = builder.dense(builder.apply(Op.MUL, x, x, exact=False), [1] * 3, exact=False)
            over = builder.dense(builder.apply(Op.SQRT, square, exact=False), 1 / size, exact=False)
            return builder.apply(
                Op.DIV, x, builder.apply(Op.MAX, over, 1, exact=False), exact=False
            )

        wanted = trimmed(builder.dense(error, 2 * gain * np.eye(3), exact=False), top)
        behind = builder.apply(Op.ADD, wanted, rate, exact=False)
        push = trimmed(
            builder.dense(behind, -min(4 * gain, 1) * np.eye(3), exact=False), gain * top
        )
        return to_onnx(builder.finish(builder.dense(push, 1000 * inertia, exact=False)))

    def policy_seeing(self, observations):
        """The graph of a policy whose action is these six observations."""
        head = self.text().partition("[policy.observation]")[0]
        head = head.replace(
            'action = ["ax", "ay", "az"]', 'action = ["ax", "ay", "az", "b", "c", "d"]'
        )
        table = "".join(f'o{n} = "{name}"\n' for n, name in enumerate(observations))
        same = Builder(6)
        files = {"mission.toml": f"{head}[policy.observation]\n{table}".encode()}
        files["law.onnx"] = to_onnx(same.finish(same.dense(same.input, np.eye(6), exact=False)))
        return read_mission_files(Source("mission.toml", None, files)).mission.policy

    def source(self):
        """In memory."""
        files = {"mission.toml": self.text().encode(), "law.onnx": self.law()}
        return Source("mission.toml", None, files)

    def write(self, folder: Path):
        folder.mkdir(parents=True, exist_ok=True)
        for name, data in self.source().kept.items():
            (folder / name).write_bytes(data)
        return folder / "mission.toml"


def diagonal(*moments):
    return tuple(map(tuple, np.diag(moments).tolist()))


SUN = 'direction = "sun", direction_error_deg = 0.2, direction_rate_deg_s'
FLEET = {
    "3U": Description(
        diagonal(0.035, 0.036, 0.007), str(ORTHOGONAL), 1.5e-5, 1, 700, 0.01, 0.002, 0.1
    ),
    "3U at 5 Hz": Description(
        diagonal(0.035, 0.036, 0.007), str(SKEWED), 1.5e-5, 1, 700, 0.01, 0.002
    ),
    "6U, no latency": Description(
        diagonal(0.12, 0.10, 0.05), str(SKEWED), 3e-5, 3, 650, 0.04, 0.01, latency_s=0
    ),
    "12U": Description(),
    "12U, nadir": Description(
        period_s=0.1,
        latency_s=0.04,
        cones="keep_in.antenna = { axis = [0, 0, 1], direction = [0, 0, 1], angle_deg = 60 }\n"
        f"keep_out.camera = {{ axis = [1, 0, 0], {SUN} = 0.07, angle_deg = 25 }}",
        more={
            "spacecraft": "orbit_rate_deg_s = [0, -0.063, 0]",
            "wheels": "alignment_error_deg = 0.1",
            "policy": "period_s = 0.5",
        },
    ),
    "50 kg": Description(
        ((2.4, 0.1, -0.05), (0.1, 2.9, 0.08), (-0.05, 0.08, 1.9)),
        *(str(pyramid(5)), 1.2e-3, 25, 500, 0.4, 0.05),
        rate_deg_s=2,
        cones=f"{TRACKER}\nkeep_out.radiator = {{ axis = [0, -1, 0], {SUN} = 0, angle_deg = 45 }}",
    ),
    "200 kg": Description(
        ((38, 1.2, -0.8), (1.2, 45, 0.5), (-0.8, 0.5, 30)),
        *(str(pyramid(6)), 0.008, 60, 500, 1.5, 0.2, 0.1),
        rate_deg_s=1,
        attitude_error_deg=0.01,
        rate_error_deg_s=0.002,
    ),
}


@dataclass(frozen=True, eq=False)
class Guarded:
    """A mission with its guard, but no build on disk."""

    mission: object
    designed: Designed
    tube: object
    plan: object

    @property
    def craft(self):
        return self.mission.spacecraft


def guarded(source, *, best=True):
    files = read_mission_files(source)
    mission = files.mission
    designed = find_design(mission.spacecraft, Deadline(), best=best)
    assert isinstance(designed, Designed), designed
    tube, shield = checked_tube(mission.spacecraft, designed.design)
    found = Synthesized(False, (), shield=shield)
    (claim,) = (one for one in mission_claims(mission) if one.family == "modes")
    (prover,) = provers([claim], files)
    claim.stow(mission, prover.search(Deadline(), 0).parts, found)
    return Guarded(mission, designed, tube, decode_plan(encode_plan(assemble(mission, found))))


@cache
def member(name):
    return guarded(FLEET[name].source())
