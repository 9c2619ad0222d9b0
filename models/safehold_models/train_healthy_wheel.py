"""Trains the cubesat example's wheel model on simulated telemetry of healthy wheels alone.

Run as `python -m safehold_models.train_healthy_wheel`. It trains as `train --healthy` does.
"""

from pathlib import Path

import click

from safehold_offline.wheel.simulate import Fleet, simulate_all
from safehold_offline.wheel.train import Choices, train_healthy
from safehold_offline.wheel.train_files import model_folder, save
from safehold_offline.wheel.train_summary import summary_text

FOLDER = Path(__file__).parent / "cubesat" / "wheel"
WINDOWS, SEED = 60, 1
# Only the first of each set of levels, the healthy one, is ever drawn.
FLEET = Fleet(
    period_s=0.2,
    duration_s=4000,
    dry_mNm=(0.04,) * 4,
    dry_spread_mNm=0.001,
    viscous_mNm_s_rad=(0.0002,) * 4,
    viscous_spread_mNm_s_rad=0.000007,
    pulse_mNm=(0.003,) * 4,
    step_mNm=(0.0025,) * 4,
    friction_noise_mNm=(0.0004, 0.0006),
)


@click.command()
@click.option("--out", type=click.Path(path_type=Path), default=FOLDER, help="The model's folder.")
def main(out: Path) -> None:
    """Train the cubesat example's wheel model."""
    healthy = [one.series for one in simulate_all(FLEET, WINDOWS, SEED, ["N"])]
    trained = train_healthy(healthy, FLEET.period_s, Choices(seed=SEED))
    with model_folder(out) as folder:
        save(trained, folder)
    click.echo(summary_text(trained))


if __name__ == "__main__":
    main()
