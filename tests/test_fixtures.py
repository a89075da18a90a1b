import onnx
import onnx_graphsurgeon as gs
import pytest
from support import FIXTURES, assert_same, operators

import graphfix

STATIC = [
    "jde_op11",
    "jde_dynamo",
    "yolox_op11",
    "yolox_dynamo",
    "superpoint_op16",
    "superpoint_dynamo",
    "colouriser_dynamo",
]


@pytest.mark.parametrize("name", STATIC)
def test_fixture_comes_out_ready_for_the_vim3(name):
    original = onnx.load(FIXTURES / f"{name}.onnx")
    result = graphfix.run(original, target="vim3")
    fixed = result.model

    assert result.ready and not result.undone
    onnx.checker.check_model(fixed, full_check=True)
    assert_same(original, fixed, tolerance=1e-3)
    assert (fixed.opset_import[0].version, fixed.ir_version) == (11, 6)
    assert not {"ScatterND", "Reciprocal", "Tile", "Expand", "ConstantOfShape", "Shape"} & set(operators(fixed))
    assert [port.name for port in fixed.graph.output] == [port.name for port in original.graph.output]
    for info in onnx.shape_inference.infer_shapes(fixed).graph.value_info:
        assert info.type.tensor_type.elem_type != onnx.TensorProto.INT64
        assert len(info.type.tensor_type.shape.dim) <= 4
    assert graphfix.check(fixed, "vim3").ready


def test_a_path_a_proto_and_a_graph_give_the_same_model_and_stay_as_they_were():
    path = FIXTURES / "yolox_op11.onnx"
    proto = onnx.load(path)
    graph = gs.import_onnx(onnx.load(path))
    nodes = [(node.op, len(node.inputs)) for node in graph.nodes]

    from_path, from_proto, from_graph = (graphfix.run(source, "vim3") for source in (path, proto, graph))

    assert from_path.model == from_proto.model
    assert from_graph.ready and operators(from_graph.model) == operators(from_path.model)
    assert proto == onnx.load(path)
    assert nodes == [(node.op, len(node.inputs)) for node in graph.nodes]


def test_check_names_the_pass_that_fixes_each_blocker():
    found = graphfix.check(FIXTURES / "jde_dynamo.onnx", "vim3")
    fixers = {(blocker.op, blocker.fixed_by) for blocker in found.blockers}

    assert not found.ready and found.fixable
    assert {("ScatterND", "scatter"), ("Gather", "select"), ("model", "opset")} <= fixers
