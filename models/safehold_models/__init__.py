"""Example missions, and the seeded scripts that train their networks."""

import safehold_runtime  # noqa: F401 (turns off onnxruntime's telemetry)
