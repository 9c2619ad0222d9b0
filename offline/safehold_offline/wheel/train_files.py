"""Training from a user's files to a model's folder."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from safehold_offline.read.sources import Source
from safehold_offline.read.wheel_model import MODEL_FILE, read_training_histograms, read_wheel_model
from safehold_offline.report.output.files import head
from safehold_offline.report.output.folder import Folder, claimed
from safehold_offline.wheel.recording import read_series
from safehold_offline.wheel.series import Series, UntrainableError
from safehold_offline.wheel.stated import Stated
from safehold_offline.wheel.telemetry.channels import paths_of
from safehold_offline.wheel.telemetry.labels import Labelled, read_labels
from safehold_offline.wheel.telemetry.options import AS_WRITTEN, Reading
from safehold_offline.wheel.telemetry.units import Kind
from safehold_offline.wheel.train import FROM_DATA, Choices, Trained, train, train_healthy
from safehold_offline.wheel.train_summary import summary_text
from safehold_runtime.errors import InputError

_REPORT_FILE = "report.txt"
_NOTHING = Stated()


def train_on_labels(
    labels: Path,
    reading: Reading = AS_WRITTEN,
    stated: Stated = _NOTHING,
    test: Path | None = None,
    held_out: float = FROM_DATA.held_out,
    seed: int = 0,
) -> Trained:
    """`labels` and `test` are tables of `file,label`."""
    files, test_files = read_labels(labels), read_labels(test) if test else None
    if test and test_files and (both := {*map(_identity, files)} & {*map(_identity, test_files)}):
        problem = f"lists {min(both)[0].name}, which is also for training"
        raise InputError(test, problem, "Test on other series.")
    series, period_s, choices = _read(files, reading, stated, held_out, seed)
    tests = read_series(test_files, reading, period_s)[0] if test_files else None
    remedy = "Add or correct series. With no examples of anomalies, use train --healthy."
    with _blaming(str(labels), remedy):
        return train(series, period_s, choices, tests)


def train_on_healthy(
    names: Sequence[str],
    reading: Reading = AS_WRITTEN,
    stated: Stated = _NOTHING,
    held_out: float = FROM_DATA.held_out,
    seed: int = 0,
) -> Trained:
    """Each name is a file, or several joined by `+`. One that is given twice counts once."""
    listed = [Labelled(tuple(paths_of(name)), "N") for name in names]
    files = list({_identity(one): one for one in listed}.values())
    series, period_s, choices = _read(files, reading, stated, held_out, seed)
    others = f" and {len(files) - 1:,} more" if files[1:] else ""
    remedy = "Give more telemetry in which the speed varies, or another --window."
    with _blaming(names[0] + others, remedy):
        return train_healthy(series, period_s, choices)


@contextmanager
def model_folder(path: Path) -> Iterator[Folder]:
    """A new or empty folder, or an earlier model's."""
    with claimed(path, _is_part_of_a_model) as folder:
        if not folder.owns(MODEL_FILE):
            folder.require_empty()
        folder.require_own([_REPORT_FILE])
        yield folder


def save(trained: Trained, folder: Folder) -> None:
    report = (summary_text(trained) + "\n").encode()
    folder.replace({**trained.files, _REPORT_FILE: report}.items(), [MODEL_FILE, _REPORT_FILE])


def _is_part_of_a_model(path: Path) -> bool:
    if path.name == _REPORT_FILE:
        return head(path).startswith(b"Trained on ")
    source = Source.at(path.with_name(MODEL_FILE))
    try:
        read_wheel_model(source)
        read_training_histograms(source)
    except InputError:
        return False
    return path.name in source.kept


def _identity(file: Labelled) -> tuple[Path, ...]:
    return tuple(map(Path.resolve, file.paths))


def _read(
    files: Sequence[Labelled], reading: Reading, stated: Stated, held_out: float, seed: int
) -> tuple[list[Series], float, Choices]:
    fixed, window_s = stated.settings(), stated.amount("window", Kind.TIME)
    series, period_s = read_series(files, reading, stated.amount("period", Kind.TIME))
    window = None if window_s is None else round(min(window_s / period_s, 1e15))
    return series, period_s, Choices(window, fixed, held_out, seed)


@contextmanager
def _blaming(name: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except UntrainableError as error:
        raise InputError(name, str(error), remedy) from error
