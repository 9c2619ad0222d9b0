"""Certifies, checks and flies the first example."""

import logging
from dataclasses import dataclass
from pathlib import Path

from safehold_models.examples import EXAMPLES, changed_file, copy_example
from safehold_offline.certify import certify_mission
from safehold_offline.check.folder import Review, check_folder
from safehold_offline.jobs import Deadline
from safehold_offline.report.certification import Certification
from safehold_offline.report.output.files import unused, writing
from safehold_offline.report.output.proofs import EARLIER
from safehold_offline.signing import generate_keys, read_private_key
from safehold_runtime.image import read_public_key
from safehold_runtime.verdict import Word
from safehold_sim.bench import fly_scenarios
from safehold_sim.results.outcome import Outcome

_log = logging.getLogger("safehold")


@dataclass(frozen=True)
class Demonstration:
    """A stage runs only if the one before it passed."""

    certification: Certification
    review: Review | None = None
    flights: tuple[Outcome, ...] = ()


def demonstrate(out: Path, deadline: Deadline, seed: int, jobs: int | None) -> Demonstration:
    private, public = out / "demo.pem", out / "demo.pub.pem"
    if private.exists() and changed_file(EXAMPLES[0], out / "mission"):
        with writing(out):  # it was edited, or is another release's
            (out / EARLIER).mkdir(exist_ok=True)
            aside = (out / "mission").replace(unused(out / EARLIER / "mission"))
        _log.warning("The earlier demo's mission is not this one's, and is now in %s", aside)
    mission = copy_example(EXAMPLES[0], out / "mission")
    if not private.exists():
        generate_keys(out / "demo")
    key = read_private_key(private)
    certification = certify_mission(mission, out, deadline, key=key, seed=seed, jobs=jobs)
    if certification.verdict is not Word.PROVED:
        return Demonstration(certification)
    _log.info("Checking the signed bundle and its evidence, as a reviewer would")
    review = check_folder(out, read_public_key(public))
    if not review.passed:
        return Demonstration(certification, review)
    scenarios = sorted((mission.parent / "scenarios").glob("*.toml"))
    flights = fly_scenarios(out, scenarios, public, jobs=jobs)
    return Demonstration(certification, review, tuple(flights))
