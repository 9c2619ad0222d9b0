"""A user's own plant, from the Python file that the command line names. Scenarios name no code."""

import importlib.util
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import cache
from pathlib import Path

from safehold_runtime.errors import InputError
from safehold_runtime.files import read_limited
from safehold_sim.plants.plant import Plant, PlantError, Setup, WheelState

MAX_PLANT_BYTES = 16 << 20
_MODULE = "safehold_own_plant"


def read_source(reference: str) -> bytes:
    return read_limited(Path(reference.rpartition(":")[0]), MAX_PLANT_BYTES)


@cache
def load_maker(reference: str) -> Callable[[Setup], Plant]:
    """What FILE.py:NAME refers to."""
    file, _, name = reference.rpartition(":")
    spec = importlib.util.spec_from_file_location(_MODULE, file)
    if spec is None or spec.loader is None:
        remedy = "Give built-in, basilisk or FILE.py:NAME."
        raise InputError("--plant", f"{reference!r} is not a plant", remedy)
    read_source(reference)  # so that a missing or huge file is refused as any other is
    module = sys.modules[_MODULE] = importlib.util.module_from_spec(spec)
    # As for a script, the modules beside it can be imported.
    sys.path.append(str(Path(file).resolve().parent))
    try:
        with _users_code():
            spec.loader.exec_module(module)
    except PlantError as error:
        raise InputError(file, str(error), "Mend the file.") from error
    maker: Callable[[Setup], Plant] | None = getattr(module, name, None)
    if not callable(maker):
        raise InputError(file, f"has no class or function {name!r}", "Check the name.")
    return maker


class OwnPlant:
    """Whatever the user's code raises or gets wrong becomes a `PlantError`."""

    def __init__(self, reference: str, setup: Setup, wheels: int, channels: int) -> None:
        self._widths = len(setup.start), wheels, channels
        maker = load_maker(reference)
        with _users_code():
            self._plant = maker(setup)
        self._look([])

    def aim(self, setpoint: Sequence[float]) -> None:
        with _users_code():
            self._plant.aim(setpoint)
        self._look([])

    def advance(self, time_s: float, actuators: Sequence[float]) -> list[list[float]]:
        with _users_code():
            passed = self._plant.advance(time_s, actuators)
            path = [] if passed is None else [list(map(float, row)) for row in passed]
        self._look(path)
        return path or [self.states]

    def _look(self, path: list[list[float]]) -> None:
        states, wheels, channels = self._widths
        with _users_code():
            self.states = list(map(float, self._plant.states if states else ()))
            own = getattr(self._plant, "channels", ()) if channels else ()
            self.channels = list(map(float, own))
            self.wheels = [
                WheelState(float(one.speed_rad_s), float(one.friction_mNm), bool(one.powered))
                for one in (self._plant.wheels if wheels else ())
            ]
        for row in (self.states, *path):
            if len(row) != states:
                raise PlantError(f"the plant gave {len(row)} states, but the mission has {states}")
        if (given := len(self.channels)) not in (0, channels):
            raise PlantError(f"the plant gave {given} channels, but the mission has {channels}")
        if len(self.wheels) != wheels:
            raise PlantError(f"the plant has {len(self.wheels)} wheels, but the mission {wheels}")


@contextmanager
def _users_code() -> Iterator[None]:
    try:
        with redirect_stdout(sys.stderr):  # standard output is for the result
            yield
    except (Exception, SystemExit) as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        ours = frame.filename == __file__ or frame.filename.startswith("<")
        place = "" if ours else f" at {Path(frame.filename).name}, line {frame.lineno}"
        raise PlantError(f"the plant raised {type(error).__name__}{place}: {error}") from error
