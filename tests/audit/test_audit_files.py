"""Tables as people export them, bad input, and the page's file."""

from datetime import datetime
from functools import cache

import numpy as np
import polars as pl
import pytest

from safehold_offline.audit.digits import rounding_of
from support.audits import audited, having
from support.command import assert_bad_input, in_process
from support.orbits import FAULTS, MISSION, export, simulate

pytestmark = [pytest.mark.usefixtures("no_pictures"), pytest.mark.xdist_group("audit")]

TIME = "time [s]"
VALUES = pl.exclude(TIME)


@cache
def tables():
    return simulate(FAULTS["outside_torque_mNm"])


def changed(name, change):
    return tables() | {name: change(tables()[name])}


def dated(table):
    since = pl.duration(microseconds=(pl.col(TIME) * 1e6).cast(pl.Int64))
    return table.select((datetime(2026, 3, 14, 23, 58) + since).alias("Time"), VALUES)


def scalar_last(table):
    return table.select(TIME, a="q1", b="q2", c="q3", d="q0")


def in_rpm(table):
    cells = (VALUES * 30 / np.pi).cast(pl.String) + " rpm"
    return table.with_columns(cells).rename(lambda name: name.removesuffix(" [rad/s]"))


ALIKE = {
    "dates": lambda: {name: dated(table) for name, table in tables().items()},
    "units in cells": lambda: changed("wheel-speeds", in_rpm),
    "wheels by name": lambda: changed("wheel-speeds", lambda x: x.select(x.columns[::-1])),
    "scalar named last": lambda: changed(
        "attitude", lambda x: x.select(TIME, qx="q1", qy="q2", qz="q3", qw="q0")
    ),
    "q0 last": lambda: changed("attitude", lambda x: x.select(TIME, "q1", "q2", "q3", "q0")),
    "either sign": lambda: changed(
        "attitude", lambda x: x.with_columns(VALUES * (pl.int_range(pl.len()) % 2 * 2 - 1))
    ),
    "newest first": lambda: changed("rates", pl.DataFrame.reverse),
    "a remark": lambda: changed("rates", lambda x: x.with_columns(mode=pl.lit("fine"))),
    "no lock": lambda: changed(
        "attitude", lambda x: x.with_columns(VALUES * (pl.int_range(pl.len()) % 50 != 7))
    ),
    "long form": lambda: changed(
        "rates", lambda x: x.unpivot(index=TIME, variable_name="series", value_name="value")
    ),
}


def assert_the_torque_doubles(result):
    failed = having(result, "failed")
    assert list(failed) == ["outside_torque_mNm"]
    assert failed["outside_torque_mNm"]["times"][0][0] == pytest.approx(150, abs=10)
    assert np.diag(result["fitted_inertia_kg_m2"]) == pytest.approx([0.3, 0.36, 0.18], rel=0.01)


@pytest.mark.parametrize("form", ALIKE)
def test_exports_give_one_result(tmp_path, form):
    result = audited(*export(tmp_path, ALIKE[form]()))
    assert_the_torque_doubles(result)
    assert result["began"] == ("2026-03-14 23:58:00" if form == "dates" else None)


def test_one_wide_table_with_decimal_commas_and_no_units(tmp_path):
    parts = [
        table.select(VALUES).rename(lambda name, key=key: f"{key[0]}_{name.split()[0]}")
        for key, table in tables().items()
    ]
    wide = tables()["rates"].select(met=TIME).hstack([x for part in parts for x in part])
    arguments = export(tmp_path, {"attitude": wide}, separator=";", decimal_comma=True)
    for key, part in zip(tables(), parts, strict=True):
        arguments += [f"--{key}", arguments[4], "--columns", f"{key}={','.join(part.columns)}"]
    assert_bad_input(in_process("audit", *arguments), "'met'", "--time-unit")
    units = "--time-unit s --rate-unit rad/s --speed-unit rad/s --torque-unit Nm"
    assert_the_torque_doubles(audited(*arguments, *units.split()))


@pytest.mark.parametrize(
    ("change", "words", "columns"),
    [
        (scalar_last, "scalar last", "attitude=d,a,b,c"),
        (lambda x: x.with_columns(-pl.col("q0")), "into the body", "attitude=q0,-q1,-q2,-q3"),
    ],
)
def test_another_convention_is_named_with_its_remedy(tmp_path, change, words, columns):
    arguments = export(tmp_path, changed("attitude", change))
    assert_bad_input(in_process("audit", *arguments), "attitude.csv", words, columns)
    assert_the_torque_doubles(audited(*arguments, "--columns", columns))


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("rates", lambda x: x.rename(lambda n: n.replace(" [rad/s]", "")), "--rate-unit"),
        ("rates", lambda x: x.rename({"y [rad/s]": "y [deg]"}), "'deg' is not the unit"),
        ("wheel-speeds", lambda x: x[:, :4], "has 3 columns of values"),
        ("attitude", lambda x: x.with_columns(VALUES * 57), "length 1"),
        ("rates", lambda x: x.with_columns(pl.col(TIME) + 3600), "in common"),
        ("torques", lambda x: x.with_columns(pl.col(TIME) + 3600), "in common"),
        ("rates", dated, "dates"),
        ("rates", lambda x: x[:2], "fewer than 3"),
        ("rates", lambda x: x.with_columns(VALUES * 1e300), "too large"),
    ],
)
def test_a_bad_table_is_named(tmp_path, name, change, words):
    run = in_process("audit", *export(tmp_path, changed(name, change)))
    assert_bad_input(run, f"{name}.csv", words)
    assert not (tmp_path / "audit.html").exists()


def test_bad_usage(tmp_path):
    arguments = export(tmp_path, tables())
    head, table = arguments[:3], arguments[4]
    for given, words in [
        (head, "Give a LOG"),
        (arguments[:5], "--rates"),
        ([*head, table], "neither"),
        ([*arguments, table], "takes no tables"),
        ([*head, "--states", table], "does not fit"),
        ([*arguments, "--columns", "rates"], "is not like"),
        ([*arguments, "--columns", "gyro=x,y,z"], "'gyro'"),
        ([*arguments, "--columns", "rates=x,x,z"], "3 different"),
        ([*arguments, "--columns", "rates=x,y,k"], "'k'"),
        ([*arguments, "--page", table], "is an input"),
        ([tmp_path, *arguments[1:]], "no evidence"),
    ]:
        assert_bad_input(in_process("audit", *given), words)


def test_a_mission_with_no_loop_has_nothing_to_audit(tmp_path):
    mission = MISSION.partition("latency")[0] + '[wheel.a]\nmodel = "wheel/model.toml"\n'
    assert_bad_input(
        in_process("audit", *export(tmp_path, tables(), mission)), "no loop", "friction"
    )


def test_the_page_replaces_only_its_like_and_an_old_one_never_passes_for_new(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mission, _, page, *given = export(tmp_path, tables())
    page.write_text("mine")
    assert_bad_input(in_process("audit", mission, *given), "--page")
    assert page.read_text() == "mine"
    page.unlink()
    for _ in range(2):
        assert audited(mission, *given)["page"] == "audit.html"
    assert "evidence, not proof" in page.read_text()
    assert_bad_input(in_process("audit", mission, *given[:2]))
    assert [path.name for path in tmp_path.glob("audit*")] == ["audit.html.earlier"]


@pytest.mark.parametrize("form", ["%.3g", "%.2f", "%.6e", "%.0f", "%r"])
def test_rounding_is_covered_and_not_by_much(form):
    random = np.random.default_rng(0)
    true = random.normal(size=(2000, 2)) * 10 ** random.uniform(-3, 3, (2000, 2))
    written = np.array([[float(form % one) for one in row] for row in true.tolist()])
    errors, allowed = np.abs(written - true), rounding_of(written)
    assert (errors <= allowed).all()
    assert np.median(allowed / np.maximum(errors, 2e-7 * np.abs(true))) < 20
