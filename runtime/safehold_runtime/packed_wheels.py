"""Wheels and their models as sections of a payload."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from safehold_runtime.friction import BINS
from safehold_runtime.graph import Graph
from safehold_runtime.packed import read_graph, write_graph
from safehold_runtime.plan import MAX_EVERY, Reading, Wheel
from safehold_runtime.refusal import BundleRefused, Refusal, require
from safehold_runtime.sections import Reader, Writer, written
from safehold_runtime.wheel import CLASSES, WheelModel

NO_MODEL = 0xFFFFFFFF  # in place of the wheel that owns it


def write_wheels(out: Writer, wheels: Sequence[Wheel]) -> None:
    """Models are most of a bundle, and wheels often share one, so each is stored once."""
    owners: dict[bytes, int] = {}
    for index, wheel in enumerate(wheels):
        model = wheel.model
        owner = owners.setdefault(written(write_wheel_model, model), index) if model else NO_MODEL
        out.texts((wheel.name,))
        out.floats(wheel.speed_limit_rad_s)
        if model and owner == index:
            out.words((wheel.debounce,))
            write_wheel_model(out, model)
        else:
            out.words((wheel.debounce, owner))


def read_wheels(source: Reader, count: int) -> tuple[Wheel, ...]:
    wheels: list[Wheel] = []
    for index in range(count):
        (name,), (speed_limit,), words = source.texts(1), source.floats(1), source.words()
        require(len(words) in (1, 2), Refusal.BAD_SECTION, "wrong size")
        debounce, *owner = words
        require(speed_limit > 0 and debounce > 0, Refusal.BAD_VALUE, f"{name}: its speed limit")
        model = None if owner else read_wheel_model(source, name)
        if owner and owner != [NO_MODEL]:
            require(owner[0] < index, Refusal.BAD_VALUE, f"{name}: its model's owner")
            model = wheels[owner[0]].model
        wheels.append(Wheel(name, float(speed_limit), debounce, model))
    return tuple(wheels)


def write_sensing(out: Writer, wheels: Sequence[Wheel]) -> None:
    for wheel in wheels:
        out.words((wheel.every, wheel.reading))
        out.floats((wheel.gain, wheel.inertia))


def read_sensing(source: Reader, wheels: Sequence[Wheel]) -> Iterator[Wheel]:
    for wheel in wheels:
        (every, reading), (gain, inertia) = source.words(2), source.floats(2).tolist()
        sound = 0 < every <= MAX_EVERY and reading <= max(Reading)
        require(sound, Refusal.BAD_VALUE, f"{wheel.name}: how it is read")
        yield replace(wheel, every=every, reading=Reading(reading), gain=gain, inertia=inertia)


def write_wheel_model(out: Writer, model: WheelModel) -> None:
    out.floats(model.settings)
    for network, regions in zip(model.networks, model.regions, strict=True):
        write_graph(out, network)
        out.words(region is not None for region in regions)
        for region in filter(None, regions):
            write_graph(out, region)


def read_wheel_model(source: Reader, name: str) -> WheelModel:
    settings = source.floats()
    (pulses, pulse_regions), (steps, step_regions) = (
        (read_graph(source, f"{name}.{stage}", BINS, CLASSES), _read_regions(source, name))
        for stage in "CD"
    )
    try:
        return WheelModel(settings, (pulses, steps), (pulse_regions, step_regions))
    except ValueError as error:
        raise BundleRefused(Refusal.BAD_VALUE, f"{name}: {error}") from error


def _read_regions(source: Reader, name: str) -> tuple[Graph | None, ...]:
    present = source.words(CLASSES)
    require(max(present) <= 1, Refusal.BAD_VALUE, f"{name}: its list of regions")
    return tuple(read_graph(source, f"{name}.region", BINS, None) if p else None for p in present)
