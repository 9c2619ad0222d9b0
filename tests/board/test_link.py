import math
import struct

import numpy as np
import pytest
from cobs import cobs
from hypothesis import given
from hypothesis import strategies as st
from spacepackets.ccsds.spacepacket import PacketType, SequenceFlags, SpacePacketHeader

from safehold_runtime import link
from safehold_runtime.bundle import MAX_LOOPS, MAX_SIGNALS, MAX_WHEELS
from support.plans import tick


def field_values(code):
    if code == "32s":
        return st.binary(min_size=32, max_size=32)
    if code == "*B":
        return st.binary(max_size=300)
    if code[0] == "*":
        return st.lists(field_values(code[1]), max_size=8).map(tuple)
    if code == "f":
        return st.floats(width=32, allow_nan=False)
    return st.integers(0, 256 ** struct.calcsize(f">{code}") - 1)


messages = st.one_of(
    st.builds(kind, **{name: field_values(code) for name, code in fields.items()})
    for kind, fields in link.FIELDS.items()
)
packets = st.builds(link.Packet, st.integers(0, link.SEQUENCES - 1), messages)


def bitwise_crc(data):
    crc = 0xFFFF
    for bit in "".join(f"{byte:08b}" for byte in data):
        crc = (crc << 1 & 0xFFFF) ^ (0x1021 if crc >> 15 != int(bit) else 0)
    return crc


@given(st.lists(st.tuples(st.binary(max_size=20), packets), max_size=5), st.integers(1, 50))
def test_packets_survive_noise_between_them_and_partial_reads(sent, piece):
    stream = b"".join(noise + link.frame(packet) for noise, packet in sent)
    deframer = link.Deframer()
    pieces = (stream[at : at + piece] for at in range(0, len(stream), piece))
    assert [p for one in pieces for p in deframer.feed(one)] == [packet for _, packet in sent]


@given(packets)
def test_another_decoder_reads_our_headers(packet):
    data = cobs.decode(link.frame(packet).strip(b"\0"))
    header = SpacePacketHeader.unpack(data)
    assert link.MESSAGES[header.apid] is type(packet.message)
    assert (header.packet_type == PacketType.TC) == isinstance(packet.message, link.Request)
    assert (header.seq_count, header.packet_len) == (packet.sequence, len(data))
    assert header.seq_flags == SequenceFlags.UNSEGMENTED
    assert bitwise_crc(b"123456789") == 0x29B1
    assert bitwise_crc(data[:-2]) == int.from_bytes(data[-2:])


def test_a_changed_bit_or_a_lost_byte_drops_the_packet():
    data = link.encode_packet(link.Packet(7, tick(1, (0.5, -2))))
    for at in range(len(data)):
        assert link.decode_packet(data[:at] + data[at + 1 :]) is None
        for bit in range(8):
            altered = data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :]
            assert link.decode_packet(altered) is None


@pytest.mark.parametrize("count", [0, 1, 3, 0xFFFF])
def test_a_list_that_does_not_fill_its_packet_is_dropped(count):
    data = link.encode_packet(link.Packet(0, link.Chunk(0, b"ab")))
    data = data[:10] + count.to_bytes(2) + b"ab"
    assert link.decode_packet(data + bitwise_crc(data).to_bytes(2)) is None


def test_nan_has_one_form():
    forms = (math.nan, -math.nan, np.uint32(0x7FC00001).view(np.float32).item())
    (data,) = {link.encode_packet(link.Packet(0, tick(0, (nan,)))) for nan in forms}
    assert bytes.fromhex("7fc00000") in data


def test_the_largest_mission_fits_a_frame_and_endless_noise_is_dropped():
    wheels = (1.1,) * MAX_WHEELS
    states = (float(np.float32(1.1)),) * (MAX_LOOPS + 1) * MAX_SIGNALS
    largest = link.Tick(1, 1, 1, states, wheels, wheels, b"\1" * MAX_WHEELS)
    deframer = link.Deframer()
    for _ in range(100):
        assert deframer.feed(b"\1" * 10_000) == []
    (packet,) = deframer.feed(link.frame(link.Packet(0, largest)))
    assert packet.message.states == states
