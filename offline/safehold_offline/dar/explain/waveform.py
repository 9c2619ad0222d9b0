"""A failing run as a value change dump (VCD), for GTKWave, Surfer and the like."""

import io
import re
from collections.abc import Sequence

from vcd import VCDWriter

from safehold_offline.check.circuit.answers import replay
from safehold_offline.dar.explain.buses import with_buses
from safehold_offline.model.circuits import Field, Legend, Property, Trace


def waveform(claim: Property, trace: Trace, legend: Legend) -> bytes:
    """Time counts steps. The last moment shows the state that the failing step leaves."""
    states, legend = replay(claim, trace), with_buses(legend)
    broken = [(step == trace.depth,) for step in range(len(trace.inputs))]
    scopes = {
        "property": ([Field(f"{claim.name} broken", range(1), (False, True))], broken),
        "inputs": (legend.inputs, trace.inputs),
        "state": (legend.state, states),
    }
    text = io.StringIO()
    with VCDWriter(text, timescale="1 s", date="") as writer:
        signals = [
            (writer.register_var(scope, name, *_type_of(field)), field, run)
            for scope, (fields, run) in scopes.items()
            for name, field in zip(_identifiers(fields), fields, strict=True)
        ]
        for step in range(len(states)):
            for variable, field, run in signals:
                if step < len(run):
                    writer.change(variable, step, field.decode(run[step]))
        writer.close(len(states))
    return text.getvalue().encode()


def _type_of(field: Field) -> tuple[str, int]:
    if isinstance(field.values[0], str):
        return "string", 1
    if field.values[0] < 0:
        return "integer", 32
    return "wire", max(1, int(field.values[-1]).bit_length())


def _identifiers(fields: Sequence[Field]) -> list[str]:
    """Distinct, and free of the spaces and $ keywords that would end a declaration."""
    names: dict[str, None] = {}
    for position, field in enumerate(fields):
        name = re.sub(r"[^A-Za-z0-9_]+", "_", field.name).strip("_")
        name = name if name[:1].isalpha() else f"_{name}"
        while name in names:
            name += f"_{position}"
        names[name] = None
    return list(names)
