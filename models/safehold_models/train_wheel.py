"""Trains the pointing example's wheel model on simulated series.

Run as `python -m safehold_models.train_wheel`.
"""

from pathlib import Path

import click

from safehold_offline.read.sources import Source
from safehold_offline.read.wheel_model import read_wheel_model
from safehold_offline.wheel.simulate import Fleet, simulate_all
from safehold_offline.wheel.train import MODEL_FILE, score, train
from safehold_runtime.files import write_whole

FOLDER = Path(__file__).parent / "pointing" / "wheel"
TRAINING_SEED, TEST_SEED = 1, 2


@click.command()
@click.option("--out", type=click.Path(path_type=Path), default=FOLDER, help="The model's folder.")
def main(out: Path) -> None:
    """Train the pointing example's wheel model, and test it on other simulated series."""
    fleet = Fleet()
    series = [one.series for one in simulate_all(fleet, 400, TRAINING_SEED)]
    for name, data in train(series, fleet.period_s, TRAINING_SEED).items():
        write_whole(out / name, data)
    model = read_wheel_model(Source.at(out / MODEL_FILE))
    result = score(model, (one.series for one in simulate_all(fleet, 200, TEST_SEED)))
    click.echo(
        f"On unseen simulated series: {result.mean_accuracy:.1%} mean accuracy per class, "
        f"{result.detected:.1%} of anomalies detected, {result.false_alarms:.1%} false alarms."
    )


if __name__ == "__main__":
    main()
