"""What a release wrote opens, whole, in this one.

Each archive holds the files that the release of its name wrote, less its plots, reports and cache.
They are never made again. The plant and the wheel's training data are simulated.
"""

import json
import tarfile
from pathlib import Path

import pytest

from safehold_offline.certify import certify_mission
from safehold_offline.check.folder import check_folder
from safehold_offline.jobs import Deadline
from safehold_offline.read.sources import Source
from safehold_offline.read.wheel_model import read_training_histograms, read_wheel_model
from safehold_offline.release import sign_folder
from safehold_offline.signing import generate_keys, read_private_key
from safehold_offline.wheel.train_files import model_folder
from safehold_runtime.board import Board
from safehold_runtime.bundle import load_bundle
from safehold_runtime.errors import InputError
from safehold_runtime.flash import open_flash
from safehold_runtime.image import read_public_key
from safehold_sim.bench import fly_scenarios
from support.command import safehold
from support.files import contents
from support.wheels import run


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.tar.xz")), ids=lambda x: x.name[:7])
def old(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def key_in(old):
    return read_public_key(old / "flight.pub.pem")


def test_a_build_checks_and_says_what_its_proofs_assume(old):
    review = check_folder(old / "build", key_in(old))
    assert (review.verdict, len(review.claims)) == ("passed", 22)
    assert review.unclaimed == ["slider.pending", "tachometer"] and len(review.assumes) == 2
    with pytest.raises(InputError, match="Certify the mission again"):
        sign_folder(old / "build", read_private_key(generate_keys(old / "new")[0]))


def test_check_says_that_the_bars_are_not_proved(old):
    run = safehold("check", old / "build")
    assert run.code == 0 and "The bars are not proved" in run.out


def test_a_probability_that_left_out_the_pending_command_no_longer_checks(old):
    failed = [one.name for one in check_folder(old / "late/build").claims if one.failure]
    assert failed == ["probability:tank.calm"]


def test_a_missions_property_checks_from_an_invariant_in_aiger(tmp_path):
    with tarfile.open(Path(__file__).with_name("774e5a0-pendulum.txz")) as archive:
        archive.extractall(tmp_path, filter="data")
    review = check_folder(tmp_path)
    assert review.passed and review.claims[-1].name == "property:ground_can_stop_network"


@pytest.mark.parametrize("command", ["barrier", "verify", "prove"])
def test_each_provers_evidence_checks(old, command):
    assert check_folder(old / command).passed


def test_a_store_starts_its_bundle(old):
    with open_flash(old / "store") as flash:
        status = Board(key_in(old), flash, lambda: 0).status()
    assert (status.loaded, status.counter, status.minimum_counter) == (1, 3, 3)


def test_a_log_replays_and_its_scenario_flies_to_the_same_digest(old, no_plots):
    build, trust = old / "build", old / "flight.pub.pem"
    (logged,) = json.loads((build / "runs/summary.json").read_text())["scenarios"]
    replayed = run("replay", build, build / "runs/scenario.jsonl", "--trust", trust, "--json")
    (flown,) = fly_scenarios(build, [old / "scenario.toml"], trust, jobs=1)
    assert (replayed.code, flown.verdict) == (0, "passed")
    assert replayed.json["digest"] == flown.digest == logged["digest"]


def test_a_wheel_model_is_the_one_that_flies(old):
    source = Source.at(old / "wheel")
    (wheel,) = load_bundle((old / "build/bundle.bin").read_bytes(), key_in(old)).wheels
    assert read_wheel_model(source).settings.tolist() == wheel.model.settings.tolist()
    assert all(len(rows) for network in read_training_histograms(source) for rows in network)
    with model_folder(old / "wheel"):  # training may replace it
        pass


def test_a_mission_certifies_again_into_its_folder(old):
    bundle, mission = (old / "build/bundle.bin").read_bytes(), old / "mission.toml"
    mission.write_text(mission.read_text().partition("applied")[0])  # regions would take long
    result = certify_mission(mission, old / "build", Deadline.after(600), jobs=1)
    assert result.verdict == "proved"
    assert not check_folder(old / "build").assumes
    (kept,) = (old / "build/earlier").iterdir()
    assert contents(kept)["bundle.bin"] == bundle and (kept / "runs/summary.json").exists()
