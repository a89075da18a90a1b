"""The measures behind the 8-bit figures."""

import numpy as np
import pytest

from benchmarks import kept


def head(*boxes):
    """One picture's YOLOv8 head, with two classes."""
    columns = np.zeros((1, 1, 6, 20), np.float32)
    columns[0, 0, :, : len(boxes)] = np.transpose(boxes)
    return columns


CAT, DOG = (50, 50, 20, 20, 0.9, 0), (150, 50, 40, 40, 0, 0.8)


@pytest.mark.parametrize(
    ("found", "share"),
    [
        ([(52, 51, 20, 20, 0.3, 0), DOG], 1),
        ([CAT, (51, 50, 20, 20, 0.8, 0), DOG], 1),
        ([CAT], 1 / 2),
        ([CAT, (150, 50, 40, 40, 0.3, 0)], 1 / 2),
        ([CAT, (175, 50, 40, 40, 0, 0.3)], 1 / 2),
        ([CAT, DOG, (250, 250, 9, 9, 0.5, 0)], 2 / 3),
    ],
)
def test_the_share_of_boxes_found(found, share):
    assert kept.boxes(head(CAT, DOG), head(*found), {}) == share


def test_padding_does_not_count_in_a_sentences_cosine():
    expected, got = np.float32([[[[1, 0], [9, 9]]]]), np.float32([[[[1, 1], [-9, 0]]]])
    assert kept.cosine(expected, got, {"attention_mask": np.array([[1, 0]])}) == pytest.approx(0.5**0.5)


def test_top1_is_a_share_of_the_float_models():
    expected, got = np.eye(4)[[0, 1, 3, 3]], np.eye(4)[[0, 2, 3, 0]]
    assert kept.top1(expected, got, {"labels": np.array([0, 1, 2, 3])}) == pytest.approx(1 / 3)
    assert kept.top1(expected, got, {}) == 1 / 2
