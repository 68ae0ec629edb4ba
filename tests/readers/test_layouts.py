"""Folders that are not classes."""

import os
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import imgpack
from imgpack import ImgpackError, ImgpackWarning
from tests.support import cli, contents, write_files
from tests.support.foreign import LABELS, PNGS, check, shard_members, write_tar

pytestmark = pytest.mark.filterwarnings("error::imgpack.ImgpackWarning")


@pytest.fixture
def tree(tmp_path):
    def write(*keys):
        is_image = {key: key.lower().endswith(("jpg", "jpeg", "png")) for key in keys}
        return write_files(tmp_path / "src", {key: None if is_image[key] else b"text" for key in keys})

    return write


def each(folders, *names):
    return [f"{folder}/{name}" for folder in folders.split() for name in names]


def names_of(dataset):
    return [dataset.classes[label] for label in dataset.labels]


@pytest.mark.parametrize(
    "keys",
    [
        each("cat dog", "0001.jpg", "0002.jpg", "0003.jpg"),
        each("mask no_mask", "1.jpg", "2.jpg"),
        each("with_mask without_mask unknown", "1.jpg"),
        ["Ann/1.jpg", "Bob/2.jpg", "unknown/3.jpg"],
        each("left right up down", "0.jpg", "1.jpg"),
        each("rock paper", "frame_0.jpg", "frame_300.jpg", "frame_600.jpg"),
        each("real fake", "1000.jpg", "1000 (2).jpg"),
        ["000/000_0.jpg", "001/001_0.jpg"],
        each("real_images fake_images", "1.jpg"),
        each("bullet_train freight_train", "1.jpg"),
        each("n01/images n02/images", "1.jpg"),
        each("0 1 2", "1.jpg", "2.jpg"),
        ["0/0_1.jpg", "1/1_7.jpg"],
        ["00000/a.jpg", "00001/a.jpg", "00001/b.jpg"],
        ["cat/1.jpg", "cat/2019/2.jpg", "cat/2020/3.jpg", "dog/1.jpg"],
        ["cat/1.jpg", "cat/1.cr2", "dog/1.jpg", "dog/1.xml", "LICENSE.txt"],
    ],
)
def test_class_folders_are_read_without_a_word(tree, keys):
    assert imgpack.open(tree(*keys)).classes == sorted({key.partition("/")[0] for key in keys if "/" in key})


@pytest.mark.parametrize("wrapper", ["images", "JPEGImages", "img_aligned", "data/photos"])
def test_a_wrapper_is_no_class(tree, wrapper):
    root = tree(*each(wrapper, "1.jpg", "2.jpg"), "meta/notes.md")
    assert (imgpack.open(root).labels, imgpack.open(root)[0].key) == (None, f"{wrapper}/1.jpg")
    (root / wrapper / "1.jpg").unlink()
    (root / wrapper / "2.jpg").unlink()
    tree(*each(f"{wrapper}/cat {wrapper}/dog", "1.jpg"))
    assert names_of(imgpack.open(root)) == ["cat", "dog"]


def test_a_lone_folder_of_any_other_name_is_a_doubt(tree):
    root = tree("faces/1.jpg")
    with pytest.warns(ImgpackWarning, match="only folder.*--no-labels"):
        assert imgpack.open(root).classes == ["faces"]
    assert imgpack.open(root, no_labels=True).labels is None
    assert imgpack.open(root, class_depth=1).classes == imgpack.open(root, classes=["faces"]).classes == ["faces"]


def test_wrappers_in_splits_shift_no_class_and_take_a_table(tree, tmp_path):
    root = tree(
        *each("set/train/n1/images set/train/n2/images", "t.jpg"), "set/val/images/v.jpg", "set/test/images/x.jpg"
    )
    with pytest.warns(ImgpackWarning, match="val has no class folders"):
        assert imgpack.pack(root, tmp_path / "plain").classes == ["n1", "n2"]
    assert list(imgpack.pack(root, tmp_path / "bare", no_labels=True).splits) == ["train", "val", "test"]
    (tmp_path / "val.txt").write_text("v.jpg\tn2\t0\t5\n")
    imgpack.pack(root / "set", tmp_path / "pack", labels=tmp_path / "val.txt", label_column="2")
    assert [imgpack.open(tmp_path / "pack" / split).labels.tolist() for split in ("train", "val")] == [[0, 1], [1]]
    assert imgpack.open(tmp_path / "pack/test").labels is None


def test_options_and_neighbours_mean_the_same_inside_a_wrapper(tree):
    root = tree(*each("a/images/2 a/images/10 b/train/all b/train/hem b/val/all", "1.jpg"))
    assert imgpack.open(root / "a", numeric_classes=True).labels.tolist() == [10, 2]
    (root / "a/images/1").mkdir()
    with pytest.warns(ImgpackWarning):
        assert imgpack.open(root / "a").classes == imgpack.open(root / "a", class_depth=2).classes == ["1", "10", "2"]
    with pytest.warns(ImgpackWarning, match="classes differ"):
        assert imgpack.open(root / "b/val").classes == ["all"]


def test_a_class_that_train_lacks_is_named(tree, tmp_path):
    root = tree(*each("train/cat train/dog val/cat val/Dog", "1.jpg"))
    with pytest.warns(ImgpackWarning, match=r"classes that train lacks \('Dog'\)"):
        imgpack.pack(root, tmp_path / "pack")
    assert imgpack.pack(root, tmp_path / "sure", classes="cat,dog,Dog").classes == ["cat", "dog", "Dog"]


def test_nested_classes_are_offered_a_depth(tree, tmp_path):
    root = tree(*each("a/alley a/arena/hockey a/arena/rodeo b/bar", "1.jpg"))
    with pytest.warns(ImgpackWarning, match="--class-depth 3"):
        assert imgpack.open(root).classes == ["a", "b"]
    assert imgpack.open(root, class_depth=3).classes == ["a/alley", "a/arena/hockey", "a/arena/rodeo", "b/bar"]
    assert names_of(imgpack.open(root, class_depth=2)) == ["a/alley", "a/arena", "a/arena", "b/bar"]
    assert names_of(imgpack.open(root, class_depth=-1)) == ["alley", "hockey", "rodeo", "bar"]
    imgpack.pack(root, tmp_path / "pack", class_depth=-1)
    imgpack.pack(tree("c/cafe/1.jpg"), tmp_path / "pack", append=True)
    assert imgpack.open(tmp_path / "pack").classes == ["alley", "bar", "hockey", "rodeo", "cafe"]
    assert "holds all of" in cli("verify", tmp_path / "pack", "--source", root)


@pytest.mark.parametrize(
    ("keys", "doubt"),
    [
        (["00000/00000.png", "00000/00001.png", "00001/00002.png"], "numbered shards"),
        (["0a/0a31.jpg", "ff/ff07.jpg", "ff/ff99.jpg"], "numbered shards"),
        (each("HR LR", "1.png", "2.png"), "same names"),
        (["scans/0.png", "masks/0_mask.png"], "same names"),
        (["x_HR/0001.png", "x_LR/X2/0001x2.png"], "same names"),
        (each("GT hazy", "1.png"), "same names"),
        (["images/21_training.png", "manual/21_manual1.png"], "place for pictures"),
        (each("day night", "bridge.jpg", "tower.jpg"), "same names"),
        (["one/1.jpg", "one/2.jpg", "two/1.png", "two/2.png"], "same names"),
        (each("art/cat art/dog sketch/cat sketch/dog", "1.jpg"), "same names|nested"),
    ],
)
def test_what_may_not_be_classes_is_warned_of(tree, keys, doubt):
    with pytest.warns(ImgpackWarning, match=f"({doubt}).*--class-depth 1 confirms"):
        assert len(imgpack.open(tree(*keys)).classes) == 2
    assert len(imgpack.open(tree(), class_depth=1).classes) == 2


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (each("val valannot", "1.png"), "'valannot' lies beside 'val'"),
        (["train/images/a.jpg", "train/masks/a_mask.png"], "'masks' lies beside 'images'"),
        (["leftImg8bit/x/000019_left.png", "gtFine/x/000019_color.png"], "'gtFine' lies beside"),
        (each("sick/images sick/masks well/images well/masks", "1.png"), "'masks' lies beside"),
        ([*each("train2017 val2017", "1.jpg"), "annotations/instances.json"], "COCO"),
        ([*each("images/train2017 images/val2017", "1.jpg"), "labels/val2017/1.txt"], "YOLO"),
        (each("part-1 part-2", "1.jpg"), "numbered shards"),
        (each("skin_images_part_1 skin_images_part_2", "1.jpg"), "numbered shards"),
        (each("trainA trainB testA testB", "1.jpg"), "named as splits"),
        (each("box_train box_test query", "1.jpg"), "named as splits"),
        (each("seg_train/cat seg_test/cat", "1.jpg"), "named as splits"),
    ],
)
def test_what_cannot_be_classes_is_refused(tree, keys, cause):
    with pytest.raises(ImgpackError, match=cause):
        imgpack.open(tree(*keys))


@pytest.mark.parametrize(
    ("keys", "kind"),
    [
        (["JPEGImages/1.jpg", "Annotations/1.xml", "ImageSets/Main/train.txt"], "Pascal VOC"),
        ([*each("images/train images/val", "1.jpg"), "labels/train/1.txt", "data.yaml"], "YOLO"),
        ([*each("train/images valid/images", "1.jpg"), "train/labels/1.txt"], "YOLO"),
    ],
)
def test_a_detection_set_is_named_and_gets_no_classes(tree, tmp_path, keys, kind):
    with pytest.warns(ImgpackWarning, match=kind):
        assert imgpack.pack(tree(*keys), tmp_path / "pack").classes == []


@pytest.mark.slow
def test_real_data_sets_are_told_apart(data, tmp_path):
    for name, said in {"camvid": "valannot", "coco": "COCO", "yolo": "masks", "voc-masks": "SegmentationClass"}.items():
        assert said in cli("info", data / name, status=1)
    for name in ("cifar10", "flowers", "imagenet", "captions"):
        assert "Warning" not in cli("info", data / name)


def test_each_folder_is_read_once_however_many_links_lead_to_it(tree):
    root = tree(*each("ant bee cow", "1.jpg"), ".store/dog/1.jpg")
    for folder in ("ant", "bee", "cow"):
        for other in {"ant", "bee", "cow"} - {folder}:
            (root / folder / other).symlink_to(f"../{other}")
    (root / "dog").symlink_to(".store/dog")
    with pytest.warns(ImgpackWarning, match="6 links"):
        assert [sample.key for sample in imgpack.open(root)] == each("ant bee cow dog", "1.jpg")


def test_two_splits_may_share_a_folder(tree, tmp_path):
    root = tree(*each("train/a train/b test/a test/b", "1.jpg"))
    (root / "val").symlink_to("test")
    assert [split.count for split in imgpack.pack(root, tmp_path / "pack").splits.values()] == [2, 2, 2]


@pytest.mark.parametrize("mode", ["w", "w:gz"])
def test_a_tar_for_each_class_in_a_folder_or_in_a_tar(tmp_path, mode):
    for number, name in enumerate(("n01", "n02")):
        write_tar(tmp_path / f"tars/{name}.tar", [(f"{name}_{i}.png", PNGS[2 * number + i]) for i in range(2)], mode)
    with tarfile.open(tmp_path / "all.tar", mode) as archive:
        archive.add(tmp_path / "tars", "train_images")
    expected = [(f"n0{i // 2 + 1}/n0{i // 2 + 1}_{i % 2}.png", i // 2, {}, PNGS[i]) for i in range(4)]
    for path in ("tars", "tars/*.tar", "all.tar"):
        assert contents(imgpack.open(tmp_path / path)) == expected


def test_tars_of_a_series_stay_shards(tmp_path):
    for names in (("faces-000", "faces-001"), ("c0", "c1"), ("xaa", "xab"), ("cat", "dog")):
        for number, name in enumerate(names):
            write_tar(tmp_path / names[0] / f"{name}.tar", [(f"{number}.png", PNGS[number])])
    assert imgpack.open(tmp_path / "faces-000").labels is None
    assert imgpack.open(tmp_path / "cat").classes == ["cat", "dog"]
    for name in ("c0", "xaa"):
        with pytest.warns(ImgpackWarning, match="may be one for each class"):
            assert imgpack.open(tmp_path / name).labels is None
    assert imgpack.open(tmp_path / "c0", class_depth=1).classes == ["c0", "c1"]
    write_tar(tmp_path / "outer.tar", [("0.tar", write_tar(tmp_path / "0.tar", shard_members()).read_bytes())])
    with pytest.raises(ImgpackError, match="holds WebDataset shards"):
        imgpack.open(tmp_path / "outer.tar")


def test_a_repository_is_its_data_files_and_not_its_teaser(tree):
    root = tree("assets/teaser.jpg", "README.md")
    os.mkdir(root / "data")
    pq.write_table(pa.table({"image": PNGS, "label": LABELS}), root / "data/train-00000-of-00001.parquet")
    with pytest.warns(ImgpackWarning, match="teaser.jpg"):
        check(imgpack.open(root))


def test_no_labels_is_for_any_source(photos, packs, tmp_path):
    for source in (photos, packs["lmdb"], write_tar(tmp_path / "a.tar", shard_members())):
        assert imgpack.open(source, no_labels=True).labels is None
    assert "exclude each other" in cli("info", photos, "--no-labels", "--classes", "a,b", status=2)


def test_pack_and_info_say_how_the_source_was_read(tree, tmp_path, recwarn):
    root = tree("images/a.jpg", "images/b.jpg")
    (tmp_path / "t.csv").write_text("file,label,x\na.jpg,cat,1\na.jpg,cat,2\nb.jpg,dog,3\n")
    lines = ["t.csv, with ids in 'file'; labels in 'label'; extras in 'x'", "0=cat, 1=dog", "1 further row", "Layout"]
    for command in (["info", root], ["pack", root, tmp_path / "p", "--dry-run"], ["pack", root, tmp_path / "p"]):
        output = cli(*command, "--labels", tmp_path / "t.csv")
        assert [line for line in lines if line not in output] == []
