"""Reads a mode file on its own, as `prove` is given it."""

from safehold_offline.model.circuits import Design
from safehold_offline.model.modes import FlightModes
from safehold_offline.read.mode_compiler import Compiler, width_of
from safehold_offline.read.mode_file import ModeFile
from safehold_offline.read.modes import BOARD_OUTPUTS, commands_of, for_flight, side_by_side
from safehold_offline.read.sources import Source
from safehold_offline.read.toml import read_toml
from safehold_runtime.errors import InputError


def read_modes(source: Source) -> Design | FlightModes:
    """A file with a [board] table is a mission's, with the wheels that it lists."""
    file = read_toml(source, ModeFile)
    if file.board is not None:
        board, controls = file.board, any(name in file.outputs for name in BOARD_OUTPUTS)
        return for_flight(source, file, board.wheels, board.monitors, controls=controls)
    inputs = dict(file.inputs)
    if file.commands:
        if "command" in inputs:
            problem = "this name is already used for the ground command"
            raise InputError(source.path, problem, "Rename it.", "inputs.command")
        inputs["command"] = commands_of(source, file)
    fields = side_by_side((name, width_of(values), values) for name, values in inputs.items())
    return Compiler(file, fields, source.path).design()
