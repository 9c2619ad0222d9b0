"""One recording, written as each ground system and spreadsheet would write it."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from safehold_offline.certify.pairs import read_pairs
from safehold_offline.wheel.recording import read_recording
from safehold_offline.wheel.telemetry.channels import NoTorqueError, paths_of
from safehold_offline.wheel.telemetry.labels import read_labels
from safehold_offline.wheel.telemetry.options import Reading
from safehold_offline.wheel.telemetry.units import Kind, factor, quantity
from safehold_runtime.errors import InputError

START = datetime(2025, 3, 14, 23, 59, 30, tzinfo=UTC)
SECONDS = 2.0 * np.arange(40)
RPM = 1500.25 - 70 * np.arange(40)
SPEED = RPM * np.pi / 30
FRICTION = np.round(4 * np.sign(RPM) + 0.02 * SPEED, 3)
CLEAN = "time_s,speed_rad_s,friction_mNm"
STATED = {"speed_unit": "rpm", "torque_unit": "mNm"}


def rows(pattern):
    return [
        pattern.format(
            s=s, ms=round(1000 * (START.timestamp() + s)), at=START + timedelta(seconds=s),
            rpm=rpm, w=w, deg=6 * rpm, f=f, nm=f / 1000,
        )
        for s, rpm, w, f in zip(SECONDS, RPM, SPEED, FRICTION, strict=True)
    ]  # fmt: skip


def text(header, pattern, end="\n"):
    return end.join([header, *rows(pattern)])


PLAIN = rows("{s},{w},{f}")
DATED = "Time,Speed (rpm),Friction (mNm)"
INFLUX = (
    "#group,false,false,false,false,false\n"
    "#datatype,string,long,dateTime:RFC3339,double,double\n"
    "#default,_result,,,,\n"
    ",result,table,_time,"
)


@pytest.fixture
def read(tmp_path):
    def read(files, **options):
        files = files if isinstance(files, dict) else {"wheel.csv": files}
        for name, content in files.items():
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_recording(paths_of("+".join(files), tmp_path), Reading(**options))

    return read


def assert_same(recording, kept=slice(None)):
    assert recording.time_s - recording.time_s[0] == pytest.approx(SECONDS[kept] - SECONDS[kept][0])
    assert recording.speed_rad_s == pytest.approx(SPEED[kept], rel=1e-6)
    assert recording.friction_mNm == pytest.approx(FRICTION[kept], rel=1e-6)
    assert recording.period_s == 2


EXPORTS = {
    "clean": (text(CLEAN, "{s},{w},{f}"), {}),
    "case and order": (text("FRICTION [Nm],Speed (deg/s),TIME [s]", "{nm},{deg},{s}"), {}),
    "row of units": (text("time,speed,friction\ns,RPM,N·m", "{s},{rpm},{nm}"), {}),
    "units by option": (
        text("time,speed,friction", "{ms},{rpm},{f}"), {"time_unit": "ms", **STATED},
    ),
    "columns by option": (
        text("met_s,rw1,rw2,drag", "{s},0,{rpm},{f}"),
        {"time": "met", "speed": "RW2", "friction": "4", **STATED},
    ),
    "no header": (
        "\r\n".join(rows("  {f}  {s} {rpm}")),
        {"time": "2", "speed": "3", "friction": "1", "time_unit": "s", **STATED},
    ),
    "grafana": (
        text('\ufeff"Time","Speed","Friction"', "{at:%F %T},{rpm} rpm,{f} mNm", "\r\n"), {},
    ),
    "grafana for excel": (
        text('sep=,\n"Time","Speed","Friction"', "{at:%F %T}.000,{deg} °/s,{nm} Nm"), {},
    ),
    "grafana long form": (
        text("Series;Time;Value", '"speed";{at:%FT%T}Z;{rpm}\n"friction";{at:%FT%T}Z;{f}'), STATED,
    ),
    "long form, some names padded": (
        text("Series;Time;Value", "speed;{at:%FT%T}Z;{rpm}\nfriction;{at:%FT%T}Z;{f}")
        .replace("friction;", "friction ;", 9),
        STATED,
    ),
    "grafana panels": (
        {
            "a.csv": text("Time,X,Y", "{at:%F %T},{rpm} rpm,1 rpm"),
            "b.csv": text("Time,X,Y", "{at:%F %T},{f} mNm,1 mNm"),
        },
        {"speed": "X", "friction": "X"},
    ),
    "files named for channels": (
        {
            "rw_friction.csv": text("Time,Value", "{at:%F %T},{f}"),
            "rw_speed.csv": text("Time,Value", "{at:%F %T},{rpm}"),
        },
        STATED,
    ),
    "yamcs": (
        text(
            "Time\t/SAT/RW1/Speed\t/SAT/RW1/Speed_RAW\t/SAT/RW1/Speed_MONITORING\t/SAT/RW1/Friction",
            "{at:%FT%T}.000Z\t{rpm}\t77\tIN_LIMITS\t\n{at:%FT%T}.000Z\t\t\t\t{f}",
        ),
        STATED,
    ),
    "cosmos": (
        text(
            "%TARGET,PACKET,RECEIVED_TIMEFORMATTED,PACKET_TIMEFORMATTED,RW_SPEED,RW_FRICTION",
            "SAT,ADCS,2025/04/01 00:00:00.000,{at:%Y/%m/%d %T}.000,{rpm},{f}",
        ),
        STATED,
    ),
    "cosmos seconds": (
        text("PACKET_TIMESECONDS\tSAT ADCS SPEED\tSAT ADCS FRICTION", "{s}\t{rpm}\t{f}"), STATED,
    ),
    "decimal commas under a title": (
        "Wheel 2, March;;\n;;\n"
        + text("Time;Speed [rpm];Friction [mNm]", "{at:%d/%m/%Y %T};{rpm};{f}").replace(".", ","),
        {},
    ),
    "a title with our names": (
        "Time, speed and friction\n"
        + text("Time [s];X [rpm];Y [mNm]", "{s};{rpm};{f}").replace(".", ","),
        {"speed": "2", "friction": "3"},
    ),
    "separators in a name": (text("time_s,speed |w|; rpm,friction_mNm", "{s},{rpm},{f}"), {}),
    "spaces under a title": (
        text("Wheel 2, speed log\ntime_s speed [rpm]  friction_mNm", "{s} {rpm} {f}"), {},
    ),
    "no header and decimal commas": (
        "\n".join(rows("{s};{rpm};{f}")).replace(".", ","),
        {"time": "1", "speed": "2", "friction": "3", "time_unit": "s", **STATED},
    ),
    "thousands": (text(DATED, '{at:%m/%d/%Y %I:%M:%S %p},"{rpm:,}",{f}'), {}),
    "day of year": (text(DATED, "{at:%Y-%jT%T},{rpm},{f}"), {}),
    "date and time apart": (text("Date," + DATED, "{at:%d %b %Y},{at:%T},{rpm},{f}"), {}),
    "numpy's savetxt": (text("#  time_s speed_rpm friction_mNm\n# by hand", "{s} {rpm} {f}"), {}),
    "prefix as a word": (text("time_s,speed_rpm,friction_milli_Nm", "{s},{rpm},{f}"), {}),
    "prefixed speed": (text("time_s,speed_kilo_rpm,friction_mNm", "{s},{rpm}e-3,{f}"), {}),
    "one named wheel": (text("wheel," + CLEAN, "RW2,{s},{w},{f}").replace("RW2", " rw2", 20), {}),
    "no header, from 1": (
        "\n".join(rows("1,{s},{rpm},{f}")),
        {"time": "2", "speed": "3", "friction": "4", "time_unit": "s", **STATED},
    ),
    "influxdb": (
        text(INFLUX + "speed_rpm,friction_mNm", ",mean,0,{at:%FT%T}Z,{rpm},{f}", "\r\n"), {},
    ),
    "influxdb long form": (
        text(INFLUX + "_value,_field", ",,0,{at:%FT%T}Z,{f},friction_mNm") + "\n\n"
        + text(INFLUX + "_value,_field", ",,1,{at:%FT%T}Z,{rpm},speed_rpm"),
        {},
    ),
    "RPMs in a heading": (text("time_s,RPMs,friction_mNm", "{s},{rpm},{f}"), {}),
    "RPMs in cells": (text("time_s,speed,friction_mNm", "{s},{rpm} RPMs,{f}"), {}),
    "Ncm": (text("time_s,speed [min^-1],friction_Ncm", "{s},{rpm},{f}e-1"), {}),
    "per minute": (text("time_s,speed_min^-1,friction [N·cm]", "{s},{rpm},{f}e-1"), {}),
    "per minute below": (text("time,speed,friction\ns,1/min,mNm", "{s},{rpm},{f}"), {}),
    "per minute raised": (text("time_s,speed / min⁻¹,friction_mNm", "{s},{rpm},{f}"), {}),
    "compact date and time apart": (text("Date," + DATED, "{at:%Y%m%d,%H%M%S},{rpm},{f}"), {}),
    "newest first": ("\n".join([CLEAN, *PLAIN[::-1]]), {}),
    "overlapping exports": ("\n".join([CLEAN, *PLAIN[:30], "", ",,", CLEAN, *PLAIN[20:]]), {}),
    "friction opposes speed": (
        text(CLEAN, "{s},{w},-{f}").replace("--", ""), {},
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", EXPORTS)
def test_each_export_gives_the_same_samples(read, name):
    files, options = EXPORTS[name]
    assert_same(read(files, **options))


@pytest.mark.parametrize(
    "form",
    [
        "%Y%m%dT%H%M%S",
        "%Y%m%dT%H%M%S.000Z",
        "%Y%m%dT%H%M%S+0000",
        "%Y%m%d%H%M%S",
        "%Y%m%d%H%M%S000",
        "%Y%m%d%H%M%S.0",
        "%Y%m%d_%H%M%S",
        "%Y%m%d-%H%M%S",
        "%Y%jT%H%M%S",
        "%Y-%m-%d_%H-%M-%S",
        "%Y-%m-%dT%H%M%SZ",
    ],
)
def test_compact_stamps(read, form):
    recording = read(text(DATED, "{at:" + form + "},{rpm},{f}"))
    assert_same(recording)
    assert recording.time_s[0] == START.timestamp()


@pytest.mark.parametrize(("name", "unit"), [("time_us", None), ("time", "us")])
def test_a_count_with_a_unit_is_no_compact_stamp(read, name, unit):
    lines = [f"{20240131120000 + n},1,2" for n in range(40)]
    recording = read("\n".join([f"{name},speed_rpm,friction_mNm", *lines]), time_unit=unit)
    assert recording.period_s == pytest.approx(1e-6, rel=0.01)


@pytest.mark.parametrize(
    "time",
    [
        pl.Series("time_s", SECONDS),
        pl.Series("time", [timedelta(seconds=s) for s in SECONDS]),
        pl.Series("time", [START + timedelta(seconds=s) for s in SECONDS]),
        pl.Series("time", rows("{at:%F %T}")),
        pl.Series("time", rows("{at:%Y%m%d%H%M%S}")).cast(pl.Int64),
    ],
)
def test_parquet(tmp_path, time):
    columns = {"Speed_RPM": RPM.astype(np.float32), "friction_Nm": FRICTION / 1000}
    pl.DataFrame(columns).with_columns(time).write_parquet(tmp_path / "wheel.parquet")
    assert_same(read_recording([tmp_path / "wheel.parquet"]))


def test_gaps_and_empty_cells_stay_missing(read):
    lines = [*PLAIN[:5], f"10,,{FRICTION[5]}", "12,,NaN", f"14,{SPEED[7]},#N/A", *PLAIN[20:]]
    recording = read("\n".join([CLEAN, *lines]))
    assert_same(recording, np.r_[:5, 20:40])
    series = recording.series(2.0, "N")
    assert np.flatnonzero(np.isnan(series.friction_mNm)).tolist() == list(range(5, 20))


def test_channels_at_different_times_are_interpolated_but_not_across_a_gap(read):
    later = [f"{s + 1},{(a + b) / 2}" for s, a, b in zip(SECONDS, RPM, RPM[1:], strict=False)]
    files = {
        "a.csv": "\n".join(["time_s,speed_rpm", *later[:10], *later[20:]]),
        "b.csv": text("time_s,friction_mNm", "{s},{f}"),
    }
    assert_same(read(files), np.r_[1:10, 21:39])


def test_zones_are_applied_and_a_date_order_settles_a_date(read):
    stamps = ["01/02/2025 10:00:00Z", "01/02/2025 12:00:02+02:00", "01/02/2025 06:30:04 -0330"]
    content = "\n".join([DATED, *(f"{stamp},100,4" for stamp in stamps)])
    for order, day in (("dmy", "2025-02-01"), ("mdy", "2025-01-02")):
        recording = read(content, date_order=order)
        assert list(map(recording.stamp, recording.time_s)) == [f"{day} 10:00:0{s}" for s in "024"]


def test_stale_values_count_as_missing(read):
    frozen = [f"{s},{SPEED[-1]},{FRICTION[-1]}" for s in range(80, 400, 2)]
    recording = read("\n".join([CLEAN, *PLAIN, *frozen]))
    assert_same(recording)
    assert "160 stale repeats" in recording.notes[0]
    filled = text(CLEAN, "{s},{w},{f}\n{s:.0f}.5,{w},{f}")
    assert_same(read(filled, filled_down=True))


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (text("time_s,speed_rpm", "{s},{rpm}"), {}, "no friction column.*'speed_rpm'"),
        (text("time_s,friction_Nm", "{s},{f}"), {}, "no speed column"),
        (text("speed_rpm,friction_Nm", "{rpm},{f}"), {}, "no time column"),
        (text(CLEAN, "{s},{w},{f}"), {"speed": "tacho"}, "no column 'tacho'"),
        (text("time_s,speed 1,speed 2,friction", "{s},1,2,3"), STATED, "several speed columns"),
        (text("time_s,speed,friction_Nm", "{s},1,2"), {}, "'speed': its unit is not stated"),
        (text("time_s,speed_rpm,friction", "{s},1,2"), {}, "(?s)not stated.*--torque-unit"),
        (text("time,speed_rpm,friction_Nm", "{ms},1,2"), {}, "(?s)not stated.*--time-unit"),
        (text("time_s,speed [Hz],friction_Nm", "{s},1,2"), {}, "'Hz' is not the unit of"),
        (text("time_s,speed_rpm,friction [N/m]", "{s},1,2"), {}, "'N/m' is not the unit of"),
        (text("time_s,speed_x1000_rpm,friction_Nm", "{s},1,2"), {}, "'x1000 rpm' is not the unit"),
        (text("time_s,speed_rpm,friction x100 (Nm)", "{s},1,2"), {}, "'x100 Nm' is not the unit"),
        (f"{CLEAN}\n0,1,2\ntime_s,speed_rpm,friction_mNm\n1,9,2", {}, "line 3.*first heading"),
        (text("wheel_id," + CLEAN, "1,{s},1,2\n2,{s}1,3,4"), {}, "line 3.*names a second wheel"),
        (text(CLEAN, "{s},{w},{f}"), STATED, "is in rad s, but --speed-unit says rpm"),
        (text("time_s,speed_rpm,motor_torque_Nm", "{s},1,2"), {}, "takes the inertia"),
        (DATED + "\n01/02/2025 10:00:00,1,2", {}, "line 2.*'01/02/2025 10:00:00' is an ambiguous"),
        (DATED + "\n13/02/2025 10:00,1,2\n02/14/2025 10:00,1,2", {}, "line 3.*like the others"),
        (DATED + "\n23:59:59,1,2\n00:00:01,1,2", {}, "line 3.*has no date"),
        ("time_s;speed_rpm;friction_Nm\n0;1,500;2", {}, "'1,500' is ambiguous"),
        (CLEAN + "\n0,1,2\n1,1,5,2", {}, "line 3: has more cells"),
        (CLEAN + "\n0,1,2\n\n1,fast,2", {}, "line 4.*'fast' is not a number"),
        (text(CLEAN, "{s},1,2\n{s},3,4"), {}, "second, different value for one time"),
        (text(CLEAN, "{s},1,"), {}, "'friction_mNm': it has no value"),
        (CLEAN, {}, "no rows of data"),
        ("", {}, "is empty"),
        (np.random.default_rng(0).bytes(3000), {}, "is not text, a workbook or Parquet"),
        (b"PAR1 cut short", {}, "is not a whole table"),
        ("a," * 5000 + "time\n1", {}, "more than 4,096 columns"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_telemetry_names_the_file_and_the_cause(read, content, options, message):
    with pytest.raises(InputError, match=r"wheel\.csv") as caught:
        read(content, **options)
    caught.match(message)


@pytest.mark.parametrize("encoding", ["cp1252", "mac_roman", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize(
    "content",
    [
        text("time_s,speed_rpm,friction_µNm", "{s},{rpm},{f}e3"),
        text("time,speed,friction\ns,rpm,µNm", "{s},{rpm},{f}e3"),
        text(DATED, "{at:%F %T},{rpm},{f}") + "e3 µNm",
    ],
    ids=["heading", "row of units", "cell"],
)
def test_decoding_loses_no_prefix(read, encoding, content):
    assert_same(read(content.encode(encoding)))
    with pytest.raises(InputError, match="æNm"):
        read(content.encode("cp437"))


@pytest.mark.parametrize("micro", ["\u00b5", "\u03bc", "u", "\u00b5_", "micro "])
@pytest.mark.parametrize(
    ("header", "cell"),
    [
        ("friction_{}Nm", ""),
        ("Friction [{}N·m]", ""),
        ("friction\ns,rpm,{}Nm", ""),
        ("friction", " {}Nm"),
    ],
)
def test_micro_is_read_wherever_it_stands(read, micro, header, cell):
    row = "{s},{rpm},{f}e3" + cell.format(micro)
    assert_same(read(text("time_s,speed_rpm," + header.format(micro), row)))


LOST = ["\ufffd", "?", "Âµ", "Î¼", "ï¿½", "╡", "\uf06d", "&#181;", "$\\mu$", "10^-6", "1e-6"]


@pytest.mark.parametrize("prefix", [*LOST, "\u00d710⁻³", "0.001"])
def test_a_prefix_that_is_not_understood_is_never_dropped(read, prefix):
    headers = ["friction_{}Nm", "friction {} Nm", "friction_{}N_m", "friction {}[Nm]"]
    headers += ["friction ({}Nm)", "friction\ns,rpm,{}Nm", "friction_Nm\ns,rpm,{}Nm"]
    for header in headers:
        content = text("time_s,speed_rpm," + header.format(prefix), "{s},{rpm},{f}e3")
        with pytest.raises(InputError, match=r"friction|line 2"):
            read(content)
    content = text(f"time_s,speed_rpm,friction_{prefix}Nm", "{s},{rpm},{f}e3")
    assert_same(read(content, torque_unit="uNm"))
    with pytest.raises(InputError, match="line 2"):
        read(text("time_s,speed_rpm,friction", "{s},{rpm},{f}e3 " + prefix + "Nm"))


@pytest.mark.parametrize(
    ("header", "unit"),
    [
        ("time_?s,speed_rpm,friction_Nm", r"\?s"),
        ("time_s,speed_m_deg_s,friction_Nm", "m deg s"),
        ("time_s,speed_rpm,friction_ÂµNm", "ÂµNm"),
        ("time_s,speed_rpm,friction__Nm", "_Nm"),
        ("time_s,speed_rpm,friction [_Nm]", "_Nm"),
        ("time_s,speed_rpm,friction_Nm‰", "Nm‰"),
        ("time_s,speed_rpm,friction_Nm\ns,rpm,mNm", "nm or mNm"),
    ],
)
def test_an_unclear_unit_is_named(read, header, unit):
    with pytest.raises(InputError, match=f"'{unit}' is not the unit of"):
        read(text(header, "{s},{rpm},{f}"))


@pytest.mark.parametrize(
    "header",
    [
        "Time: s,Speed #1 (rpm),Friction τ [mNm]",
        "Time__s_,Speed_X+_rpm,Friction M (mNm)",
        "time_s,speed_10_rpm,friction_mNm\n[s],[U/min],[mN·m]",
        "time - s,Speed ω / rpm,Friction (Prüfstand) mNm",
    ],
)
def test_a_name_beside_a_unit_is_no_prefix(read, header):
    assert_same(read(text(header, "{s},{rpm},{f}")))


def test_recorded_pairs_lose_no_unit(tmp_path):
    path = tmp_path / "pairs.csv"
    path.write_text("angle,torque\n" + "1,2\n" * 8 + "1,2 mNm\n")
    with pytest.raises(InputError, match=r"line 10.*'2 mNm' has more than a number"):
        read_pairs(path, ["angle", "torque"], [])


def test_files_with_no_time_in_common_are_refused(read):
    files = {"a.csv": "time_s,speed_rpm\n0,1\n1,2", "b.csv": "time_s,friction_Nm\n7200,1\n7201,2"}
    with pytest.raises(InputError, match="no times in common"):
        read(files)


def test_a_file_of_speeds_alone_is_read_before_it_is_found_to_have_no_torque(read):
    content = text("Time,X,Y", "{at:%F %T},{rpm} rpm,2 RPM/s")
    with pytest.raises(NoTorqueError, match="80 values in rpm, RPM/s"):
        read(content)
    with pytest.raises(InputError, match="line 42"):
        read(content + "\nyesterday,1 rpm,2 RPM/s")


@given(st.lists(st.tuples(st.integers(0, 400), st.sampled_from(list(',;\t\n"e-:. 9é\0')))))
def test_damaged_text_is_read_or_refused(tmp_path_factory, edits):
    content = list(EXPORTS["grafana"][0][:401])
    for at, character in edits:
        content[at] = character
    path = tmp_path_factory.mktemp("damaged") / "wheel.csv"
    path.write_text("".join(content), encoding="utf-8")
    try:
        recording = read_recording([path])
    except InputError as error:
        named = error.path
    else:
        named = recording.name
        assert (np.diff(recording.time_s) > 0).all()
        assert np.isfinite([recording.speed_rad_s, recording.friction_mNm]).all()
    assert named == str(path)


@pytest.mark.parametrize(
    ("amount", "kind", "value"),
    [
        ("30 RPM", Kind.SPEED, np.pi),
        ("180deg/s", Kind.SPEED, np.pi),
        ("1 oz-in", Kind.TORQUE, 7.061552),
        ("2 N cm", Kind.TORQUE, 20),
        ("1 mNm/rpm", Kind.VISCOUS, 30 / np.pi),
        ("4e4 g cm^2", Kind.INERTIA, 0.004),
        ("0.004 kg·m²", Kind.INERTIA, 0.004),
        ("30 min^-1", Kind.SPEED, np.pi),
        ("30 rpm/s", Kind.ACCELERATION, np.pi),
        ("25 mNm/A", Kind.TORQUE_CONSTANT, 25),
        ("0.025 N·m / A", Kind.TORQUE_CONSTANT, 25),
        ("2.5 Ncm per amp", Kind.TORQUE_CONSTANT, 25),
        ("25 µNm mA^-1", Kind.TORQUE_CONSTANT, 25),
        ("1 oz-in/A", Kind.TORQUE_CONSTANT, 7.061552),
        ("1.5 h", Kind.TIME, 5400),
    ],
)
def test_amounts(amount, kind, value):
    assert quantity(amount, kind, "--option") == pytest.approx(value)


@pytest.mark.parametrize("amount", ["80", "rpm", "80 m/s", "-1 rpm", "1e999 rpm", "1 rpm**9**9**9"])
def test_bad_amounts_name_the_option(amount):
    with pytest.raises(InputError, match="--dead-band"):
        quantity(amount, Kind.SPEED, "--dead-band")


def test_a_unit_of_another_kind_is_no_unit():
    assert factor("m/s", Kind.TIME) is factor("rpm/s", Kind.SPEED) is None


@pytest.fixture
def labels(tmp_path):
    def labels(content):
        for name in ("a.csv", "b.csv"):
            (tmp_path / name).touch()
        (tmp_path / "labels.csv").write_text(content)
        return read_labels(tmp_path / "labels.csv")

    return labels


def test_labels_as_a_spreadsheet_saves_them(labels):
    found = labels(
        "Our wheels;;\nClass;Note;File name\n n ;;a.csv\n;;\nc2;x;a.csv+b.csv\nN;;./a.csv"
    )
    assert [([path.name for path in one.paths], one.label) for one in found] == [
        (["a.csv"], "N"),
        (["a.csv", "b.csv"], "C2"),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("file,label\na.csv,N\nb.csv,E1", "line 3, column 'label': 'E1' is not a known label"),
        ("file,label\na.csv,", "line 2.*the label is missing"),
        ("file,label\nc.csv,N", "line 2.*there is no file 'c.csv'"),
        ("file,label\na.csv,N\na.csv,A1", "line 3.*already labelled N"),
        ("file,kind\na.csv,N", "has no column 'label'"),
        ("file,label\n", "lists no series"),
    ],
)
def test_bad_labels_name_the_file_and_the_cause(labels, content, message):
    with pytest.raises(InputError, match=rf"labels\.csv.*{message}"):
        labels(content)
