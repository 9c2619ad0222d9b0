"""Through the commands: nothing is destroyed, and no old result passes for a new one."""

import shutil

import onnx
import pytest

from safehold_offline.check.folder import check_folder
from safehold_offline.signing import generate_keys, read_private_key
from safehold_offline.wheel.train_files import model_folder
from safehold_runtime.errors import InputError
from support.files import contents, edit
from support.flights import fly, scenario
from support.networks import perceptron
from support.systems import one_state, written
from support.wheels import FOLDER, plain_wheel, run, write_wheel

VALVE = 'format = 1\nmodes = ["shut", "open"]\nproperties.shut = "mode == shut"\n'
AT_LEAST = """(declare-const X_0 Real)
(declare-const Y_0 Real)
(assert (<= 0 X_0 1))
(assert (>= Y_0 {}))
"""


@pytest.fixture
def problems(tmp_path):
    """For each prover, arguments that it proves."""
    (tmp_path / "valve.toml").write_text(VALVE)
    (tmp_path / "y.vnnlib").write_text(AT_LEAST.format(2))
    onnx.save(perceptron(([[1]], [0])), tmp_path / "y.onnx")
    return {
        "prove": [tmp_path / "valve.toml"],
        "verify": [tmp_path / "y.onnx", tmp_path / "y.vnnlib"],
        "barrier": [written(tmp_path, one_state("x / 2"))],
    }


@pytest.fixture
def build(pendulum_build, tmp_path):
    return shutil.copytree(pendulum_build.out, tmp_path / "build")


@pytest.mark.parametrize("command", ["prove", "verify", "barrier"])
def test_no_prover_writes_over_a_signed_build(build, problems, command):
    before = contents(build)
    with pytest.raises(InputError, match="holds a signed build"):
        run(command, *problems[command], "--out", build)
    assert contents(build) == before


@pytest.mark.parametrize("name", ["build/bundle.bin", "build/evidence/about.json", "key.pem"])
def test_no_named_output_replaces_a_bundle_its_evidence_or_a_key(build, problems, tmp_path, name):
    generate_keys(tmp_path / "key")
    before = contents(tmp_path)
    for command, *given in (
        ("verify", *problems["verify"], "--result"),
        ("prove", *problems["prove"], "--aiger"),
        ("xtce", build, "--out"),
    ):
        with pytest.raises(InputError, match="would be replaced"):
            run(command, *given, tmp_path / name)
    assert contents(tmp_path) == before


def test_bad_input_leaves_no_earlier_verdict_in_its_place(build, problems, tmp_path):
    result, junit = tmp_path / "result.txt", tmp_path / "check.xml"
    result.write_text("unsat\n")
    assert run("check", build, "--junit", junit).code == 0
    edit(problems["verify"][1], "X_0 Real", "X_0 Reel")
    with pytest.raises(InputError):
        run("verify", *problems["verify"], "--result", result, "--jobs", 1)
    with pytest.raises(InputError):
        run("check", tmp_path / "nowhere", "--junit", junit)
    assert not result.exists() and not junit.exists()
    assert (tmp_path / "result.txt.earlier").read_text() == "unsat\n"
    result.write_text("unsat\n")
    assert run("verify", "--timeout", "long", "--result", result).code == 2
    assert not result.exists()


def test_an_earlier_certificate_does_not_stay_beside_a_witness(problems, tmp_path):
    files = *problems["prove"], tmp_path / "witness", tmp_path / "proof.aig"
    assert run("prove", "--hwmcc", *files, "--jobs", 1).code == 20
    files[0].write_text(VALVE + 'transitions = [{ to = "open" }]')
    assert run("prove", "--hwmcc", *files, "--jobs", 1).code == 10
    assert files[1].read_text().startswith("1\n") and not files[2].exists()
    assert not (tmp_path / "witness.earlier").exists()


@pytest.mark.parametrize("name", ["summary.json", "junit.xml", "bench.html", "mine.png"])
def test_the_bench_replaces_no_file_of_the_users(pendulum_build, tmp_path, name):
    path = scenario(tmp_path)
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=f"{name}: was not written by safehold"):
        fly(pendulum_build, tmp_path, path)
    assert set(contents(tmp_path)) == {name, path.name}


@pytest.mark.parametrize("name", ["model.toml", "report.txt"])
def test_training_replaces_no_file_of_the_users(tmp_path, name):
    shutil.copytree(FOLDER, tmp_path, dirs_exist_ok=True)
    with model_folder(tmp_path):
        (tmp_path / name).write_text("mine")
    with pytest.raises(InputError), model_folder(tmp_path):
        pass


def test_a_folder_of_plots_replaces_no_picture_of_the_users(tmp_path):
    series = write_wheel(tmp_path / "wheel.csv", *plain_wheel())
    for _ in range(2):
        assert run("friction", series, "--plot", tmp_path).code == 0
    (tmp_path / "wheel.png").write_bytes(b"\x89PNG, a photograph")
    with pytest.raises(InputError, match="was not drawn by safehold"):
        run("friction", series, "--plot", tmp_path)


@pytest.mark.parametrize("mode", [0o644, 0o640, 0o602])
def test_a_key_that_others_can_use_is_refused(tmp_path, mode):
    private, _ = generate_keys(tmp_path / "flight")
    read_private_key(private)
    private.chmod(mode)
    with pytest.raises(InputError, match="chmod 600"):
        read_private_key(private)


def test_check_says_whether_it_checked_the_signature(build, pendulum_build, tmp_path):
    _, other = generate_keys(tmp_path / "other")

    def signature(*options):
        return run("check", build, *options, "--json").json["signature"]

    assert signature("--trust", pendulum_build.public_key) == "trusted"
    assert (signature("--trust", other), signature()) == ("rejected", "unchecked")
    (build / "bundle.bin").unlink()
    assert signature() == "none"


def test_check_gives_the_verdict_of_the_claim(problems, tmp_path):
    def verdicts(command, *options):
        out = tmp_path / command
        said = run(command, *problems[command], *options, "--out", out, "--jobs", 1, "--json")
        checked = run("check", out, "--json")
        return {(one.code, one.json["verdict"]) for one in (said, checked)}

    assert verdicts("prove", "--engine", "bmc", "--timeout", 0.01) == {(3, "unknown")}
    assert verdicts("verify", "--timeout", 0.01) == {(3, "unknown")}
    problems["prove"][0].write_text(VALVE + 'transitions = [{ to = "open" }]')
    problems["verify"][1].write_text(AT_LEAST.format(0.5))
    assert verdicts("prove") == verdicts("verify") == {(1, "refuted")}
    claim = "unsafe = 'x > 0.5'\nhorizon = 1\nprobability = {}"
    for probability, verdict in ((0.99, (1, "refuted")), (0.75, (3, "unknown"))):
        written(tmp_path, one_state("d", noise="d.uniform = 1", claim=claim.format(probability)))
        assert verdicts("barrier") == {verdict}
        assert "P(no failure" in check_folder(tmp_path / "barrier").claims[0].name
