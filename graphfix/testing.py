"""Small models from a few lines of ONNX text, and a check for the rules that rewrite them."""

import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper

from graphfix.api import run
from graphfix.errors import InputError
from graphfix.files.model import element_type_of
from graphfix.ir.schemas import WORKING_OPSET
from graphfix.results import Result
from graphfix.rewrite.pipeline import list_passes
from graphfix.rewrite.rule import Rule
from graphfix.targets.loader import TargetLike


def weights(*shape: int) -> np.ndarray:
    """Seeded float32 values of both signs."""
    return np.random.default_rng(zlib.crc32(repr(shape).encode())).uniform(-1, 1, shape).astype(np.float32)


def model(text: str, opset: int = WORKING_OPSET, outputs: Sequence[str] = (), **tensors: Any) -> onnx.ModelProto:
    """A model of the nodes in `text`, such as `model("y = Add(x, c)", x=(1, 3), c=[1.0, 2.0, 3.0])`.

    A tuple is an input's shape, with a dtype's name first if it is not float32. Anything else is a constant: float32
    or int64, unless it is a numpy value. Without `outputs`, those are the tensors that no node reads.
    """
    graph = onnx.parser.parse_graph(f"main () => () {{ {text.replace(';', ' ')} }}")
    for name, value in tensors.items():
        if isinstance(value, tuple):
            dtype, *shape = value if value and isinstance(value[0], str) else ("float32", *value)
            graph.input.append(helper.make_tensor_value_info(name, element_type_of(np.dtype(dtype)), shape))
        else:
            array = np.asarray(value)
            plain_floats = array.dtype == np.float64 and not isinstance(value, np.ndarray | np.generic)
            graph.initializer.append(numpy_helper.from_array(array.astype(np.float32) if plain_floats else array, name))
    read = {name for node in graph.node for name in node.input}
    for name in outputs or [y for node in graph.node for y in node.output if y and y not in read]:
        graph.output.add(name=name)
    opsets = [helper.make_opsetid("", opset)]
    built = helper.make_model(graph, opset_imports=opsets, ir_version=max(helper.find_min_ir_version_for(opsets), 4))
    built.opset_import.extend(helper.make_opsetid(domain, 1) for domain in {n.domain for n in graph.node} - {""})
    return onnx.shape_inference.infer_shapes(built, data_prop=True)


def assert_rewrites(
    rules: Rule | Iterable[Rule], original: onnx.ModelProto, target: TargetLike = "vim3", **options: Any
) -> Result:
    """Runs the target's passes with these rules, and fails unless each fires, none is undone and the numbers agree."""
    rules = [rules] if isinstance(rules, Rule) else list(rules)
    built_in = {rule for step in list_passes(target) for rule in step.rules}
    try:
        result = run(original, target, rules=[rule for rule in rules if rule not in built_in], **options)
    except InputError as error:
        raise AssertionError(str(error)) from None
    problems = [f"{undone.rule} was undone at {undone.node!r}: {undone.reason}" for undone in result.undone]
    fired = {name for step in result.passes for name in step.rules}
    problems += [f"{rule.name} never fired" for rule in rules if rule.name not in fired]
    if problems or not result.verified:
        raise AssertionError("\n".join([*problems, result.verdict]))
    return result
