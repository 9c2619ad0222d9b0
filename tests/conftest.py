import os

# Tests run side by side, one a core.
for library in ("OMP", "OPENBLAS", "MKL"):
    os.environ.setdefault(f"{library}_NUM_THREADS", "1")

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
    pendulum_build,
    pointing_build,
    three_axis_build,
)
from support.flights import no_plots  # noqa: E402, F401
