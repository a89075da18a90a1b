"""Builds eight trained models, with real inputs: python -m benchmarks.trained FOLDER PHOTOS

NAME.npz stacks one sample for each photo.
"""

import random
from pathlib import Path

import numpy as np
import onnx
import timm
import torch
from PIL import Image, ImageDraw, ImageFilter, ImageOps

from benchmarks.building import IMAGE, build_all, command_line, ppocr

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png")
TEXT = "north gate platform leaves at 08:45 ticket price 12.90 exit Main Street open daily room 217 keep left"


def classifier(name):
    def write(path, photos):
        network = timm.create_model(name, pretrained=True).eval()
        torch.onnx.export(network, (torch.zeros(IMAGE),), str(path), input_names=["x"], verbose=False)
        mean, std = (np.float32(network.pretrained_cfg[key]) for key in ("mean", "std"))
        save_samples(path, [ImageOps.fit(Image.open(photo), IMAGE[2:]) for photo in photos], mean, std)

    return write


def text_reader(stage, size, lines, words):
    def write(path, photos):
        model = onnx.load_from_string(ppocr(stage))
        width, height = size
        for dim, length in zip(model.graph.input[0].type.tensor_type.shape.dim, (1, 3, height, width), strict=True):
            dim.dim_value = length
        onnx.save(model, path)
        save_samples(path, [printed_page(photo, size, lines, words) for photo in photos], 0.5, 0.5)

    return write


def printed_page(photo, size, lines, words):
    """Lines of so many words each, over the photo, blurred and faded."""
    seeded = random.Random(photo.stem)
    paper = Image.open(photo).convert("RGB").resize(size).filter(ImageFilter.GaussianBlur(3))
    paper = Image.blend(paper, Image.new("RGB", size, "white"), seeded.uniform(0.5, 0.9))
    text = "\n".join(" ".join(seeded.sample(TEXT.split(), words)) for _ in range(lines))
    ImageDraw.Draw(paper).text((6, 6), text, "black", font_size=seeded.randint(22, 28), spacing=24)
    return paper


def save_samples(path, images, mean, std):
    pixels = np.stack([np.asarray(image.convert("RGB"), np.float32) for image in images])
    planes = ((pixels / 255 - mean) / std).transpose(0, 3, 1, 2)
    np.savez(path.with_suffix(".npz"), x=planes)


BUILDERS = {
    "resnet18": classifier("resnet18.a1_in1k"),
    "mobilenetv2": classifier("mobilenetv2_100.ra_in1k"),
    "mobilenetv3_large": classifier("mobilenetv3_large_100.ra_in1k"),
    "mobilenetv3_small": classifier("mobilenetv3_small_100.lamb_in1k"),
    "efficientnet_b0": classifier("efficientnet_b0.ra_in1k"),
    "deit_tiny": classifier("deit_tiny_patch16_224.fb_in1k"),
    "ppocr_det": text_reader("det", (224, 224), lines=4, words=2),
    "ppocr_rec": text_reader("rec", (320, 48), lines=1, words=3),
}


def main():
    parser = command_line(__doc__, BUILDERS)
    parser.add_argument("photos", type=Path, help="a folder of JPEG or PNG files")
    options = parser.parse_args()
    photos = sorted(path for path in options.photos.glob("*") if path.suffix.lower() in PHOTO_SUFFIXES)
    if not photos:
        parser.error(f"{options.photos} is not a folder with JPEG or PNG files in it.")
    build_all(BUILDERS, options, photos)


if __name__ == "__main__":
    main()
