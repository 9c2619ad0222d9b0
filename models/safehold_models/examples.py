"""Copies an example mission for a user to work on."""

import filecmp
from pathlib import Path

from safehold_runtime.errors import InputError
from safehold_runtime.files import unwritable, write_whole

_HERE = Path(__file__).parent
EXAMPLES = ("pointing", "three-axis", "pendulum", "cubesat")
# Each of its axes is the pointing example's, scaled, so it flies the same trained models.
_BORROWED = {"three-axis": ("pointing", ("controller.onnx", "wheel/*"))}


def copy_example(name: str, folder: Path) -> Path:
    """Returns the mission file. Nothing is copied if a file would be overwritten by another."""
    lender, patterns = _BORROWED.get(name, (name, ()))
    copies = {
        path: folder / path.relative_to(_HERE / example)
        for example, pattern in [(name, "**/*"), *((lender, one) for one in patterns)]
        for path in (_HERE / example).glob(pattern)
        if path.is_file()
    }
    try:
        for original, copy in sorted(copies.items()):
            if copy.exists() and not filecmp.cmp(copy, original, shallow=False):
                raise InputError(copy, "exists, and is not the example's", "Choose another folder.")
    except OSError as error:
        raise unwritable(folder, error) from error
    for original, copy in copies.items():
        write_whole(copy, original.read_bytes())
    return folder / "mission.toml"
