"""How the C core builds: on its own, inside other software, and as the Cortex-M4's firmware."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from safehold_runtime import c_definitions, flight
from safehold_runtime.bundle import Refusal
from safehold_runtime.errors import InputError
from safehold_runtime.events import Driver
from safehold_sim.boards.cortex import build, sodium
from safehold_sim.boards.cortex.debugger import symbols
from support import fuzzers
from support.barring import barring_plan
from support.command import assert_bad_input, in_process
from support.firmware import (
    CORE_SOURCES,
    CORTEX,
    core_objects,
    link_for_host,
    needs_clang,
    needs_cortex,
)
from support.flights import hil, scenario
from support.plans import make_plan, tick
from support.stack import stack_bound, stack_used

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "embedded.c"


def test_the_c_definitions_are_up_to_date():
    assert c_definitions.HEADER.read_text() == c_definitions.header_text()


@needs_cortex
def test_the_core_is_freestanding_has_no_globals_and_builds_without_warnings(tmp_path):
    flags = [*build.TARGET, *build.CORE_FLAGS, *build.WARNINGS, "-Wpedantic", "-Werror", "-O2"]
    command = [build.COMPILER, *flags, "-ffreestanding", "-r", "-nostdlib", *CORE_SOURCES]
    subprocess.run([*command, "-o", tmp_path / "core.o"], check=True)
    listing = subprocess.check_output(["arm-none-eabi-nm", tmp_path / "core.o"], text=True)
    rows = [line.split()[-2:] for line in listing.splitlines()]
    assert {kind.upper() for kind, _ in rows} == {"T", "R", "U"}
    needed = {name for kind, name in rows if kind == "U"}
    crypto = (c_definitions.CORE / "crypto.h").read_text()
    assert needed == {"memcmp", "memcpy", "memset"} | set(re.findall(r"(sh_\w+)\(", crypto))


@pytest.mark.parametrize("rig", [CORTEX], indirect=True)
def test_nothing_recurs_and_the_stack_is_large_enough(rig, signed):
    ground, place = rig.ground(), symbols(rig.board.firmware)
    ground.upload(signed(make_plan()))
    ground.tick(tick(0))
    room = place["stack_end"] - place["stack_start"]
    assert room / 2 < stack_used(rig.board) <= stack_bound(rig.board.firmware) <= room
    assert not {"malloc", "_sbrk"} & set(place)


@needs_clang
def test_the_embedding_example_flies_as_the_python_board_does(signed, key, tmp_path):
    program = tmp_path / "embedded"
    link_for_host(
        program,
        EXAMPLE,
        *core_objects("board", "link", "store", "gate", "counts", "record", "sectors"),
    )
    plan = make_plan()
    (tmp_path / "key").write_bytes(key.public_key().public_bytes_raw())

    def run(bundle, samples, *bars):
        (tmp_path / "bundle").write_bytes(bundle)
        command = [program, "bundle", "key", *bars]
        return subprocess.run(command, cwd=tmp_path, input=samples, capture_output=True, text=True)

    rows = [(x, 0, 100, 6) for x in (0.1, 0.1, 0.2, 1.5, 3.5, np.nan, 0.3)]
    done = run(signed(plan), "".join(" ".join(map(str, row)) + "\n" for row in rows))
    twin = flight.start(plan)
    reports = [flight.step(twin, tick(n, row[:2], *row[2:])) for n, row in enumerate(rows)]
    expected = [f"{one.armed} {one.driver} {one.actuators[0]:.9g}" for one in reports]
    assert (done.returncode, done.stdout.splitlines()) == (0, expected)
    assert {one.driver for one in reports} == set(Driver)
    refused = run(signed(plan).replace(b"motor", b"rotor"), "")
    assert refused.returncode == 1 and f"code {Refusal.ALTERED}" in refused.stderr

    def drivers(name, periods):
        done = run(signed(barring_plan(name)), "0 0 100 5\n" * periods, "bars")
        return {int(line.split()[1]) for line in done.stdout.splitlines()}

    assert Driver.NETWORK in drivers("default", 3)
    assert drivers("starts barred", 1) == drivers("default", 3) == {Driver.FALLBACK}


@needs_clang
@pytest.mark.parametrize("target", fuzzers.TARGETS)
def test_a_short_fuzzing_finds_nothing(target, tmp_path):
    done = subprocess.run([*fuzzers.prepare(target, tmp_path), "-runs=4000"], capture_output=True)
    assert done.returncode == 0, done.stderr[-4000:].decode()
    assert b"Done 4000 runs" in done.stderr


def test_without_the_tools_hil_names_their_packages(pendulum_build, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    run = in_process(*hil(pendulum_build, tmp_path, scenario(tmp_path), "--board", "cortex-m4"))
    assert_bad_input(run, "gcc-arm-none-eabi", "libnewlib-arm-none-eabi", "qemu-system-arm")


def test_a_wrong_folder_for_libsodium_is_a_clear_error(tmp_path, monkeypatch):
    monkeypatch.setenv(sodium.VARIABLE, str(tmp_path))
    with pytest.raises(InputError, match="does not hold libsodium's source"):
        sodium.find_libsodium(tmp_path)
