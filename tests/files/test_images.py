import struct
import tracemalloc

import numpy as np
import pytest
from PIL import ExifTags, Image

import graphfix
from graphfix import InputError
from graphfix.testing import model

RAW = {"mean": 0, "std": 1}


def taking(*shape):
    return model("y = Abs(x)", x=shape)


def fed(inputs, shape=(1, 3, 16, 24), **options):
    """The samples' arrays, stacked."""
    result = graphfix.run(taking(*shape), "tpu", inputs=inputs, **options)
    return np.array([sample["x"] for sample in result.reference.samples])


def frame(path, **options):
    return fed(path, (1, 16, 24, 3), **RAW | options)[0, 0]


@pytest.fixture
def pixels():
    """Four flat patches, which survive JPEG and a palette."""
    colours = np.uint8([[[255, 0, 0], [0, 204, 51]], [[51, 102, 255], [204, 204, 0]]])
    return colours.repeat(8, 0).repeat(12, 1)


@pytest.fixture
def photo(tmp_path, pixels):
    Image.fromarray(pixels).save(tmp_path / "a.png")
    return tmp_path / "a.png"


def test_the_model_is_fed_pixels_less_the_mean_over_the_std(photo, pixels):
    mean, std = [10, 20, 30], [2, 4, 8]
    np.testing.assert_allclose(fed(photo, mean=mean, std=std)[0, 0], ((pixels - mean) / std).transpose(2, 0, 1))
    np.testing.assert_allclose(frame(photo, mean=mean, std=std, bgr=True), (pixels[..., ::-1] - mean) / std)


@pytest.mark.parametrize("shape", [(1, 1, 16, 24), (1, 16, 24, 1), (1, 16, 24)])
def test_a_grey_input_gets_the_luma(photo, pixels, shape):
    np.testing.assert_allclose(fed(photo, shape, **RAW).squeeze(), pixels @ [0.299, 0.587, 0.114], atol=0.51)


def test_other_layouts_and_types(photo, pixels):
    np.testing.assert_array_equal(fed(photo, (3, 16, 24), **RAW)[0], pixels.transpose(2, 0, 1))
    np.testing.assert_array_equal(fed(photo, (None, 16, 24, 3), **RAW)[0, 0], pixels)
    np.testing.assert_array_equal(fed(photo, ("uint8", 1, 16, 24, 3))[0, 0], pixels, strict=True)
    np.testing.assert_array_equal(fed(photo, ("int32", 1, 16, 24, 3))[0, 0], pixels.astype("i"), strict=True)


def test_images_fill_a_fixed_batch(tmp_path):
    for level in range(3):
        Image.new("L", (8, 8), level).save(tmp_path / f"{level}.png")
    assert fed(tmp_path, (2, 3, 8, 8), **RAW).max((2, 3, 4)).tolist() == [[0, 1], [2, 2]]


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("a.JPG", "RGB"),
        ("a.jpeg", "CMYK"),
        ("a.png", "P"),
        ("a.PNG", "RGBA"),
        ("a.gif", "P"),
        ("a.bmp", "RGB"),
        ("a.tiff", "CMYK"),
        ("a.webp", "RGB"),
        ("a.ppm", "RGB"),
    ],
)
def test_each_way_of_saving_gives_the_same_frame(tmp_path, pixels, name, mode):
    Image.fromarray(pixels).convert(mode).save(tmp_path / name, quality=100, subsampling=0, lossless=True)
    np.testing.assert_allclose(frame(tmp_path / name), pixels, atol=3)


@pytest.mark.parametrize(("name", "dtype", "top"), [("a.png", "u1", 1), ("a.png", "u2", 257), ("a.pgm", "u2", 257)])
def test_grey_files_of_any_depth(tmp_path, pixels, name, dtype, top):
    Image.fromarray(pixels[..., 1].astype(dtype) * top).save(tmp_path / name)
    np.testing.assert_array_equal(frame(tmp_path / name), pixels[..., [1, 1, 1]])


def test_what_is_transparent_is_white(tmp_path):
    drawing = np.zeros((16, 24, 4), np.uint8)
    drawing[:8, :, 3] = 255
    Image.fromarray(drawing).save(tmp_path / "a.png")
    assert frame(tmp_path / "a.png").mean((1, 2)).tolist() == [0] * 8 + [255] * 8


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tiff"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_a_photo_is_turned_upright(tmp_path, pixels, name, orientation, turns):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    quality = {"quality": 100, "subsampling": 0} if name == "a.jpg" else {}
    Image.fromarray(np.rot90(pixels, turns)).save(tmp_path / name, exif=exif, **quality)
    np.testing.assert_allclose(frame(tmp_path / name), pixels, atol=3)


def test_the_ways_to_resize(tmp_path):
    stripes = np.uint8([0, 200, 200, 50]).repeat(16)[None].repeat(16, 0)
    Image.fromarray(stripes).save(tmp_path / "a.png")
    stretched, cropped, boxed = (
        fed(tmp_path, (1, 1, 16, 16), resize=resize, **RAW).squeeze() for resize in (None, "crop", "letterbox")
    )
    assert (stretched[:, [1, 8, 14]] == [0, 200, 50]).all()
    assert (cropped == 200).all()
    assert (boxed[6:10] == stretched[0]).all() and (boxed[:6] == 114).all() and (boxed[10:] == 114).all()


def test_a_large_jpeg_is_averaged_down(tmp_path, pixels):
    Image.fromarray(pixels).resize((2400, 1600), Image.Resampling.NEAREST).save(tmp_path / "a.jpg", quality=95)
    np.testing.assert_allclose(frame(tmp_path / "a.jpg")[4::8, 6::12], pixels[4::8, 6::12], atol=3)


def test_an_image_past_the_limit_is_refused(photo, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.raises(InputError, match=r"a.png has more than \d+ million pixels"):
        frame(photo)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tiff", ".bmp"])
@pytest.mark.parametrize("kept", [0, 0.02, 0.6])
def test_a_damaged_image_is_named_and_nothing_is_lost(tmp_path, photo, suffix, kept):
    bad, output = tmp_path / f"bad{suffix}", tmp_path / "out.onnx"
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8)).save(bad)
    bad.write_bytes(bad.read_bytes()[: int(bad.stat().st_size * kept)])
    output.write_text("earlier")
    with pytest.raises(InputError, match=rf"bad{suffix} is damaged"):
        graphfix.run(taking(1, 3, 8, 8), "vim3", inputs=tmp_path, output=output, **RAW)
    assert output.read_text() == "earlier" and len(list(tmp_path.iterdir())) == 3


def test_raw_frames_in_an_array_count_as_images(tmp_path, photo, pixels):
    np.save(tmp_path / "frames.npy", [pixels, pixels])
    options = {"mean": 100, "std": 50, "bgr": True}
    np.testing.assert_array_equal(fed(tmp_path / "frames.npy", **options), fed([photo, photo], **options))
    with pytest.raises(InputError, match=r"from 0 to 255 .* already normalized"):
        fed(np.float32(pixels).transpose(2, 0, 1), **options)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "need --mean and --std.* --mean 0 --std 255"),
        ({"mean": 127.5}, "need --mean and --std"),
        ({"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}, "123.675,116.28,103.53 --std 58.395,57.12,57"),
        ({"mean": 0.5, "std": 0.5}, "--mean 127.5 --std 127.5"),
        ({"mean": 0.5, "std": 1}, "--mean 127.5 --std 255"),
        ({"mean": 0, "std": 1 / 255}, "--mean 0 --std 255"),
        ({"mean": 0, "std": 0}, "cannot be 0"),
        ({"mean": [1, 2], "std": 1}, "each of the 3 channels"),
        ({"mean": float("nan"), "std": 1}, "finite"),
        (RAW | {"resize": "letter"}, "Did you mean 'letterbox'"),
    ],
)
def test_a_doubtful_normalization_is_refused(photo, options, words):
    with pytest.raises(InputError, match=words):
        fed(photo, **options)


@pytest.mark.parametrize(
    ("original", "words"),
    [
        (taking(None, 3, "H", "W"), "--input-shape x:1,3,D2,D3"),
        (taking(1, 160), "No input of the model takes an image"),
        (model("y = Add(x, z)", x=(1, 3, 8, 8), z=(1, 3, 8, 8)), "only one"),
        (model("y = Add(x, z)", x=(1, 3, 8, 8), z=(1,)), "--input-value"),
    ],
)
def test_a_model_that_images_cannot_feed(photo, original, words):
    with pytest.raises(InputError, match=words):
        graphfix.check(original, "vim3", inputs=photo, **RAW)


def test_the_advised_options_let_images_in(photo):
    original = model("y = Add(x, z)", x=(None, 3, "H", "W"), z=(1,))
    assert graphfix.run(original, "vim3", inputs=photo, input_shapes=[1, 3, 8, 8], input_values={"z": 2}, **RAW).ready


def test_images_are_not_held_in_memory(photo):
    graphfix.check(taking(1, 3, 64, 64), "vim3", inputs=photo, **RAW)  # for the imports
    tracemalloc.start()
    graphfix.check(taking(1, 3, 64, 64), "tpu", inputs=[photo] * 200, **RAW)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 200 * 3 * 64 * 64


def test_malformed_tags_do_not_spoil_a_sound_photo(tmp_path, pixels):
    # An orientation of 3, and a resolution that is text where it should be a fraction.
    tags = struct.pack("<H HHII HHI4s I", 2, 0x0112, 3, 1, 3, 0x011A, 2, 4, b"dpi\0", 0)
    exif = b"Exif\0\0II*\0\x08\0\0\0" + tags
    Image.fromarray(np.rot90(pixels, 2)).save(tmp_path / "a.jpg", exif=exif, dpi=(72, 72), quality=100, subsampling=0)
    np.testing.assert_allclose(frame(tmp_path / "a.jpg"), pixels, atol=3)
