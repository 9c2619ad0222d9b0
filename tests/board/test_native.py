"""The Python board with the C core: the same bytes as with the Python core, and its library."""

import logging
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import safehold_runtime
from safehold_runtime import link
from safehold_runtime.authentication import AuthenticatedPort
from safehold_runtime.core import PythonCore
from safehold_runtime.errors import InputError
from safehold_runtime.events import Driver, Event, EventKind, Restart
from safehold_runtime.ground import Ground
from safehold_runtime.native import core, library
from safehold_runtime.native.core import CCore
from safehold_runtime.native.library import CHOICE, choose_library
from safehold_runtime.needs import needs_of
from support.firmware import EVERY, NATIVE, PythonRig, native_library, needs_cc
from support.plans import PERIOD_US, make_plan, tick
from support.random_monitors import HOSTS, random_monitoring
from support.random_plans import random_plan, random_ticks
from support.random_shields import KINDS, random_shielded

pytestmark = needs_cc


def random_mission(rng, number):
    if number % 3 == 0:
        return random_plan(rng, features=number % 16)
    if number % 3 == 1:
        return random_shielded(rng, KINDS[number // 3 % 3])
    return random_monitoring(rng, HOSTS[number // 3 % 3])


def suffer(rig, rng):
    """At times, something befalls a board between two periods."""
    match int(rng.integers(150)):
        case 0:
            rig.power_cycle()
        case 1:
            rig.board.loaded.core.flip_latch()
        case 2:
            rig.flip_loaded(int(rng.integers(len(rig.board.loaded.live))), 0)
        case 3 | 4:
            rig.fault(EVERY, 0, False)
        case 5 | 6 | 7 | 8 | 9 | 10 | 11 | 12:
            rig.fault(None, 0, False)
        case 13:
            rig.set_clock(2000 * PERIOD_US)
        case _:
            rig.set_clock(0)


def test_both_cores_give_the_same_bytes_log_and_store(key, signed, caplog):
    caplog.set_level(logging.INFO, "safehold")
    rigs = [PythonRig(key.public_key(), one) for one in (None, native_library())]
    rng, kinds, said = np.random.default_rng(3), set(), set()
    for number in range(27):
        bundle = signed(plan := random_mission(rng, number))
        requests = [
            rng.choice([one, link.Hello(), link.Inquire(), link.Lift()], p=[0.95, 0.01, 0.03, 0.01])
            for one in random_ticks(rng, plan, 70)
        ]
        seen = []
        for rig, kind in zip(rigs, (PythonCore, CCore), strict=True):
            caplog.clear()
            rig.fault(None, 0, False)
            rig.power_cycle()
            first, replies = rig.ground().upload(bundle).last_sequence + 1, []
            assert type(rig.board.loaded.core) is kind
            mishaps = np.random.default_rng(number)
            for sequence, request in enumerate(requests, first):
                if rig.board.loaded:
                    suffer(rig, mishaps)
                replies.append(rig.receive(link.frame(link.Packet(sequence, request))))
            seen.append((replies, caplog.messages, bytes(rig.flash)))
        assert seen[0] == seen[1], number
        for packet in link.Deframer().feed(b"".join(replies)):
            kinds |= {word >> 24 for word in getattr(packet.message, "events", ())}
        said |= set(caplog.messages)
    # The comparison is worth only as much as it reaches.
    assert kinds == set(EventKind)
    for words in ("is barred; see", "no longer barred", "changed in memory", "missed its deadline"):
        assert any(words in message for message in said), words


@pytest.mark.parametrize("rig", [NATIVE], indirect=True)
def test_it_flies_behind_a_link_key(rig, signed):
    rig.set_link_key(secret := bytes(range(32)))
    ground = Ground(AuthenticatedPort(rig, secret))
    ground.hello()
    ground.upload(signed(make_plan()))
    assert [ground.tick(tick(n)) for n in range(3)][-1].driver == Driver.NETWORK


@pytest.mark.parametrize("rig", [NATIVE], indirect=True)
def test_an_upset_in_the_cores_memory_restarts_the_board(rig, signed, caplog):
    ground = rig.ground()
    ground.upload(signed(make_plan()))
    ground.tick(tick(0))
    _, state, _ = rig.board.loaded.core._memory
    state[0] ^= 1
    assert Event(EventKind.STARTED, Restart.FAULT).word in ground.tick(tick(1)).events
    assert "state in memory has changed" in caplog.text


@pytest.mark.parametrize("rig", [NATIVE], indirect=True)
def test_a_bundle_that_the_c_core_has_no_room_for_flies_in_python(rig, signed, caplog, monkeypatch):
    monkeypatch.setattr(core, "needs_of", lambda *x: replace(needs_of(*x), state_bytes=0))
    ground = rig.ground()
    ground.upload(signed(make_plan()))
    assert [ground.tick(tick(n)) for n in range(3)][-1].driver == Driver.NETWORK
    assert "The Python core flies this bundle" in caplog.text


@pytest.fixture
def compiler(tmp_path, monkeypatch):
    """A stand-in that copies the real library, and counts how often. The cache is empty."""
    program = tmp_path / "cc"
    program.write_text(
        '#!/bin/sh\n[ "$1" = --version ] && exec echo "$VERSION"\nfor last; do :; done\n'
        f'echo >> {tmp_path}/calls; cp {native_library()._name} "$last"\n'
    )
    program.chmod(0o755)
    monkeypatch.setenv("CC", str(program))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv(CHOICE)
    monkeypatch.setattr(library, "PACKAGE", tmp_path)
    (calls := tmp_path / "calls").touch()
    return lambda: len(calls.read_text())


def test_it_is_compiled_once_for_each_source_and_compiler(compiler, tmp_path, monkeypatch):
    assert choose_library()[0] and choose_library()[0] and compiler() == 1
    monkeypatch.setenv("VERSION", "2")
    assert choose_library()[0] and compiler() == 2
    (other := tmp_path / "binding.c").write_bytes(library.SOURCES[0].read_bytes() + b"\n")
    monkeypatch.setattr(library, "SOURCES", (other, *library.SOURCES[1:]))
    assert choose_library()[0] and compiler() == 3
    assert len(list((tmp_path / "cache/safehold/native").iterdir())) == 4  # with the lock


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("CC", "no-such-cc", "no compiler"),
        ("CC", "false", "failed"),
        ("XDG_CACHE_HOME", f"{__file__}/cache", "Not a directory"),
    ],
)
def test_without_it_the_python_core_flies_and_says_why(compiler, monkeypatch, name, value, reason):
    monkeypatch.setenv(name, value)
    found, which = choose_library()
    assert found is None and "Python core flies" in which and reason in which
    monkeypatch.setenv(CHOICE, "c")
    with pytest.raises(InputError, match=reason):
        choose_library()


def test_a_damaged_library_is_compiled_again(compiler):
    made = Path(choose_library()[0]._name)
    whole = made.read_bytes()
    flipped = whole[:9000] + bytes([whole[9000] ^ 1]) + whole[9001:]
    for count, damaged in enumerate((b"", whole[:20_000], flipped), 2):
        made.unlink()  # this process has it mapped
        made.write_bytes(damaged)
        assert choose_library()[0] and compiler() == count and made.read_bytes() == whole


def test_the_python_core_can_be_chosen(compiler, monkeypatch):
    monkeypatch.setenv(CHOICE, "python")
    assert choose_library()[0] is None and compiler() == 0
    monkeypatch.setenv(CHOICE, "rust")
    with pytest.raises(InputError, match="c or python"):
        choose_library()


def test_nothing_is_loaded_from_where_others_can_write(compiler, tmp_path, monkeypatch):
    made = Path(choose_library()[0]._name)
    # pytest's own folders keep everyone else out, whatever is open below them.
    made.chmod(0o666)
    assert choose_library()[0]
    made.chmod(0o644)
    real = Path.stat

    def pretend(changed, mode=0, owner=0):
        def stat(path, **options):
            fields = list(real(path, **options))
            fields[0] |= 0o011 | mode * (path == changed)
            fields[4] += owner * (path == changed)
            return os.stat_result(fields)

        monkeypatch.setattr(Path, "stat", stat)
        return choose_library()

    assert pretend(tmp_path, 0o1022)[0]
    for part in (made, made.parent, tmp_path):
        for change in ({"mode": 0o002}, {"mode": 0o020}, {"owner": 1}):
            found, which = pretend(part, **change)
            assert found is None and f"another user can write to {part}." in which


def test_once_in_the_package_it_needs_no_compiler_or_cache(compiler, tmp_path):
    shutil.copytree(safehold_runtime.__path__[0], tmp_path / "safehold_runtime")
    subprocess.run([sys.executable, "-m", "safehold_runtime.native"], cwd=tmp_path, check=True)
    bare = os.environ | {"CC": "no-such-cc", "XDG_CACHE_HOME": os.devnull, CHOICE: "c"}
    program = "from safehold_runtime.native.library import choose_library; choose_library()"
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=bare, check=True)
