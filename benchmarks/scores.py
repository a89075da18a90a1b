"""How far Acuity's uint8 simulation moves the fixtures' scores, whole and split: python benchmarks/scores.py

Needs `graphfix vendor install acuity-6.57`.
"""

import tempfile
from pathlib import Path

import numpy as np

import graphfix
from graphfix.ir.runtime import run_model
from graphfix.vendors.agreement import matched
from graphfix.vendors.session import Session
from graphfix.vendors.toolchains import installed_toolchain

FIXTURES = Path(__file__).parent.parent / "fixtures"
SCORE_COLUMNS = {
    "jde_op11": slice(4, 5),
    "jde_dynamo": slice(4, 5),
    "yolox_op11": slice(4, 8),
    "yolox_dynamo": slice(4, 8),
}


def score_error(session, name, split):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "out.onnx"
        result = graphfix.run(FIXTURES / f"{name}.onnx", "vim3", output=path, split=split)

        def in_uint8(inputs):
            part = result.parts["npu"]
            return matched(list(run_model(part, inputs).values()), session.run(part, [inputs], "quantize").quantized)

        (found,) = graphfix.Chain(path, npu=in_uint8)(result.reference.samples[0]).values()
    return np.abs(found - result.reference.expected[0])[..., SCORE_COLUMNS[name]].max()


if __name__ == "__main__":
    with Session(installed_toolchain("acuity-6.57"), graphfix.load_target("vim3").chip) as session:
        for name in SCORE_COLUMNS:
            print(
                f"{name}: whole {score_error(session, name, False):.3f}, split {score_error(session, name, True):.3f}"
            )
