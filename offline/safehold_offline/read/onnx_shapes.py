"""The shapes of tensors that we cannot compute, as ONNX's own inference gives them."""

from collections.abc import Mapping

from onnx import ModelProto, shape_inference

Shape = tuple[int, ...]


def inferred_shapes(proto: ModelProto, inputs: Mapping[str, Shape], batch: int) -> dict[str, Shape]:
    """For one sample. Those that it cannot tell are left out."""
    fixed = ModelProto()
    fixed.CopyFrom(proto)
    del fixed.graph.value_info[:]
    for one in fixed.graph.output:  # nothing holds a file to the shapes that it declares for these
        if one.type.HasField("tensor_type"):
            one.type.tensor_type.ClearField("shape")
    for one in fixed.graph.input:
        if one.name in inputs and (sizes := one.type.tensor_type.shape.dim):
            sizes[0].dim_value = max(sizes[0].dim_value, 1)
    try:
        graph = shape_inference.infer_shapes(fixed, data_prop=True).graph
    except (shape_inference.InferenceError, RuntimeError):
        return {}
    shapes = {}
    for one in (*graph.value_info, *graph.output):
        kind = one.type.tensor_type
        shape = [size.dim_value for size in kind.shape.dim]
        if shape[:1] == [batch]:
            shape[0] = 1
        if kind.HasField("shape") and all(size > 0 for size in shape):
            shapes[one.name] = tuple(shape)
    return shapes
