"""Which toolchains there are, and how each is installed."""

import os
import subprocess
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from graphfix.errors import InputError, unknown


@dataclass(frozen=True)
class Toolchain:
    name: str
    description: str
    python: str
    wheel: str
    needs: str
    """What the wheel really needs. The vendors' own pins do not install."""
    gigabytes: float
    tolerance: float
    precision: str = "float32"
    """What its simulator computes in."""
    binary_suffix: str = ""
    """Set if it compiles for the board."""

    @property
    def home(self) -> Path:
        folder = os.environ.get("GRAPHFIX_TOOLCHAINS") or Path.home() / ".cache" / "graphfix"
        return Path(folder).expanduser().absolute() / self.name

    @property
    def interpreter(self) -> Path:
        return self.home / "bin" / "python"

    @property
    def installed(self) -> bool:
        return (self.home / "ready").exists() and self.interpreter.exists()

    def install(self) -> None:
        if sys.platform != "linux":
            raise InputError(f"{self.name} is published only for Linux.")
        if not find_spec("uv"):
            raise InputError("graphfix installs toolchains with uv. Run: pip install uv")
        environment = os.environ | {"PYENV_VERSION": self.python}  # lets pyenv offer that Python, where it is used
        add = ["pip", "install", "--compile-bytecode", "--python", str(self.home)]
        for arguments in (
            ["venv", "--clear", "--python", self.python, str(self.home)],
            [*add, *self.needs.split()],
            [*add, "--no-deps", self.wheel],
        ):
            command = [sys.executable, "-m", "uv", "--quiet", *arguments]
            ran = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
            if ran.returncode:
                raise InputError(f"{self.name} did not install: {' '.join(ran.stderr.split())[-600:]}")
        (self.home / "ready").touch()


_ACUITY_NEEDS = "protobuf==3.20.3 dill==0.2.8.2 ply==3.11 ruamel.yaml==0.17.40 setuptools"
TOOLCHAINS = {
    toolchain.name: toolchain
    for toolchain in (
        Toolchain(
            name="acuity-6.6",
            description="The oldest published Acuity, and the nearest to Khadas's SDK. Imports, simulates and exports.",
            python="3.8",
            wheel="acuitylite==6.6.0",
            needs="tensorflow-cpu==2.3.0 torch==1.7.1 numpy==1.18.5 onnx==1.8.0 networkx lmdb flatbuffers==1.10 "
            f"pillow {_ACUITY_NEEDS}",
            gigabytes=3,
            tolerance=1e-2,
        ),
        Toolchain(
            name="acuity-6.57",
            description="The newest Acuity. Imports, simulates, quantizes and compiles. Needs gcc and make.",
            python="3.10",
            wheel="acuitylite==6.57.1",
            needs="tensorflow-cpu==2.17.0 torch==2.3.1 numpy==1.26.4 onnx==1.16.2 networkx==3.3 "
            f"onnxoptimizer==0.3.13 scipy==1.14.1 {_ACUITY_NEEDS}",
            gigabytes=7,
            tolerance=1e-2,
            binary_suffix=".nb",
        ),
        Toolchain(
            name="rknn-2.5",
            description="Rockchip's toolkit. Imports, compiles for the RK3588 and simulates, in half precision.",
            python="3.10",
            wheel="rknn-toolkit2==2.5.0",
            needs="torch==2.3.1 numpy==1.26.4 protobuf==4.25.4 onnx==1.18.0 onnxruntime psutil ruamel.yaml scipy "
            "tqdm opencv-python-headless<4.12 fast-histogram setuptools<80",
            gigabytes=6,
            tolerance=5e-2,
            precision="float16",
            binary_suffix=".rknn",
        ),
    )
}


def toolchain_named(name: str) -> Toolchain:
    if name not in TOOLCHAINS:
        raise unknown("toolchain", name, TOOLCHAINS)
    return TOOLCHAINS[name]


def installed_toolchain(name: str) -> Toolchain:
    toolchain = toolchain_named(name)
    if not toolchain.installed:
        raise InputError(
            f"{name} is not installed. For about {toolchain.gigabytes:g} GB, run: graphfix vendor install {name}"
        )
    return toolchain
