"""Keeps an earlier flight's results safe until this one's are complete."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from safehold_offline.report.junit import is_our_junit
from safehold_offline.report.output.files import head, uninterrupted, unused, writing

EARLIER = "before-interrupted-run"


def is_of_a_flight(path: Path) -> bool:
    """Whether the bench wrote this file, which has a name that it writes."""
    start = head(path)
    match path.suffix:
        case ".json":
            return b'"planned_runs":' in start
        case ".xml":
            return is_our_junit(start)
        case ".html":
            return b" - safehold</title>" in start
        case ".jsonl":
            return not start or b'"simulated_plant":' in start
        case ".log":  # a board that never started leaves it alone
            return True
        case ".png" if start and not re.search(b"tEXtSoftware\0(safehold|Matplotlib)", start):
            return False
    names = path.stem, path.name.removesuffix(".sky.png")
    logs = (path.with_name(f"{name}.jsonl") for name in names)
    return any(log.is_file() and is_of_a_flight(log) for log in logs)


class Earlier:
    """The files in `out` that have these names, which this flight is going to write."""

    def __init__(self, out: Path, names: Sequence[str]) -> None:
        self._out, self._names = out, names
        self._moved: list[Path] = []

    def set_aside(self) -> None:
        """In a new folder, where they can neither pass for this flight's nor replace older ones."""
        with writing(self._out), uninterrupted():
            folder = unused(self._out / EARLIER)
            for name in self._names:
                if (self._out / name).is_file():
                    folder.mkdir(exist_ok=True)
                    self._moved.append((self._out / name).replace(folder / name))

    def put_back(self) -> None:
        """For a flight that never began. What cannot be moved stays where it is safe."""
        with suppress(OSError), uninterrupted():
            for path in self._moved:
                path.replace(self._out / path.name)
            if self._moved:
                self._moved[0].parent.rmdir()

    def discard(self) -> None:
        for folder in self._out.glob(f"{EARLIER}*"):
            if not re.fullmatch(rf"{EARLIER}(-\d+)?", folder.name):
                continue
            with suppress(OSError):  # it also holds another scenario's results
                paths = (folder / name for name in self._names)
                for path in [one for one in paths if one.is_file() and is_of_a_flight(one)]:
                    path.unlink()
                folder.rmdir()
