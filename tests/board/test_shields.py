"""Sparse graphs against plain arithmetic, and shields on the C core against the Python runtime."""

from dataclasses import replace

import numpy as np
import pytest

from safehold_runtime import flight
from safehold_runtime.bundle import BundleRefused, decode_plan, encode_plan
from safehold_runtime.events import Driver, Event, EventKind, Finding, Restart
from safehold_runtime.image import ENVELOPE_BYTES
from safehold_runtime.needs import needs_of
from safehold_runtime.refusal import Refusal
from safehold_runtime.sparse import SparseOp
from support.firmware import CORTEX, DECODE, HOST, harness, needs_clang
from support.plans import refusal_of
from support.random_plans import random_ticks, wild_numbers
from support.random_shields import KINDS, random_shielded, random_sparse


def one_at_a_time(graph, inputs):
    values = [*graph.constants, *inputs]
    for op, pairs, minus in graph.nodes:
        a, b, *rest = (values[at] for pair in (*pairs, *minus) for at in pair)
        total = np.float32(0)
        for number, (x, y) in enumerate((*pairs, *minus)):
            product = values[x] * values[y]
            total = total + product if number < len(pairs) else total - product
        results = {
            SparseOp.SUM: total,
            SparseOp.DIV: a / b,
            SparseOp.SQRT: np.sqrt(a),
            SparseOp.MIN: min(b, a),
            SparseOp.MAX: max(b, a),
            SparseOp.CLIP: min(max(a, -b), b),
            SparseOp.CHOOSE: rest and rest[0 if a <= b else 1],
        }
        values.append(results[op])
    return np.float32(values) if np.isfinite(values).all() else np.full(len(values), np.nan, "f4")


def test_batched_nodes_give_the_bits_of_one_at_a_time():
    rng, finite = np.random.default_rng(0), 0
    for _ in range(60):
        graph, rows = (
            random_sparse(rng, 4, 30, risk=rng.random() / 2),
            wild_numbers(rng, (5, 4), 0.05),
        )
        with np.errstate(all="ignore"):
            expected = np.array([one_at_a_time(graph, row) for row in rows])
        assert graph.evaluate(rows).tobytes() == expected.tobytes()
        assert graph.evaluate(rows[0]).tobytes() == expected[0].tobytes()
        finite += np.isfinite(expected[:, 0]).sum()
    assert 100 < finite < 280


@pytest.mark.parametrize(
    ("rig", "plans"),
    [pytest.param("host", 60, marks=HOST.marks), pytest.param("cortex-m4", 18, marks=CORTEX.marks)],
    indirect=["rig"],
)
def test_random_shields(rig, plans, signed):
    rng, ground, reports = np.random.default_rng(2), rig.ground(), []
    for number in range(plans):
        plan = random_shielded(rng, KINDS[number % 4 % 3])
        ground.upload(signed(plan))
        ground.lift()
        twin = flight.start(decode_plan(encode_plan(plan)), Restart.ACTIVATED)
        for sample in random_ticks(rng, plan, 50):
            sample = replace(sample, wheel_frictions=()) if rng.random() < 0.1 else sample
            reports.append(flight.step(twin, sample))
            assert repr(ground.tick(sample)) == repr(reports[-1])
    events = [Event.from_word(word) for report in reports for word in report.events]
    assert {report.driver for report in reports if not report.inner} == set(Driver)
    assert any(one.kind is EventKind.ALARM and one.causes & Finding.SENSOR_STUCK for one in events)


@needs_clang
def test_damaged_shields_are_refused_alike():
    rng, reasons = np.random.default_rng(0), set()
    plans = [random_shielded(rng, kind) for kind in KINDS]
    plans = [replace(x, wheels=tuple(replace(w, model=None) for w in x.wheels)) for x in plans]
    payloads = list(map(encode_plan, plans))
    with harness() as ask:
        for number in range(1500):
            words = np.frombuffer(payloads[number % 3], "<u4").copy()
            at = rng.integers(len(words) // 2, len(words)) if number % 11 else words[5] // 4 + 3
            near = (int(words[at]) + rng.integers(-4, 5)) % 2**32
            words[at] = rng.choice([0, 2**32 - 1, near, int(words[at]) ^ 1 << rng.integers(32)])
            try:
                decode_plan(words.tobytes())
                reason = 0
            except BundleRefused as refusal:
                reason = refusal.reason
            assert ask(DECODE, data=words.tobytes())[0] == reason, (number, at)
            reasons.add(reason)
    assert {0, Refusal.BAD_GRAPH, Refusal.WRONG_ANSWER, Refusal.BAD_VALUE} <= reasons


@pytest.mark.parametrize("rig", [HOST], indirect=True)
@pytest.mark.parametrize("kind", KINDS)
def test_a_shield_needs_the_memory_that_is_stated(rig, signed, kind):
    plan = random_shielded(np.random.default_rng(5), kind)
    needs = needs_of(plan, len(bundle := signed(plan)) - ENVELOPE_BYTES)
    for state, scratch in ((1, 0), (0, 1)):
        rig.set_memory(needs.state_bytes - state, needs.scratch_bytes - scratch)
        assert refusal_of(rig.ground().upload, bundle) is Refusal.DOES_NOT_FIT
    rig.set_memory(needs.state_bytes, needs.scratch_bytes)
    rig.ground().upload(bundle)
    assert rig.ground().hello().loaded
