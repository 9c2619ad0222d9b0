"""Copies an example mission for a user to work on."""

import filecmp
from pathlib import Path

from safehold_runtime.errors import InputError
from safehold_runtime.files import unwritable
from safehold_runtime.writing import write_whole

_HERE = Path(__file__).parent
EXAMPLES = ("pointing", "three-axis", "pendulum", "cubesat", "slew")
# Each of its axes is the pointing example's, scaled, so it flies the same trained models.
_BORROWED = {"three-axis": ("pointing", ("controller.onnx", "wheel/*"))}


def copy_example(name: str, folder: Path) -> Path:
    """Returns the mission file. Nothing is copied if a file would be overwritten by another."""
    if changed := changed_file(name, folder):
        raise InputError(changed, "exists, and is not the example's", "Choose another folder.")
    for original, copy in _copies(name, folder).items():
        write_whole(copy, original.read_bytes())
    return folder / "mission.toml"


def changed_file(name: str, folder: Path) -> Path | None:
    """One in the folder that has the name of one of the example's, and other content."""
    try:
        for original, copy in sorted(_copies(name, folder).items()):
            if copy.exists() and not filecmp.cmp(copy, original, shallow=False):
                return copy
    except OSError as error:
        raise unwritable(folder, error) from error
    return None


def _copies(name: str, folder: Path) -> dict[Path, Path]:
    lender, patterns = _BORROWED.get(name, (name, ()))
    return {
        path: folder / path.relative_to(_HERE / example)
        for example, pattern in [(name, "**/*"), *((lender, one) for one in patterns)]
        for path in (_HERE / example).glob(pattern)
        if path.is_file()
    }
