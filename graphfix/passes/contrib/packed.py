"""Unpacks weights that onnxruntime keeps in a few bits each."""

import numpy as np

from graphfix import Builder, Node, Outcome, Tensor

from ..helpers.contrib import contrib_rule, microsoft, plus

_IN_8_BITS = 4


@contrib_rule(*microsoft("MatMulNBits"))
def unpack_matmul(
    node: Node,
    op: Builder,
    x: Tensor,
    packed: Tensor,
    scales: Tensor,
    zeros: Tensor | None,
    blocks: Tensor | None,
    bias: Tensor | None,
) -> Outcome:
    """matmulnbits(x, q) is x @ ((q - zero) * scale), with a zero and a scale for each block of weights."""
    if node.attr("accuracy_level") == _IN_8_BITS:
        return "it rounds its input to 8 bits"
    if node.attr("weight_prepacked") or not packed.size:
        return "its weights are left out, or laid out for a GPU"
    rows, depth, bits = node.attr("N"), node.attr("K"), node.attr("bits", 4)
    levels = _unpacked(packed.values.reshape(rows, -1), bits)[:, :depth]
    block_of = np.arange(depth) // node.attr("block_size") if blocks is None else blocks.values[:depth]
    if zeros is None:
        zero = np.array(1 << (bits - 1))
    else:
        zero = zeros.values.reshape(rows, -1)
        zero = (_unpacked(zero, bits) if zero.dtype == np.uint8 else zero)[:, block_of]
    weights = np.subtract(levels, zero, dtype=np.float32) * scales.values.reshape(rows, -1)[:, block_of]
    return plus(op, op.MatMul(x, weights.T), bias)


@contrib_rule(*microsoft("GatherBlockQuantized"))
def unpack_table(
    node: Node, op: Builder, packed: Tensor, indices: Tensor, scales: Tensor, zeros: Tensor | None
) -> Outcome:
    """gatherblockquantized(q, i) is ((q - zero) * scale)[i], with a zero and a scale for each block of the table."""
    bits, axis = node.attr("bits", 4), node.attr("quantize_axis", 1)
    is_bytes = packed.dtype == np.uint8

    def levels_of(x: Tensor) -> np.ndarray:
        return (_unpacked(x.values, bits) if is_bytes else x.values).astype(np.float32)

    levels = levels_of(packed)
    block_of = np.arange(levels.shape[axis]) // (node.attr("block_size", 128) or levels.shape[axis])
    if zeros is not None:
        levels -= levels_of(zeros).take(block_of, axis)
    elif is_bytes:
        levels -= 1 << (bits - 1)
    table = op.constant(levels * scales.values.take(block_of, axis), np.float32)
    return op.Gather(table, indices, axis=node.attr("gather_axis", 0))


def _unpacked(packed: np.ndarray, bits: int) -> np.ndarray:
    """The numbers in each byte of the last axis, the lowest bits first."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    numbers = (packed[..., None] >> shifts) & np.uint8((1 << bits) - 1)
    return np.asarray(numbers).reshape(*packed.shape[:-1], -1)
