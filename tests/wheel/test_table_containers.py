"""Tables that are compressed, in a workbook, torn or summed up."""

import gzip
import io
import zipfile
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
import xlsxwriter

from safehold_offline.wheel.recording import read_recording
from safehold_offline.wheel.telemetry.options import Reading
from safehold_offline.wheel.telemetry.table import read_table
from safehold_runtime.errors import InputError

HEADER = ["time_s", "speed_rad_s", "friction_mNm"]
ROWS = [[n, 100.5 + n, 4 + n / 64] for n in range(100)]
LINES = [",".join(map(str, row)) for row in [HEADER, *ROWS]]
TEXT = "\n".join(LINES).encode()
NUMBERED = {
    "time": "1", "speed": "2", "friction": "3",
    "time_unit": "s", "speed_unit": "rad/s", "torque_unit": "mNm",
}  # fmt: skip


def zipped(**files):
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return out.getvalue()


def workbook(date_format="yyyy-mm-dd hh:mm:ss", corner=(0, 0), **sheets):
    with xlsxwriter.Workbook(out := io.BytesIO(), {"default_date_format": date_format}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(corner[0] + number, corner[1], row)
    return out.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "wheel").write_bytes(content)
        return read_recording([tmp_path / "wheel"], Reading(**options))

    return read


def assert_rows(recording, without=()):
    kept = np.delete(ROWS, list(without), axis=0)
    assert recording.time_s - recording.time_s[0] == pytest.approx(kept[:, 0] - kept[0, 0])
    assert recording.speed_rad_s.tolist() == kept[:, 1].tolist()
    assert recording.friction_mNm.tolist() == kept[:, 2].tolist()


def timed(times, *names):
    rows = [[*time, *row[1:]] for time, row in zip(times, ROWS, strict=True)]
    return [[*names, *HEADER[1:]], *rows]


MOMENTS = [datetime(2025, 3, 14, 23, 59, 30) + timedelta(seconds=n) for n in range(100)]
TABLE = [HEADER, *ROWS]
WRAPPED = {
    "gzip": lambda: gzip.compress(TEXT),
    "gzip in parts": lambda: gzip.compress(TEXT[:500]) + gzip.compress(TEXT[500:]),
    "gzip of UTF-16": lambda: gzip.compress(TEXT.decode().encode("utf-16")),
    "zip": lambda: zipped(**{"a/": "", "a/wheel.csv": TEXT, "__MACOSX/a/._wheel.csv": "x"}),
    "xlsx": lambda: workbook(Data=TABLE),
    "zip of xlsx": lambda: zipped(wheel=workbook(Data=TABLE)),
    "xlsx with notes": lambda: workbook(
        corner=(2, 1), Notes=[["Speed test"]], Empty=[], Data=[["Run 4,\nMay"], [], *TABLE]
    ),
    "xlsx with totals": lambda: workbook(Data=[*TABLE, [], ["Total", "=SUM(B2:B101)", 9]]),
    "xlsx with dates": lambda: workbook(Data=timed([[one] for one in MOMENTS], "Time")),
    "xlsx with date and time apart": lambda: workbook(
        Data=timed([[one.date(), f"{one:%T}"] for one in MOMENTS], "Date", "Time")
    ),
    "xlsx with durations": lambda: workbook(
        "[h]:mm:ss", Data=timed([[timedelta(seconds=86350 + n)] for n in range(100)], "Time")
    ),
}


@pytest.mark.parametrize("name", WRAPPED)
def test_each_container_gives_the_same_samples(read, name):
    assert_rows(read(WRAPPED[name]()))


def test_one_of_several_like_sheets_is_chosen_by_name(read):
    content = workbook(RW1=TABLE[:50], RW2=TABLE)
    with pytest.raises(InputError, match=r"(?s)several sheets.*'RW1', 'RW2'.*--sheet"):
        read(content)
    with pytest.raises(InputError, match="no data on 'RW3'"):
        read(content, sheet="RW3")
    assert_rows(read(content, sheet="rw2"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: gzip.compress(TEXT)[:-30], "cannot be unpacked"),
        (lambda: workbook(Data=TABLE)[:-30], "cannot be unpacked"),
        (lambda: zipped(a=TEXT, b=TEXT), "archive of 2 files"),
        (lambda: zipped(**{"[Content_Types].xml": "a letter"}), "cannot be read as a workbook"),
        (lambda: workbook(Data=[]), "is empty"),
        (lambda: workbook(corner=(1_000_000, 16_000), Data=TABLE), "more than the limit"),
        (lambda: workbook(corner=(4, 0), Data=[*TABLE, [100, "x", 1]]), "line 106.*'x' is not"),
    ],
)
def test_a_bad_container_is_named(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content())


def parquet(rows):
    pl.DataFrame({"time": np.zeros(rows)}).write_parquet(out := io.BytesIO())
    return out.getvalue()


@pytest.mark.parametrize(
    "packed",
    [
        lambda: gzip.compress(TEXT * 100),
        lambda: zipped(a=TEXT * 100),
        lambda: workbook(Data=[[1] * 20] * 300),
        lambda: parquet(100_000),
    ],
)
def test_the_limit_is_on_what_a_file_unpacks_to(tmp_path, packed):
    (tmp_path / "wheel").write_bytes(packed())
    with pytest.raises(InputError, match="unpacks to more than the limit of 50,000 bytes"):
        read_table(tmp_path / "wheel", bool, 50_000)


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("quote", ["", '"'])
@pytest.mark.parametrize(
    ("row", "tear"),
    [
        (40, lambda line: line[:7] + line),
        (40, lambda line: line[:7]),
        (40, lambda line: line[7:]),
        (40, lambda line: "Rebooting \xff\x81"),
        (0, lambda line: line[7:]),
        (0, lambda line: "Ready"),
        (99, lambda line: line[:7]),
        (99, lambda line: line[:7] + "\0" * 20),
    ],
)
def test_a_torn_line_is_skipped(read, header, quote, row, tear):
    lines = [",".join(f"{quote}{cell}{quote}" for cell in one) for one in ROWS]
    lines[row] = tear(lines[row])
    content = "\n".join(LINES[:header] + lines).encode("latin-1")
    recording = read(content, **({} if header else NUMBERED))
    assert_rows(recording, without=[row])
    assert recording.notes == (f"one torn line was skipped (line {row + 1 + header})",)


def test_a_line_that_is_torn_within_its_time_is_skipped(read):
    recording = read("\n".join([*LINES[:41], "40" + LINES[42], *LINES[43:]]).encode())
    assert_rows(recording, without=[40, 41])
    assert "line 42" in recording.notes[0]


def test_a_column_that_few_rows_fill_tears_no_line(read):
    lines = [LINES[0] + ",remark", *LINES[1:50], LINES[50] + ',"two\nlines"', *LINES[51:]]
    recording = read("\n".join(lines).encode())
    assert_rows(recording)
    assert not recording.notes


@pytest.mark.parametrize(
    "rows", ["Total,15000,477", ",,\nAverage:,150,4.8\nStd. dev.,29,0.5", "GRAND TOTAL,,477"]
)
def test_totals_are_skipped(read, rows):
    recording = read(TEXT + b"\n" + rows.encode())
    assert_rows(recording)
    assert "of totals" in recording.notes[0]
