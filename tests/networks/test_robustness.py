import csv
import io
import shutil
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import safehold_models
from safehold_offline.jobs import Deadline
from safehold_offline.jobs.cache import Entry
from safehold_offline.jobs.workers import TIMED_OUT
from safehold_offline.read.sources import Source
from safehold_offline.read.wheel_model import read_wheel_model
from safehold_offline.wheel.export import write_series
from safehold_offline.wheel.robustness.coverage import Coverage
from safehold_offline.wheel.robustness.perturbations import (
    PERTURBATIONS,
    crest,
    perturbed,
    strengths,
)
from safehold_offline.wheel.robustness.progress import (
    MAX_JOB_BYTES,
    open_progress,
    packed,
    unpacked,
)
from safehold_offline.wheel.robustness.report import as_text
from safehold_offline.wheel.robustness.results import CLASS_NAMES, clopper_pearson
from safehold_offline.wheel.robustness.sweep import Sweep, robustness
from safehold_offline.wheel.robustness.trials import TRIAL, run_trials
from safehold_offline.wheel.simulate import Fleet, simulate, simulate_all
from safehold_runtime.errors import InputError
from safehold_runtime.graph import evaluate
from support.wheels import finished_jobs, no_regions
from support.wheels import run as run_here

MODEL = Path(safehold_models.__file__).parent / "pointing/wheel"
SERIES = simulate(Fleet(), "N", 0).series
WINDOW = np.stack((SERIES.speed_rad_s, SERIES.friction_mNm))
SWEEP = Sweep(("gaussian", "scaling"), strengths=2, fresh=2)


def draws(name, sizes, samples=10, window=WINDOW):
    """By sample, strength, channel and time."""
    random = np.random.default_rng(0)
    return np.array(
        list(perturbed(PERTURBATIONS[name], window, 8000, sizes, samples, random)), float
    )


@pytest.mark.parametrize(
    ("name", "mean", "variance"), [("gaussian", 0, 1), ("uniform", 0, 1 / 3), ("poisson", 1, 1)]
)
def test_noise_is_in_units_of_each_channels_amplitude(name, mean, variance):
    noise = (draws(name, [0.01])[:, 0] - WINDOW) / (0.01 * np.ptp(WINDOW, axis=1)[:, None])
    np.testing.assert_allclose(noise.mean(axis=(0, 2)), mean, atol=0.02)
    np.testing.assert_allclose(noise.var(axis=(0, 2)), variance, rtol=0.03)
    assert abs(np.corrcoef(noise[0, 0], noise[1, 0])[0, 1]) < 0.05


def test_trend_and_scaling_run_from_half_the_strength_to_all():
    shares = np.linspace(0.05, 0.1, 10)[:, None, None]
    np.testing.assert_allclose(draws("scaling", [0.1])[:, 0], WINDOW * (1 + shares), rtol=1e-6)
    ramp = np.ptp(WINDOW, axis=1)[:, None] * np.arange(8000) / 8000
    np.testing.assert_allclose(draws("trend", [0.1])[:, 0] - WINDOW, shares * ramp, atol=1e-4)
    fresh = draws("scaling", [0.1], 30)[10:, 0, 0, 0] / WINDOW[0, 0] - 1
    assert len(set(fresh)) == 20
    assert 0.05 <= fresh.min() < fresh.max() <= 0.1


def test_missing_data_drops_both_channels_and_gaps_stay_gaps():
    gone = np.isnan(draws("missing", [0.001, 0.5]))
    assert (gone.sum(axis=3) == np.array([[8], [4000]])).all()
    assert (gone[:, :, 0] == gone[:, :, 1]).all()
    with_gap = np.where(np.arange(8000) < 100, np.float32(np.nan), WINDOW)
    assert (np.isnan(draws("gaussian", [0.1], window=with_gap)) == np.isnan(with_gap)).all()


@pytest.mark.parametrize("name", [name for name in PERTURBATIONS if name != "missing"])
def test_strengths_end_at_the_stated_signal_to_noise_ratio(name):
    sizes = strengths(PERTURBATIONS[name], crest(WINDOW), 5)
    change = draws(name, sizes[-1:])[-1, 0] - WINDOW
    ratio = 10 * np.log10(np.square(WINDOW).mean(axis=1) / np.square(change).mean(axis=1))
    assert sizes[0] == 0.001
    assert ratio.min() == pytest.approx(20 if name == "scaling" else 35, abs=0.3)


@pytest.mark.parametrize(("kept", "trials"), [(1, 10), (37, 50), (500, 500)])
def test_the_bound_is_clopper_pearsons(kept, trials):
    assert stats.binom.sf(kept - 1, trials, clopper_pearson(kept, trials)) == pytest.approx(0.05)
    assert clopper_pearson(0, trials) == 0


class Watched:
    """Workers that count the sweep's jobs, and lose all after the first few."""

    def __init__(self, workers, allowed=None):
        self.workers, self.allowed, self.trials, self.count = workers, allowed, 0, 1
        self.local, self.audit = self, workers.audit

    def run(self, jobs, *limits):
        if jobs and jobs[0].func is run_trials:
            kept = jobs[: self.allowed]
            self.trials += len(kept)
            yield from self.workers.run(kept, *limits)
            yield from ((position, TIMED_OUT) for position in range(len(kept), len(jobs)))
        else:
            yield from self.workers.run(jobs, *limits)

    def map(self, jobs, *limits):
        return self.workers.map(jobs, *limits)


@pytest.fixture(scope="module")
def labels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("series")
    table = write_series(folder, (one.series for one in simulate_all(Fleet(), 1, 7)), 1.0)
    (folder / "D2_0001.csv").rename(folder / "=D2.csv")
    table.write_text(table.read_text().replace("D2_0001", "=D2"))
    return table


@pytest.fixture(scope="module")
def swept(labels, tmp_path_factory):
    out, model = tmp_path_factory.mktemp("sweep"), tmp_path_factory.mktemp("model")
    shutil.copytree(MODEL, model, dirs_exist_ok=True)
    for path in model.glob("*.histograms"):
        rows = np.frombuffer(zlib.decompress(path.read_bytes()), "<f4").reshape(-1, 21)
        # Trimming the published constraints is slow, and one class shows it.
        whole = 2 if path.stem == "pulses" else None
        kept = [rows[rows[:, 0] == k][: None if k == whole else 3] for k in range(4)]
        path.write_bytes(zlib.compress(np.vstack(kept).tobytes()))
    options = "--perturbation scaling --perturbation Gaussian --strengths 2 --fresh 2 --jobs 1"
    run = run_here("robustness", model, labels, "--out", out, *options.split(), "--json")
    assert (run.code, run.json["verdict"]) == (0, "passed"), run.err
    return run.json, out


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_the_command_reports_rates_and_regions(swept):
    report, out = swept
    noisy = [r for r in report["rates"] if (r["perturbation"], r["class"]) == ("gaussian", "all")]
    assert noisy[0]["rate"] == 1 > noisy[-1]["rate"]
    assert noisy[-1]["snr_db"] == 35
    for row in report["rates"]:
        assert row["rate_box_alone"] <= row["rate"] <= row["detection_rate"]
    for row in report["end_to_end"]:
        assert row["label_kept_lower_95"] <= row["label_kept"] <= row["alarm_kept"]
    assert [row["verdict"] for row in report["regions"]] == ["proved"] * 8
    (trimmed,) = (row for row in report["regions"] if row["class"] == "C2")
    assert trimmed["published_verdict"] == "refuted"
    assert 0.5 <= trimmed["published_trimmed_to"] < 1
    for name in ("rates", "end_to_end", "regions"):
        assert len(table(out / f"{name}.csv")) == len(report[name])
    for name in ("rates", "detection", "end_to_end", "counterexamples", "regions"):
        assert (out / f"{name}.png").read_bytes().startswith(b"\x89PNG")


def test_each_counterexample_written_is_one(swept):
    report, out = swept
    rows, networks = table(out / "counterexamples.csv"), read_wheel_model(Source.at(MODEL)).networks
    assert len(rows) == sum(row["refuted"] for row in report["rates"] if row["class"] == "all")
    assert "./=D2.csv" in [row["file"] for row in rows]
    for row in rows:
        point, lower, upper = (
            np.float32([row[f"{name}_{k}"] for k in range(20)])
            for name in ("histogram", "lower", "upper")
        )
        assert ((lower <= point) & (point <= upper)).all()
        scores = evaluate(networks["D" in row["class"]], point)
        own, rival = (0 if "no" in row[key] else int(row[key][1]) for key in ("class", "rival"))
        assert own != rival
        assert scores[rival] >= scores[own]


@pytest.fixture
def jobs_run(labels, workers, monkeypatch):
    """Sweeps until the regions, and says why it ended and how many jobs it ran."""
    no_regions(monkeypatch)

    def run(out, sweep=SWEEP, allowed=None):
        watched = Watched(workers, allowed)
        return robustness(MODEL, labels, out, watched, Deadline(), sweep).reason, watched.trials

    return run


def test_an_interrupted_sweep_resumes_to_the_same_trials(swept, jobs_run, tmp_path):
    whole = finished_jobs(swept[1])
    assert jobs_run(tmp_path, allowed=1) == (f"{TIMED_OUT.reason}, with 1 of 2 jobs done", 1)
    assert jobs_run(tmp_path)[1] == len(whole) - 1
    assert finished_jobs(tmp_path) == whole
    damaged = tmp_path / "progress" / f"{min(whole)}.json"
    damaged.write_bytes(damaged.read_bytes()[:-40])
    assert jobs_run(tmp_path)[1] == 1
    assert jobs_run(tmp_path, replace(SWEEP, seed=1))[1] >= 2


def test_a_sweep_in_the_files_of_release_774e5a0_resumes(swept, jobs_run, tmp_path):
    whole, progress = finished_jobs(swept[1]), tmp_path / "progress"
    progress.mkdir()
    (progress / "about.json").write_text('{"format": 1}')
    for key in sorted(whole)[1:]:
        np.savez(progress / f"{key}.npz", trials=np.frombuffer(whole[key], TRIAL))
    shutil.copy(swept[1] / "rates.csv", tmp_path)  # of an earlier sweep, and in no listing
    (progress / "mine.npz").touch()
    assert jobs_run(tmp_path)[1] == 1
    assert finished_jobs(tmp_path) == whole
    assert [path.name for path in progress.glob("*.npz")] == ["mine.npz"]


def test_an_unfinished_sweep_replaces_no_file_of_the_users(jobs_run, tmp_path):
    open_progress(tmp_path)
    (tmp_path / "regions.csv").write_text("mine")
    with pytest.raises(InputError, match=r"regions\.csv: was not written by safehold"):
        jobs_run(tmp_path)


def saved(save, trials):
    save(data := io.BytesIO(), trials=trials)
    return data.getvalue()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda trials: bytes(MAX_JOB_BYTES) + saved(np.savez, trials),
        lambda trials: saved(np.savez_compressed, np.resize(trials, 5000)),
        lambda trials: saved(np.savez, trials[0]),
        lambda trials: saved(np.savez, trials["window"]),
        lambda trials: saved(np.savez, trials).replace(bytes(999), b"1" * 999, 1),
        lambda _: b"\x93NUMPY",
    ],
)
def test_a_jobs_entry_that_is_too_large_or_wrong_is_passed_over(tmp_path, spoil):
    progress, largest = open_progress(tmp_path), np.zeros(50 * 50, TRIAL)
    progress.save("job", packed(largest))
    assert unpacked(progress.load("job")).tobytes() == largest.tobytes()
    progress.save("job", Entry(parts={"trials": spoil(largest)}))
    assert unpacked(progress.load("job")) is None


def test_labels_that_no_network_decides_have_no_rates(labels, workers, tmp_path, monkeypatch):
    none = Coverage(TIMED_OUT, 0, TIMED_OUT.word, 0, None, 0), ""
    regions = {name: none for *_, name in CLASS_NAMES}
    monkeypatch.setattr("safehold_offline.wheel.robustness.sweep._regions", lambda *_: regions)
    only_b = labels.with_name("only_b.csv")
    only_b.write_text("file,label\nB3_0001.csv,B3\n")
    open_progress(tmp_path).save(unused := "0" * 64, Entry(parts={}))
    results = robustness(MODEL, only_b, tmp_path, workers, Deadline(), SWEEP)
    assert finished_jobs(tmp_path) and not (tmp_path / "progress" / f"{unused}.json").exists()
    assert (tmp_path / "rates.csv").read_text() == "perturbation,strength,snr_db,class\n"
    assert {row["label"] for row in table(tmp_path / "end_to_end.csv")} == {"B3", "all"}
    assert "scaling 0.1 - - " in " ".join(as_text(results).split())


def test_bad_input(labels, workers, tmp_path):
    shutil.copy(labels.parent / "B3_0001.csv", tmp_path)
    (tmp_path / "wrong.csv").write_text("file,label\nB3_0001.csv,N\n")
    with pytest.raises(InputError, match="none of these 1 windows"):
        robustness(MODEL, tmp_path / "wrong.csv", tmp_path / "out", workers, Deadline())
    assert not (tmp_path / "out").exists()
    with pytest.raises(InputError, match="holds other files"):
        robustness(MODEL, labels, tmp_path, workers, Deadline())
