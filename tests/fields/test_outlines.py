import json

import numpy as np
import psutil
import pytest
from pycocotools import mask as coco

from imgpack import ImageError
from imgpack.fields import Outlines
from imgpack.images import Frame

WIDTH, HEIGHT = 100, 80


def drawn(outline, width=WIDTH, height=HEIGHT):
    return Outlines("masks").part("masks", json.dumps([outline]).encode(), Frame(width, height), 10**9)[0]


def runs(counts):
    return {"size": [HEIGHT, WIDTH], "counts": counts}


def compressed(mask):
    return coco.encode(np.asfortranarray(mask, np.uint8))["counts"].decode()


@pytest.mark.parametrize("share", [0, 0.001, 0.05, 0.5, 0.999, 1])
def test_run_lengths_give_the_mask_that_pycocotools_encoded(share):
    mask = np.random.default_rng(0).random((HEIGHT, WIDTH)) < share
    assert (drawn(runs(compressed(mask))) == mask).all()


def resident_bytes():
    return psutil.Process().memory_info().rss


@pytest.mark.parametrize("outline", [{"size": [1000, 1000], "counts": [5, 999_995]}, [[0, 0, 999, 0, 999, 999]]])
def test_drawing_keeps_no_memory(outline):
    drawn(outline, 1000, 1000)
    before = resident_bytes()
    for _ in range(100):
        drawn(outline, 1000, 1000)
    assert resident_bytes() - before < 30e6  # a leak of each mask would be 100 MB


@pytest.mark.parametrize(
    "outline",
    [
        *map(
            runs, ("", "o", "ooooooooooooooo0", "é", "\0", "O", "0", [], [8001], [7999], [-1, 8001], [2**32 - 1, 8001])
        ),
        {"size": [0, 0], "counts": []},
        [[0, 0, 9, 0, float("nan"), 9]],
        [[0, 0, 9, 0, float("inf"), 9]],
        [[0, 0, 9, 0, 1e30, 9]],
        [[0, 0, 9, 0, 9]],
        [[0, 0, WIDTH, HEIGHT] * 30_000],
    ],
)
def test_malformed_outlines_are_refused(outline):
    with pytest.raises(ImageError):
        drawn(outline)


def test_a_far_polygon_covers_what_it_should():
    far = 10**6
    half = drawn([[-far, -far, far, far, -far, far]])
    assert (half != drawn([[-9, -9, 200, 200, -9, 200]])).mean() < 0.01 < half.mean()
    assert drawn([[-far, -far, far, -far, far, far, -far, far] * 101]).all()
    assert not drawn([[far, far, far, 500, 500, far] * 100]).any()
