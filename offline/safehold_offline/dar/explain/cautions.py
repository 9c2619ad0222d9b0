"""What a mission's author should know of its mode logic, though no claim fails for it."""

from safehold_offline.check.circuit.modes import ModeStep
from safehold_offline.dar.engine.decide import Strategy, decide
from safehold_offline.dar.explain.probes import find_notices
from safehold_offline.jobs import Deadline
from safehold_offline.model.circuit_builder import negate
from safehold_offline.model.circuits import Property
from safehold_offline.model.modes import FlightModes
from safehold_offline.model.verdict import Refuted

_UNDRIVEN = (
    "while disarmed, a usable sample can find no controller driving. Nothing then brings the state "
    "to where the board can arm. To avoid that, keep the output `fallback` true"
)


def find_cautions(modes: FlightModes, deadline: Deadline, seed: int) -> list[str]:
    decision = modes.controls and decide(_someone_drives(modes), deadline, Strategy(seed)).verdict
    undriven = isinstance(decision, Refuted)
    notices = find_notices(modes.design, deadline, seed)
    return [_UNDRIVEN] * undriven + [one.message for one in notices if one.kind != "undecided"]


def _someone_drives(modes: FlightModes) -> Property:
    logic, step = modes.logic, ModeStep(modes.logic)
    idle = [negate(step.latches[index].next) for index in (logic.armed, logic.fallback)]
    circuit = step.circuit([step.gates.all([step.signal["usable"], *idle])])
    return Property("someone drives", circuit, circuit.bad[0])
