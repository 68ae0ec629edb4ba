"""Our own drawing of outlines, against pycocotools'."""

import json
import platform

import numpy as np
import pytest
from pycocotools import mask as coco

from imgpack.fields import Outlines
from imgpack.fields.drawing import draw_objects
from imgpack.fields.nearest import paint
from imgpack.fields.outline_table import parse_outlines
from imgpack.images import Frame
from imgpack.kernels.ragged import Ragged
from tests.support.outlines import random_polygons, random_route

# Elsewhere, pycocotools' compiler may fuse a product with a sum, and so round a tie the other way.
MOST_DIFFERENT = 0 if platform.machine() == "x86_64" else 1e-3


def by_pycocotools(outline, width, height):
    runs = coco.frPyObjects(outline, height, width)
    return coco.decode(coco.merge(runs) if isinstance(outline, list) else runs)


def assert_drawn_alike(outlines, width, height):
    masks = Outlines("masks").part("masks", json.dumps(outlines).encode(), Frame(width, height), 10**9)
    expected = np.stack([by_pycocotools(outline, width, height) for outline in outlines])
    assert (masks != expected).mean() <= MOST_DIFFERENT


@pytest.mark.slow
@pytest.mark.parametrize("size", [(1, 1), (1, 30), (30, 1), (7, 9), (64, 48), (40, 500)])
def test_any_polygon_has_pycocotools_pixels(size):
    rng = np.random.default_rng(size)
    assert_drawn_alike([random_polygons(rng, *size) for _ in range(1500)], *size)


@pytest.mark.slow
def test_real_outlines_have_pycocotools_pixels(data):
    for path in (data / "coco/annotations").glob("instances_*.json"):
        found = json.loads(path.read_text())
        for image in found["images"]:
            if outlines := [each["segmentation"] for each in found["annotations"] if each["image_id"] == image["id"]]:
                assert_drawn_alike(outlines, image["width"], image["height"])


def test_drawing_at_a_routes_end_is_drawing_and_then_moving():
    rng = np.random.default_rng(0)
    covered = []
    for _ in range(300):
        width, height = rng.integers(10, 90, 2).tolist()
        speckles = coco.encode(np.asfortranarray(rng.random((height, width)) < rng.choice([0.1, 0.99]), np.uint8))
        outlines = [random_polygons(rng, width, height), [], speckles | {"counts": speckles["counts"].decode()}]
        content = json.dumps(outlines).encode()
        route = random_route(rng, (width, height), (100, 70))
        expected = np.zeros((3, 70, 100), np.uint8)
        for mask, plane in zip(Outlines("masks").part("", content, Frame(width, height), 0), expected, strict=True):
            paint(mask, route, 0, plane)
        table, _ = parse_outlines(Ragged.of([content]), route.start_sizes)
        drawn = np.full((4, 70, 100), 99, np.uint8)
        lacking = draw_objects(table, np.arange(1), route, np.zeros(4, np.int64), np.arange(4), drawn)
        assert np.array_equal(drawn[:3], expected) and lacking.tolist() == [0]
        covered.append((expected[0] == 1).mean())
    assert np.mean(covered) > 0.05
