"""ONNX's own tests of single nodes, which share nothing with our reader or with onnxruntime."""

import re
import warnings
from collections import defaultdict
from functools import cache

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from safehold_offline.read.onnx import Translation
from safehold_offline.read.onnx_operators import operators
from safehold_runtime.errors import InputError
from safehold_runtime.graph import evaluate
from support.networks import in_memory

NAMES = sorted(name for name in operators(["every group"]) if "." not in name and name != "Cast")
# What the manual says is not read, by the words of its refusal.
REFUSALS = (
    *("past the limit", "training mode", "this output is not supported", "only float32"),
    "do not fit values of (3, 5, 2)",  # a Gemm that is not of matrices
)
# ONNX counts what ceil_mode adds past the padding here, where onnxruntime and torch do not.
UNLIKE_ONNXRUNTIME = "count_include_pad_is_1_ceil_mode_is_True"


@cache
def cases():
    from onnx.backend.test.case.node import collect_testcases

    found = defaultdict(list)
    with warnings.catch_warnings(action="ignore"):
        for case in collect_testcases(None):
            graph = case.model.graph
            if len(graph.node) == 1 and not re.search(f"expanded|{UNLIKE_ONNXRUNTIME}", case.name):
                found[graph.node[0].op_type].append(case)
    return found


def is_plain(array):
    kinds = np.float32, np.int64, np.int32, np.bool_
    return isinstance(array, np.ndarray | np.generic) and array.dtype in kinds


def with_one_input(case, given):
    """The first float32 input becomes flat, so that no axis is a batch. The others are stored."""
    graph, arrays = (
        case.model.graph,
        dict(zip((x.name for x in case.model.graph.input), given, strict=True)),
    )
    name = next((x for x, array in arrays.items() if array.dtype == np.float32), None)
    flat = np.ravel(arrays[name]) if name else np.zeros(1, np.float32)
    nodes = [helper.make_node("Reshape", ["flat", "its shape"], [name])] if name else []
    if name:
        arrays["its shape"] = np.array(arrays.pop(name).shape, np.int64)
    outputs = [f"{one.name} as floats" for one in graph.output]
    casts = (
        helper.make_node("Cast", [x.name], [y], to=TensorProto.FLOAT)
        for x, y in zip(graph.output, outputs, strict=True)
    )
    made = helper.make_graph(
        [*nodes, *graph.node, *casts],
        case.name,
        [helper.make_tensor_value_info("flat", TensorProto.FLOAT, flat.shape)],
        [helper.make_tensor_value_info(one, TensorProto.FLOAT, None) for one in outputs],
        [numpy_helper.from_array(np.asarray(array), x) for x, array in arrays.items()],
    )
    return helper.make_model(made, opset_imports=case.model.opset_import), flat, outputs


@pytest.mark.parametrize("name", NAMES)
def test_an_operator(name):
    agreed = 0
    for case in cases()[name]:
        given, wanted = (
            [numpy_helper.to_array(x) if isinstance(x, TensorProto) else x for x in side]
            for side in case.data_sets[0]
        )
        if name == "ReduceLogSumExp":  # its cases are all in float64
            given, wanted = (
                [np.float32(x) if x.dtype == float else x for x in side] for side in (given, wanted)
            )
        arrays = [*given, *wanted]
        if not all(is_plain(x) and x.size and np.isfinite(x).all() for x in arrays):
            continue
        model, flat, outputs = with_one_input(case, given)
        for output, expected in zip(outputs, wanted, strict=True):
            try:
                translation = Translation(in_memory(model), output)
                graph = translation.network([output]).graph
            except InputError as error:
                assert any(words in str(error) for words in REFUSALS), (
                    case.name,
                    output,
                    str(error),
                )
                continue
            assert translation.shape(output) == expected.shape, case.name
            got = evaluate(graph, flat)
            np.testing.assert_allclose(got, expected.ravel(), 1e-3, 1e-5, err_msg=case.name)
            agreed += 1
    assert agreed
