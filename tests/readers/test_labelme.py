"""LabelMe's shapes, as objects."""

import base64

import numpy as np
import pytest

import imgpack
from imgpack import ImgpackWarning
from imgpack.dataset import view_of
from tests.support import encoded
from tests.support.annotated import BOXES, HEIGHT, IMAGE, NAMES, WIDTH, labelme, objects_of, shape, write

pytestmark = pytest.mark.filterwarnings("error::imgpack.ImgpackWarning")


def opened(root, shapes, **options):
    write(root, {"a.jpg": IMAGE, "a.json": labelme(shapes), "b.jpg": IMAGE, "b.json": labelme([])})
    return imgpack.open(root, annotations=root, **options)


def filled(*boxes):
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    for left, top, right, bottom in boxes:
        mask[top:bottom, left:right] = 1
    return mask


def test_rectangles_from_any_corner_are_boxes_with_their_flags(tmp_path):
    corners = [[50, 10], [90, 10], [90, 45], [50, 45]]
    shapes = [
        shape("dog", "rectangle", [[30, 5], [10, 25]], flags={"hidden": True}),
        shape("cat", "rectangle", corners),
    ]
    dataset = opened(tmp_path, shapes)
    assert objects_of(dataset) == (BOXES, NAMES) and objects_of(dataset, 1) == ([], [])
    assert dataset[0].fields["hidden"].tolist() == [1, 0] and "masks" not in dataset.fields
    assert not view_of(dataset).skipped


def test_polygons_circles_masks_and_groups_survive_packing(tmp_path):
    painted = base64.b64encode(encoded(filled([0, 0, 4, 3])[:3, :4], "PNG")).decode()
    shapes = [
        shape("dog", "polygon", [[10, 5], [30, 5], [30, 25], [10, 25]], group_id=0),
        shape("ball", "circle", [[60, 25], [66, 33]]),
        shape("dog", "rectangle", [[35, 5], [40, 10]], group_id=0),
        shape("cat", "mask", [[80, 40], [83, 42]], mask=painted, group_id=0),
        {"label": "dog", "points": [[1, 1], [5, 1], [5, 4], [1, 4]]},
    ]
    imgpack.pack(opened(tmp_path / "set", shapes), tmp_path / "pack")
    dataset = imgpack.open(tmp_path / "pack")
    boxes = [[10, 5, 40, 25], [50, 15, 70, 35], [80, 40, 84, 43], [1, 1, 5, 4]]
    assert objects_of(dataset) == (boxes, ["dog", "ball", "cat", "dog"])
    assert dataset[0].fields["group_id"].tolist() == [0, -1, 0, -1]
    dog, ball, cat, _ = dataset[0].fields["masks"]
    assert np.array_equal(dog, filled([10, 5, 30, 25], [35, 5, 40, 10])) and np.array_equal(cat, filled(boxes[2]))
    assert ball.sum() == pytest.approx(np.pi * 100, rel=0.03)


def test_shapes_with_no_area_are_named(tmp_path):
    others = [shape("nose", "point", [[4, 4]])] * 2 + [shape("lead", "linestrip", [[1, 1], [5, 9], [9, 1]])]
    with pytest.warns(ImgpackWarning, match="1 'linestrip' shape, 2 'point' shapes are left out"):
        assert objects_of(opened(tmp_path, labelme()["shapes"] + others)) == (BOXES, NAMES)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (shape("dog", "polygon", [[1, 1], [5, 5]]), "a polygon has only 2 points"),
        (shape(None, "rectangle", [[1, 1], [5, 5]]), "has no label"),
        (shape("dog", "mask", [[1, 1], [5, 5]], mask="AAAA"), "cannot be read as LabelMe's"),
        (shape("dog", "circle", [[1, 1], [float("nan"), 5]]), "not finite"),
        ({"label": "dog"}, "lacks 'points'"),
    ],
)
def test_a_bad_shape_rejects_its_image(bad, cause, tmp_path):
    with pytest.warns(ImgpackWarning, match=f"'a.jpg': .*{cause}"):
        assert len(opened(tmp_path, [bad])) == 1


def test_box_format_is_named_as_idle(tmp_path):
    with pytest.warns(ImgpackWarning, match="--box-format xyxy is not for these annotations"):
        opened(tmp_path, None, box_format="xyxy")
