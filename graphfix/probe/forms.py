"""The small models, one form of an operator each, with which a toolchain is probed."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from graphfix import testing
from graphfix.families import REDUCE_OPS, UNARY_OPS
from graphfix.testing import weights

IMAGE, LARGER, ROWS = (1, 3, 4, 5), (1, 4, 8, 11), (1, 5, 6)


@dataclass(frozen=True)
class Form:
    text: str
    tensors: dict[str, Any]

    @property
    def label(self) -> str:
        def brief(value: Any) -> str:
            if isinstance(value, tuple):
                return "[" + ",".join(map(str, value)) + "]"
            array = np.asarray(value)
            if array.size <= 8 and not isinstance(value, np.ndarray):
                return f"={array.tolist()}"
            return f"=const{list(array.shape)}"

        return f"{self.text} | " + " ".join(name + brief(v).replace(" ", "") for name, v in self.tensors.items())

    def model(self) -> onnx.ModelProto:
        return testing.model(self.text, **self.tensors)


def _form(text: str, x: tuple[Any, ...] = IMAGE, **tensors: Any) -> Form:
    return Form(text, {"x": x, **tensors})


def _elementwise() -> Iterator[Form]:
    shape: tuple[int, ...]
    for op in sorted(UNARY_OPS - {"Cast", "Clip", "IsInf", "IsNaN", "Not", "Acosh", "Log", "Sqrt"}):
        yield _form(f"a = Mul(x, k); y = {op}(a)", k=0.99 if op in ("Acos", "Asin", "Atanh") else 4.0)
    for op in ("Acosh", "Log", "Sqrt"):
        yield _form(f"a = Add(x, k); y = {op}(a)", k=2.5)
    for op in ("HardSigmoid<alpha=0.1667>", "HardSigmoid<beta=0.4>", "Elu<alpha=0.5>", 'Gelu<approximate="tanh">'):
        yield _form(f"a = Mul(x, k); y = {op}(a)", k=4.0)
    yield _form("y = LeakyRelu<alpha=1.5>(x)")
    yield _form("y = Clip(x, a, b)", a=-0.5, b=0.25)
    yield _form("y = Clip(x, a)", a=0.1)
    yield _form('y = Clip(x, "", b)', b=0.1)
    yield _form("a = ReduceMean<keepdims=0>(x); y = Clip(x, a)")
    for exponent in (2.0, 3.0, -1.0, 0.5, 1.7):
        yield _form("a = Add(x, k); y = Pow(a, e)", k=2.0, e=exponent)
    yield _form("a = Add(x, k); b = Pow(a, e); y = Pow(b, e)", k=2.0, e=1.5)
    yield _form("a = Add(x, k); y = Pow(a, x)", k=2.0)
    yield _form("y = Pow(k, x)", k=2.0)
    yield _form("y = Pow(x, e)", e=3)
    for shape in ((1,), (3, 1, 1), (5,)):
        yield _form("y = PRelu(x, s)", s=weights(*shape))
    for op in ("Max", "Min", "Sum", "Mean"):
        yield _form(f"y = {op}(x, z)", z=IMAGE)
        yield _form(f"y = {op}(x, z, c)", z=IMAGE, c=weights(3, 1, 1))
    for op in ("Add", "Sub", "Mul", "Div", "Max", "Min"):
        yield _form(f"y = {op}(c, x)", c=weights(3, 1, 1))
        yield _form(f"y = {op}(c, x)", c=0.3)
        yield _form(f"y = {op}(x, c)", c=weights(5))
        yield _form(f"y = {op}(x, x)")
        yield _form(f"a = Reshape(z, s); y = {op}(x, a)", z=(1, 20), s=[4, 5])
    yield _form("a = Reshape(z, s); y = Sub(a, x)", z=(1, 5), s=[5])
    yield _form("y = Mul(x, z)", x=(1, 3, 1, 5), z=(1, 1, 4, 1))
    yield _form("y = Add(x, c)", x=(1, 5), c=weights(2, 3, 4, 5))
    yield _form(
        "a = Add(x, c); b = Conv(a, w); y = Add(b, c)", x=(1, 4, 4, 4), c=weights(1, 4, 4, 4), w=weights(4, 4, 1, 1)
    )
    yield _form(
        "a = Add(x, c); b = Conv(a, w); y = Add(b, c)", x=(1, 4, 4, 4), c=weights(4, 1, 1), w=weights(4, 4, 1, 1)
    )
    yield _form("a = Conv(x, w); y = Mul(a, c)", x=(1, 4, 4, 4), c=weights(4), w=weights(4, 4, 1, 1))
    yield _form("a = Conv(x, w); y = Add(a, c)", x=(1, 4, 4, 4), c=weights(4), w=weights(4, 4, 1, 1))
    yield _form("a = Conv(x, w); y = Add(a, c)", x=(1, 4, 4, 4), c=weights(4, 4), w=weights(4, 4, 1, 1))
    for shape in ((1, 1, 1, 4), (1, 1, 4, 1), (4, 1, 1), (1, 4, 1), (1,)):
        yield _form("a = Conv(x, w); y = Add(a, c)", x=(1, 4, 4, 4), c=weights(*shape), w=weights(4, 4, 1, 1))
    yield _form("y = Mod<fmod=1>(x, k)", k=0.3)


def _logic_and_integers() -> Iterator[Form]:
    for op in ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"):
        yield _form(f"a = Mul(x, k); b = Floor(a); c = {op}(b, d); y = Cast<to=1>(c)", k=3.0, d=1.0)
        yield _form(f"c = {op}(d, x); y = Cast<to=1>(c)", x=("int32", 1, 12), d=np.int32(3))
    for op in ("And", "Or", "Xor", "Equal"):
        yield _form(f"a = Less(x, k); b = Less(x, z); c = {op}(a, b); y = Where(c, x, z)", z=IMAGE, k=0.0)
        yield _form(f"a = Less(x, k); c = {op}(m, a); y = Where(c, x, k)", m=weights(4, 5) > 0, k=0.0)
    yield _form("a = Less(x, k); b = Not(a); y = Cast<to=1>(b)", k=0.0)
    yield _form("y = Less(x, k)", k=0.0)
    yield _form(
        "a = Gather<axis=1>(x, i); b = Gather<axis=1>(x, j); y = Sub(a, b)",
        x=(1, 12, 3),
        i=("int32", 1, 4),
        j=[[0, 3, 1, 1]],
    )
    yield _form("y = Where(m, x, k)", m=weights(4, 5) > 0, k=-9.0)
    yield _form("y = Where(m, x, k)", m=("bool", 1, 1, 4, 5), k=-9.0)
    yield _form("a = Less(x, k); y = Where(a, k, c)", k=0.0, c=-9.0)
    yield _form("a = Less(z, k); y = Where(a, x, k)", z=(1, 1, 1, 5), k=0.0)
    yield _form("a = Less(x, k); y = Where(a, z, k)", z=(1, 1, 1, 5), k=0.0)
    yield _form("a = Less(x, k); b = Concat<axis=2>(a, a); c = Transpose<perm=[0,2,1,3]>(b); y = Cast<to=1>(c)", k=0.0)
    yield _form("a = Less(x, k); b = Gather<axis=3>(a, i); y = Cast<to=1>(b)", k=0.0, i=[3, 0, 1])
    for op in ("IsNaN", "IsInf"):
        yield _form(f"a = {op}(x); y = Where(a, k, x)", k=0.0)
    yield _form("a = Equal(x, x); y = Where(a, x, k)", k=0.0)
    for kind in (6, 7, 9):
        yield _form(f"a = Mul(x, k); b = Cast<to={kind}>(a); y = Cast<to=1>(b)", k=5.0)
    yield _form("a = Cast<to=1>(x); y = Mul(a, k)", x=("uint8", *IMAGE), k=0.1)
    for op in ("Add", "Sub", "Mul", "Div", "Mod", "Max", "Min"):
        yield _form(f"a = Sub(x, k); b = {op}(a, k); y = Cast<to=1>(b)", x=("int32", 1, 12), k=np.int32(3))
    for op in ("Abs(a)", "Neg(a)", "CumSum(a, k)", "ReduceSum(a)", "ReduceMax(a)", 'Clip(a, "", k)'):
        yield _form(f"a = Sub(x, k); b = {op}; y = Cast<to=1>(b)", x=("int32", 1, 12), k=np.int32(1))
    yield _form(
        "a = Greater(x, k); b = Where(a, x, k); y = Gather(t, b)", x=("int32", 1, 12), k=np.int32(3), t=weights(9, 4)
    )


def _reductions() -> Iterator[Form]:
    for op in sorted(REDUCE_OPS):
        yield _form(f"a = Add(x, k); y = {op}(a, axes)", k=1.1, axes=[1])
        yield _form(f"a = Add(x, k); y = {op}(a, axes)", k=1.1, axes=[2, 3])
        yield _form(f"a = Conv(x, w); b = Abs(a); c = {op}(b, axes); y = Sub(b, c)", w=weights(4, 3, 1, 1), axes=[1])
    for axes in ([1, 3], [1, 2], [2, 3], [1, -1], [0], [0, 1, 2, 3]):
        for keep in (0, 1):
            yield _form(
                f"a = Reshape(x, s); y = ReduceMean<keepdims={keep}>(a, axes)", x=(1, 120), s=[2, 3, 4, 5], axes=axes
            )
    yield _form("a = ReduceMin<keepdims=0>(x, i); y = Sub(c, a)", x=(1, 6, 4, 4), i=[0], c=weights(1, 4))
    yield _form("a = Reshape(x, s); y = Softmax(a)", s=[60])
    for op in ("ArgMax", "ArgMin"):
        yield _form(f"a = {op}<axis=1>(x); b = Cast<to=1>(a); y = Concat<axis=1>(b, x)")
        yield _form(f"y = {op}<axis=-1, keepdims=0>(x)")
        yield _form(f"a = Conv(x, w); y = {op}<axis=1, keepdims=0>(a)", w=weights(4, 3, 1, 1))
        yield _form(f"a = Sign(x); y = {op}<axis=1, select_last_index=1>(a)")
    for options in ("axis=-1", "axis=1", "largest=0"):
        yield _form(f"y, i = TopK<{options}>(x, k)", x=ROWS, k=[3])
    yield _form("v, i = TopK(x, k); y = Relu(v)", x=ROWS, k=[3])
    for op in ("Softmax", "LogSoftmax", "Hardmax", "LpNormalization"):
        for axis in (1, 3):
            yield _form(f"y = {op}<axis={axis}>(x)")
    yield _form("a = Conv(x, w); y = Softmax<axis=3>(a)", w=weights(4, 3, 1, 1))
    yield _form("a = Conv(x, w); y = LogSoftmax<axis=3>(a)", w=weights(4, 3, 1, 1))
    for options in ("", "<reverse=1, exclusive=1>"):
        yield _form(f"a = Conv(x, w); y = CumSum{options}(a, axis)", w=weights(4, 3, 1, 1), axis=2)


def _normalizations() -> Iterator[Form]:
    yield _form("y = BatchNormalization(x, s, b, m, v)", s=weights(3), b=[1.0, 2, 3], m=[0.1, 0, 0.3], v=[0.5, 1, 2])
    for shape in ((1, 4), (1, 4, 6), (1, 4, 4, 4), (1, 4, 2, 3, 5)):
        yield _form(
            "y = BatchNormalization(x, s, b, b, v)", x=shape, s=weights(4) + 2, b=weights(4), v=weights(4) + 1.5
        )
    for shape in ((1, 4, 6), (1, 4, 4, 4), (1, 4, 2, 3, 5)):
        yield _form("y = InstanceNormalization(x, s, b)", x=shape, s=weights(4) + 2, b=weights(4))
        yield _form("y = GroupNormalization<num_groups=2>(x, s, b)", x=shape, s=weights(4) + 2, b=weights(4))
    yield _form("y = LayerNormalization(x, s, b)", s=weights(5) + 2, b=weights(5))
    yield _form("y = LayerNormalization<axis=2, epsilon=0.1>(x, s)", s=weights(4, 5))
    for axis, gain in ((1, weights(4, 1, 1)), (3, weights(4))):
        for square in ("Pow(d, two)", "Mul(d, d)"):
            yield _form(
                f"m = ReduceMean(x, a); d = Sub(x, m); q = {square}; v = ReduceMean(q, a); e = Add(v, eps); "
                "r = Sqrt(e); n = Div(d, r); s = Mul(n, g); y = Add(s, b)",
                x=(1, 4, 4, 4),
                a=[axis],
                two=2.0,
                eps=1e-2,
                g=gain,
                b=gain + 1,
            )
    for before in ("Conv(x, w)", "Mul(x, w)"):
        for axis in (1, 2, 3):
            for after in ("y = Div(h, n)", "d = Div(h, n); y = Add(d, n)"):
                text = f"h = {before}; n = ReduceL2(h, a); {after}"
                yield _form(text, w=weights(3, 3, 1, 1) if "Conv" in before else weights(3, 1, 1), a=[axis])
    yield _form("y = LRN<size=3, alpha=0.5>(x)", x=LARGER)
    yield _form("y = MeanVarianceNormalization(x)")


def _movement() -> Iterator[Form]:
    for indices in (1, -1, [3, 0, 1], [-1, 0, -2], [[0, 1, 3], [2, 2, 1]]):
        yield _form("a = Conv(x, w); y = Gather<axis=2>(a, i)", w=weights(4, 3, 1, 1), i=indices)
    yield _form("y = Gather(t, x)", x=("int32", 1, 6), t=weights(9, 4))
    yield _form("a = Sub(x, k); y = Gather(t, a)", x=("int32", 1, 6), k=np.int32(4), t=weights(9, 4))
    yield _form("y = Gather<axis=1>(x, i)", x=ROWS, i=("int32", 1, 3))
    yield _form(
        "a = Conv(x, w); y = GatherElements<axis=2>(a, i)",
        w=weights(3, 3, 1, 1),
        i=np.arange(30).reshape(1, 3, 2, 5) % 4,
    )
    yield _form("y = GatherElements<axis=1>(x, i)", x=ROWS, i=("int32", 1, 2, 6))
    yield _form("y = GatherElements<axis=1>(x, i)", x=ROWS, i=("int32", 1, 2, 3))
    yield _form("a = Conv(x, w); y = GatherND(a, i)", w=weights(3, 3, 1, 1), i=[[0, 2], [0, 0]])
    yield _form("y = GatherND<batch_dims=1>(x, i)", i=[[[2], [0]]])
    yield _form("y = ScatterND(x, i, u)", i=[[[0, 2], [0, 0]]], u=(1, 2, 4, 5))
    yield _form("y = ScatterElements<axis=1>(x, i, u)", x=(1, 7), i=[[4, 0, 2]], u=(1, 3))
    yield _form("y = OneHot(x, d, v)", x=("int32", 1, 6), d=8, v=[0.5, 2.0])
    yield _form("y = Trilu(x)")
    yield _form("y = Tile(x, r)", r=[1, 2, 1, 3])
    yield _form("y = Expand(x, s)", x=(1, 3, 1, 5), s=[2, 3, 4, 5])
    yield _form("y = Identity(x)")
    for start, end, step in ((1, 3, 1), (1, 99, 2), (-1, -99, -1), (4, 0, -2)):
        for axis in (1, 3):
            yield _form(
                "a = Conv(x, w); y = Slice(a, b, e, i, s)",
                w=weights(6, 3, 1, 1),
                b=[start],
                e=[end],
                i=[axis],
                s=[step],
            )
    yield _form("a = Conv(x, w); y, z = Split<axis=1>(a, s)", w=weights(5, 3, 1, 1), s=[2, 3])
    yield _form("y, z = Split<axis=3, num_outputs=2>(x)")
    yield _form(
        "a = Concat<axis=1>(c, x, x); y = Concat<axis=2>(a, d, a)", c=weights(1, 2, 4, 5), d=weights(1, 8, 1, 5)
    )
    yield _form("y = Concat<axis=-2>(c, x)", c=weights(1, 3, 2, 5))
    yield _form("y = Concat<axis=1>(c, x, c)", x=ROWS, c=weights(1, 2, 6))
    yield _form(
        "a = Concat<axis=2>(c, x, c); y = MaxPool<kernel_shape=[2,2]>(a)", x=(1, 4, 4, 4), c=weights(1, 4, 4, 4)
    )
    for mode in ("constant", "reflect", "edge", "wrap"):
        yield _form(f'y = Pad<mode="{mode}">(x, p)', p=[0, 0, 1, 2, 0, 0, 2, 1])
        yield _form(f'y = Pad<mode="{mode}">(x, p)', x=ROWS, p=[0, 0, 2, 0, 0, 1])
    yield _form("y = Pad(x, p, v)", p=[0, 0, 1, 2, 0, 0, 2, 1], v=1.5)
    yield _form("y = Pad(x, p)", p=[0, 0, -1, 2, 0, 0, 2, -1])
    yield _form("a = Pad(x, p); y = Conv(a, w)", p=[0, 1, 1, 0, 0, 0, 0, 2], w=weights(2, 4, 3, 3))
    yield _form("a = Pad(x, p); y = Conv<pads=[1,0,1,2]>(a, w)", p=[0, 0, 1, 0, 0, 0, 0, 2], w=weights(2, 3, 3, 3))
    yield _form(
        "a = Pad(x, p); y = ConvTranspose<strides=[2,2]>(a, w)", p=[0, 0, 1, 0, 0, 0, 0, 2], w=weights(3, 2, 3, 3)
    )
    for pool in ("MaxPool<kernel_shape=[2,2]>", "AveragePool<kernel_shape=[2,2]>", "GlobalAveragePool"):
        yield _form(f"a = Pad(x, p); y = {pool}(a)", p=[0, 0, 1, 1, 0, 0, 1, 1])
    yield _form("a = Pad(x, p); b = Relu(a); y = MaxPool<kernel_shape=[2,2]>(b)", p=[0, 0, 1, 1, 0, 0, 1, 1])
    yield _form("a = Pad(x, p); y = ReduceMean(a, i)", p=[0, 0, 1, 1, 0, 0, 1, 1], i=[2, 3])
    yield _form(
        "a = Pad(x, p); b = Transpose<perm=[0,3,1,2]>(a); y = MaxPool<kernel_shape=[2,2]>(b)",
        p=[0, 1, 1, 0, 0, 1, 1, 0],
    )
    yield _form(
        "a = Pad(x, p); b = Transpose<perm=[0,3,1,2]>(a); y = Conv(b, w)",
        p=[0, 1, 1, 0, 0, 1, 1, 1],
        w=weights(2, 6, 2, 2),
    )
    for mode in ("DCR", "CRD"):
        yield _form(f'y = DepthToSpace<blocksize=2, mode="{mode}">(x)', x=(1, 12, 4, 5))
    yield _form("y = SpaceToDepth<blocksize=2>(x)", x=(1, 3, 4, 6))
    yield _form(
        "a = Reshape(x, s); b = Transpose<perm=[0,1,3,2,4,5]>(a); y = Flatten(b)", x=(1, 8, 6, 5), s=[1, 2, 4, 2, 3, 5]
    )
    yield _form("y = Relu(x)", x=(1, 2, 3, 4, 5))
    yield _form("y = Add(x, z)", z=(5,))
    yield _form("y = Add(x, z)", z=())
    yield _form("y = Add(x, z)", x=(2, 3, 4), z=(2, 1, 4))


def _resizing() -> Iterator[Form]:
    goals: list[dict[str, Any]] = [{"s": [1.0, 1.0, a, b]} for a, b in ((2.0, 2.0), (3.0, 2.0), (1.5, 1.5), (0.5, 0.5))]
    goals += [{"z": [1, 4, 13, 24]}, {"z": [1, 4, 1, 3]}]
    for mapping in ("asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners"):
        for mode in ('mode="linear"', 'nearest_mode="floor"', 'nearest_mode="round_prefer_floor"'):
            for goal in goals:
                operands = "s" if "s" in goal else '"", z'
                yield _form(
                    f'y = Resize<{mode}, coordinate_transformation_mode="{mapping}">(x, "", {operands})',
                    x=LARGER,
                    **goal,
                )
    for options in ('mode="cubic"', 'mode="linear", antialias=1'):
        yield _form(f'y = Resize<{options}>(x, "", "", z)', x=LARGER, z=[1, 4, 5, 14])
    yield _form('y = Resize<mode="linear">(x, "", s)', x=ROWS, s=[1.0, 1.0, 2.0])
    yield _form('y = Resize(x, "", s)', x=ROWS, s=[1.0, 1.0, 2.0])
    yield _form('y = Resize(x, "", s)', x=(1, 2, 3, 4, 5), s=[1.0, 1.0, 2.0, 2.0, 2.0])
    yield _form("y = MaxRoiPool<pooled_shape=[2,3]>(x, r)", x=LARGER, r=[[0.0, 1, 1, 9, 6], [0, 3, 0, 7, 7]])
    yield _form(
        "y = RoiAlign<output_height=2, output_width=3>(x, r, i)", x=LARGER, r=[[1.0, 1, 9, 6], [3, 0, 7, 7]], i=[0, 0]
    )
    yield _form("y = GridSample(x, g)", g=(1, 6, 7, 2))
    yield _form('y = GridSample<padding_mode="border", align_corners=1>(x, g)', g=weights(1, 6, 7, 2))


def _windows() -> Iterator[Form]:
    shape: tuple[int, ...]
    strided = "strides=[2,2]"
    placements = [
        strided,
        *(f"{strided}, pads={pads}" for pads in ("[1,1,1,1]", "[0,1,2,0]")),
        *(f'{strided}, auto_pad="{side}"' for side in ("SAME_UPPER", "SAME_LOWER", "VALID")),
        *(f"dilations={spacing}" for spacing in ("[2,2]", "[1,2]", "[2,1]")),
        "strides=[2,1], pads=[2,2,2,2]",
    ]
    for placement in placements:
        yield _form(f"y = Conv<{placement}>(x, w, b)", x=LARGER, w=weights(6, 4, 3, 3), b=weights(6))
        yield _form(f"y = Conv<group=4, {placement}>(x, w)", x=LARGER, w=weights(4, 1, 3, 3))
        yield _form(f"y = ConvTranspose<{placement}>(x, w, b)", x=LARGER, w=weights(4, 6, 3, 3), b=weights(6))
    for placement in (*placements, f"{strided}, ceil_mode=1", f"{strided}, ceil_mode=1, pads=[1,1,1,1]"):
        for pool in ("MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1, "):
            yield _form(f"y = {pool}kernel_shape=[3,3], {placement}>(x)", x=LARGER)
    for group, shape in ((2, (6, 2, 3, 2)), (4, (8, 1, 3, 2))):
        yield _form(f"y = Conv<group={group}>(x, w)", x=LARGER, w=weights(*shape))
        yield _form(f"y = Conv<group={group}, dilations=[2,2], {strided}>(x, w)", x=LARGER, w=weights(*shape))
        yield _form(f"y = ConvTranspose<group={group}, {strided}>(x, w)", x=LARGER, w=weights(4, shape[1], 3, 2))
    yield _form(f"y = ConvTranspose<{strided}, pads=[1,1,1,1], output_padding=[1,1]>(x, w)", w=weights(3, 2, 3, 3))
    yield _form(f"y = ConvTranspose<{strided}, output_padding=[1,1]>(x, w)", w=weights(3, 2, 3, 3))
    for options, depth in (("group=4", 1), ("group=2", 2), ("group=1", 4), ("dilations=[2,2]", 4)):
        kernels = {"w": weights(4, depth, 2, 2), "v": weights(4, depth, 2, 2) + 1, "b": weights(4), "c": weights(4) + 1}
        yield _form(
            f"p = Conv<{options}>(x, w, b); q = Conv<{options}>(z, v, c); y = Add(p, q)", x=LARGER, z=LARGER, **kernels
        )
    yield _form("y = Conv<group=4>(x, w, b)", x=(1, 4, 6, 1), w=weights(8, 1, 2, 1), b=weights(8))
    yield _form("a = Concat<axis=3>(c, x); y = Relu(a); z = MaxPool<kernel_shape=[2,2]>(a)", c=weights(1, 3, 4, 1))
    yield _form("y = Conv(x, w)", w=(1, 3, 2, 2))
    for shape in (ROWS, (1, 5, 4, 5, 6)):
        twos, ones = [2] * (len(shape) - 2), [1] * 2 * (len(shape) - 2)
        yield _form(f"y = Conv<strides={twos}, pads={ones}>(x, w)", x=shape, w=weights(4, 5, *twos))
        yield _form(f"y = Conv<group=5, dilations={twos}>(x, w)", x=shape, w=weights(5, 1, *twos))
        yield _form(f"y = ConvTranspose<strides={twos}>(x, w)", x=shape, w=weights(5, 4, *twos))
        for pool in ("MaxPool", "AveragePool", "LpPool"):
            yield _form(f"y = {pool}<kernel_shape={twos}, strides={twos}>(x)", x=shape)
    for shape in (ROWS, IMAGE, (1, 2, 3, 4, 5)):
        for pool in ("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"):
            yield _form(f"y = {pool}(x)", x=shape)


def _products() -> Iterator[Form]:
    for options in ("transB=1", "transB=0", "transB=1, alpha=0.5, beta=2.0", "alpha=0.5, beta=2.0", "transA=1"):
        yield _form(
            f"a = Reshape(x, s); y = Gemm<{options}>(a, w, b)", x=(1, 16), s=[4, 4], w=weights(4, 4), b=weights(4)
        )
    yield _form("y = Gemm(x, w)", x=(1, 4), w=weights(4, 3))
    yield _form("y = Gemm(x, w, b)", x=(2, 4), w=weights(4, 3), b=weights(2, 3))
    yield _form("y = Gemm<transB=1>(x, z, b)", x=(2, 4), z=(2, 4), b=weights(2))
    for shape in ((5,), (5, 6), (1, 5, 6), (3, 5, 6), (1, 1, 5, 6), (1, 3, 5, 6)):
        yield _form("y = MatMul(x, w)", w=weights(*shape))
        yield _form("a = Reshape(z, s); y = MatMul(x, a)", z=(1, int(np.prod(shape))), s=list(shape))
    for shape in ((6, 4), (1, 1, 6, 4), (1, 3, 6, 4)):
        yield _form("a = MatMul(c, x); y = MatMul(a, w)", c=weights(*shape), w=weights(5, 7))
    for shape in ((1, 6), ROWS, (1, 6, 6, 6)):
        for bias in ((6,), shape):
            yield _form("a = MatMul(x, w); y = Add(a, b)", x=shape, w=weights(6, 6), b=weights(*bias))
    yield _form("a = MatMul(x, w); y = MatMul(a, w)", x=ROWS, w=weights(6, 6))
    yield _form("a = Gemm<transB=1>(x, w, b); y = Gemm<transB=1>(a, w, b)", x=(1, 6), w=weights(6, 6), b=weights(6))
    yield _form("a = Conv(x, w, b); y = Conv(a, w, b)", w=weights(3, 3, 2, 2), b=weights(3))
    yield _form("a = MatMul(x, w); y = Add(a, b)", x=(1, 6, 6), w=weights(6, 6), b=weights(6, 1))
    yield _form("a = MatMul(x, w); y = Add(a, b)", x=(1, 6, 6), w=weights(6, 6), b=weights(6, 6))
    yield _form("a = Gemm(x, w); y = Add(a, b)", x=(6, 6), w=weights(6, 6), b=weights(6, 1))
    yield _form("y = MatMul(x, w)", x=(4, 1, 8, 4), w=weights(1, 1, 4, 4))
    yield _form("a = Reshape(x, s); z = Tanh(a); y = Gemm(a, w, b)", s=[1, 60], w=weights(60, 3), b=weights(3))
    yield _form("a = Max(c, x); y = Reshape(a, s)", c=weights(1, 3, 4, 1), s=[1, 60])
    yield _form("a = MatMul(x, w); y = Add(a, b); z = Tanh(a)", x=(1, 4), w=weights(4, 4), b=weights(4))
    yield _form("a = Transpose(x); c = MatMul(a, w); y = Add(c, b)", x=(4, 4), w=weights(4, 4), b=weights(4))
    yield _form("a = Reshape(x, s); c = Tanh(a); y = Gemm(c, w, b)", x=(1, 16), s=[4, 4], w=weights(4, 5), b=weights(5))
    yield _form("a = MatMul(x, w); y = Add(a, b)", x=(1, 4), w=weights(4, 4), b=weights(4, 4))
    yield _form("y = MatMul(x, x)", x=(1, 4, 4))
    yield _form('y = Einsum<equation="bij,bkj->bik">(x, z)', x=ROWS, z=(1, 3, 6))
    for op, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
        for direction, count in (("forward", 1), ("bidirectional", 2)):
            yield _form(
                f'a = Transpose<perm=[1,0,2]>(x); y = {op}<hidden_size=3, direction="{direction}">(a, w, r, b)',
                x=ROWS,
                w=weights(count, 3 * gates, 6),
                r=weights(count, 3 * gates, 3),
                b=weights(count, 6 * gates),
            )
    yield _form("a = QuantizeLinear(x, s, z); y = DequantizeLinear(a, s, z)", s=0.05, z=np.uint8(10))


def _registers() -> Iterator[Form]:
    """Strides, kernels and lengths on both sides of what RKNN's registers hold."""
    row, long = (1, 4, 200), (1, 2, 9000)
    for stride in (8, 9, 14, 15, 50):
        yield _form(f"y = Conv<strides=[{stride}]>(x, w)", x=row, w=weights(4, 4, 3))
    for pool in ("MaxPool", "AveragePool"):
        for stride in (9, 10, 17):
            yield _form(f"y = {pool}<kernel_shape=[7], strides=[{stride}]>(x)", x=row)
        yield _form(f"y = {pool}<kernel_shape=[2], strides=[2]>(x)", x=long)
    for kernel, stride in ((16, 8), (17, 2), (4, 10)):
        yield _form(f"y = ConvTranspose<strides=[{stride}]>(x, w)", x=(1, 4, 20), w=weights(4, 2, kernel))
    yield _form("y = Conv<dilations=[2]>(x, w)", x=row, w=weights(2, 4, 41))
    yield _form("y = Conv<pads=[12,12,12,12]>(x, w)", x=(1, 8, 8, 8), w=weights(8, 8, 3, 3))
    yield _form("y = Conv(x, w)", x=long, w=weights(2, 2, 40))
    for mode in ("constant", "edge", "reflect"):
        yield _form(f'y = Pad<mode="{mode}">(x, p)', x=long, p=[0, 0, 2, 0, 0, 0])
    yield _form("y = Slice(x, a, b, c)", x=long, a=[8900], b=[9000], c=[2])
    yield _form('y = Resize<mode="linear">(x, "", s)', x=long, s=[1.0, 1.0, 2.0])
    yield _form("y = GlobalMaxPool(x)", x=long)
    yield _form("y = Mul(x, z)", x=(1, 9000, 3), z=(1, 1, 3))


def _branches() -> Iterator[Form]:
    """Both tests, so that one sample takes either branch."""
    for test in ("Greater", "Less"):
        for then in ("p = Relu(x)", "a = Abs(x); b = Add(a, one); p = Log(b)"):
            branches = (
                f"then_branch = t() => (float[1,3,4,5] p) {{ {then} }}, "
                "else_branch = e() => (float[1,3,4,5] q) { q = Sigmoid(x) }"
            )
            yield _form(f"m = ReduceMean<keepdims=0>(x); c = {test}(m, one); y = If(c)<{branches}>", one=1.0)


def all_forms() -> list[Form]:
    families = (
        _elementwise,
        _logic_and_integers,
        _reductions,
        _normalizations,
        _movement,
        _resizing,
        _windows,
        _products,
        _registers,
        _branches,
    )
    return [form for family in families for form in family()]
