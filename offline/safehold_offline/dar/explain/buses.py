"""Shows a circuit's signals `name[0]`, `name[1]`, ... as one number."""

from collections.abc import Iterator, Sequence

from safehold_offline.model.circuits import Field, Legend

_WIDEST = 32


def with_buses(legend: Legend) -> Legend:
    return Legend(tuple(_joined(legend.inputs)), tuple(_joined(legend.state)))


def _joined(fields: Sequence[Field]) -> Iterator[Field]:
    """Only neighbours in order are joined. A bit that stands elsewhere keeps its own row."""
    first = 0
    while first < len(fields):
        field, width = fields[first], 1
        if field.name.endswith("[0]"):
            name = field.name.removesuffix("[0]")
            following = fields[first + 1 : first + _WIDEST]
            while width <= len(following) and following[width - 1].name == f"{name}[{width}]":
                width += 1
            if width > 1:
                bits = range(field.bits.start, field.bits.start + width)
                field = Field(f"{name}[{width - 1}:0]", bits, range(2**width))
        yield field
        first += width
