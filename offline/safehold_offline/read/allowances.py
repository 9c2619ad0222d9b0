"""A mission's allowances, as its evidence keeps them."""

from dataclasses import replace
from fractions import Fraction
from typing import Annotated

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from safehold_offline.model.box import Box
from safehold_offline.model.evidence import Evidence
from safehold_offline.model.mission import ROUNDING, Allowances, Mission, MissionLoop
from safehold_offline.model.verdict import Damaged, Mismatched
from safehold_offline.read.evidence import proof_file

ALLOWANCES = "allowances.json"

_Size = Annotated[float, Field(ge=0, le=1e40)]
_End = Annotated[float, Field(ge=-1e40, le=1e40)]


class _Stored(BaseModel):
    nominal_error: list[_Size]
    fault_error: list[_Size]
    pending: list[tuple[_End, _End]] | None


_BY_LOOP = TypeAdapter(list[_Stored])


def encode_allowances(mission: Mission) -> bytes:
    def stored(one: Allowances) -> _Stored:
        return _Stored(
            nominal_error=list(map(float, one.nominal_error)),
            fault_error=list(map(float, one.fault_error)),
            pending=[(float(a), float(b)) for a, b in one.pending.ranges] if one.pending else None,
        )

    return _BY_LOOP.dump_json([stored(loop.allowances) for loop in mission.loops])


def with_allowances_of(evidence: Evidence, mission: Mission) -> Mission:
    if evidence.format == 1:
        return replace(mission, loops=tuple(map(_as_in_format_1, mission.loops)))
    return with_stored_allowances(mission, proof_file(evidence, ALLOWANCES))


def with_stored_allowances(mission: Mission, stored: bytes) -> Mission:
    try:
        pairs = list(zip(mission.loops, _BY_LOOP.validate_json(stored), strict=True))
    except (ValidationError, ValueError) as error:
        raise Damaged(f"{ALLOWANCES} is damaged") from error
    return replace(mission, loops=tuple(_allowing(*pair) for pair in pairs))


def _allowing(loop: MissionLoop, stored: _Stored) -> MissionLoop:
    nominal, fault = (tuple(map(Fraction, x)) for x in (stored.nominal_error, stored.fault_error))
    pending = Box.of((Fraction(a), Fraction(b)) for a, b in stored.pending or ()) or None
    sizes = {len(nominal), len(fault), len(pending or fault)}
    if sizes != {len(loop.commands)} or any(a > b for a, b in stored.pending or ()):
        raise Mismatched(f"{ALLOWANCES} does not fit the loop {loop.name}")
    return replace(loop, allowances=Allowances(nominal, fault, pending))


def _as_in_format_1(loop: MissionLoop) -> MissionLoop:
    """The loop that such proofs are about. A claim of probability still allows any command."""
    idle = (min(max(low, Fraction(0)), high) for low, high in loop.command_range.ranges)
    allowances = replace(loop.allowances, pending=Box.of((x, x) for x in idle))
    return replace(loop, rounding=ROUNDING, allowances=allowances)
