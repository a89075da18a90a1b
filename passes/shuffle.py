"""Writes Split and the pixel shuffles with Slice, Reshape and Transpose."""

from itertools import accumulate, pairwise

from graphfix import Builder, Node, Outcome, rule


@rule("Split")
def split_by_slices(node: Node, op: Builder) -> Outcome:
    cuts = accumulate((y.shape[node.axis] for y in node.outputs), initial=0)
    return [op.slice(node.x, {node.axis: range(start, stop)}) for start, stop in pairwise(cuts)]


@rule("DepthToSpace")
def depth_to_space_by_transpose(node: Node, op: Builder) -> Outcome:
    (batch, _, rows, columns), channels, block = node.x.shape, node.y.shape[1], node.attr("blocksize")
    if node.attr("mode") == "CRD":
        shape, perm = [batch, channels, block, block, rows, columns], [0, 1, 4, 2, 5, 3]
    else:
        shape, perm = [batch, block, block, channels, rows, columns], [0, 3, 4, 1, 5, 2]
    return op.reshape(op.transpose(op.reshape(node.x, shape), perm), node.y.shape)


@rule("SpaceToDepth")
def space_to_depth_by_transpose(node: Node, op: Builder) -> Outcome:
    (batch, _, rows, columns), block = node.y.shape, node.attr("blocksize")
    perm = [0, 1, 3, 5, 2, 4] if node.attr("mode") == "CRD" else [0, 3, 5, 1, 2, 4]
    blocks = op.reshape(node.x, [batch, node.x.shape[1], rows, block, columns, block])
    return op.reshape(op.transpose(blocks, perm), node.y.shape)
