"""Runs the model of this folder: the NPU's part through the board's runtime, and the rest in onnxruntime.

    python3 run.py photo.jpg                  # or inputs.npz

    from run import Model
    model = Model()
    outputs = model(frame)                    # uint8, height x width x RGB; or a dict of the model's inputs

`outputs` has the original model's outputs, by name.
"""

from __future__ import annotations

import argparse
import json
import runpy
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).resolve().parent


class TFLite:
    """Through a delegate, which compiles for the NPU during the first call. Without one, on the CPU."""

    def __init__(self, content: bytes, delegate: str | None = None) -> None:
        lite = import_module(("tflite_runtime" if find_spec("tflite_runtime") else "ai_edge_litert") + ".interpreter")
        self.interpreter = lite.Interpreter(
            model_content=content,
            experimental_delegates=[lite.load_delegate(delegate)] if delegate else None,
            experimental_op_resolver_type=lite.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        )
        self.interpreter.allocate_tensors()
        self.inputs, self.outputs = self.interpreter.get_input_details(), self.interpreter.get_output_details()

    def __call__(self, inputs: list[Any]) -> list[Any]:
        for index, port in enumerate(self.inputs):
            value, (scale, zero_point) = inputs[index], port["quantization"]
            if scale and value.dtype.kind == "f":
                value = np.clip(np.rint(value / np.float32(scale)) + zero_point, 0, 255)
            self.interpreter.set_tensor(port["index"], np.asarray(value, port["dtype"]))
        self.interpreter.invoke()
        outputs = []
        for port in self.outputs:
            value, (scale, zero_point) = self.interpreter.get_tensor(port["index"]), port["quantization"]
            outputs.append((value.astype(np.float32) - zero_point) * np.float32(scale) if scale else value)
        return outputs


class KSNN:
    """What sdk/ksnn.sh has built. KSNN takes and gives float32, and quantizes by itself."""

    def __init__(self, output_count: int) -> None:
        self.output_count, self.network = output_count, import_module("ksnn.api").KSNN("VIM3")
        status = self.network.nn_init(library=str(HERE / "sdk/libnn_model.so"), model=str(HERE / "sdk/model.nb"))
        if status.name != "STAT_SUCCESS":
            raise RuntimeError("KSNN did not load sdk/model.nb. Was it built for this board's chip?")

    def __call__(self, inputs: list[Any]) -> Any:
        planes = [np.ascontiguousarray(value, np.float32) for value in inputs]
        counts = {"input_tensor": len(planes), "output_tensor": self.output_count}
        return self.network.nn_inference(planes, platform="ONNX", reorder="2 1 0", **counts)


class RKNN:
    """It quantizes by itself, and takes every input of rank 4 as NHWC."""

    def __init__(self, simulated: bool) -> None:
        if simulated:  # the simulator cannot load a .rknn, and runs only what it has just built
            self.network = runpy.run_path(str(HERE / "sdk/convert.py"))["build"]()
        else:
            self.network = import_module("rknnlite.api").RKNNLite()
            if self.network.load_rknn(str(HERE / "model.rknn")):
                raise RuntimeError("RKNN did not load model.rknn.")
        if self.network.init_runtime():
            raise RuntimeError("RKNN did not start. Compare librknnrt.so and the driver with README.md.")

    def __call__(self, inputs: list[Any]) -> Any:
        values = [np.ascontiguousarray(x.transpose(0, 2, 3, 1) if x.ndim == 4 else x) for x in inputs]
        outputs = self.network.inference(inputs=values)
        if outputs is None:
            raise RuntimeError("RKNN did not run the model.")
        return outputs


class Model:
    def __init__(self, runtime: str | None = None, delegate: str = "libvx_delegate.so") -> None:
        self.ports = json.loads((HERE / "ports.json").read_text(encoding="utf-8"))
        self.plan = self.ports["runner"]
        self.runtime = runtime or self.plan["runtimes"][0]
        if self.runtime not in self.plan["runtimes"]:
            raise ValueError("The runtime must be one of: " + ", ".join(self.plan["runtimes"]))
        self.npu: Any
        if self.runtime in ("delegate", "cpu"):
            self.npu = TFLite((HERE / "model.tflite").read_bytes(), delegate if self.runtime == "delegate" else None)
        elif self.runtime == "ksnn":
            self.npu = KSNN(len(self.ports["outputs"]))
        else:
            self.npu = RKNN(simulated=self.runtime == "simulator")
        self.host = {role: _session(HERE / f"model.{role}.onnx") for role in ("pre", "post") if role in self.plan}

    def __call__(self, inputs: Any) -> dict[str, Any]:
        values = self.trace(inputs)
        return {port["name"]: _fitted(values, port) for port in self.plan["results"]}

    def trace(self, inputs: Any) -> dict[str, Any]:
        """The tensors between the parts too."""
        values = dict(inputs) if hasattr(inputs, "keys") else self.inputs_for(inputs)
        self.run_host("pre", values)
        self.run_npu(values)
        self.run_host("post", values)
        return values

    def run_npu(self, values: dict[str, Any]) -> None:
        inputs = [_fitted(values, port) for port in self.plan["npu"]]
        if not isinstance(self.npu, TFLite):
            for index in self.plan["planar"]:  # the SDKs were given these inputs as NCHW
                inputs[index] = inputs[index].transpose(0, 3, 1, 2)
        outputs = self.npu(inputs)
        for index, port in enumerate(self.ports["outputs"]):
            values[port["name"]] = np.reshape(outputs[index], port["shape"])

    def run_host(self, role: str, values: dict[str, Any]) -> None:
        if role in self.host:
            outputs = self.host[role].run(None, {port["name"]: _fitted(values, port) for port in self.plan[role]})
            values.update({port.name: outputs[index] for index, port in enumerate(self.host[role].get_outputs())})

    def inputs_for(self, frame: Any) -> dict[str, Any]:
        """Fits a frame to the model's size, and normalizes it, as was done for the calibration."""
        image, frame = self.ports["image"], np.asarray(frame)
        if not image:
            raise ValueError("This model was not given images, so pass a dict of its inputs.")
        if frame.dtype != np.uint8 or frame.ndim not in (2, 3, 4):
            raise ValueError("A frame is uint8, height x width x RGB.")
        size = (image["height"], image["width"], image["channels"])
        frames = frame if frame.ndim == 4 else frame[None]
        if frames.shape[1:] != size:
            frames = np.stack([_resized(one, image).reshape(size) for one in frames])
        if not image["camera"]:
            pixels = frames[..., ::-1] if image["bgr"] else frames
            frames = ((pixels - np.float32(image["mean"])) / np.float32(image["std"])).transpose(image["axes"])
        return {image["name"]: frames}


def _session(path: Path) -> Any:
    return import_module("onnxruntime").InferenceSession(str(path), providers=["CPUExecutionProvider"])


def _fitted(values: dict[str, Any], port: dict[str, Any]) -> Any:
    """In the port's type and shape. Only axes of size 1 may come and go, as any other change would scramble it."""
    name, shape = port["name"], port["shape"]
    if name not in values:
        raise ValueError(f"The input {name!r} is missing.")
    if port["dtype"] is None:
        return values[name]
    value = np.asarray(values[name])
    if port["dtype"] == "uint8" and value.dtype.kind == "f" and not np.array_equal(value, value.astype(np.uint8)):
        raise ValueError(f"{name!r} takes raw pixels from 0 to 255, not normalized ones.")
    if shape is not None and np.squeeze(value).shape != tuple(size for size in shape if size != 1):
        raise ValueError(f"{name!r} has the shape {list(value.shape)}, but must have {shape}.")
    return value.astype(port["dtype"], copy=False).reshape(value.shape if shape is None else shape)


def _resized(frame: Any, image: dict[str, Any]) -> Any:
    pillow, size = import_module("PIL.Image"), (image["width"], image["height"])
    picture = pillow.fromarray(frame[..., 0] if frame.shape[2:] == (1,) else frame)
    picture = picture.convert("RGB" if image["channels"] == 3 else "L")
    if image["resize"] == "stretch":
        return np.asarray(picture.resize(size, pillow.BILINEAR))
    if image["resize"] == "crop":
        return np.asarray(import_module("PIL.ImageOps").fit(picture, size, pillow.BILINEAR))
    scale = min(size[0] / picture.width, size[1] / picture.height)
    width, height = (max(round(side * scale), 1) for side in picture.size)
    border = pillow.new(picture.mode, size, (image["border"],) * image["channels"])
    border.paste(picture.resize((width, height), pillow.BILINEAR), ((size[0] - width) // 2, (size[1] - height) // 2))
    return np.asarray(border)


def options(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runtime", help="one of those in README.md; by default the first")
    parser.add_argument("--delegate", default="libvx_delegate.so", help="the TFLite delegate's library")
    return parser


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("input", help="a photo, or a .npz file with an array for each input")
    parser.add_argument("--save", metavar="FILE.npz", help="where to keep the outputs")
    arguments = parser.parse_args()
    if arguments.input.endswith(".npz"):
        inputs = np.load(arguments.input)
    else:
        photo = import_module("PIL.Image").open(arguments.input)
        inputs = import_module("PIL.ImageOps").exif_transpose(photo).convert("RGB")
    outputs = Model(arguments.runtime, arguments.delegate)(inputs)
    for name in outputs:
        value = np.asarray(outputs[name])
        peak = f": largest {value.max():.4g}, at {value.argmax()}" if value.size and value.dtype.kind == "f" else ""
        print(f"{name!r} {list(value.shape)}{peak}")
    if arguments.save:
        np.savez(arguments.save, **outputs)


if __name__ == "__main__":
    try:
        main()
    except (ImportError, OSError, RuntimeError, ValueError) as error:
        sys.exit(f"{error}\nREADME.md says what each runtime needs.")
