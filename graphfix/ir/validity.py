"""Asks onnx.checker about a model, without reading its large weights."""

import onnx

from graphfix.files.model import Model, copy_without, element_type_of


def checker_complaint(model: Model) -> str:
    """Why the model fails the full check, or nothing."""
    proto = copy_without(model.skeleton)
    for name, weight in model.weights.items():
        proto.graph.input.append(onnx.helper.make_tensor_value_info(name, element_type_of(weight.dtype), weight.shape))
    try:
        onnx.checker.check_model(proto, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return str(error).strip().splitlines()[0]
    return ""
