"""Marabou's second opinion on an obligation. It can contradict our proof, but never replace it."""

import importlib.util
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np

from safehold_offline.jobs import Deadline, Workers
from safehold_offline.jobs.workers import TIMED_OUT
from safehold_offline.model.obligation import Obligation, Reals, SplitProof
from safehold_offline.model.verdict import Unknown
from safehold_offline.networks.exact import is_rational, violates
from safehold_offline.networks.marabou_query import (
    Question,
    Sat,
    Unsat,
    ask,
    count_relus,
    curved_operator,
)
from safehold_offline.search.split import FEW_INPUTS

_FIRST_SECONDS = 2.0
_PATIENCE_GROWTH = 1.5
_GRACE_SECONDS = 2.0  # to start a worker, and for Marabou to notice its own time limit
_HALVINGS_A_ROUND = 2
_LEAVES_A_QUESTION = 8  # of our own proof, unless that makes far more than _FIRST_QUESTIONS
_FIRST_QUESTIONS = 512
_MAX_MISHAPS = 8
# Marabou's witnesses lie on the boundary, and miss by its tolerance. Ones further in replay.
_WITNESS_MARGINS = (1e-2, 1e-4)


@dataclass(frozen=True)
class Agrees:
    text: ClassVar[str] = "Marabou agrees"


@dataclass(frozen=True, eq=False)
class Witness:
    """An input at which the obligation is false, replayed in its own arithmetic."""

    point: Reals

    @property
    def text(self) -> str:
        return f"Marabou found a violation at {self.point.tolist()}"


@dataclass(frozen=True)
class Missing:
    reason: str

    @property
    def text(self) -> str:
        return f"no second opinion from Marabou: {self.reason}"


Opinion = Agrees | Witness | Missing


@dataclass(frozen=True)
class _Subdomain:
    question: Question
    node: int  # in our split tree, or -1 once past its end


def second_opinion(
    obligation: Obligation, workers: Workers, deadline: Deadline, proof: SplitProof | None = None
) -> Opinion:
    """Ask about each goal, subdomain by subdomain. One that takes too long is cut again.

    `proof` only suggests where to cut.
    """
    if operator := curved_operator(obligation.graph):
        return Missing(f"the claim is not piecewise linear (it has {operator.name})")
    if importlib.util.find_spec("maraboupy") is None:
        return Missing("maraboupy is not installed")
    subdomains = [
        one
        for goal in range(len(obligation.goals))
        for one in _first_subdomains(
            Question(obligation, goal, obligation.lower, obligation.upper), proof
        )
    ]
    seconds, mishaps = _FIRST_SECONDS, 0
    while subdomains:
        jobs = [partial(_ask_and_replay, one.question, seconds) for one in subdomains]
        too_hard = []
        with closing(workers.run(jobs, deadline, seconds + _GRACE_SECONDS)) as answers:
            for position, answer in answers:
                if isinstance(answer, Witness):
                    return answer
                if isinstance(answer, Unsat):
                    continue
                if deadline.passed:
                    return Missing(TIMED_OUT.reason)
                # A smaller box is easier, and is also solved to a finer tolerance.
                too_hard.append(position)
                if answer != TIMED_OUT and (mishaps := mishaps + 1) >= _MAX_MISHAPS:
                    return Missing(answer.reason)
        subdomains = [subdomains[position] for position in sorted(too_hard)]
        for _ in range(_HALVINGS_A_ROUND):
            subdomains = [half for one in subdomains for half in _halves(one, proof)]
        seconds *= _PATIENCE_GROWTH
    return Agrees()


def _first_subdomains(whole: Question, proof: SplitProof | None) -> list[_Subdomain]:
    """Marabou is far faster on many small boxes than on one whose every ReLU can go either way."""
    if proof is None or (whole.lower < whole.upper).sum() > FEW_INPUTS:
        return [_Subdomain(whole, 0)]
    leaves = np.ones(2 * len(proof.tree.parent) + 1, int)  # under each node
    for split in reversed(range(len(proof.tree.parent))):
        leaves[proof.tree.parent[split]] = leaves[2 * split + 1] + leaves[2 * split + 2]
    # A leaf that took us a linear program is enough for one question.
    boxes = (proof.tree.value < len(whole.lower)).all()
    most = max(_LEAVES_A_QUESTION if boxes else 1, proof.leaves // _FIRST_QUESTIONS)
    subdomains, waiting = [], [_Subdomain(whole, 0)]
    while waiting:
        one = waiting.pop()
        if one.node >= 0 and leaves[one.node] > most:
            waiting += _halves(one, proof)
        else:
            subdomains.append(one)
    return subdomains


def _ask_and_replay(question: Question, seconds: float) -> Unsat | Witness | Unknown:
    answer = ask(question, seconds)
    if not isinstance(answer, Sat):
        return answer
    replayable = is_rational(question.obligation.graph)
    if replayable and violates(question.obligation, answer.point):
        return Witness(answer.point)
    if answer.broken_relu is not None:
        for phase in _phases(question, answer.broken_relu):
            if not isinstance(result := _ask_and_replay(phase, seconds), Unsat):
                return result
        return Unsat()
    for margin in _WITNESS_MARGINS if replayable else ():
        deeper = ask(replace(question, margin=margin), seconds)
        if isinstance(deeper, Sat) and violates(question.obligation, deeper.point):
            return Witness(deeper.point)
    return Unknown("it gave a witness that does not replay")


def _phases(question: Question, relu: int) -> list[Question]:
    return [replace(question, phases={**question.phases, relu: on}) for on in (False, True)]


def _halves(one: _Subdomain, proof: SplitProof | None) -> list[_Subdomain]:
    question = one.question
    lower, upper = question.lower, question.upper
    splits = np.flatnonzero(proof.tree.parent == one.node).tolist() if proof else []
    if proof and splits and (value := int(proof.tree.value[split := splits[0]])) >= len(lower):
        (low, high), at = question.limits.get(value, (-np.inf, np.inf)), proof.tree.threshold[split]
        parts = (
            {**question.limits, value: ends}
            for ends in ((low, min(high, at)), (max(low, at), high))
        )
        return [
            _Subdomain(replace(question, limits=x), 2 * split + n) for n, x in enumerate(parts, 1)
        ]
    if question.limits or (lower < upper).sum() > FEW_INPUTS:
        # Halving one of many inputs gains little. ReLUs are held in order, so this is the next.
        relu = len(question.phases)
        if relu < count_relus(question.obligation.graph):
            return [_Subdomain(phase, -1) for phase in _phases(question, relu)]
    if proof and splits:
        axis, middle = proof.tree.value[split], proof.tree.threshold[split]
        nodes = 2 * split + 1, 2 * split + 2
    else:
        whole = question.obligation.upper - question.obligation.lower
        axis = np.argmax((upper - lower) / np.where(whole, whole, 1))
        middle, nodes = (lower[axis] + upper[axis]) / 2, (-1, -1)
    if not lower[axis] < middle < upper[axis]:
        return [_Subdomain(question, -1)]
    on_axis = np.arange(len(lower)) == axis
    return [
        _Subdomain(replace(question, upper=np.where(on_axis, middle, upper)), nodes[0]),
        _Subdomain(replace(question, lower=np.where(on_axis, middle, lower)), nodes[1]),
    ]
