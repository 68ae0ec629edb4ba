"""`edit --annotations`."""

import json
import shutil

import numpy as np
import pytest

import imgpack
from imgpack import ImgpackError, ImgpackWarning
from imgpack.options import OpenOptions
from imgpack.packers import edit as editing
from imgpack.tools.index import index
from tests.support import annotated, cli, encoded, files_of, picture, shapes
from tests.support.annotated import BOXES, NAMES, objects_of, write

OLD = [[1, 1, 9, 9]], ["dog"]
HEADER = "image,xmin,ymin,xmax,ymax,label\n"


def source(root, stems="abcd", image=annotated.IMAGE):
    """Each image has one dog. Returns the arguments that pack it."""
    write(root, annotated.each("images/{}.jpg", image, stems))
    write(root, {"coco.json": annotated.coco([f"{stem}.jpg" for stem in stems], OLD[0])})
    return {"source": root / "images", "destination": root / "pack", "annotations": root / "coco.json"}


@pytest.fixture
def pack(tmp_path):
    imgpack.pack(**source(tmp_path))
    return tmp_path / "pack"


def table(root, *rows, header=HEADER):
    return write(root, {"fix.csv": header + "\n".join(rows)}) / "fix.csv"


def only_images(document, ids):
    images = [each for each in document["images"] if each["id"] in ids]
    return document | {"images": images, "annotations": [x for x in document["annotations"] if x["image_id"] in ids]}


@pytest.mark.slow
def test_it_gives_the_pack_of_the_corrected_source(format, tmp_path):
    options = shapes.write(tmp_path, 6)
    pack = tmp_path / "pack"
    imgpack.pack(tmp_path / "images", pack, format, shard_size="10kB", **options)
    before = files_of(pack)
    document = json.loads(options["annotations"].read_text())
    document["categories"].append(document["categories"][0] | {"id": 95, "name": "pink"})
    moved = next(each for each in document["annotations"] if each["image_id"] == 101)
    document["annotations"] = [each for each in document["annotations"] if each["image_id"] != 101]
    document["annotations"].append(shapes.annotation(1, [4, 6, 40, 50], None, moved["id"]) | {"image_id": 105})
    document["annotations"][-1]["category_id"] = 95
    write(tmp_path, {"fix.json": only_images(document, [100, 101, 105]), "coco.json": document})

    planned = imgpack.edit(pack, annotations=tmp_path / "fix.json", dry_run=True)
    assert files_of(pack) == before
    summary = imgpack.edit(pack, annotations=tmp_path / "fix.json")
    assert summary == planned and summary.new_classes == ["pink"]
    assert summary.reannotated == [("001.jpg", len(shapes.paint(1)[1]), 0), ("005.jpg", 0, 1)]
    assert format == "parquet" or len(summary.shards) <= 2 < len(json.loads(before["imgpack.json"])["shards"])
    assert imgpack.edit(pack, annotations=tmp_path / "fix.json").shards == []

    expected = shapes.fields_of(imgpack.open(tmp_path / "images", **options))
    assert shapes.fields_of(imgpack.open(pack)) == expected
    assert imgpack.pack(tmp_path / "images", pack, append=True, **options).count == 0
    cli("verify", pack)
    for name in ("imgpack.json", "index-00000.arrow"):
        (pack / name).unlink()
    with pytest.warns(ImgpackWarning, match="lost"):
        index(str(pack), OpenOptions(), False)
    rebuilt = imgpack.open(pack)
    assert shapes.fields_of(rebuilt) == expected and rebuilt.category_ids == [3, 7, 90, 95]


FORMS = {
    "fix.json": {"fix.json": annotated.coco(["b.jpg"])},
    "voc": {"voc/b.xml": annotated.VOC},
    "yolo": {"yolo/b.txt": annotated.YOLO},
    "named": {"named/b.txt": "1" + annotated.YOLO[1:].replace("\n1", "\n0"), "named/classes.txt": "cat\ndog"},
    "data.yaml": {"labels/b.txt": annotated.YOLO, "data.yaml": {"train": "images", "names": NAMES}},
    "labelme": {"labelme/b.json": annotated.labelme()},
    "fix.csv": {"fix.csv": HEADER + "b.jpg,10,5,30,25,dog\nb.jpg,50,10,90,45,cat"},
}


@pytest.mark.slow
@pytest.mark.parametrize("where", FORMS)
def test_every_form_replaces_only_the_objects_of_its_images(where, pack, tmp_path):
    said = cli("edit", pack, "--annotations", write(tmp_path, FORMS[where]) / where)
    assert "b.jpg: 1 -> 2 objects" in said and "arning" not in said
    dataset = imgpack.open(pack)
    assert [objects_of(dataset, at) for at in range(4)] == [OLD, (BOXES, NAMES), OLD, OLD]
    fields = dataset[1].fields
    assert fields["category_id"].tolist() == [1, 2] and fields["area"].round().tolist() == [400, 1400]
    assert dataset[1].extras == {"image_id": 1} and (where == "fix.json" or fields["id"].tolist() == [4, 5])


def test_a_blank_row_or_an_empty_file_removes_an_images_objects(pack, tmp_path):
    imgpack.edit(pack, annotations=[table(tmp_path, "a.jpg,,,,,"), write(tmp_path / "yolo", {"c.txt": ""})])
    assert [len(sample.fields["boxes"]) for sample in imgpack.open(pack)] == [0, 1, 0, 1]


def test_classes_go_by_name_and_a_new_one_gets_a_free_id(pack, tmp_path):
    document = annotated.coco(["a.jpg"])
    document["categories"] = [{"id": 1, "name": "owl"}, {"id": 2, "name": "dog"}, {"id": 3, "name": "unused"}]
    imgpack.edit(pack, annotations=write(tmp_path, {"fix.json": document}) / "fix.json")
    dataset = imgpack.open(pack)
    assert (dataset.classes, dataset.category_ids) == (["dog", "cat", "owl"], [1, 2, 3])
    assert objects_of(dataset) == (BOXES, ["owl", "dog"]) and dataset[0].fields["category_id"].tolist() == [3, 1]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a.jpg,10,5,30,25,1", "category ids or places"),
        ("a.jpg,200,5,230,25,dog", "nothing was changed.*outside"),
        ("a.jpg,10,5,x,25,dog", "'x'"),
        ("z.jpg,10,5,30,25,dog", r"fix\.csv"),
    ],
)
def test_a_fault_changes_nothing(row, message, pack, tmp_path):
    before = files_of(pack)
    with pytest.raises(ImgpackError, match=message):
        imgpack.edit(pack, annotations=table(tmp_path, row))
    assert files_of(pack) == before


def test_numbers_in_a_table_are_places_if_the_user_says_so_and_strays_are_named(pack, tmp_path):
    with pytest.warns(ImgpackWarning, match=r"passed over.*z\.jpg"):
        imgpack.edit(pack, annotations=table(tmp_path, "a.jpg,1,1,9,9,1", "z.jpg,1,1,9,9,0"), label_type="class")
    assert objects_of(imgpack.open(pack)) == (OLD[0], ["cat"])


def test_what_only_one_side_has_is_named(tmp_path):
    coco = shapes.write(tmp_path, 3)["annotations"]
    imgpack.pack(tmp_path / "images", tmp_path / "pack", annotations=coco)
    with pytest.warns(ImgpackWarning, match="lacks the pack's keypoints, masks"):
        imgpack.edit(tmp_path / "pack", annotations=table(tmp_path, "001.jpg,1,1,9,9,red"))
    fields = imgpack.open(tmp_path / "pack")[1].fields
    assert len(fields["masks"]) == len(fields["keypoints"]) == 1 and not fields["masks"].any()

    imgpack.pack(tmp_path / "images", tmp_path / "bare", annotations=coco, drop_fields="masks,keypoints")
    one = write(tmp_path, {"one.json": only_images(json.loads(coco.read_text()), [100])}) / "one.json"
    with pytest.warns(ImgpackWarning, match="keypoints, masks are left out"):
        imgpack.edit(tmp_path / "bare", annotations=one)


@pytest.mark.slow
@pytest.mark.parametrize("dropped", ["masks,keypoints", "boxes"])
def test_annotations_of_every_image_add_their_parts(dropped, format, tmp_path):
    coco = shapes.write(tmp_path, 3)["annotations"]
    imgpack.pack(tmp_path / "images", tmp_path / "pack", format, annotations=coco, drop_fields=dropped)
    imgpack.edit(tmp_path / "pack", annotations=coco)
    dataset = imgpack.open(tmp_path / "pack")
    assert shapes.fields_of(dataset) == shapes.fields_of(imgpack.open(tmp_path / "images", annotations=coco))
    assert dataset.classes == shapes.CLASSES
    cli("verify", tmp_path / "pack")
    assert imgpack.pack(tmp_path / "images", tmp_path / "pack", annotations=coco, append=True).count == 0


def test_a_pack_with_labels_is_refused(tmp_path):
    imgpack.pack(write(tmp_path / "images", annotated.each("{}/1.jpg", annotated.IMAGE)), tmp_path / "pack")
    with pytest.raises(ImgpackError, match="labels of whole images"):
        imgpack.edit(tmp_path / "pack", annotations=table(tmp_path, "a/1.jpg,1,1,9,9,a"))


def test_a_shrunk_pack_takes_the_sources_pixels_or_its_own(tmp_path):
    imgpack.pack(**source(tmp_path), max_side=50)
    halved = (np.array(BOXES) / 2).tolist()
    small = annotated.coco(["b.jpg"], halved)
    small["images"][0] |= {"width": 50, "height": 25}
    write(tmp_path, {"a.json": annotated.coco(["a.jpg"]), "b.json": small, "yolo/c.txt": annotated.YOLO})
    fix = table(tmp_path, "d.jpg,10,5,30,25,dog", "d.jpg,50,10,90,45,cat")
    for where in ("a.json", "b.json", "yolo", fix):
        imgpack.edit(tmp_path / "pack", annotations=tmp_path / where)
    dataset = imgpack.open(tmp_path / "pack")
    assert [objects_of(dataset, at) for at in range(4)] == [(halved, NAMES)] * 4
    assert [sample.fields["area"].round().tolist() for sample in dataset] == [[100, 350]] * 4
    with pytest.warns(ImgpackWarning, match="would fit the shrunk pictures too"):
        imgpack.edit(tmp_path / "pack", annotations=table(tmp_path, "a.jpg,10,4,30,24,dog"))

    write(tmp_path, {"coco.json": annotated.coco([f"{stem}.jpg" for stem in "abcd"])})
    said = cli(
        "verify", tmp_path / "pack", "--source", tmp_path / "images", "--annotations", tmp_path / "coco.json", status=1
    )
    assert "a.jpg has other objects" in said and "1 difference" in said


def test_objects_from_before_an_exif_turn_are_turned_or_refused(tmp_path):
    arguments = source(tmp_path, "ab", encoded(np.rot90(picture(0, 100, 50)), orientation=6))
    document = annotated.coco(["a.jpg"], [[5, 60, 25, 90]])
    document["images"][0] |= {"width": 50, "height": 100}
    fix = write(tmp_path, {"fix.json": document}) / "fix.json"
    imgpack.pack(**arguments)
    imgpack.edit(tmp_path / "pack", annotations=fix)
    assert objects_of(imgpack.open(tmp_path / "pack"))[0] == [[10, 5, 40, 25]]
    imgpack.pack(**arguments, max_side=50, overwrite=True)
    with pytest.raises(ImgpackError, match="rewrote it upright"):
        imgpack.edit(tmp_path / "pack", annotations=fix)


def test_the_sources_names_follow_the_packs_class_maps(tmp_path):
    imgpack.pack(**source(tmp_path), class_map={"dog": "hound", "cat": None})
    fix = table(tmp_path, "a.jpg,10,5,30,25,dog", "a.jpg,1,1,9,9,cat", "a.jpg,50,10,90,45,owl")
    with pytest.warns(ImgpackWarning, match="'cat' are left out"):
        summary = imgpack.edit(tmp_path / "pack", annotations=fix, class_map={"owl": "bird"})
    assert summary.reannotated == [("a.jpg", 1, 2)]
    with pytest.warns(ImgpackWarning, match=r"source lacks the edits.*a\.jpg"):
        assert imgpack.pack(**source(tmp_path, "abcde"), append=True).count == 1
    dataset = imgpack.open(tmp_path / "pack")
    assert (dataset.classes, dataset.category_ids) == (["hound", "bird"], [1, 2])
    assert objects_of(dataset) == (BOXES, ["hound", "bird"]) and objects_of(dataset, 4) == (OLD[0], ["hound"])


def test_an_append_still_notices_changes_to_other_images(pack, tmp_path):
    imgpack.edit(pack, annotations=table(tmp_path, "a.jpg,10,5,30,25,cat"))
    arguments = source(tmp_path, "abcde")
    write(tmp_path, {"coco.json": annotated.coco([f"{stem}.jpg" for stem in "abcde"])})
    with pytest.raises(ImgpackError, match=r"3 of its samples: b\.jpg \(annotated anew\)"):
        imgpack.pack(**arguments, append=True)


def test_both_sides_of_a_split_take_a_file_that_is_called_as_one(tmp_path):
    arguments = source(tmp_path)
    write(tmp_path, {f"images/{stem}.jpg": encoded(picture(at, 100, 50)) for at, stem in enumerate("abcd")})
    imgpack.pack(**arguments, split=(0.5, 0.5))
    fix = write(tmp_path, {"train.csv": HEADER + "\n".join(f"{stem}.jpg,1,1,9,9,owl" for stem in "abc")}) / "train.csv"
    assert len(imgpack.edit(tmp_path / "pack", annotations=fix).reannotated) == 3
    assert [imgpack.open(tmp_path / "pack" / side).classes for side in ("train", "val")] == [[*NAMES, "owl"]] * 2


def test_a_key_in_two_splits_needs_its_split(pack, tmp_path):
    for split in ("train", "val"):
        shutil.copytree(pack, tmp_path / "both" / split)
    imgpack.edit(tmp_path / "both", annotations=table(tmp_path, "val/a.jpg,1,1,9,9,owl"))
    assert [objects_of(imgpack.open(tmp_path / "both" / x))[1] for x in ("train", "val")] == [["dog"], ["owl"]]
    with pytest.raises(ImgpackError, match=r"fix\.csv"):
        imgpack.edit(tmp_path / "both", annotations=table(tmp_path, "b.jpg,1,1,9,9,cat"))


def test_a_failure_before_publishing_leaves_the_old_pack(pack, tmp_path, monkeypatch):
    def full_disk(*arguments, **options):
        raise OSError(28, "No space left on device")

    fix = table(tmp_path, "a.jpg,10,5,30,25,cat")
    with monkeypatch.context() as patched, pytest.raises(ImgpackError, match="No space"):
        patched.setattr(editing, "publish", full_disk)
        imgpack.edit(pack, annotations=fix)
    assert objects_of(imgpack.open(pack)) == OLD
    imgpack.edit(pack, annotations=fix)
    assert objects_of(imgpack.open(pack)) == (BOXES[:1], ["cat"])


def test_packing_a_pack_with_a_few_corrections_warns(pack, tmp_path):
    with pytest.warns(ImgpackWarning, match="3 of 4 .* lose their objects.*imgpack edit --annotations"):
        imgpack.pack(pack, tmp_path / "new", annotations=table(tmp_path, "a.jpg,10,5,30,25,cat"))
