"""Minimises a counterexample, so that it is easier to read."""

from dataclasses import replace

from safehold_offline.check.circuit.answers import replay
from safehold_offline.model.circuits import Property, Trace
from safehold_offline.model.verdict import Rejected

_MOST_EVALUATIONS = 3_000_000  # of a gate


def up_to_first_failure(claim: Property, trace: Trace) -> Trace:
    state = trace.start
    for step, inputs in enumerate(trace.inputs):
        values = claim.circuit.settle(state, inputs)
        if values[claim.bad]:
            return replace(trace, inputs=trace.inputs[: step + 1])
        state = tuple(values[latch.next] for latch in claim.circuit.latches)
    return trace


def minimised(claim: Property, trace: Trace) -> Trace:
    """Lower the inputs that play no part, so that those left high tell the story."""
    raised = [(t, i) for t, step in enumerate(trace.inputs) for i, on in enumerate(step) if on]
    if len(raised) * len(trace.inputs) * claim.circuit.variables > _MOST_EVALUATIONS:
        return trace
    for t, i in raised:
        step = (*trace.inputs[t][:i], False, *trace.inputs[t][i + 1 :])
        plainer = replace(trace, inputs=(*trace.inputs[:t], step, *trace.inputs[t + 1 :]))
        try:
            replay(claim, plainer)
        except Rejected:
            continue
        trace = plainer
    return up_to_first_failure(claim, trace)
