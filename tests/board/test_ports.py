"""What users build from the C core: the STM32F405's image, the Linux program, and their own."""

import hashlib
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from safehold_runtime import c_definitions
from safehold_runtime.authentication import AuthenticatedPort, read_link_key
from safehold_runtime.board import Board
from safehold_runtime.bundle import encode_plan
from safehold_runtime.events import Driver, Restart
from safehold_runtime.flash import open_flash
from safehold_runtime.ground import Ground, KeyWanted, connect
from safehold_runtime.refusal import Refusal
from safehold_sim.boards.cortex import stm32f405
from safehold_sim.boards.cortex.build import OBJCOPY, PORTS
from safehold_sim.boards.cortex.debugger import symbols
from safehold_sim.boards.cortex.emulator import STM32_STAND_INS, Stm32Board, powered
from support.boards import cable
from support.command import assert_bad_input, in_process
from support.firmware import HOST, PYTHON, STM32, needs_clang, needs_cortex
from support.flights import fly, scenario
from support.plans import make_plan, refusal_of, tick
from support.stack import stack_bound, stack_used

DOCS = Path(__file__).parents[2] / "docs"
UPSETS = """faults.board = [
    { does = "overrun", at_s = 0.2 },
    { does = "reset", at_s = 0.6 },
    { does = "flip a bit", at_s = 1.4 },
]
expect.ends = "either"
"""


@needs_cortex
def test_the_flight_image_boots_its_bundle_and_keeps_its_key_private(signed, key_files, tmp_path):
    (tmp_path / "bundle.bin").write_bytes(bundle := signed(make_plan()))
    out, key = tmp_path / "out", tmp_path / "a.link"
    in_process("keygen", "--link", tmp_path / "a")
    command = "firmware", tmp_path, "--target", "stm32f405", "--trust", key_files[1], "--out", out
    for keyed in (False, True):
        files = in_process(*command, "--crystal", 8, "--json", *("--link-key", key) * keyed).json
        elf, raw = Path(files["elf"]), Path(files["bin"])
        back = tmp_path / "back.bin"
        subprocess.run(
            [OBJCOPY, "-Iihex", "-Obinary", "--gap-fill=255", files["hex"], back], check=True
        )
        assert back.read_bytes() == raw.read_bytes()
        with powered(Stm32Board(elf, raw, tmp_path / "qemu.log")) as board:
            if keyed:
                # The emulator has neither random numbers nor a flash in which to count the start.
                with pytest.raises(KeyWanted):
                    Ground(board, 3).hello()
                assert read_link_key(key) in raw.read_bytes()
                assert all(x.stat().st_mode & 0o077 == 0 for x in out.iterdir())
                continue
            status = (ground := Ground(board, 60)).hello()
            assert (status.bundle_sha256, status.minimum_counter) == (
                hashlib.sha256(bundle).digest(),
                5,
            )
            assert [ground.tick(tick(n)) for n in range(3)][-1].driver == Driver.NETWORK
            assert refusal_of(ground.upload, signed(make_plan(counter=6))) is Refusal.NOT_STORED
            room = symbols(elf)["stack_end"] - symbols(elf)["stack_start"]
            assert room / 2 < stack_used(board) <= stack_bound(elf) < room - 64
    (tmp_path / "bundle.bin").write_bytes(signed(make_plan(claims=("x" * 1000,) * 400)))
    assert_bad_input(in_process(*command), "does not fit", "393,216")
    (tmp_path / "bundle.bin").write_bytes(bundle.replace(b"motor", b"rotor"))
    assert in_process(*command).code == 1


@needs_cortex
def test_the_stm32_authenticates_across_a_power_cut(signed, key, tmp_path):
    settings = stm32f405.Settings(key.public_key().public_bytes_raw(), secret := bytes(range(32)))
    store = stm32f405.store_with(signed(make_plan()), 5)
    elf, raw, _ = stm32f405.write_image(tmp_path, settings, store, STM32_STAND_INS)
    with powered(Stm32Board(elf, raw, tmp_path / "qemu.log")) as board:
        ground = Ground(AuthenticatedPort(board, secret), 60)
        ground.upload(signed(make_plan(counter=6)))
        board.reset()
        assert (ground.hello().counter, ground.tick(tick(0)).step) == (6, 0)


@pytest.mark.parametrize("rig", [STM32], indirect=True)
def test_a_fault_restarts_the_stm32(rig, signed):
    rig.ground().upload(signed(make_plan()))
    with rig.board.debugger.halted() as probe:
        probe.write(symbols(rig.board.firmware)["board"], b"\xf0" * 4)
    status = rig.ground().hello()
    assert (status.restart_cause, status.restarts, status.loaded) == (Restart.FAULT, 1, 1)


@needs_cortex
@pytest.mark.usefixtures("no_plots")
def test_the_bench_gives_the_python_boards_digest_on_the_stm32(pendulum_build, tmp_path):
    path = scenario(tmp_path, UPSETS)
    (python,), (stm32,) = (
        fly(pendulum_build, tmp_path / x, path, board=x) for x in (PYTHON, "stm32f405")
    )
    assert (stm32.digest, stm32.finished, stm32.disarms) == (python.digest, True, python.disarms)
    assert python.disarms


def cmake(source, build, *options):
    for command in (["-S", source, "-B", build, *options], ["--build", build]):
        subprocess.run(["cmake", *command], check=True, capture_output=True)


@needs_clang
def test_the_linux_program_flies_and_shares_the_python_boards_store(
    signed, key, key_files, tmp_path
):
    cmake(
        PORTS / "host",
        tmp_path / "build",
        "-DCMAKE_BUILD_TYPE=Debug",
        "-DCMAKE_C_FLAGS=-Wall -Wextra -Werror",
    )
    in_process("keygen", "--link", tmp_path / "a")
    store, secret = tmp_path / "board.store", tmp_path / "a.link"
    with cable() as (near, far):
        command = [tmp_path / "build/safehold-board", far, key_files[1], store, secret]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                assert "Listening" in process.stderr.readline()
                with connect(near, link_key=secret) as ground:
                    ground.upload(signed(make_plan()))
                    assert ground.tick(tick(0)).armed
            finally:
                process.kill()
        for wrong, words in ((2, "NAME.pub.pem"), (3, "not a board's store"), (4, "NAME.link")):
            words_ = [key_files[0] if n == wrong else x for n, x in enumerate(command)]
            done = subprocess.run(words_, capture_output=True, text=True, timeout=60)
            assert done.returncode == 2 and words in done.stderr
    with open_flash(tmp_path) as flash:
        assert Board(key.public_key(), flash).status().counter == 5


@needs_clang
def test_a_cmake_project_by_the_manual_links_the_core_and_flies(signed, key, tmp_path):
    (listed,) = re.findall(r"```cmake\n(.*?)```", (DOCS / "firmware.md").read_text(), re.S)
    (tmp_path / "CMakeLists.txt").write_text(listed)
    shutil.copy(DOCS / "examples/embedded.c", tmp_path)
    core = shutil.copytree(c_definitions.CORE, tmp_path / "elsewhere")
    cmake(
        tmp_path, tmp_path / "out", f"-DSAFEHOLD_CORE={core}", "-DCMAKE_C_FLAGS=-ffinite-math-only"
    )
    (tmp_path / "bundle").write_bytes(signed(make_plan()))
    (tmp_path / "key").write_bytes(key.public_key().public_bytes_raw())
    flown = subprocess.check_output(
        ["out/embedded", "bundle", "key"], cwd=tmp_path, input=b"0 0 100 5\n" * 3
    )
    assert flown.splitlines()[-1].split()[:2] == [b"1", b"2"]
    assert set(re.findall(r"\w+\.c\b", (core / "CMakeLists.txt").read_text())) == {
        x.name for x in core.glob("*.c")
    }


@pytest.mark.parametrize("rig", [PYTHON, HOST], indirect=True)
def test_imgtools_own_image_flies_and_ours_has_the_missions_version(
    rig, signed, key_files, tmp_path
):
    (tmp_path / "payload.bin").write_bytes(encode_plan(plan := make_plan(counter=0x01020003)))
    options = "sign -v 1.2.3 -s auto -H 32 --pad-header -S 0x100000 payload.bin image.bin -k"
    imgtool = Path(sys.executable).with_name("imgtool")
    subprocess.run([imgtool, *options.split(), key_files[0]], cwd=tmp_path, check=True)
    image, ground = (tmp_path / "image.bin").read_bytes(), rig.ground()
    assert image[:32] == signed(plan)[:32] and len(image) == len(signed(plan)) - 12
    for at in range(len(image) - 160, len(image)):
        refusal_of(ground.upload, image[:at] + bytes([image[at] ^ 4]) + image[at + 1 :])
    assert ground.upload(image).counter == plan.counter
    rig.flash[:8192] = bytes(8192)
    rig.power_cycle()
    assert rig.ground().hello().minimum_counter == plan.counter
    assert in_process("inspect", tmp_path / "image.bin", "--json").json["counter"] == plan.counter
