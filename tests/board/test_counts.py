"""Senders that count for each APID, as CCSDS has it, and senders that keep one count."""

import hashlib
from collections import Counter

import pytest

from safehold_runtime import link
from safehold_runtime.events import Event, Restart
from support.firmware import HOST, PYTHON
from support.plans import make_plan, tick

pytestmark = pytest.mark.parametrize("rig", [PYTHON, HOST], indirect=True)


def send(rig, sequence, request):
    replies = link.Deframer().feed(
        rig.receive(link.frame(link.Packet(sequence % link.SEQUENCES, request)))
    )
    assert all(one.sequence == sequence % link.SEQUENCES for one in replies)
    return replies[0].message if replies else None


def standard_sender(rig, first):
    counts = Counter()

    def ask(request):
        sequence = first + counts[type(request)]
        counts[type(request)] += 1
        reply = send(rig, sequence, request)
        assert send(rig, sequence, request) == reply
        return reply

    return ask


@pytest.mark.parametrize("firsts", [(0, 0), (1, 1), (16380, 0)])
def test_a_standard_sender_updates_in_flight_and_so_does_the_next(rig, signed, firsts):
    rig.ground().upload(signed(make_plan(counter=4)))
    rig.power_cycle()
    for counter, first in enumerate(firsts, 5):
        ask, bundle = standard_sender(rig, first), signed(make_plan(counter=counter))
        sha256 = hashlib.sha256(bundle).digest()
        ask(link.Hello())
        ask(link.Begin(len(bundle), sha256))
        for period, at in enumerate(range(0, len(bundle), 512)):
            assert ask(link.Chunk(at, bundle[at : at + 512])).size == min(at + 512, len(bundle))
            assert ask(tick(period)).step == period
        ask(link.Activate(sha256))
        ask(link.Confirm(sha256))
        assert ask(link.Hello()).minimum_counter == counter
    assert rig.ground().tick(tick(0)).step == 0


def test_a_repeat_gets_its_own_reply_after_another_kind_of_request(rig, signed):
    rig.ground().upload(signed(make_plan()))
    rig.power_cycle()
    report = send(rig, 7, tick(0))
    assert send(rig, 7, link.Begin(64, bytes(32))) == link.Received(0)
    assert send(rig, 6, link.Chunk(0, bytes(16))) == link.Received(16)
    assert send(rig, 7, tick(1)) == report and send(rig, 5, link.Chunk(16, bytes(16))) is None
    assert send(rig, 6, link.Chunk(16, bytes(16))) == link.Received(32)


@pytest.mark.parametrize("turn", [8192, 16000, link.SEQUENCES])
def test_one_count_may_come_round_between_two_rare_requests(rig, signed, turn):
    rig.ground().upload(signed(make_plan()))
    send(rig, 100, link.Lift())
    for period, ahead in enumerate((turn // 3, 2 * turn // 3, turn - 1)):
        assert send(rig, 100 + ahead, tick(period)).step == period
    send(rig, 100 + turn, link.Lift())
    assert send(rig, 101 + turn, tick(3)).step == 0


def test_a_reply_has_a_leading_zero_if_its_request_has(rig):
    frame = link.frame(link.Packet(0, link.Inquire()))
    bare = rig.receive(frame[1:])
    assert bare.count(0) == 1 and rig.receive(frame + frame[1:]) == b"\0" + bare + bare


def test_a_tick_is_not_stepped_twice_whatever_comes_between(rig, signed):
    rig.ground().upload(signed(make_plan()))
    rig.power_cycle()
    report = send(rig, 5000, tick(0))
    for sequence, request in (
        (12000, link.Begin(64, bytes(32))),
        (0, link.Hello()),
        (0, link.Revert()),
    ):
        send(rig, sequence, request)
        assert send(rig, 5000, tick(0)) == report


def test_a_late_lift_is_ignored_and_a_rehearsal_that_has_ended_begins_again(rig, signed):
    status = rig.ground().upload(signed(make_plan()))
    rig.power_cycle()
    send(rig, 11, tick(0))
    assert send(rig, 10, link.Lift()) is None
    for _ in range(2):
        send(rig, 0, link.Rehearse(status.bundle_sha256, 0, 0))
        assert send(rig, 0, link.Hello()).restart_cause == Restart.REVERTED
    send(rig, 0, link.Rehearse(status.bundle_sha256, 0, 0))
    assert Event.from_word(send(rig, 12, tick(1)).events[0]).value == Restart.ACTIVATED
