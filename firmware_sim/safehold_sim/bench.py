"""The bench: flies scenarios against a board, over a serial link."""

import logging
import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from safehold_offline.jobs import Deadline, Workers
from safehold_offline.model.verdict import Unknown
from safehold_runtime.errors import InputError
from safehold_runtime.files import unwritable, write_whole
from safehold_runtime.ground import DEFAULT_PATIENCE_S
from safehold_runtime.port import DEFAULT_BAUD, Port, open_port
from safehold_sim import judge
from safehold_sim.boards import python_board
from safehold_sim.build import read_build
from safehold_sim.plot import plot_run
from safehold_sim.run import fly, write_line
from safehold_sim.trial import Trial, read_trial
from safehold_sim.world import fly_unguarded

PYTHON_BOARD = "python"
_log = logging.getLogger("safehold")


@dataclass(frozen=True)
class Outcome:
    name: str
    failures: tuple[str, ...]
    log: Path
    steps: int = 0
    digest: str | None = None
    plot: Path | None = None
    summary: str = ""  # of what happened, in a few words

    @property
    def verdict(self) -> str:
        return "failed" if self.failures else "passed"

    def as_json(self) -> dict[str, object]:
        return {
            "name": self.name,
            "verdict": self.verdict,
            "steps": self.steps,
            "digest": self.digest,
            "summary": self.summary,
            "failures": list(self.failures),
            "log": str(self.log),
            "plot": self.plot and str(self.plot),
        }


@dataclass(frozen=True)
class _Rig:
    board: str
    baud: int
    patience_s: float
    trust: Path
    out: Path
    scratch: Path

    def file(self, trial: Trial, ending: str) -> Path:
        return self.out / f"{trial.name}.{ending}"

    def connect(self, trial: Trial) -> AbstractContextManager[Port]:
        if self.board == PYTHON_BOARD:
            return python_board(self.trust, self.scratch, self.file(trial, "board.log"))
        return open_port(self.board, self.baud)


def fly_scenarios(
    folder: Path,
    scenarios: Sequence[Path],
    trust: Path,
    *,
    board: str = PYTHON_BOARD,
    out: Path | None = None,
    jobs: int | None = None,
    baud: int = DEFAULT_BAUD,
    patience_s: float = DEFAULT_PATIENCE_S,
) -> list[Outcome]:
    """Fly the build in `folder`. Logs and plots go to `out`, by default `folder`/runs.

    Up to `jobs` Python boards fly side by side; by default, one a core. Raises `BundleRefused` or
    `Rejected` if the bundle is not signed by `trust` or does not belong to the evidence.
    """
    build = read_build(folder, trust)
    trials: dict[str, Trial] = {}
    for path in scenarios:
        if path.stem in trials:
            problem = "has the same name as another scenario, and would overwrite its log"
            raise InputError(path, problem, "Rename it, or fly it apart with another --out.")
        trials[path.stem] = read_trial(path, build)
    with tempfile.TemporaryDirectory(prefix="safehold-") as scratch, Workers(jobs) as workers:
        rig = _Rig(board, baud, patience_s, trust, out or folder / "runs", Path(scratch))
        if board != PYTHON_BOARD or min(workers.count, len(trials)) == 1:
            return [_fly_trial(trial, rig) for trial in trials.values()]
        longest_first = sorted(trials.values(), key=lambda trial: -trial.steps)
        results = workers.map([partial(_fly_trial, one, rig) for one in longest_first], Deadline())
    outcomes = {
        trial.name: Outcome(trial.name, (result.reason,), rig.file(trial, "jsonl"))
        if isinstance(result, Unknown)
        else result
        for trial, result in zip(longest_first, results, strict=True)
    }
    return [outcomes[name] for name in trials]


def _fly_trial(trial: Trial, rig: _Rig) -> Outcome:
    log_path, plot_path = rig.file(trial, "jsonl"), rig.file(trial, "png")
    try:
        rig.out.mkdir(parents=True, exist_ok=True)
        with rig.connect(trial) as port, log_path.open("w", encoding="utf-8") as log:
            _log.info("Flying %s: %s periods", trial.name, f"{trial.steps:,}")
            plot_path.unlink(missing_ok=True)  # an earlier run's
            run = fly(trial, port, log, rig.patience_s)
            compare = trial.scenario.expect.unguarded_hard_limits and run.cut_short is None
            unguarded = fly_unguarded(trial) if compare else None
            outcome = Outcome(
                trial.name,
                tuple(judge.failures(trial, run, unguarded)),
                log_path,
                len(run.reports),
                run.digest(),
                plot_path if run.reports else None,
                judge.summary(trial, run, unguarded),
            )
            write_line(log, {"result": outcome.as_json()})
    except OSError as error:
        raise unwritable(log_path, error) from error
    if outcome.plot:
        write_whole(outcome.plot, plot_run(trial, run, unguarded, outcome.verdict))
    _log.info("  %s: %s", trial.name, outcome.verdict)
    return outcome
