"""Reads a mission's mode file, whose inputs are the board's signals."""

from collections.abc import Iterable, Sequence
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
_BOARD_OUTPUTS = ("armed", "network", "fallback")


def read_flight_modes(source: Source, wheels: Sequence[str]) -> FlightModes:
    return for_flight(source, read_toml(source, ModeFile), wheels)


def default_flight_modes(wheels: Sequence[str]) -> FlightModes:
    """For a mission with no mode file: the network drives whenever the guard and ground allow."""
    return read_flight_modes(Source.at(Path(__file__).with_name("default_modes.toml")), wheels)


def for_flight(source: Source, file: ModeFile, wheels: Sequence[str]) -> FlightModes:
    if file.inputs:
        problem = "a mission's mode logic reads only the board's signals"
        raise InputError(source.path, problem, "Remove this table.", "inputs")
    for wheel in file.board.wheels if file.board else ():
        if wheel not in wheels:
            problem = f"the mission has no wheel {wheel!r}"
            raise InputError(source.path, problem, suggest(wheel, list(wheels)), "board.wheels")
    for name in _BOARD_OUTPUTS:
        if name not in file.outputs:
            remedy = f"The board reads {', '.join(_BOARD_OUTPUTS)}: define all three."
            raise InputError(source.path, "this is missing", remedy, f"outputs.{name}")

    commands = commands_of(source, file)
    enums = {"command": commands} | {f"{wheel}_anomaly": _ANOMALIES for wheel in wheels}
    inputs = side_by_side(
        (name, width, enums.get(name, FLAG if width == 1 else range(2**width)))
        for name, width in signal_widths(wheels).items()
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
    return FlightModes(logic, design)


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
