"""What training tells its user, as text and as JSON."""

from dataclasses import asdict

from safehold_offline.wheel.analysis import shortest
from safehold_offline.wheel.score import GROUPINGS, Confusion
from safehold_offline.wheel.train import Trained
from safehold_runtime.console import table
from safehold_runtime.wheel import LABELS


def summary_fields(trained: Trained) -> dict[str, object]:
    tested = trained.tested
    rates = {
        title if title == "overall" else f"by_{title}": {
            name: asdict(one) for name, one in tested.rates(groups).items()
        }
        for title, groups in GROUPINGS.items()
    }
    fields: dict[str, object] = {
        "simulated_labels": trained.baseline is not None,
        "training_windows": trained.training_windows,
        "test_windows": int(tested.counts.sum()),
        "mean_accuracy": tested.mean_accuracy,
        "detected": tested.detected,
        "false_alarms": tested.false_alarms,
        **rates,
        "confusion": {
            "rows": LABELS,
            "columns": (*LABELS, None),
            "counts": tested.counts.tolist(),
        },
        "settings": {name: shortest(x) for name, x in trained.model.named._asdict().items()},
    }
    if trained.baseline:
        fields |= {"injected": trained.baseline.levels(), "set_aside": trained.set_aside}
    return fields


def summary_text(trained: Trained) -> str:
    tested, model = trained.tested, trained.model
    parts = [
        f"Trained on {trained.training_windows:,} windows of {model.window_samples:,} samples, "
        f"one every {model.period_s:g} s."
    ]
    if trained.baseline:
        levels = trained.baseline.levels()
        rows = [(name, *(f"{value:.3g}" for value in values)) for name, values in levels.items()]
        parts += [
            f"{trained.set_aside:,} more were set aside, as unusual or too steady.\n"
            "Labels A to D are simulated: these anomalies were injected into your telemetry.\n"
            "Only the false alarms are measured on telemetry as it was recorded.",
            table([("", "healthy", "1", "2", "3"), *rows]),
        ]
    alarms, healthy = tested.counts[0, 1:-1].sum(), tested.counts[0].sum()
    parts += [
        f"Tested on {tested.counts.sum():,} other windows. Rows are labels, columns are verdicts, "
        "and ? is cannot tell.",
        _matrix(tested),
        _rates(tested),
        f"Mean accuracy per class {_percent(tested.mean_accuracy)}, anomalies detected "
        f"{_percent(tested.detected)}, false alarms {_percent(tested.false_alarms)} "
        f"({alarms:,} of {healthy:,} healthy windows).",
    ]
    return "\n\n".join(parts)


def _matrix(tested: Confusion) -> str:
    rows = [
        (label, *(str(count or ".") for count in counts))
        for label, counts in zip(LABELS, tested.counts, strict=True)
    ]
    return table([("", *LABELS, "?"), *rows])


def _rates(tested: Confusion) -> str:
    rows = [
        (
            f"{title} {name}".removeprefix("overall "),
            str(one.windows),
            _percent(one.sensitivity),
            _percent(one.positive_predictive_value),
        )
        for title, groups in GROUPINGS.items()
        for name, one in tested.rates(groups).items()
    ]
    return table([("", "windows", "sensitivity", "positive predictive value"), *rows])


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"
