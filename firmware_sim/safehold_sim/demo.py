"""Certifies, checks and flies two examples: one that holds a pointing, and one that slews."""

import logging
from dataclasses import dataclass
from pathlib import Path

from safehold_models.examples import changed_file, copy_example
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

EXAMPLES = ("pointing", "slew")
_log = logging.getLogger("safehold")


@dataclass(frozen=True)
class Demonstration:
    """A stage runs only if the one before it passed."""

    example: str
    certification: Certification
    review: Review | None = None
    flights: tuple[Outcome, ...] = ()


def demonstrate(out: Path, timeout_s: float, seed: int, jobs: int | None) -> list[Demonstration]:
    """The first example is built in `out`, and each other in a folder of its name there.

    It stops at one that is not proved. The timeout is for certifying each.
    """
    done: list[Demonstration] = []
    for example in EXAMPLES:
        folder = out / example if done else out
        done.append(_demonstrate(example, folder, out / "demo", timeout_s, seed, jobs))
        if done[-1].review is None:
            break
    return done


def _demonstrate(
    example: str, out: Path, keys: Path, timeout_s: float, seed: int, jobs: int | None
) -> Demonstration:
    private, public = keys.with_suffix(".pem"), keys.with_suffix(".pub.pem")
    if private.exists() and changed_file(example, out / "mission"):
        with writing(out):  # it was edited, or is another release's
            (out / EARLIER).mkdir(exist_ok=True)
            aside = (out / "mission").replace(unused(out / EARLIER / "mission"))
        _log.warning("The earlier demo's mission is not this one's, and is now in %s", aside)
    mission = copy_example(example, out / "mission")
    if not private.exists():
        generate_keys(keys)
    key, deadline = read_private_key(private), Deadline.after(timeout_s)
    certification = certify_mission(mission, out, deadline, key=key, seed=seed, jobs=jobs)
    if certification.verdict is not Word.PROVED:
        return Demonstration(example, certification)
    _log.info("Checking the signed bundle and its evidence, as a reviewer would")
    review = check_folder(out, read_public_key(public))
    if not review.passed:
        return Demonstration(example, certification, review)
    scenarios = sorted((mission.parent / "scenarios").glob("*.toml"))
    flights = fly_scenarios(out, scenarios, public, jobs=jobs)
    return Demonstration(example, certification, review, tuple(flights))
