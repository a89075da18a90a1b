"""Random valid graphs, and damaged files. `pytest --long tests/test_random.py` tries many more."""

import numpy as np
import onnx
import pytest
from random_graphs import random_graph
from support import FIXTURES, outputs_of, random_feeds

import graphfix

TARGETS = [target.name for target in graphfix.list_targets()]
# On these, the check itself has taken related tensors for independent ones.
TELLING_SEEDS = [645, 1896, 1953, 4323, 4920]


@pytest.mark.parametrize("share", range(4))
@pytest.mark.parametrize("target", TARGETS)
def test_random_graphs_keep_their_numbers(target, share, long):
    target = graphfix.load_target(target)
    for seed in [*range(share, 5000 if long else 120, 4), *TELLING_SEEDS[share::4]]:
        original = random_graph(seed)
        result = graphfix.run(original, target)
        assert result.verified and not result.undone, seed
        assert result.ready or target.name != "vim3", seed
        assert seed % 3 or graphfix.compare(original, result.model).equivalent, seed
        onnx.checker.check_model(result.model, full_check=True)
        feeds = random_feeds(original)
        for want, have in zip(outputs_of(original, feeds), outputs_of(result.model, feeds), strict=True):
            np.testing.assert_allclose(have, want, rtol=1e-3, atol=1e-4 * max(np.abs(want).max(), 1), err_msg=str(seed))


def damaged(data, random):
    data, at = bytearray(data), int(random.integers(len(data)))
    match random.integers(4):
        case 0:
            return data[:at]
        case 1:
            del data[at : at + int(random.integers(1, 64))]
        case 2:
            data[at] ^= 1 << int(random.integers(8))
        case _:
            for position in random.integers(len(data), size=4):
                data[position] = int(random.integers(256))
    return data


@pytest.mark.parametrize("name", ["superpoint_op16", "yolox_op11", "yolox_dynamo", "jde_dynamo"])
def test_damaged_files_are_refused_or_rewritten_faithfully(name, tmp_path, long):
    path, refused = tmp_path / "damaged.onnx", 0
    for seed in range(500 if long else 15):
        path.write_bytes(damaged((FIXTURES / f"{name}.onnx").read_bytes(), np.random.default_rng(seed)))
        try:
            result = graphfix.run(path, "vim3")
        except graphfix.InputError:
            refused += 1
            continue
        if result.verified:
            assert_same_where_finite(onnx.load(path), result.model, seed)
    assert refused


def assert_same_where_finite(original, rewritten, seed):
    """A damaged weight may be huge, so an output's own size sets the scale."""
    del original.graph.value_info[:]
    for node in original.graph.node:
        node.ClearField("name")  # onnxruntime refuses two alike
    feeds = random_feeds(original)
    for want, have in zip(outputs_of(original, feeds), outputs_of(rewritten, feeds), strict=True):
        finite = np.isfinite(want)
        scale = max(np.abs(want[finite]).max(initial=0), 1)
        np.testing.assert_allclose(have[finite], want[finite], rtol=1e-3, atol=1e-4 * scale, err_msg=str(seed))
