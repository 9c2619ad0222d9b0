"""The outcome of `prove`, also as text and as JSON."""

from dataclasses import asdict, dataclass

from safehold_offline.check.circuit.design import LIVENESS
from safehold_offline.dar.engine.decide import Decision
from safehold_offline.dar.engine.states import Invariant
from safehold_offline.dar.explain.probes import Notice
from safehold_offline.dar.explain.trace import explain, named_steps
from safehold_offline.dar.explain.words import Words
from safehold_offline.model.circuits import Design, Legend
from safehold_offline.model.verdict import Proved, Refuted, Unknown, overall
from safehold_runtime.console import table
from safehold_runtime.verdict import Word


@dataclass(frozen=True)
class Outcome:
    design: Design
    decisions: tuple[Decision, ...]  # one for each of the design's properties
    warnings: tuple[Notice, ...] = ()

    @property
    def verdict(self) -> Word:
        """Never `proved` while a liveness property is left."""
        left = (LIVENESS.word for _ in self.design.liveness)
        return overall([*(decision.verdict.word for decision in self.decisions), *left])


def as_text(result: Outcome | Unknown, with_invariants: bool) -> str:
    if isinstance(result, Unknown):
        return f"unknown: {result.reason}."
    legend = result.design.legend
    rows: list[tuple[str, ...]] = [("property", "verdict", "engine", "")]
    stories = []
    for claim, decision in zip(result.design.properties, result.decisions, strict=True):
        note = ""
        match decision.verdict:
            case Proved(invariant):
                note = f"over {invariant.depth} step(s)" if invariant.depth else ""
                if with_invariants:
                    stories.append(_why(claim.name, invariant, legend))
            case Refuted(trace):
                note = f"in step {trace.depth}"
                note += "" if decision.shortest else "; a shorter run may exist"
                stories.append(explain(claim, trace, legend))
            case Unknown(reason):
                note = reason
        rows.append((claim.name, decision.verdict.word, decision.engine or "", note))
    rows += [(name, LIVENESS.word, "", LIVENESS.reason) for name in result.design.liveness]
    return "\n\n".join([*stories, table(rows)])


def _why(name: str, invariant: Invariant, legend: Legend) -> str:
    conditions = Words(legend).conditions(invariant)
    if invariant.depth:
        heading = f"{name} holds at first, and then whenever it has for {invariant.depth} step(s)"
        if conditions == ["true"]:
            return f"{heading}."
        return "\n  ".join([f"{heading}, as every step keeps all of these:", *conditions])
    if conditions == ["true"]:
        return f"{name} holds in any state, reachable or not."
    return "\n  ".join([f"{name} holds because every step keeps all of these:", *conditions])


def as_fields(result: Outcome | Unknown, with_invariants: bool) -> dict[str, object]:
    if isinstance(result, Unknown):
        return {"properties": [], "warnings": [], "reason": result.reason}
    legend = result.design.legend
    properties, reasons = [], []
    for claim, decision in zip(result.design.properties, result.decisions, strict=True):
        entry: dict[str, object] = {"name": claim.name, "verdict": decision.verdict.word}
        entry |= {"depth": None, "engine": decision.engine}
        match decision.verdict:
            case Proved(invariant):
                if invariant.depth:
                    entry["induction_depth"] = invariant.depth
                if with_invariants:
                    entry["invariant"] = Words(legend).conditions(invariant)
            case Refuted(trace):
                entry |= {"depth": trace.depth, "shortest": decision.shortest}
                entry["counterexample"] = named_steps(claim, trace, legend)
            case Unknown(reason):
                entry["reason"] = reason
                reasons.append(f"{claim.name}: {reason}")
        properties.append(entry)
    for name in result.design.liveness:
        left = {"name": name, "verdict": LIVENESS.word, "depth": None, "engine": None}
        properties.append({**left, "reason": LIVENESS.reason})
        reasons.append(f"{name}: {LIVENESS.reason}")
    fields: dict[str, object] = {"properties": properties}
    fields["warnings"] = [asdict(notice) for notice in result.warnings]
    return fields | ({"reason": reasons[0]} if result.verdict is Word.UNKNOWN else {})
