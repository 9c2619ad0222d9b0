"""Builds the two libFuzzer programs, and gives them their first inputs."""

import struct
from dataclasses import replace

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from safehold_offline.signing import sign_payload
from safehold_runtime import link
from safehold_runtime.bundle import encode_plan
from support.firmware import PROGRAMS, core_objects, link_for_host
from support.plans import make_plan, tick
from support.random_monitors import random_monitoring
from support.random_plans import random_plan, short_windows
from support.random_shields import KINDS, random_shielded

TARGETS = ("loader", "link")


def as_if_signed(plan):
    """With the hash and the key that tests/board/c/no_crypto.c takes for right."""
    bundle = bytearray(sign_payload(encode_plan(plan), plan.counter, Ed25519PrivateKey.generate()))
    bundle[-148:-116] = bundle[-100:-68] = bytes(32)
    bundle[-64:] = bytes(64)
    return bytes(bundle)


def as_sections(payload):
    (count,) = struct.unpack_from("<I", payload, 12)
    table = struct.iter_unpack("<III", payload[16 : 16 + 12 * count])
    return b"S" + b"".join(struct.pack("<BH", k, n) + payload[at : at + n] for k, at, n in table)


def as_packets(requests):
    packets = (link.encode_packet(link.Packet(0, request)) for request in requests)
    return b"P" + b"".join(
        struct.pack("<BBH", data[1], sequence, len(data) - 8) + data[6:-2]
        for sequence, data in enumerate(packets)
    )


def loader_inputs():
    plans = [make_plan(1, 0), short_windows(make_plan(1, 2), 8)]
    plans += (random_plan(np.random.default_rng(n), 1, 0, n) for n in (0, 1, 2, 4, 8, 15))
    for plan in (random_shielded(np.random.default_rng(1), kind) for kind in KINDS):
        plans.append(replace(plan, wheels=tuple(replace(x, model=None) for x in plan.wheels)))
    plans += (random_monitoring(np.random.default_rng(n), "alone", wheels=0) for n in (0, 1))
    plans.append(random_monitoring(np.random.default_rng(2), "loops", wheels=1))
    full = as_if_signed(plans[0])
    hashed = full[:-154] + b"\x90" + full[-153:-116] + b"\1\0\x20\0" + full[-100:]
    return (
        [hashed]
        + [as_if_signed(plan) for plan in plans[:3]]
        + [as_sections(encode_plan(p)) for p in plans]
    )


def link_inputs():
    bundle, named = as_if_signed(make_plan(1, 0)), link.NO_SHA256
    staging = [link.Begin(len(bundle), named), link.Chunk(0, bundle[:1024])]
    staging += link.Chunk(1024, bundle[1024:]), link.Activate(named)
    talks = [
        [link.Hello(), tick(0)],
        [tick(n, (n / 8, 0), 100 + 10 * n, 6) for n in range(9)],
        [link.Begin(32, named), link.Chunk(0, bytes(16)), link.Revert(), link.Confirm(named)],
        [*staging, link.Confirm(named), link.Tick(0, 0, 0, (0.0, 0.0))],
        [*staging, link.Revert()],
    ]
    framed = [b"".join(link.frame(link.Packet(*one)) for one in enumerate(talk)) for talk in talks]
    return [x + bytes(n) for x in framed + list(map(as_packets, talks)) for n in range(4)]


def prepare(target, folder):
    """The command that fuzzes `target`, leaving its corpus and any finding in `folder`."""
    corpus = folder / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, data in enumerate(loader_inputs() if target == "loader" else link_inputs()):
        (corpus / f"first-{number}").write_bytes(data)
    seed = ",".join(map(str, as_if_signed(short_windows(make_plan(), 8))))
    (folder / "seed.h").write_text(f"static const _Alignas(4) uint8_t seed[] = {{{seed}}};\n")
    parts = *core_objects("crypto_sodium"), PROGRAMS / "no_crypto.c", PROGRAMS / f"fuzz_{target}.c"
    link_for_host(folder / target, "-fsanitize=fuzzer", f"-I{folder}", *parts)
    options = ["-seed=1", "-max_len=8192", "-timeout=60", "-print_final_stats=1"]
    return [folder / target, *options, f"-artifact_prefix={folder}/", corpus]
