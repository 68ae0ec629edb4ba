"""RefitBoxes and FilterBoxes on shapes that are not rectangles."""

import json

import numpy as np
import pytest

import imgpack
from imgpack import augment as A
from tests.support import encoded, write_files

# On pictures of 100 x 100, of which CenterCrop(40) shows 30 to 70.
ARCH = [10, 10, 90, 10, 90, 60, 65, 60, 65, 50, 80, 50, 80, 20, 20, 20, 20, 50, 35, 50, 35, 60, 10, 60]
HOOK = [10, 10, 90, 10, 90, 90, 80, 90, 80, 20, 20, 20, 20, 90, 10, 90]
CORNER = [0, 0, 80, 0, 0, 80]
EVERYTHING = [5, 5, 95, 5, 95, 95, 5, 95]
POLE = [25, 28, 28, 25, 75, 72, 72, 75]
PLANK = [2, 45, 98, 45, 98, 55, 2, 55]


def boxes_of(folder, polygon, steps):
    corners = np.reshape(polygon, (-1, 2))
    box = [*corners.min(axis=0).tolist(), *np.ptp(corners, axis=0).tolist()]
    coco = {
        "images": [{"id": 1, "file_name": "a.png", "width": 100, "height": 100}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": box, "segmentation": [polygon]}],
        "categories": [{"id": 1, "name": "shape"}],
    }
    picture = encoded(np.zeros((100, 100, 3), np.uint8), "PNG")
    write_files(folder, {"images/a.png": picture, "coco.json": json.dumps(coco).encode()})
    dataset = imgpack.open(folder / "images", annotations=folder / "coco.json")
    (batch,) = imgpack.Loader(dataset, 1, A.Recipe(steps), output="numpy")
    return batch.fields["boxes"][0].tolist()


@pytest.mark.parametrize(
    ("polygon", "boxes"),
    [(ARCH, [[0, 20, 40, 30]]), (HOOK, []), (CORNER, [[0, 0, 20, 20]]), (EVERYTHING, [[0, 0, 40, 40]])],
)
def test_a_refitted_box_reaches_only_the_corners_that_its_object_covers(tmp_path, polygon, boxes):
    assert boxes_of(tmp_path, polygon, [A.CenterCrop(40), A.RefitBoxes()]) == boxes


def test_a_box_that_a_rotation_makes_tighter_is_still_wholly_visible(tmp_path):
    steps = [A.RandomRotation((45, 45)), A.RefitBoxes(), A.FilterBoxes(min_visibility=1)]
    assert len(boxes_of(tmp_path, POLE, steps)) == 1


@pytest.mark.parametrize("refitting", [[], [A.RefitBoxes()]], ids=["loose", "refitted"])
@pytest.mark.parametrize(("least", "count"), [(0.2, 1), (0.35, 0)])
def test_a_box_that_a_rotation_makes_larger_is_no_more_visible_for_it(tmp_path, refitting, least, count):
    steps = [A.RandomRotation((45, 45)), A.CenterCrop(40), *refitting, A.FilterBoxes(min_visibility=least)]
    assert len(boxes_of(tmp_path, PLANK, steps)) == count
