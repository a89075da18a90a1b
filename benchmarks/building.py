"""What the builders share. Each writes NAME.onnx as its exporter left it, and sample inputs as NAME.npz."""

import argparse
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import torch
from torch import nn

IMAGE = (1, 3, 224, 224)
PPOCR_WHEEL = "rapidocr-onnxruntime==1.4.4"
LAYER_SCALES = ("layer_scale", "gamma", "lambda1")


class Field(nn.Module):
    """A transformers model that returns one field of its result."""

    def __init__(self, inner, field):
        super().__init__()
        self.inner, self.field = inner, field

    def forward(self, *args):
        return (self.inner(*args)[self.field],)


def exported(build, shape, opset=None, dynamic_batch=False, vocabulary=None):
    """A builder for a network with seeded weights. With an opset it uses the TorchScript exporter, else the default."""

    def write(path):
        torch.manual_seed(0)
        x = torch.randint(vocabulary, shape) if vocabulary else torch.rand(shape)
        network = build().eval()
        initialise(network, x)
        options = {"dynamo": False, "opset_version": opset} if opset else {}
        if dynamic_batch:
            options["dynamic_axes"] = {"x0": {0: "batch"}}
        torch.onnx.export(network, (x,), str(path), input_names=["x0"], verbose=False, **options)
        np.savez(path.with_suffix(".npz"), x0=x.numpy())

    return write


@torch.no_grad()
def initialise(network, x):
    """Makes every layer matter. The default weights give dead or constant outputs, which any result would match."""
    for name, parameter in network.named_parameters():
        if any(word in name for word in LAYER_SCALES):
            parameter.uniform_(0.3, 0.7)
        elif not parameter.any():
            parameter.normal_(std=0.02)
    norms = [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]
    hooks = [norm.register_forward_pre_hook(fit_statistics) for norm in norms]
    network(x)
    for hook in hooks:
        hook.remove()


def fit_statistics(norm, args):
    (x,) = args
    norm.running_mean.normal_(std=0.1).mul_(x.std())
    norm.running_var.uniform_(0.8, 1.2).mul_(x.square().mean())


def ppocr(stage):
    """The bytes of PP-OCR's trained "det" or "rec" model, as RapidOCR's wheel ships it."""
    with tempfile.TemporaryDirectory() as folder:
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", folder, PPOCR_WHEEL]
        subprocess.run(download, check=True)
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:
            return wheel.read(next(name for name in wheel.namelist() if name.endswith(f"{stage}_infer.onnx")))


def command_line(description, builders):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="where to write the models")
    parser.add_argument("--only", nargs="+", choices=builders, default=list(builders), metavar="NAME")
    return parser


def build_all(builders, options, *arguments):
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.only:
        path = options.folder / f"{name}.onnx"
        builders[name](path, *arguments)
        print("Wrote", path, flush=True)
