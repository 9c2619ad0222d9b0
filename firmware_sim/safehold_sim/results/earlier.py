"""Keeps an earlier flight's results safe until this one's are complete."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, count
from pathlib import Path

from safehold_offline.output import uninterrupted
from safehold_runtime.files import unwritable

EARLIER = "before-interrupted-run"


class Earlier:
    """The files in `out` that have these names, which this flight is going to write."""

    def __init__(self, out: Path, names: Sequence[str]) -> None:
        self._out, self._names = out, names
        self._moved: list[Path] = []

    def set_aside(self) -> None:
        """In a new folder, where they can neither pass for this flight's nor replace older ones."""
        choices = chain([EARLIER], (f"{EARLIER}-{number}" for number in count(2)))
        try:
            folder = next(self._out / one for one in choices if not (self._out / one).exists())
            with uninterrupted():
                for name in self._names:
                    if (self._out / name).is_file():
                        folder.mkdir(exist_ok=True)
                        self._moved.append((self._out / name).replace(folder / name))
        except OSError as error:
            raise unwritable(self._out, error) from error

    def put_back(self) -> None:
        """For a flight that never began. What cannot be moved stays where it is safe."""
        with suppress(OSError), uninterrupted():
            for path in self._moved:
                path.replace(self._out / path.name)
            if self._moved:
                self._moved[0].parent.rmdir()

    def discard(self) -> None:
        for folder in self._out.glob(f"{EARLIER}*"):
            with suppress(OSError):  # it also holds another scenario's results
                for name in self._names:
                    (folder / name).unlink(missing_ok=True)
                folder.rmdir()
