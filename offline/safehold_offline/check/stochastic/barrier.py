"""Checks a system's certificates, and the evidence that `safehold barrier` writes."""

import math
from collections.abc import Callable, Mapping
from fractions import Fraction

from pydantic import PositiveInt, TypeAdapter, ValidationError

from safehold_offline.check.reach.rule import check_reach
from safehold_offline.check.reach.statistical import USUAL_CONFIDENCE, check_sampled
from safehold_offline.check.stochastic.drift import check_drift
from safehold_offline.check.stochastic.invariant_rule import check_certain_safety
from safehold_offline.check.stochastic.loop import in_onnxruntime
from safehold_offline.check.stochastic.stepwise_rule import check_table
from safehold_offline.model.certificates import (
    Bounds,
    Certificate,
    Drift,
    EncodedChernoff,
    Invariant,
    Pinned,
    Reach,
    Sampled,
    Table,
)
from safehold_offline.model.cores import cores
from safehold_offline.model.evidence import Evidence
from safehold_offline.model.stated import as_stated
from safehold_offline.model.system import Goal, System
from safehold_offline.model.variant import Variant, pinned, scalable
from safehold_offline.model.verdict import (
    Checked,
    Damaged,
    Likely,
    Mismatched,
    NotShown,
    Proved,
    Refuted,
)
from safehold_offline.read.certificates import decode_certificates
from safehold_offline.read.evidence import proof_file, subjects
from safehold_offline.read.system_claim import read_system
from safehold_runtime.verdict import Word

CERTIFICATES = "certificates.json"
_DIGITS = 10**6
_FRACTIONS = TypeAdapter(dict[str, tuple[int, PositiveInt]])


def check_barrier(evidence: Evidence) -> list[Checked]:
    """What the certificates prove, and then the system's claim, unless that is proved too."""
    system = in_onnxruntime(read_system(*subjects(evidence, 1)))
    variant = _variant(evidence.settings, system)
    system = variant.of(system)
    name = f"the claim of {float(system.probability):g}{variant.describe()}"
    stated = as_stated(name, evidence.stated())
    bounds = Bounds()
    if CERTIFICATES in evidence.proofs or not stated:
        bounds = certified_bounds(system, proof_file(evidence, CERTIFICATES))
    shown = [Checked(x + variant.describe(), Proved(bounds)) for x in statements(system, bounds)]
    verdict = verdict_of(system, bounds)
    if verdict is Word.REFUTED and stated:
        most = rounded_up(bounds.least_upper)
        return [*shown, Checked(name, Refuted(f"from some start it is at most {most}"))]
    if verdict is Word.UNKNOWN and stated:
        return [*shown, stated]
    if verdict != evidence.stated():
        raise NotShown(
            f"the certificates do not show that the system's claim is {evidence.stated()}"
        )
    if verdict is Word.LIKELY:
        return [*shown, Checked(name, Likely(statistical_statement(system, bounds)))]
    return shown


def certified_bounds(system: System, stored: bytes, *, with_upper: bool = True) -> Bounds:
    bounds = Bounds()
    for certificate in decode_certificates(stored, len(system.states)):
        bounds &= check_certificate(system, certificate, cores(), with_upper=with_upper)
    return bounds


def check_certificate(
    system: System, certificate: Certificate, threads: int = 1, *, with_upper: bool = True
) -> Bounds:
    if (system.goal or system.exact) and not isinstance(certificate, Reach | Sampled):
        raise Mismatched("only reachable sets can speak of a goal, or of an exact flow")
    match certificate:
        case Reach():
            check_reach(system, certificate, threads)
            return Bounds(lower=Fraction(1))
        case Sampled():
            return Bounds(likely=check_sampled(system, certificate, threads))
        case Invariant():
            check_certain_safety(system, certificate)
            return Bounds(lower=Fraction(1))
        case Table():
            return check_table(system, certificate, threads, with_upper=with_upper).bounds
        case Drift():
            return check_drift(system, certificate, threads)
        case EncodedChernoff(data):
            # Imported late, so that no other proof rests on this code.
            from safehold_offline.check.stochastic.chernoff import check_chernoff

            return check_chernoff(system, data, threads)
        case Pinned(upper_ends, inner):
            held = check_certificate(pinned(system, upper_ends), inner, threads)
            return Bounds(least_upper=held.least_upper, worst_start=held.worst_start)


def verdict_of(system: System, bounds: Bounds) -> Word:
    if bounds.lower >= system.probability:
        return Word.PROVED
    if bounds.least_upper < system.probability:
        return Word.REFUTED
    accepted = system.confidence and bounds.likely >= system.probability
    return Word.LIKELY if accepted else Word.UNKNOWN


def statistical_statement(system: System, bounds: Bounds) -> str:
    goal = f", and {goal_in_words(system.goal)}" if system.goal else ""
    risk = float(1 - (system.confidence or USUAL_CONFIDENCE))
    return (
        f"statistically, P(no failure {span_in_words(system)}{goal}) >= "
        f"{rounded_down(bounds.likely)}, with a chance of at most {risk:g} that this is wrong"
    )


def statements(system: System, bounds: Bounds) -> list[str]:
    when = span_in_words(system)
    if bounds.lower == 1:
        when += f"; {goal_in_words(system.goal)}" if system.goal else ""
        return [f"no run fails {when}" if system.horizon else "no run ever fails"]
    said = [f"P(no failure {when}) >= {rounded_down(bounds.lower)}"] * (bounds.lower > 0)
    said += [f"P(no failure {when}) <= {rounded_up(bounds.upper)}"] * (bounds.upper < 1)
    return said


def span_in_words(system: System) -> str:
    if system.horizon is None:
        return "ever"
    steps = f"{system.horizon} steps" if system.horizon > 1 else "1 step"
    return f"within {steps}{', at any instant' * system.exact}"


def goal_in_words(goal: Goal) -> str:
    steps = f"every step from {goal.first} to" if goal.first < goal.last else "step"
    return f"at {steps} {goal.last}, {goal.text}"


def rounded_down(bound: Fraction) -> float:
    return _short(bound, math.floor)


def rounded_up(bound: Fraction) -> float:
    return _short(bound, math.ceil)


def settings_of(verdict: Word, variant: Variant) -> dict[str, str]:
    parts = {"start": variant.start, "scales": variant.scales}
    return {"verdict": str(verdict)} | {
        key: _FRACTIONS.dump_json({n: x.as_integer_ratio() for n, x in part.items()}).decode()
        for key, part in parts.items()
        if part
    }


def _variant(settings: Mapping[str, str], system: System) -> Variant:
    try:
        start, scales = (
            {n: Fraction(*x) for n, x in _FRACTIONS.validate_json(settings.get(key, "{}")).items()}
            for key in ("start", "scales")
        )
    except ValidationError as error:
        raise Damaged("the evidence's settings are damaged") from error
    fits = set(start) <= set(system.states) and set(scales) <= set(scalable(system))
    sizes = [*map(abs, start.values()), *scales.values()]
    if not (fits and all(0 <= size < 1e50 for size in sizes)):
        raise Mismatched("the evidence's settings do not fit its system")
    return Variant(start, scales)


def _short(bound: Fraction, to_whole: Callable[[Fraction], int]) -> float:
    """To six decimals, or to four figures of the distance from 1 where that needs more."""
    scale = _DIGITS
    while 0 < (1 - bound) * scale < 1000 and scale < 10**15:
        scale *= 10
    return to_whole(bound * scale) / scale
