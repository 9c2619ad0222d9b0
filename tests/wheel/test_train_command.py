import shutil
from pathlib import Path

import numpy as np
import pytest

from safehold_models.train_wheel import FOLDER
from safehold_offline.read.mission import read_mission
from safehold_offline.read.sources import Source
from safehold_offline.read.wheel_model import read_wheel_model
from safehold_offline.wheel.score import score
from safehold_offline.wheel.simulate import Fleet, simulate_all
from safehold_runtime.errors import InputError
from support.wheels import run


@pytest.fixture(scope="module")
def labels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulated")
    done = run("simulate", "--out", folder, "--per-class", 8, "--duration", "4000 s", "--json")
    assert done.json["series"] == 104
    return Path(done.json["labels"])


def test_a_mission_uses_a_model_trained_with_stated_settings(labels, tmp_path):
    mission = shutil.copytree(FOLDER.parent, tmp_path / "mission")
    stated = "--dead-band", "90 rpm", "--bin-width", "1e-4 Nm"
    stated += "--dry-thresholds", "4.3,4.8,5.4 mNm"
    report = run("train", labels, "--out", mission / "wheel", *stated, "--json").json
    (wheel,) = read_mission(Source.at(mission / "mission.toml")).wheels
    settings = wheel.model.named
    assert (settings.window_samples, settings.bin_mNm) == (4000, np.float32(0.1))
    assert (settings.dead_band_rad_s, settings.a2_mNm) == pytest.approx((3 * np.pi, 4.8))

    counts = np.array(report["confusion"]["counts"])
    assert (report["training_windows"], report["test_windows"], counts.sum()) == (78, 26, 26)
    assert report["mean_accuracy"] == pytest.approx(np.trace(counts) / 26)
    assert report["mean_accuracy"] > 0.6
    assert not report["simulated_labels"]
    for rates, own in (
        (report["overall"]["anomaly"], np.arange(1, 13)),
        (report["by_type"]["D"], [10, 11, 12]),
        (report["by_urgency"]["2"], [2, 5, 8, 11]),
    ):
        right = counts[own][:, own].sum()
        assert rates["sensitivity"] == right / counts[own].sum()
        assert rates["positive_predictive_value"] == right / counts[:, own].sum()
    assert "positive predictive value" in (mission / "wheel" / "report.txt").read_text()


def test_mostly_healthy_telemetry_gives_a_model_that_says_it_is_simulated(tmp_path):
    pace = "--period", "4 s"
    run("simulate", "--out", tmp_path / "healthy", "--label", "N", "--per-class", 60, *pace)
    run("simulate", "--out", tmp_path / "ill", "--label", "A3", "--per-class", 3, *pace)
    files, model = sorted(tmp_path.glob("*/*_*.csv")), tmp_path / "model"
    done = run("train", "--healthy", *files, "--out", model)
    assert "Labels A to D are simulated" in done.out
    assert "of 13 healthy windows" in done.out
    assert "only simulated anomalies" in run("classify", model, tmp_path / "ill/A3_0001.csv").out

    unseen = (one.series for one in simulate_all(Fleet(period_s=4), 40, seed=9))
    counts = score(read_wheel_model(Source.at(model)), unseen).counts
    alarms = counts[:, 1:-1].sum(axis=1) / 40
    assert alarms[0] <= 0.05
    assert np.mean([alarms[2::3], alarms[3::3]]) >= 0.95


def test_a_class_with_too_few_examples_is_named_and_nothing_is_written(labels, tmp_path):
    few = labels.with_name("few.csv")
    lines = labels.read_text().splitlines()
    few.write_text("\n".join(one for one in lines if not one.startswith("D2") or "01." in one))
    with pytest.raises(InputError, match=r"few\.csv: too few examples: class D2 has 1 series"):
        run("train", few, "--out", tmp_path / "model")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--dead-band", "8"], "--dead-band: '8' has no unit"),
        (["--dry-thresholds", "5,4,6 mNm"], "not three increasing numbers"),
        (["--window", "10 s"], "a window would have 10 samples"),
        (["--friction", "drag"], r"N_0001\.csv: has no column 'drag'"),
    ],
)
def test_bad_options_are_refused(labels, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        run("train", labels, "--out", tmp_path, *options)


def test_a_test_on_training_series_is_refused(labels, tmp_path):
    with pytest.raises(InputError, match="also for training"):
        run("train", labels, "--test", labels, "--out", tmp_path)


def test_other_files_are_never_replaced(labels):
    for command in (("train", labels), ("simulate",)):
        with pytest.raises(InputError, match="already holds other files"):
            run(*command, "--out", labels.parent)
