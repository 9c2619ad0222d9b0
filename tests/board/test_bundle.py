import struct
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from safehold_offline.model.builder import Builder, over_reals
from safehold_offline.signing import generate_keys, read_private_key, sign_payload
from safehold_runtime import flight, link
from safehold_runtime.bundle import (
    BundleRefused,
    Refusal,
    decode_plan,
    encode_plan,
    load_bundle,
    open_image,
    read_public_key,
)
from safehold_runtime.circuit import Circuit, Latch
from safehold_runtime.errors import InputError
from safehold_runtime.graph import ELEMENTWISE, Graph, Node, Op, evaluate
from safehold_runtime.signals import Ranges, Signal
from support.plans import affine, changed, make_modes, make_plan, refusal_of, tick, within
from support.random_plans import short_window

IMGTOOL = Path(sys.executable).with_name("imgtool")


@pytest.mark.parametrize(("loops", "wheels"), [(1, 0), (1, 1), (3, 2)])
def test_a_plan_comes_back_whole(loops, wheels):
    plan = make_plan(loops, wheels)
    payload = encode_plan(plan)
    decoded = decode_plan(payload)
    assert repr(decoded) == repr(plan)
    assert encode_plan(decoded) == payload


def test_wheels_that_share_a_model_store_it_once():
    plan = make_plan(1, 4)
    other = short_window(plan.wheels[1], 9).model
    plan = changed(changed(plan, "wheels.1.model", other), "wheels.3.model", other)
    payload = encode_plan(plan)
    assert [payload.count(one.model.settings.tobytes()) for one in plan.wheels] == [1] * 4
    assert repr(decode_plan(payload)) == repr(plan)


def test_every_operation_comes_back():
    builder = Builder(2)
    x = builder.apply(Op.ABS, builder.dense(builder.input, [[1, 2]], 0.5, exact=False), exact=False)
    parts = [
        builder.apply(op, *(x, 0.75, 2)[:count], exact=False)
        for op, (count, _) in ELEMENTWISE.items()
    ]
    graph = builder.finish(builder.dense(builder.join(parts), [range(len(parts))], exact=False))
    assert {node.op for node in graph.nodes} == set(Op)
    plan = decode_plan(encode_plan(changed(make_plan(), "loops.0.network.graph", graph)))
    points = np.random.default_rng(0).normal(size=(50, 2))
    assert np.array_equal(evaluate(plan.loops[0].network.graph, points), evaluate(graph, points))


def test_sections_are_aligned():
    payload = encode_plan(make_plan())
    (count,) = struct.unpack_from("<I", payload, 12)
    table = struct.iter_unpack("<III", payload[16 : 16 + 12 * count])
    assert {offset % 4 for _, offset, _ in table} == {0}


def starting(latch, reset):
    circuit = make_modes(["wheel0"]).circuit
    return changed(circuit, f"latches.{latch}.reset", reset)


WIDE = Graph((Node(Op.INPUT, 2), Node(Op.GATHER, 70_000, (0,), np.zeros(70_000, np.int32))))


@pytest.mark.parametrize(
    ("path", "value", "reason"),
    [
        ("period_us", 0, Refusal.BAD_VALUE),
        ("counter", 2**32, Refusal.BAD_VALUE),
        ("name", "a\0b", Refusal.BAD_VALUE),
        ("loops", (), Refusal.BAD_VALUE),
        ("loops", make_plan(17).loops, Refusal.TOO_LARGE),
        ("loops", make_plan().loops * 2, Refusal.BAD_VALUE),
        ("evidence_sha256", b"short", Refusal.BAD_SECTION),
        ("loops.0.states", (Signal("x"),) * 2, Refusal.BAD_VALUE),
        ("loops.0.sensor_range", within(1), Refusal.BAD_SECTION),
        ("loops.0.sensor_range", within(1, np.inf), Refusal.BAD_VALUE),
        ("loops.0.guard.box", within(1, -1), Refusal.BAD_VALUE),
        ("loops.0.network.limits", Ranges(*np.float32([[np.nan], [1]])), Refusal.BAD_VALUE),
        ("loops.0.guard.levels.quiet", np.inf, Refusal.BAD_VALUE),
        ("loops.0.network.graph", affine([1, 2, 3]), Refusal.BAD_GRAPH),
        ("loops.0.network.graph", over_reals(affine([1, 2])), Refusal.BAD_GRAPH),
        ("loops.0.fallback.graph", affine(np.eye(2)), Refusal.BAD_GRAPH),
        ("loops.0.guard.outer", affine(np.eye(2)), Refusal.BAD_GRAPH),
        ("loops.0.guard.inner", affine([1]), Refusal.BAD_GRAPH),
        ("loops.0.guard.inner", WIDE, Refusal.TOO_LARGE),
        ("loops.0.guard.successor", affine([1] * 4), Refusal.BAD_GRAPH),
        ("actuators.graph", affine([1]), Refusal.BAD_GRAPH),
        ("actuators.default", np.float32([np.nan]), Refusal.BAD_VALUE),
        ("wheels.0.debounce", 0, Refusal.BAD_VALUE),
        ("wheels.0.speed_limit_rad_s", -1, Refusal.BAD_VALUE),
        ("modes", make_modes([]), Refusal.BAD_CIRCUIT),
        ("modes.circuit", starting(0, True), Refusal.BAD_CIRCUIT),
        ("modes.circuit", starting(2, None), Refusal.BAD_CIRCUIT),
        ("modes.fallback", 3, Refusal.BAD_CIRCUIT),
        ("modes.mode", (0, 3), Refusal.BAD_CIRCUIT),
        ("modes.mode", (0,), Refusal.BAD_CIRCUIT),
        ("modes.command_names", ("go",), Refusal.BAD_CIRCUIT),
        ("modes.property_names", (), Refusal.BAD_SECTION),
        ("invariant", Circuit(2, outputs=(1,)), Refusal.BAD_CIRCUIT),
        ("invariant", Circuit(3), Refusal.BAD_CIRCUIT),
        ("invariant", Circuit(3, (Latch(0),), outputs=(1,)), Refusal.BAD_CIRCUIT),
        ("invariant", Circuit(3, outputs=(2,)), Refusal.BAD_CIRCUIT),
    ],
)
def test_a_plan_that_cannot_fly_is_refused(path, value, reason):
    plan = changed(make_plan(), path, value)
    assert refusal_of(lambda: decode_plan(encode_plan(plan))) is reason


def test_a_changed_weight_fails_its_known_answers():
    payload = encode_plan(make_plan())
    weights = np.float32([-4, 0, 0]).tobytes()
    assert payload.count(weights) == 1
    altered = payload.replace(weights, np.float32([-4.001, 0, 0]).tobytes())
    assert refusal_of(decode_plan, altered) is Refusal.WRONG_ANSWER


def test_another_format_is_named():
    payload = encode_plan(make_plan())
    assert refusal_of(decode_plan, payload[:4] + b"\2" + payload[5:]) is Refusal.UNKNOWN_FORMAT


def test_a_damaged_payload_is_refused_or_flies():
    payload = encode_plan(make_plan())
    rng = np.random.default_rng(0)
    flown = 0
    for _ in range(3000):
        words = np.frombuffer(payload, "<u4").copy()
        at = rng.integers(len(words))
        words[at] = rng.choice([0, 1, 3, 2**31, 2**32 - 1, int(words[at]) ^ 1 << rng.integers(32)])
        with suppress(BundleRefused):
            state = flight.start(decode_plan(words.tobytes()))
            for period in range(3):
                link.frame(link.Packet(0, flight.step(state, tick(period))))
            flown += 1
    assert 0 < flown < 3000


def test_signing_is_repeatable_and_imgtool_agrees(signed, key_files, tmp_path):
    bundle = signed(make_plan())
    assert bundle == signed(make_plan())
    (tmp_path / "bundle.bin").write_bytes(bundle)
    command = [IMGTOOL, "verify", "--key", key_files[1], tmp_path / "bundle.bin"]
    assert "correctly validated" in subprocess.check_output(command, text=True)
    assert load_bundle(bundle, read_public_key(key_files[1]), 5).counter == 5


def test_any_changed_cut_or_added_byte_is_refused_even_with_no_key(signed):
    bundle = signed(make_plan())
    assert open_image(bundle, None) == encode_plan(make_plan())
    for at in range(len(bundle)):
        for bit in range(8) if at < 32 or at > len(bundle) - 200 else (at % 8,):
            altered = bundle[:at] + bytes([bundle[at] ^ 1 << bit]) + bundle[at + 1 :]
            refusal_of(open_image, altered, None)
        refusal_of(open_image, bundle[:at], None)
        refusal_of(open_image, bundle[:at] + bundle[at + 1 :], None)
    assert refusal_of(open_image, bundle + b"\xff", None) is Refusal.WRONG_LENGTH


def test_each_refusal_of_an_image_has_its_own_reason(signed, key, tmp_path):
    plan = make_plan()
    bundle, payload = signed(plan), encode_plan(plan)
    (tmp_path / "payload.bin").write_bytes(payload)
    options = "--version 0 --header-size 32 --pad-header --slot-size 0x100000 --security-counter 5"
    command = [IMGTOOL, "sign", *options.split(), "payload.bin", "unsigned.bin"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    cases = {
        Refusal.TOO_LARGE: bundle + bytes(4 << 20),
        Refusal.NOT_AN_IMAGE: payload,
        Refusal.WRONG_LENGTH: bundle[:-1],
        Refusal.UNSIGNED: (tmp_path / "unsigned.bin").read_bytes(),
        Refusal.ALTERED: bundle.replace(b"motor", b"rotor"),
        Refusal.UNTRUSTED_KEY: sign_payload(payload, 5, Ed25519PrivateKey.generate()),
        Refusal.BAD_SIGNATURE: bundle[:-64] + bytes(64),
        Refusal.COUNTER_MISMATCH: sign_payload(payload, 6, key),
        Refusal.ROLLBACK: signed(replace(plan, counter=4)),
    }
    for reason, data in cases.items():
        assert refusal_of(load_bundle, data, key.public_key(), 5) is reason


@pytest.mark.parametrize("present", ["a.b.pem", "a.b.pub.pem"])
def test_keys_are_never_overwritten(tmp_path, present):
    (tmp_path / present).write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        generate_keys(tmp_path / "a.b")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {present: "mine"}


def test_keys_are_private_and_not_mistaken_for_each_other(key_files):
    private, public = key_files
    assert private.stat().st_mode & 0o777 == 0o600
    with pytest.raises(InputError, match="not a public key"):
        read_public_key(private)
    with pytest.raises(InputError, match="not a private key"):
        read_private_key(public)
