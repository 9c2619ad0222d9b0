"""Instructions for a dense network on the emulated Cortex-M4: our core, and emx-onnx-cgen's code.

Usage: cortex_dense.py     (about half a minute)

Both get the firmware's compiler flags, and emx-onnx-cgen its faster setting, float32 sums.
"""

import itertools
import subprocess
import sys
import tempfile
from importlib.resources import files
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from safehold_offline.read.onnx import read_onnx
from safehold_offline.read.sources import Source
from safehold_offline.signing import generate_keys
from safehold_runtime.console import table
from safehold_runtime.graph import evaluate
from safehold_runtime.packed import write_graph
from safehold_runtime.sections import Writer
from safehold_sim.boards.cortex.build import build_firmware
from safehold_sim.boards.cortex.debugger import symbols
from safehold_sim.boards.cortex.emulator import NS_PER_INSTRUCTION, cortex_board

ROWS = 100
NS_PER_TICK = 40
SHIPPED = {"controller": "controller.onnx", "wheel classifier": "wheel/pulses.onnx"}
RANDOM = ((4, 16, 16, 2), (6, 32, 32, 3), (12, 64, 64, 4))


def perceptron(widths):
    rng, nodes, stored, x = np.random.default_rng(0), [], [], "x"
    for k, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
        if k:
            nodes.append(helper.make_node("Relu", [x], [x := f"a{k}"]))
        for name, shape in ((f"w{k}", (outputs, inputs)), (f"b{k}", outputs)):
            stored.append(numpy_helper.from_array(np.float32(rng.normal(0, 0.3, shape)), name))
        nodes.append(helper.make_node("Gemm", [x, f"w{k}", f"b{k}"], [x := f"z{k}"], transB=1))
    ends = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, (1, width))]
        for name, width in (("x", widths[0]), (x, widths[-1]))
    )
    graph = helper.make_graph(nodes, "random", *ends, stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def networks():
    for name, path in SHIPPED.items():
        model = onnx.load(str(files("safehold_models") / "pointing" / path))
        for end in (*model.graph.input, *model.graph.output):
            end.type.tensor_type.shape.dim[0].dim_value = 1
        yield f"pointing's {name}", model
    for widths in RANDOM:
        yield "random " + "-".join(map(str, widths)), perceptron(widths)


def program(folder, graph, rows):
    """The C files that time the network in `folder`."""
    options = "--model-name theirs --fp32-accumulation-strategy simple --large-temp-threshold 0"
    generate = [Path(sys.executable).with_name("emx-onnx-cgen"), "compile", *options.split()]
    subprocess.run([*generate, "net.onnx", "theirs.c"], cwd=folder, check=True, capture_output=True)
    out = Writer()
    write_graph(out, graph)
    out.floats(rows)
    declarations = (
        f"enum {{ INPUTS = {graph.inputs}, OUTPUTS = {graph.outputs}, ROWS = {ROWS} }};\n"
        f"static const _Alignas(4) uint8_t payload[] = {{{','.join(map(str, out.finish()))}}};\n"
        "void theirs(const float input[1][INPUTS], float output[1][OUTPUTS]);\n"
    )
    (folder / "network.h").write_text(declarations)
    (folder / "main.c").write_bytes(Path(__file__).with_suffix(".c").read_bytes())
    return folder / "main.c", folder / "theirs.c"


def instructions(model, folder):
    onnx.save(model, folder / "net.onnx")
    graph = read_onnx(Source.at(folder / "net.onnx"))
    rows = np.float32(np.random.default_rng(0).normal(size=(ROWS, graph.inputs)))
    firmware = build_firmware(program(folder, graph, rows))
    place, trust = symbols(firmware), generate_keys(folder / "unused")[1]
    with cortex_board(trust, folder, folder / "qemu.log", firmware) as board:
        ticks = [0]
        while not all(ticks):
            with board.debugger.halted() as probe:
                ticks = np.frombuffer(probe.read(place["ticks"], 8), "<u4")
                outputs = probe.read(place["outputs"], 2 * 4 * ROWS * graph.outputs)
    ours, theirs = np.frombuffer(outputs, "<f4").reshape(2, ROWS, -1)
    np.testing.assert_array_equal(ours, evaluate(graph, rows))
    np.testing.assert_allclose(theirs, ours, rtol=1e-4, atol=1e-4)
    return ticks * NS_PER_TICK / NS_PER_INSTRUCTION / ROWS


if __name__ == "__main__":
    lines = [("network", "safehold", "emx-onnx-cgen", "ratio")]
    for name, model in networks():
        with tempfile.TemporaryDirectory() as folder:
            ours, theirs = instructions(model, Path(folder))
        lines.append((name, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.2f}"))
    print(table(lines))
