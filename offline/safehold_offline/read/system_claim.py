"""Reads a system file for `barrier`, with its goal and confidence."""

from dataclasses import replace
from fractions import Fraction
from hashlib import sha256

from safehold_offline.model.builder import widened
from safehold_offline.model.system import Goal, System
from safehold_offline.read.sources import Source
from safehold_offline.read.system import SystemFile
from safehold_runtime.errors import InputError

_LEAST_CONFIDENCE = Fraction(9, 10)


def read_system(source: Source) -> System:
    return with_claim(SystemFile(source), source)


def with_claim(file: SystemFile, source: Source) -> System:
    """The system with all of its [claim], of which a mission reads only `unsafe`."""
    system, claim, goal = file.system(), file.table.claim, None

    def refuse(key: str, problem: str, remedy: str) -> InputError:
        return InputError(file.path, problem, remedy, f"claim.{key}")

    if claim.goal_steps and claim.goal is None:
        raise refuse("goal", "this is missing", "Add it, or leave out goal_steps.")
    needs = {
        "a goal": claim.goal,
        "a confidence": claim.confidence,
        "`exact`": system.exact or None,
    }
    for what, given in needs.items():
        if given is not None and claim.horizon is None:
            raise refuse("horizon", f"this is missing, and {what} needs it", "Give it, in steps.")
    if claim.goal is not None and (horizon := claim.horizon):
        first, last = claim.goal_steps or (horizon, horizon)
        if first % 1 or last % 1 or first < 0 or last > horizon:
            problem = f"must be whole numbers from 0 to the horizon, {horizon}"
            raise refuse("goal_steps", problem, "Count steps, not seconds.")
        margin = widened(file.condition(file.path, "claim.goal", claim.goal), len(system.states))
        goal = Goal(margin, claim.goal, int(first), int(last))
    if claim.confidence and not _LEAST_CONFIDENCE <= claim.confidence < 1:
        raise refuse("confidence", "must be at least 0.9, and below 1", "Write 0.999999999, say.")
    if claim.confidence and claim.probability == 1:
        problem = "no statistical bound can show certainty"
        raise refuse("confidence", problem, "Give the claim a probability below 1.")
    # Evidence may hold other files, which must not get to choose the noise.
    digest = sha256(b"".join(sorted(source.kept[name] for name in source.used))).digest()
    return replace(system, goal=goal, confidence=claim.confidence, sha256=digest)
