"""Several wheels in one table, and columns that only look as if they told wheels apart."""

import numpy as np
import polars as pl
import pytest

from safehold_runtime.errors import InputError
from support.wheels import driven_wheel, measured, write_csv

COUNT = 700
EVERY = np.arange(COUNT)


def wheel(dry=3.0, start=0.0, seed=0, **tags):
    speed, friction, _ = driven_wheel(COUNT, dry=dry, seed=seed)
    table = pl.DataFrame(
        {"time_s": 1.0 * EVERY + start, "speed_rad_s": speed, "friction_mNm": friction}
    )
    return table.with_columns(**{name: pl.lit(tag) for name, tag in tags.items()})


@pytest.mark.parametrize("form", ["stacked", "sorted", "long"])
@pytest.mark.parametrize(
    ("column", "tags", "choice", "start", "dry"),
    [
        ("tags", ("sat=1,rw=1", "sat=1,rw=2"), "rw=2", 0.3, 6),
        ("source", ("RW-A", "RW-B"), "rw-b", 5000, 6),
        ("Serial No", ("0417", "0418"), "0418", 5000, 6),
        ("apid", (101, 102), "102", 0, 6),
        ("wer", ("links", "rechts"), "wer=rechts", 0.5, 6),
        ("unit", ("x", "y"), "Y", 0.1, 3.1),
    ],
)
def test_two_wheels_are_refused_until_one_is_chosen(
    tmp_path, form, column, tags, choice, start, dry
):
    table = pl.concat([wheel(**{column: tags[0]}), wheel(dry, start, 1, **{column: tags[1]})])
    if form == "sorted":
        table = table.sort("time_s", maintain_order=True)
    if form == "long":
        table = table.unpivot(index=["time_s", column], variable_name="_field", value_name="_value")
    table.write_csv(path := tmp_path / "wheels.csv")
    with pytest.raises(InputError, match=f"(?s)column '{column}'.*a second wheel.*--wheel"):
        measured(path)
    assert measured(path, "--wheel", choice)[0] == pytest.approx((dry, 0.015), rel=0.01)
    with pytest.raises(InputError, match=f"no rows tagged 'spare'.*{tags[1]}"):
        measured(path, "--wheel", "spare")


def test_a_tag_in_two_columns_needs_its_column(tmp_path):
    table = pl.concat([wheel(table=0, node=1), wheel(6, 0.5, table=1, node=2)])
    table.write_csv(path := tmp_path / "wheels.csv")
    with pytest.raises(InputError, match="in the columns 'table' and 'node'"):
        measured(path, "--wheel", 1)
    assert measured(path, "--wheel", "node=1")[0] == pytest.approx((3, 0.015), rel=0.01)


def test_two_wheels_with_no_tag_are_refused(tmp_path):
    pl.concat([wheel(), wheel(6, 0.3, 1)]).sort("time_s").write_csv(tmp_path / "wheels.csv")
    with pytest.raises(InputError, match="alternate between two series"):
        measured(tmp_path / "wheels.csv")


def test_two_wheels_on_a_bench_are_refused(tmp_path):
    table = pl.concat([wheel(unit="a"), wheel(6, unit="b")]).drop("time_s").gather_every(20)
    table.write_csv(tmp_path / "bench.csv")
    with pytest.raises(InputError, match="a second wheel"):
        measured(tmp_path / "bench.csv")
    assert measured(tmp_path / "bench.csv", "--wheel=b")[0] == pytest.approx((6, 0.015), rel=0.03)


@pytest.mark.parametrize("noise", [0, 1])
def test_modes_flags_and_counters_name_no_wheel(tmp_path, noise):
    speed, friction, _ = driven_wheel(COUNT)
    rest = friction - 3 - 0.015 * speed
    path = write_csv(
        tmp_path / "wheel.csv",
        time_s=EVERY,
        speed_rad_s=speed,
        friction_mNm=friction - (1 - noise) * rest,
        mode=np.where(speed > 200, "slew", "hold"),
        station=np.where(EVERY % 2, "north", "south"),
        counter=EVERY % 4,
        high=rest > 0.03,
        low=rest < 0,
        temperature=20 + EVERY // 100,
        state=np.where(EVERY < 300, "RW1 on", "RW1 warm"),
    )
    assert measured(path)[0] == pytest.approx((3, 0.015), rel=0.01)
