"""Brings Gemm, MatMul and Einsum to plain matrix products."""

import math
from collections import Counter
from string import ascii_letters

import numpy as np

from graphfix import Builder, Node, Outcome, Tensor, rule

from ..helpers.movement import expand, take
from ..helpers.parameters import aligned


@rule("Gemm")
def plain_gemm(node: Node, op: Builder) -> Outcome:
    """gemm(a, b, c) is a @ (alpha * b) + beta * c, with the factors and transposes folded into the constants."""
    a, b, bias = node.x, node.inputs[1], node.input(2)
    if node.attr("transA") and a.rank != 2:
        return None  # left to the operator's definition
    a = op.transpose(a, [1, 0]) if node.attr("transA") else a
    alpha, beta = node.attr("alpha"), node.attr("beta")
    if a.dtype.kind in "iu" and (alpha % 1 or beta % 1):
        return "it scales integers by a fraction"
    if beta == 0:
        bias = None
    elif beta != 1 and bias is not None:
        bias = op.Mul(bias, beta)
    b = b if alpha == 1 else op.Mul(b, alpha)
    width = node.y.shape[-1]
    if a.rank == 2 and b.constant and (bias is None or (bias.constant and aligned(bias, 2)[0] == 1)):
        if bias is None:
            row = op.constant(np.zeros(width, a.dtype))
        else:
            row = op.reshape(expand(op, bias, [1, width]), [width])
        plain = op.Gemm(a, b if node.attr("transB") else op.transpose(b, [1, 0]), row, transB=1)
        if not (plain.producer and op.target.refuses(plain.producer)):
            return plain
    product = op.MatMul(a, op.transpose(b, [1, 0]) if node.attr("transB") else b)
    return product if bias is None else op.Add(product, bias)


@rule("MatMul")
def match_matmul_ranks(node: Node, op: Builder) -> Outcome:
    """a @ b is transpose(transpose(b) @ transpose(a)), so the operand with the whole batch can be on the left.

    Vectors become matrices, and both operands get the same number of axes.
    """
    a, b = node.inputs
    b = op.reshape(b, [b.size, 1]) if b.rank == 1 else b
    rank = max(a.rank, b.rank, 2)
    a, b = op.reshape(a, aligned(a, rank)), op.reshape(b, aligned(b, rank))
    batch, swap = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), [*range(rank - 2), rank - 1, rank - 2]
    if a.shape[:-2] != batch == b.shape[:-2]:
        return op.reshape(op.transpose(op.MatMul(op.transpose(b, swap), op.transpose(a, swap)), swap), node.y.shape)
    if b.constant and math.prod(b.shape[:-2]) == 1:
        b = op.reshape(b, b.shape[-2:])
    return op.reshape(op.MatMul(expand(op, a, [*batch, *a.shape[-2:]]), b), node.y.shape)


@rule("Einsum")
def einsum_by_matmul(node: Node, op: Builder) -> Outcome:
    """einsum(a, b, c) is (a @ b) @ c, with each operand's axes grouped into batch, kept and summed ones."""
    terms, result = _parse(node)
    operands = [_distinct_labels(op, x, labels) for x, labels in zip(node.inputs, terms, strict=True)]
    x, labels = operands[0]
    for index, (other, other_labels) in enumerate(operands[1:], 2):
        needed = set(result).union(*(later for _, later in operands[index:]))
        x, labels = _summed(op, x, labels, needed | set(other_labels))
        other, other_labels = _summed(op, other, other_labels, needed | set(labels))
        x, labels = _contracted(op, x, labels, other, other_labels, needed)
    x, labels = _summed(op, x, labels, set(result))
    return op.reshape(op.transpose(x, [labels.index(label) for label in result if label in labels]), node.y.shape)


def _parse(node: Node) -> tuple[list[str], str]:
    """One letter for each axis of each operand and of the result."""
    left, arrow, result = node.attr("equation").replace(" ", "").partition("->")
    terms = left.split(",")
    counts = [x.rank - len(term.replace("...", "")) for x, term in zip(node.inputs, terms, strict=True)]
    batch = "".join(letter for letter in ascii_letters if letter not in left)[: max(counts)]
    if not arrow:
        result = "..." + "".join(sorted(k for k, n in Counter(left).items() if n == 1 and k.isalpha()))
    spelt = [term.replace("...", batch[len(batch) - count :]) for term, count in zip(terms, counts, strict=True)]
    return spelt, result.replace("...", batch)


def _distinct_labels(op: Builder, x: Tensor, labels: str) -> tuple[Tensor, str]:
    """Takes diagonals, and drops axes of size 1, which is all that broadcasting needs."""
    labels = "".join(label for label, size in zip(labels, x.shape, strict=True) if size != 1)
    x = op.reshape(x, [size for size in x.shape if size != 1])
    distinct = "".join(dict.fromkeys(labels))
    if distinct == labels:
        return x, labels
    places = np.einsum(f"{labels}->{distinct}", np.arange(x.size).reshape(x.shape))
    return op.reshape(take(op, op.reshape(x, [1, x.size]), 1, places.ravel()), places.shape), distinct


def _summed(op: Builder, x: Tensor, labels: str, kept: set[str]) -> tuple[Tensor, str]:
    axes = [axis for axis, label in enumerate(labels) if label not in kept]
    if axes:
        x = op.ReduceSum(x, axes, keepdims=0)
    return x, "".join(label for label in labels if label in kept)


def _contracted(op: Builder, a: Tensor, left: str, b: Tensor, right: str, kept: set[str]) -> tuple[Tensor, str]:
    sizes = dict(zip(left + right, a.shape + b.shape, strict=True))
    batch = [label for label in left if label in right and label in kept]
    inner = [label for label in left if label in right and label not in kept]
    rows, columns = [label for label in left if label not in right], [label for label in right if label not in left]

    def matrices(x: Tensor, labels: str, *groups: list[str]) -> Tensor:
        ordered = op.transpose(x, [labels.index(label) for group in groups for label in group])
        return op.reshape(ordered, [1, *(math.prod(sizes[label] for label in group) for group in groups)])

    multiply = op.MatMul if inner else op.Mul
    product = multiply(matrices(a, left, batch, rows, inner), matrices(b, right, batch, inner, columns))
    labels = "".join(batch + rows + columns)
    return op.reshape(product, [sizes[label] for label in labels]), labels
