"""Says in words what was found out about a system, and what to try if that was not enough."""

import scipy

from safehold_offline.barrier.stochastic.cascade import SIMULATED_RUNS, Findings
from safehold_offline.barrier.stochastic.margin import Margin
from safehold_offline.check.stochastic.barrier import (
    rounded_down,
    rounded_up,
    span_in_words,
    statements,
    statistical_statement,
)
from safehold_offline.model.certificates import Pinned, Sampled, rule_of
from safehold_offline.model.system import System
from safehold_offline.model.words import point_in_words
from safehold_runtime.verdict import Word


def explain(system: System, findings: Findings) -> str:
    """What follows the verdict's word."""
    verdict, bounds = findings.verdict(system), findings.bounds
    if findings.run and findings.refuted_by_run(system):
        return findings.run.text()
    proofs = (one.certificate for one in findings.best if not isinstance(one.certificate, Sampled))
    rules = " and ".join(dict.fromkeys(map(rule_of, proofs)))
    if bounds.lower == 1:
        return f"{statements(system, bounds)[0]}, by the {rules} rule."
    when = span_in_words(system)
    between = f"between {rounded_down(bounds.lower)} and {rounded_up(bounds.upper)}"
    known = (
        f"From every start, the probability of no failure {when} is {between}, by the {rules} rule."
    )
    claim = f"the claim is {float(system.probability):g}"
    if verdict is Word.PROVED:
        return f"{claim}. {known}"
    if verdict is Word.LIKELY:
        sampled = f"{claim}. From every start, {statistical_statement(system, bounds)}."
        return " ".join([sampled, "That is no proof.", *[known] * bool(rules)])
    if verdict is Word.REFUTED:
        where = point_in_words(system.states, bounds.worst_start or (), digits=6)
        if isinstance(refuting := findings.refuting, Pinned):
            ranges = [pair for pair in system.disturbances.items() if pair[1].adversarial]
            for (name, noise), upper in zip(ranges, refuting.upper_ends, strict=True):
                where += f", with {name} held at {float(noise.upper if upper else noise.lower):g}"
        return f"{claim}, but from {where} it is at most {rounded_up(bounds.least_upper)}. {known}"
    said = [f"{findings.obstacle}.", *[known] * bool(rules)]
    if (growth := findings.growth) and growth.text != findings.obstacle and system.probability == 1:
        said.append(f"Also, {growth.text}.")
    if bounds.likely > bounds.lower:
        said.append(f"Not proved, but {statistical_statement(system, bounds)}.")
    return " ".join([*said, _advice(system, findings)])


def _advice(system: System, findings: Findings) -> str:
    if findings.undefined:
        return "Mend the expression, or narrow the ranges of its states."
    if findings.bounds.likely >= system.probability:
        return "To accept a statistical bound, add `confidence = 0.999999999` to the claim."
    if (system.goal or system.exact) and system.probability < 1 and findings.safe_share is not None:
        seen = f"{findings.safe_share:.2f} of the runs pass from the worst part of the initial set."
        if findings.safe_share <= system.probability:
            return f"{seen} The claim may well be false, but no bound can refute one of this kind."
        return f"{seen} Try a longer --timeout, less noise, or a lower claim."
    if findings.growth and (
        system.goal or system.exact or findings.growth.text == findings.obstacle
    ):
        return f"{findings.growth.advice}."
    if system.goal or system.exact:
        return "Try a longer --timeout, or a shorter horizon."
    if findings.safe_share is not None and system.probability < 1:
        worst, claimed = findings.safe_share, float(system.probability)
        seen = f"In simulation, about {worst:.2f} of the runs from the worst start do not fail."
        if system.horizon is None and findings.coreless:
            return f"{seen} Without a core every run may fail in the end: give the claim a horizon."
        # The worst of up to 17 starts is below the truth by chance alone.
        if scipy.special.bdtr(round(worst * SIMULATED_RUNS), SIMULATED_RUNS, claimed) < 1e-3:
            return f"{seen} The claim of {claimed:g} is probably false: try less noise."
        return f"{seen} Try a longer --timeout, a shorter horizon, or a claim below {claimed:g}."
    if not all(noise.bounded for noise in system.noises):
        return "Give the claim a probability below 1 and a horizon, or bound the noise."
    return (
        "Try a longer --timeout, another --shape or --k, a smaller initial set, or --margin to "
        "learn how much noise can be proved."
    )


def explain_margin(margin: Margin) -> str:
    if margin.proved is None:
        return f"No scale of {margin.name} was proved, down to {float(margin.not_proved or 0):g}."
    text = f"The claim is proved with {margin.name} scaled by {float(margin.proved):g}"
    if margin.not_proved is None:
        return f"{text}, the largest scale that was tried."
    text += f", and not by {float(margin.not_proved):g}."
    return text + (f" It is false at {float(margin.refuted):g}." if margin.refuted else "")
