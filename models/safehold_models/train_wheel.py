"""Trains the pointing example's wheel model on simulated series.

Run as `python -m safehold_models.train_wheel`.
"""

from pathlib import Path

import click

from safehold_offline.read.wheel_model import MODEL_FILE
from safehold_offline.wheel.simulate import Fleet, simulate_all
from safehold_offline.wheel.train import Choices, train
from safehold_offline.wheel.train_files import model_folder

FOLDER = Path(__file__).parent / "pointing" / "wheel"
TRAINING_SEED, TEST_SEED = 1, 2


@click.command()
@click.option("--out", type=click.Path(path_type=Path), default=FOLDER, help="The model's folder.")
def main(out: Path) -> None:
    """Train the pointing example's wheel model, and test it on other simulated series."""
    fleet = Fleet()
    series = [one.series for one in simulate_all(fleet, 400, TRAINING_SEED)]
    test = [one.series for one in simulate_all(fleet, 200, TEST_SEED)]
    trained = train(series, fleet.period_s, Choices(seed=TRAINING_SEED), test)
    with model_folder(out) as folder:
        folder.replace(trained.files.items(), [MODEL_FILE])
    result = trained.tested
    click.echo(
        f"On unseen simulated series: {result.mean_accuracy:.1%} mean accuracy per class, "
        f"{result.detected:.1%} of anomalies detected, {result.false_alarms:.1%} false alarms."
    )


if __name__ == "__main__":
    main()
