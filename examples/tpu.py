"""Takes an ONNX model to XLA, which is how a TPU runs it: pip install jax jaxonnxruntime absl-py chex

    python examples/tpu.py fixtures/colouriser_dynamo.onnx

It runs on JAX's default device, which is the TPU where there is one, and compares the result with onnxruntime's.
"""

import sys

import jax
import numpy as np
import onnx
import onnxruntime
from jaxonnxruntime.call_onnx import call_onnx_model

import graphfix

jax.config.update("jax_enable_x64", False)
jax.config.update("jax_default_matmul_precision", "highest")  # a TPU would otherwise multiply in bfloat16


def run_with_xla(model: onnx.ModelProto, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
    function, weights = call_onnx_model(model, inputs)
    compiled = jax.jit(function).lower(weights, inputs).compile()
    return [np.asarray(output) for output in compiled(weights, inputs)]


if __name__ == "__main__":
    result = graphfix.run(sys.argv[1], target="tpu")
    if not result.ready:
        sys.exit(result.verdict)
    session = onnxruntime.InferenceSession(result.model.SerializeToString())
    inputs = {port.name: np.random.default_rng(0).random(port.shape, np.float32) for port in session.get_inputs()}
    for actual, expected in zip(run_with_xla(result.model, inputs), session.run(None, inputs), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4)
    print(f"XLA on {jax.default_backend()} agrees with onnxruntime.")
