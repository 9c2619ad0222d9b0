"""What a mission's author should know of its mode logic, though no claim fails for it."""

from safehold_offline.dar.decide import Strategy, decide
from safehold_offline.dar.probes import find_notices
from safehold_offline.jobs import Deadline
from safehold_offline.model.circuit_builder import CircuitBuilder, negate
from safehold_offline.model.circuits import Property
from safehold_offline.model.modes import FlightModes
from safehold_offline.model.verdict import Refuted
from safehold_runtime.circuit import Latch

_UNDRIVEN = (
    "while disarmed, a usable sample can find no controller driving. Nothing then brings the state "
    "to where the board can arm. To avoid that, keep the output `fallback` true"
)


def find_cautions(modes: FlightModes, deadline: Deadline, seed: int) -> list[str]:
    decision = decide(_someone_drives(modes), deadline, Strategy(seed))
    undriven = isinstance(decision.verdict, Refuted)
    notices = find_notices(modes.design, deadline, seed)
    return [_UNDRIVEN] * undriven + [one.message for one in notices if one.kind != "undecided"]


def _someone_drives(modes: FlightModes) -> Property:
    logic, gates = modes.logic, CircuitBuilder()
    flown = logic.circuit
    inputs, state = gates.fresh(flown.inputs), gates.fresh(len(flown.latches))
    ours = gates.copy(flown, inputs, state)
    latches = [Latch(ours[latch.next], latch.reset) for latch in flown.latches]
    signal = {field.name: inputs[field.bits[0]] for field in modes.design.legend.inputs}
    idle = [negate(latches[index].next) for index in (logic.armed, logic.fallback)]
    bad = gates.all([signal["usable"], *idle])
    circuit = gates.finish(inputs, dict(zip(state, latches, strict=True)), bad=[bad])
    return Property("someone drives", circuit, circuit.bad[0])
