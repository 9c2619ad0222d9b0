"""A mission that only monitors, with two classifiers trained as a user would train them."""

import shutil

import numpy as np
import polars as pl
import pytest

from safehold_models.train_wheel import FOLDER
from support.builds import Build, shared
from support.command import safehold
from support.files import edit

SEVEN_LINES = """format = 1
name = "wheel watch"
version = 1
period_s = 1

[wheel.x]
model = "model"
"""
WINDOW = 3000  # samples: shorter than the example model's, so that flights are too
FEATURES = [
    *("samples", "jumps", "speed_range_rad_s", "noise_mNm", "dry_mNm", "dry_error_mNm"),
    *("viscous_mNm_s_per_rad", "viscous_error_mNm_s_per_rad"),
]
WEAR = {"N": "healthy", "A3": "dry", "B3": "viscous"}
BEARING = f"""
[monitor.bearing]
network = "bearing.onnx"
features = {FEATURES}
classes = {list(WEAR.values())}
examples = "bearing.csv"
"""
HEAT = """
[monitor.heat]
network = "heat.onnx"
channels = ["temperature"]
window = 4
period_s = 5
classes = ["steady", "rising"]
examples = "heat.csv"
"""
MODES = """format = 1
modes = ["well", "worn"]
transitions = [{ to = "worn", when = "bearing_class == dry and bearing_certified" }]
properties.sure = "implies(mode == well and next(mode) == worn, bearing_certified)"
"""
_TOP = 'period_s = 1\nchannels = ["temperature"]\nmodes = "modes.toml"\n'
MISSION = SEVEN_LINES.replace("period_s = 1\n", _TOP) + BEARING + HEAT


def train(path, inputs, classes, hidden):
    from skl2onnx import to_onnx
    from sklearn.neural_network import MLPClassifier
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    network = MLPClassifier(hidden, alpha=0.3, solver="lbfgs", tol=1e-2, random_state=0)
    model = make_pipeline(StandardScaler(), network).fit(inputs, classes)
    onnx = to_onnx(model, inputs[:1].astype(np.float32), options={"zipmap": False})
    path.write_bytes(onnx.SerializeToString())


def write_heat(folder):
    random, rising = np.random.default_rng(0), np.arange(200) % 2
    windows = random.uniform(15, 35, (200, 1)) + random.normal(0, 0.1, (200, 4))
    windows += (rising * random.uniform(2, 4, 200))[:, None] * np.arange(4)
    train(folder / "heat.onnx", windows, rising, (6,))
    pl.DataFrame(windows).with_columns(label=rising).write_csv(folder / "heat.csv")


def write_bearing(folder):
    labels = [word for label in WEAR for word in ("--label", label)]
    safehold(
        "simulate",
        "--out",
        folder / "series",
        "--per-class",
        50,
        "--duration",
        f"{WINDOW} s",
        *labels,
    )
    files = sorted((folder / "series").glob("*_*.csv"))
    safehold("classify", folder / "model", *files, "--trend", folder / "trend.csv")
    trend = pl.read_csv(folder / "trend.csv").drop_nulls("dry_mNm")
    names = [WEAR[name.rpartition("/")[2].partition("_")[0]] for name in trend["file"]]
    trend.with_columns(pl.Series("class", names)).write_csv(folder / "bearing.csv")
    classes = [list(WEAR.values()).index(name) for name in names]
    train(folder / "bearing.onnx", trend[FEATURES].to_numpy(), classes, (8, 6))


def watching():
    with shared("watching") as folder:
        build = Build(folder)
        if not build.key.exists():
            shutil.copytree(FOLDER, folder / "model")
            edit(folder / "model/model.toml", "window_samples = 8000", f"window_samples = {WINDOW}")
            edit(folder / "model/model.toml", "least_samples = 2635", "least_samples = 1000")
            write_heat(folder)
            write_bearing(folder)
            build.mission.write_text(MISSION)
            (folder / "modes.toml").write_text(MODES)
            safehold("keygen", folder / "flight")
            options = "--key", build.key, "--out", build.out, "--jobs", 1, "--json"
            run = safehold("certify", build.mission, *options)
            (folder / "certify.log").write_text(run.err)
            (folder / "certify.json").write_text(run.out)
    assert (build.out / "bundle.bin").exists(), (build.folder / "certify.log").read_text()
    return build


@pytest.fixture(scope="session")
def watching_build():
    return watching()


def variant(build, folder, text):
    """Another mission with the same files, which the cache spares most proofs."""
    folder.mkdir(exist_ok=True)
    for path in build.folder.iterdir():
        if path.name not in ("mission.toml", "build"):
            (folder / path.name).symlink_to(path)
    other = Build(folder)
    other.mission.write_text(text)
    return other


if __name__ == "__main__":
    watching()
