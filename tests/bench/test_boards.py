"""Bars on the bench, and a board at a port that is left as it was."""

import shutil
from contextlib import nullcontext
from dataclasses import replace

import pytest

from safehold_offline.signing import read_private_key, sign_payload
from safehold_runtime import link
from safehold_runtime.board import Board
from safehold_runtime.bundle import encode_plan, load_bundle
from safehold_runtime.errors import InputError
from safehold_runtime.events import Restart
from safehold_runtime.ground import Ground
from safehold_runtime.image import read_public_key
from safehold_runtime.native.library import CHOICE
from safehold_sim.flying.world import World
from safehold_sim.plants.plant import PlantError
from safehold_sim.replay import replay_log
from support.boards import MemoryFlash
from support.builds import Build
from support.firmware import CORTEX, PYTHON, needs_cc
from support.flights import fly, rows_of, scenario, sign_again

pytestmark = pytest.mark.usefixtures("no_plots")

MISHAPS = """commands = [{ name = "use_fallback", at_s = 0 }, { name = "use_network", at_s = 1.6 }]
update = { at_s = 1, chunks = 100, activate_at_s = 1.3 }
faults.board = [
    { does = "flip a bit", at_s = 0.2 },
    { does = "reset", at_s = 0.4 },
    { does = "damage the bundle", at_s = 0.8 },
]
"""
ENDS_BARRED = 'commands = [{ name = "use_fallback", at_s = 0.2 }]\n'
FAILS = "expect.trips = 5\n"


def network_from_s(outcome):
    return min(x["time_s"] for x in rows_of(outcome.log)[1:-1] if x["driver"] == "network")


@pytest.mark.parametrize(
    ("board", "stated"),
    [(PYTHON, True), (PYTHON, False), pytest.param("cortex-m4", True, marks=CORTEX.marks)],
)
def test_a_bar_outlives_mishaps_but_not_its_run(pendulum_build, tmp_path, board, stated):
    build = Build(shutil.copytree(pendulum_build.folder, tmp_path / "copy"))
    if not stated:
        sign_again(
            build, replace(load_bundle((build.out / "bundle.bin").read_bytes(), None), bars=None)
        )
    texts = {"first": ENDS_BARRED, "second": ENDS_BARRED, "mishaps": MISHAPS}
    paths = [scenario(tmp_path, text, name) for name, text in texts.items()]
    first, second, mishaps = fly(build, tmp_path, *paths, board=board)
    assert first.digest == second.digest and network_from_s(second) < 0.2
    assert mishaps.finished and network_from_s(mishaps) == pytest.approx(1.6)
    replayed = replay_log(build.out, mishaps.log, build.public_key)
    assert (replayed.difference, replayed.digest) == (None, mishaps.digest)


@needs_cc
def test_the_python_boards_two_cores_fly_mishaps_alike(pendulum_build, tmp_path, monkeypatch):
    path, digests, logs = scenario(tmp_path, MISHAPS), set(), set()
    for core in ("Python", "C"):
        monkeypatch.setenv(CHOICE, core)
        digests.add(fly(pendulum_build, tmp_path / core, path)[0].digest)
        lines = (tmp_path / core / "mine.board.log").read_text().splitlines()
        assert lines[0].startswith(f"The {core} core flies")
        logs.add(tuple(line for line in lines if not line.startswith(f"The {core} core flies")))
    assert len(digests) == len(logs) == 1


class Attached:
    """A board at a port, which flies an older bundle whose network the ground has barred."""

    def __init__(self, build):
        self.build, self.heard, self.mishap = build, b"", None
        self.board = Board(read_public_key(build.public_key), MemoryFlash())
        self.bundle = (build.out / "bundle.bin").read_bytes()
        self.plan = load_bundle(self.bundle, None)
        self.ground().upload(self.signed(counter=self.plan.counter - 1))
        self.ground().tick(link.Tick(0, self.plan.modes.command_names.index("use_fallback")))

    def signed(self, **changes):
        plan = replace(self.plan, **changes)
        return sign_payload(encode_plan(plan), plan.counter, read_private_key(self.build.key))

    def write(self, data):
        if self.mishap and self.board.status().steps >= 5:
            self.mishap()
        self.heard += self.board.receive(data)

    def read(self):
        data, self.heard = self.heard, b""
        return data

    def ground(self):
        ground = Ground(self)
        ground.hello()
        return ground

    def seen(self):
        self.mishap = None
        ground = self.ground()
        status, bars = ground.hello(), ground.inquire()
        running = status.bundle_sha256, status.minimum_counter, status.on_trial
        return (*running, status.staged_sha256, status.staged_received, bars.bars, bars.commands)

    def fly(self, folder, *texts, **options):
        paths = [scenario(folder, x, f"s{n}", duration_s=0.6) for n, x in enumerate(texts)]
        return fly(self.build, folder / "out", *paths, board="a port", **options)


@pytest.fixture
def attached(pendulum_build, monkeypatch):
    board = Attached(pendulum_build)
    monkeypatch.setattr("safehold_sim.visit.open_link", lambda *_: nullcontext(board))
    return board


def test_runs_start_unbarred_and_leave_the_board_as_it_was(attached, tmp_path):
    before = attached.seen()
    update = ENDS_BARRED + "update = { at_s = 0, chunks = 100, activate_at_s = 0.3 }"
    outcomes = attached.fly(tmp_path, ENDS_BARRED, update, FAILS, "")
    assert [bool(one.failures) for one in outcomes] == [False, False, True, False]
    assert all(network_from_s(one) < 0.2 for one in outcomes)
    assert outcomes[0].network_share == outcomes[1].network_share
    assert not attached.board.status().on_trial and attached.seen() == before


def test_a_run_cut_short_after_its_update_spoils_no_other(attached, tmp_path, monkeypatch):
    later = Build(shutil.copytree(attached.build.folder, tmp_path / "later"))
    sign_again(later, replace(attached.plan, counter=attached.plan.counter + 1))
    attached.ground().upload(attached.bundle)
    before, advance, failed = attached.seen(), World.advance, []

    def fail_once(world, sent):
        if attached.board.status().on_trial and not failed:
            failed.append(True)
            raise PlantError("it broke")
        advance(world, sent)

    monkeypatch.setattr(World, "advance", fail_once)
    update = "update = { at_s = 0, chunks = 100, activate_at_s = 0.3 }"
    outcomes = attached.fly(tmp_path, update, update, "", update=later.out)
    assert [one.failures for one in outcomes] == [("after 15 steps, it broke",), (), ()]
    assert attached.seen() == before


def test_ctrl_c_and_a_lost_link_leave_the_board_as_it_was(attached, tmp_path):
    def interrupt():
        attached.mishap = None
        raise KeyboardInterrupt

    def unplug():
        raise OSError("unplugged")

    before, attached.mishap = attached.seen(), interrupt
    with pytest.raises(KeyboardInterrupt):
        attached.fly(tmp_path, "", keep=True)
    assert not attached.board.status().on_trial and attached.seen() == before
    attached.mishap = unplug
    assert not attached.fly(tmp_path, "", keep=True)[0].finished
    assert attached.board.status().on_trial and attached.seen() == before


@pytest.mark.parametrize("moment", ["upload", "first period"])
def test_so_do_a_link_lost_in_the_upload_and_a_restart(attached, tmp_path, monkeypatch, moment):
    before, board, receive = attached.seen(), attached.board, attached.board.receive

    def unlucky(data):
        if moment == "upload" and board.status().staged_received:
            raise OSError("unplugged")
        if board.status().on_trial and isinstance(
            next(iter(link.Deframer().feed(data))).message, link.Tick
        ):
            board.restart(Restart.POWER_ON)
        return receive(data)

    with monkeypatch.context() as patch:
        patch.setattr(board, "receive", unlucky)
        (outcome,) = attached.fly(tmp_path, 'commands = [{ name = "use_network", at_s = 0.2 }]')
    assert not outcome.finished and attached.seen() == before


def test_the_bundle_is_kept_only_if_asked_and_every_run_passed(attached, tmp_path):
    before = attached.seen()
    attached.fly(tmp_path, "", FAILS, keep=True)
    assert attached.seen() == before
    attached.fly(tmp_path, "", keep=True)
    _, counter, *rest = attached.seen()
    assert (counter, *rest) == (attached.plan.counter, *before[2:])
    with pytest.raises(InputError, match="only for a board at a port"):
        fly(attached.build, tmp_path, scenario(tmp_path), keep=True)


@pytest.mark.parametrize("on_trial", [False, True])
def test_a_staged_bundle_is_destroyed_only_if_asked(attached, tmp_path, on_trial):
    def stage(bundle):
        ground = attached.ground()
        ground.stage(bundle)
        if on_trial:
            ground.activate(ground.hello().staged_sha256)
        return attached.seen()

    clean, before = attached.seen(), stage(attached.signed(name="another"))
    with pytest.raises(InputError, match="would destroy"):
        attached.fly(tmp_path, "")
    assert attached.seen() == before
    assert not attached.fly(tmp_path, "", discard_staged=True)[0].failures
    assert attached.seen() == clean
    before = stage(attached.bundle)
    assert not attached.fly(tmp_path, "")[0].failures and attached.seen() == before
