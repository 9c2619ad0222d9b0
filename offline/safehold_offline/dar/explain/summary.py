"""The outcome of `prove`, also as text and as JSON."""

from dataclasses import asdict, dataclass

from safehold_offline.dar.engine.decide import Decision
from safehold_offline.dar.explain.probes import Notice
from safehold_offline.dar.explain.trace import explain, named_steps
from safehold_offline.dar.explain.words import Words
from safehold_offline.model.circuits import Design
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
        return overall(decision.verdict.word for decision in self.decisions)


def as_text(result: Outcome | Unknown, with_invariants: bool) -> str:
    if isinstance(result, Unknown):
        return f"unknown: {result.reason}."
    legend = result.design.legend
    rows: list[tuple[str, ...]] = [("property", "verdict", "engine", "")]
    stories = []
    for claim, decision in zip(result.design.properties, result.decisions, strict=True):
        note = ""
        match decision.verdict:
            case Proved(invariant) if with_invariants:
                conditions = Words(legend).conditions(invariant)
                story = [f"{claim.name} holds because every step keeps all of these:", *conditions]
                if conditions == ["true"]:
                    story = [f"{claim.name} holds in any state, reachable or not."]
                stories.append("\n  ".join(story))
            case Refuted(trace):
                note = f"in step {trace.depth}"
                note += "" if decision.shortest else "; a shorter run may exist"
                stories.append(explain(claim, trace, legend))
            case Unknown(reason):
                note = reason
        rows.append((claim.name, decision.verdict.word, decision.engine or "", note))
    return "\n\n".join([*stories, table(rows)])


def as_fields(result: Outcome | Unknown, with_invariants: bool) -> dict[str, object]:
    if isinstance(result, Unknown):
        return {"properties": [], "warnings": [], "reason": result.reason}
    legend = result.design.legend
    properties, reasons = [], []
    for claim, decision in zip(result.design.properties, result.decisions, strict=True):
        entry: dict[str, object] = {"name": claim.name, "verdict": decision.verdict.word}
        entry |= {"depth": None, "engine": decision.engine}
        match decision.verdict:
            case Proved(invariant) if with_invariants:
                entry["invariant"] = Words(legend).conditions(invariant)
            case Refuted(trace):
                entry |= {"depth": trace.depth, "shortest": decision.shortest}
                entry["counterexample"] = named_steps(claim, trace, legend)
            case Unknown(reason):
                entry["reason"] = reason
                reasons.append(f"{claim.name}: {reason}")
        properties.append(entry)
    fields: dict[str, object] = {"properties": properties}
    fields["warnings"] = [asdict(notice) for notice in result.warnings]
    return fields | ({"reason": reasons[0]} if result.verdict is Word.UNKNOWN else {})
