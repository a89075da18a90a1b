"""Builds trained models, with real inputs: python -m benchmarks.trained FOLDER PHOTOS [--test PHOTOS]

NAME.npz stacks the samples for calibration. NAME.test.npz stacks others, and names the measure that scores them.
"""

import random
import shutil
from pathlib import Path

import numpy as np
import onnx
import timm
import torch
from huggingface_hub import hf_hub_download
from PIL import Image, ImageDraw, ImageFilter, ImageOps
from transformers import AutoTokenizer

from benchmarks.building import IMAGE, build_all, command_line, ppocr

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png")
TEXT = "north gate platform leaves at 08:45 ticket price 12.90 exit Main Street open daily room 217 keep left"
MOST_PAGES = 100
TOKENS = 32


def classifier(name):
    def write(path, calibration, test):
        network = timm.create_model(name, pretrained=True).eval()
        torch.onnx.export(network, (torch.zeros(IMAGE),), str(path), input_names=["x"], verbose=False)
        mean, std = (np.float32(network.pretrained_cfg[key]) for key in ("mean", "std"))

        def stack(photos):
            return {"x": planes([ImageOps.fit(upright(photo), IMAGE[2:]) for photo in photos], mean, std)}

        save_samples(path, stack, calibration, test, measure="top1", **labels_of(test))

    return write


def text_reader(stage, size, lines, words, measure):
    def write(path, calibration, test):
        model = onnx.load_from_string(ppocr(stage))
        width, height = size
        for dim, length in zip(model.graph.input[0].type.tensor_type.shape.dim, (1, 3, height, width), strict=True):
            dim.dim_value = length
        onnx.save(model, path)

        def stack(photos):
            return {"x": planes([printed_page(photo, size, lines, words) for photo in photos], 0.5, 0.5)}

        save_samples(path, stack, calibration, test[:MOST_PAGES], measure=measure)

    return write


def sentence_encoder(repository):
    """It needs no photos: half of sentences.txt calibrates it, and the other half tests it."""

    def write(path, *_):
        shutil.copyfile(hf_hub_download(repository, "onnx/model.onnx"), path)
        tokenizer = AutoTokenizer.from_pretrained(repository)
        sentences = Path(__file__).with_name("sentences.txt").read_text(encoding="utf-8").splitlines()

        def stack(texts):
            return dict(tokenizer(texts, padding="max_length", max_length=TOKENS, truncation=True, return_tensors="np"))

        half = len(sentences) // 2
        save_samples(path, stack, sentences[:half], sentences[half:], measure="cosine")

    return write


def detector(source):
    """A YOLO of the user's own, which takes RGB from 0 to 1 at a fixed size."""

    def write(path, calibration, test):
        model = onnx.load(source)
        onnx.save(model, path)
        port = model.graph.input[0]
        height, width = (dim.dim_value for dim in port.type.tensor_type.shape.dim[2:])

        def stack(photos):
            return {port.name: planes([ImageOps.fit(upright(photo), (width, height)) for photo in photos], 0, 1)}

        save_samples(path, stack, calibration, test, measure="boxes")

    return write


def upright(photo):
    return ImageOps.exif_transpose(Image.open(photo)).convert("RGB")


def printed_page(photo, size, lines, words):
    """Lines of so many words each, over the photo, blurred and faded."""
    seeded = random.Random(photo.stem)
    paper = upright(photo).resize(size).filter(ImageFilter.GaussianBlur(3))
    paper = Image.blend(paper, Image.new("RGB", size, "white"), seeded.uniform(0.5, 0.9))
    text = "\n".join(" ".join(seeded.sample(TEXT.split(), words)) for _ in range(lines))
    ImageDraw.Draw(paper).text((6, 6), text, "black", font_size=seeded.randint(22, 28), spacing=24)
    return paper


def planes(images, mean, std):
    pixels = np.stack([np.asarray(image, np.float32) for image in images])
    return ((pixels / 255 - mean) / std).transpose(0, 3, 1, 2)


def labels_of(photos):
    """The ImageNet class that opens each file's name, as in 207.jpg or 207_garden.jpg, if all have one."""
    numbers = [photo.stem.split("_")[0] for photo in photos]
    if all(number.isdecimal() and int(number) < 1000 for number in numbers):
        return {"labels": [int(number) for number in numbers]}
    return {}


def save_samples(path, stack, calibration, test, **scoring):
    np.savez(path.with_suffix(".npz"), **stack(calibration))
    if test:
        np.savez(path.with_suffix(".test.npz"), **stack(test), **scoring)


BUILDERS = {
    "resnet18": classifier("resnet18.a1_in1k"),
    "mobilenetv2": classifier("mobilenetv2_100.ra_in1k"),
    "mobilenetv3_large": classifier("mobilenetv3_large_100.ra_in1k"),
    "mobilenetv3_small": classifier("mobilenetv3_small_100.lamb_in1k"),
    "efficientnet_b0": classifier("efficientnet_b0.ra_in1k"),
    "deit_tiny": classifier("deit_tiny_patch16_224.fb_in1k"),
    "ppocr_det": text_reader("det", (224, 224), lines=4, words=2, measure="mask"),
    "ppocr_rec": text_reader("rec", (320, 48), lines=1, words=3, measure="text"),
    "minilm": sentence_encoder("Xenova/all-MiniLM-L6-v2"),
}


def main():
    parser = command_line(__doc__, BUILDERS)
    parser.add_argument("photos", type=Path, help="a folder of JPEG or PNG files, for calibration")
    parser.add_argument("--test", type=Path, metavar="PHOTOS", help="a folder of others, for benchmarks.accuracy")
    other = parser.add_mutually_exclusive_group()
    other.add_argument("--timm", metavar="NAME", help="build this classifier instead")
    other.add_argument("--yolo", type=Path, metavar="MODEL", help="make samples for this detector instead")
    options = parser.parse_args()

    def photos_in(folder):
        photos = sorted(path for path in folder.glob("*") if path.suffix.lower() in PHOTO_SUFFIXES)
        if not photos:
            parser.error(f"{folder} is not a folder with JPEG or PNG files in it.")
        return photos

    builders = {name: BUILDERS[name] for name in options.only}
    if options.timm:
        builders = {options.timm.split(".")[0]: classifier(options.timm)}
    elif options.yolo:
        builders = {options.yolo.stem: detector(options.yolo)}
    options.only = list(builders)
    build_all(builders, options, photos_in(options.photos), photos_in(options.test) if options.test else [])


if __name__ == "__main__":
    main()
