import numpy as np
import pytest
from PIL import Image

import graphfix
from graphfix import InputError
from graphfix.testing import model

GREY = model("y = Abs(x)", x=(1, 1, 2, 2))


def run(inputs, **options):
    return graphfix.run(GREY, "vim3", inputs=inputs, **options)


def levels(result):
    return [sample["x"].max() for sample in result.reference.samples]


def test_a_folder_is_read_at_any_depth_and_the_rest_is_counted(tmp_path):
    for folder in ("cats", "dogs/young", ".ipynb_checkpoints"):
        (tmp_path / folder).mkdir(parents=True)
    for level, name in enumerate(["a.PNG", "cats/b.png", "dogs/young/c.png", ".ipynb_checkpoints/a.png"]):
        Image.new("L", (2, 2), level).save(tmp_path / name)
    np.save(tmp_path / "e.npy", np.full((2, 2, 2), 4.0))
    np.savez(tmp_path / "f.npz", x=np.full((1, 1, 2, 2), 5.0))
    for name in ("._a.PNG", ".DS_Store", "cats/b.txt"):
        (tmp_path / name).write_text("other")
    (tmp_path / "dogs/all").symlink_to(tmp_path)

    result = run(tmp_path, mean=0, std=1)
    assert levels(result) == [0, 1, 2, 4, 4, 5]
    note = f"Read 5 files in {tmp_path}, and skipped 4: 3 hidden, 1 .txt."
    assert note in result.notes
    assert note in graphfix.check(GREY, "vim3", inputs=tmp_path, mean=0, std=1).notes
    assert note in graphfix.compare(GREY, GREY, inputs=tmp_path, mean=0, std=1).notes


def test_patterns_arrays_and_odd_names(tmp_path):
    for level in (1, 2):
        np.save(tmp_path / f"{level}.npy", np.full((2, 2), level))
    with (tmp_path / "[3].bin").open("wb") as stream:
        np.savez(stream, np.full((2, 2), 3))
    assert levels(run([tmp_path / "*.npy", tmp_path / "[3].bin", np.full((2, 2, 2), 4)])) == [1, 2, 3, 4, 4]


def test_each_step_of_a_stepper_gets_all_inputs(tmp_path):
    np.save(tmp_path / "a.npy", np.full((2, 2), 7))
    assert levels(graphfix.Stepper(GREY, "vim3", inputs=tmp_path.glob("*.npy")).step("fold")) == [7]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("", "holds no samples, only other files: 1 .heic"),
        ("a.heic", "a.heic is not a sample"),
        ("*.jpg", r"\*.jpg: No such file"),
    ],
)
def test_what_holds_no_sample_is_refused(tmp_path, name, words):
    (tmp_path / "a.heic").write_text("photo")
    with pytest.raises(InputError, match=words):
        run(tmp_path / name)


def test_an_empty_path_is_not_the_current_folder():
    with pytest.raises(InputError, match="empty path"):
        run("")


def test_a_bad_npy_is_named(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((9, 2, 2)))
    with pytest.raises(InputError, match=r"a\.npy feeds one input, and the model has 2"):
        graphfix.check(model("y = Add(x, z)", x=(2, 2), z=(1,)), "vim3", inputs=tmp_path)
    (tmp_path / "a.npy").write_bytes((tmp_path / "a.npy").read_bytes()[:-1])
    with pytest.raises(InputError, match=r"a\.npy is damaged"):
        run(tmp_path)


def test_a_file_in_the_folder_is_never_overwritten(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((2, 2)))
    with pytest.raises(InputError, match="never overwrites"):
        run(tmp_path, output=tmp_path / "a.npy")
