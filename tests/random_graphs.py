"""A seeded generator of valid graphs, made of the operators and shapes that exporters write."""

import math

import numpy as np
import onnx
from onnx import helper, numpy_helper

LARGEST = 20_000


def random_graph(seed, steps=None):
    grower = Grower(seed)
    goal = steps or grower.integer(2, 9)
    while len(grower.nodes) < goal:
        x = grower.pick(list(grower.shapes)[-2:] if grower.chance(0.8) else list(grower.shapes))
        grower.pick(MOVES)(grower, x, grower.shapes[x])
    return grower.model()


class Grower:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.opset = self.pick([11, 13, 17, 18, 20, 23])
        # Equal sizes let a confusion of axes pass without an error, which is the dangerous kind.
        self.sizes = self.pick([[4], [2, 4, 6], [1, 2, 3, 4, 5, 6, 8]])
        self.shapes = {"x": (1, *(self.size() for _ in range(self.pick([2, 3, 3, 3]))))}
        self.nodes, self.constants = [], []

    def pick(self, choices):
        return choices[self.integer(0, len(choices) - 1)]

    def integer(self, low, high):
        return int(self.random.integers(low, high + 1))

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def size(self):
        return self.pick(self.sizes)

    def weights(self, *shape):
        return np.asarray(self.random.uniform(0.3, 1, shape) * self.random.choice([-1, 1], shape), np.float32)

    def add(self, op, *inputs, **attrs):
        """Returns the output's name. A node that ONNX finds invalid, or that grows too large, is left out."""
        if any(x is None for x in inputs):
            return None
        name, constants = f"t{len(self.nodes)}", {}
        names = [x if isinstance(x, str) else f"{name}_{i}" for i, x in enumerate(inputs)]
        for label, x in zip(names, inputs, strict=True):
            if not isinstance(x, str):
                array = np.asarray(x)
                constants[label] = numpy_helper.from_array(array.astype("f") if array.dtype == float else array, label)
        node = helper.make_node(op, names, [name], name=f"{op}_{name}", **attrs)
        types = {n: helper.make_tensor_type_proto(t.data_type, t.dims) for n, t in constants.items()}
        types |= {n: helper.make_tensor_type_proto(1, self.shapes[n]) for n in names if n in self.shapes}
        try:
            found = onnx.shape_inference.infer_node_outputs(
                onnx.defs.get_schema(op, self.opset), node, types, constants
            )
        except (onnx.shape_inference.InferenceError, onnx.defs.SchemaError):
            return None
        shape = tuple(dim.dim_value for dim in found[name].tensor_type.shape.dim)
        if not shape or min(shape) < 1 or math.prod(shape) > LARGEST:
            return None
        self.nodes.append(node)
        self.constants += constants.values()
        self.shapes[name] = shape
        return name

    def with_axes(self, op, x, axes, since, **attrs):
        return self.add(op, x, axes, **attrs) if self.opset >= since else self.add(op, x, axes=axes, **attrs)

    def model(self):
        read = {name for node in self.nodes for name in node.input}
        ports = [helper.make_tensor_value_info(n, 1, s) for n, s in self.shapes.items() if n == "x" or n not in read]
        graph = helper.make_graph(self.nodes, "random", ports[:1], ports[1:], self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=8)


def activation(g, x, shape):
    op = g.pick(
        ["Relu", "Sigmoid", "Tanh", "Neg", "Abs", "Erf", "Sin", "Cos", "Softplus", "Elu", "HardSwish", "Gelu", "Mish"]
    )
    match g.integer(0, 8):
        case 0:
            g.add("Clip", x, -0.4, g.pick([0.5, 6.0]))
        case 1:
            g.add(g.pick(["LeakyRelu", "HardSigmoid"]), x, alpha=g.pick([0.1, 1 / 6, 0.2]))
        case 2:
            g.add("PRelu", x, g.weights(*(size if g.chance(0.4) else 1 for size in shape)))
        case 3:
            g.add("Mul", x, g.add("Sigmoid", x))
        case 4:
            positive = g.add("Add", g.add("Abs", x), 0.5)
            g.add("Pow", positive, g.pick([2.0, 3.0, -0.5, 0.7])) if g.chance() else g.add(
                g.pick(["Reciprocal", "Sqrt", "Log"]), positive
            )
        case _:
            g.add(op, x)


def with_constant(g, x, shape):
    constant = g.weights(*[size if g.chance() else 1 for size in shape][g.integer(0, len(shape)) :])
    op = g.pick(["Add", "Add", "Mul", "Mul", "Sub", "Div", "Max", "Min"])
    g.add(op, *((x, constant) if op == "Div" or g.chance(0.7) else (constant, x)))


def with_another(g, x, shape):
    def broadcasts(other):
        return all(a == b or 1 in (a, b) for a, b in zip(shape[::-1], other[::-1], strict=False))

    g.add(g.pick(["Add", "Add", "Mul", "Sub", "Max"]), x, g.pick([n for n, s in g.shapes.items() if broadcasts(s)]))


def window(g, x, shape):
    axes = len(shape) - 2
    if not 1 <= axes <= 3:
        return
    kernel = [g.integer(1, min(size, 3)) for size in shape[2:]]
    attrs = {
        "strides": [g.pick([1, 1, 2]) for _ in kernel],
        "pads": [g.integer(0, k - 1) * g.chance(0.7) for k in kernel * 2],
    }
    groups = g.pick([1, 1, shape[1], math.gcd(shape[1], 2)])
    channels = groups * g.pick([1, 2]) if groups > 1 else g.size()
    bias = [g.weights(channels)] * g.chance(0.7)
    match g.integer(0, 6):
        case 0:
            g.add("MaxPool", x, kernel_shape=kernel, **attrs)
        case 1:
            g.add("AveragePool", x, kernel_shape=kernel, count_include_pad=g.integer(0, 1), **attrs)
        case 2:
            g.add("ConvTranspose", x, g.weights(shape[1], channels // groups, *kernel), *bias, group=groups, **attrs)
        case _:
            dilations = [g.pick([1, 1, 1, 2]) if size > 4 else 1 for size in shape[2:]]
            g.add(
                "Conv",
                x,
                g.weights(channels, shape[1] // groups, *kernel) / 2,
                *bias,
                group=groups,
                dilations=dilations,
                **attrs,
            )


def normalization(g, x, shape):
    match g.integer(0, 3):
        case 0:
            axis = g.pick([-1, -1, len(shape) // 2])
            g.add("LayerNormalization", x, g.weights(*shape[axis:]), g.weights(*shape[axis:]), axis=axis, epsilon=0.01)
        case 1 if len(shape) > 2:
            g.add("InstanceNormalization", x, g.weights(shape[1]), g.weights(shape[1]), epsilon=0.01)
        case 2 if len(shape) > 1:
            g.add("BatchNormalization", x, *(g.weights(shape[1]) for _ in range(3)), abs(g.weights(shape[1])))
        case _:
            g.add(g.pick(["Softmax", "Softmax", "LogSoftmax"]), x, axis=g.integer(-len(shape), len(shape) - 1))


def product(g, x, shape):
    width = g.size()
    if len(shape) == 2 and g.chance():
        g.add("Gemm", x, g.weights(width, shape[1]), g.weights(width), transB=1, alpha=g.pick([1.0, 1.0, 0.5]))
    elif len(shape) > 1 and g.chance(0.3):
        g.add("MatMul", x, g.add("Transpose", x, perm=[*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]))
    elif len(shape) > 1 and g.chance(0.2):
        g.add("MatMul", g.weights(width, shape[-2]), x)
    else:
        y = g.add("MatMul", x, g.weights(shape[-1], width))
        if g.chance():
            g.add("Add", y, g.weights(width))


def reduction(g, x, shape):
    if len(shape) > 2 and g.chance(0.2):
        g.add(g.pick(["GlobalAveragePool", "GlobalMaxPool"]), x)
        return
    op = g.pick(["ReduceMean", "ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceL2"])
    axes = sorted({g.integer(0, len(shape) - 1) for _ in range(2)})
    g.with_axes(op, x, axes, 13 if op == "ReduceSum" else 18, keepdims=g.integer(0, 1))


def reshape(g, x, shape):
    axis = g.integer(0, len(shape) - 1)
    match g.integer(0, 3):
        case 0 if axis + 1 < len(shape):
            g.add("Reshape", x, [*shape[:axis], -1, *shape[axis + 2 :]])
        case 1 if shape[axis] % 2 == 0 and len(shape) < 6:
            g.add("Reshape", x, [*shape[:axis], *g.pick([[2, -1], [-1, 2]]), *shape[axis + 1 :]])
        case 2 if len(shape) < 6:
            g.with_axes("Unsqueeze", x, [axis], 13)
        case _:
            g.add("Flatten", x, axis=axis)


def transpose(g, x, shape):
    start = int(g.chance(0.7))
    g.add("Transpose", x, perm=[*range(start), *(start + g.random.permutation(len(shape) - start)).tolist()])


def select(g, x, shape):
    axis = g.integer(0, len(shape) - 1)
    size = shape[axis]
    if g.chance(0.7):
        start, step = g.integer(-size, size - 1), g.pick([1, 1, 1, 2, -1])
        g.add("Slice", x, [start], [g.pick([g.integer(-size, size), step * 2**40])], [axis], [step])
    else:
        g.add("Gather", x, g.random.integers(-size, size, g.pick([(), (), (3,), (20,), (2, 2)])), axis=axis)


def concat(g, x, shape):
    axis = g.integer(0, len(shape) - 1)
    rest = shape[:axis], shape[axis + 1 :]
    fitting = [n for n, s in g.shapes.items() if len(s) == len(shape) and (s[:axis], s[axis + 1 :]) == rest]
    others = [g.pick(fitting) if g.chance(0.8) else g.weights(*rest[0], 2, *rest[1]) for _ in range(g.integer(1, 2))]
    g.add("Concat", *((x, *others) if g.chance() else (*others, x)), axis=axis)


def repeat(g, x, shape):
    if 1 in shape and g.chance():
        g.add("Expand", x, [size if size > 1 else g.integer(1, 3) for size in shape])
    else:
        g.add("Tile", x, [g.pick([1, 1, 2, 3]) for _ in shape])


def pad(g, x, shape):
    mode = g.pick(["constant", "constant", "reflect", "edge"])
    pads = [
        g.integer(0, min(2, size - 1)) * (axis >= len(shape) - 2 or g.chance(0.2))
        for axis, size in [*enumerate(shape)] * 2
    ]
    g.add("Pad", x, pads, *[g.pick([0.0, 0.0, 1.5])] * (mode == "constant"), mode=mode)


def resample(g, x, shape):
    if len(shape) != 4:
        return
    if shape[1] % 4 == 0 and g.chance(0.4):
        g.add("DepthToSpace", x, blocksize=2, mode=g.pick(["CRD", "DCR"]))
        return
    scales = [1.0, 1.0, *(g.pick([2.0, 2.0, 3.0, 1.5, 0.5]) for _ in range(2))]
    mapping = g.pick(["asymmetric", "half_pixel", "align_corners"])
    roi = np.empty(0, "f") if g.opset < 13 else ""
    g.add(
        "Resize",
        x,
        roi,
        scales,
        mode=g.pick(["nearest", "linear"]),
        coordinate_transformation_mode=mapping,
        nearest_mode="floor",
    )


def scatter(g, x, shape):
    depth = g.integer(1, len(shape))
    places = g.random.permutation(math.prod(shape[:depth]))[: g.integer(1, 4)]
    indices = np.stack(np.unravel_index(places, shape[:depth]), -1)
    g.add("ScatterND", x, indices, g.add("Tanh", g.add("GatherND", x, indices)))


MOVES = [
    *[activation, with_constant, window, transpose, reshape] * 2,
    *[with_another, normalization, product, reduction, select, concat] * 2,
    *[window, repeat, pad, resample, scatter],
]
