"""VeriSilicon's Acuity, for the NPUs of Amlogic's chips, such as the VIM3's."""

from pathlib import Path

from graphfix.vendors.acuity.log import read_log
from graphfix.vendors.toolchains import Board, Toolchain

_WORKER = Path(__file__).with_name("worker.py")
_NEEDS = "protobuf==3.20.3 dill==0.2.8.2 ply==3.11 ruamel.yaml==0.17.40 setuptools"
# The last two make the compiler print its estimates.
_ENVIRONMENT = {"TF_CPP_MIN_LOG_LEVEL": "3", "NN_EXT_SHOW_PERF": "1", "VIV_VX_DEBUG_LEVEL": "1"}
_BOARD = Board(
    kit=Path(__file__).with_name("kit"),
    runtimes=("delegate", "cpu", "ksnn"),
    takes_tflite=True,
    calibrates_on_rows=True,
)
# The two revisions of the VIM3's chip, and the VIM3L's.
_KHADAS_CHIPS = ("VIPNANOQI_PID0X7D", "VIPNANOQI_PID0X88", "VIPNANOQI_PID0X99")


def _unloadable(chip: str) -> str:
    if chip not in _KHADAS_CHIPS:
        return ""
    return (
        "Every published Acuity that compiles writes a newer .nb format than Khadas's driver loads. Two ways work: "
        "--binary FILE.tflite, which VeriSilicon's TFLite delegate compiles on the board, and --bundle FOLDER, "
        "with scripts that build the .nb in Khadas's own SDK."
    )


TOOLCHAINS = [
    Toolchain(
        name="acuity-6.6",
        description="The oldest published Acuity, and the nearest to Khadas's SDK. Imports, simulates and exports.",
        python="3.8",
        wheel="acuitylite==6.6.0",
        needs="tensorflow-cpu==2.3.0 torch==1.7.1 numpy==1.18.5 onnx==1.8.0 networkx lmdb flatbuffers==1.10 "
        f"pillow {_NEEDS}",
        gigabytes=3,
        worker=_WORKER,
        worker_class="OldAcuity",
        environment=_ENVIRONMENT,
        read_log=read_log,
        board=_BOARD,
    ),
    Toolchain(
        name="acuity-6.57",
        description="The newest Acuity. Imports, simulates, quantizes and compiles. Needs gcc and make.",
        python="3.10",
        wheel="acuitylite==6.57.1",
        needs="tensorflow-cpu==2.17.0 torch==2.3.1 numpy==1.26.4 onnx==1.16.2 networkx==3.3 "
        f"onnxoptimizer==0.3.13 scipy==1.14.1 {_NEEDS}",
        gigabytes=7,
        worker=_WORKER,
        worker_class="NewAcuity",
        environment=_ENVIRONMENT,
        read_log=read_log,
        calibrates=True,
        binary_suffix=".nb",
        chips=r"\w+_PID0X[0-9A-F]+",
        example_chip="VIPNANOQI_PID0X88",
        unloadable=_unloadable,
        board=_BOARD,
    ),
]
