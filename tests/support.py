"""What the tests share. Results are judged here by plain onnxruntime, apart from graphfix's own checks."""

import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from hypothesis import strategies as st

import graphfix
from graphfix.testing import assert_rewrites, model

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "fixtures"


def shapes(min_rank=1, max_rank=4, smallest=1, largest=4):
    return st.lists(st.integers(smallest, largest), min_size=min_rank, max_size=max_rank).map(tuple)


def operators(proto):
    return Counter(node.op_type for node in proto.graph.node)


def session(proto):
    options = ort.SessionOptions()
    options.graph_optimization_level, options.log_severity_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL, 4
    options.intra_op_num_threads = 1
    return ort.InferenceSession(proto.SerializeToString(), options)


def outputs_of(proto, feeds):
    dtypes = {p.name: onnx.helper.tensor_dtype_to_np_dtype(p.type.tensor_type.elem_type) for p in proto.graph.input}
    return session(proto).run(None, {name: np.asarray(feeds[name], dtype) for name, dtype in dtypes.items()})


def random_feeds(proto):
    random, feeds = np.random.default_rng(7), {}
    for port in proto.graph.input:
        shape = [dim.dim_value if dim.HasField("dim_value") else 1 for dim in port.type.tensor_type.shape.dim]
        floating = onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type).kind == "f"
        feeds[port.name] = random.uniform(-1, 1, shape).astype("f") if floating else random.integers(0, 2, shape)
    return feeds


def assert_same(original, result, feeds=None, tolerance=2e-4):
    feeds = feeds or random_feeds(original)
    for want, have in zip(outputs_of(original, feeds), outputs_of(result, feeds), strict=True):
        assert want.shape == have.shape
        np.testing.assert_allclose(have.astype(float), want.astype(float), rtol=tolerance, atol=tolerance)


def fixed(rules, text, target="vim3", feeds=None, **tensors):
    """The model of `text`, after a run in which these rules fire and the target takes the result."""
    original = model(text, **{"opset": 21} | tensors)
    result = assert_rewrites(rules, original, target)
    assert result.ready, result.blockers
    onnx.checker.check_model(result.model, full_check=True)
    assert_same(original, result.model, feeds)
    return result.model


def profile(folder, text):
    path = folder / "mine.toml"
    path.write_text("format = 1\n" + text)
    return graphfix.load_target(path)


def cli(*arguments, **options):
    command = [sys.executable, "-m", "graphfix", *map(str, arguments)]
    ran = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert "Traceback" not in ran.stderr, ran.stderr
    return ran
