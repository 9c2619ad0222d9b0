"""Every rule proves something worth knowing with a trained network."""

import numpy as np
import pytest

from safehold_offline.model.certificates import rule_of
from safehold_runtime.graph import Op
from support.systems import DRIFTING, LEAKY, NEAR_THE_RIM, PAST_THE_RIM, search, system_of


def simulated_share(advance, start, steps):
    x, rng = np.full(40_000, float(start)), np.random.default_rng(1)
    alive = np.ones(len(x), bool)
    for _ in range(steps):
        x = np.where(alive, advance(x, rng), x)
        alive &= abs(x) <= 2
    return alive.mean()


def leaky(x, rng):
    return 0.5 * x + rng.normal(0, 0.45, len(x))


def well(x, rng):
    return x + 0.4 * x * (x**2 - 1) + rng.uniform(-0.15, 0.15, len(x))


def drifting(x, rng):
    return x + 0.2 + rng.uniform(-0.3, 0.3, len(x))


@pytest.mark.parametrize(
    ("rule", "text", "run"),
    [
        ("linear-lower", LEAKY, (leaky, 0, 20)),
        ("exponential-lower", LEAKY, (leaky, 0, 20)),
        ("infinite-lower", NEAR_THE_RIM, (well, 0.8, 100)),
        ("k-step-lower", NEAR_THE_RIM, (well, 0.8, 100)),
        ("discounted-upper", PAST_THE_RIM, (well, 1.05, 100)),
        ("k-step-upper", PAST_THE_RIM, (well, 1.05, 100)),
        ("linear-upper", DRIFTING, (drifting, 1, 200)),
        ("exponential-upper", DRIFTING, (drifting, 1, 200)),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_drift_rule(tmp_path, rule, text, run):
    findings = search(system_of(tmp_path, text), rule=rule)
    (certificate,) = (finding.certificate for finding in findings.best)
    assert rule_of(certificate) == rule
    assert Op.RELU in {node.op for node in certificate.logarithm.graph.nodes}
    bounds, share = findings.bounds, simulated_share(*run)
    assert bounds.lower - 0.005 <= share <= bounds.upper + 0.005
    assert bounds.lower > 0.5 if rule.endswith("lower") else bounds.upper < 0.9


@pytest.mark.parametrize("rule", ["invariant", "k-step-invariant"])
def test_an_invariant_rule(tmp_path, rule):
    text = (
        "format = 1\nstate = {x = [-1, 1], v = [-1, 1]}\n"
        "initial = {x = [-0.3, 0.3], v = [-0.3, 0.3]}\ndisturbance.d.range = [-0.02, 0.02]\n"
        "next = {x = '0.8 * x + 0.3 * v', v = '0.8 * v - 0.3 * sin(x) + d'}"
    )
    findings = search(system_of(tmp_path, text), rule=rule, shape="relu")
    (certificate,) = (finding.certificate for finding in findings.best)
    assert (rule_of(certificate), findings.bounds.lower) == (rule, 1)
    assert Op.RELU in {node.op for node in certificate.barrier.graph.nodes}
