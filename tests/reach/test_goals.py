"""Goals and limits at the very edge of what runs reach, and evidence that is broken."""

from dataclasses import replace

import numpy as np
import pytest

from safehold_offline.barrier.stochastic.cascade import run_cascade
from safehold_offline.barrier.stochastic.request import Request
from safehold_offline.check.stochastic.barrier import check_certificate
from safehold_offline.jobs import Deadline
from safehold_offline.model.certificates import LEAF, Invariant, Pinned, Reach, Sampled
from safehold_offline.model.verdict import Damaged, Mismatched, NotShown, Rejected, TooLarge
from safehold_offline.reach.search import ReachSearch
from safehold_offline.read.certificates import decode_certificates, encode_certificates
from safehold_runtime.verdict import Word
from support.loops import KINKED, Loop
from support.systems import one_state, search, system_of

COUNTING = "x + 1"
# One box is too wide for this.
SWINGING = one_state(
    "x * x - x**2 + (x + 1) * (x - 1) + 1 - x * x + 0.5 * sin(3 * x)",
    initial=(0.01, 1.03),
    claim="horizon = 16\ngoal = 'abs(x - 0.5) < 0.03'",
)


def counting(folder, claim):
    return system_of(folder, one_state(COUNTING, domain=(-1, 20), initial=(0, 0.5), claim=claim))


@pytest.mark.parametrize("method", ["rk4", "exact"])
@pytest.mark.parametrize("seed", range(6))
def test_a_goal_just_inside_what_runs_reach_is_never_proved(tmp_path, method, seed):
    loop = Loop.random(seed + 200, KINKED, noisy=False)
    most = float(loop.runs(method, 60)[-1, :, 0].max())

    def with_goal(limit):
        return loop.system(tmp_path, method, claim=f"goal = 'x0 <= {limit!r}'")

    tight = ReachSearch(with_goal(most - 1e-9)).run(Deadline(), Deadline.after(0.3))
    assert not isinstance(tight, Reach)
    assert search(with_goal(most + 0.01)).verdict(with_goal(most)) is Word.PROVED
    findings = search(with_goal(most - 0.003))
    assert findings.run.rows[-1][0] > most - 0.003 and len(findings.run.rows) == loop.horizon + 1


@pytest.mark.parametrize(
    "steps, goal, failing",
    [
        ([3, 5], "2.9 < x < 5.6", None),
        ([2, 5], "2.9 < x < 5.6", 2),
        ([3, 6], "2.9 < x < 5.6", 6),
        ([0, 0], "x < 0.6", None),
        ([0, 0], "x < 0.4", 0),
        (None, "x > 7.9", None),
        (None, "x > 8.1", 8),
    ],
)
def test_the_goal_is_judged_at_its_steps_and_no_others(tmp_path, steps, goal, failing):
    system = counting(
        tmp_path, f"horizon = 8\ngoal = '{goal}'\n" + f"goal_steps = {steps}" * bool(steps)
    )
    findings = search(system)
    assert findings.verdict(system) is (Word.PROVED if failing is None else Word.REFUTED)
    assert failing is None or findings.run.steps[-1] == failing


def test_safety_is_judged_after_the_goal_and_at_the_last_step(tmp_path):
    claim = "goal = 'x > 1'\ngoal_steps = [2, 2]\nunsafe = 'x > 8.4'\nhorizon = "
    assert search(counting(tmp_path, claim + "7")).bounds.lower == 1
    assert search(counting(tmp_path, claim + "8")).run.steps[-1] == 8


def test_a_failure_in_a_sliver_of_the_initial_set_is_found(tmp_path):
    text = (
        "format = 1\nstate = { x = [-2, 2], y = [-2, 2] }\ninitial = { x = [0, 1], y = [0, 1] }\n"
    )
    text += "next = { x = 'x', y = 'y' }\nclaim.horizon = 2\n"
    text += "claim.goal = 'abs(x - 0.31416) > 1e-5 or abs(y - 0.7183) > 1e-5'"
    x, y = search(system_of(tmp_path, text)).run.rows[0][:2]
    assert abs(x - 0.31416) <= 1e-5 and abs(y - 0.7183) <= 1e-5


def test_a_goal_that_only_timed_pushes_miss_is_refuted(tmp_path):
    text = (
        "format = 1\nstate = { x = [-9, 9], v = [-9, 9] }\ninitial = { x = [0, 0], v = [0, 0] }\n"
    )
    text += "disturbance.d.range = [-1, 1]\nclaim = { horizon = 47, goal = 'x < LIMIT' }\n"
    text += "derivative = { period = 0.2, method = 'exact', x = 'v', v = 'd - x' }"
    # The worst pushes follow the sign of sin(T - t), and give nearly 6.
    assert search(system_of(tmp_path, text.replace("LIMIT", "5.5"))).run
    assert search(system_of(tmp_path, text.replace("LIMIT", "6.05"))).bounds.lower == 1


def test_a_failure_between_samples_is_refuted_at_its_instant(tmp_path):
    text = (
        "format = 1\nstate = { x = [-9, 9], v = [-9, 9] }\ninitial = { x = [0, 0], v = [1, 1] }\n"
    )
    text += "claim = { horizon = 1, unsafe = 'x > 0.2' }\n"
    text += "derivative = { period = 1, method = 'exact', x = 'v', v = '-2' }"
    run = search(system_of(tmp_path, text)).run
    time = run.steps[-1]
    assert (
        0 < time < 1 and run.rows[-1][0] == pytest.approx(time - time**2) and time - time**2 > 0.2
    )
    assert search(system_of(tmp_path, text.replace("exact", "rk4"))).bounds.lower == 1


def test_a_tie_is_neither_proved_nor_refuted(tmp_path):
    text = one_state("x + 0.1", claim="horizon = 10\ngoal = 'x <= 1'")
    system = system_of(tmp_path, text)
    findings = search(system)
    assert findings.verdict(system) is Word.UNKNOWN and "no margin" in findings.growth.text


def test_unknown_names_the_step_and_the_state_in_which_the_set_grew(tmp_path):
    """The push never changes y, which the bounds cannot see once the clock has passed 4."""
    text = (
        "format = 1\nstate = { t = [-1, 99], y = [-1, 1] }\ninitial = { t = [0, 0], y = [0, 0] }\n"
    )
    text += "disturbance.d.range = [-1, 1]\nclaim = { horizon = 20, goal = 'y < 0.5' }\n"
    text += "next = { t = 't + 1', y = 'y + where(t > 3.5, 0.2 * (sin(d)**2 + cos(d)**2 - 1), 0)' }"
    growth = search(system_of(tmp_path, text)).growth
    assert (growth.step, growth.state) == (5, "y") and "single start" in growth.text


def test_a_search_stops_at_its_deadline_within_a_box(tmp_path):
    text = one_state("0.5 * sin(x)", initial=(0, 1), claim="horizon = 1000000\ngoal = 'x < 1'")
    system = system_of(tmp_path, text)
    assert not isinstance(ReachSearch(system).run(Deadline.after(0)), Reach)
    longer = replace(system, horizon=10**9)
    findings = run_cascade(longer, Request(), Deadline.after(600), 0)
    assert "at most 1,000,000" in findings.obstacle


@pytest.fixture
def swinging(tmp_path):
    system = system_of(tmp_path, SWINGING)
    (finding,) = search(system).best
    return system, finding.certificate


def test_a_certificate_survives_its_file(swinging):
    system, proof = swinging
    (stored,) = decode_certificates(encode_certificates([proof]), 1)
    assert len(proof.efforts) > 1 and check_certificate(system, stored, threads=2).lower == 1


def cuts(*axes):
    return np.array(axes, np.uint8)


@pytest.mark.parametrize(
    "change, rejection",
    [
        (lambda x: Reach(cuts(LEAF), x.efforts[:1]), NotShown),
        (lambda x: Reach(cuts(0, LEAF), x.efforts[:1]), Damaged),
        (lambda x: Reach(cuts(LEAF, 0, LEAF), x.efforts[:2]), Damaged),
        (lambda x: Reach(cuts(1, LEAF, LEAF), x.efforts[:2]), Damaged),
        (lambda x: Reach(cuts(), x.efforts[:0]), Damaged),
        (lambda x: replace(x, efforts=x.efforts[1:]), Damaged),
        (lambda x: replace(x, efforts=x.efforts[:, :1]), Damaged),
        (lambda x: replace(x, efforts=x.efforts * 0 + np.uint16([1, 1])), Damaged),
        (lambda x: replace(x, efforts=x.efforts * 0 + np.uint16([60000, 1])), Damaged),
        (lambda x: replace(x, efforts=x.efforts * np.uint16([1, 0])), Damaged),
        (lambda x: replace(x, cuts=np.zeros(1 << 21, np.uint8)), TooLarge),
        (lambda x: Sampled(x.cuts, x.efforts, 1251), Damaged),
        (lambda x: Pinned((), x), Mismatched),
    ],
)
def test_broken_evidence_is_rejected(swinging, change, rejection):
    system, proof = swinging
    with pytest.raises(rejection):
        check_certificate(system, change(proof))


@pytest.mark.parametrize(
    "old, new",
    [
        ("< 0.03", "< 0.001"),
        ("horizon = 16", "horizon = 2"),
        ("[0.01, 1.03]", "[0, 1.03]"),
        ("[-2, 2]", "[0.010000000000000000001, 2]"),
        ("sin(3 * x)'\n[disturbance]", "sin(3 * x) + r'\n[disturbance]\nr.normal = 1e-9"),
        ("sin(3 * x)'\n[disturbance]", "sin(3 * x) + r'\n[disturbance]\nr.range = [0, 0.04]"),
        ("horizon = 16\ngoal = 'abs(x - 0.5) < 0.03'", ""),
    ],
)
def test_a_proof_is_none_for_another_system(swinging, tmp_path, old, new):
    assert old in SWINGING
    with pytest.raises(Rejected):
        check_certificate(system_of(tmp_path, SWINGING.replace(old, new)), swinging[1])


@pytest.mark.parametrize("change", [("rk4", "exact"), ("horizon", "goal = 'x > 1'\nhorizon")])
def test_a_barrier_says_nothing_of_a_goal_or_of_an_exact_flow(tmp_path, change):
    text = "format = 1\nstate.x = [-2, 2]\ninitial.x = [-0.1, 0.1]\n"
    text += "derivative = { period = 0.1, method = 'rk4', x = '-x' }\n[claim]\nhorizon = 5"
    (finding,) = search(system_of(tmp_path, text), rule="invariant").best
    assert isinstance(finding.certificate, Invariant)
    with pytest.raises(Mismatched):
        check_certificate(system_of(tmp_path, text.replace(*change)), finding.certificate)
