import gc
import os

# Tests run side by side, one a core.
for library in ("OMP", "OPENBLAS", "MKL"):
    os.environ.setdefault(f"{library}_NUM_THREADS", "1")
# Tests hold the firmware to the bench's Python board, which must then not be the same C.
# Those of the Python board's C core ask for it, with `c_core` or the NATIVE rig.
os.environ["SAFEHOLD_BOARD_CORE"] = "python"

from hypothesis import HealthCheck, settings  # noqa: E402

import safehold_runtime  # noqa: E402, F401 (turns off onnxruntime's telemetry)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=50,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

from support.builds import (  # noqa: E402, F401
    cubesat_build,
    cubesat_by_hand,
    pendulum_build,
    pointing_build,
    slew_build,
    three_axis_build,
    three_axis_by_hand,
)
from support.flights import no_plots, skip_ahead  # noqa: E402, F401
from support.holds import hold_build  # noqa: E402, F401
from support.monitors import watching_build  # noqa: E402, F401
from support.rigs import c_core, key, key_files, rig, signed  # noqa: E402, F401

# The longest tests start early, the bench's once the examples have had time to be certified, and
# the board's many short ones last, so that the workers finish together.
_PLACES = {"plumbing": -1, "wheel": -1, "bench": 1, "board": 2}


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: _PLACES.get(item.path.parent.name, 0))


def pytest_collection_finish():
    gc.freeze()  # or else each full collection walks all of torch, scipy and numba
