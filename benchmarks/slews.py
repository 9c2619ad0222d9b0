"""The slew guard, certified and flown. All flights are simulated.

Usage: slews.py certify [MISSION...]     each mission, or the tests' fleet, from an empty cache
       slews.py slew [MISSION]           90 degree slews past and through the cone
       slews.py hostile [MISSION]        2,000 hostile runs, and 200 in Basilisk; ten minutes
       slews.py fleet                    200 hostile runs of each of the tests' fleet
       slews.py watch [MISSION]          1,000 healthy runs, and 1,000 each with a frozen sensor

The mission is by default the fleet's 12U. For `slew` and `watch`, its policy must slew, and its
first cone must keep the x axis from z.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from safehold_offline.read.sources import Source
from safehold_runtime.console import table
from safehold_runtime.events import Finding

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.slews import (
    Bodies,
    Flights,
    arrivals,
    hostile_flights,
    own_policy,
    past_the_cone,
    quaternions,
    size,
    unit,
)
from support.spacecraft import FLEET, guarded, member

SECONDS = 90  # of a hostile or healthy run
RPM = np.pi / 30


class InBasilisk(Bodies):
    """For a frame that does not turn, and steps of one length. Motors also give the friction."""

    def advance(self, seconds, on_wheels, outside):
        if not hasattr(self, "runs"):
            self.step_ns, self.now_ns = round(seconds * 1e9), 0
            self.runs = [self._start(number) for number in range(self.count)]
        self.now_ns += self.step_ns
        moved = [run(*pair) for run, *pair in zip(self.runs, on_wheels, outside, strict=True)]
        sigmas, self.rate, speeds = map(np.array, zip(*moved, strict=True))
        self.attitude = quaternions(Rotation.from_mrp(sigmas))
        self.stored = self.spins * (speeds + np.einsum("rij,ri->rj", self.axes, self.rate))

    def _start(self, number):
        from Basilisk.architecture import messaging
        from Basilisk.simulation import extForceTorque, reactionWheelStateEffector, spacecraft
        from Basilisk.utilities import SimulationBaseClass, simIncludeRW

        body, factory = spacecraft.Spacecraft(), simIncludeRW.rwFactory()
        body.hub.mHub, body.hub.IHubPntBc_B = (
            20.0,
            ((self.locked + self.locked.transpose(0, 2, 1))[number] / 2).tolist(),
        )
        turn = Rotation.from_quat(np.roll(self.attitude[number], -1))
        body.hub.sigma_BNInit, body.hub.omega_BN_BInit = (
            turn.as_mrp().tolist(),
            self.rate[number].tolist(),
        )
        for axis, spin, speed in zip(
            self.axes[number].T, self.spins, self.speeds[number], strict=True
        ):
            factory.create(
                "custom", axis, Js=float(spin), Omega=float(speed / RPM), useMaxTorque=False
            )
        drive, push = (
            reactionWheelStateEffector.ReactionWheelStateEffector(),
            extForceTorque.ExtForceTorque(),
        )
        factory.addToSpacecraft("wheels", drive, body)
        body.addDynamicEffector(push)
        payload = messaging.ArrayMotorTorqueMsgPayload()
        drive.rwMotorCmdInMsg.subscribeTo(message := messaging.ArrayMotorTorqueMsg().write(payload))
        simulation = SimulationBaseClass.SimBaseClass()
        simulation.CreateNewProcess("flight").addTask(
            task := simulation.CreateNewTask("step", self.step_ns)
        )
        for priority, model in enumerate((body, push, drive)):
            simulation.AddModelToTask("step", model, priority)
        simulation.InitializeSimulation()
        task.TaskData.ExecuteTaskList(0)
        names = (
            body.hub.nameOfHubSigma,
            body.hub.nameOfHubOmega,
            drive.nameOfReactionWheelOmegasState,
        )
        states = list(map(body.dynManager.getStateObject, names))

        def run(
            on_wheels, outside, kept=(simulation, factory, drive, body)
        ):  # it holds bare pointers
            payload.motorTorque, push.extTorquePntB_B = (
                on_wheels.tolist(),
                outside[:, None].tolist(),
            )
            message.write(payload, self.now_ns - self.step_ns)
            task.TaskData.ExecuteTaskList(self.now_ns)
            return [np.ravel(one.getState()) for one in states]

        return run


def chosen(path=None):
    return guarded(Source.at(path)) if path else member("12U")


def certify(*paths):
    yield "spacecraft", "seconds", "tube, deg", "top rate, deg/s", "inertia error", "recovery"
    with tempfile.TemporaryDirectory() as name:
        written = {x: one.write(Path(name, str(n))) for n, (x, one) in enumerate(FLEET.items())}
        for number, (title, path) in enumerate(({x: x for x in paths} or written).items()):
            command = ["certify", path, "--json", "--out", Path(name, f"out{number}")]
            began = time.monotonic()
            done = subprocess.run(
                [sys.executable, "-m", "safehold_runtime", *command],
                capture_output=True,
                check=True,
            )
            found, took = json.loads(done.stdout)["guard"], f"{time.monotonic() - began:.0f}"
            figures = (
                f"{found[x]:g}" for x in ("tube_deg", "top_rate_deg_s", "largest_inertia_error")
            )
            yield (
                title,
                took,
                *figures,
                "{recovery_from_deg_s} deg/s in {recovery_within_s} s".format(**found),
            )


def slew(path=None):
    craft, clearances = chosen(path), [5, 2, -5, -15, -25]
    policy = own_policy(craft.plan)
    alone = arrivals(past_the_cone(craft, clearances, errors=0, unguarded=True), policy, 200)[0]
    took, share = arrivals(flights := past_the_cone(craft, clearances, errors=0), policy, 200)
    yield "path clears by, deg", "unguarded, s", "guarded, s", "policy's own", "nearest, deg"
    for row in zip(
        clearances, alone, took, share, np.degrees(flights.worst.clearance), strict=True
    ):
        yield tuple("{} {:.1f} {:.1f} {:.1%} {:.2f}".format(*row).split())


HOSTILE = (
    "runs",
    "armed",
    "alarms",
    "broke a limit",
    "nearest, deg",
    "rate",
    "wheel speed",
    "torque",
)


def campaign(craft, runs, **options):
    worst, armed, alarms = hostile_flights(
        craft, runs, round(SECONDS / craft.craft.period), 7, **options
    )
    named = f"{np.count_nonzero(alarms)} {Finding(int(np.bitwise_or.reduce(alarms))).name or ''}"
    counts = runs, armed.sum(), named, worst.broken.sum()
    shares = (f"{one.max():.2%}" for one in (worst.rate, worst.speed, worst.torque))
    return *map(str, counts), f"{np.degrees(worst.clearance.min()):.2f}", *shares


def hostile(path=None):
    craft = chosen(path)
    yield "plant", *HOSTILE
    for plant, runs, bodies in (("own", 2000, Bodies), ("Basilisk", 200, InBasilisk)):
        yield plant, *campaign(craft, runs, make_bodies=bodies)
        yield f"{plant}, unguarded", *campaign(craft, runs, make_bodies=bodies, unguarded=True)


def fleet():
    yield "spacecraft", *HOSTILE
    yield from ((name, *campaign(member(name), 200)) for name in FLEET)


def slewing_at_random(craft, runs, seed):
    rng = np.random.default_rng(seed)
    flights = Flights(craft, Bodies(craft.craft, runs, rng))
    flights.scatter(0.05, 3)
    flights.bodies.hold(
        0.9 * flights.budget * rng.random((runs, 1)) * unit(rng.normal(size=(runs, 3)))
    )
    flights.target = quaternions(Rotation.random(runs, rng))
    return flights


def watch(path=None):
    """A sensor freezes at a random time, if the body then turns at 0.2 deg/s or more."""
    craft, runs = chosen(path), 1000
    policy, period_s = own_policy(craft.plan), float(craft.craft.period)
    yield "fault", "runs", "disarmed", "slowest, s", "least rate, deg/s"
    for title, frozen in (("none", 0), ("tracker", 4), ("whole sample", 99)):
        flights = slewing_at_random(craft, runs, frozen)
        due, sense = flights.rng.uniform(2, SECONDS - 20, runs), flights.sense
        since, took, rates = np.full((3, runs), np.nan)
        kept = np.hstack(sense())

        def faulty(sense=sense, since=since, kept=kept, frozen=frozen):
            sample = np.hstack(sense())
            kept[np.isnan(since)] = sample[np.isnan(since)]
            sample[:, :frozen] = kept[:, :frozen]
            return np.hsplit(sample, [len(craft.craft.states)])

        flights.sense = faulty
        for number in range(round(SECONDS / period_s)):
            rate, now = np.degrees(size(flights.bodies.rate)), number * period_s
            flights.period(policy)
            starts = (
                np.isnan(since) & (frozen > 0) & (due <= now) & (now < SECONDS - 10) & (rate >= 0.2)
            )
            since[starts], rates[starts] = now, rate[starts]
            alarmed = np.isnan(took) & (flights.guards.alarms != 0)
            took[alarmed] = now - np.nan_to_num(since[alarmed])
        counted = ~np.isnan(since) if frozen else np.ones(runs, bool)
        figures = (f"{np.nanmax(took):.1f}", f"{np.nanmin(rates):.2f}") if frozen else ("", "")
        yield title, str(counted.sum()), str((~np.isnan(took[counted])).sum()), *figures


if __name__ == "__main__":
    kinds = {one.__name__: one for one in (certify, slew, hostile, fleet, watch)}
    print(table(list(kinds[sys.argv[1]](*sys.argv[2:]))))
