"""The claims that bear out a mission's allowances, and the allowances' place in the evidence."""

from dataclasses import replace
from fractions import Fraction
from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from safehold_offline.check.engine.statement import Statement, beyond, clipped, sensed
from safehold_offline.check.mission.safety_case import command_error, speed_limits
from safehold_offline.model.box import Box
from safehold_offline.model.builder import call, joined
from safehold_offline.model.evidence import Evidence
from safehold_offline.model.mission import ROUNDING, Allowances, Mission, MissionLoop
from safehold_offline.model.obligation import Obligation
from safehold_offline.model.system import support
from safehold_offline.model.verdict import Rejected
from safehold_offline.read.evidence import proof_file

ALLOWANCES = "allowances.json"
# By kind of claim: what a bundle rests on if it does not make it, as none of format 1 does.
ALLOWANCE_CLAIMS = {
    "tachometer": "each measured wheel speed is the true, present one",
    "pending": "the command on its way is 0 when the board is to arm, or the network to take over",
}


def tachometer_claim(mission: Mission) -> Obligation:
    """|applied(signals, true speeds) - applied(signals, measured speeds)| < the allowance.

    That is for any signals within their limits, and in both regimes. `motor` does the rest.
    """
    if (bounds := mission.tachometer) is None:
        raise ValueError(f"no command of mission {mission.name} depends on a wheel's speed")
    lags = (Box.of((-x, x) for x in lag) for lag in (bounds.nominal_rad_s, bounds.fault_rad_s))
    measurable = Box.from_floats(speed_limits(mission.wheels))
    statement = Statement(mission.actuator_limits, measurable, *lags)
    signals, measured, *errors = statement.variables
    meant = call(mission.applied, signals, measured)
    missed = joined(*(call(mission.applied, signals, measured + x) - meant for x in errors))
    allowed = [x for loop in mission.loops for x in loop.allowances.nominal_error]
    allowed += [x for loop in mission.loops for x in loop.allowances.fault_error]
    sizes = Box.of((-x, x) for x in allowed).inner()[1]
    statement.show(missed - sizes)
    statement.show(-missed - sizes)
    return statement.obligation("tachometer", missed)


def pending_claim(loop: MissionLoop) -> Obligation:
    """F(s, last, u, d) in the initial set => u is in `pending`, where the fallback sent u at s.

    s is anywhere in the domain. `last` is any command, and so is the board's record of it, which
    is also 0 after a gap.
    """
    if loop.delayed_plant is None:
        raise ValueError(f"loop {loop.name} has no latency")
    system, error = loop.system, command_error(loop, fault=True)
    records = loop.command_range.hull(Box.of([(Fraction(0), Fraction(0))] * len(error)))
    noise, any_command = support(system.sensor_noise), loop.pending_range + error
    statement = Statement(system.domain, noise, records, any_command, error, loop.fault)
    s, n, record, last, e, d = statement.variables
    # Past the fallback's limits there is nothing to show: the board clips there.
    clip, pending = Box.from_floats(loop.fallback.limits) + error, loop.allowances.pending
    ends = zip((pending or clip).ranges, clip.ranges, strict=True)
    within = np.array([(a[1] < b[1], a[0] > b[0]) for a, b in ends]).T.ravel()
    if pending and within.any():
        u = clipped(call(loop.fallback.graph, sensed(s, n), record), loop.fallback.limits) + e
        statement.assume(beyond(system.initial, call(loop.delayed_plant, s, last, u, d)))
        statement.show(beyond(pending, u)[np.flatnonzero(within).tolist()])
    else:
        statement.show(statement.builder.constant(-1, exact=True))
    return statement.obligation(f"{loop.name}.pending", s)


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
        raise Rejected(f"{ALLOWANCES} is damaged") from error
    return replace(mission, loops=tuple(_allowing(*pair) for pair in pairs))


def _allowing(loop: MissionLoop, stored: _Stored) -> MissionLoop:
    nominal, fault = (tuple(map(Fraction, x)) for x in (stored.nominal_error, stored.fault_error))
    pending = Box.of((Fraction(a), Fraction(b)) for a, b in stored.pending or ()) or None
    sizes = {len(nominal), len(fault), len(pending or fault)}
    if sizes != {len(loop.commands)} or any(a > b for a, b in stored.pending or ()):
        raise Rejected(f"{ALLOWANCES} does not fit the loop {loop.name}")
    return replace(loop, allowances=Allowances(nominal, fault, pending))


def _as_in_format_1(loop: MissionLoop) -> MissionLoop:
    """The loop that such proofs are about. A claim of probability still allows any command."""
    idle = (min(max(low, Fraction(0)), high) for low, high in loop.command_range.ranges)
    allowances = replace(loop.allowances, pending=Box.of((x, x) for x in idle))
    return replace(loop, rounding=ROUNDING, allowances=allowances)
