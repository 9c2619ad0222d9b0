"""An audit, from files to findings."""

import logging
from dataclasses import dataclass
from pathlib import Path

from safehold_offline.audit.board_file import BoardFile
from safehold_offline.audit.findings import Findings
from safehold_offline.audit.loops import audit_loops
from safehold_offline.audit.plant import Plant, read_plant
from safehold_offline.audit.record import Record
from safehold_offline.audit.spacecraft import audit_spacecraft
from safehold_offline.audit.tables import Tables, read_tables


@dataclass(frozen=True, eq=False)
class Audit:
    plant: Plant
    record: Record
    findings: Findings


def audit(mission: Path, telemetry: Path | Tables) -> Audit:
    """`mission` may be a build. A path to `telemetry` is a bench's log, or a board's recording."""
    plant = read_plant(mission)
    if isinstance(telemetry, Tables):
        record = read_tables(plant, telemetry)
    else:
        record = BoardFile(telemetry).record(plant)
    logging.getLogger("safehold").info("Auditing %s samples", f"{len(record.time_s):,}")
    if plant.craft:
        findings = audit_spacecraft(plant.craft, plant.latency_s, record)
    else:
        findings = audit_loops(plant, record)
    findings.notes += [*_blind_spots(plant, record), *record.notes]
    return Audit(plant, record, findings)


def _blind_spots(plant: Plant, record: Record) -> list[str]:
    step_s, period_s, notes = record.usual_step_s, plant.period_s, []
    if step_s > 1.5 * period_s:
        unseen = "a period's motion, which is all that a loop's system file describes"
        if plant.craft:
            unseen = (
                "the latency, a torque or an error that comes and goes within "
                f"{2 * step_s:.3g} s, or a peak of rate or wheel speed between two samples"
            )
        notes.append(
            f"Samples are {step_s:.3g} s apart, and the mission's period is {period_s:g} s. "
            f"By themselves they cannot show {unseen}."
        )
    if (gaps := record.steps_s > 1.25 * step_s).any():
        notes.append(
            f"{gaps.sum():,} of {len(gaps):,} intervals are longer than the usual {step_s:.3g} s, "
            f"up to {record.steps_s.max():.4g} s. More can hide in those."
        )
    if plant.craft:
        notes.append(
            "A constant error of the attitude or of a wheel's speed leaves no trace. The body's "
            "inertia is fitted as a multiple of the wheels', which is taken as stated."
        )
    return notes
