"""Reads a mission's mode file, whose inputs are the board's signals."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from safehold_offline.model.circuits import Field
from safehold_offline.model.modes import FlightModes
from safehold_offline.read.mode_compiler import FLAG, Compiler, Values
from safehold_offline.read.mode_file import ModeFile
from safehold_offline.read.sources import Source
from safehold_offline.read.syntax import suggest
from safehold_offline.read.toml import read_toml
from safehold_runtime.errors import InputError
from safehold_runtime.plan import ModeLogic
from safehold_runtime.signals import signal_widths

_NONE = "none"
_ANOMALIES = (_NONE, "A", "B", "C", "D")
BOARD_OUTPUTS = ("armed", "network", "fallback")
Classes = Mapping[str, tuple[str, ...]]  # by monitor


def read_flight_modes(
    source: Source,
    wheels: Sequence[str],
    monitors: Mapping[str, tuple[str, ...]] = {},
    *,
    controls: bool = True,
) -> FlightModes:
    return for_flight(source, read_toml(source, ModeFile), wheels, monitors, controls=controls)


def default_modes(*, controls: bool = True) -> Source:
    """For a mission with no mode file: the network drives whenever the guard and ground allow."""
    return Source.at(
        Path(__file__).with_name(f"{'default' if controls else 'watching'}_modes.toml")
    )


def for_flight(
    source: Source, file: ModeFile, wheels: Sequence[str], monitors: Classes, *, controls: bool
) -> FlightModes:
    if file.inputs:
        problem = "a mission's mode logic reads only the board's signals"
        raise InputError(source.path, problem, "Remove this table.", "inputs")
    for wheel in file.board.wheels if file.board else ():
        if wheel not in wheels:
            problem = f"the mission has no wheel {wheel!r}"
            raise InputError(source.path, problem, suggest(wheel, list(wheels)), "board.wheels")
    for name, classes in file.board.monitors.items() if file.board else ():
        if monitors.get(name) != classes:
            problem, remedy = (
                f"the mission has no monitor {name!r} with these classes",
                "Make them agree.",
            )
            raise InputError(source.path, problem, remedy, "board.monitors")
    if not controls:
        file = file.model_copy(
            update={"outputs": dict.fromkeys(BOARD_OUTPUTS, "false") | file.outputs}
        )
    for name in BOARD_OUTPUTS:
        if name not in file.outputs:
            remedy = f"The board reads {', '.join(BOARD_OUTPUTS)}: define all three."
            raise InputError(source.path, "this is missing", remedy, f"outputs.{name}")

    commands = commands_of(source, file)
    enums = {"command": commands} | {f"{wheel}_anomaly": _ANOMALIES for wheel in wheels}
    enums |= {f"{name}_class": classes for name, classes in monitors.items()}
    inputs = side_by_side(
        (name, width, enums.get(name, FLAG if width == 1 else range(2**width)))
        for name, width in signal_widths(wheels, list(monitors)).items()
    )
    design = Compiler(file, inputs, source.path).design()
    latches = {field.name: field.bits for field in design.legend.state}
    logic = ModeLogic(
        design.circuit,
        armed=latches["armed"][0],
        network=latches["network"][0],
        fallback=latches["fallback"][0],
        mode=tuple(latches["mode"]),
        mode_names=file.modes,
        command_names=commands,
        property_names=tuple(file.properties),
    )
    return FlightModes(logic, design, controls)


def commands_of(source: Source, file: ModeFile) -> tuple[str, ...]:
    if _NONE in file.commands:
        problem = f"{_NONE!r} already means that no command came"
        raise InputError(source.path, problem, "Remove it.", "commands")
    return (_NONE, *file.commands)


def side_by_side(inputs: Iterable[tuple[str, int, Values]]) -> list[Field]:
    fields: list[Field] = []
    for name, width, values in inputs:
        first = fields[-1].bits.stop if fields else 0
        fields.append(Field(name, range(first, first + width), values))
    return fields
