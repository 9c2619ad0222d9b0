"""A flash in memory, a null-modem cable of two pseudo-terminals, and a board to put on it."""

import os
import select
import subprocess
import sys
import threading
import tty
from contextlib import contextmanager

from safehold_runtime.flash import SECTOR_BYTES
from safehold_runtime.image import MAX_BUNDLE_BYTES

ERASED_SECTOR = b"\xff" * SECTOR_BYTES
# What the base install lacks.
NOT_BASE = (
    *("numba", "onnx", "pydantic", "pysat", "torch", "onnxruntime", "scipy"),
    *("imgtool", "matplotlib", "jinja2", "highspy", "maraboupy"),
)


class MemoryFlash:
    """For a board that need not outlive its process."""

    def __init__(self, slot_bytes=MAX_BUNDLE_BYTES):
        self.slot_bytes = slot_bytes
        self.data = bytearray(2 * (SECTOR_BYTES + slot_bytes))

    def read(self, offset, size):
        return bytes(self.data[offset : offset + size])

    def erase(self, offset):
        self.write(offset, ERASED_SECTOR)

    def write(self, offset, data):
        self.data[offset : offset + len(data)] = data


@contextmanager
def cable():
    (a, a_end), (b, b_end) = os.openpty(), os.openpty()
    tty.setraw(a_end)
    tty.setraw(b_end)
    stop = threading.Event()

    def relay():
        while not stop.is_set():
            for ready in select.select([a, b], [], [], 0.02)[0]:
                os.write(b if ready == a else a, os.read(ready, 4096))

    thread = threading.Thread(target=relay)
    thread.start()
    try:
        yield os.ttyname(a_end), os.ttyname(b_end)
    finally:
        stop.set()
        thread.join()
        for descriptor in (a, a_end, b, b_end):
            os.close(descriptor)


@contextmanager
def board_process(port, trust, store, *more):
    """`safehold run` on the base install, once it listens."""
    program = (
        f"import sys; sys.modules.update(dict.fromkeys({NOT_BASE!r}));"
        "from safehold_runtime.cli import main; main()"
    )
    options = ["--port", port, "--trust", trust, "--store", store]
    # On a loaded machine, the time that a step takes must not decide a test.
    options += "--deadline", "600"
    command = [sys.executable, "-c", program, "run", *options, *more]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any("Listening" in line for line in process.stderr)
            yield process
        finally:
            process.kill()
