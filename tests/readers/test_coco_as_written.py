"""COCO's JSON as other tools write it, and files whose own evidence speaks against COCO's rules."""

import numpy as np
import pytest
from pycocotools import mask as rle

import imgpack
from imgpack import ImgpackError, ImgpackWarning
from tests.support import encoded, picture
from tests.support.annotated import BOXES, HEIGHT, IMAGE, NAMES, WIDTH, YOLO, coco, objects_of, write

pytestmark = pytest.mark.filterwarnings("error::imgpack.ImgpackWarning")
SQUARE = [10, 5, 30, 5, 30, 25, 10, 25]
POINTS = np.reshape(SQUARE, (-1, 2)).tolist()


def opened(root, document, image=IMAGE, **options):
    write(root, {"images/a.jpg": image, "images/b.jpg": IMAGE, "c.json": document})
    return imgpack.open(root / "images", annotations=root / "c.json", **options)


@pytest.fixture
def document():
    return coco(["a.jpg", "b.jpg"])


def filled(left, top, right, bottom):
    mask = np.zeros((HEIGHT, WIDTH), np.uint8, order="F")
    mask[top:bottom, left:right] = 1
    return mask


def runs(*box):
    return {"size": [HEIGHT, WIDTH], "counts": rle.encode(filled(*box))["counts"].decode()}


@pytest.mark.parametrize("spelled", [str, float, "{:03}".format])
@pytest.mark.parametrize("section", ["images", "categories", "annotations"])
def test_an_id_is_the_same_however_it_is_written(document, section, spelled, tmp_path):
    for entry in document[section]:
        entry |= {name: spelled(entry[name]) for name in ("id", "image_id", "category_id") if name in entry}
    dataset = opened(tmp_path, document)
    assert objects_of(dataset, 1) == (BOXES, NAMES) and dataset[1].fields["id"].tolist() == [2, 3]


def test_categories_may_have_words_as_ids(document, tmp_path):
    for entry in document["categories"]:
        entry["id"] = f"/m/{entry['id']}"
    for entry in document["annotations"]:
        entry["category_id"] = f"/m/{entry['category_id']}"
    assert objects_of(opened(tmp_path, document)) == (BOXES, NAMES)


@pytest.mark.parametrize("has_box", [True, False])
@pytest.mark.parametrize(
    "outline",
    [SQUARE, POINTS, [POINTS], runs(*BOXES[0]), [runs(*BOXES[0])], [runs(10, 5, 20, 25), runs(20, 5, 30, 25)]],
)
def test_an_outline_in_any_spelling_gives_its_mask_and_box(outline, has_box, tmp_path):
    document = coco(["a.jpg", "b.jpg"], BOXES[:1])
    for entry in document["annotations"]:
        entry |= {"segmentation": outline} | ({} if has_box else {"bbox": []})
    fields = opened(tmp_path, document)[0].fields
    assert fields["boxes"].tolist() == BOXES[:1] and np.array_equal(fields["masks"], [filled(*BOXES[0])])


@pytest.mark.parametrize("outline", [[[0.1, 0.1, 0.3, 0.1, 0.3, 0.5]], [[60, 30, 90, 30, 90, 45]], runs(60, 0, 70, 9)])
def test_an_outline_that_misses_its_box_is_named(outline, tmp_path):
    document = coco(["a.jpg", "b.jpg"], BOXES[:1])
    document["annotations"][0]["segmentation"] = [SQUARE]
    document["annotations"][1]["segmentation"] = outline
    with pytest.warns(ImgpackWarning, match=r"\(b\.jpg\) have an object whose outline lies outside its box"):
        opened(tmp_path, document)


def test_nan_costs_only_what_it_stands_in(document, tmp_path):
    document["images"][0]["date_captured"] = float("nan")
    assert objects_of(opened(tmp_path, document)) == (BOXES, NAMES)
    document["annotations"][0]["bbox"][2] = float("nan")
    with pytest.warns(ImgpackWarning, match="'a.jpg': annotation 0 .* its bbox has a NaN"):
        assert len(opened(tmp_path, document)) == 1


def test_roboflows_parent_leaves_a_class_its_name_and_number(document, tmp_path):
    parent = {"id": 0, "name": "dog", "supercategory": "none"}
    document["categories"] = [parent] + [entry | {"supercategory": "dog"} for entry in document["categories"]]
    dataset = opened(tmp_path, document)
    assert objects_of(dataset) == (BOXES, NAMES) and dataset[0].fields["labels"].tolist() == [1, 2]
    document["categories"][2]["name"] = "dog"
    with pytest.warns(ImgpackWarning, match="several of its classes are called 'dog'"):
        assert len(opened(tmp_path, document).classes) == 3


@pytest.mark.parametrize(
    ("form", "box", "evidence"),
    [
        ("xyxy", [10, 5, 30, 25], {"area": 400}),
        ("xyxy", [10, 5, 30, 25], {"area": 390, "segmentation": [SQUARE]}),
        ("cxcywh", [20, 15, 20, 20], {"segmentation": [SQUARE]}),
    ],
)
def test_areas_and_outlines_show_the_form_of_the_boxes(form, box, evidence, tmp_path):
    document = coco(["a.jpg", "b.jpg"], BOXES[:1])
    for entry in document["annotations"]:
        entry |= {"bbox": box} | evidence
    with pytest.raises(ImgpackWarning, match=f"--box-format {form}"):
        opened(tmp_path, document)
    assert objects_of(opened(tmp_path, document, box_format=form)) == (BOXES[:1], NAMES[:1])


def test_corners_that_reach_outside_name_the_option(document, tmp_path):
    for entry, box in zip(document["annotations"], BOXES * 2, strict=True):
        entry |= {"bbox": box, "area": 1}
    with pytest.warns(ImgpackWarning, match="--box-format xyxy"):
        opened(tmp_path, document)


def turned(orientation):
    return encoded(picture(0, WIDTH, HEIGHT), orientation=orientation)


@pytest.mark.parametrize(("orientation", "when_turned"), [(6, [25, 10, 45, 30]), (3, [70, 25, 90, 45])])
def test_boxes_that_fit_before_and_after_an_exif_turn_are_a_doubt(orientation, when_turned, tmp_path):
    document = coco(["a.jpg", "b.jpg"], BOXES[:1])
    with pytest.warns(ImgpackWarning, match=r"\(a\.jpg\) have an EXIF rotation.*--drawn-on"):
        opened(tmp_path, document, turned(orientation))
    for drawn_on, box in {"upright": BOXES[0], "stored": when_turned}.items():
        dataset = opened(tmp_path, document, turned(orientation), drawn_on=drawn_on)
        assert (objects_of(dataset)[0], objects_of(dataset, 1)[0]) == ([box], BOXES[:1])


def test_boxes_that_fit_only_the_stored_picture(document, tmp_path):
    expected = [[25, 10, 45, 30], [5, 50, 40, 90]]
    assert objects_of(opened(tmp_path, document, turned(6)))[0] == expected
    del document["images"][0]["width"]
    with pytest.raises(ImgpackWarning, match=r"only before their EXIF rotation.*--drawn-on"):
        opened(tmp_path, document, turned(6))
    write(tmp_path, {"yolo/a.txt": YOLO})
    assert (
        objects_of(imgpack.open(tmp_path / "images", annotations=tmp_path / "yolo", drawn_on="stored"))[0] == expected
    )
    with pytest.raises(ImgpackError, match="--drawn-on describes annotations"):
        imgpack.open(tmp_path / "images", drawn_on="stored")
