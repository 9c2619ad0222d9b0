import csv
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from safehold_models.train_wheel import FOLDER
from safehold_offline.wheel.analysis import Answer
from safehold_offline.wheel.classify import classify
from safehold_offline.wheel.recording import Recording
from safehold_offline.wheel.simulate import Fleet, simulate
from support.command import assert_bad_input, safehold
from support.wheels import example_model, fly, plain_wheel, run, write_csv, write_wheel

LONG = ("N", "C3", "A1", "N")


@pytest.fixture(scope="module")
def classified(tmp_path_factory):
    """One run, since each proves its regions anew."""
    folder = tmp_path_factory.mktemp("classified")
    series = [simulate(Fleet(), label, 8, n).series for n, label in enumerate(LONG)]
    speed = np.concatenate([one.speed_rad_s for one in series])
    friction = np.concatenate([one.friction_mNm for one in series])
    speed[500::1000] *= 2
    speed[9000:9400], friction[20_000:20_100] = np.nan, np.nan
    sweep, torque = plain_wheel()
    fine = np.arange(0, 7999.25, 0.25)
    files = [
        write_wheel(folder / "long.csv", speed, friction),
        write_wheel(folder / "steady.csv", 150 + sweep / 100, 7 + torque / 100),
        write_wheel(folder / "short.csv", sweep[:2000], torque[:2000]),
        write_csv(
            folder / "fast.csv",
            time_ms=1000 * fine,
            speed_rpm=np.interp(fine, np.arange(8000), sweep) * 30 / np.pi,
            friction_Nm=(1 + torque[fine.astype(int)]) / 1000,
        ),
    ]
    outputs = "--trend", folder / "trend.csv", "--plot", folder / "plots"
    done = run("classify", FOLDER, *files, *outputs, "--json")
    assert done.code == 0
    results = {Path(one["file"]).stem: one for one in done.json["results"]}
    return folder, results, fly(example_model(), speed, friction).values()


def test_a_long_file_gives_the_boards_features_bit_for_bit(classified):
    _, results, board = classified
    assert tuple(verdict.label for verdict in board) == LONG
    for window, verdict in zip(results["long"]["windows"], board, strict=True):
        assert window["label"] == verdict.label
        for name, value in verdict.features._asdict().items():
            if name not in ("speed_range_rad_s", "leaps"):
                printed = np.float32(window[name.replace("s_rad", "s_per_rad")])
                assert printed.tobytes() == np.float32(value).tobytes(), name


def test_the_most_urgent_window_labels_a_file_and_gives_its_reason(classified):
    result = classified[1]["long"]
    assert (result["label"], result["certified"]) == ("C3", True)
    assert "rises that soon fell back" in result["reason"]
    assert "window from 8000.0 (of 4 windows: 2 N, 1 C3, 1 A1)" in result["reason"]


@pytest.mark.parametrize(
    ("name", "reason"),
    [("steady", "speed varied too little"), ("short", "too much data is missing")],
)
def test_cannot_tell_says_why(classified, name, reason):
    result = classified[1][name]
    assert (result["label"], result["certified"], result["dry_mNm"]) == (None, False, None)
    assert reason in result["reason"]


def test_other_units_and_a_faster_rate_are_brought_to_the_models(classified):
    result = classified[1]["fast"]
    assert (result["label"], result["dry_mNm"]) == ("A2", pytest.approx(5, abs=0.02))
    assert "a sample every 0.25 s" in result["notes"][0]


def test_each_window_has_a_row_of_the_trend_and_each_file_a_plot(classified):
    folder, results, _ = classified
    rows = csv.DictReader((folder / "trend.csv").read_text().splitlines())
    assert [row["label"] for row in rows] == [*LONG, "", "", "A2"]
    for name in results:
        assert (folder / "plots" / f"{name}.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("doubtful", [0, 1])
def test_a_healthy_file_is_certified_only_if_each_window_is(doubtful):
    speed, friction = (np.float32(np.tile(one, 2)) for one in plain_wheel())
    answers = (Answer("", label="N", certified=window != doubtful) for window in range(2))
    classifier = SimpleNamespace(model=example_model(), answer=lambda _: next(answers))
    answer = classify(classifier, Recording("", np.arange(16000.0), speed, friction, 1.0)).answer
    assert (answer.label, answer.certified) == ("N", False)


def test_bad_input_is_one_message_and_exit_2(tmp_path):
    (tmp_path / "wheel.csv").write_text("time,speed_rpm,friction_Nm\n01/02/2025 10:00:00,1,2")
    done = safehold("classify", FOLDER, tmp_path / "wheel.csv")
    assert_bad_input(done, "wheel.csv, line 2", "ambiguous date", "--date-order")
