import shutil
import signal
import subprocess
import sys
from xml.etree import ElementTree

import onnx
import onnx.helper
import pytest

from safehold_models.examples import copy_example
from safehold_offline.check.folder import check_folder
from safehold_runtime.bundle import decode_plan
from safehold_runtime.image import read_public_key
from support.command import assert_bad_input, in_process, safehold
from support.files import contents, edit


@pytest.fixture
def mission(tmp_path):
    return copy_example("pendulum", tmp_path / "mission")


def certify(mission, build, out):
    run = safehold("certify", mission, "--key", build.key, "--out", out, "--json")
    return run, {claim["name"]: claim for claim in run.json["claims"]}


def test_the_inner_barrier_is_exported_as_a_relu_network(pointing_build):
    model = onnx.load(pointing_build.out / "certificates/axis-inner.onnx")
    onnx.checker.check_model(model)
    assert "Relu" in {node.op_type for node in model.graph.node}


def test_the_report_has_every_claim_and_a_plot(pointing_build):
    page = (pointing_build.out / "report.html").read_text()
    for claim in decode_plan((pointing_build.out / "payload.bin").read_bytes()).claims:
        assert f'<th scope="row">{claim}</th>' in page
    assert "data:image/png;base64," in page


def test_the_same_mission_gives_the_same_bundle(mission, pendulum_build, tmp_path):
    certify(mission, pendulum_build, tmp_path)
    assert (tmp_path / "bundle.bin").read_bytes() == (
        pendulum_build.out / "bundle.bin"
    ).read_bytes()


def test_a_reversed_controller_is_refuted(mission, pendulum_build, tmp_path):
    edit(mission.parent / "pendulum.toml", '["angle", "rate"]', '["-angle", "-rate"]')
    out = shutil.copytree(pendulum_build.out, tmp_path / "out")
    run, claims = certify(mission, pendulum_build, out)
    assert (run.code, run.json["verdict"]) == (1, "refuted")
    story = claims["pendulum.nominal"]["counterexample"]
    assert "with the network driving" in story and "torque" in story
    assert claims["pendulum.fallback"]["verdict"] == "proved"
    assert not list(out.glob("*.bin")) and "earlier signed build is now in" in run.err
    (kept,) = (out / "earlier").iterdir()
    assert check_folder(kept, read_public_key(pendulum_build.public_key)).passed
    assert check_folder(out).verdict == "refuted"
    assert "no bundle was written" in (out / "report.html").read_text()


def test_a_reviewer_is_told_what_is_assumed_and_what_is_not_claimed(
    mission, pendulum_build, tmp_path
):
    edit(mission, "period_s", "require = []\nperiod_s")
    logic = "[assumptions]\nalways_usable = 'usable'\n[properties]\nidle = 'not network'"
    edit(mission.parent / "modes.toml", "[properties]", logic)
    out, junit = shutil.copytree(pendulum_build.out, tmp_path / "out"), tmp_path / "check.xml"
    run, claims = certify(mission, pendulum_build, out)
    assert (run.code, claims["property:idle"]["verdict"]) == (0, "refuted")
    assert "<code>always_usable: usable</code>" in (out / "report.html").read_text()
    assert safehold("check", out, "--json").json["unclaimed"] == ["property:idle"]
    said = safehold("check", out, "--junit", junit).out
    assert "not claimed" in said and "[assumptions]" in said and "every claim is" not in said
    skipped = ElementTree.parse(junit).findall(".//testcase[skipped]")
    assert [case.get("name") for case in skipped] == ["property:idle"]


def test_an_unsafe_set_is_reported_and_judged_like_a_hard_limit(mission, pendulum_build, tmp_path):
    claim = "[claim]\nunsafe = 'angle + rate > 1.5'\n[derivative]"
    edit(mission.parent / "pendulum.toml", "[derivative]", claim)
    edit(mission, "rate = [-2.5, 2.5] }\narms", "rate = [-1, 1] }\narms")  # no shove into it
    out, start = tmp_path / "out", tmp_path / "start.toml"
    assert certify(mission, pendulum_build, out)[0].code == 0
    assert "and never angle + rate &gt; 1.5" in (out / "report.html").read_text()
    start.write_text("format = 1\nduration_s = 0.02\nstart = { angle = 0.3, rate = 1.9 }")
    run = safehold("hil", out, start, "--trust", pendulum_build.public_key)
    assert run.code == 1 and "first by the unsafe set of pendulum" in run.out


def test_a_planted_mode_bug_is_refuted(mission, pendulum_build, tmp_path):
    edit(mission.parent / "modes.toml", 'when = "not may_drive"', 'when = "not level_test"')
    shutil.copytree(pendulum_build.out / "cache", tmp_path / "out/cache")
    run, claims = certify(mission, pendulum_build, tmp_path / "out")
    assert (run.code, claims["modes"]["verdict"]) == (1, "refuted")
    assert "successor_test" in claims["modes"]["counterexample"]
    assert "nominal" in claims["modes"]["counterexample"]
    assert not list((tmp_path / "out").glob("*.bin"))


def test_out_of_time_is_unknown_with_no_bundle(mission, tmp_path):
    run = safehold("certify", mission, "--out", tmp_path / "out", "--timeout", 0.1, "--json")
    assert (run.code, run.json["verdict"]) == (3, "unknown")
    assert "time limit" in run.json["reason"]
    assert not list((tmp_path / "out").glob("*.bin"))


@pytest.mark.parametrize(
    ("file", "old", "new", "words"),
    [
        ("mission.toml", "period_s", "perod_s", ["mission.toml", "perod_s", "'period_s'"]),
        ("mission.toml", "12 * angle", "12 * angel", ["fallback.command.torque", "'angle'"]),
        ("mission.toml", '"modes.toml"', '"absent.toml"', ["absent.toml"]),
        ("mission.toml", "version = 1", "version = ", ["line 4"]),
        ("mission.toml", "[-1.0, 1.0]", "[-0.01, 1.0]", ["fault.push", "nominal range"]),
        ("mission.toml", "period_s = 0.02", "period_s = 2", ["derivative.period", "period_s"]),
        ("mission.toml", '"Nm"', r'"N\u0000m"', ["units.torque", "zero byte"]),
        ("pendulum.toml", "controller.onnx", "gone.onnx", ["gone.onnx"]),
        ("pendulum.toml", "uniform = 0.001", "normal = 0.001", ["normal noise"]),
    ],
)
def test_a_mistake_gets_one_message(mission, tmp_path, file, old, new, words):
    edit(mission.parent / file, old, new)
    assert_bad_input(in_process("certify", mission, "--out", tmp_path / "out"), *words)
    assert not (tmp_path / "out").exists()


def test_an_unsupported_operator_is_named(mission, tmp_path):
    path = mission.parent / "controller.onnx"
    model = onnx.load(path)
    next(node for node in model.graph.node if node.op_type == "Relu").op_type = "Atan"
    onnx.save(model, path)
    assert_bad_input(safehold("certify", mission, "--out", tmp_path / "out"), "Atan", path.name)


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_interrupted_run_leaves_the_previous_output(
    mission, pendulum_build, tmp_path, stop, code
):
    out = shutil.copytree(pendulum_build.out, tmp_path / "out")
    before = contents(out)
    edit(mission, "version = 1", "version = 2")
    command = [sys.executable, "-m", "safehold_runtime", "certify", mission, "--out", out]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        # A test runner in the background may have been told to ignore Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert any("proof found" in line for line in process.stderr)
        process.send_signal(stop)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == code
    assert contents(out) == before
