"""Runs a sweep in workers, picking up the jobs that an earlier run finished."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from safehold_offline.check.network.regions import region_obligation
from safehold_offline.jobs import Deadline, Workers
from safehold_offline.jobs.cache import Cache, key_of
from safehold_offline.jobs.workers import TIMED_OUT, UNLIKE
from safehold_offline.model.verdict import Proved, Unknown
from safehold_offline.read.sources import Source
from safehold_offline.read.wheel_model import read_training_histograms, read_wheel_model
from safehold_offline.report.output.folder import LISTING, claimed
from safehold_offline.wheel.envelopes import PROVED
from safehold_offline.wheel.recording import read_series
from safehold_offline.wheel.regions import checked_region
from safehold_offline.wheel.robustness import report
from safehold_offline.wheel.robustness.coverage import Coverage, marabou_on, measure_coverage
from safehold_offline.wheel.robustness.own_study import own_regions, read_own_study
from safehold_offline.wheel.robustness.own_trials import OwnModel, run_own_trials
from safehold_offline.wheel.robustness.perturbations import PERTURBATIONS, strengths
from safehold_offline.wheel.robustness.progress import (
    FORMAT,
    is_sweep,
    open_progress,
    packed,
    unpacked,
)
from safehold_offline.wheel.robustness.results import CLASS_NAMES, Results, Study, study_of
from safehold_offline.wheel.robustness.trials import (
    NOT_CONSULTED,
    TRIAL,
    Draws,
    Trials,
    find_subjects,
    run_trials,
    trial_type,
)
from safehold_offline.wheel.telemetry.labels import read_labels
from safehold_offline.wheel.telemetry.options import AS_WRITTEN, Reading
from safehold_runtime.errors import InputError
from safehold_runtime.functions import Floats

T = TypeVar("T")

_WINDOWS_A_JOB = 50
_REPORTS_A_ROUND = 20
# While the weakest strength leaves less than this share proved, a weaker one is added.
_INTACT = 0.99
_MOST_WEAKER = 4
_AUDITED = [
    name for name in TRIAL.names or () if TRIAL[name].base.kind == "i"
]  # counts and verdicts

_log = logging.getLogger("safehold")
_Training = Sequence[Sequence[Floats]]  # by network and class


@dataclass(frozen=True)
class Sweep:
    perturbations: tuple[str, ...] = tuple(PERTURBATIONS)
    strengths: int = 5  # of each
    fresh: int = 5  # perturbations of each window at each strength, for the end-to-end figure
    seed: int = 0


class _Unfinished(Exception):
    """A job ended as unknown, for this reason, and so does the sweep."""


def robustness(
    model: Path,
    labels: Path,
    out: Path,
    workers: Workers,
    deadline: Deadline,
    sweep: Sweep = Sweep(),
    reading: Reading = AS_WRITTEN,
    monitor: str | None = None,
) -> Results | Unknown:
    """Write the tables and plots to `out`. After Unknown or Ctrl-C, the same call resumes.

    With `monitor`, `model` is a mission, and the sweep is of its classifier of that name.
    """
    with claimed(out, _is_unlisted_result) as folder:
        if not is_sweep(out):
            folder.require_empty()
        folder.require_own(report.FILES)
        try:
            reader = partial(read_own_study, model, monitor) if monitor else partial(_read, model)
            (read,) = workers.local.map([partial(reader, labels, reading)], deadline)
            study, training = _known(read)
            runner = _Runner(study, sweep, open_progress(out), workers, deadline)
            trials = runner.run()
            _log.info("Finding regions")
            if monitor:
                regions = own_regions(study, training[0], workers, deadline, sweep.seed)
            else:
                regions = _regions(study, training, workers, deadline)
            results = Results(study, sweep.fresh, trials, regions)
            (files,) = workers.local.map([partial(report.render, results)], deadline)
            folder.replace(_known(files).items(), [report.INDEX], listed=True)
        except _Unfinished as unfinished:
            return Unknown(str(unfinished))
        runner.progress.keep_only(runner.keys)
        return results


def _is_unlisted_result(path: Path) -> bool:
    """Release 774e5a0 did not list the files of a sweep that it finished."""
    return not path.with_name(LISTING).exists() and report.is_index(path.with_name(report.INDEX))


def _known(result: T | Unknown) -> T:
    if isinstance(result, Unknown):
        raise _Unfinished(result.reason)
    return result


def _read(model_path: Path, labels: Path, reading: Reading) -> tuple[Study, _Training]:
    source = Source.at(model_path)
    model, training = read_wheel_model(source), read_training_histograms(source)
    files = read_labels(labels)
    subjects, windows = find_subjects(model, read_series(files, reading, model.period_s)[0])
    return study_of(model, labels, [one.paths for one in files], subjects, windows), training


@dataclass(frozen=True)
class _Runner:
    """Runs the trials in rounds: each adds a weaker strength where one is needed."""

    study: Study
    sweep: Sweep
    progress: Cache
    workers: Workers
    deadline: Deadline
    keys: set[str] = field(default_factory=set)  # of the jobs of each round that has ended

    def run(self) -> dict[str, Trials]:
        wanted = {
            name: strengths(PERTURBATIONS[name], self.study.typical_crest, self.sweep.strengths)
            for name in self.sweep.perturbations
            if name != "missing" or self.study.allows_gaps
        }
        if not wanted:
            problem = "a window with a missing sample always gets 'cannot tell'"
            raise InputError("--perturbation", problem, "Choose another.")
        parts: dict[str, list[Trials]] = {name: [] for name in wanted}
        for weaker in range(1 + _MOST_WEAKER):
            if not wanted:
                break
            if weaker:
                _log.info("Adding a weaker strength of: %s", ", ".join(wanted))
            done = self._round(wanted)
            for name, trials in done.items():
                parts[name].append(trials)
            wanted = {
                name: [float(f"{wanted[name][0] / math.sqrt(10):.3g}")]
                for name, trials in done.items()
                # Missing data already starts at a few samples a window.
                if name != "missing"
                and self._needs_weaker(trials[trials["strength"] == wanted[name][0]])
            }
        return {name: np.concatenate(trials) for name, trials in parts.items()}

    def _needs_weaker(self, trials: Trials) -> bool:
        verdicts = trials["verdict"][self.study.classes[trials["window"]] != NOT_CONSULTED]
        return bool(np.count_nonzero(verdicts == PROVED) < _INTACT * len(verdicts))

    def _round(self, wanted: Mapping[str, list[float]]) -> dict[str, Trials]:
        model, subjects, sweep = self.study.model, self.study.subjects, self.sweep
        jobs, keys = {}, {name: list[str]() for name in wanted}
        run: Callable[..., Trials | Unknown] = (
            run_own_trials if isinstance(model, OwnModel) else run_trials
        )
        kind = trial_type(len(model.networks), model.networks[0].inputs)
        count = max(1, min(_WINDOWS_A_JOB, _WINDOWS_A_JOB * TRIAL.itemsize // kind.itemsize))
        for start in range(0, len(subjects), count):
            some = subjects[start : start + count]
            content = key_of(FORMAT, model, some)
            for name, sizes in wanted.items():
                draws = Draws(PERTURBATIONS[name], sizes, sweep.fresh, sweep.seed)
                keys[name].append(key := key_of(content, draws))
                jobs[key] = partial(run, model, some, draws, self.deadline)
        stored = {key: unpacked(self.progress.load(key), kind) for key in jobs}
        done = {key: one for key, one in stored.items() if one is not None}
        if done:
            _log.info("Resuming: %d of %d jobs are already done", len(done), len(jobs))
        left, failure = [key for key in jobs if key not in done], None
        for position, result in self.workers.run([jobs[key] for key in left], self.deadline):
            if isinstance(result, Unknown):
                failure = result
                continue
            self.progress.save(left[position], packed(result))
            done[left[position]] = result
            if _REPORTS_A_ROUND * len(done) % len(jobs) < _REPORTS_A_ROUND:
                _log.info("[%d/%d] jobs done", len(done), len(jobs))
        if failure:
            raise _Unfinished(f"{failure.reason}, with {len(done)} of {len(jobs)} jobs done")
        self._audit(jobs, done)
        self.keys.update(jobs)
        return {name: np.concatenate([done[key] for key in own]) for name, own in keys.items()}

    def _audit(
        self, jobs: Mapping[str, Callable[[], Trials | Unknown]], returned: dict[str, Trials]
    ) -> None:
        """A cluster's jobs check their own proofs, so some are done again here."""
        chosen = [list(returned)[position] for position in self.workers.audit(len(returned))]
        again = self.workers.local.map([jobs[key] for key in chosen], self.deadline)
        for key, result in zip(chosen, again, strict=True):
            ours = _known(result)
            if not all(np.array_equal(ours[name], returned[key][name]) for name in _AUDITED):
                self.progress.keep_only(self.keys)
                raise InputError("--scheduler", "a job gives another result here", UNLIKE)


def _regions(
    study: Study, training: _Training, workers: Workers, deadline: Deadline
) -> dict[str, tuple[Coverage, str]]:
    networks = study.model.networks
    histograms = np.array([subject.histograms for subject in study.subjects])
    jobs = []
    for stage, winner, _ in CLASS_NAMES:
        seen = histograms[study.classes[:, stage] == winner, stage]
        known = training[stage][winner]
        jobs.append(partial(measure_coverage, networks[stage], winner, known, seen, deadline))
    regions = {}
    for (stage, winner, name), found in zip(CLASS_NAMES, workers.map(jobs, deadline), strict=True):
        one = _known(TIMED_OUT if deadline.passed else found)
        regions[name] = one, ""
        if isinstance(one.region, Proved):
            region, proof = one.region.proof
            obligation = region_obligation(name, networks[stage], region, winner)
            # The worker that checked it may be another machine's.
            _known(checked_region(networks[stage], winner, region, proof))
            patience = deadline.share(1 / len(CLASS_NAMES))
            regions[name] = one, marabou_on(obligation, proof, workers, patience)
    return regions
