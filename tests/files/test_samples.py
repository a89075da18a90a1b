import tracemalloc

import numpy as np
import onnx
import pytest

import graphfix
from graphfix import InputError
from graphfix.files.inputs import required_shapes
from graphfix.files.load import load
from graphfix.files.samples import read_samples
from graphfix.files.sources import list_sources
from graphfix.testing import weights

IMAGE = "float[N,3,8,8] x"


def with_inputs(ports):
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": 17]> g ({ports}) => (float[] y) {{ y = Relu(x) }}'
    )


def read(ports, *sources, **given):
    model = load(with_inputs(ports))
    return read_samples(list_sources(sources), model, required_shapes(model, given))


def counting(shapes):
    return {name: np.arange(np.prod(shape), dtype="f").reshape(shape) for name, shape in shapes.items()}


@pytest.fixture(params=["dict", "plain", "compressed", "fortran"])
def source(request, tmp_path):
    def make(arrays):
        if request.param == "dict":
            return arrays
        save = np.savez_compressed if request.param == "compressed" else np.savez
        order = "F" if request.param == "fortran" else "C"
        save(tmp_path / "s.npz", **{name: np.asarray(array, order=order) for name, array in arrays.items()})
        return tmp_path / "s.npz"

    return make


@pytest.mark.parametrize(
    ("ports", "arrays", "count", "sample"),
    [
        (IMAGE, [(1, 3, 8, 8)], 1, [(1, 3, 8, 8)]),
        (IMAGE, [(6, 3, 8, 8)], 6, [(1, 3, 8, 8)]),
        (IMAGE, [(6, 1, 3, 8, 8)], 6, [(1, 3, 8, 8)]),
        (IMAGE, [(3, 8, 8)], 1, [(1, 3, 8, 8)]),
        ("float[N,3,H,W] x", [(3, 4, 5)], 1, [(1, 3, 4, 5)]),
        ("float[N,1,8,8] x", [(8, 8)], 1, [(1, 1, 8, 8)]),
        ("float[N,1,8,8] x", [(6, 8, 8)], 6, [(1, 1, 8, 8)]),
        ("float[1,8,8,1] x", [(6, 8, 8)], 6, [(1, 8, 8, 1)]),
        ("float[N,1,L] x", [(6, 160)], 6, [(1, 1, 160)]),
        ("float[1,4] x, float[1] z", [(4,), ()], 1, [(1, 4), (1,)]),
        ("float[1,4] x, float[1,2,1,8] z", [(6, 4), (6, 2, 1, 8)], 6, [(1, 4), (1, 2, 1, 8)]),
        ("float[1,4] x, float[1,2,L,8] z", [(1, 4), (1, 2, 0, 8)], 1, [(1, 4), (1, 2, 0, 8)]),
        ("float[1,3,8,8] x", [(6, 3, 8, 8)], 6, [(1, 3, 8, 8)]),
        ("float[1,3,8,8] x", [(6, 1, 3, 8, 8)], 6, [(1, 3, 8, 8)]),
        ("float[?,3,H,W] x", [(6, 3, 4, 5)], 6, [(1, 3, 4, 5)]),
        ("float[4,3,8,8] x", [(4, 3, 8, 8)], 1, [(4, 3, 8, 8)]),
        ("float[4,3,8,8] x", [(8, 3, 8, 8)], 2, [(4, 3, 8, 8)]),
        ("float[4,3,8,8] x", [(6, 4, 3, 8, 8)], 6, [(4, 3, 8, 8)]),
        ("float[N,4] x", [(6, 4)], 6, [(1, 4)]),
        ("float[tokens_dynamic_axes_1,4] x", [(6, 4)], 6, [(1, 4)]),
        ("float[frames,3,8,8] x", [(6, 3, 8, 8)], 6, [(1, 3, 8, 8)]),
        ("float[N] x", [(160,)], 1, [(160,)]),
        ("float[N] x", [(6, 160)], 6, [(160,)]),
        ("float[num_boxes,4] x", [(7, 4)], 1, [(7, 4)]),
        ("float[T,batch,4] x", [(7, 1, 4)], 1, [(7, 1, 4)]),
        ("float[] x", [(7, 4)], 1, [(7, 4)]),
        (f"{IMAGE}, float[N] z", [(6, 3, 8, 8), (6,)], 6, [(1, 3, 8, 8), (1,)]),
        (f"{IMAGE}, float z", [(6, 3, 8, 8), (6,)], 6, [(1, 3, 8, 8), ()]),
        (f"{IMAGE}, float[M,4] z", [(1, 3, 8, 8), (7, 4)], 1, [(1, 3, 8, 8), (7, 4)]),
        (f"{IMAGE}, float[M,4] z", [(6, 3, 8, 8), (6, 7, 4)], 6, [(1, 3, 8, 8), (7, 4)]),
        ("float[1,3,8,8] x, float[N,4] z", [(1, 3, 8, 8), (7, 4)], 1, [(1, 3, 8, 8), (7, 4)]),
        ("float[N,16] x, float[2,N,8] z", [(1, 16), (2, 1, 8)], 1, [(1, 16), (2, 1, 8)]),
        ("float[N,16] x, float[2,N,8] z", [(6, 16), (6, 2, 1, 8)], 6, [(1, 16), (2, 1, 8)]),
    ],
)
def test_arrays_are_divided_into_samples(source, ports, arrays, count, sample):
    arrays = counting(dict(zip("xz", arrays, strict=False)))
    samples = read(ports, source(arrays))
    assert len(samples) == count
    for (name, array), shape in zip(arrays.items(), sample, strict=True):
        assert all(isinstance(one[name], np.ndarray) for one in samples)
        np.testing.assert_array_equal([one[name] for one in samples], array.reshape(count, *shape), strict=True)


@pytest.mark.parametrize(
    ("ports", "arrays", "words"),
    [
        (IMAGE, [(1, 3, 9, 9)], r"takes \[\?, 3, 8, 8\]"),
        (IMAGE, [(6, 1, 3, 9, 9)], r"takes \[\?, 3, 8, 8\]"),
        (IMAGE, [(3, 9, 9)], r"takes \[\?, 3, 8, 8\]"),
        (IMAGE, [(6, 8, 8)], r"takes \[\?, 3, 8, 8\]"),
        ("float[T,batch,4] x", [(1, 4)], r"takes \[\?, \?, 4\]"),
        (IMAGE, [(0, 3, 8, 8)], "empty"),
        ("float[1,3,H,W] x", [(1, 4, 8, 8)], r"takes \[1, 3, \?, \?\]"),
        ("float[3,8,8] x", [(6, 8, 8)], r"takes \[3, 8, 8\]"),
        ("float[4,3,8,8] x", [(6, 3, 8, 8)], "batches of 4"),
        ("float[M,4] x", [(7, 4)], "x:7,4. For 7 samples, add --input-shape x:1,4"),
        (f"{IMAGE}, float[1] z", [(6, 3, 8, 8), (1,)], "unlike numbers"),
        (f"{IMAGE}, float[N,4] z", [(1, 3, 8, 8), (6, 4)], "unlike numbers"),
        (f"{IMAGE}, float[M,4] z", [(6, 3, 8, 8), (7, 4)], "unlike numbers"),
        ("float[N,16] x, float[2,N,8] z", [(6, 16), (2, 6, 8)], "unlike numbers"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(source, ports, arrays, words):
    with pytest.raises(InputError, match=words):
        read(ports, source(counting(dict(zip("xz", arrays, strict=False)))))


def test_a_given_shape_decides():
    assert len(read(IMAGE, {"x": weights(6, 3, 8, 8)}, x=[6, 3, 8, 8])) == 1
    assert len(read(IMAGE, {"x": weights(6, 3, 9, 9)}, x=[2, 3, 9, 9])) == 3
    assert len(read("float[M,4] x", {"x": weights(7, 4)}, x=[1, 4])) == 7
    with pytest.raises(InputError, match=r"takes \[1, 3, 9, 9\]"):
        read(IMAGE, {"x": weights(1, 3, 8, 8)}, x=[1, 3, 9, 9])


def test_the_last_sample_is_checked_too(tmp_path):
    with pytest.raises(InputError, match="an earlier sample"):
        read("float[N,L] x", {"x": weights(3, 4)}, {"x": weights(1, 5)})
    with pytest.raises(InputError, match="cannot hold"):
        read("int32[1,2] x", {"x": [[1, 2], [3, 4], [5, 6.5]]})
    np.savez(tmp_path / "s.npz", x=weights(90, 3, 8, 8))
    data = bytearray((tmp_path / "s.npz").read_bytes())
    data[-500] ^= 1
    (tmp_path / "s.npz").write_bytes(data)
    with pytest.raises(InputError, match="damaged"):
        read(IMAGE, tmp_path / "s.npz")


def test_a_stack_is_not_the_batch_of_the_result(tmp_path):
    np.savez(tmp_path / "s.npz", x=weights(6, 3, 8, 8))
    result = graphfix.run(with_inputs(IMAGE), "vim3", inputs=tmp_path / "s.npz")
    (tmp_path / "s.npz").unlink()
    result.save(tmp_path / "out.onnx")
    dims = onnx.load(tmp_path / "out.onnx").graph.input[0].type.tensor_type.shape.dim
    assert [dim.dim_value for dim in dims] == [1, 3, 8, 8]


@pytest.mark.parametrize(("save", "files"), [(np.savez, 1), (np.savez_compressed, 1), (np.savez, 200)])
def test_samples_are_not_held_in_memory(tmp_path, save, files):
    stack = np.ones((200, 3, 64, 64), "f")
    paths = [tmp_path / f"{index}.npz" for index in range(files)]
    for path, part in zip(paths, np.split(stack, files), strict=True):
        save(path, x=part)
    tracemalloc.start()
    total = sum(sample["x"].sum(dtype=float) for sample in read("float[N,3,64,64] x", *paths))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert total == stack.size and peak < stack.nbytes / 10
