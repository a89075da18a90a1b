"""The options that several commands share, and how their text is read."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from graphfix.errors import InputError

Model = Annotated[Path, typer.Argument(help="An ONNX file.", show_default=False)]
Target = Annotated[str, typer.Option("--target", "-t", help="A name from `graphfix targets`, or a .toml profile.")]
InputShapes = Annotated[
    list[str] | None,
    typer.Option("--input-shape", metavar="[NAME:]1,3,320,576", help="An input's shape. Repeatable."),
]
InputValues = Annotated[
    list[str] | None,
    typer.Option("--input-value", metavar="NAME:VALUE", help="Make this input a constant. Repeatable."),
]
Inputs = Annotated[
    list[str] | None,
    typer.Option(metavar="PATH...", help="Real inputs: images, .npz or .npy files, or folders of them."),
]
Mean = Annotated[
    list[str] | None,
    typer.Option(metavar="A,B,C", help="For images: the model is fed (pixel - mean) / std, with pixels from 0 to 255."),
]
Std = Annotated[list[str] | None, typer.Option(metavar="A,B,C", help="See --mean.")]
Bgr = Annotated[bool, typer.Option("--bgr", help="The model takes BGR. Give --mean and --std in that order too.")]
Resize = Annotated[
    str | None,
    typer.Option(metavar="stretch|crop|letterbox", help="How images get the input's size. [default: stretch]"),
]
Camera = Annotated[bool, typer.Option("--camera", help="Make the image input take raw RGB frames: uint8, 1×H×W×3.")]
# Files to write are taken as text, since Path would drop the slash of "folder/".
Report = Annotated[str | None, typer.Option(metavar="FILE.json|FILE.html", help="Also write the findings here.")]
Rules = Annotated[
    list[Path] | None, typer.Option(metavar="FILE.py", help="Run this file, and add its rules. Repeatable.")
]


def input_keywords(
    shapes: list[str] | None,
    values: list[str] | None,
    inputs: list[str] | None,
    mean: list[str] | None,
    std: list[str] | None,
    bgr: bool,
    resize: str | None,
    camera: bool,
) -> dict[str, Any]:
    """The options about inputs, as the library takes them."""
    return {
        "input_shapes": _shapes(shapes or []),
        "input_values": _values(values or []),
        "inputs": inputs,
        "mean": _numbers("--mean", mean) if mean else None,
        "std": _numbers("--std", std) if std else None,
        "bgr": bgr,
        "resize": resize,
        "camera": camera,
    }


def _shapes(options: list[str]) -> dict[str, list[int]] | list[int]:
    shapes = {}
    for option in options:
        name, _, dims = option.rpartition(":")  # names may hold colons themselves
        has_sizes = re.fullmatch(r"\s*\[?\s*-?\d+(\s*[,x]\s*-?\d+)*\s*\]?\s*", dims)
        if not has_sizes or (not name and len(options) > 1):
            raise InputError(f"--input-shape takes a name and sizes, such as images:1,3,320,576, not {option!r}.")
        shapes[name] = [int(size) for size in re.findall(r"-?\d+", dims)]
    return shapes.get("", shapes)


def _values(options: list[str]) -> dict[str, object]:
    from graphfix.files.constants import parse_value

    values: dict[str, object] = {}
    for option in options:
        name, _, text = option.rpartition(":")
        value = parse_value(text)
        if not name or value is None:
            raise InputError(
                f"--input-value takes a name and numbers, such as sr:16000, size:480,640 or flag:true, not {option!r}."
            )
        if name in values:
            raise InputError(f"--input-value names {name!r} twice. Give it only once.")
        values[name] = value
    return values


def _numbers(option: str, words: list[str]) -> list[float]:
    """Also as they are pasted from code, with spaces and brackets."""
    text = " ".join(words)
    try:
        return [float(number) for number in re.findall(r"[^\s,\[\]()]+", text)]
    except ValueError:
        raise InputError(f"{option} takes numbers, such as 127.5 or 123.675,116.28,103.53, not {text!r}.") from None
