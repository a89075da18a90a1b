"""Rockchip's rknn-toolkit2, for the RK3588 and its relatives."""

from pathlib import Path

from graphfix.vendors.rknn.log import read_log
from graphfix.vendors.toolchains import Board, Toolchain

TOOLCHAINS = [
    Toolchain(
        name="rknn-2.5",
        description="Rockchip's toolkit. Imports, quantizes, compiles and simulates.",
        python="3.10",
        wheel="rknn-toolkit2==2.5.0",
        needs="torch==2.3.1 numpy==1.26.4 protobuf==4.25.4 onnx==1.18.0 onnxruntime psutil ruamel.yaml scipy "
        "tqdm opencv-python-headless<4.12 fast-histogram setuptools<80",
        gigabytes=6,
        worker=Path(__file__).with_name("worker.py"),
        read_log=read_log,
        tolerance=5e-2,
        precision="float16",
        calibrates=True,
        binary_suffix=".rknn",
        chips=r"(?i)r[kv]\d+[a-z]*",
        example_chip="rk3588",
        needs_chip=True,
        board=Board(
            kit=Path(__file__).with_name("kit"), runtimes=("rknn", "simulator"), takes_nhwc=True, normalizes=True
        ),
    )
]
