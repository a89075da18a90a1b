"""Makes random operators draw the same numbers in both models that are compared."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle

import onnx

from graphfix.families import RANDOM_OPS
from graphfix.files.model import Model, all_nodes, copy_without

_SEEDS = 65521  # whole numbers that a float attribute holds exactly


def draws_at_random(node: onnx.NodeProto) -> bool:
    may_train = node.op_type == "Dropout" and len(node.input) > 2
    return bool(node.output) and (node.op_type in RANDOM_OPS or may_train)


def pin_seed(node: onnx.NodeProto, name: str) -> None:
    """Gives the node a seed that follows from this name, unless it has one."""
    if all(attribute.name != "seed" for attribute in node.attribute):
        seed = zlib.crc32(name.encode()) % _SEEDS
        node.attribute.append(onnx.helper.make_attribute("seed", seed if node.op_type == "Dropout" else float(seed)))


def seeded(models: Sequence[Model], like: Model) -> list[Model]:
    """Each random node gets the seed of its namesake in `like`. Those that were renamed take the rest, in order."""
    names = [node.output[0] for node in _random_nodes([like])]
    if not names:
        return list(models)
    copies = [replace(model, skeleton=copy_without(model.skeleton)) for model in models]
    nodes = _random_nodes(copies)
    kept = {node.output[0] for node in nodes}
    spare = cycle([name for name in names if name not in kept] or [""])
    for node in nodes:
        pin_seed(node, node.output[0] if node.output[0] in names else next(spare))
    return copies


def _random_nodes(models: Sequence[Model]) -> list[onnx.NodeProto]:
    return [node for model in models for node in all_nodes(model.skeleton) if draws_at_random(node)]
