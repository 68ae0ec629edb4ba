"""Objects as people keep them: COCO, YOLO, Pascal VOC and tables."""

import json
import shlex
import shutil
import warnings
from xml.etree import ElementTree

import numpy as np
import pytest

import imgpack
from imgpack import ImgpackError, ImgpackWarning
from imgpack.dataset import view_of
from tests.support import cli, encoded, picture, shapes, write_files

pytestmark = pytest.mark.filterwarnings("error::imgpack.ImgpackWarning")
IMAGE = encoded(picture(0, 100, 50))
BOXES = {"a.jpg": [[10, 5, 30, 25], [50, 10, 100, 50]], "b.jpg": []}
NAMES = {"a.jpg": ["dog", "cat"], "b.jpg": []}


@pytest.fixture
def root(tmp_path):
    return write_files(tmp_path, {"images/a.jpg": IMAGE, "images/b.jpg": IMAGE})


def objects_in(dataset):
    boxes = {sample.key: sample.fields["boxes"].round(3).tolist() for sample in dataset}
    return boxes, {sample.key: [dataset.classes[n] for n in sample.fields["labels"]] for sample in dataset}


def rejections(*arguments, **options):
    with pytest.warns(ImgpackWarning, match="left out"):
        return dict(view_of(imgpack.open(*arguments, **options)).rejected)


def voc(*objects, size="<width>100</width><height>50</height>"):
    edges = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    inner = "".join(f"<object><name>{x}</name><bndbox>{edges.format(*box)}</bndbox></object>" for x, *box in objects)
    return f"<annotation><size>{size}</size>{inner}</annotation>".encode()


@pytest.mark.slow
def test_real_coco_is_what_pycocotools_reads(data):
    from pycocotools.coco import COCO

    files = [data / f"coco/annotations/{kind}_train2017.json" for kind in ("instances", "person_keypoints", "captions")]
    dataset, (truth, people) = imgpack.open(data / "coco/train2017", annotations=files), map(COCO, files[:2])
    captions = json.loads(files[2].read_text())["annotations"]
    assert len(dataset.classes) == 80 and dataset.category_ids == sorted(truth.cats)
    crowds = 0
    for sample in dataset:
        fields, image_id = dict(sample.fields), sample.extras["image_id"]
        assert fields["caption"] == [each["caption"].strip() for each in captions if each["image_id"] == image_id]
        assert fields["id"].tolist() == [each["id"] for each in truth.imgToAnns[image_id]]
        for at, each in enumerate(truth.imgToAnns[image_id]):
            x, y, width, height = each["bbox"]
            assert np.allclose(fields["boxes"][at], [x, y, x + width, y + height])
            assert np.array_equal(fields["masks"][at], truth.annToMask(each))
            assert dataset.category_ids[fields["labels"][at]] == fields["category_id"][at] == each["category_id"]
            assert fields["keypoints"][at].ravel().tolist() == people.anns.get(each["id"], {}).get(
                "keypoints", [0] * 51
            )
            crowds += fields["iscrowd"][at]
    assert crowds > 0 and view_of(dataset).fields.objects.mirrored[:5] == [0, 2, 1, 4, 3]


@pytest.mark.slow
def test_real_voc_and_yolo(data, tmp_path):
    dataset = imgpack.open(data / "voc/JPEGImages", annotations=data / "voc/Annotations")
    boxes = ElementTree.parse(data / "voc/Annotations/BloodImage_00000.xml").findall("object/bndbox")
    assert dataset[0].fields["boxes"].tolist() == [[int(x.text) - (n < 2) for n, x in enumerate(box)] for box in boxes]
    assert (len(dataset), dataset.classes) == (364, ["Platelets", "RBC", "WBC"])
    chosen = imgpack.open(
        data / "voc/JPEGImages", annotations=data / "voc/Annotations", labels=data / "voc/ImageSets/Main/val.txt"
    )
    assert len(chosen) == len((data / "voc/ImageSets/Main/val.txt").read_text().split())

    shutil.copytree(data / "yolo/polygons", tmp_path / "set")
    (tmp_path / "set/images").symlink_to(data / "yolo/images")
    imgpack.pack(tmp_path / "set/config.yaml", tmp_path / "pack")
    outlined = imgpack.open(tmp_path / "pack/val")
    boxed = imgpack.open(data / "yolo/images/val2017", annotations=data / "yolo/labels")
    assert outlined.classes[:2] == boxed.classes[:2] == ["person", "bicycle"] and outlined.category_ids[:2] == [1, 2]
    assert len(outlined) == len(boxed) == 8 and all(x.fields["masks"].any() for x in outlined if len(x.fields["boxes"]))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["coco", "voc", "yolo", "camvid"])
def test_a_real_sets_root_names_the_command_that_reads_it(data, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises((ImgpackError, ImgpackWarning)) as said:
        imgpack.open(data / name)
    commands = str(said.value).split("`")[1::2]
    assert commands and all("Fields: " in cli(*shlex.split(command)[1:], "--dry-run") for command in commands[-1:])


TABLES = {
    "roboflow.csv": "filename,width,height,class,xmin,ymin,xmax,ymax\n"
    "a.jpg,100,50,dog,10,5,30,25\na.jpg,100,50,cat,50,10,100,50",
    "corner.tsv": "image\tx\ty\tw\th\tlabel\na\t10\t5\t20\t20\tdog\nb\t\t\t\t\t\na\t50\t10\t50\t40\tcat",
    "open-images.csv": "ImageID,LabelName,XMin,XMax,YMin,YMax\na,dog,.1,.3,.1,.5\na,cat,.5,1,.2,1",
    "centres.csv": "file;cx;cy;w;h;name\na.jpg;20,0;15;20;20;dog\na.jpg;75,0;30;50;40;cat",
    "wheat.csv": 'image_id,width,height,bbox,category\na,100,50,"[10, 5, 20, 20]",dog\na,100,50,"[50, 10, 50, 40]",cat',
    "lists.csv": "id,boxes,labels\na,\"[[10,5,20,20],[50,10,50,40]]\",\"['dog', 'cat']\"",
    "printed.csv": 'id,bbox,cls\na,10 5 20 20,dog\na,"(50, 10, 50, 40)",cat',
    "metadata.jsonl": '{"file_name": "a.jpg", '
    '"objects": {"bbox": [[10,5,20,20], [50,10,50,40]], "categories": ["dog", "cat"]}}\n'
    '{"file_name": "b.jpg", "objects": {"bbox": [], "categories": []}}',
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_of_boxes_is_gathered_by_image(root, name):
    write_files(root, {name: b"\xef\xbb\xbf" + TABLES[name].replace("\n", "\r\n").encode()})
    assert objects_in(imgpack.open(root / "images", annotations=root / name)) == (BOXES, NAMES)


def test_a_tables_odd_rows_do_not_change_how_the_rest_are_read(root):
    shares = b"id,xmin,ymin,xmax,ymax,species\na,.1,.1,.3,.5,dog\na,.5,.2,1.015,1,cat\n"
    table = write_files(root, {"t.csv": shares}) / "t.csv"
    with pytest.warns(ImgpackWarning, match=r"of one class.*'species'.*--label-column"):
        imgpack.open(root / "images", annotations=table)
    boxes, names = objects_in(imgpack.open(root / "images", annotations=table, label_column="species"))
    assert (boxes["a.jpg"], names) == ([[10, 5, 30, 25], [50, 10, 101.5, 50]], NAMES)
    table.write_bytes(shares + b"b,,.1,.3,.5,dog")
    assert "one has no xmin" in rejections(root / "images", annotations=table, label_column="species")["b.jpg"]


def test_a_form_that_no_name_gives_is_asked_for(root):
    write_files(root, {"bare.csv": b"a.jpg,10,5,30,25,dog\na.jpg,50,10,100,50,cat\n"})
    write_files(root, {"bbox.csv": b'id,bbox,label\na,"[10,5,30,25]",dog\na,"[50,10,100,50]",cat\n'})
    for name in ("bare.csv", "bbox.csv"):
        with pytest.raises(ImgpackError, match="--box-format"):
            imgpack.open(root / "images", annotations=root / name)
        assert objects_in(imgpack.open(root / "images", annotations=root / name, box_format="xyxy")) == (BOXES, NAMES)


def test_voc_counts_from_one_and_keeps_its_flags(root):
    flagged = voc(("dog", 11, 6, 30, 25), ("cat", 51, 11, 100, 50)).replace(
        b"<name>cat", b"<difficult>1</difficult><name>cat"
    )
    write_files(root, {"xml/a.xml": flagged, "xml/b.xml": voc(size="<width>0</width><height>0</height>")})
    dataset = imgpack.open(root, annotations=root / "xml")
    assert objects_in(imgpack.open(root / "images", annotations=root / "xml")) == (BOXES, NAMES)
    assert dataset[0].fields["difficult"].tolist() == [0, 1] and not view_of(dataset).skipped


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "has no annotations for it"),
        (voc(("dog", 11, 6, 30, 25))[:-9], "cannot be read as Pascal VOC"),
        (voc(("dog", 11, 6, "", 25)), "no bndbox/xmax"),
        (voc(("dog", 11, 6, 10, 25)), "has no area"),
        (voc(("dog", 111, 6, 130, 25)), "lies outside its 100 x 50"),
        (voc(("dog", 11, 6, "nan", 25)), "not finite"),
        (voc(size="<width>200</width><height>100</height>"), "gives its size as 200 x 100, but it is 100 x 50"),
        (b'<!DOCTYPE a [<!ENTITY x "xx"><!ENTITY y "&x;&x;">]><annotation>&y;</annotation>', "EntitiesForbidden"),
    ],
)
def test_bad_voc_rejects_its_image_by_name(root, content, cause):
    write_files(root, {"xml/a.xml": voc(("dog", 11, 6, 30, 25))} | ({"xml/b.xml": content} if content else {}))
    found = rejections(root / "images", annotations=root / "xml")
    assert list(found) == ["b.jpg"] and cause in found["b.jpg"]


def test_a_box_that_reaches_outside_is_clipped_and_named(root):
    write_files(root, {"xml/a.xml": voc(("dog", 0, 0, 101, 50)), "xml/b.xml": voc(("dog", 81, 1, 140, 20))})
    with pytest.warns(ImgpackWarning, match=r"1 of its images \(b\.jpg\) have boxes that reach outside"):
        boxes, _ = objects_in(imgpack.open(root / "images", annotations=root / "xml"))
    assert boxes == {"a.jpg": [[-1, -1, 101, 50]], "b.jpg": [[80, 0, 100, 20]]}


YOLO_LINES = b"1 0.2 0.3 0.2 0.4\r\n\r\n0 0.75 0.6 0.5 0.8\r\n"


@pytest.mark.parametrize(
    ("config", "val"),
    [
        ("train: ../train/images\nval: ../valid/images\nnc: 2\nnames: ['cat', 'dog']", "valid/images"),
        (
            "path: ../datasets/set\ntrain: [train/images]\nvalid: v.txt\ntest:\nnames:\n  0: cat\n  1: dog",
            "valid/images",
        ),
    ],
)
def test_a_data_yaml_gives_splits_and_names(tmp_path, config, val):
    files = {f"{split}/images/{name}": IMAGE for split in ("train", "valid") for name in BOXES}
    files |= {f"{split}/labels/a.txt": YOLO_LINES for split in ("train", "valid")}
    files |= {"data.yaml": config.encode(), "v.txt": b"./valid/images/a.jpg\n./valid/images/b.jpg\n"}
    root = write_files(tmp_path / "set", files)
    assert "1 image with no file, and so no objects" in cli("pack", root / "data.yaml", tmp_path / "pack")
    assert (
        objects_in(imgpack.open(tmp_path / "pack/val"))
        == objects_in(imgpack.open(tmp_path / "pack/train"))
        == (BOXES, NAMES)
    )
    for annotations in (root / "data.yaml", root / "valid/labels"):
        assert objects_in(imgpack.open(root / val, annotations=annotations)) == (BOXES, NAMES)


def test_yolo_files_take_their_names_from_a_list(root):
    write_files(root, {"boxes/a.txt": YOLO_LINES})
    assert imgpack.open(root / "images", annotations=root / "boxes").classes == ["0", "1"]
    assert objects_in(imgpack.open(root / "images", annotations=root / "boxes", classes="cat,dog")) == (BOXES, NAMES)
    write_files(root, {"boxes/classes.txt": b"cat\ndog\n"})
    assert objects_in(imgpack.open(root / "images", annotations=root / "boxes")) == (BOXES, NAMES)


def test_yolo_files_that_are_unused_or_ambiguous_are_named(tmp_path):
    files = {"val/a.jpg": IMAGE, "val/b.jpg": IMAGE, "val/a.txt": YOLO_LINES, "val/B.txt": YOLO_LINES}
    root = write_files(tmp_path / "images/set", files | {"data.yaml": b"val: val\nnames: [cat, dog]"})
    with pytest.warns(ImgpackWarning, match=r"B\.txt\) found no image"):
        assert objects_in(imgpack.open(root / "data.yaml")) == (BOXES, NAMES)
    write_files(root, {"poses/classes.txt": b"cat", "poses/a.txt": b"0 .5 .5 .2 .2 .45 .45 .55 .45 .55 .55"})
    with pytest.warns(ImgpackWarning, match="may be a pose"):
        imgpack.open(root / "val", annotations=root / "poses")


def test_voc_in_another_encoding(root):
    content = b'\n<?xml version="1.0" encoding="gbk"?>' + voc(("猫", 11, 6, 30, 25)).decode().encode("gbk")
    write_files(root, {"xml/a.xml": content, "xml/b.xml": voc()})
    assert "--encoding" in rejections(root / "images", annotations=root / "xml")["a.jpg"]
    assert imgpack.open(root / "images", annotations=root / "xml", encoding="gbk").classes == ["猫"]


def test_yolo_poses_and_polygons(root):
    config = b"train: images\nnames: [no]\nkpt_shape: [2, 2]\nflip_idx: [1, 0]"
    write_files(root, {"data.yaml": config, "labels/a.txt": b"0 .2 .3 .2 .4  .15 .2  0 0"})
    dataset = imgpack.open(root / "data.yaml")
    assert dataset.classes == ["no"] and dataset[0].fields["keypoints"].tolist() == [[[15, 10, 2], [0, 0, 0]]]
    assert view_of(dataset).fields.objects.mirrored == [1, 0]
    write_files(root, {"data.yaml": b"train: images\nnames: [x]", "labels/a.txt": b"0 .1 .1 .3 .1 .3 .5 .1 .5"})
    fields = imgpack.open(root / "data.yaml")[0].fields
    assert (
        fields["boxes"].tolist() == [[10, 5, 30, 25]] and fields["masks"].sum() == fields["masks"][0, 5:25, 10:30].size
    )


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"2 .5 .5 .1 .1", "category 2 is not among"),
        (b"0 50 25 10 10", "lies outside"),
        (b"0 .5 .5", "are no box"),
        (b"cat 1 1 1 1", "cat"),
    ],
)
def test_a_bad_yolo_line_rejects_its_image(root, line, cause):
    write_files(root, {"data.yaml": b"train: images\nnames: [a, b]", "labels/a.txt": YOLO_LINES, "labels/b.txt": line})
    assert cause in rejections(root / "data.yaml")["b.jpg"]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("train: elsewhere\nnames: [a]", "not at 'elsewhere'"),
        ("train: images\nnc: 3\nnames: [a]", "not as many as `nc`"),
        ("train: images\nnames: [a", "cannot be read as YOLO"),
        ("train: images\nnames: [[a, b], c]", "cannot be read as YOLO"),
        ("names: [a]\ntrain: !!python/object/apply:os.mkdir [ran]", "not at 'ran'"),
    ],
)
def test_a_bad_data_yaml_is_named_and_runs_nothing(root, config, message, monkeypatch):
    monkeypatch.chdir(write_files(root, {"data.yaml": config.encode()}))
    with pytest.raises(ImgpackError, match=rf"data\.yaml: .*{message}"):
        imgpack.open(root / "data.yaml")
    assert not (root / "ran").exists()


@pytest.fixture
def coco(tmp_path):
    """Three pictures, their document, and a way to open them once it is changed."""
    path = shapes.write(tmp_path, 3)["annotations"]
    document = json.loads(path.read_text())

    def saved():
        path.write_text(json.dumps(document))
        return path

    return tmp_path / "images", document, saved


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"category_id": 4}, "category 4 is not among those of coco.json"),
        ({"bbox": [5, 5, 0, 9]}, "has no area"),
        ({"bbox": [5, 5, 9]}, "annotation 0 of coco.json is malformed"),
        ({"keypoints": [1, 2, 2]}, "3 numbers for 3 keypoints"),
        ({"segmentation": [[1, 2, 3, 4, 5, 6, 7]]}, "an x without a y"),
        ({"segmentation": [[1, 2, 3, 4, 5, 1e12]]}, "neither polygons nor run lengths"),
        ({"segmentation": {"size": [180, 120], "counts": [5, 5]}}, "do not add up"),
        ({"segmentation": {"size": [180, 120], "counts": "5"}}, "do not add up"),
        ({"segmentation": {"size": [9, 9], "counts": [81]}}, "are for 9 x 9"),
    ],
)
def test_a_bad_coco_object_rejects_its_image_by_name(coco, change, cause, tmp_path):
    images, document, saved = coco
    document["annotations"][0] |= change
    warnings.filterwarnings("ignore", ".*outline lies outside its box")
    summary = imgpack.pack(images, tmp_path / "pack", annotations=saved(), dry_run=True)
    assert summary.count == 2 and summary.rejected[0].key == "000.jpg" and cause in summary.rejected[0].cause


def test_entries_and_images_that_do_not_pair_up_are_rejections(coco):
    images, document, saved = coco
    document["images"][0]["file_name"] = "lost.jpg"
    document["annotations"][-1]["image_id"] = 7
    found = rejections(images, annotations=saved())
    assert set(found) == {"000.jpg", "lost.jpg", f"annotation {document['annotations'][-1]['id']}"}


def test_coco_as_other_tools_bend_it(coco):
    images, document, saved = coco
    document["annotations"][0] |= {"iscrowd": "1", "area": "25", "caption": "of this object alone"}
    dataset = imgpack.open(images, annotations=saved())
    assert (dataset[0].fields["iscrowd"][0], dataset[0].fields["area"][0], len(dataset)) == (1, 25, 3)
    for each in document["annotations"]:
        each["bbox"] = [0.1, 0.1, 0.5, 0.5]
    with pytest.raises(ImgpackError, match="seem to be fractions of the picture"):
        imgpack.open(images, annotations=saved())


def test_a_cut_json_and_repeated_ids_are_errors(coco):
    images, document, saved = coco
    saved().write_text(saved().read_text()[:-200])
    with pytest.raises(ImgpackError, match=r"coco\.json: it is not whole JSON"):
        imgpack.open(images, annotations=images.with_name("coco.json"))
    document["images"][1]["id"] = 100
    with pytest.raises(ImgpackError, match="two images have the id 100"):
        imgpack.open(images, annotations=saved())


def test_each_split_may_have_its_own_file_and_the_same_names(tmp_path):
    for split, first in (("train", 0), ("valid", 1)):
        shapes.write(tmp_path / split, 1, first)
        text = (tmp_path / split / "coco.json").read_text().replace(f"00{first}.jpg", "x.jpg")
        files = {
            "x.jpg": (tmp_path / split / f"images/00{first}.jpg").read_bytes(),
            "_annotations.coco.json": text.encode(),
        }
        write_files(tmp_path / "set" / split, files)
    imgpack.pack(tmp_path / "set", tmp_path / "pack", annotations="_annotations.coco.json")
    boxes = [imgpack.open(tmp_path / "pack" / name)[0].fields["boxes"].tolist() for name in ("train", "val")]
    assert boxes == [[box for _, box in shapes.paint(seed)[1]] for seed in (0, 1)]


def test_objects_and_labels_of_whole_images_are_not_mixed(root):
    write_files(root, {"boxes.csv": TABLES["corner.tsv"].encode(), "labels.csv": b"id,label\na,day\nb,night"})
    options = {"annotations": root / "boxes.csv", "labels": root / "labels.csv"}
    with pytest.raises(ImgpackError, match="both labels of whole images and objects"):
        imgpack.open(root / "images", **options)
    assert imgpack.open(root / "images", no_labels=True, **options)[1].extras == {"label": "night"}
