"""The Python board's memory over a long flight, and its step beside onnxruntime.

Usage: python_board.py memory BUNDLE PUB [STEPS]     (a million by default)
       python_board.py speed BUNDLE PUB

`memory` flies the real `safehold run`, on a pseudo-terminal. `speed` has onnxruntime run the very
graphs of the bundle, on one thread, one sample at a time.
"""

import math
import os
import select
import subprocess
import sys
import tempfile
import time
import tty
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from safehold_offline.networks.onnx_runtime import open_session
from safehold_runtime import link
from safehold_runtime.board import Board
from safehold_runtime.bundle import load_bundle, read_public_key
from safehold_runtime.console import table
from safehold_runtime.graph import Op, evaluate
from safehold_runtime.ground import Ground
from safehold_runtime.native.library import choose_library

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.boards import MemoryFlash

BATCH = 50  # requests sent at once, so that the board is not kept waiting


def request(plan, period):
    """Small motion, and wheels that speed up and slow down, so that windows end in verdicts."""
    now, wheels = period * plan.period_us, len(plan.wheels)
    sensed = (1e-3 * math.sin(period / 50),) * sum(len(loop.states) for loop in plan.loops)
    sensed += (0.0,) * len(plan.setpoint)
    speed = 150 + 100 * math.sin(period / 900)
    friction = 3.5 + 0.015 * speed + 0.05 * math.sin(period * period)
    return link.Tick(now, 0, now, sensed, (speed,) * wheels, (friction,) * wheels, b"\1" * wheels)


class Terminal:
    def __init__(self):
        self.near, far = os.openpty()
        tty.setraw(far)
        self.name = os.ttyname(far)

    def read(self):
        return os.read(self.near, 1 << 16) if select.select([self.near], [], [], 0.05)[0] else b""

    def write(self, data):
        os.write(self.near, data)


def megabytes(process, what):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition(f"{what}:")[2].split()[0]) * 1024 / 1e6


def fly(port, plan, board, steps):
    deframer, first = link.Deframer(), Ground(port).hello().last_sequence + 1
    for start in range(0, steps, BATCH):
        periods = range(start, start + BATCH)
        packets = (link.Packet((first + n) % link.SEQUENCES, request(plan, n)) for n in periods)
        port.write(b"".join(map(link.frame, packets)))
        done = None
        while done != periods[-1] and board.poll() is None:
            for packet in deframer.feed(port.read()):
                done = getattr(packet.message, "step", done)
        if periods.stop % (steps // 10) == 0 or periods.stop == steps // 100:
            print(f"{periods.stop:9,} steps: {megabytes(board, 'VmRSS'):.2f} MB", flush=True)


def memory(bundle, trust, steps="1000000"):
    port, data = Terminal(), Path(bundle).read_bytes()
    with tempfile.TemporaryDirectory() as store:
        options = ["--port", port.name, "--trust", trust, "--store", store, "--watchdog", "3600"]
        command = [sys.executable, "-m", "safehold_runtime", "run", *options]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as board:
            try:
                ground = Ground(port, 120)
                ground.hello()
                ground.upload(data)
                fly(port, load_bundle(data, None), board, int(steps))
                print(f"Peak: {megabytes(board, 'VmHWM'):.2f} MB")
            finally:
                board.kill()


def session(graph):
    nodes, stored = [], []

    def keep(array):
        stored.append(numpy_helper.from_array(array, f"k{len(stored)}"))
        return stored[-1].name

    for index, node in enumerate(graph.nodes[1:], 1):
        given, out = [f"v{operand}" for operand in node.operands], [f"v{index}"]
        if node.op is Op.DENSE:
            given += keep(node.data[:, :-1]), keep(node.data[:, -1])
            nodes.append(helper.make_node("Gemm", given, out, transB=1))
        elif node.op is Op.GATHER:
            nodes.append(helper.make_node("Concat", given, [f"j{index}"], axis=1))
            nodes.append(helper.make_node("Gather", [f"j{index}", keep(node.data)], out, axis=1))
        elif node.op is Op.CONSTANT:
            nodes.append(helper.make_node("Identity", [keep(node.data[None])], out))
        else:
            nodes.append(helper.make_node(node.op.name.capitalize(), given, out))
    ends = (
        [helper.make_tensor_value_info(f"v{index}", TensorProto.FLOAT, (1, width))]
        for index, width in ((0, graph.inputs), (len(graph.nodes) - 1, graph.outputs))
    )
    opsets = [helper.make_opsetid("", 17)]
    body = helper.make_graph(nodes, "graph", *ends, stored)
    model = helper.make_model(body, opset_imports=opsets, ir_version=8)
    return open_session(model.SerializeToString())


def microseconds(function, calls):
    """The median."""
    times = []
    for arguments in calls:
        began = time.perf_counter_ns()
        function(*arguments)
        times.append(time.perf_counter_ns() - began)
    return np.median(times) / 1000


def graph_times(graph):
    x, theirs = np.full(graph.inputs, 0.01, np.float32), session(graph)
    feed = {"v0": x[None]}
    np.testing.assert_allclose(theirs.run(None, feed)[0][0], evaluate(graph, x), 1e-3, 1e-4)
    ours = microseconds(evaluate, [(graph, x)] * 3000)
    return np.array([ours, microseconds(theirs.run, [(None, feed)] * 3000)])


def step_time(data, plan, trust, library):
    board, waiting = Board(read_public_key(Path(trust)), MemoryFlash(), library=library), []

    class Wire:
        read = waiting.pop

        def write(self, data):
            waiting.append(board.receive(data))

    first = Ground(Wire()).upload(data).last_sequence + 1
    frames = [(link.frame(link.Packet(first + n, request(plan, n))),) for n in range(5000)]
    return microseconds(board.receive, frames)


def speed(bundle, trust):
    data, (library, which) = Path(bundle).read_bytes(), choose_library()
    if library is None:
        sys.exit(which)
    plan = load_bundle(data, None)
    in_python, in_c = (step_time(data, plan, trust, one) for one in (None, library))
    networks = sum(graph_times(loop.network.graph) for loop in plan.loops)
    networks += graph_times(plan.policy) if plan.policy else 0
    others = [plan.actuators.graph] * 2
    for loop in plan.loops:
        others += (loop.fallback.graph, loop.guard.outer, loop.guard.inner, loop.guard.successor)
    graphs = networks + sum(map(graph_times, others))
    rows = [("median µs", "safehold", "onnxruntime", "ratio")]
    for name, (ours, theirs) in (
        ("the controllers' networks", networks),
        ("all graphs of a period", graphs),
        ("the whole step, frame in to frame out", (in_python, graphs[1])),
        ("the whole step, with the C core", (in_c, graphs[1])),
    ):
        rows.append((name, f"{ours:.0f}", f"{theirs:.0f}", f"{ours / theirs:.2f}"))
    print(table(rows))


if __name__ == "__main__":
    {"memory": memory, "speed": speed}[sys.argv[1]](*sys.argv[2:])
