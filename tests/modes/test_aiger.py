import random
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from safehold_offline.model.aiger import to_aiger
from safehold_offline.read.aiger import parse_aiger, read_aiger
from safehold_offline.read.sources import Source
from safehold_runtime.circuit import Circuit, Latch
from safehold_runtime.errors import InputError
from support.circuits import random_property

TEXT = b"aag 5 1 2 1 2 1 1\n2\n4 10 1\n6 8 6\n4\n10\n3\n8 4 2\n10 9 6\n"
BINARY = b"aig 5 1 2 1 2 1 1\n10 1\n8 6\n4\n10\n3\n\x04\x02\x01\x03"
NAMES = b"i0 start button\nl1 busy\nb0 jam\nc0 calm\nc\nanything \xff\n"
CIRCUIT = Circuit(1, (Latch(10, True), Latch(8, None)), ((4, 2), (9, 6)), (4,), (10,), (3,))


def parse(data):
    return parse_aiger(data, Path("file"))


def design(data):
    return read_aiger(Source("file", None, {"file": data}))


@pytest.mark.parametrize(
    "data",
    [
        TEXT,
        BINARY,
        TEXT + NAMES,
        BINARY + NAMES,
        TEXT.rstrip(),
        b"\xef\xbb\xbf" + (TEXT + NAMES).replace(b"\n", b" \r\n\r\n"),
        # Sparse numbers, and gates out of order.
        b"aag 50 1 2 1 2 1 1\n100\n4 10 1\n6 80 6\n4\n10\n101\n10 81 6\n80 4 100\n",
    ],
)
def test_every_spelling_gives_the_same_circuit(data):
    assert parse(data) == CIRCUIT


def test_symbols_name_signals_and_properties():
    read = design(BINARY + NAMES)
    assert [field.name for field in read.legend.inputs] == ["start button"]
    assert [field.name for field in read.legend.state] == ["l0", "busy"]
    assert [(one.name, one.bad) for one in read.properties] == [("jam", 10)]


def test_a_symbol_that_is_not_utf8_keeps_its_bytes():
    read = design(BINARY + b"i0 wait_\xb5s\n")
    assert [field.name for field in read.legend.inputs] == [r"wait_\xb5s"]


def test_outputs_are_the_properties_where_there_are_no_others():
    assert [one.bad for one in design(b"aag 1 1 0 2 0\n2\n2\n3\n").properties] == [2, 3]


LIVE = b"aag 3 1 1 1 1 1 0 2 1\n2\n4 2\n2\n6\n2\n1\n2\n5\n4\n3\n6 4 2\nj1 served\nf0 fair\n"


def test_liveness_is_passed_over_and_named():
    read = design(LIVE)
    assert read.circuit == Circuit(1, (Latch(2),), ((4, 2),), bad=(6,))
    assert read.liveness == ("j0", "served")
    binary = b"aig 3 1 1 1 1 1 0 2 1\n2\n2\n6\n2\n1\n2\n5\n4\n3\n\x02\x02"
    assert design(binary).circuit == read.circuit
    for length in range(len(binary)):
        with pytest.raises(InputError):
            design(binary[:length])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"aag 1 1 0 1 0 0 0 1\n2\n2\n1\n2\n", "only liveness"),
        (b"aag 1 1 0 0 0 1 0 1\n2\n2\n99999999999999\n2\n", "cut short"),
        (b"aag 1 1 0 0 0 1 0 1\n2\n2\n1\n8\n", "beyond"),
    ],
)
def test_liveness_that_is_alone_or_damaged_is_refused(data, cause):
    with pytest.raises(InputError, match=cause):
        design(data)


def test_what_is_written_is_read_back():
    for seed in range(100):
        circuit = random_property(seed).circuit
        assert parse(to_aiger(circuit)) == circuit
        ordered = replace(circuit, gates=tuple((max(pair), min(pair)) for pair in circuit.gates))
        assert parse(to_aiger(circuit, binary=True)) == ordered
    assert to_aiger(CIRCUIT, binary=True, symbols=["b0 jam"]) == BINARY + b"b0 jam\n"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b"\x1f\x8b\x08", "uncompressed"),
        (b"aag 1 1\n", "5 to 9"),
        (b"aig 1000000001 1 0 1 1000000000\n2\n", "limit"),
        (b"aig 1000000000 1000000000 0 1 0\n2\n", "limit"),
        (b"aig 100001 1 0 1 100000\n2\n", "cut short"),
        (b"aag 1 1 0 0 0 0 0 1 0\n2\n1\n2\n", "liveness"),
        (b"aag 1 1 0 0 0 1 0 0 1\n2\n2\n2\n", "liveness"),
        (b"aag 2 0 0 1 2\n2\n2 4 1\n4 2 1\n", "cyclic"),
        (b"aag 1 0 0 1 1\n2\n2 2 1\n", "cyclic"),
        (b"aag 2 1 0 1 0\n2\n4\n", "never defines"),
        (b"aag 2 2 0 1 0\n2\n2\n2\n", "already defined"),
        (b"aag 1 1 0 1 0\n3\n2\n", "odd"),
        (b"aag 1 1 0 1 0\n2\n9\n", "line 3"),
        (b"aag 1 1 0 1 0\n2\n-2\n", "whole number"),
        (b"aag 2 1 1 1 0\n2\n4 2 2\n4\n", "resets latch"),
        (b"aag 9 1 0 1 0\n12\n1", "may be cut"),
        (b"aag 2 1 0 1 0\n2\n2\n4 2 2\n", "after its gates"),
        (b"aig 2 1 0 1 1\n4\n\x00\x01", "damaged"),
        (b"aig 2 1 0 1 1\n4\n\x01\x09", "damaged"),
        (b"aig 2 1 0 1 1\n4\n" + b"\xff" * 99, "damaged"),
    ],
)
def test_refusals_name_the_cause(data, cause):
    with pytest.raises(InputError, match=cause):
        parse(data)


@pytest.mark.parametrize("whole", [TEXT.rstrip(), BINARY])
def test_a_cut_file_is_refused(whole):
    for length in range(len(whole)):
        with pytest.raises(InputError):
            parse(whole[:length])


def test_damage_gives_a_refusal_or_a_circuit_and_never_a_crash():
    chance, read = random.Random(0), 0
    for _ in range(3000):
        data = bytearray(chance.choice([TEXT, BINARY]) + NAMES)
        for _ in range(chance.randint(1, 3)):
            data[chance.randrange(len(data))] = chance.choice(b"0123456789 \n\x00\x80c")
        with suppress(InputError):
            design(bytes(data))
            read += 1
    assert 0 < read < 3000
