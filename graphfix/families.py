"""Families of ONNX operators, for rules that treat their members alike."""


def _family(names: str) -> frozenset[str]:
    return frozenset(names.split())


RANDOM_OPS = _family("Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike")

MOVEMENT_OPS = _family("""
    Concat DepthToSpace Expand Flatten Gather GatherElements GatherND Identity Pad Reshape ScatterElements ScatterND
    Slice SpaceToDepth Split Squeeze Tile Transpose Trilu Unsqueeze Where
""")
"""These choose and arrange values, and compute none."""

UNARY_OPS = _family("""
    Abs Acos Acosh Asin Asinh Atan Atanh Cast Ceil Celu Clip Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish
    IsInf IsNaN LeakyRelu Log Mish Neg Not Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign
    Sqrt Tan Tanh ThresholdedRelu
""")
"""One function of each element of the first input."""

BROADCASTING_OPS = _family("""
    Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mod Mul Or Pow Sub Sum Where Xor
""")

REDUCE_OPS = _family("""
    ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare
""")

STEP_OPS = _family("""
    ArgMax ArgMin Ceil DynamicQuantizeLinear Equal Floor Greater GreaterOrEqual Hardmax Less LessOrEqual Mod
    NonMaxSuppression NonZero QuantizeLinear Round Sign TopK
""")
"""The smallest change to an input of these can change their output outright."""

QUANTIZED_OPS = _family("""
    ConvInteger DequantizeLinear DynamicQuantizeLinear DynamicQuantizeLSTM DynamicQuantizeMatMul MatMulInteger
    MatMulIntegerToFloat QAttention QEmbedLayerNormalization QGemm QLinearAdd QLinearAveragePool QLinearConcat
    QLinearConv QLinearGlobalAveragePool QLinearLeakyRelu QLinearMatMul QLinearMul QLinearSigmoid QLinearSoftmax
    QLinearWhere QuantizeLinear
""")
"""Those of a model that is already quantized, in ONNX's domain or in com.microsoft."""
