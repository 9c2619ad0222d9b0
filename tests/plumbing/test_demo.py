import json
import shutil

import pytest
from click.testing import CliRunner

from safehold_sim.commands.demo import demo
from support.flights import shipped


@pytest.mark.usefixtures("no_plots")
def test_the_demo_certifies_checks_and_flies(pendulum_build, slew_build, tmp_path, monkeypatch):
    """With the smallest example first, and with the proofs at hand."""
    monkeypatch.setattr("safehold_sim.demo.EXAMPLES", ["pendulum", "slew"])
    shutil.copytree(slew_build.out / "cache", tmp_path / "slew/cache")
    shutil.copytree(pendulum_build.out / "cache", tmp_path / "cache")
    run = CliRunner().invoke(demo, ["--out", str(tmp_path), "--jobs", "1", "--json"])
    result = json.loads(run.stdout)
    assert (run.exit_code, result["verdict"]) == (0, "passed")
    assert result["bundle"] == str(tmp_path / "bundle.bin")
    assert [one["verdict"] for one in result["scenarios"]] == ["passed"] * len(shipped("pendulum"))
    assert result["slew"]["bundle"] == str(tmp_path / "slew/bundle.bin")
    assert [x["verdict"] for x in result["slew"]["scenarios"]] == ["passed"] * len(shipped("slew"))


def test_a_demo_that_proves_nothing_flies_nothing(tmp_path):
    for _ in range(2):
        run = CliRunner().invoke(demo, ["--out", str(tmp_path), "--timeout", "0.01", "--json"])
        assert (run.exit_code, json.loads(run.stdout)["scenarios"]) == (3, [])
        (tmp_path / "mission/mission.toml").write_text("as another release had it")
    assert (tmp_path / "earlier/mission/mission.toml").read_text() == "as another release had it"
