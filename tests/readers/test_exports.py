"""Whole sets as tools export them keep their splits and class names, and gain no classes."""

import json
import warnings

import pytest

import imgpack
from imgpack import ImgpackError, ImgpackWarning
from tests.readers.test_remedies import CONFIG, FILES, IMAGES, in_splits, mask, packed_by_its_commands, said_of
from tests.support.annotated import HEIGHT, IMAGE, WIDTH, YOLO, coco, each, write

pytestmark = pytest.mark.filterwarnings("error::imgpack.ImgpackWarning")


def test_innermost_folders_are_not_offered_as_classes_if_one_is_a_store(tmp_path):
    folders = ("Final_Training/Images/stop", "Final_Training/Images/yield", "Final_Test/Images")
    write(tmp_path / "set", {f"{folder}/a.jpg": IMAGE for folder in folders})
    assert "--class-depth -1" not in said_of(tmp_path / "set")
    assert "'Images' becomes a class" in said_of(tmp_path / "set", class_depth=-1)
    assert len(imgpack.open(tmp_path / "set", class_depth=-1, classes=["stop", "yield", "Images"])) == 3


@pytest.mark.parametrize("splits", [("training", "test"), ("train", "test"), ("TrainSet", "TestSet")])
def test_the_command_for_masks_keeps_splits_apart(tmp_path, monkeypatch, splits):
    for split in splits:
        write(tmp_path / "set" / split, IMAGES | each("masks/{}.png", mask()))
    assert list(map(len, packed_by_its_commands(tmp_path / "set", monkeypatch))) == [3, 3]


def test_yolo_names_are_found_in_each_split(tmp_path, monkeypatch):
    names = {"train/_darknet.labels": "dog\ncat\nfox", "valid/_darknet.labels": "dog\ncat"}
    write(tmp_path / "set", in_splits("{}.jpg", "{}.txt", YOLO) | names)
    packs = packed_by_its_commands(tmp_path / "set", monkeypatch)
    assert [pack.classes for pack in packs] == [["dog", "cat", "fox"]] * 2


def test_yolo_folders_that_number_their_classes_differently_are_named(tmp_path):
    names = {"train/classes.txt": "dog\ncat", "valid/classes.txt": "cat\ndog"}
    write(tmp_path / "set", in_splits("{}.jpg", "{}.txt", YOLO) | names)
    assert "number the classes differently" in said_of(tmp_path / "set", annotations=tmp_path / "set")


@pytest.mark.parametrize(
    ("header", "said"),
    [
        ("file,bbox_x,bbox_y,bbox_width,bbox_height,label_name\n", "reads them"),
        ("file,cx,cy,w,h,label\n", "reads them"),
        ("file,left,top,right,bottom,label\n", "reads them"),
        ("", "--box-format"),
    ],
)
def test_a_table_of_boxes_is_noticed(tmp_path, header, said):
    write(tmp_path / "set", IMAGES | {"t.csv": header + "".join(f"{name},6,6,10,10,dog\n" for name in FILES)})
    assert said in said_of(tmp_path / "set")


def test_a_table_of_run_lengths_is_named(tmp_path):
    write(tmp_path, IMAGES | {"t.csv": "ImageId,EncodedPixels\na.jpg,\nb.jpg,3 2 9 4\nc.jpg,\n"})
    assert "run lengths" in said_of(tmp_path / "images", annotations=tmp_path / "t.csv")
    assert "it is one file" in said_of(tmp_path / "images", masks=tmp_path / "t.csv")


def test_landmarks_in_class_folders_are_not_taken_for_yolo(tmp_path):
    for name in ("tabby", "siamese"):
        write(tmp_path / name, each(name + "_{}.jpg", IMAGE) | each(name + "_{}.jpg.cat", "3 17 16 23 16 19 21"))
    assert imgpack.open(tmp_path).classes == ["siamese", "tabby"]


def test_folders_that_no_two_splits_share_are_no_classes_of_masked_images(tmp_path):
    for city in ("train/aachen", "train/ulm", "val/lindau", "val/munster"):
        stem = city + city[city.index("/") :] + "_{}"
        write(tmp_path, each(f"images/{stem}.jpg", IMAGE) | each(f"masks/{stem}.png", mask()))
    with pytest.warns(ImgpackWarning, match="aachen, ulm.*give no labels"):
        imgpack.pack(tmp_path / "images", tmp_path / "pack", masks=tmp_path / "masks")
    imgpack.pack(tmp_path / "images", tmp_path / "confirmed", masks=tmp_path / "masks", no_labels=True)
    assert imgpack.open(tmp_path / "pack/val")[0].label is None
    one_split = imgpack.open(tmp_path / "images/val", masks=tmp_path / "masks", classes=["road", "car"])
    assert one_split.classes == ["road", "car"]
    assert one_split[0].label is None
    assert imgpack.open(tmp_path / "images/val", masks=tmp_path / "masks", classes=["munster", "lindau"])[0].label == 1


@pytest.mark.parametrize(("in_data", "in_list"), [("caf\xe9", "cafe\u0301"), ("cafe\u0301", "caf\xe9")])
def test_a_class_list_fits_however_its_accents_are_saved(tmp_path, in_data, in_list):
    files = {f"set/{in_data}/a.jpg": IMAGE, "set/tea/b.jpg": IMAGE, "t.csv": f"id,label\na,{in_data}\nb,tea"}
    write(tmp_path, files | {"classes.txt": f"tea\n{in_list}\n"})
    for labels in (None, tmp_path / "t.csv"):
        dataset = imgpack.open(tmp_path / "set", labels=labels, classes=tmp_path / "classes.txt")
        assert dataset.classes == ["tea", in_list]
        assert [sample.label for sample in dataset] == [1, 0]


def test_a_colour_whose_name_starts_as_a_comment_does_is_named(tmp_path):
    def classes_with(row):
        write(
            tmp_path, IMAGES | each("masks/{}.png", mask(0)) | {"t.csv": f"#name,r,g,b\nvoid,0,0,0\n{row}\nnut,9,9,9"}
        )
        return imgpack.open(tmp_path / "images", masks=tmp_path / "masks", mask_colours=tmp_path / "t.csv").classes

    with pytest.raises(ImgpackWarning, match="'#8 bolt,1,2,3' starts with #"):
        classes_with("#8 bolt,1,2,3")
    assert classes_with('"#8 bolt",1,2,3') == ["void", "#8 bolt", "nut"]
    assert classes_with("# 8 bolt,1,2,3") == ["void", "nut"]


def test_a_table_of_only_ids_is_not_told_to_name_a_column(tmp_path):
    write(tmp_path, IMAGES | {"t.csv": "file\n" + "\n".join(FILES)})
    with pytest.raises(ImgpackError, match="Add a column"):
        imgpack.open(tmp_path / "images", captions=tmp_path / "t.csv")


def test_captions_that_are_nested_objects_are_named(tmp_path):
    rows = [{"image": name, "sentences": [{"raw": "a dog", "tokens": ["a", "dog"]}]} for name in FILES]
    write(tmp_path, IMAGES | {"t.json": json.dumps(rows)})
    assert "'sentences' holds nested objects" in said_of(tmp_path / "images", captions=tmp_path / "t.json")


def test_a_yolo_set_that_holds_its_runs_gets_its_command(tmp_path, monkeypatch):
    others = {"data.yaml": CONFIG, "runs/detect/train/batch0.jpg": IMAGE}
    write(tmp_path / "set", in_splits("images/{}.jpg", "labels/{}.txt", YOLO) | others)
    assert list(map(len, packed_by_its_commands(tmp_path / "set", monkeypatch))) == [3, 3]


def test_centres_in_coco_that_reach_outside_get_the_option_named(tmp_path):
    document = coco(FILES)
    for annotation in document["annotations"]:
        annotation["bbox"] = [WIDTH * 0.75, HEIGHT / 2, WIDTH / 2, HEIGHT / 2]
    write(tmp_path, IMAGES | {"a.json": document})
    assert "name it with --box-format" in said_of(tmp_path / "images", annotations=tmp_path / "a.json")


def test_a_box_that_cvat_turned_is_kept_as_its_polygon(tmp_path):
    document = coco(FILES, [[30, 20, 70, 30], [5, 5, 15, 15]])
    for annotation, degrees in zip(document["annotations"], [90.0, 0.0, 45, 360, 0, "left"], strict=True):
        annotation |= {"segmentation": [], "attributes": {"occluded": False, "rotation": degrees}}
    write(tmp_path, IMAGES | {"coco.json": document})
    upright, slanted, unturned = (
        x.fields for x in imgpack.open(tmp_path / "images", annotations=tmp_path / "coco.json")
    )
    assert upright["boxes"].tolist() == [[45, 5, 55, 45], [5, 5, 15, 15]]
    assert upright["masks"].sum(axis=(1, 2)).tolist() == [400, 100]
    assert slanted["masks"][0, 35, 60] and not slanted["masks"][0, 15, 60]  # clockwise
    assert unturned["boxes"].tolist() == [[30, 20, 70, 30], [5, 5, 15, 15]]


@pytest.mark.parametrize("options", [{"captions": "texts"}, {"masks": "masks", "class_depth": 1}])
def test_splits_may_have_classes_of_their_own_beside_fields(tmp_path, monkeypatch, options):
    monkeypatch.chdir(tmp_path)
    for bird in ("train/auk", "train/tern", "test/gull", "test/wren"):
        write(tmp_path, {f"images/{bird}/a.jpg": IMAGE, f"masks/{bird}/a.png": mask(), f"texts/{bird}/a.txt": "a bird"})
    with pytest.warns(ImgpackWarning, match="classes that train lacks"):
        imgpack.pack("images", "pack", **options)
    assert [sample.label for sample in imgpack.open("pack/test")] == [1, 3]


def test_a_list_that_nearly_names_the_folders_is_not_taken_for_that_of_the_masks(tmp_path):
    for name in ("cafe\u0301", "the\u0301"):
        write(tmp_path, {f"images/{name}/a.jpg": IMAGE, f"masks/{name}/a.png": mask()})
    options = {"path": tmp_path / "images", "masks": tmp_path / "masks"}
    assert imgpack.open(**options, classes=["th\xe9", "caf\xe9"])[0].label == 1
    with pytest.raises(ImgpackError, match="lacks"):
        imgpack.open(**options, classes=["Th\xe9", "Caf\xe9"])


def test_trials_keep_the_warnings_of_libraries_to_themselves(tmp_path):
    document = coco(FILES)
    for annotation in document["annotations"]:
        annotation["segmentation"] = [[10, 10, 30, 10, 30, 25]]
    write(tmp_path, IMAGES | {"coco.json": document})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        imgpack.open(tmp_path)
    assert [warning.category for warning in caught] == [ImgpackWarning]


def test_the_yolo_names_of_one_folder_bind_neither_another_nor_the_user(tmp_path):
    for batch in ("monday", "friday"):
        write(tmp_path, each(f"images/{batch}/{{}}.jpg", IMAGE) | each(f"labels/{batch}/{{}}.txt", YOLO))
    options = {"path": tmp_path / "images", "annotations": tmp_path / "labels"}
    write(tmp_path, {"labels/monday/classes.txt": "dog"})
    assert len(imgpack.open(**options)) == 6
    write(tmp_path, {"labels/friday/classes.txt": "dog\ncat"})
    assert imgpack.open(**options).classes == ["dog", "cat"]
    assert imgpack.open(**options, classes=["Hund", "Katze"]).classes == ["Hund", "Katze"]


def test_a_class_map_fits_however_its_accents_are_saved(tmp_path):
    write(tmp_path, {"cafe\u0301/a.jpg": IMAGE, "tea/b.jpg": IMAGE})
    assert imgpack.open(tmp_path, class_map={"caf\xe9": "coffee"}).classes == ["coffee", "tea"]


@pytest.mark.parametrize("line", ["{1},{0}", "{0};{1}", "{0} | {1}ff", '"{0}","{1}"', "{2},{0},{1}", "{0}, {1}"])
def test_a_name_beside_a_hex_colour_does_not_keep_the_delimiter(tmp_path, line):
    table = line.format("void", "#000000", 0) + "\n" + line.format("red nut", "#ff0000", 1)
    write(tmp_path, IMAGES | each("masks/{}.png", mask(0)) | {"t.csv": table})
    dataset = imgpack.open(tmp_path / "images", masks=tmp_path / "masks", mask_colours=tmp_path / "t.csv")
    assert dataset.classes == ["void", "red nut"]
