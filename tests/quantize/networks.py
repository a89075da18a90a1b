"""Small networks whose channels have very unlike scales, and checks on what becomes of them."""

from copy import deepcopy

import numpy as np
import onnx
from random_graphs import MOVES, Grower
from support import outputs_of

import graphfix
from graphfix.testing import model


def gains(channels, ratio=100):
    """One channel in four is loud."""
    return np.where(np.arange(channels) % 4, 1, ratio).astype(np.float32)


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def sandwich(middle, shape=(1, 4, 6, 6), width=8, ratio=100, opset=21, **tensors):
    """`middle` makes b from a. One convolution makes some of a's channels loud, and another takes that back from b."""
    kernel, loud = [1] * (len(shape) - 2), gains(width, ratio)
    first = normal(1, width, shape[1], *kernel) * loud.reshape(-1, 1, *kernel) / 2
    last = normal(2, 6, width, *kernel) / loud.reshape(-1, *kernel)
    text = f"a = Conv(x, first); {middle}; y = Conv(b, last)"
    return model(text, opset=opset, x=shape, first=first, last=last, **tensors)


def random_sandwich(seed):
    grower = Grower(seed)

    def layer(is_first):
        x, shape = list(grower.shapes.items())[-1]
        by_convolution = len(shape) > 2 and seed % 4
        channels = shape[1 if by_convolution else -1]
        matrix = grower.weights(8, channels) * (gains(8)[:, None] / 30 if is_first else 1 / gains(channels))
        if by_convolution:
            grower.add("Conv", x, matrix.reshape(8, channels, *[1] * (len(shape) - 2)))
        else:
            grower.add("MatMul", x, matrix.T.copy())

    layer(is_first=True)
    for _ in range(grower.integer(1, 5)):
        x = grower.pick(list(grower.shapes)[-2:] if grower.chance(0.2) else list(grower.shapes)[-1:])
        grower.pick(MOVES)(grower, x, grower.shapes[x])
    layer(is_first=False)
    return grower.model()


def samples_for(proto, count, seed=0):
    random, samples = np.random.default_rng(seed), [{} for _ in range(count)]
    for port in proto.graph.input:
        shape = [dim.dim_value for dim in port.type.tensor_type.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
        for sample in samples:
            values = random.normal(size=shape) if dtype.kind == "f" else random.integers(0, 2, shape)
            sample[port.name] = np.asarray(values, dtype)
    return samples


def fired(result):
    return {rule for step in result.passes for rule in step.rules}


def products_by_channel(result):
    sizes = {tensor.name: np.prod(tensor.dims) for tensor in result.model.graph.initializer}
    nodes = [node for node in result.model.graph.node if node.op_type in ("Div", "Mul")]
    return sum(any(sizes.get(name, 1) > 1 for name in node.input) for node in nodes)


def sound_run(original, target, samples, **options):
    """A run that is verified, undid no rule, and left none of its scales in the graph as a node."""
    result = graphfix.run(original, target, inputs=samples, **options)
    assert result.verified and not result.undone, (result.verdict, result.undone)
    assert result.quantization or result.how_to_check
    onnx.checker.check_model(result.model, full_check=True)
    if products_by_channel(result) and any(step.name == "equalize" and step.rules for step in result.passes):
        plain = graphfix.run(original, target, inputs=samples, skip=["equalize"], **options | {"quantize": False})
        assert products_by_channel(result) <= products_by_channel(plain)
    return result


def assert_equivalent(original, result, sample):
    for want, have in zip(outputs_of(original, sample), outputs_of(result.model, sample), strict=True):
        np.testing.assert_allclose(have, want, rtol=1e-3, atol=1e-4 * max(np.abs(want).max(), 1))


def in_8_bits(proto, samples):
    """The model with QuantizeLinear and DequantizeLinear: one scale a tensor, from its extremes on the samples.

    As on vim3, a Relu or a Clip takes a convolution's sums unrounded, and SiLU is one operation.
    """
    proto = onnx.version_converter.convert_version(proto, 14) if proto.opset_import[0].version < 13 else deepcopy(proto)
    graph = proto.graph
    makers = {node.output[0]: node.op_type for node in graph.node}
    inner = {n.input[0] for n in graph.node if n.op_type in ("Clip", "Relu") and makers.get(n.input[0]) == "Conv"}
    inner |= {name for name, op in makers.items() if op in ("Constant", "Sigmoid")}
    names = [name for name in makers if name not in inner]
    opened = deepcopy(proto)
    del opened.graph.output[:]
    opened.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    seen = dict(zip(names, zip(*(outputs_of(opened, sample) for sample in samples), strict=True), strict=True))

    kernels = {node.input[1] for node in graph.node if node.op_type == "Conv"}
    for tensor in (tensor for tensor in graph.initializer if tensor.name in kernels):
        values = onnx.numpy_helper.to_array(tensor)
        step, zero = _step_and_zero(values)
        rounded = (np.clip(np.rint(values / step) + zero, 0, 255) - zero) * step
        tensor.CopyFrom(onnx.numpy_helper.from_array(rounded, tensor.name))
    nodes = list(map(deepcopy, graph.node))
    del graph.node[:]
    for node in nodes:
        graph.node.append(node)
        if (y := node.output[0]) in seen:
            graph.node[-1].output[0], grid = f"{y}/float", [f"{y}/step", f"{y}/zero"]
            graph.initializer.extend(map(onnx.numpy_helper.from_array, _step_and_zero(np.array(seen[y])), grid))
            graph.node.add(op_type="QuantizeLinear", input=[f"{y}/float", *grid], output=[f"{y}/bytes"])
            graph.node.add(op_type="DequantizeLinear", input=[f"{y}/bytes", *grid], output=[y])
    return proto


def _step_and_zero(values):
    low, high = values.min(initial=0), values.max(initial=0)
    step = (high - low) / 255
    return np.array(step, np.float32), np.array(np.rint(-low / step), np.uint8)


def snr_db(original, other, samples):
    want, have = (np.array([outputs_of(proto, sample)[0] for sample in samples]) for proto in (original, other))
    return 10 * np.log10(want.var() / np.square(have - want).mean())


def mobile_block(activation, ratio=300):
    """Expands, activates, filters each channel and projects. Rare loud channels say no more than the others."""
    text = f"{activation}; b = Conv<group=16, pads=[1,1,1,1]>(h, depthwise)"
    return sandwich(text, shape=(1, 8, 24, 24), width=16, ratio=ratio, depthwise=normal(3, 16, 1, 3, 3))


def two_heads():
    """Boxes in pixels and scores end in one tensor, which no scales can save."""
    text = """a = Conv(x, v); r = Relu(a); b = Conv(r, w); c = Conv(r, u); s = Sigmoid(c); p = Mul(b, pixels)
        j = Concat<axis=1>(p, s); y = Reshape(j, rows)"""
    kernels = {"v": normal(0, 8, 3, 1, 1), "w": normal(1, 4, 8, 1, 1), "u": normal(2, 2, 8, 1, 1)}
    return model(text, opset=13, x=(1, 3, 16, 16), pixels=100.0, rows=[1, 6, 256], **kernels)
