"""The C core against the Python runtime, bit for bit."""

import hashlib
import itertools
import re
import struct
from dataclasses import replace

import numpy as np
import pytest
from cobs import cobs

from safehold_offline.model.builder import Builder, call, graph_of
from safehold_runtime import flight, friction, link
from safehold_runtime.authentication import TAG_BYTES
from safehold_runtime.bundle import (
    MAX_LOOPS,
    MAX_SIGNALS,
    MAX_WHEELS,
    BundleRefused,
    Refusal,
    decode_plan,
    encode_plan,
)
from safehold_runtime.c_definitions import CORE
from safehold_runtime.circuit import Circuit
from safehold_runtime.events import ALARMS, EventKind, Finding, Restart, WheelStatus
from safehold_runtime.graph import ELEMENTWISE, Graph, Node, Op, evaluate
from safehold_runtime.kept import NOTHING_KEPT
from safehold_runtime.packed import DENSE_AGAIN, read_graph, write_graph
from safehold_runtime.placement import starts_of, values_needed
from safehold_runtime.plan import Actuators, Bars, Controller, Guard, Loop
from safehold_runtime.sections import Reader, Writer, written
from support.firmware import (
    CORTEX,
    DECODE,
    ESTIMATE,
    EVALUATE,
    HOST,
    PythonRig,
    harness,
    needs_clang,
    open_rig,
)
from support.graphs import random_graph
from support.plans import affine, changed, make_plan, refusal_of, tick, within
from support.random_plans import (
    random_plan,
    random_ticks,
    short_windows,
    signals,
    sized_graph,
    wild_numbers,
)
from support.wheels import example_model, plain_wheel


@pytest.fixture(scope="module")
def ask():
    with harness() as asker:
        yield asker


def assert_same_outputs(ask, graph, rows):
    out = Writer()
    write_graph(out, graph)
    out.floats(rows)
    assert ask(EVALUATE, graph.inputs, data=out.finish()) == evaluate(graph, rows).tobytes()


@needs_clang
def test_random_graphs(ask):
    rng = np.random.default_rng(0)
    for _ in range(400):
        graph = random_graph(rng, int(rng.integers(1, 6)), exact=False)
        assert_same_outputs(ask, graph, wild_numbers(rng, (40, graph.inputs), 0.2))


def convolution(rng):
    builder = Builder(12)
    first = builder.dense(builder.input[:3], rng.normal(size=(2, 3)), exact=False)
    node = replace(builder.nodes[first.node], shared=True)
    rest = (builder.input[n : n + 3] for n in range(1, 10))
    x = builder.join([first, *(builder.add(replace(node, operands=(x.node,))) for x in rest)])
    return builder.finish(builder.apply(Op.ERF, x, exact=False))


@needs_clang
def test_graphs_that_use_their_room_again_or_share_weights(ask):
    rng, saved = np.random.default_rng(0), 0
    for number in range(200):
        plain = random_graph(rng, 4, exact=False, nodes=20, last=3) if number else convolution(rng)
        graph = replace(plain, compact=True)
        assert_same_outputs(ask, graph, wild_numbers(rng, (20, graph.inputs), 0.05))
        data = written(write_graph, graph)
        assert written(write_graph, read_graph(Reader(data), "", graph.inputs, None)) == data
        saved += values_needed(graph) < graph.offsets[-1] / 2
    assert saved > 150
    shared = convolution(rng)
    apart = Graph(tuple(replace(node, shared=False) for node in shared.nodes))
    assert len(written(write_graph, apart)) - len(written(write_graph, shared)) >= 9 * 8 * 4 - 16


@needs_clang
def test_both_refuse_a_value_that_lies_on_one_still_to_be_read(ask):
    rng = np.random.default_rng(0)
    stages = sized_graph(rng, 1, 12), convolution(rng)
    graph = replace(graph_of(lambda x: call(stages[1], call(stages[0], x))[0], 1), compact=True)
    payload = encode_plan(changed(make_plan(1, 0), "actuators.graph", graph))
    table = np.column_stack(
        ([x.width for x in graph.nodes], [len(x.operands) for x in graph.nodes], starts_of(graph))
    )
    first, reasons = (
        payload.index(
            table[0].astype("<u4").tobytes()
            + np.uint32(graph.nodes[1].op).tobytes()
            + table[1].astype("<u4").tobytes()
        )
        // 4
        - 1,
        set(),
    )
    for _ in range(300):
        words = np.frombuffer(payload, "<u4").copy()
        node, column = rng.integers(len(table)), rng.choice([0, 3, 3, 3])
        words[first + 4 * node + column] = rng.choice([rng.integers(60), DENSE_AGAIN, 2**32 - 1])
        try:
            decode_plan(words.tobytes())
            reason = 0
        except BundleRefused as refusal:
            reason = refusal.reason
        assert ask(DECODE, data=words.tobytes())[0] == reason
        reasons.add(reason)
    assert reasons >= {0, Refusal.BAD_GRAPH}


@needs_clang
def test_dense_layers_of_every_small_shape(ask):
    """The C core has a kernel for each narrow input, and takes wide rows in groups."""
    rng = np.random.default_rng(0)
    for inputs, outputs in itertools.product(range(1, 13), range(1, 10)):
        graph = affine(rng.normal(size=(outputs, inputs)), rng.normal(size=outputs), Op.RELU)
        assert_same_outputs(ask, graph, wild_numbers(rng, (60, inputs), 0.1))


@needs_clang
@pytest.mark.parametrize("op", ELEMENTWISE)
def test_each_operation_over_the_whole_range(ask, op):
    rng, count = np.random.default_rng(op), ELEMENTWISE[op][0]
    picks = [Node(Op.GATHER, 1, (0,), np.int32([index])) for index in range(count)]
    graph = Graph((Node(Op.INPUT, count), *picks, Node(op, 1, tuple(range(1, count + 1)))))
    wide = np.float32(rng.normal(size=(20_000, count)) * 10 ** rng.uniform(0, 3.7, (20_000, 1)))
    assert_same_outputs(ask, graph, np.vstack((wild_numbers(rng, (20_000, count), 0.8), wide)))


@needs_clang
@pytest.mark.parametrize("seed", range(24))
def test_friction_estimates(ask, seed):
    rng = np.random.default_rng(seed)
    pulses = [
        (at + late, size * sign)
        for at, size in zip(rng.integers(2000, size=25), rng.uniform(0, 2, 25), strict=True)
        for late, sign in ((0, 1), (rng.integers(1, 200), -1))
    ]
    series = np.float32(plain_wheel(pulses, seed=seed)).T[:2000] * np.float32(
        [1, 1e-3, 1, 1e18][seed % 4]
    )
    if seed % 3 == 0:
        series[rng.integers(2000) :] *= -1
        series[rng.integers(2000) :][:150] = np.nan
    series = np.where(rng.random(series.shape) < 0.02, wild_numbers(rng, series.shape, 0.5), series)
    scaled = {1: {"dead_band_rad_s": 0.01}, 3: {"speed_glitch_rad_s": 1e15}}.get(seed % 4, {})
    model = example_model(span_samples=rng.choice([2, 6, 32]), **scaled)
    state = friction.Estimator()
    with np.errstate(all="ignore"):
        for speed, torque in series:
            friction.push(model.named, state, speed, torque)
        expected = friction.finish(model.named, state)
    got = ask(ESTIMATE, data=model.settings.tobytes() + series.tobytes())
    assert struct.unpack_from("<4I", got) == expected[:4]
    assert repr(np.frombuffer(got[16:], np.float32).tolist()) == repr(
        np.hstack(expected[4:]).tolist()
    )


@pytest.mark.parametrize(
    ("rig", "plans"),
    [pytest.param("host", 48, marks=HOST.marks), pytest.param("cortex-m4", 24, marks=CORTEX.marks)],
    indirect=["rig"],
)
def test_random_missions(rig, plans, signed):
    rng, ground, reports = np.random.default_rng(1), rig.ground(), []
    kept = NOTHING_KEPT
    for number in range(plans):
        plan = random_plan(rng, features=number % 16)
        ground.upload(signed(plan))
        if number % 3 == 0:
            ground.lift()
            kept = NOTHING_KEPT
        twin = flight.start(decode_plan(encode_plan(plan)), Restart.ACTIVATED, kept)
        for sample in random_ticks(rng, plan, 90):
            reports.append(flight.step(twin, sample))
            assert repr(ground.tick(sample)) == repr(reports[-1])
            kept = twin.kept
            assert rig.stored_bars() == kept.encode()
    # The comparison is worth only as much as it reaches.
    found = np.bitwise_or.reduce([report.findings for report in reports])
    assert ~Finding(int(found)) == Finding.DEADLINE_MISSED | ALARMS
    assert {word >> 24 for report in reports for word in report.events} == {*EventKind} - {
        EventKind.ALARM
    }
    verdicts = {WheelStatus.from_byte(byte) for report in reports for byte in report.wheels}
    assert {verdict.anomaly for verdict in verdicts} == set(range(5))


@needs_clang
def test_damaged_payloads_are_refused_alike(ask):
    rng, reasons = np.random.default_rng(0), set()
    barred = make_plan(1, 2, bars=Bars(Circuit(3, outputs=(2, 5)), ((1,), ())))
    payloads = [encode_plan(barred), encode_plan(random_plan(rng, 1, 0, features=15))]
    for number in range(1500):
        words = np.frombuffer(payloads[number % 2], "<u4").copy()
        at = rng.integers(len(words)) if number % 10 != 1 else words[5] // 4 + 3  # the flags
        near = (int(words[at]) + rng.integers(-2, 3)) % 2**32
        words[at] = rng.choice(
            [0, 1, 2**31, 2**32 - 1, near, int(words[at]) ^ 1 << rng.integers(32)]
        )
        try:
            decode_plan(words.tobytes())
            reason = 0
        except BundleRefused as refusal:
            reason = refusal.reason
        assert ask(DECODE, data=words.tobytes())[0] == reason, (number, at)
        reasons.add(reason)
    assert len(reasons) >= 9


@needs_clang
@pytest.mark.parametrize("owner", [1, 2, 2**32 - 2])
def test_a_wheel_may_share_only_an_earlier_wheels_model(ask, owner):
    payload = encode_plan(changed(make_plan(1, 2), "wheels.1.debounce", 777))
    assert ask(DECODE, data=payload) == b"\0"
    forged = payload.replace(struct.pack("<2I", 777, 0), struct.pack("<2I", 777, owner))
    assert ask(DECODE, data=forged)[0] == refusal_of(decode_plan, forged) == Refusal.BAD_VALUE


@pytest.mark.parametrize("rig", [HOST], indirect=True)
def test_any_bytes_on_the_line_get_the_same_replies(rig, signed):
    """Requests in any order, and frames that are wrong in all but their CRC."""
    rng, twin = np.random.default_rng(0), PythonRig(rig.key)
    bundles = [signed(make_plan(1, n % 2, counter=5 + n // 2, name="x" * 4 * n)) for n in range(4)]
    kinds, sequence = set(), link.SEQUENCES - 500
    for period in range(2000):
        status = twin.board.status()
        bundle = next((one for one in bundles if len(one) == status.staged_size), bundles[0])
        other, at = bundles[rng.integers(4)], status.staged_received
        named = (status.staged_sha256, status.bundle_sha256)[rng.random() < 0.3]
        requests = {
            link.Chunk(at, bundle[at : at + 16 * int(rng.integers(1, 170))]): 8,
            link.Begin(len(other), hashlib.sha256(other).digest()): 0.5,
            link.Activate(named): 2,
            link.Confirm(named): 0.5,
            link.Revert(): 0.3,
            link.Hello(): 2,
            link.Inquire(): 1,
            link.Lift(): 0.2,
            link.Rehearse(named, *rng.integers(2, size=2).tolist()): 0.2,
            tick(period): 4,
            link.NoBundle(): 0.2,
        }
        weights = np.array(list(requests.values()))
        request = list(requests)[rng.choice(len(requests), p=weights / weights.sum())]
        sequence = (sequence + int(rng.choice([1, 1, 1, 1, 2, 0, -1]))) % link.SEQUENCES
        packet = bytearray(link.encode_packet(link.Packet(sequence, request))[:-2])
        if rng.random() < 0.1:
            packet[rng.choice([0, 1, 4, 5, rng.integers(4, len(packet))])] ^= 1 << rng.integers(8)
        data = cobs.encode(packet + link._crc(packet).to_bytes(2)) + b"\0"
        data = b"\0" * (period % 2) + data
        expected = twin.receive(data)
        assert rig.receive(data) == expected, period
        kinds |= {type(packet.message) for packet in link.Deframer().feed(expected)}
    assert len(kinds) == 6 and twin.board.status().minimum_counter == 6
    assert rig.flash[:] == twin.flash


@needs_clang
def test_the_largest_request_and_reply_fit(signed, key_files, tmp_path):
    def full(outputs, inputs):
        return affine(np.full((outputs, inputs), 1.1))

    most, plan = MAX_SIGNALS, short_windows(make_plan(MAX_LOOPS, MAX_WHEELS), 3)
    ranges, names = within(*[1e6] * most), signals(most)
    controller, level = Controller(full(most, most), ranges), full(1, most)
    guard = Guard(ranges, level, level, plan.loops[0].guard.levels, full(1, 3 * most))
    loops = [
        Loop(one.name, names, names, ranges, controller, controller, guard) for one in plan.loops
    ]
    mixer = full(most, MAX_LOOPS * most + MAX_WHEELS)
    actuators = Actuators(names, mixer, np.full(most, 1.1, np.float32))
    plan = replace(plan, loops=tuple(loops), actuators=actuators, setpoint=names)
    twin, value = flight.start(plan, Restart.ACTIVATED), (float(np.float32(1.1)),)
    states, wheels = value * most * (MAX_LOOPS + 1), value * MAX_WHEELS
    with open_rig("host", key_files[1], tmp_path, slot_bytes=1 << 19) as rig:
        rig.set_memory(1 << 16, 1 << 14)
        ground = rig.ground()
        ground.upload(signed(plan))
        for now in (0, plan.period_us, 2 * plan.period_us):
            sample = link.Tick(now, 0, now, states, wheels, wheels, b"\1" * MAX_WHEELS)
            report = ground.tick(sample)
            assert report == flight.step(twin, sample)
    assert len(report.events) == MAX_WHEELS
    fullest = replace(report, events=(2**32 - 1,) * (MAX_WHEELS + len(EventKind) - 1))
    room = int(re.search(r"SH_REPORT_ROOM (\d+)", (CORE / "link.h").read_text())[1])
    assert len(link.encode_packet(link.Packet(0, fullest))) + TAG_BYTES <= room
