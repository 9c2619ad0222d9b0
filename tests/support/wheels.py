"""The example wheel model, and series for it."""

from dataclasses import replace

import numpy as np
import polars as pl
from click.testing import CliRunner

from safehold_models.train_wheel import FOLDER
from safehold_offline.jobs.cache import Cache
from safehold_offline.jobs.workers import TIMED_OUT
from safehold_offline.read.sources import Source
from safehold_offline.read.wheel_model import read_wheel_model
from safehold_runtime.cli import safehold
from safehold_runtime.wheel import Monitor
from support.command import Run


def example_model(**settings):
    model = read_wheel_model(Source.at(FOLDER / "model.toml"))
    return replace(model, settings=np.array(model.named._replace(**settings), dtype=np.float32))


def fly(model, speeds, frictions):
    """The board's verdicts, by the position of the sample that gave each."""
    monitor = Monitor(model)
    samples = enumerate(zip(speeds, frictions, strict=True))
    return {at: verdict for at, sample in samples if (verdict := monitor.feed(*sample))}


def plain_wheel(jumps=(), noise=0.05, seed=0):
    """A healthy wheel that sweeps its speed, with these (sample, size) jumps in dry friction."""
    random = np.random.default_rng(seed)
    time = np.arange(8000)
    speed = 160 + 100 * np.sin(time / 500)
    dry = 4.0 + sum(size * (time >= at) for at, size in jumps)
    return speed, dry + 0.02 * speed + random.normal(0, noise, len(time))


def driven_wheel(count=700, middle=180.0, swing=130.0, dry=3.0, period=60, seed=0):
    """Speed, friction and motor torque at 1 Hz, for 0.015 mNm s/rad and 0.003 kg m²."""
    random, angle = np.random.default_rng(seed), np.arange(count) / period
    speed = middle + swing * np.sin(angle)
    friction = dry * np.sign(speed) + 0.015 * speed + random.normal(0, 0.04, count)
    return speed, friction, friction + 3 * swing / period * np.cos(angle)


def measured(path, *options):
    """What `friction` gives for one file: its dry and viscous parts, and all its words."""
    (result,) = run("friction", path, *options, "--json").json["results"]
    words = "\n".join([result["reason"], *result["notes"]])
    return (result["dry_mNm"], result["viscous_mNm_s_per_rad"]), words


def write_csv(path, **columns):
    pl.DataFrame(columns, nan_to_null=True).write_csv(path)
    return path


def write_wheel(path, speed, friction):
    return write_csv(path, time_s=np.arange(len(speed)), speed_rad_s=speed, friction_mNm=friction)


def no_regions(monkeypatch):
    """Ends each sweep after its trials, as unknown."""
    from safehold_offline.wheel.robustness import sweep  # slow to load

    monkeypatch.setattr(sweep, "_regions", lambda *_: sweep._known(TIMED_OUT))


def finished_jobs(out):
    """A sweep's trials, by key."""
    from safehold_offline.wheel.robustness.progress import unpacked

    keys = [path.stem for path in out.glob("progress/*.json") if path.stem != "about"]
    return {key: unpacked(Cache(out / "progress").load(key)).tobytes() for key in keys}


def run(name, *arguments):
    """A command in this process, which saves its start-up. Bad input raises InputError."""
    # Not through the group, which would take over this process's logging.
    command = safehold.get_command(None, name)
    result = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
    return Run(result.exit_code, result.stdout, result.stderr)
