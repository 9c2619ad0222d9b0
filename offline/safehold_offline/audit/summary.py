"""An audit's findings in words, and as JSON."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

from safehold_offline.audit.findings import Assumption, Findings, Span
from safehold_offline.audit.record import Record
from safehold_offline.audit.run import Audit
from safehold_runtime.console import printable, table
from safehold_runtime.verdict import Word

NO_PROOF = "Passing is evidence, not proof."
_MOST_SPANS, _MOST_JUMPS = 4, 20


def figure(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if 1000 <= value < 1e7 else f"{value:.3g}"


def seconds(time_s: float) -> str:
    return f"{time_s:.3f}".rstrip("0").rstrip(".")


def when(spans: Sequence[Span], most: int = _MOST_SPANS) -> str:
    each = [" to ".join(dict.fromkeys(map(seconds, span))) + " s" for span in spans[:most]]
    return ", ".join(each) + f" and {len(spans) - most:,} more" * (len(spans) > most)


def remarks(one: Assumption, most: int = _MOST_SPANS) -> str:
    return (f"At {when(one.times, most)}. " * bool(one.times) + one.detail).strip()


def extent(record: Record) -> str:
    kind = "simulated samples" if record.simulated else "samples"
    span = when([(record.time_s[0], record.time_s[-1])])
    return f"{len(record.time_s):,} {kind}, from {span}" + f" after {record.began}" * bool(
        record.began
    )


def conclusion(findings: Findings) -> str:
    counts = Counter(one.verdict for one in findings.assumptions)
    rest = f"passed: {counts[Word.PASSED]}; unknown from this record: {counts[Word.UNKNOWN]}"
    if failed := [one.name for one in findings.assumptions if one.verdict is Word.FAILED]:
        return f"the record breaks {', '.join(failed)} ({rest})."
    if suspects := [one.name for one in findings.assumptions if one.suspect]:
        return f"the record suggests that {', '.join(suspects)} is broken, but cannot show it."
    if findings.verdict is Word.UNKNOWN:
        return "the record breaks no assumption, but is too short or coarse to bear out the plant."
    unknown = [one.name for one in findings.assumptions if one.verdict is Word.UNKNOWN]
    untested = f" It cannot show {', '.join(unknown)}." * bool(unknown)
    return f"the record breaks no assumption, and bears out {counts[Word.PASSED]}.{untested}"


def inertia_rows(findings: Findings) -> list[tuple[str, ...]]:
    if (fit := findings.inertia) is None:
        return []
    return [
        tuple(f"{value:.4g} ± {doubt:.2g}" for value, doubt in zip(*row, strict=True))
        for row in zip(fit.kg_m2, fit.uncertainty_kg_m2, strict=True)
    ]


def as_text(done: Audit) -> str:
    findings = done.findings
    rows = [("assumption", "assumed", "seen", "verdict", "")]
    for one in findings.assumptions:
        figures = figure(one.assumed), figure(one.seen)
        rows.append((printable(one.name), *figures, one.verdict, printable(remarks(one))))
    lines = [f"{printable(done.plant.name)}: {extent(done.record)}.", table(rows)]
    if fitted := inertia_rows(findings):
        lines += ["Fitted inertia, in kg m^2:", table([("", *row) for row in fitted])]
    if jumps := findings.jumps:
        lines.append("The attitude jumps away from the integrated rate:")
        for jump in jumps[:_MOST_JUMPS]:
            lines.append(
                f"  by {jump.angle_deg:.3g} deg, from {when([(jump.from_s, jump.until_s)])}"
            )
        lines += [f"  and {len(jumps) - _MOST_JUMPS:,} more times"] * (len(jumps) > _MOST_JUMPS)
    last = f"{findings.verdict}: {conclusion(findings)}"
    last += f" {NO_PROOF}" * (findings.verdict is Word.PASSED)
    return "\n".join([*lines, *map(printable, [*findings.notes, last])])


def as_fields(done: Audit) -> dict[str, object]:
    findings, record = done.findings, done.record
    fields: dict[str, object] = {
        "samples": len(record.time_s),
        "began": record.began,
        "simulated": record.simulated,
        "assumptions": [_assumption(one) for one in findings.assumptions],
        "notes": findings.notes,
    }
    if findings.verdict is Word.UNKNOWN:
        fields["reason"] = conclusion(findings)
    if done.plant.craft:
        fit = findings.inertia
        fields["fitted_inertia_kg_m2"] = fit and fit.kg_m2.tolist()
        fields["fitted_inertia_uncertainty_kg_m2"] = fit and fit.uncertainty_kg_m2.tolist()
        fields["jumps"] = [asdict(one) for one in findings.jumps]
    return fields


def _assumption(one: Assumption) -> dict[str, object]:
    return {
        "name": one.name,
        "assumed": one.assumed if one.assumed is None else float(f"{one.assumed:.12g}"),
        "seen": one.seen if one.seen is not None and math.isfinite(one.seen) else None,
        "verdict": one.verdict,
        "times": [[round(time_s, 6) for time_s in span] for span in one.times],
        "detail": one.detail,
    }
