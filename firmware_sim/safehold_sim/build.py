"""What the bench flies: a signed bundle, and the mission that it was certified for."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from safehold_offline.model.mission import Mission, qualified
from safehold_offline.model.verdict import Mismatched
from safehold_runtime import layout
from safehold_runtime.bundle import load_bundle
from safehold_runtime.errors import InputError
from safehold_runtime.files import read_limited
from safehold_runtime.image import MAX_BUNDLE_BYTES, read_public_key
from safehold_runtime.plan import Plan, Reading


@dataclass(frozen=True, eq=False)
class Build:
    bundle: bytes
    plan: Plan
    mission: Mission
    update: "Build | None" = None

    @property
    def sha256(self) -> bytes:
        return hashlib.sha256(self.bundle).digest()

    @property
    def following(self) -> "Build":
        """What a scenario's update stages."""
        return self.update or self

    @cached_property
    def state_names(self) -> list[str]:
        return qualified([(loop.name, x.name) for loop in self.plan.loops for x in loop.states])

    @cached_property
    def sample_names(self) -> list[str]:
        """Of a Tick's states, up to any set-point of its loops."""
        craft = self.mission.spacecraft
        return [signal.name for signal in craft.states] if craft else self.state_names

    @cached_property
    def disturbance_names(self) -> list[str]:
        return qualified([(x.name, n) for x in self.mission.loops for n in x.system.disturbances])

    @cached_property
    def sensor_names(self) -> list[str]:
        read = ("speed", "friction") if self.reads_friction else ("speed",)
        of_wheels = [f"{x.name}.{what}" for what in read for x in self.plan.wheels]
        return self.sample_names + of_wheels + self.channel_names

    @cached_property
    def channel_names(self) -> list[str]:
        return [signal.name for signal in self.plan.channels]

    @cached_property
    def reads_friction(self) -> bool:
        plan, others = self.plan, len(layout.states(self.plan)) + len(self.plan.wheels)
        classified = not all(one.reads_within(others) for one in plan.classifiers)
        return not self.mission.spacecraft or classified or any(x.model for x in plan.wheels)

    @cached_property
    def mNm_per_reading(self) -> list[float]:
        """For each wheel, of what a Tick gives as its friction."""
        return [x.gain * x.every if x.reading is Reading.CURRENT else 1 for x in self.plan.wheels]

    def time_s(self, period: int) -> float:
        return period * self.plan.period_us / 1e6


def read_build(folder: Path, trust: Path, update: Path | None = None) -> Build:
    """Raises `BundleRefused` or `Rejected` unless each bundle is trusted and fits its evidence."""
    build = _read_one(folder, trust)
    if update is None:
        return build
    following = _read_one(update, trust)
    for what, ours in _interface(build).items():
        if ours != _interface(following)[what]:
            remedy = "Fly it on its own: one run is judged by one mission's terms."
            raise InputError(update, f"differs from {folder} in its {what}", remedy)
    return replace(build, update=following)


def _interface(build: Build) -> dict[str, object]:
    plan, mission = build.plan, build.mission
    craft = mission.spacecraft
    return {
        "spacecraft or its limits": craft and replace(craft, policy_every=1, momentum_budget=None),
        "period or latency": (plan.period_us, mission.latency),
        "loops": [(loop.name, loop.states, loop.commands) for loop in plan.loops],
        "hard limits": [(x.hard.limited, list(x.hard.box.ranges)) for x in mission.loops],
        "wheels or actuators": ([wheel.name for wheel in plan.wheels], plan.actuators.signals),
        "wheels' monitors": (build.reads_friction, [x.reading for x in plan.wheels]),
        "channels or monitors": (plan.channels, [(x.name, x.classes) for x in plan.classifiers]),
        "set-point": plan.setpoint,
        "modes or commands": (plan.modes.mode_names, plan.modes.command_names),
    }


def _read_one(folder: Path, trust: Path) -> Build:
    # Imported here, because worker processes need a `Build` but not its readers.
    from safehold_offline.read.evidence import read_evidence, subjects
    from safehold_offline.read.mission import read_mission

    trusted_key = read_public_key(trust)
    if not ((folder / "bundle.bin").exists() and (folder / "evidence").is_dir()):
        raise InputError(
            folder,
            "does not hold a bundle.bin with its evidence",
            "Give the folder that `safehold certify --key` wrote, or run `safehold sign` on it.",
        )
    bundle = read_limited(folder / "bundle.bin", MAX_BUNDLE_BYTES)
    plan = load_bundle(bundle, trusted_key)
    evidence = read_evidence(folder / "evidence")
    if evidence.sha256() != plan.evidence_sha256:
        raise Mismatched("the bundle was not made from this evidence")
    return Build(bundle, plan, read_mission(subjects(evidence, 1)[0]))
