"""The ground side: reads a mission, searches for proofs, checks them and signs the bundle."""

import safehold_runtime  # noqa: F401 (turns off onnxruntime's telemetry)
