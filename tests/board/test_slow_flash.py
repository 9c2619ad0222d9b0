"""The STM32F405's driver and the core's store, on a model of that chip's flash controller."""

import hashlib
from contextlib import suppress
from dataclasses import replace
from itertools import count, product

import pytest

from safehold_runtime import link
from safehold_runtime.events import Driver, Restart
from safehold_runtime.refusal import BundleRefused, Refusal
from safehold_sim.boards.cortex.stm32f405 import store_with
from support.barring import barring_plan
from support.firmware import EVERY, MODELLED, PowerCut
from support.plans import refusal_of, tick

pytestmark = pytest.mark.parametrize("rig", [MODELLED], indirect=True)

PERIOD_MS = 100
NO_FAULT = 2**32 - 1, 0, True
SLOTS = 32 << 10, 480 << 10
BAR, LIFT = 1, 2  # the default logic's commands


def sha(bundle):
    return hashlib.sha256(bundle).digest()


@pytest.fixture(scope="module")
def bundle(signed):
    plan = replace(barring_plan("default"), period_us=1000 * PERIOD_MS, max_age_us=0)
    return lambda counter, kib=0: signed(replace(plan, counter=counter, claims=("x" * 1020,) * kib))


def programmed(rig, bundle, counter):
    rig.flash[:] = store_with(bundle, counter)
    rig.power_cycle()


class Flight:
    """Ticks keep to the board's own clock, which the flash's work moves on."""

    def __init__(self, rig):
        self.rig, self.ground, self.periods = rig, rig.ground(), count()
        self.start_ms, self.missed = rig.now_ms, 0

    def step(self, command=0):
        period = next(self.periods)
        late_ms = self.rig.now_ms - self.start_ms - period * PERIOD_MS
        self.missed += late_ms > 0
        self.rig.wait(max(0, -late_ms))
        now = 1000 * PERIOD_MS * period
        return self.ground.tick(tick(period, command=command, now_us=now, taken_us=now))

    def until_spared(self):
        for _ in range(2000):
            self.step()
            if self.ground.hello().has_spare:
                return self
        raise AssertionError("no spare is made")

    def update(self, bundle):
        while not self.ground.stage(bundle, most_chunks=2):
            assert self.step().driver == Driver.NETWORK
        for request in (self.ground.activate, self.ground.confirm):
            self.step()
            request(sha(bundle))
        assert [self.step() for _ in range(3)][-1].driver == Driver.NETWORK


def test_updates_in_flight_miss_no_period_until_the_slot_is_full(rig, bundle):
    programmed(rig, bundle(5, 80), 5)
    flight = Flight(rig).until_spared()
    for counter in (6, 7, 8):
        flight.update(bundle(counter, 80))
        flight.until_spared()
    last = bundle(9, 80)
    assert refusal_of(flight.ground.stage, last) is Refusal.NOT_ERASED
    assert flight.step().driver == Driver.NETWORK
    assert (flight.missed, rig.erases, flight.ground.hello().minimum_counter) == (0, 0, 8)
    rig.wait(3000)
    assert flight.ground.upload(last).counter == 9 and rig.erases == 4


def test_power_on_makes_room_once_and_a_staged_bundle_stays(rig, bundle):
    old, new = bundle(5, 150), bundle(6, 150)
    programmed(rig, old, 5)
    flight = Flight(rig).until_spared()
    flight.ground.stage(new)
    rig.power_cycle()
    assert rig.erases == 0 and rig.ground().activate(sha(new)).counter == 6
    rig.ground().confirm(sha(new))
    for _ in range(2):
        Flight(rig).until_spared()
        rig.power_cycle()
        assert rig.erases == 3
    Flight(rig).until_spared().update(bundle(7, 150))


def test_an_upload_that_a_restart_broke_begins_again_elsewhere(rig, bundle):
    programmed(rig, bundle(5), 5)
    rig.ground().stage(new := bundle(6, 9), most_chunks=11)
    rig.power_cycle()
    assert Flight(rig).until_spared().ground.hello().staged_size == 0
    assert rig.ground().upload(new).counter == 6 and rig.erases == 0


def worn_in(rig, old):
    """Both slots are full, and the record's sectors nearly, so an update erases each size."""
    programmed(rig, old, 5)
    rig.flash[SLOTS[1] : SLOTS[1] + (384 << 10)] = bytes(384 << 10)
    rig.flash[SLOTS[0] + (8 << 10) : SLOTS[0] + (384 << 10)] = bytes(376 << 10)
    for start in (0, 16 << 10):
        rig.flash[start : start + 30 * 336] = rig.flash[start : start + 336] * 30


def life(rig, new):
    rig.power_cycle()
    rig.ground().upload(new)
    rig.power_cycle()
    flight = Flight(rig)
    for _ in range(len(new) // 256 + 2):
        flight.step()
    return flight.ground.hello().has_spare


def each_operation(rig, old, new):
    worn_in(rig, old)
    before, first, erases = bytes(rig.flash), rig.operations, rig.erases
    assert life(rig, new) and rig.erases - erases == 2 + 3 + 4
    for operation in range(rig.operations - first):
        yield before, operation


def test_a_power_cut_at_or_inside_every_erase_and_write_boots_a_whole_bundle(rig, bundle):
    old, new, counters = bundle(5), bundle(6), []
    for before, operation in each_operation(rig, old, new):
        for share in (0, 1, 4, 128, 129, 255, 256):
            rig.flash[:] = before
            rig.fault(rig.operations + operation, share, True)
            with pytest.raises(PowerCut):
                life(rig, new)
            rig.fault(rig.operations + share % 3, 131, True)  # and again, as the start mends it
            with suppress(PowerCut):
                rig.power_cycle()
            rig.fault(*NO_FAULT)
            rig.power_cycle()
            status = rig.ground().hello()
            assert (status.bundle_sha256, status.minimum_counter) in ((sha(old), 5), (sha(new), 6))
            assert status.restart_cause == Restart.POWER_ON and not rig.ground().inquire().bars
            counters.append(status.counter)
            assert share != 129 or life(rig, new)
    assert counters == sorted(counters) and set(counters) == {5, 6}


def test_an_erase_or_a_write_that_fails_can_be_tried_again(rig, bundle):
    old, new, reasons = bundle(5), bundle(6), set()
    for (before, operation), share in product(each_operation(rig, old, new), (3, 128)):
        rig.flash[:] = before
        rig.fault(rig.operations + operation, share, False)
        try:
            life(rig, new)
        except BundleRefused as refusal:
            reasons.add(refusal.reason)
        assert life(rig, new) and rig.ground().hello().bundle_sha256 == sha(new)
    assert reasons == {Refusal.NOT_STORED}


def test_a_torn_erase_brings_back_no_earlier_record(rig, bundle):
    programmed(rig, bundle(5), 5)
    for counter in range(6, 12):
        rig.ground().upload(bundle(counter))
    before = bytes(rig.flash)
    for start in (0, 16 << 10):
        rig.flash[:] = before
        rig.flash[start + 4 * 336 : start + (16 << 10)] = b"\xff" * ((16 << 10) - 4 * 336)
        rig.power_cycle()
        assert rig.ground().hello().minimum_counter == 11


def test_the_last_entries_are_kept_for_a_bar_and_only_a_disarmed_board_erases(rig, bundle):
    programmed(rig, bundle(5), 5)
    flight = Flight(rig).until_spared()
    for _ in range(60):
        assert flight.step(BAR).driver == Driver.FALLBACK
        assert flight.ground.inquire().stored
        assert all(flight.step(command).armed for command in (LIFT, 0, 0))
    assert (flight.missed, rig.erases, flight.ground.inquire().bars) == (0, 0, 1)
    full = bytes(rig.flash)
    flight.ground.lift()
    assert rig.erases == 2 and not flight.ground.inquire().bars
    rig.flash[:] = full
    rig.power_cycle()
    assert rig.ground().inquire().bars == 1


def with_entries(rig, bundle, entries):
    """In flight, with this many of the 48 used. A start would make room, but its erase fails."""
    programmed(rig, bundle, 5)
    for start in (0, 16 << 10):
        rig.flash[start : start + entries * 336] = rig.flash[start : start + 336] * entries
    rig.fault(rig.operations, 3, False)
    rig.power_cycle()
    return Flight(rig).until_spared()


@pytest.mark.parametrize(("logic", "torn"), [("for good", False), ("default", True)])
def test_a_bar_is_stored_in_the_last_entries_with_no_name_or_after_a_failure(
    rig, signed, logic, torn
):
    plan = replace(barring_plan(logic), period_us=1000 * PERIOD_MS)
    flight = with_entries(rig, signed(plan), 38)
    rig.fault(rig.operations if torn else NO_FAULT[0], 64, False)
    flight.step(BAR)
    rig.power_cycle()
    assert rig.ground().inquire().bars == 1


def test_a_trial_can_be_reverted_in_flight_whatever_the_record_holds(rig, bundle):
    flight = with_entries(rig, old := bundle(5), 35)
    flight.ground.stage(new := bundle(6))
    flight.ground.activate(sha(new))
    assert flight.step(BAR).armed
    assert flight.ground.revert().bundle_sha256 == sha(old)


def test_a_sector_that_will_not_erase_is_not_tried_in_every_period(rig, bundle):
    flight = with_entries(rig, bundle(5), 40)
    rig.fault(EVERY, 0, False)
    for _ in range(20):
        assert not flight.ground.tick(link.Tick(0, 0)).armed
    assert rig.erases == 0


def test_a_damaged_bundle_gives_way_to_its_spare_and_a_damaged_spare_to_another(rig, bundle):
    programmed(rig, own := bundle(5, 9), 5)
    flight = Flight(rig).until_spared()
    rig.flash[SLOTS[1] + 5000] ^= 1
    for _ in range(5):
        flight.step()
    assert not flight.ground.hello().has_spare
    assert flight.until_spared().missed == 0
    rig.flash[SLOTS[0] + 100] ^= 1
    rig.power_cycle()
    status = rig.ground().hello()
    assert (status.bundle_sha256, status.restart_cause) == (sha(own), Restart.BUNDLE_DAMAGED)
    Flight(rig).until_spared()


def test_a_lost_record_leaves_the_highest_counter_of_any_bundle(rig, bundle):
    programmed(rig, bundle(5), 5)
    for counter in (6, 7, 8):
        rig.ground().upload(bundle(counter))
    rig.flash[: 32 << 10] = bytes(range(256)) * 128
    rig.power_cycle()
    status = rig.ground().hello()
    assert (status.minimum_counter, status.restart_cause) == (8, Restart.STORE_DAMAGED)
