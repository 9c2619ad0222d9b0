"""The bench: flies scenarios against a board over a serial link."""

import safehold_runtime  # noqa: F401 (turns off onnxruntime's telemetry)
