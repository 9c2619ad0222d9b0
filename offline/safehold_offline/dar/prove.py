"""Decides every property of a circuit or mode file, each in a worker process."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from safehold_offline.check.prove import proof_name, read_design
from safehold_offline.dar.decide import ENGINES, Decision, Engine, decide
from safehold_offline.jobs import TIMED_OUT, Deadline, Workers
from safehold_offline.model.circuits import Design, to_aiger
from safehold_offline.model.evidence import Evidence
from safehold_offline.model.verdict import Proved, Unknown, overall
from safehold_offline.output import require_usable, write_output
from safehold_offline.read.sources import Source

_GRACE_S = 0.5  # for a search that has met its deadline to say how far it came
_SHORTEST_TURN_S = 2.0


@dataclass(frozen=True)
class Outcome:
    design: Design
    decisions: tuple[Decision, ...]  # one for each of the design's properties

    @property
    def verdict(self) -> str:
        return overall(decision.verdict.word for decision in self.decisions)


def prove_file(
    path: Path,
    *,
    engines: Sequence[Engine] = ENGINES,
    timeout_s: float = math.inf,
    seed: int = 0,
    jobs: int | None = None,
    out: Path | None = None,
) -> Outcome:
    deadline = Deadline.after(timeout_s)
    source = Source.at(path)
    design = read_design(source)
    if out is not None:
        require_usable(out)
    with Workers(jobs) as workers:
        decisions = _decide_all(design, workers, deadline, seed, engines)
    if out is not None:
        proofs = {
            proof_name(index): to_aiger(decision.verdict.proof)
            for index, decision in enumerate(decisions)
            if isinstance(decision.verdict, Proved)
        }
        write_output(out, Evidence("prove", (source.name,), source.kept, proofs))
    return Outcome(design, decisions)


def _decide_all(
    design: Design, workers: Workers, deadline: Deadline, seed: int, engines: Sequence[Engine]
) -> tuple[Decision, ...]:
    """With more properties than workers, each gets a short turn first, so none is starved."""
    claims = design.properties
    decided: dict[int, Decision] = {}
    for part_of_the_time in (0.25, 1.0):
        waiting = [index for index in range(len(claims)) if index not in decided]
        turns = math.ceil(len(waiting) / workers.count)
        turn_s = math.inf
        if turns > 1:
            turn_s = max(_SHORTEST_TURN_S, deadline.remaining * part_of_the_time / turns)
        searches = [partial(decide, claims[index], deadline, seed, engines) for index in waiting]
        for position, result in workers.run(searches, Deadline(deadline.at + _GRACE_S), turn_s):
            if result != TIMED_OUT:
                index = waiting[position]
                decided[index] = Decision(result) if isinstance(result, Unknown) else result
                word = decided[index].verdict.word
                logging.getLogger("safehold").info("%s: %s", claims[index].name, word)
    return tuple(decided.get(index, Decision(TIMED_OUT)) for index in range(len(claims)))
