"""How much of a model's accuracy is left, where 1 is all. It shares no code with graphfix's own estimate.

Each measure takes the float model's first output and the 8-bit one's, stacked over the samples, and the test set.
"""

from itertools import groupby

import numpy as np

REPORTED, FOUND, SAME_BOX, DUPLICATE = 0.4, 0.25, 0.5, 0.45
STRIDES = (8, 16, 32)


def top1(expected, got, test):
    """The share that is right, over the float model's. Without labels, the float model's classes count as right."""
    wanted, found = expected.argmax(-1).ravel(), got.argmax(-1).ravel()
    labels = test.get("labels", wanted)
    return np.mean(found == labels) / np.mean(wanted == labels)


def mask(expected, got, _):
    """The overlap of the pixels that each calls text, at PP-OCR's threshold."""
    wanted, found = expected > 0.3, got > 0.3
    return np.sum(wanted & found) / np.sum(wanted | found)


def text(expected, got, _):
    """The share of lines that are read alike. PP-OCR's first class is the blank and its last the space."""

    def read(scores):
        return [symbol for symbol, _ in groupby(scores.argmax(-1).ravel()) if 0 < symbol < scores.shape[-1] - 1]

    return np.mean([read(wanted) == read(found) for wanted, found in zip(expected, got, strict=True)])


def cosine(expected, got, test):
    """The mean cosine of the embeddings. Tokens are first averaged over the attention mask, if there is one."""
    if "attention_mask" in test:
        counted = test["attention_mask"].reshape(*expected.shape[:-1], 1)
        expected, got = (np.sum(tokens * counted, -2) for tokens in (expected, got))
    lengths = np.linalg.norm(expected, axis=-1) * np.linalg.norm(got, axis=-1)
    return np.mean(np.sum(expected * got, -1) / np.maximum(lengths, 1e-30))


def boxes(expected, got, _):
    """The share of the float model's boxes that are found: in the same class, and overlapping by half.

    A box that the float model does not report at all counts as a miss too, or reporting everything would score 1.
    """
    hits = total = 0
    for wanted, found in zip(expected, got, strict=True):
        sure = detections(wanted, REPORTED)
        hits += count_matched(sure, detections(found, FOUND))
        claimed = detections(found, REPORTED)
        total += len(sure) + len(claimed) - count_matched(claimed, detections(wanted, FOUND))
    return hits / total


def detections(head, least_score):
    """Each box's corners and class, after non-maximum suppression."""
    centres, sizes, scores = decoded(np.squeeze(head))
    best, kept = scores.max(1), []
    for index in np.argsort(-best)[: min(300, np.sum(best >= least_score))]:
        corners = np.stack([centres[index] - sizes[index] / 2, centres[index] + sizes[index] / 2])
        box = corners, scores[index].argmax()
        if not any(overlap(box, other) > DUPLICATE for other in kept):
            kept.append(box)
    return kept


def decoded(head):
    """YOLOv8 has a column for each box. YOLOv5 has a row, with an objectness. YOLOX too, and leaves it undecoded."""
    if head.shape[0] < head.shape[1]:
        return head[:2].T, head[2:4].T, head[4:].T
    centres, sizes, scores = head[:, :2], head[:, 2:4], head[:, 4:5] * head[:, 5:]
    if np.median(centres) > min(STRIDES):
        return centres, sizes, scores
    side = round((len(head) / sum(stride**-2 for stride in STRIDES)) ** 0.5)
    cells = np.array([(x, y, stride) for stride in STRIDES for y, x in np.ndindex(side // stride, side // stride)])
    return (centres + cells[:, :2]) * cells[:, 2:], np.exp(sizes) * cells[:, 2:], scores


def count_matched(wanted, found):
    return sum(any(overlap(box, other) >= SAME_BOX for other in found) for box in wanted)


def overlap(box, other):
    """Intersection over union, or 0 for boxes of different classes."""
    (first, first_class), (second, second_class) = box, other
    shared = np.prod(np.maximum(np.minimum(first[1], second[1]) - np.maximum(first[0], second[0]), 0))
    if first_class != second_class or not shared:
        return 0
    return shared / (np.prod(first[1] - first[0]) + np.prod(second[1] - second[0]) - shared)


MEASURES = {measure.__name__: measure for measure in (top1, mask, text, cosine, boxes)}
