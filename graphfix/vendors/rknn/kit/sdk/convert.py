"""Builds sdk/model.rknn with the rknn-toolkit2 that is installed, on a PC: python3 convert.py"""

from importlib import import_module
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
CHIP = "@CHIP@"
HALF = "@HALF@"
MEAN = "@MEAN@"
STD = "@STD@"


def build() -> Any:
    toolkit = import_module("rknn.api").RKNN()
    toolkit.config(target_platform=CHIP, mean_values=MEAN, std_values=STD)
    if toolkit.load_onnx(model=str(HERE / "model.onnx")):
        raise RuntimeError("RKNN did not load the model.")
    if toolkit.build(do_quantization=not HALF, dataset=str(HERE / "dataset.txt")):
        raise RuntimeError("RKNN did not build the model.")
    return toolkit


if __name__ == "__main__":
    raise SystemExit(build().export_rknn(str(HERE / "model.rknn")))
