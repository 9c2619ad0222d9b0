import subprocess
import sys
from importlib.metadata import requires
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

from safehold_runtime.cli import safehold

ROOT = Path(__file__).resolve().parents[2]


def test_the_wheel_holds_every_file_of_the_packages():
    """hatchling silently drops a file that git ignores."""
    packed = {Path(file.path) for file in WheelBuilder(str(ROOT)).recurse_included_files()}
    present = {
        p for p in ROOT.glob("*/safehold_*/**/*") if p.is_file() and "__pycache__" not in p.parts
    }
    assert present == packed


def test_the_base_install_is_light():
    base = {one.split(">")[0].split("<")[0] for one in requires("safehold") if "extra" not in one}
    assert base == {"click", "cobs", "cryptography", "numpy", "pyserial"}


def test_help_imports_no_heavy_package():
    program = (
        "import sys; before = set(sys.modules)\n"
        "from safehold_runtime.cli import safehold\n"
        "safehold(['--help'], standalone_mode=False)\n"
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before}, file=sys.stderr)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert all(name in done.stdout for name in safehold.list_commands(None))
    loaded = set(done.stderr.split()) - set(sys.stdlib_module_names)
    others = {name for name in loaded if not name.startswith("safehold_") and "cython" not in name}
    assert others <= {"click", "numpy", "serial"}
