import hashlib
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from safehold_offline.signing import sign_payload
from safehold_runtime import link
from safehold_runtime.bundle import BundleRefused, Refusal, encode_plan
from safehold_runtime.events import Driver, Event, EventKind, Restart
from safehold_runtime.flash import SECTOR_BYTES
from safehold_runtime.graph import Graph, Node, Op
from safehold_runtime.ground import LinkError
from safehold_runtime.needs import needs_of
from safehold_sim.boards.cortex.debugger import symbols
from support.firmware import CORTEX, HOST, PYTHON, PowerCut
from support.plans import changed, make_plan, refusal_of, tick
from support.random_plans import random_plan

every_board = pytest.mark.parametrize("rig", [PYTHON, HOST, CORTEX], indirect=True)
faulty_flash = pytest.mark.parametrize("rig", [PYTHON, HOST], indirect=True)


def sha(bundle):
    return hashlib.sha256(bundle).digest()


@pytest.fixture(scope="module")
def old(signed):
    return signed(make_plan(counter=5))


@pytest.fixture(scope="module")
def new(signed):
    bundle = signed(make_plan(counter=6, claims=("x" * 1000,) * 4))
    assert len(bundle) > 2 * SECTOR_BYTES
    return bundle


def flying(rig, bundle):
    """The network drives and there is a spare. The next period is 3."""
    ground = rig.ground()
    ground.upload(bundle)
    assert [ground.tick(tick(period)) for period in range(3)][-1].driver == Driver.NETWORK
    assert ground.hello().has_spare
    return ground


@every_board
def test_control_goes_on_while_a_bundle_is_staged(rig, old, new):
    ground, periods = flying(rig, old), count(3)
    while not ground.stage(new, most_chunks=2):
        assert ground.tick(tick(next(periods))).driver == Driver.NETWORK
    status = ground.hello()
    assert (status.bundle_sha256, status.staged_sha256, status.has_spare) == (sha(old), sha(new), 0)
    status = ground.activate(sha(new))
    assert (status.on_trial, status.armed, status.counter, status.minimum_counter) == (1, 0, 6, 5)
    report = ground.tick(tick(next(periods)))
    assert Event.from_word(report.events[0]) == Event(EventKind.STARTED, Restart.ACTIVATED)
    status = ground.confirm(sha(new))
    assert (status.on_trial, status.armed, status.steps, status.minimum_counter) == (0, 1, 1, 6)
    assert refusal_of(ground.upload, old) is Refusal.ROLLBACK


@every_board
def test_staging_goes_on_after_a_restart_from_the_last_whole_sector(rig, old, new):
    flying(rig, old).stage(new, most_chunks=11)
    assert rig.ground().hello().staged_received == 11 * link.MAX_CHUNK_BYTES
    rig.power_cycle()
    ground = rig.ground()
    assert ground.hello().staged_received == SECTOR_BYTES
    assert ground.stage(new, most_chunks=-(-(len(new) - SECTOR_BYTES) // link.MAX_CHUNK_BYTES))
    assert ground.activate(sha(new)).counter == 6


@every_board
def test_a_trial_ends_with_a_revert_or_a_restart(rig, old, new):
    ground = flying(rig, old)
    ground.stage(new)
    ground.activate(sha(new))
    rig.power_cycle()
    ground = rig.ground()
    assert ground.hello().bundle_sha256 == sha(old)
    ground.activate(sha(new))
    status = ground.revert()
    assert (status.bundle_sha256, status.minimum_counter) == (sha(old), 5)
    assert (status.restart_cause, status.staged_size) == (Restart.REVERTED, 0)


@every_board
def test_steps_out_of_order_are_refused(rig, old, new):
    ground = flying(rig, old)
    assert refusal_of(ground.activate, sha(new)) is Refusal.NOT_STAGED
    ground.stage(new, most_chunks=1)
    assert refusal_of(ground.activate, sha(new)) is Refusal.NOT_STAGED
    for chunk in (link.Chunk(0, new[:16]), link.Chunk(512, new[512:515]), link.Chunk(512, b"")):
        assert refusal_of(ground._update, chunk) is Refusal.WRONG_LENGTH
    ground.stage(new)
    assert refusal_of(ground.confirm, sha(new)) is Refusal.NOT_RUNNING
    assert ground.tick(tick(3)).driver == Driver.NETWORK
    assert ground.activate(sha(old)).steps == 0
    ground.activate(sha(new))
    assert refusal_of(ground.stage, old) is Refusal.ON_TRIAL
    rig.flip_stored(rig.slot_start(0) + 100, 0)
    assert refusal_of(ground.confirm, sha(new)) is Refusal.ALTERED
    assert ground.revert().bundle_sha256 == sha(old)


@every_board
def test_each_bad_bundle_has_its_reason_and_the_running_one_goes_on(
    rig, old, signed, key, tmp_path
):
    payload = encode_plan(make_plan())
    (tmp_path / "payload.bin").write_bytes(payload)
    options = "--version 0 --header-size 32 --pad-header --slot-size 0x100000 --security-counter 5"
    command = [Path(sys.executable).with_name("imgtool"), "sign", *options.split()]
    subprocess.run([*command, "payload.bin", "unsigned.bin"], cwd=tmp_path, check=True)
    weights = np.float32([-4, 0, 0]).tobytes()
    cases = {
        Refusal.UNSIGNED: (tmp_path / "unsigned.bin").read_bytes(),
        Refusal.ALTERED: old.replace(b"motor", b"rotor"),
        Refusal.ROLLBACK: signed(make_plan(counter=4)),
        Refusal.TOO_LARGE: bytes(rig.slot_bytes + 1),
        Refusal.NOT_AN_IMAGE: payload,
        Refusal.WRONG_LENGTH: old[:-1],
        Refusal.UNTRUSTED_KEY: sign_payload(payload, 5, Ed25519PrivateKey.generate()),
        Refusal.BAD_SIGNATURE: old[:-64] + bytes(64),
        Refusal.COUNTER_MISMATCH: sign_payload(payload, 6, key),
        Refusal.WRONG_ANSWER: sign_payload(payload.replace(weights, weights[::-1]), 5, key),
    }
    ground = flying(rig, old)
    for period, (reason, bundle) in enumerate(cases.items(), 3):
        assert refusal_of(ground.upload, bundle) is reason
        report = ground.tick(tick(period))
        assert (report.step, report.driver) == (period, Driver.NETWORK)
    rig.power_cycle()
    assert rig.ground().hello().bundle_sha256 == sha(old)


@pytest.mark.parametrize("rig", [HOST, CORTEX], indirect=True)
def test_a_bundle_that_needs_too_much_memory_is_refused(rig, old, signed):
    wide, first = (
        Node(Op.GATHER, n, (at,), np.zeros(n, np.int32)) for at, n in enumerate((2100, 1))
    )
    plan = changed(make_plan(), "loops.0.guard.inner", Graph((Node(Op.INPUT, 2), wide, first)))
    ground = flying(rig, old)
    for large in (plan, make_plan(1, 7)):
        assert not needs_of(large, len(encode_plan(large))).fits_cortex_m4
        assert refusal_of(ground.upload, signed(large)) is Refusal.DOES_NOT_FIT
    assert ground.tick(tick(3)).driver == Driver.NETWORK


@pytest.mark.parametrize("rig", [HOST], indirect=True)
@pytest.mark.parametrize("seed", range(3))
def test_the_memory_that_is_reported_is_just_enough(rig, signed, seed):
    plan = random_plan(np.random.default_rng(seed), wheels=seed, features=(0, 15, 6)[seed])
    need = needs_of(plan, len(encode_plan(plan)))
    assert need.bundle_bytes == len(signed(plan))
    for state, scratch in ((1, 0), (0, 1)):
        rig.set_memory(need.state_bytes - state, need.scratch_bytes - scratch)
        assert refusal_of(rig.ground().upload, signed(plan)) is Refusal.DOES_NOT_FIT
    rig.set_memory(need.state_bytes, need.scratch_bytes)
    assert rig.ground().upload(signed(plan)).loaded


def update(rig, new):
    """Up to the last write, which is that of the new spare."""
    ground = rig.ground()
    ground.upload(new)
    for period in range(3):
        ground.tick(tick(period))
    assert ground.hello().has_spare


def faults_in_an_update(rig, new, shares):
    """Yields the operation and the share of it to go wrong, with the board as it was at first."""
    before, first = bytes(rig.flash), rig.operations
    update(rig, new)
    operations = rig.operations - first
    assert operations > 40
    for operation in range(operations):
        for share in shares:
            rig.flash[:] = before
            rig.power_cycle()
            yield rig.operations + operation, share


def assert_old_or_new(rig, old, new):
    status = rig.ground().hello()
    assert (status.bundle_sha256, status.minimum_counter) in ((sha(old), 5), (sha(new), 6))
    assert status.restart_cause == Restart.POWER_ON
    return status.counter


@faulty_flash
def test_a_power_cut_at_or_inside_every_write_leaves_the_old_or_the_new(rig, old, new):
    flying(rig, old)
    counters = []
    for operation, share in faults_in_an_update(rig, new, (0, 1, 4, 128, 255, 256)):
        rig.fault(operation, share, True)
        with pytest.raises(PowerCut):
            update(rig, new)
        # The start mends the record, and the power may go again while it does.
        rig.fault(rig.operations + share % 2, 3, True)
        with suppress(PowerCut):
            rig.power_cycle()
        rig.fault(2**32 - 1, 0, True)
        rig.power_cycle()
        counters.append(assert_old_or_new(rig, old, new))
        if share == 128:
            update(rig, new)
    assert counters == sorted(counters) and set(counters) == {5, 6}


@faulty_flash
def test_a_power_cut_in_the_very_first_update_leaves_a_usable_board(rig, new):
    for operation, share in faults_in_an_update(rig, new, (128,)):
        rig.fault(operation, share, True)
        with pytest.raises(PowerCut):
            update(rig, new)
        rig.power_cycle()
        assert rig.ground().hello().restart_cause == Restart.POWER_ON
        update(rig, new)


@faulty_flash
def test_a_write_that_fails_is_reported_and_can_be_tried_again(rig, old, new):
    flying(rig, old)
    reasons = set()
    for operation, share in faults_in_an_update(rig, new, (128,)):
        rig.fault(operation, share, False)
        try:
            rig.ground().upload(new)
        except BundleRefused as refusal:
            reasons.add(refusal.reason)
            assert rig.ground().hello().minimum_counter == 5
            rig.ground().upload(new)
        ground = rig.ground()
        assert [ground.tick(tick(period)).armed for period in range(6)] == [1] * 6
        assert ground.hello().has_spare
        rig.power_cycle()
        assert assert_old_or_new(rig, old, new) == 6
    assert reasons == {Refusal.NOT_STORED}


@pytest.mark.parametrize("rig", [CORTEX], indirect=True)
def test_the_cortex_survives_being_switched_off_inside_each_kind_of_write(rig, old, new):
    flying(rig, old)
    before, counters = rig.flash[: rig.slot_start(2)], set()
    # A record's middle is written twice at each save: by the erase, and by the write.
    cuts = [(copy + 64, n) for copy in (0, SECTOR_BYTES) for n in (1, 2, 9, 10)]
    cuts += [(rig.slot_start(slot) + SECTOR_BYTES + 64, n) for slot in (0, 1) for n in (1, 2)]
    for offset, passes in cuts:
        rig.flash[: len(before)] = before
        rig.power_cycle()
        with rig.board.debugger.halted() as probe:
            watched = f"2,{symbols(rig.board.firmware)['flash'] + offset:x},4"
            assert probe.ask(f"Z{watched}") == "OK"
        with ThreadPoolExecutor() as pool:
            updating = pool.submit(update, rig, new)
            assert "watch" in probe.wait()
            for _ in range(passes - 1):
                for command in (f"z{watched}", "s", f"Z{watched}"):
                    probe.ask(command)
                assert "watch" in probe.ask("c")
            rig.board.kill()
            assert isinstance(updating.exception(), LinkError)
        rig.power_cycle()
        counters.add(assert_old_or_new(rig, old, new))
    assert counters == {5, 6}


@every_board
def test_damage_found_at_a_start_is_mended_or_reported(rig, old, signed):
    flying(rig, old)
    rig.flip_stored(8, 2)
    rig.flip_stored(rig.home() + 50, 0)
    rig.power_cycle()
    status = rig.ground().hello()
    assert (status.bundle_sha256, status.minimum_counter) == (sha(old), 5)
    assert status.restart_cause == Restart.BUNDLE_DAMAGED

    for copy in (0, SECTOR_BYTES):
        rig.flip_stored(copy + 8, 2)
    rig.power_cycle()
    ground = rig.ground()
    status = ground.hello()
    assert (status.loaded, status.restart_cause) == (0, Restart.STORE_DAMAGED)
    assert refusal_of(ground.upload, signed(replace(make_plan(), counter=4))) is Refusal.ROLLBACK

    ground.upload(old)
    rig.flip_stored(rig.home() + 50, 0)
    rig.flip_stored(rig.slot_start(1 - rig.flash[12]) + 60, 0)
    rig.power_cycle()
    status = rig.ground().hello()
    assert (status.loaded, status.minimum_counter) == (0, 5)
    assert status.restart_cause == Restart.BUNDLE_DAMAGED


@faulty_flash
def test_a_stored_bundle_is_checked_against_the_key_at_every_start(rig, old):
    flying(rig, old)
    rig.key = Ed25519PrivateKey.generate().public_key()
    if hasattr(rig, "set_memory"):
        rig.set_memory(10_000, 10_000)
    rig.power_cycle()
    assert not rig.ground().hello().loaded
