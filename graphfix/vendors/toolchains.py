"""What an adapter says of a toolchain, and how toolchains are found and installed."""

import os
import subprocess
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from graphfix.errors import InputError, unknown
from graphfix.plugins import offered


@dataclass(frozen=True)
class Layer:
    """One step that a compiler made of the model, with its estimate."""

    id: str
    kind: str
    engine: str
    cycles: int
    ops: Collection[str] = ()
    """The ONNX operators from which such a layer can come."""
    sizes: Collection[int] = ()
    """How many elements its input and its output have."""
    upstream: Sequence[str] = ()
    """The ids of the layers that it reads."""


@dataclass(frozen=True)
class CompilerLog:
    """What a toolchain's output says."""

    fault: str = ""
    """An error after which the compiler carried on. The model then counts as rejected."""
    cause: str = ""
    """The line that explains a failure, should the toolchain have failed."""
    layers: Sequence[Layer] = ()
    on_cpu: Mapping[str, int] = field(default_factory=dict)
    """How many nodes of each operator are left to the CPU."""
    warnings: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class Board:
    """How a vendor's boards run a model, and so what a bundle holds for them."""

    kit: Path
    """A folder with the bundle's README and the scripts for the vendor's SDK."""
    runtimes: Sequence[str]
    """Those of the bundle's runner that apply, the usual one first."""
    takes_tflite: bool = False
    """Whether it compiles a .tflite by itself, and so needs no binary of the toolchain's."""
    takes_nhwc: bool = False
    """Whether its runtime takes every input of rank 4 as NHWC, and the toolchain as NCHW."""
    normalizes: bool = False
    """Whether its runtime subtracts a frame's mean at no cost."""
    calibrates_on_rows: bool = False
    """Whether the SDK wants a file for each row of a batch."""


@dataclass(frozen=True, kw_only=True)
class Toolchain:
    name: str
    description: str
    python: str
    wheel: str
    needs: str
    """What the wheel really needs. The vendors' own pins do not install."""
    gigabytes: float
    worker: Path
    """The file that runs inside the toolchain's environment."""
    worker_class: str = "Worker"
    environment: Mapping[str, str] = field(default_factory=dict)
    read_log: Callable[[str], CompilerLog] = lambda _: CompilerLog()
    tolerance: float = 1e-2
    precision: str = "float32"
    """What its simulator computes in."""
    calibrates: bool = False
    """Whether it needs every sample, and not only the first."""
    binary_suffix: str = ""
    """Set if it compiles for the board."""
    chips: str = ".+"
    """A regular expression for the names of the chips that it compiles for."""
    example_chip: str = "NAME"
    needs_chip: bool = False
    """Whether it cannot even simulate without a chip."""
    unloadable: Callable[[str], str] = lambda _: ""
    """For a chip, why its boards would refuse the binary, if they would."""
    board: Board | None = None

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


def list_toolchains() -> list[Toolchain]:
    """Those of the built-in adapters, and of installed packages."""
    found = offered("graphfix.vendors")
    for entry in found:
        if not isinstance(entry, Toolchain):
            raise InputError(f"A plugin offers {entry!r} as a toolchain. It must be a graphfix.vendors.Toolchain.")
    return found


def toolchain_named(name: str) -> Toolchain:
    toolchains = {toolchain.name: toolchain for toolchain in list_toolchains()}
    if name not in toolchains:
        raise unknown("toolchain", name, toolchains)
    return toolchains[name]


def installed_toolchain(name: str) -> Toolchain:
    toolchain = toolchain_named(name)
    if not toolchain.installed:
        raise InputError(
            f"{name} is not installed. For about {toolchain.gigabytes:g} GB, run: graphfix vendor install {name}"
        )
    return toolchain
