"""`certificates.json`. Release 774e5a0 wrote the one in `format_1/`, which is never made again."""

import base64
import json
import zlib
from pathlib import Path

import pytest

from safehold_offline.check.stochastic.barrier import certified_bounds, check_certificate
from safehold_offline.model.verdict import Damaged
from safehold_offline.read.certificates import decode_certificates, encode_certificates
from safehold_offline.read.sources import Source
from safehold_offline.read.system_claim import read_system

FOLDER = Path(__file__).parent / "format_1"
SYSTEM = read_system(Source.at(FOLDER / "system.toml"))
OLD = (FOLDER / "certificates.json").read_bytes()
NEW = encode_certificates(decode_certificates(OLD, 2))
# What the release's checker made of its table, its drift and its pinned table.
RELEASED = [
    (0.6875844100962865, 0.9999227164696669, 0.9997263647496017),
    (0.6044980455884483, 1, 1),
    (0, 1, 0.9966785552190099),
]


@pytest.mark.parametrize("stored", [OLD, NEW], ids=["as it was", "written again"])
def test_format_1_gives_the_bounds_that_it_gave(stored):
    for certificate, released in zip(decode_certificates(stored, 2), RELEASED, strict=True):
        bounds = check_certificate(SYSTEM, certificate)
        # The release rounded the tail of normal noise up by 3e-11 a step.
        found = bounds.lower, bounds.upper, bounds.least_upper
        assert found == pytest.approx(released, rel=0, abs=2e-10)


def test_format_2_states_the_choices():
    file = json.loads(NEW)
    table, drift, _ = file["certificates"]
    assert (file["format"], table["deviations"], len(table["bins"])) == (2, 6, 6)
    assert drift["start_cuts"][0] == 2 * 4096 - 1
    assert encode_certificates(decode_certificates(NEW, 2)) == NEW


def array(rows, data):
    return [rows, base64.urlsafe_b64encode(zlib.compress(data)).decode()]


@pytest.mark.parametrize(
    ("stored", "position", "change"),
    [
        (OLD, 0, {"rungs": array(144, bytes([20, 0] * 144))}),
        (OLD, 1, {"rungs": array(768, bytes([255, 0] * 768))}),
        (OLD, 1, {"rungs": [768, "not compressed"]}),
        (OLD, 1, {"rungs": None}),
        (OLD, 1, {"kind": ["drift"]}),
        (OLD, 2, {"certificate": 1}),
        (NEW, 0, {"rungs": array(144, bytes(288))}),
        (NEW, 0, {"partitions": array(144, bytes(144))}),
        (NEW, 0, {"partitions": array(144, bytes([2, 0] * 288))}),  # a worst case has one cell
        (NEW, 0, {"bins": [3, 2]}),
        (NEW, 0, {"deviations": 6.5}),
        (NEW, 1, {"deviations": 600}),
        (NEW, 1, {"start_cuts": array(2, bytes([0, 255]))}),
        (NEW, 1, {"start_cuts": array(3, bytes([255, 0, 255]))}),
        (NEW, 1, {"start_cuts": array(1, b"")}),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else str(value)[:20],
)
def test_a_broken_choice_is_rejected(stored, position, change):
    file = json.loads(stored)
    file["certificates"] = [file["certificates"][position] | change]
    with pytest.raises(Damaged):
        certified_bounds(SYSTEM, json.dumps(file).encode())


@pytest.mark.parametrize(
    "stored",
    [b"", b"\xff", b"[" * 10**5, b"[]", NEW.replace(b'"format": 2', b'"format": 3')],
    ids=lambda stored: str(stored[:16]),
)
def test_what_is_no_such_file_is_rejected(stored):
    with pytest.raises(Damaged, match="format 1 or 2"):
        decode_certificates(stored, 2)
