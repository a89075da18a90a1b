import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support import assert_same

import graphfix
from graphfix.testing import model, weights


def sparse(indices, shape=(2, 3)):
    values = numpy_helper.from_array(np.float32([5, -7]), "w")
    return helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), shape)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]], ids=["flat", "coordinates"])
@pytest.mark.parametrize("as_node", [False, True])
def test_a_sparse_tensor_is_a_constant(indices, as_node):
    dense = model("y = MatMul(x, w)", 17, x=(1, 2), w=np.float32([[0, 5, 0], [0, 0, -7]]))
    original = onnx.ModelProto.FromString(dense.SerializeToString())
    del original.graph.initializer[:]
    if as_node:
        original.graph.node.insert(0, helper.make_node("Constant", [], ["w"], sparse_value=sparse(indices)))
    else:
        original.graph.sparse_initializer.append(sparse(indices))
    result = graphfix.run(original, "vim3")
    assert result.ready
    assert_same(dense, result.model)


@pytest.mark.parametrize(
    ("tensor", "complaint"), [(sparse([1, 6]), "damaged"), (sparse([1, 5], (1 << 20, 1 << 20)), "limit")]
)
def test_a_sparse_tensor_that_cannot_be_written_out(tensor, complaint):
    original = model("y = Add(x, w)", 17, x=(1,))
    original.graph.sparse_initializer.append(tensor)
    with pytest.raises(graphfix.InputError, match=complaint):
        graphfix.run(original, "vim3")


def test_external_data_needs_no_length(tmp_path):
    tensors = {"b": weights(128), "w": weights(128, 128), "c": weights(1, 128)}
    original, path = (
        model("a = Add(x, b); m = MatMul(a, w); y = Mul(m, c)", 17, x=(1, 128), **tensors),
        tmp_path / "m.onnx",
    )
    onnx.save(
        onnx.ModelProto.FromString(original.SerializeToString()), path, save_as_external_data=True, size_threshold=0
    )
    stored = onnx.load(path, load_external_data=False)
    for tensor in stored.graph.initializer:
        tensor.external_data.remove(next(entry for entry in tensor.external_data if entry.key == "length"))
    path.write_bytes(stored.SerializeToString())
    assert_same(original, graphfix.run(path, "vim3").model)
