"""Takes an ONNX model to a PyTorch module, which is what Gaudi runs: pip install torch torchvision onnx2torch

    python examples/gaudi.py fixtures/yolox_op11.onnx [DEVICE]

DEVICE is cpu unless given. Gaudi's is hpu, in Intel's build of PyTorch. The result is compared with onnxruntime's.
"""

import sys

import numpy as np
import onnx
import onnx2torch
import onnxruntime
import torch

import graphfix


def run_with_torch(model: onnx.ModelProto, inputs: dict[str, np.ndarray], device: str = "cpu") -> list[np.ndarray]:
    module = onnx2torch.convert(model).eval().to(device)
    with torch.no_grad():
        outputs = module(*(torch.tensor(values, device=device) for values in inputs.values()))
    return [output.cpu().numpy() for output in ([outputs] if isinstance(outputs, torch.Tensor) else outputs)]


if __name__ == "__main__":
    path, device = [*sys.argv[1:], "cpu"][:2]
    result = graphfix.run(path, target="gaudi")
    if not result.ready:
        sys.exit(result.verdict)
    session = onnxruntime.InferenceSession(result.model.SerializeToString())
    inputs = {port.name: np.random.default_rng(0).random(port.shape, np.float32) for port in session.get_inputs()}
    for actual, expected in zip(run_with_torch(result.model, inputs, device), session.run(None, inputs), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4)
    print(f"PyTorch on {device} agrees with onnxruntime.")
