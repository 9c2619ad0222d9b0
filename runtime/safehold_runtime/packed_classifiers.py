"""Users' classifiers as sections of a payload."""

from collections.abc import Sequence

from safehold_runtime.classifier import MAX_INPUTS, Classifier, Region
from safehold_runtime.packed import (
    read_graph,
    read_ranges,
    require_distinct,
    write_graph,
    write_ranges,
)
from safehold_runtime.plan import MAX_EVERY, Wheel
from safehold_runtime.refusal import Refusal, require
from safehold_runtime.sections import Reader, Writer
from safehold_runtime.signals import MAX_CLASSES

NO_WHEEL = 0xFFFFFFFF


def write_classifier(out: Writer, one: Classifier) -> None:
    out.texts((one.name,))
    out.texts(one.classes)
    out.words((NO_WHEEL if one.wheel is None else one.wheel, one.window, one.every))
    out.words(region is not None for region in one.regions)
    out.words(one.sources)
    write_graph(out, one.network)
    for region in filter(None, one.regions):
        write_region(out, region)


def write_region(out: Writer, region: Region) -> None:
    write_ranges(out, region.box)
    write_graph(out, region.graph)


def read_classifier(source: Reader, wheels: Sequence[Wheel]) -> Classifier:
    """Its sources are checked once the size of a Tick is known."""
    (name,), classes = source.texts(1), source.texts()
    require(2 <= len(classes) <= MAX_CLASSES, Refusal.BAD_VALUE, f"{name}: its classes")
    require_distinct(classes)
    (wheel, window, every), present = source.words(3), source.words(len(classes))
    sources = tuple(source.words())
    sound = max(present) <= 1 and window > 0 and 0 < every <= MAX_EVERY and bool(sources)
    if wheel != NO_WHEEL:
        sound = sound and window == every == 1 and wheel < len(wheels) and bool(wheels[wheel].model)
    require(sound, Refusal.BAD_VALUE, f"{name}: what it reads")
    inputs = window * len(sources)
    require(inputs <= MAX_INPUTS, Refusal.TOO_LARGE, f"{name} has over {MAX_INPUTS} inputs")
    network = read_graph(source, name, inputs, len(classes))
    regions = tuple(read_region(source, name, inputs) if one else None for one in present)
    judged = None if wheel == NO_WHEEL else wheel
    return Classifier(name, classes, judged, sources, window, every, network, regions)


def read_region(source: Reader, name: str, inputs: int) -> Region:
    return Region(read_ranges(source, inputs), read_graph(source, f"{name}.region", inputs, None))
