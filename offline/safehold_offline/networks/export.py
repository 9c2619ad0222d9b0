"""A float32 graph as an ONNX file that any runtime can load."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import NodeProto, TensorProto, helper, numpy_helper

from safehold_runtime.graph import Graph, Node, Op

_OPSET = 13
_IR_VERSION = 7


def to_onnx(graph: Graph, input_name: str = "input", output_name: str = "output") -> bytes:
    """Its input and its output have one row for each sample."""
    if not graph.flyable:
        raise ValueError("ONNX has no exact arithmetic")
    file = _File(input_name)
    names = [input_name]
    for node in graph.nodes[1:]:
        names.append(file.translate(node, [names[index] for index in node.operands]))
    if not file.nodes:
        file.add("Identity", input_name)
    file.nodes[-1].output[0] = output_name
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", width])]
        for name, width in ((input_name, graph.inputs), (output_name, graph.outputs))
    ]
    model = helper.make_model(
        helper.make_graph(file.nodes, "network", ends[0], ends[1], file.stored),
        producer_name="safehold",
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
    )
    data: bytes = model.SerializeToString(deterministic=True)
    return data


class _File:
    def __init__(self, input_name: str) -> None:
        self._input_name = input_name
        self.nodes: list[NodeProto] = []
        self.stored: list[TensorProto] = []

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator.lower()}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def store(self, values: ArrayLike, kind: type[np.generic] = np.float32) -> str:
        name = f"stored_{len(self.stored)}"
        self.stored.append(numpy_helper.from_array(np.array(values, kind), name))
        return name

    def translate(self, node: Node, operands: list[str]) -> str:
        match node.op:
            case Op.DENSE:
                weights, bias = self.store(node.data[:, :-1]), self.store(node.data[:, -1])
                return self.add("Gemm", *operands, weights, bias, transB=1)
            case Op.CONSTANT:
                sizes = self.add("Shape", self._input_name)
                rows = self.add("Gather", sizes, self.store([0], np.int64))
                shape = self.add("Concat", rows, self.store([node.width], np.int64), axis=0)
                return self.add("Expand", self.store(node.data), shape)
            case Op.GATHER:
                joined = self.add("Concat", *operands, axis=1) if operands[1:] else operands[0]
                return self.add("Gather", joined, self.store(node.data, np.int64), axis=1)
            case Op.LESS | Op.LESS_EQUAL:
                truth = self.add("Less" if node.op is Op.LESS else "LessOrEqual", *operands)
                return self.add("Cast", truth, to=TensorProto.FLOAT)
            case Op.WHERE:
                condition = self.add("Less", self.store(0.5), operands[0])
                return self.add("Where", condition, *operands[1:])
            case Op.CAST:
                return self.add("Identity", *operands)
            case _:
                return self.add(node.op.name.capitalize(), *operands)
