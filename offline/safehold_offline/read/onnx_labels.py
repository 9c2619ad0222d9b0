"""What a classifier's file says of its classes, beside the scores that safehold reads."""

from onnx import NodeProto, TensorProto

from safehold_offline.read.onnx_model import Model

# For each operator that only renames a label, the input that holds it.
_RENAMING = dict.fromkeys(("Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"), 0)
_RENAMING |= {"ArrayFeatureExtractor": 1, "ZipMap": 0}


def class_names(model: Model) -> list[str]:
    """In the order of the scores, as scikit-learn's exporter stores them; or none."""
    graph = model.proto.graph
    lists = [a.strings for x in graph.node for a in x.attribute if a.name == "classlabels_strings"]
    lists += [x.string_data for x in graph.initializer if x.data_type == TensorProto.STRING]
    return [name.decode(errors="replace") for name in next(iter(lists), ())]


def other_decision(model: Model) -> str | None:
    """An output that is not read, and that need not be the class with the top score."""
    made = {name: node for node in model.proto.graph.node for name in node.output}
    scores = {_origin(made, name, *keep) for name in model.outputs for keep in ((), ("Softmax",))}
    for output in model.proto.graph.output:
        node = made.get(_origin(made, output.name))
        top = node and node.op_type == "ArgMax" and _origin(made, node.input[0]) in scores
        if output.name not in model.outputs and not top:
            return str(output.name)
    return None


def _origin(made: dict[str, NodeProto], name: str, *also: str) -> str:
    for _ in made:  # so that a cycle ends
        node = made.get(name)
        if node is None or (
            position := _RENAMING.get(node.op_type, 0 if node.op_type in also else -1)
        ) not in range(len(node.input)):
            break
        name = node.input[position]
    return name
