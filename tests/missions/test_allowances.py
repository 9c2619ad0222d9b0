"""What proofs allow for: a pending command, a tachometer's error, and rounding."""

import json
import shutil
from dataclasses import replace
from fractions import Fraction

import numpy as np
import onnx
import pytest

from safehold_models.train_wheel import FOLDER
from safehold_offline.barrier.allowances import find_allowances
from safehold_offline.barrier.falsifier import falsify
from safehold_offline.barrier.guard.admission import at_rest, lockout
from safehold_offline.barrier.guard.search import find_guard
from safehold_offline.barrier.subjects import loop_subject
from safehold_offline.certify import certify_mission
from safehold_offline.certify.pack import bind
from safehold_offline.check.claims import mission_claims
from safehold_offline.check.delay import augmented_with_delay
from safehold_offline.check.folder import check_evidence
from safehold_offline.jobs import Deadline
from safehold_offline.read.allowances import ALLOWANCES, with_stored_allowances
from safehold_offline.read.evidence import read_evidence
from safehold_offline.read.mission import read_mission
from safehold_offline.read.sources import Source
from safehold_runtime import flight
from safehold_runtime.bundle import decode_plan, encode_plan
from safehold_runtime.errors import InputError
from safehold_runtime.events import Driver
from safehold_runtime.link import Tick
from safehold_runtime.signals import Ranges
from support.claims import verdict_on
from support.networks import perceptron

pytestmark = pytest.mark.xdist_group("allowances")

TANK = """format = 1
state.x = [-4, 4]
initial.x = {initial}
disturbance.d.uniform = 0.01
controller = {{ network = "net.onnx", inputs = ["x"], outputs = ["u"] }}
next.x = "{after}"
"""
MISSION = """format = 1
name = "tank"
version = 1
period_s = 1
require = ["probability"]
{top}
[loop.tank]
system = "tank.toml"
network.limits.u = [-{network}, {network}]
fallback = {{ command.u = "{fallback}", limits.u = [-{limit}, {limit}] }}
hard.limits.x = [-3, 3]
{rest}
"""
LATE = "latency.command_s = 1"
CHANCE = "probability:tank.calm"
CALM = 'probability.calm = { unsafe = "abs(x) > 0.2", at_least = 0.99, horizon = 20 }'
WHEEL = """applied.u = "{gain} * wheel.speed - motor"
[actuator.motor]
command = "{gain} * wheel.speed - u"
limits = [-100, 100]
[wheel.wheel]
model = "wheel"
speed_limit_rad_s = 100
"""
STAGE = 'applied.u = "motor"\n[actuator.motor]\ncommand = "u"\nlimits = [-2, 2]'
BOUNDED = "speed_noise_rad_s = 0.5\nacceleration_rad_s2 = 1"


def tank(folder, after="0.5 * x + u + d", initial=(-0.1, 0.1), **mission):
    given = {"top": "", "network": 0.2, "fallback": "-0.1 * x", "limit": 0.5, "rest": ""}
    onnx.save(perceptron(([[-0.2]], [0])), folder / "net.onnx")
    shutil.copytree(FOLDER, folder / "wheel", dirs_exist_ok=True)
    (folder / "tank.toml").write_text(TANK.format(after=after, initial=list(initial)))
    (folder / "mission.toml").write_text(MISSION.format(**given | mission))
    return folder / "mission.toml"


def certified(path):
    return certify_mission(path, path.parent / "out", Deadline.after(300), jobs=1)


def allowed(path):
    mission = read_mission(Source.at(path))
    return with_stored_allowances(mission, find_allowances(mission, Deadline(), 0)).loops[0]


def plan_of(result):
    return decode_plan((result.folder / "payload.bin").read_bytes())


def failures_with(result, **allowances):
    evidence = read_evidence(result.folder / "evidence")
    stored = json.dumps([json.loads(evidence.proofs[ALLOWANCES])[0] | allowances]).encode()
    forged = replace(evidence, proofs={**evidence.proofs, ALLOWANCES: stored})
    plan, forged = bind(plan_of(result), forged)
    return {one.name for one in check_evidence(forged, encode_plan(plan)) if one.failure}


def test_a_probability_allows_for_any_pending_command(tmp_path):
    """The fallback's 0.3 is on its way as the network takes over, and takes x past 0.2."""
    path = tank(tmp_path, top=LATE, fallback="0.3 - 0.1 * x", rest=CALM)
    assert verdict_on(CHANCE, path).word == "refuted"


@pytest.mark.parametrize("wide", [{"network": 3}, {"limit": 3}])
def test_a_pending_command_that_is_never_sent_refutes_no_probability(tmp_path, wide):
    claim = 'probability.calm = { unsafe = "abs(x) > 1.5", at_least = 1 }'
    verdict = verdict_on(CHANCE, tank(tmp_path, top=LATE, rest=claim, **wide))
    assert verdict.word == "unknown" and "narrow them" in verdict.reason


def test_a_probability_allows_for_the_default_command(tmp_path):
    claim = 'probability.calm = { unsafe = "abs(x) > 1", at_least = 1, controller = "fallback" }'
    path = tank(tmp_path, top=f"{LATE}\ndefault_command.motor = 1.5", rest=f"{claim}\n{STAGE}")
    assert verdict_on(CHANCE, path).word == "unknown"


def test_fine_is_not_refuted_by_a_command_that_no_take_over_has_pending(tmp_path):
    """With the default of 0 on its way x falls by 0.3, but the fallback sends about 0.3."""
    mission = {"network": 0.5, "fallback": "0.3 - 0.1 * x", "rest": "fine.limits.x = [-0.3, 0.3]"}
    path = tank(tmp_path, "0.5 * x + u - 0.3 + d", top=LATE, **mission)
    onnx.save(perceptron(([[-0.2]], [0.3])), tmp_path / "net.onnx")
    loop = augmented_with_delay(allowed(path))
    assert not falsify(loop_subject(loop, loop.fine), 20, Deadline(), np.random.default_rng(0))


def test_the_board_arms_in_the_initial_set_whatever_led_there(tmp_path):
    result = certified(tank(tmp_path, top=LATE, fallback="0.3 - 0.1 * x"))
    plan, pending = plan_of(result), result.mission.loops[0].allowances.pending
    sent = []
    for last in np.linspace(-0.5, 0.5, 11):
        for x in (-0.1, 0, 0.1):
            state, before = flight.start(plan), 2 * (x - last)
            sent += flight.step(state, Tick(0, 0, 0, (before,))).actuators
            assert flight.step(state, Tick(10**6, 0, 10**6, (x,))).armed
    assert pending.lower[0] <= min(sent) < max(sent) <= pending.upper[0] < 0.5
    assert "tank.pending" in failures_with(result, pending=[[0, max(sent) - 0.01]])


def test_a_command_that_is_never_sent_refutes_nothing(tmp_path):
    for fallback, verdict in (("clip(-x, -0.5, 0.5)", "unknown"), ("-0.1 * x", "refuted")):
        path = tank(tmp_path, fallback=fallback, limit=1e6, rest=STAGE)
        assert verdict_on("motor", path).word == verdict
        # The allowance for rounding is 15, and a run that drew it would fail at once.
        (loop,) = read_mission(Source.at(path)).loops
        assert not falsify(loop_subject(loop, loop.hard), 20, Deadline(), np.random.default_rng(0))


def test_wide_limits_cost_nothing_where_commands_are_sent_as_they_are(tmp_path):
    result = certified(tank(tmp_path, fallback="clip(-0.1 * x, -0.5, 0.5)", limit=1e6))
    assert result.verdict == "proved"


def without_regions(mission):
    return [claim for claim in mission_claims(mission) if claim.group != "regions"]


def test_a_feed_forward_is_proved_only_with_the_tachometers_error(tmp_path, monkeypatch):
    """A dead tachometer at 100 rad/s pushes by 2, and x then settles at 4 or so."""
    wheel = WHEEL.format(gain=0.02)
    loop = allowed(tank(tmp_path, rest=wheel))
    assert 2 < loop.allowances.fault_error[0] < 2.1
    loop = replace(loop, hard=replace(loop.hard, barrier="quadratic"))
    assert find_guard(loop, Deadline.after(300), 0).verdicts["fallback"].word == "unknown"

    monkeypatch.setattr("safehold_offline.certify.mission.mission_claims", without_regions)
    result = certified(tank(tmp_path, rest=wheel + BOUNDED))
    # The noise, and 1 rad/s^2 for a period and the half by which a sample may be old.
    assert result.mission.tachometer.fault_rad_s == (Fraction(2),)
    assert result.verdict == "proved"
    assert "noise and age together: wheel ±2 rad/s" in result.report.read_text()
    assert failures_with(result, fault_error=[0.0399]) >= {"tachometer"}
    assert failures_with(result, nominal_error=[0.0399]) >= {"tachometer"}
    assert failures_with(result, fault_error=[1, 1]) == {"evidence"}


def test_half_a_bound_on_a_tachometer_is_refused(tmp_path):
    path = tank(tmp_path, rest=WHEEL.format(gain=0.02) + "speed_noise_rad_s = 0.5")
    with pytest.raises(InputError, match="acceleration_rad_s2: this is missing"):
        read_mission(Source.at(path))


def test_a_network_that_holds_still_drives_all_over_the_initial_set(tmp_path):
    path = tank(tmp_path, "x + u + d", (-2.5, 2.5), fallback="-0.1 * x")
    result = certified(path)
    assert not result.warnings
    for x in (-2.5, 0, 2.5):
        state = flight.start(plan_of(result))
        state.plan = replace(state.plan, loops=(holding_still(state.plan.loops[0]),))
        reports = [flight.step(state, Tick(n * 10**6, 0, n * 10**6, (x,))) for n in range(4)]
        assert reports[-1].driver == Driver.NETWORK


def holding_still(loop):
    zero = np.zeros(1, np.float32)
    return replace(loop, network=replace(loop.network, limits=Ranges(zero, zero)))


def test_where_the_guard_keeps_it_out_is_said(tmp_path):
    """The plant's gain is so uncertain that no command near the edge can be let through."""
    path = tank(tmp_path, "x + u * (1 + 90 * d) + d", (-2.9, 2.9), network=1, fallback="-0.1 * x")
    path.write_text(path.read_text() + 'hard.barrier = "quadratic"')
    result = certified(path)
    assert result.verdict == "proved"
    (warning,) = result.warnings
    assert warning == lockout(result.loops[0].case) and "x from -2.9 to 2.9" in warning
    assert "keeps the network out" in result.report.read_text()
    assert np.abs(at_rest(result.mission.loops[0])[:, 1]).max() < 1e-6
