"""The safety case's `modes` claim, worked out from the mode logic that flies.

Its rules hold for every input: the user's assumptions play no part in them.
"""

from safehold_offline.check.circuit.invariant import check_invariant
from safehold_offline.model.circuit_builder import CircuitBuilder, negate
from safehold_offline.model.circuits import Property
from safehold_offline.model.verdict import Damaged, Mismatched
from safehold_runtime.circuit import FALSE, TRUE, Circuit, Latch
from safehold_runtime.plan import ModeLogic
from safehold_runtime.signals import BOARD_SIGNALS, WHEEL_SIGNALS

RULES = {
    "starts-disarmed": "at reset, the board is not armed and the network does not drive",
    "fault-disarms": "a sample that is not usable, or a breach, disarms",
    "arm-tested": "the board arms only when arm_test passes",
    "someone-drives": "while armed, the network or the fallback drives",
    "network-guarded": "the network drives only while armed, with level_test and successor_test",
    "entry-tested": "the network takes over only when entry_test passes",
    "stays-armed": "only a sample that is not usable, or a breach, disarms",
}


def check_modes(logic: ModeLogic, invariant: Circuit) -> None:
    for rule in mode_rules(logic):
        check_invariant(rule, invariant)


class ModeStep:
    """One step of the logic that flies, with gates to say more about it."""

    def __init__(self, logic: ModeLogic) -> None:
        _require_well_formed(logic)
        flown, self.gates = logic.circuit, CircuitBuilder()
        self._inputs = self.gates.fresh(flown.inputs)
        self.before = self.gates.fresh(len(flown.latches))
        ours = self.gates.copy(flown, self._inputs, self.before)
        self.latches = [Latch(ours[latch.next], latch.reset) for latch in flown.latches]
        self.signal: dict[str, int] = {}  # the first bit of each
        position = 0
        for name, width in BOARD_SIGNALS.items():
            self.signal[name] = self._inputs[position]
            position += width

    def circuit(self, bad: list[int]) -> Circuit:
        latches = dict(zip(self.before, self.latches, strict=True))
        return self.gates.finish(self._inputs, latches, bad=bad)


def mode_rules(logic: ModeLogic) -> list[Property]:
    """`RULES` as properties of one circuit, which has the logic's inputs and latches."""
    step = ModeStep(logic)
    gates, signal, latches = step.gates, step.signal, step.latches
    was_armed, had_network = step.before[logic.armed], step.before[logic.network]
    armed, network, fallback = (
        latches[index].next for index in (logic.armed, logic.network, logic.fallback)
    )
    starts_on = latches[logic.armed].reset or latches[logic.network].reset
    guarded = gates.all([armed, signal["level_test"], signal["successor_test"]])
    fault = gates.either(negate(signal["usable"]), signal["breach"])
    violation = {
        "starts-disarmed": [TRUE if starts_on else FALSE],
        "fault-disarms": [armed, fault],
        "stays-armed": [was_armed, negate(fault), negate(armed)],
        "arm-tested": [armed, negate(was_armed), negate(signal["arm_test"])],
        "someone-drives": [armed, negate(network), negate(fallback)],
        "network-guarded": [network, negate(guarded)],
        "entry-tested": [network, negate(had_network), negate(signal["entry_test"])],
    }
    circuit = step.circuit([gates.all(violation[name]) for name in RULES])
    return [
        Property(f"modes.{name}", circuit, literal, meaning)
        for (name, meaning), literal in zip(RULES.items(), circuit.bad, strict=True)
    ]


def _require_well_formed(logic: ModeLogic) -> None:
    circuit = logic.circuit
    wheel_bits = circuit.inputs - sum(BOARD_SIGNALS.values())
    if wheel_bits < 0 or wheel_bits % sum(WHEEL_SIGNALS.values()):
        raise Mismatched("the mode circuit's inputs are not the board's signals")
    read = (logic.armed, logic.network, logic.fallback, *logic.mode)
    if not all(0 <= index < len(circuit.latches) for index in read):
        raise Damaged("the mode logic names a latch that its circuit does not have")
    if any(latch.reset is None for latch in circuit.latches):
        raise Damaged("a latch of the mode circuit has no reset value")
    if len(logic.property_names) != len(circuit.bad):
        raise Damaged("the mode logic does not name each of its properties once")
