"""The one place that imports onnxruntime.

Importing any part of safehold has already turned its telemetry off: see `safehold_runtime`.
"""

from typing import Any, Literal, get_args

import onnxruntime  # noqa: TID251

# How far the optimiser goes. The last is onnxruntime's default.
Level = Literal["DISABLE_ALL", "ENABLE_BASIC", "ENABLE_EXTENDED", "ENABLE_ALL"]
LEVELS: tuple[Level, ...] = get_args(Level)

# For a program that imported onnxruntime before safehold, and for Windows' own event tracing.
onnxruntime.disable_telemetry_events()


def open_session(model: bytes, level: Level = "ENABLE_ALL") -> Any:
    """An `InferenceSession` on one thread of the CPU."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_{level}")
    return onnxruntime.InferenceSession(
        model, options, providers=["CPUExecutionProvider"], enable_fallback=False
    )
