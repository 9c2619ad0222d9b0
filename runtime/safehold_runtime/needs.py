"""The memory and work that a bundle needs of the C core. The loader counts the same way."""

from collections.abc import Iterator
from dataclasses import dataclass

from safehold_runtime import layout
from safehold_runtime.flash import SECTOR_BYTES
from safehold_runtime.graph import Graph, Op
from safehold_runtime.image import ENVELOPE_BYTES
from safehold_runtime.placement import values_needed
from safehold_runtime.plan import Plan
from safehold_runtime.sparse import SparseOp

# Set aside in the state, whatever the size of a pointer.
LOOP_BYTES = 384
WHEEL_BYTES = 1792
CLASSIFIER_BYTES = 1280
# What the Cortex-M4 firmware has room for.
CORTEX_SLOT_BYTES = 1 << 20
CORTEX_STATE_BYTES = 12 << 10
CORTEX_SCRATCH_BYTES = 7 << 10


@dataclass(frozen=True)
class Needs:
    bundle_bytes: int  # in each of the two slots
    state_bytes: int  # RAM that lasts from period to period
    scratch_bytes: int  # RAM that is used only within a call
    # In the worst period, in which every wheel's window ends.
    multiply_adds: int
    other_operations: int
    gates: int

    @property
    def fits_cortex_m4(self) -> bool:
        return (
            self.bundle_bytes <= CORTEX_SLOT_BYTES
            and self.state_bytes <= CORTEX_STATE_BYTES
            and self.scratch_bytes <= CORTEX_SCRATCH_BYTES
        )

    def __str__(self) -> str:
        fit = "fits" if self.fits_cortex_m4 else "does not fit"
        return (
            f"On board: {self.bundle_bytes:,} bytes a slot, {self.state_bytes:,} of state and"
            f" {self.scratch_bytes:,} of scratch, which {fit} the Cortex-M4 firmware's memory.\n"
            f"Worst period: {self.multiply_adds:,} multiply-adds, {self.other_operations:,} other"
            f" operations and {self.gates:,} gates."
        )


def needs_of(plan: Plan, payload_bytes: int) -> Needs:
    bundle_bytes = payload_bytes + ENVELOPE_BYTES
    states = sum(len(loop.states) for loop in plan.loops)
    commands = len(layout.commands(plan))
    latches = len(plan.modes.circuit.latches)
    measured = states + commands * (plan.delayed and bool(plan.loops))
    words = measured + 2 * commands + len(plan.setpoint) + -(-bundle_bytes // SECTOR_BYTES)
    words += plan.policy.outputs if plan.policy else 0
    words += plan.watch.outputs - 1 if plan.watch else 0
    words += sum(1 + one.network.inputs * (one.wheel is None) for one in plan.classifiers)
    passing, sparse = measured + commands, None
    if shield := plan.shield:
        sparse = shield.graph
        words += shield.remembered(len(plan.actuators.signals))
        passing += sum(map(len, shield.drive.outcomes)) if shield.drive else len(shield.measured)
    state_bytes = len(plan.loops) * LOOP_BYTES + len(plan.wheels) * WHEEL_BYTES
    state_bytes += len(plan.classifiers) * CLASSIFIER_BYTES + 4 * words + 2 * latches

    each_period = list(filter(None, [plan.actuators.graph] * 2 + [plan.policy, plan.watch]))
    for loop in plan.loops:
        guard = loop.guard
        each_period += (loop.network.graph, loop.fallback.graph)
        each_period += (guard.outer, guard.inner, guard.successor)
    stored = [graph for choices in _stages(plan) for graph in choices]
    values_bytes = 4 * max(map(values_needed, (*each_period, *stored)), default=0)
    values_bytes = max(values_bytes, 4 * sparse.size if sparse else 0)
    nodes = sparse.nodes if sparse else ()
    sums = [len(node.operands) // 2 for node in nodes if node.op is SparseOp.SUM]
    circuits = [plan.modes.circuit, plan.invariant, *([plan.bars.circuit] if plan.bars else [])]
    circuit_bytes = max(circuit.variables for circuit in circuits)
    worst = each_period + [max(choices, key=_multiply_adds) for choices in _stages(plan)]
    return Needs(
        bundle_bytes,
        state_bytes,
        scratch_bytes=4 * passing + max(values_bytes, circuit_bytes),
        multiply_adds=sum(map(_multiply_adds, worst)) + sum(sums),
        other_operations=sum(graph.offsets[-1] - graph.inputs for graph in worst) + len(nodes),
        gates=sum(len(circuit.gates) for circuit in circuits),
    )


def _stages(plan: Plan) -> Iterator[list[Graph]]:
    """The verdicts evaluate at most one graph of each list."""
    models = (wheel.model for wheel in plan.wheels if wheel.model)
    judges = [pair for x in models for pair in zip(x.networks, x.regions, strict=True)]
    judges += [
        (x.network, tuple(r.graph if r else None for r in x.regions)) for x in plan.classifiers
    ]
    for network, regions in judges:
        yield [network]
        if present := [region for region in regions if region is not None]:
            yield present


def _multiply_adds(graph: Graph) -> int:
    return sum(node.data.size - node.width for node in graph.nodes if node.op is Op.DENSE)
