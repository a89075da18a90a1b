import tracemalloc

import numpy as np
import pytest

from graphfix.quantize.measures import Yardstick, error_weights, output_losses

SAMPLES = 50


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def losses(expected, got):
    return output_losses([{"y": value} for value in expected], ({"y": value} for value in got))


def loss(expected, got):
    (only,) = losses(expected, got)
    return only


def noisy(rng, values, spread):
    return np.float32(values + rng.normal(0, spread, values.shape))


def on_one_grid(values):
    step = (values.max() - min(values.min(), 0)) / 255
    return np.round(values / step) * step


def softmax(logits, axis=-1):
    powers = np.exp(logits - logits.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def logits_for(rng, chosen, classes):
    return noisy(rng, 9 * np.eye(classes)[chosen], 1)


def head(rng, classes=3, side=320, objectness=False):
    """Rows of a box and its scores, with five objects among 400 places."""
    boxes = np.concatenate(
        [rng.uniform(0, side, (SAMPLES, 1, 400, 2)), side * rng.uniform(0.1, 0.4, (SAMPLES, 1, 400, 2))], -1
    )
    scores = rng.uniform(0, 0.002, (SAMPLES, 1, 400, classes))
    scores[:, :, :5, 0] = rng.uniform(0.4, 0.95, (SAMPLES, 1, 5))
    if objectness:
        scores[..., 1:] = rng.uniform(0, 0.9, scores[..., 1:].shape)
    return np.float32(np.concatenate([boxes, scores], -1))


@pytest.mark.parametrize("classes", [2, 10, 1000])
@pytest.mark.parametrize("finish", [np.asarray, softmax])
def test_a_classifier_is_judged_by_its_top_class(rng, classes, finish):
    chosen = rng.integers(classes, size=(SAMPLES, 1))
    logits = logits_for(rng, chosen, classes)
    sound = loss(finish(logits), finish(noisy(rng, logits, 0.3)))
    assert (sound.measure, sound.value, sound.ruined) == ("top class", 1, False)
    broken = logits.copy()
    broken[:12] = np.roll(broken[:12], 1, -1)
    ruined = loss(finish(logits), finish(broken))
    assert (ruined.figure, ruined.ruined) == ("76% same top class", True)


@pytest.mark.parametrize("mask", [-1e9, -np.inf])
def test_a_mask_does_not_hide_the_logits_beside_it(rng, mask):
    logits = logits_for(rng, 2 * rng.integers(50, size=(SAMPLES, 1)), 100)
    logits[..., 1::6] = mask
    assert loss(logits, np.maximum(logits, -1e4)).figure == "100% same top class"
    assert loss(logits, np.where(logits == mask, logits, 0)).ruined


def test_an_offset_does_not_hide_the_landmarks_on_it(rng):
    points = np.float32(rng.uniform(200, 300, (SAMPLES, 1, 136)))
    assert loss(points, np.full_like(points, 250)).ruined


def test_a_change_between_near_ties_is_counted_but_is_no_ruin(rng):
    logits = logits_for(rng, rng.integers(1, 1000, size=(SAMPLES, 1)), 1000)
    logits[:15, :, 0] = logits[:15].max(-1) - 0.05
    flipped = logits.copy()
    flipped[:15, :, 0] += 0.1
    found = loss(logits, flipped)
    assert (found.value, found.ruined) == (0.7, False)


@pytest.mark.parametrize("samples", [1, 2, 5])
def test_with_few_samples_the_noise_decides(rng, samples):
    logits = logits_for(rng, rng.integers(1000, size=(samples, 1)), 1000)
    lucky = noisy(rng, logits, 1.8) + 9 * (logits == logits.max(-1, keepdims=True))
    assert (loss(logits, lucky).value, loss(logits, lucky).ruined) == (1, True)
    assert not loss(logits, noisy(rng, logits, 0.3)).ruined


@pytest.mark.parametrize("finish", [np.asarray, softmax])
def test_random_weights_choose_no_class_to_lose(rng, finish):
    flat = np.float32(rng.normal(0, 0.1, (SAMPLES, 1, 1000)))
    found = loss(finish(flat), finish(noisy(rng, flat, 0.02)))
    assert found.measure != "top class" and not found.ruined
    assert loss(finish(flat), finish(noisy(rng, flat, 0.2))).ruined


@pytest.mark.parametrize("finish", [np.asarray, softmax])
def test_a_line_of_text_counts_whole(rng, finish):
    symbols = np.zeros((SAMPLES, 1, 24), int)
    symbols[..., ::3] = rng.integers(1, 90, (SAMPLES, 1, 8))
    logits = logits_for(rng, symbols, 100)
    shifted = loss(finish(logits), finish(np.roll(logits, 1, -2)))
    assert (shifted.measure, shifted.value) == ("sequences", 1)

    misread = logits.copy()
    misread[:20, :, 3, 99] = 20
    found = loss(finish(logits), finish(misread))
    assert (found.value, found.ruined) == (0.6, True)

    logits[:20, :, 3, 99] = logits[:20, :, 3].max(-1) - 0.5
    found = loss(finish(logits), finish(misread))
    assert (found.value, found.ruined) == (0.6, False)


def test_a_mask_is_judged_by_its_overlap():
    mask = np.zeros((4, 1, 1, 64, 64), np.float32)
    mask[..., 10:20, 10:30] = 1
    found = loss(mask, np.roll(mask, 5, -1))
    assert (found.measure, found.value, found.ruined) == ("overlap", 0.6, True)
    assert loss(mask > 0, np.roll(mask, 5, -1) > 0).value == 0.6
    assert not loss(mask, np.roll(mask, 1, -1)).ruined

    classes = np.concatenate([1 - mask, mask], 2)
    assert loss(classes, np.roll(classes, 5, -1)).figure == "60% overlap"


def test_a_picture_is_no_mask(rng):
    picture = np.float32(rng.uniform(0, 1, (4, 1, 3, 32, 32)))
    found = loss(picture, noisy(rng, picture, 12**-0.5 / 10))
    assert found.measure == "signal-to-noise" and found.value == pytest.approx(20, abs=0.2)


@pytest.mark.parametrize("shape", [(1, 384), (1, 16, 384)])
def test_an_embedding_is_judged_whole_by_its_cosine_whatever_its_outliers(rng, shape):
    vectors = np.float32(rng.normal(0, 1, (SAMPLES, *shape)))
    vectors[..., 7] += 9
    vectors[..., [100, -1]] /= 1000
    vectors[..., 37] = rng.uniform(0, 1, vectors.shape[:-1])
    turned = vectors.copy()
    turned[..., 192:] *= -1
    found = loss(vectors, turned)
    assert (found.part, found.measure, found.ruined) == ("", "cosine", True)
    assert loss(vectors, 2 * vectors).value == pytest.approx(1)


@pytest.mark.parametrize("transposed", [False, True])
def test_boxes_do_not_hide_that_the_scores_are_gone(rng, transposed):
    values = head(rng).swapaxes(-1, -2) if transposed else head(rng)
    boxes, scores = losses(values, on_one_grid(values))
    assert (boxes.part, scores.part) == (("[:, 0:4]", "[:, 4:7]") if transposed else ("[:, :, 0:4]", "[:, :, 4:7]"))
    assert boxes.measure == "overlap" and boxes.value > 0.95 and not boxes.ruined
    assert (scores.figure, scores.ruined) == ("0% same detections", True)


@pytest.mark.parametrize("side", [1, 320])
@pytest.mark.parametrize("objectness", [False, True])
def test_the_background_does_not_count(rng, side, objectness):
    values = head(rng, side=side, objectness=objectness)
    got = values.copy()
    got[:, :, 5:, :4] = 0
    got[:, :, 5:, 5:] = 0
    got[:, :, 5:, 4] += 0.1
    found = losses(values, got)
    assert len(found) == 2 + objectness and not any(part.ruined for part in found)
    got[:, :, 5:15, 4] = 0.9
    assert losses(values, got)[1].figure == "33% same detections"


def test_a_class_for_no_object_is_background(rng):
    objects = head(rng)[..., 4:]
    scores = np.concatenate([1 - objects.sum(-1, keepdims=True), objects], -1)
    got = scores.copy()
    got[:, :, 0] = [1, 0, 0, 0]
    assert (loss(scores, got).figure, loss(scores, got).ruined) == ("80% same detections", False)


def test_boxes_on_their_own_are_no_logits(rng):
    for boxes in (head(rng)[..., :4] - 20, head(rng, side=30)[..., :4] - 2):
        assert loss(boxes, boxes).measure == "signal-to-noise"


def test_keypoints_and_their_confidences_are_parts_of_their_own(rng):
    points = rng.uniform(0, 1, (SAMPLES, 1, 400, 5, 3)) * [320, 320, 1]
    values = np.concatenate([head(rng, classes=1), points.reshape(SAMPLES, 1, 400, 15)], -1)
    found = {part.part: part.ruined for part in losses(values, on_one_grid(values))}
    assert found == {"[:, :, (0:4, 5:7, 8:10, …)]": False, "[:, :, 4]": True, "[:, :, (7, 10, 13, …)]": True}


def test_a_class_that_is_always_sure_may_move_a_little(rng):
    values = head(rng, classes=2, objectness=True)
    values[:, :, :5, 5] = rng.uniform(0.79, 0.81, (SAMPLES, 1, 5))
    got = values.copy()
    got[..., 5] += 0.05
    assert [part.ruined for part in losses(values, got)] == [False] * 3


@pytest.mark.parametrize("corners", [False, True])
def test_boxes_that_move_are_lost(rng, corners):
    values = head(rng)
    got = values.copy()
    got[..., 0] += values[..., 2] / 2
    if corners:
        for rows in (values, got):
            rows[..., :4] = np.concatenate([rows[..., :2], rows[..., :2] + rows[..., 2:4]], -1)
    boxes, _ = losses(values, got)
    assert (boxes.figure, boxes.ruined) == ("33% overlap", True)


def test_the_weights_make_each_part_count_alike(rng):
    values = head(rng).swapaxes(-1, -2)
    weighted = values * error_weights(values)
    assert error_weights(values).shape == (7, 1)
    assert [weighted[:, :, :4].std(), weighted[:, :, 4:].std()] == pytest.approx([1, 1], abs=1e-3)
    assert error_weights(np.float32([[0, 8], [8, 0]] * 2)) == 0.25


ODD = {
    "scalar": np.float32([3, 4]),
    "constant": np.full((2, 1, 4), 7, np.float32),
    "zero": np.zeros((2, 1, 4), np.float32),
    "half": np.float16([[60000, -60000, 1]]),
    "huge": np.float32([[3e38, -3e38, 1]]),
    "masked": np.float32([[[5, 0, -np.inf]], [[0, 5, -np.inf]]]),
    "whole": np.int64([[1, 2], [3, 4]]),
    "ragged": [np.zeros((0, 4), np.float32), np.float32([[1, 2, 3, 4]]), np.float32([[5, 6, 7, 8]] * 2)],
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ODD)
def test_odd_outputs_are_sound_when_equal_and_ruined_when_not(name):
    values = [np.asarray(value) for value in ODD[name]]
    assert not loss(values, values).ruined
    assert loss(values, [1 - value[..., ::-1] if value.ndim else -value for value in values]).ruined
    assert np.isfinite(error_weights(values)).all()


def test_values_that_are_not_finite_or_of_another_size_are_lost(rng):
    values = np.float32(rng.normal(0, 1, (3, 1, 8, 4, 4)))
    assert loss(values, np.full_like(values, np.nan)).ruined
    assert loss(values, values[:, :, :4]).ruined
    assert not loss(values, values.reshape(3, -1)).ruined


def test_one_sample_is_held_at_a_time(rng):
    value = np.float32(rng.normal(0, 1, (1, 4, 256, 256)))
    yardstick = Yardstick([{"y": value}])
    tracemalloc.start()
    try:
        expected, got = ({"y": value.copy()} for _ in range(SAMPLES)), ({"y": value + 0.1} for _ in range(SAMPLES))
        (found,) = yardstick.losses(expected, got)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 12 * value.nbytes and found.snr_db == pytest.approx(20, abs=0.1)
