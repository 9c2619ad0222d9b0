"""The flight side: what a board needs to check a bundle and fly it."""

import os
import time

IMPORTED_NS = time.time_ns()  # no other module of safehold was read before this

# Unless this is set when onnxruntime is first imported, it stores an identifier under HOME and
# reports usage to its maker. Every safehold package imports this one first, so it also holds for
# what Marabou, torch or a user's plant imports, and for child processes.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
