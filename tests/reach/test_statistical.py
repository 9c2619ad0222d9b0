"""The statistical bound, against scipy and against probabilities that are known exactly."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from scipy import stats

from safehold_offline.barrier.stochastic.wording import explain
from safehold_offline.check.reach.statistical import RUNS, check_sampled, clopper_pearson, draws
from safehold_offline.model.certificates import LEAF, Sampled
from safehold_offline.model.verdict import TooLarge
from safehold_offline.read.sources import Source
from safehold_offline.read.system_claim import read_system
from safehold_runtime.verdict import Word
from support.systems import one_state, search, system_of

ONE_BOX = Sampled(np.uint8([LEAF]), np.uint16([[16, 1]]), RUNS[0])


def one_step(folder, after, noise, probability, initial=(0, 0), confidence=0.999999999):
    claim = f"unsafe = 'x > 1'\nhorizon = 1\nprobability = {probability}\nconfidence = {confidence}"
    return system_of(
        folder, one_state(after, domain=(-9, 9), initial=initial, noise=noise, claim=claim)
    )


@pytest.mark.parametrize("passed, runs", [(1, 10), (600, 1250), (1250, 1250), (639_000, 640_000)])
@pytest.mark.parametrize("risk", [Fraction(1, 100), Fraction(1, 10**10), Fraction(1, 10**30)])
def test_the_bound_is_just_below_the_beta_quantile(passed, runs, risk):
    quantile = stats.beta.ppf(float(risk), passed, runs - passed + 1)
    assert quantile - 1e-5 < clopper_pearson(passed, runs, risk) <= quantile


def test_no_passes_give_no_bound():
    assert clopper_pearson(0, 1250, Fraction(1, 100)) == 0


def test_draws_are_narrow_independent_and_follow_their_laws(tmp_path):
    noise = "a.uniform = 2\nb.triangular = 3\nc.normal = 0.5\nd.range = [1, 4]"
    system = one_step(tmp_path, "a + b + c + d", noise, 0.5)
    lower, upper = draws(system, 50, range(400)).transpose(2, 3, 0, 1)
    assert (lower <= upper).all() and (upper - lower)[:4].max() < 1e-4
    assert (lower[4] <= 1).all() and (upper[4] >= 4).all() and not lower[0].any()
    laws = stats.uniform(-2, 4), stats.triang(0.5, -3, 6), stats.norm(0, 0.5)
    for drawn, law in zip(lower[1:4], laws, strict=True):
        assert stats.kstest(drawn.ravel(), law.cdf).pvalue > 1e-3
    neighbours = lower[1, :-1, :-1], lower[1, 1:, :-1], lower[1, :-1, 1:], lower[2, :-1, :-1]
    assert np.abs(np.corrcoef([x.ravel() for x in neighbours]) - np.eye(4)).max() < 0.03
    assert np.array_equal(draws(system, 50, [399])[0, :, 0].T, lower[:, 399])


def test_the_draws_depend_on_the_files_alone(tmp_path):
    first, again, other = (one_step(tmp_path, x, "r.uniform = 1", 0.5) for x in ("r", "r", "-r"))
    assert first.sha256 == again.sha256 != other.sha256
    # Stored evidence is checked with the same draws by every release.
    fixed = draws(replace(first, sha256=bytes(32)), 1, [0])[0, 0, 0, 1]
    assert fixed == pytest.approx(-0.6512108883, abs=1e-9)


def test_a_file_that_nothing_reads_cannot_choose_the_draws(tmp_path):
    system = one_step(tmp_path, "r", "r.uniform = 1", 0.5)
    kept = {"other name": (tmp_path / "system.toml").read_bytes(), "spare": b"17"}
    assert read_system(Source("other name", None, kept)).sha256 == system.sha256


@pytest.mark.parametrize("horizon", [200_000_000, 1_000_000])
def test_too_long_a_horizon_is_refused_before_any_noise_is_drawn(tmp_path, horizon):
    system = one_step(tmp_path, "a + b", "a.uniform = 1\nb.uniform = 1", 0.5)
    with pytest.raises(TooLarge):
        check_sampled(replace(system, horizon=horizon), ONE_BOX)


def test_a_goal_that_no_run_meets_is_told_so(tmp_path):
    claim = "horizon = 1\ngoal = 'x > 1.5'\nprobability = 0.9"
    system = system_of(tmp_path, one_state("r", noise="r.uniform = 1", claim=claim))
    assert "0.00 of the runs pass" in explain(system, search(system))


def test_the_bound_is_wrong_no_more_often_than_it_says(tmp_path):
    system = one_step(tmp_path, "r", "r.uniform = 2", 0.5, confidence=0.9)
    bounds = [check_sampled(replace(system, sha256=bytes([n])), ONE_BOX) for n in range(30)]
    # Each is above the true 0.75 with a chance of 1%, and they differ by chance alone.
    assert sum(bound > 0.75 for bound in bounds) <= 2
    assert np.mean(bounds) == pytest.approx(0.75 - 2.33 * np.sqrt(0.75 * 0.25 / 1250), abs=0.008)


@pytest.mark.parametrize(
    "after, noise, initial, truth",
    [
        ("x + r", "r.normal = 0.5", (-3, 0.5), stats.norm.cdf(1)),  # from the worst start
        ("r + d", "r.uniform = 1\nd.range = [-1, 0.4]", (0, 0), 0.8),  # with the worst push
        ("r * d", "r.uniform = 2\nd.range = [-1, 1]", (0, 0), 0.5),  # which sees the noise
        # Each run fails from some start, but each start fails in few runs.
        ("1.1 - abs(x - r)", "r.uniform = 1", (-0.9, 0.9), 0.9),
        ("sin(4 * x) / 2 + r", "r.triangular = 1", (-2, 0.9), 0.875),
    ],
)
def test_a_claim_below_the_truth_is_likely_and_one_above_is_not(
    tmp_path, after, noise, initial, truth
):
    for probability, verdict in ((truth - 0.12, Word.LIKELY), (truth + 0.04, Word.UNKNOWN)):
        system = one_step(tmp_path, after, noise, round(probability, 3), initial)
        findings = search(system, rule="statistical")
        assert findings.verdict(system) is verdict
        assert truth - 0.25 < findings.bounds.likely < truth and findings.bounds.lower == 0


def test_a_goal_and_an_exact_flow_count_too(tmp_path):
    text = "format = 1\nstate.x = [-9, 9]\ninitial.x = [0, 0]\ndisturbance.r.uniform = 1\n"
    text += "derivative = { period = 1, method = 'exact', x = 'r - x' }\n"
    text += "claim = { horizon = 1, goal = 'x < 0.4', probability = 0.75, confidence = 0.999 }"
    system = system_of(tmp_path, text)
    findings = search(system)
    assert findings.verdict(system) is Word.LIKELY
    assert findings.bounds.likely < (1 + 0.4 / (1 - np.exp(-1))) / 2
