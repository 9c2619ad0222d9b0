"""Described spacecraft that hold an attitude, and simulated flights of them on the runtime."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from safehold_offline.jobs import Deadline
from safehold_offline.read.sources import Source
from safehold_offline.read.toml import parse_toml
from safehold_offline.spacecraft.hold.derive import derived
from safehold_runtime import flight
from safehold_runtime.bundle import decode_plan
from safehold_runtime.events import Event, EventKind, Finding
from safehold_runtime.link import Tick
from support.builds import Build, shared
from support.command import safehold
from support.slews import Bodies, each_wheel, quaternions, rotations, unit
from support.spacecraft import FLEET


def holding(name, degrees=1, **more):
    own = {key: text for key, text in FLEET[name].more.items() if key != "policy"}
    return replace(FLEET[name], cones=f"hold_deg = {degrees}", more=own | more)


HOLDS = {name: holding(name) for name in FLEET} | {
    "200 kg at 1 Hz": replace(holding("200 kg"), period_s=1),
    "12U, viscous": holding("12U", wheels="viscous_friction_mNm_s_rad = 0.001"),
}
# It has a turning frame, misaligned wheels and a latency of part of a period.
BUILT = HOLDS["12U, nadir"]


@cache
def designed(name):
    """The mission, with its loops and no proofs."""
    source = HOLDS[name].source()
    return derived(source, parse_toml(source), Deadline()).mission


@pytest.fixture(scope="session")
def hold_build():
    with shared("hold") as folder:
        build = Build(folder)
        if not build.key.exists():
            BUILT.write(folder)
            safehold("keygen", folder / "flight")
            options = "--key", build.key, "--out", build.out, "--jobs", 1, "--json"
            run = safehold("certify", build.mission, *options)
            (folder / "certify.json").write_text(run.out or run.err)
    assert (build.out / "bundle.bin").exists(), (build.folder / "certify.json").read_text()
    return build


def with_text(description, old, new):
    source = description.source()
    text = source.kept[source.name].decode()
    assert old in text
    return Source(source.name, None, source.kept | {source.name: text.replace(old, new).encode()})


def frame_rates(bodies):
    return rotations(bodies.attitude).inv().apply(bodies.frame_rate)


def loop_states(bodies, target):
    """By run, axis, and then angle and rate, in degrees."""
    error = rotations(target).inv() * rotations(bodies.attitude)
    return np.degrees(np.stack((4 * error.as_mrp(), bodies.rate - frame_rates(bodies)), axis=-1))


class Flight:
    """One body, with each error at its bound: steady for a while, and then drawn again."""

    def __init__(self, build, craft, seed=0, errors=1.0):
        self.plan = decode_plan((build.out / "payload.bin").read_bytes())
        self.craft, self.rng, self.errors = craft, np.random.default_rng(seed), errors
        self.body, self.state = Bodies(craft, 1, self.rng), flight.start(self.plan)
        self.target = quaternions(Rotation.random(1, self.rng))
        self.body.attitude = self.target.copy()
        self.body.rate = frame_rates(self.body)
        self.pending, self.drawn = np.zeros((1, len(craft.wheels))), {}
        self.ticks, self.reports = [], []

    @property
    def error_deg(self):
        error = rotations(self.target).inv() * rotations(self.body.attitude)
        return error.as_rotvec(degrees=True)[0]

    def _draw(self, name, count, change=0.05):
        if name not in self.drawn or self.rng.random() < change:
            self.drawn[name] = self.rng.normal(size=(1, count))
        return self.drawn[name]

    def _vector(self, name, bound, change=0.05):
        return self.errors * float(bound) * unit(self._draw(name, 3, change))

    def _each(self, name):
        signs = np.sign(self._draw(name, len(self.craft.wheels)))
        return self.errors * each_wheel(self.craft, name) * signs

    def period(self, spoil=lambda states: states, command=0):
        craft, body, now_us = self.craft, self.body, (len(self.ticks) + 1) * self.plan.period_us
        noise = Rotation.from_rotvec(self._vector("attitude", craft.attitude_error, change=0.5))
        attitude = quaternions(rotations(body.attitude) * noise) * self.rng.choice([-1, 1])
        rate = body.rate + self._vector("rate", craft.rate_error, change=0.5)
        target = self.target * self.rng.choice([-1, 1])
        states = spoil(np.hstack((attitude, rate, target))[0])
        speeds = (body.speeds + self._each("speed_error"))[0]
        values = (tuple(np.float32(one).tolist()) for one in (states, speeds))
        self.ticks.append(Tick(now_us, command, now_us, *values, (), bytes([1] * len(speeds))))
        self.reports.append(report := flight.step(self.state, self.ticks[-1]))
        sent, late = np.array([report.actuators]) / 1000, float(craft.latency)
        pushes = self._each("torque_error"), self._vector("outside", craft.outside_torque)
        for seconds, motors in ((late, self.pending), (float(craft.period) - late, sent)):
            body.advance(seconds, motors + pushes[0], pushes[1])
        self.pending = sent
        return report

    def fly(self, periods, *how):
        return [self.period(*how) for _ in range(periods)]


def causes(reports, kind=EventKind.DISARMED):
    events = (Event.from_word(word) for report in reports for word in report.events)
    return Finding(
        np.bitwise_or.reduce([0, *(int(x.causes) for x in events if x.kind is kind)]).item()
    )
