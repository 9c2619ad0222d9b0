import pytest

from support.command import SHARED, needs_shared, safehold


@needs_shared
@pytest.mark.parametrize("name", ["single_pendulum_obstacle", "b1_r01"])
def test_a_safe_system_is_proved_and_its_evidence_checks(tmp_path, name):
    run = safehold("barrier", SHARED / f"data/systems/{name}.toml", "--out", tmp_path, "--json")
    assert (run.code, run.json["lower"], run.json["rule"]) == (0, 1, "invariant")
    assert safehold("check", tmp_path).code == 0


@needs_shared
def test_an_unsafe_system_is_refuted():
    run = safehold("barrier", SHARED / "data/systems/pendulum_unsafe.toml", "--json")
    assert (run.code, run.json["verdict"]) == (1, "refuted")
