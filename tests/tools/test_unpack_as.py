"""`unpack --as`: imgpack and each layout's own tools read the result."""

import importlib.util
import io
import json
import os
import shlex
import subprocess
import sys
import warnings

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import imgpack
from imgpack import DamagedError, ImgpackError, ImgpackWarning
from imgpack.dataset import FieldStore, View
from imgpack.errors import held_warnings
from imgpack.fields import Objects, boxes_as
from imgpack.fields.outline_checks import checked_outlines
from imgpack.fields.outlines import as_run_lengths
from imgpack.options import OpenOptions
from imgpack.readers.api import open_splits
from imgpack.tools.exports.polygons import joined, parts_of
from tests.support import ROOT, annotated, cli, encoded, files_of, lacking, picture, shapes
from tests.support.annotated import BOXES, NAMES, objects_of, write
from tests.support.servers import loopback_only
from tests.tools.test_unpack import Keyed

pytestmark = pytest.mark.filterwarnings("error::imgpack.errors.ImgpackWarning")
every_layout = pytest.mark.parametrize("layout", ["yolo", "coco", "voc"])
VOC = "VOCdevkit/VOC2007"
SPLITS = ("train", "val", "test")


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    """Shapes with outlines and keypoints, in three splits."""
    root = tmp_path_factory.mktemp("to-unpack")
    imgpack.pack(
        root / "images", root / "pack", annotations=shapes.write(root, 8)["annotations"], split=(0.5, 0.25, 0.25)
    )
    return root / "pack"


def unpacked(*arguments, **options):
    """The result, whose notes must each have been a warning."""
    with held_warnings() as warned:
        result = imgpack.unpack(*arguments, **options)
    assert all(any(note in str(warning) for warning in warned) for note in result.notes)
    return result


def read_back(result):
    """By split."""
    if "labels" in result.options:
        lists = os.path.dirname(result.options["labels"])
        options = {name: result.options | {"labels": f"{lists}/{name}.txt"} for name in SPLITS}
        options = {name: each for name, each in options.items() if os.path.exists(each["labels"])}
        return {name: imgpack.open(result.source, **each) for name, each in options.items()}
    views = open_splits(result.source, OpenOptions(**result.options))
    assert not any(view.rejected for view in views.values())
    return {name or "train": imgpack.Dataset(view) for name, view in views.items()}


def assert_same(dataset, expected, parts):
    assert dataset.classes == expected.classes and len(dataset) == len(expected)
    for sample, wanted in zip(dataset, expected, strict=True):
        assert (sample.key, sample.data) == (wanted.key, wanted.data)
        for part in parts:
            np.testing.assert_allclose(sample.fields[part], wanted.fields[part], atol=0.001)


def with_objects(root, document, images):
    write(root, {"coco.json": document} | {f"images/{name}": data for name, data in images.items()})
    with held_warnings():
        return imgpack.open(root / "images", annotations=root / "coco.json")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layout", "dropped", "parts", "left_out"),
    [
        ("coco", None, ["masks", "keypoints", "id", "area", "category_id", "iscrowd"], None),
        ("yolo", None, ["keypoints"], "category_id, id, area, masks, the keypoints' names, the skeleton"),
        ("yolo", "keypoints", ["masks"], "category_id, id, area, the column 'image_id'"),
        ("yolo", "keypoints,masks,category_id", [], "id, area, the categories' ids"),
        ("voc", None, [], "category_id, id, area, keypoints, masks"),
    ],
)
def test_imgpack_reads_the_same_objects_back(layout, dropped, parts, left_out, pack, tmp_path):
    result = unpacked(pack, tmp_path / "out", layout, drop_fields=dropped)
    assert (result.count, result.renamed) == (8, [])
    assert result.notes[0].startswith(f"Left out: {left_out}") if left_out else result.notes == []
    splits = read_back(result)
    assert tuple(splits) == SPLITS
    for split, dataset in splits.items():
        assert_same(dataset, imgpack.open(pack / split), ["boxes", "labels", *parts])


@every_layout
def test_the_printed_command_works_and_a_split_keeps_its_name(layout, pack, tmp_path):
    said = cli("unpack", pack / "val", tmp_path / "out dir", "--as", layout)
    command = shlex.split(said.partition("with their fields: imgpack ")[2].splitlines()[0])
    assert "arning" not in cli(*command)
    names = " ".join(files_of(tmp_path / "out dir"))
    assert "val" in names and "train" not in names
    assert ("no train split" in said) == (layout == "yolo")


@every_layout
def test_corrections_in_the_layout_go_back_into_the_pack(layout, tmp_path):
    source = with_objects(tmp_path, annotated.coco(["a.jpg", "b.jpg"]), annotated.each("{}.jpg", annotated.IMAGE, "ab"))
    imgpack.pack(source, tmp_path / "pack")
    result = unpacked(tmp_path / "pack", tmp_path / "out", layout)
    file, old, new = {
        "yolo": ("labels/train/a.txt", "0 0.2 ", "1 0.2 "),
        "coco": ("annotations/instances_train.json", '"category_id": 1', '"category_id": 2'),
        "voc": (f"{VOC}/Annotations/a.xml", "dog", "cat"),
    }[layout]
    write(tmp_path / "out", {file: (tmp_path / "out" / file).read_text().replace(old, new, 1)})
    imgpack.edit(tmp_path / "pack", annotations=result.options.get("annotations", result.source))
    dataset = imgpack.open(tmp_path / "pack")
    assert sorted(objects_of(dataset, at) for at in range(2)) == [(BOXES, ["cat", "cat"]), (BOXES, NAMES)]


def test_pycocotools_and_torchvision_read_coco(pack, tmp_path):
    from torchvision.datasets import CocoDetection

    unpacked(pack, tmp_path / "out", "coco", drop_fields="area")
    read = CocoDetection(tmp_path / "out/images/train", tmp_path / "out/annotations/instances_train.json")
    for (image, objects), sample in zip(read, imgpack.open(pack / "train"), strict=True):
        assert np.array_equal(image, sample.decode())
        assert [each["category_id"] for each in objects] == sample.fields["category_id"].tolist()
        assert [each["area"] for each in objects] == sample.fields["area"].tolist()
        assert all(map(np.array_equal, map(read.coco.annToMask, objects), sample.fields["masks"]))
    for kind, part in {"bbox": "bbox", "segm": "segmentation", "keypoints": "keypoints"}.items():
        truth = COCO(tmp_path / "out/annotations/instances_train.json")
        objects = [each | {"segmentation": truth.annToRLE(each), "score": 1} for each in truth.anns.values()]
        results = [{name: each[name] for name in ("image_id", "category_id", "score", part)} for each in objects]
        scoring = COCOeval(truth, truth.loadRes(results), kind)
        scoring.params.kpt_oks_sigmas = np.ones(3)
        scoring.evaluate(), scoring.accumulate(), scoring.summarize()
        assert scoring.stats[0] == pytest.approx(1)


def test_torchvision_reads_voc(pack, tmp_path):
    from torchvision.datasets import VOCDetection

    unpacked(pack, tmp_path / "out", "voc")
    assert len(VOCDetection(tmp_path / "out", "2007", "trainval")) == 6
    for split in SPLITS:
        read = VOCDetection(tmp_path / "out", "2007", split)
        for (image, target), sample in zip(read, imgpack.open(pack / split), strict=True):
            objects = target["annotation"]["object"]
            assert np.array_equal(image, sample.decode())
            assert [shapes.CLASSES.index(each["name"]) for each in objects] == sample.fields["labels"].tolist()
            boxes = [list(map(int, each["bndbox"].values())) for each in objects]
            assert boxes == (sample.fields["boxes"] + np.array([1, 1, 0, 0])).tolist()


READ_BY_ULTRALYTICS = """
import json, sys
from ultralytics.data.dataset import YOLODataset
from ultralytics.data.utils import check_det_dataset

found = []
for path, task in zip(sys.argv[1::2], sys.argv[2::2]):
    data = check_det_dataset(path, autodownload=False)
    dataset = YOLODataset(data["train"], data=data, task=task, augment=False, imgsz=64)
    labels = [{name: label[name] for name in ("cls", "bboxes", "keypoints", "shape")} for label in dataset.labels]
    for at, label in enumerate(labels):
        label |= {"decoded": dataset.load_image(at)[1], "outlines": len(dataset.labels[at]["segments"])}
    found.append([list(data["names"].values()), data.get("flip_idx"), labels])
print(json.dumps(found, default=lambda array: array.tolist()))
"""


@pytest.mark.slow
def test_ultralytics_reads_yolo(pack, tmp_path, monkeypatch):
    """In a process of its own, since it patches Pillow."""
    if not importlib.util.find_spec("ultralytics"):
        lacking("ultralytics")
    monkeypatch.syspath_prepend(ROOT / "scripts/benchmarks")
    from yolo_shapes import offline_environment

    tasks = {"detect": "keypoints,masks", "segment": "keypoints", "pose": None}
    results = [(unpacked(pack, tmp_path / task, "yolo", drop_fields=names), task) for task, names in tasks.items()]
    results.append((unpacked(oddly_named(), tmp_path / "odd", "yolo"), "detect"))
    results.append((unpacked(turned_and_rare(tmp_path / "turned"), tmp_path / "rare", "yolo"), "detect"))
    arguments = [each for result, task in results for each in (result.source, task)]
    command = loopback_only([sys.executable, "-c", READ_BY_ULTRALYTICS, *arguments])
    printed = subprocess.check_output(command, env=os.environ | offline_environment(tmp_path), text=True, timeout=300)
    *of_tasks, (_, _, odd), (_, _, rare) = json.loads(printed.splitlines()[-1])

    for task, (names, mirrored, labels) in zip(tasks, of_tasks, strict=True):
        assert (names, mirrored) == (shapes.CLASSES, [0, 2, 1] if task == "pose" else None)
        for label, sample in zip(labels, imgpack.open(pack / "train"), strict=True):
            fields, size = sample.fields, label["shape"][::-1]
            assert np.ravel(label["cls"]).tolist() == fields["labels"].tolist()
            boxes = np.reshape(label["bboxes"], (-1, 4)) * (size * 2)
            np.testing.assert_allclose(boxes, boxes_as("CXCYWH", fields["boxes"]), atol=0.001)
            assert label["outlines"] == (len(boxes) if task == "segment" else 0)
            if task == "pose":
                points = np.reshape(label["keypoints"], (-1, 3, 3)) * [*size, 1]
                np.testing.assert_allclose(points, fields["keypoints"], atol=0.001)
    assert sorted(label["cls"] for label in odd) == [[[at]] for at in range(len(ODD_KEYS))]
    assert [(label["shape"], label["decoded"]) for label in rare] == [([50, 100], [50, 100])] * len(RARE)


ODD_KEYS = ["../up.jpg", "/absolute.jpg", "", "nul\0.jpg", "x" * 300, "\x1b[2J/", "twice.jpg", "twice.jpg", "twice.png"]
ODD_KEYS += ["twice-1.jpg", "twice.jpg/under.jpg", "twice.txt/under.jpg", ".hidden.jpg", "a/images/b.jpg", "a b.JPG"]
ODD_KEYS += ["classes.jpg", "\udcff.jpg", "no extension", "v1.2", "deep/er/\N{SNOWMAN}.jpeg", "deep/twice.jpg", "#.jpg"]
ODD_KEYS += ["train/a.jpg", "val/a.jpg", "twice.jpg.jpg"]


def oddly_named():
    """Each image has an object of a class of its own."""
    source = Keyed(ODD_KEYS)
    objects = Objects("objects", [f"class {at:02d}" for at in range(len(ODD_KEYS))])
    column = objects.to_arrow([{"boxes": [[1, 2, 9, 8]], "labels": [at]} for at in range(len(ODD_KEYS))])
    return imgpack.Dataset(View(source, new_fields=FieldStore([objects], {"objects": column})))


@every_layout
def test_odd_and_colliding_keys_keep_their_own_objects(layout, tmp_path):
    dataset = oddly_named()
    result = unpacked(dataset, tmp_path / "out", layout)
    assert os.listdir(tmp_path) == ["out"]
    found = {sample.fields["labels"].item(): sample for sample in read_back(result)["train"]}
    assert [found[at].data for at in range(len(ODD_KEYS))] == [sample.data for sample in dataset]
    assert [found[ODD_KEYS.index(key)].key for key in ("twice.jpg", "twice-1.jpg")] == ["twice.jpg", "twice-1.jpg"]
    listed = json.loads((tmp_path / "out/renamed.json").read_text())
    assert sorted(listed.values()) == sorted(ODD_KEYS[at] for at, x in found.items() if x.key != ODD_KEYS[at])
    assert all((tmp_path / "out" / name).is_file() for name in listed)


@every_layout
def test_splits_may_have_the_same_keys(layout, tmp_path):
    for at, split in enumerate(("train", "val")):
        source = with_objects(tmp_path / split, annotated.coco(["a.jpg"], BOXES[: at + 1]), {"a.jpg": annotated.IMAGE})
        imgpack.pack(source, tmp_path / "pack" / split)
    result = unpacked(tmp_path / "pack", tmp_path / "out", layout)
    assert [objects_of(dataset)[0] for dataset in read_back(result).values()] == [BOXES[:1], BOXES]
    assert result.renamed == ([("val/a.jpg", f"{VOC}/JPEGImages/a-1.jpg")] if layout == "voc" else [])


UPRIGHT = np.kron(picture(0, 4, 2), np.ones((25, 25, 1), np.uint8))
RARE = {
    "a.jpg": encoded(np.rot90(UPRIGHT), orientation=6, quality=98, subsampling=0),
    "b.jpg": encoded(np.rot90(UPRIGHT, 2), orientation=3, quality=98, subsampling=0),
    "c.png": encoded(np.rot90(UPRIGHT), "PNG", orientation=6),
    "d.gif": encoded(UPRIGHT, "GIF"),
    "e.png": encoded(UPRIGHT[..., 0].astype(np.uint16) * 257, "PNG"),
    "f.jpg": encoded(UPRIGHT, "PNG"),
}


def turned_and_rare(root):
    return with_objects(root, annotated.coco(list(RARE)), RARE)


@every_layout
def test_the_layouts_readers_see_the_picture_that_the_objects_fit(layout, tmp_path):
    source = turned_and_rare(tmp_path)
    result = unpacked(source, tmp_path / "out", layout)
    dataset = read_back(result)["train"]
    for at, (sample, wanted) in enumerate(zip(dataset, source, strict=True)):
        assert objects_of(dataset, at) == (BOXES, NAMES)
        if layout == "yolo" and at < 2:  # Ultralytics turns JPEGs itself
            assert sample.data == wanted.data
        else:
            pixels = np.asarray(Image.open(io.BytesIO(sample.data)).convert("RGB"), int)
            assert np.abs(pixels - wanted.decode()).mean() <= (2 if at < 2 else 0)
    notes = "\n".join(result.notes)
    assert "8-bit PNG: 3" in notes and ("quality 95: 2" in notes) == (layout != "yolo")
    assert ("are called .jpg, as VOC's readers expect: 4" in notes) == (layout == "voc")


@every_layout
def test_crowds_ids_and_the_order_of_classes(layout, tmp_path):
    document = annotated.coco(["a.jpg"])
    document["annotations"][1]["iscrowd"] = 1
    document["categories"].append({"id": 9, "name": 'no: <é> & "x"'})
    with_objects(tmp_path, document, {"a.jpg": annotated.IMAGE})
    classes = ["cat", 'no: <é> & "x"', "dog"]
    result = unpacked(
        tmp_path / "images", tmp_path / "out", layout, annotations=tmp_path / "coco.json", classes=classes
    )
    dataset, notes = read_back(result)["train"], "\n".join(result.notes)
    assert dataset.classes == classes
    if layout == "yolo":
        assert objects_of(dataset) == (BOXES[:1], ["dog"]) and "cannot mark, are left out: 1" in notes
    elif layout == "voc":
        assert dataset[0].fields["difficult"].tolist() == [0, 1] and "marked as difficult: 1" in notes
    else:
        assert dataset[0].fields["iscrowd"].tolist() == [0, 1] and dataset.category_ids == [2, 9, 1]


def test_yolo_says_what_it_changes(tmp_path):
    warnings.filterwarnings("ignore", ".*whose masks are empty")
    document = annotated.coco(["a.jpg"], [[-1, 5, 30, 25], [50, 10, 90, 45]])
    first, second = document["annotations"]
    first |= {"keypoints": [120, 9, 2, 10, 10, 1], "segmentation": [[0, 5, 9, 5, 9, 9], [20, 5, 25, 5, 25, 9]]}
    document["annotations"].append(second | {"id": 7})
    with_objects(tmp_path, document, {"a.jpg": annotated.IMAGE})
    arguments = "unpack", tmp_path / "images", "--annotations", tmp_path / "coco.json", "--as", "yolo"
    said = cli(*arguments, tmp_path / "pose")
    assert all(x in said for x in ("unlabelled: 1", "clipped to the picture: 1", "count once: 1", "no val split"))
    assert (tmp_path / "pose/labels/train/a.txt").read_text().startswith("0 0.15 0.3 0.3 0.4 0 0 0 0.1 0.2 1\n")
    said = cli(*arguments, tmp_path / "segment", "--drop-fields", "keypoints")
    assert all(x in said for x in ("get their box as one: 2", "of no width: 1", "around the outline: 1"))


@pytest.mark.parametrize("seed", range(6))
def test_one_polygon_covers_the_pixels_of_any_outline(seed):
    mask = np.random.default_rng(seed).random((6, 8)).round().repeat(5, 0).repeat(5, 1).astype(np.uint8)
    outline = as_run_lengths(mask)
    if seed == 0:  # parts that overlap, and one of them reaches outside
        outline = [[-9, 2, 20, 2, 20, 20, -9, 20], [10, 10, 30, 10, 30, 28, 10, 28]]
        mask = coco.decode(coco.merge(coco.frPyObjects(outline, 30, 40)))
    polygon = joined(parts_of(checked_outlines(json.dumps([outline]).encode(), (40, 30))[0], (40, 30)))
    assert np.array_equal(coco.decode(coco.frPyObjects([polygon.ravel().tolist()], 30, 40))[..., 0], mask)


def test_ids_that_pycocotools_cannot_use_are_replaced(tmp_path):
    document = annotated.coco(["a.jpg"])
    document["images"][0]["id"] = "first"
    for each in document["annotations"]:
        each |= {"id": 5, "image_id": "first", "segmentation": [[1, 1, 2, 2], [10, 10, 25, 10, 25, 20]]}
    result = unpacked(with_objects(tmp_path, document, {"a.jpg": annotated.IMAGE}), tmp_path / "out", "coco")
    assert result.notes[0].endswith("the images and the objects")
    read = COCO(result.options["annotations"][0])
    assert [read.annToMask(each).any() for each in read.loadAnns(read.getAnnIds(1))] == [True, True]


@every_layout
def test_a_damaged_sample_leaves_nothing_behind(layout, tmp_path):
    images = {"good.jpg": annotated.IMAGE, "bad.jpg": encoded(picture(1, 100, 50))}
    imgpack.pack(with_objects(tmp_path, annotated.coco(list(images)), images), tmp_path / "pack")
    shard = tmp_path / "pack/shard-00000.tar"
    shard.write_bytes(shard.read_bytes().replace(images["bad.jpg"], images["bad.jpg"][:-1] + b"!"))
    with pytest.raises(DamagedError, match="1 image could not be read"):
        unpacked(tmp_path / "pack", tmp_path / "out", layout)
    files = files_of(tmp_path / "out")
    assert annotated.IMAGE in files.values() and not any("bad" in name or b"bad" in x for name, x in files.items())


def test_what_cannot_be_written_is_refused_before_anything_is(pack, photos, tmp_path):
    for source, layout, options, message in [
        (photos, "yolo", {}, "has no objects"),
        (pack, "kitti", {}, "expected one of yolo, coco, voc"),
        (pack, "voc", {"class_map": {"red": "a\x07"}}, "cannot hold the class name"),
    ]:
        with pytest.raises(ImgpackError, match=message):
            imgpack.unpack(source, tmp_path / "out", layout, **options)
    with pytest.raises(ImgpackError, match="inside the source"):
        imgpack.unpack(imgpack.open(pack / "val"), pack / "val/out", "coco")
    assert os.listdir(tmp_path) == []


def test_other_fields_are_named_and_the_function_also_restores(shaped, tmp_path):
    with pytest.warns(ImgpackWarning, match="Left out: mask, depth, pair$"):
        result = imgpack.unpack(shaped, tmp_path / "coco", "coco")
    captions = [sample.fields["caption"] for sample in shaped]
    assert [sample.fields["caption"] for sample in read_back(result)["train"]] == captions
    assert [each["caption"] for each in COCO(result.options["annotations"][1]).imgToAnns[100]] == captions[0]
    result = imgpack.unpack(shaped, tmp_path / "plain")
    assert_same(imgpack.open(f"{result.source}/*.jpg", **result.options), shaped, ["boxes", "masks", "mask"])
