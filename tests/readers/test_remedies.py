"""Annotation files are told by their content, and every command that a message prints does what it says."""

import re
import shlex
import shutil
import warnings
import zipfile

import numpy as np
import pytest

import imgpack
from imgpack import ImgpackError, ImgpackWarning
from tests.support import cli, encoded
from tests.support.annotated import (
    BOXES,
    HEIGHT,
    IMAGE,
    NAMES,
    VOC,
    WIDTH,
    YOLO,
    coco,
    each,
    labelme,
    objects_of,
    write,
)

pytestmark = pytest.mark.filterwarnings("error::imgpack.ImgpackWarning")
FILES = ["a.jpg", "b.jpg", "c.jpg"]
IMAGES = each("images/{}.jpg", IMAGE)
CONFIG = "train: train/images\nval: valid/images\nnames: [dog, cat]\n"


def mask(value=1, scale=1):
    return encoded(np.full((HEIGHT // scale, WIDTH // scale), value, np.uint8), "PNG")


def said_of(source, **options):
    with pytest.raises((ImgpackError, ImgpackWarning)) as said:
        imgpack.pack(source, source.parent / "unused", dry_run=True, **options)
    return str(said.value)


def commands_in(message):
    return [shlex.split(command) for command in re.findall(r"`imgpack (pack [^`]+)`", message)]


def packed_by_its_commands(root, monkeypatch):
    """The splits of each pack that the printed commands make."""
    monkeypatch.chdir(root.parent)
    datasets = []
    for number, command in enumerate(commands_in(said_of(root))):
        command[2] = pack = root.parent / f"pack-{number}"
        with warnings.catch_warnings(action="ignore"):
            cli(*command, "--on-error", "fail")
        datasets += [imgpack.open(manifest.parent) for manifest in sorted(pack.rglob("imgpack.json"))]
    return datasets


def in_splits(images, files, content):
    return {
        key: value
        for split in ("train", "valid")
        for key, value in (each(f"{split}/{images}", IMAGE) | each(f"{split}/{files}", content)).items()
    }


SETS = {
    "coco of any name": (IMAGES | {"result": coco([f"images\\{name}" for name in FILES])}, [3]),
    "coco in each split": (in_splits("{}.jpg", "export.json", coco(FILES)), [3, 3]),
    "coco for two halves": (IMAGES | {"x/one.json": coco(FILES[:1]), "x/two.json": coco(FILES[1:])}, [3]),
    "coco in two versions": (IMAGES | {"new.json": coco(FILES), "old.json": coco(FILES)}, [3, 3]),
    "coco for class folders": (
        {"day/a.jpg": IMAGE, "night/b.jpg": IMAGE, "all.json": coco(["day/a.jpg", "night/b.jpg"])},
        [2],
    ),
    "voc beside the images": (each("{}.jpg", IMAGE) | each("{}.xml", VOC), [3]),
    "voc with no extension": (IMAGES | each("boxes/{}", VOC), [3]),
    "voc in each split": (in_splits("{}.jpg", "{}.xml", VOC), [3, 3]),
    "labelme": (IMAGES | each("drawn/{}.json", labelme()), [3]),
    "yolo by names": (IMAGES | each("notes/{}.txt", YOLO) | {"notes/classes.txt": "dog\ncat"}, [3]),
    "yolo by its config": (in_splits("images/{}.jpg", "labels/{}.txt", YOLO) | {"set.cfg": CONFIG}, [3, 3]),
    "yolo with a broken config": (
        in_splits("images/{}.jpg", "labels/{}.txt", YOLO) | {"data.yaml": CONFIG.replace("/images", "/lost")},
        [3, 3],
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SETS)
def test_the_printed_commands_pack_every_image_with_its_objects(name, tmp_path, monkeypatch):
    files, counts = SETS[name]
    datasets = packed_by_its_commands(write(tmp_path / "my set", files), monkeypatch)
    assert list(map(len, datasets)) == counts
    assert all(objects_of(dataset, at) == (BOXES, NAMES) for dataset in datasets for at in range(len(dataset)))


def city(ending, content, folder):
    stems = [f"{split}/{town}/{town}_00000{n}_000019" for split, town in (("train", "x"), ("val", "y")) for n in (0, 1)]
    return each(f"{folder}/{{}}_{ending}", content, stems)


MASKED = {
    "an ending on both sides": (
        city("left.png", IMAGE, "leftImg") | city("fine_ids.png", mask(1), "gt") | city("fine_color.png", IMAGE, "gt"),
        [2, 2],
    ),
    "a start on both sides": (each("images/img_{}.jpg", IMAGE, "12") | each("masks/seg_{}.png", mask(), "12"), [2]),
    "in each split": (in_splits("images/{}.jpg", "masks/{}.png", mask()), [3, 3]),
    "in one folder": (each("{}_sat.jpg", IMAGE) | each("{}_mask.png", mask()), [3]),
    "of some images": (IMAGES | each("masks/{}.png", mask(), "ac") | {"sets/all.txt": "a\nc\n"}, [2]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MASKED)
def test_the_printed_commands_pack_the_masks(name, tmp_path, monkeypatch):
    files, counts = MASKED[name]
    datasets = packed_by_its_commands(write(tmp_path / "set", files), monkeypatch)
    assert list(map(len, datasets)) == counts
    assert all((sample.fields["mask"] == 1).all() for dataset in datasets for sample in dataset)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (IMAGES | {"a.json": coco(FILES[:2])}, "'c.jpg' would be left out"),
        (IMAGES | each("xml/{}.xml", VOC.replace(">90<", ">9<")), "has no area"),
        (IMAGES | {"labels/train/a.txt": YOLO}, "2 of its images .* have no YOLO file"),
        (IMAGES | each("labels/{}.txt", "0 .5 .5 .4 .4 .4 .4 .6 .6"), "kpt_shape"),
        (IMAGES | each("masks/{}.png", mask(scale=2)), "it is 50 x 25"),
        (IMAGES | each("masks/{}.png", mask(), "ab"), "it has no mask"),
        (each("{}.jpg", IMAGE) | each("{}_mask.png", mask(), "ab"), "seem to be the others' masks.*it has no mask"),
        (IMAGES | each("labels/{}.txt", "0 10 5 30 25"), "seem to be pixels"),
    ],
)
def test_a_command_that_would_lose_data_is_not_printed(files, cause, tmp_path):
    message = said_of(write(tmp_path / "set", files))
    assert re.search(cause, message) and not commands_in(message)


@pytest.mark.parametrize(("file", "content"), [("xml/{}.xml", VOC), ("masks/{}.png", mask())], ids=["voc", "masks"])
def test_one_image_without_its_file_is_seen_among_more_than_are_tried(file, content, tmp_path):
    stems = [f"{number:03}" for number in range(200)]
    files = each("images/{}.jpg", IMAGE, stems) | each(file, content, stems[:1] + stems[2:])
    message = said_of(write(tmp_path / "set", files))
    assert "'001.jpg' would be left out" in message and not commands_in(message)


def test_a_command_says_which_images_it_leaves(tmp_path):
    files = each("train2017/{}.jpg", IMAGE) | {"test2017/z.jpg": IMAGE, "notes/train.json": coco(FILES)}
    assert "That leaves out 1 image (test2017/z.jpg)" in said_of(write(tmp_path / "set", files))


def test_lists_of_names_are_offered_for_splits_and_not_as_yolos_files(tmp_path):
    root = write(tmp_path / "set", IMAGES | each("xml/{}.xml", VOC) | {"ImageSets/Main/val.txt": "b\r\nc\r\n"})
    message = said_of(root)
    assert "YOLO" not in message and f"--labels, such as {root}/ImageSets/Main/val.txt" in message


def test_an_archive_is_offered_as_its_own_annotations(tmp_path):
    root = write(tmp_path / "set", IMAGES | each("xml/{}.xml", VOC))
    archive = shutil.make_archive(tmp_path / "archive", "zip", root)
    (command,) = commands_in(said_of(tmp_path / "archive.zip"))
    assert command[3:] == ["--annotations", archive]


def test_an_archive_that_starts_with_a_data_yaml_is_still_an_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        for name, content in ({"data.yaml": CONFIG} | in_splits("images/{}.jpg", "labels/{}.txt", YOLO)).items():
            archive.writestr(name, content)
    assert "Unpack it first" in said_of(tmp_path / "set.zip")


def test_other_files_among_the_images_get_no_word(tmp_path):
    others = {"args.yaml": "name: run\n", "info.json": {"images": 3}, "poses.txt": "1 0.5 0.2 0.1 0.7\n"}
    root = write(tmp_path, each("{}.jpg", IMAGE) | each("{}.txt", "a dog, 2 cats") | others)
    assert len(imgpack.open(root)) == 3


@pytest.mark.parametrize(
    ("files", "where"),
    [
        ({"objects.txt": coco(FILES)}, "objects.txt"),
        ({"set.cfg": "names: [dog, cat]"} | each("labels/{}.txt", YOLO), "set.cfg"),
        (each("notes/{}.ann", VOC) | {"notes/README.txt": "Drawn in May."}, "notes"),
        (each("notes/{}.xml", VOC, "abc") | each("notes/sets/{}.txt", "a\nb\n", "1234"), "notes"),
        (each("notes/{}.jpg.json", labelme()), "notes"),
        (each("notes/{}_boxes.xml", VOC), "notes"),
    ],
)
def test_annotations_are_read_whatever_they_are_called(files, where, tmp_path):
    write(tmp_path, IMAGES | files)
    assert objects_of(imgpack.open(tmp_path / "images", annotations=tmp_path / where), 2) == (BOXES, NAMES)


@pytest.mark.parametrize(
    ("files", "where", "right"),
    [
        ({"notes/all.json": coco(FILES), "notes/part.json": coco(FILES[:1])}, "notes", "notes/all.json"),
        (each("notes/{}.xml", VOC), "notes/a.xml", "notes"),
    ],
)
def test_a_wrong_place_is_answered_with_the_one_that_works(files, where, right, tmp_path):
    write(tmp_path, IMAGES | files)
    assert said_of(tmp_path / "images", annotations=tmp_path / where).endswith(f"Give --annotations {tmp_path / right}")


BOX = {"x": 1, "y": 2, "width": 3, "height": 4}
UNREAD_FILES = {
    "Label Studio": [{"data": {"image": "/x/a.jpg"}, "annotations": [{"result": [{"from_name": "l", "value": BOX}]}]}],
    "CVAT": '<?xml version="1.0"?><annotations><image name="a.jpg"><box label="dog" xtl="1"/></image></annotations>',
    "VIA": {"a.jpg123": {"filename": "a.jpg", "regions": [{"shape_attributes": {"name": "rect"} | BOX}]}},
    "Create ML": [{"image": "a.jpg", "annotations": [{"label": "dog", "coordinates": BOX}]}],
    "BDD100K": [{"name": "a.jpg", "labels": [{"category": "dog", "box2d": {"x1": 1}}]}],
    "WIDER FACE": "a.jpg\n1\n1 2 3 4 0 0 0 0 0 0 \n",
    "keras-yolo3": "a.jpg 1,2,30,40,0 5,6,70,40,1\n",
}
UNREAD_FOLDERS = {
    "Supervisely": {"size": {}, "objects": [{"classTitle": "dog", "geometryType": "rectangle"}]},
    "VisDrone": "20,30,60,10,1,1,0,0\n",
    "KITTI": "Car 0.00 0 -1.58 10.0 5.0 30.0 25.0 1.65 1.67 3.64 -0.65 1.71 46.70 -1.59\n",
    "DOTA": "imagesource:GoogleEarth\ngsd:0.1\n10 5 30 5 30 25 10 25 small-vehicle 0\n",
    "ICDAR": "10,5,30,5,30,25,10,25,Exit\n",
}


@pytest.mark.parametrize("name", [*UNREAD_FILES, *UNREAD_FOLDERS])
def test_a_format_that_is_not_read_is_named(name, tmp_path):
    files = {"notes": UNREAD_FILES[name]} if name in UNREAD_FILES else each("notes/{}.txt", UNREAD_FOLDERS[name])
    root = write(tmp_path / "set", IMAGES | files)
    for message in (said_of(root), said_of(root / "images", annotations=root / "notes")):
        assert re.search(f"{name}.*, which imgpack does not read. (Export|Convert)", message)
        assert not commands_in(message)


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        (["1.jpg", "1_2.jpg"], ["1_mask.png", "1_2_mask.png"]),
        (["0001.png", "0002.png"], ["0001x1.png", "0002x1.png"]),
        (["x/21_training.tif", "y/22_training.tif"], ["x/21_manual1.png", "y/22_manual1.png"]),
        (["1_sat.jpg", "2_sat.jpg"], ["1.png", "2.png"]),
        (["one (1).png", "one (2).png"], ["one (1)_1stHO.png", "one (2)_1stHO.png"]),
    ],
)
def test_masks_may_have_an_ending_of_their_own(images, masks, tmp_path):
    files = each("images/{}", IMAGE, images) | {f"masks/{name}": mask(at) for at, name in enumerate(masks)}
    write(tmp_path, files)
    dataset = imgpack.open(tmp_path / "images", masks=tmp_path / "masks", no_labels=True)
    assert {x.key: x.fields["mask"].max() for x in dataset} == {name: at for at, name in enumerate(images)}


def test_several_endings_are_a_question_and_another_splits_are_no_match(tmp_path):
    files = each("images/{}_train.jpg", IMAGE) | each("val/{}_val.png", mask())
    write(tmp_path, files | each("gt/{}_ids.png", mask(1)) | each("gt/{}_parts.png", mask(2)))
    assert "none of its files" in said_of(tmp_path / "images", masks=tmp_path / "val")
    message = said_of(tmp_path / "images", masks={"part": tmp_path / "gt"})
    assert message.endswith(f"Give --masks 'part={tmp_path}/gt/*_ids.png'; or --masks 'part={tmp_path}/gt/*_parts.png'")
    assert imgpack.open(tmp_path / "images", masks=tmp_path / "gt/*_parts.png")[0].fields["mask"].max() == 2
