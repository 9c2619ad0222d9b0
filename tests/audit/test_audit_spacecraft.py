"""Verdicts on simulated tables of a described spacecraft, and on real ones."""

import tomllib
from functools import cache

import numpy as np
import polars as pl
import pytest
from scipy.spatial.transform import Rotation

from support.audits import audited, having
from support.command import SHARED, in_process, needs_shared
from support.orbits import FAULTS, MISSION, Truth, export, simulate

pytestmark = [pytest.mark.usefixtures("no_pictures"), pytest.mark.xdist_group("audit")]

INERTIA = np.array(tomllib.loads(MISSION)["spacecraft"]["inertia_kg_m2"])
AT_BOUNDS = Truth(torque=0.999, friction=0.999, inertia=(1.045, 0.955, 1))
VALUES = pl.exclude("time [s]")
flown = cache(simulate)

EXPORTS = {
    "whole": lambda name, table: table,
    "three digits": lambda name, table: table.with_columns(VALUES.round_sig_figs(3)),
    "four decimals": lambda name, table: table.with_columns(VALUES.round(4)),
    "every eighth": lambda name, table: table[::8],
    "gaps": lambda name, table: table.filter(np.random.default_rng(len(name)).random(1200) > 0.1),
    "own times": lambda name, table: table[len(name) % 3 :: 4 if name == "attitude" else 2],
}


def test_a_flight_within_its_bounds_passes(tmp_path):
    result = audited(*export(tmp_path, flown(Truth())))
    assert result["verdict"] == "passed"
    passed = having(result, "passed")
    assert {*FAULTS, "attitude_error_deg", "torque_error_mNm", "speed_error_rad_s"} <= set(passed)
    assert passed["outside_torque_mNm"]["assumed"] == 0.02
    assert 0.012 < passed["outside_torque_mNm"]["seen"] <= 0.016
    error = np.abs(result["fitted_inertia_kg_m2"] - INERTIA)
    assert (
        error.max() < 0.003
        and (error < 2 * np.array(result["fitted_inertia_uncertainty_kg_m2"])).all()
    )


@pytest.mark.parametrize("form", EXPORTS)
def test_rounding_and_gaps_break_nothing(tmp_path, form):
    tables = {name: EXPORTS[form](name, one) for name, one in flown(AT_BOUNDS).items()}
    assert not having(audited(*export(tmp_path, tables)), "failed")


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", FAULTS)
def test_the_broken_assumption_is_named_with_its_time(tmp_path, name, seed):
    failed = having(audited(*export(tmp_path, simulate(FAULTS[name], seed=seed))), "failed")
    assert list(failed) == [name]
    truth = {"inertia_error": 0.2, "latency_s": 0.2, "outside_torque_mNm": 0.04}.get(name, 0.02)
    assert failed[name]["assumed"] < failed[name]["seen"] <= 1.07 * truth
    onset_s = FAULTS[name].from_s
    assert onset_s - 10 <= failed[name]["times"][0][0] <= (onset_s + 10 if onset_s else 60)


@pytest.mark.parametrize(
    ("truth", "name"),
    [
        (Truth(torque=1.3), "outside_torque_mNm"),
        (Truth(bias=1.3, noise=0.1), "rate_error_deg_s"),
        (Truth(inertia=(1.07, 1.07, 1.07)), "inertia_error"),
        (Truth(inertia=(1.2, 1.2, 1.2), slew_deg=0), "inertia_error"),
        (Truth(latency_s=0.2, slew_deg=0), "latency_s"),
        (Truth(friction=1.3), "torque_error_mNm"),
    ],
)
def test_what_is_broken_does_not_pass_however_little_shows(tmp_path, truth, name):
    for rows in (60, 1200):
        tables = {key: table[:rows] for key, table in flown(truth).items()}
        assert name not in having(audited(*export(tmp_path, tables)), "passed")


def test_an_inertia_that_looks_wrong_keeps_the_whole_from_passing(tmp_path):
    tables = simulate(Truth(inertia=(0.8, 0.8, 0.8), slew_deg=3))
    assert audited(*export(tmp_path, tables))["verdict"] == "unknown"


def test_a_few_samples_show_nothing(tmp_path):
    tables = {name: table[:3] for name, table in flown(Truth()).items() if name != "torques"}
    result = audited(*export(tmp_path, tables))
    assert not {*FAULTS} & set(having(result, "passed"))
    assert result["fitted_inertia_kg_m2"] is None


def test_wheels_that_count_the_other_way_are_named(tmp_path):
    tables = {name: table for name, table in flown(Truth()).items() if name != "torques"}
    tables["wheel-speeds"] = tables["wheel-speeds"].with_columns(-VALUES)
    arguments = export(tmp_path, tables)
    (failed,) = having(audited(*arguments), "failed").values()
    assert "negative" in failed["detail"] and "a, b, c, d" in failed["detail"]
    assert audited(*arguments, "--columns", "wheel-speeds=-a,-b,-c,-d")["verdict"] == "passed"


def test_a_jump_is_listed_and_spoils_nothing_else(tmp_path):
    tables = dict(flown(Truth()))
    values = tables["attitude"].to_numpy().copy()
    turned = Rotation.from_rotvec([0, 0.5, 0]) * Rotation.from_quat(values[500:, [2, 3, 4, 1]])
    values[500:, [2, 3, 4, 1]] = turned.as_quat()
    tables["attitude"] = pl.DataFrame(values, tables["attitude"].columns)
    result = audited(*export(tmp_path, tables))
    (jump,) = result["jumps"]
    assert (jump["from_s"], jump["until_s"]) == (124.75, 125)
    assert jump["angle_deg"] == pytest.approx(28.6, abs=0.2)
    assert list(having(result, "failed")) == ["attitude_error_deg"]


# Each pass's inertia over a wheel's, by a separate fit, and the start of its largest jumps.
INNOCUBE = {
    "policy_1215": ((742, 766, 148), {158, 310, 460, 610, 756, 908}),
    "policy_1030": ((743, 757, 156), {50, 120, 228}),
    "pd_1215": ((732, 771, 142), {130, 250, 370, 486, 610, 730}),
}


@needs_shared
@pytest.mark.parametrize("name", INNOCUBE)
def test_passes_in_orbit(tmp_path, name):
    folder, (ratios, jumps) = SHARED / "cases/flight/innocube", INNOCUBE[name]
    arguments = [folder / "mission.toml", "--page", tmp_path / "audit.html"]
    for table in ("attitude", "rates", "wheel-speeds"):
        arguments += [f"--{table}", folder / f"{name}_{table.replace('-', '_')}.csv"]
    result = audited(*arguments)
    fitted = np.diag(result["fitted_inertia_kg_m2"]) / 0.00005
    assert (np.abs(fitted / ratios - 1) < [0.1, 0.1, 0.25]).all()
    assert jumps <= {one["from_s"] for one in result["jumps"]}
    assert {"latency_s", "torque_error_mNm"} <= set(having(result, "unknown"))
    text = in_process("audit", *arguments).out
    assert "Samples are 2 s apart" in text and "cannot show the latency" in text
