"""Reads what a sweep of a user's own classifier needs, and measures its regions."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from safehold_offline.check.claims.monitors import own_region_obligation
from safehold_offline.check.engine.splits import check_split_proof
from safehold_offline.jobs import Deadline, Workers
from safehold_offline.model.verdict import Rejected, Unknown
from safehold_offline.read.mission import read_mission_files
from safehold_offline.read.sources import Source
from safehold_offline.read.syntax import suggest
from safehold_offline.wheel.examples import examples_by_class, read_examples
from safehold_offline.wheel.monitors import find_own_region
from safehold_offline.wheel.recording import read_series
from safehold_offline.wheel.robustness.coverage import Coverage, marabou_on
from safehold_offline.wheel.robustness.own_trials import (
    OwnModel,
    find_own_subjects,
    windows_of_examples,
    windows_of_series,
)
from safehold_offline.wheel.robustness.results import Study, study_of
from safehold_offline.wheel.telemetry.labels import read_labels
from safehold_offline.wheel.telemetry.options import Reading
from safehold_runtime.errors import InputError
from safehold_runtime.functions import Floats


def read_own_study(
    mission: Path, monitor: str, labels: Path, reading: Reading
) -> tuple[Study, Sequence[Sequence[Floats]]]:
    """And the mission's own examples, by class."""
    files = read_mission_files(Source.at(mission))
    names = [one.name for one in files.mission.classifiers]
    if monitor not in names:
        remedy = suggest(monitor, names) if names else "Add a [monitor] table."
        raise InputError(mission, f"has no monitor {monitor!r}", remedy)
    index = names.index(monitor)
    classifier, its_files = files.mission.classifiers[index], files.monitors[index]
    wheel = None if classifier.wheel is None else files.mission.wheels[classifier.wheel].model
    model = OwnModel(classifier, wheel)
    if wheel:
        listed = read_labels(labels, classifier.classes)
        windows = windows_of_series(model, read_series(listed, reading, wheel.period_s)[0])
        paths = [one.paths for one in listed]
    else:
        windows = windows_of_examples(model, *read_examples(classifier, its_files, labels))
        paths = [(labels,)]
    study = study_of(model, labels, paths, *find_own_subjects(model, windows))
    return study, [examples_by_class(classifier, its_files)]


def own_regions(
    study: Study, examples: Sequence[Floats], workers: Workers, deadline: Deadline, seed: int
) -> dict[str, tuple[Coverage, str]]:
    """Found as `certify` finds them."""
    network, regions = study.model.networks[0], {}
    jobs = [
        partial(find_own_region, network, *pair, deadline, seed) for pair in enumerate(examples)
    ]
    for (_, winner, name), found in zip(
        study.class_names, workers.map(jobs, deadline), strict=True
    ):
        if isinstance(found, Unknown):
            regions[name] = Coverage(found, 0), ""
            continue
        region, proof = found.proof
        obligation = own_region_obligation(name, network, region, winner)
        try:
            proved = check_split_proof(obligation, proof)
        except Rejected as error:
            regions[name] = Coverage(Unknown(f"the checker rejected the proof: {error}"), 0), ""
            continue
        covered = sum(region.holds(x.histograms[0]) for x in study.subjects if x.label == name)
        regions[name] = (
            Coverage(proved, covered),
            marabou_on(obligation, proof, workers, deadline.share(1 / len(examples))),
        )
    return regions
