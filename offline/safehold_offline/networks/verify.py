"""Decides a VNN-LIB property of an ONNX network.

Most take less time than the libraries do to load. So one worker does all that it can by itself,
and the caller loads them only if there are several boxes to share out.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from safehold_offline.jobs import Deadline, Workers
from safehold_offline.jobs.workers import DIED, TIMED_OUT
from safehold_offline.model.property import Arithmetic
from safehold_offline.model.verdict import Unknown
from safehold_offline.networks.verification import Engine, Request, Verification

if TYPE_CHECKING:
    from safehold_offline.networks.decide import Unfinished


def verify(
    network: Path,
    claim: Path,
    workers: Workers,
    deadline: Deadline,
    arithmetic: Arithmetic = "float32",
    engine: Engine = "safehold",
    seed: int = 0,
    output: str | None = None,
) -> Verification:
    """Prove that no input meets the assertions in `claim`, or find one that does."""
    request = Request(network, claim, output, arithmetic, engine, seed, deadline, workers.count)
    (done,) = workers.map([partial(_begin, request)], deadline)
    if isinstance(done, Unknown):
        return Verification(done, None)
    if not isinstance(done, Verification):
        return done.finish(workers)
    return replace(done, verdict=TIMED_OUT) if done.verdict == DIED and deadline.passed else done


def _begin(request: Request) -> "Verification | Unfinished":
    from safehold_offline.networks.decide import begin

    return begin(request)
