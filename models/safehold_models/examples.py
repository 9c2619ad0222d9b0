"""Copies an example mission for a user to work on."""

import shutil
from pathlib import Path

from safehold_runtime.errors import InputError
from safehold_runtime.files import unwritable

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
            if copy.exists() and copy.read_bytes() != original.read_bytes():
                raise InputError(copy, "exists, and is not the example's", "Choose another folder.")
        for original, copy in copies.items():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(original, copy)
    except OSError as error:
        raise unwritable(folder, error) from error
    return folder / "mission.toml"
