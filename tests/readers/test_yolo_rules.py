"""Ultralytics' rules for a data.yaml and its lists, and YOLO files that are not what they seem."""

import json
import re
import warnings

import numpy as np
import pytest

import imgpack
from imgpack import ImgpackError, ImgpackWarning
from tests.support import python
from tests.support.annotated import BOXES, HEIGHT, IMAGE, NAMES, WIDTH, YOLO, each, objects_of, write

pytestmark = pytest.mark.filterwarnings("error::imgpack.ImgpackWarning")


def split(root, name, stems, lines=YOLO):
    return each(f"{root}/images/{name}/{{}}.jpg", IMAGE, stems) | each(f"{root}/labels/{name}/{{}}.txt", lines, stems)


SETS = split("old", "train", "ab") | split("old", "more", "c") | split("old", "val", "v")
SETS |= split("new", "train", "n", YOLO * 2) | split("new", "val", "w")
SETS |= split("store/kept", "train", "k") | split("store/kept", "val", "x")
SETS |= {
    "old/dotted.txt": "./images/train/b.jpg\r\n./images/more/c.jpg\r\n./images/train/b.jpg\r\n",
    "old/from-here.txt": "old/images/train/a.jpg\nnew/images/train/n.jpg\n",
}
CONFIGS = [
    "path: new\ntrain: images/train\n",
    "path: kept\ntrain: images/train\n",
    "train: ../images/train\n",
    "train: [images/train, images/more]\n",
    "train: dotted.txt\n",
    "train: [from-here.txt, images/more]\n",
    "shared: &shared\n  train: images/more\n<<: *shared\n",
]
READ_BY_ULTRALYTICS = """
import json, os, sys
from ultralytics import settings
from ultralytics.cfg import get_cfg
from ultralytics.data import utils
from ultralytics.data.dataset import YOLODataset
os.chdir(sys.argv[1])
settings.update(datasets_dir=os.path.abspath("store"))
utils.DATASETS_DIR = utils.Path("store").resolve()
utils.check_font = lambda *_: None
found = []
for config in sys.argv[2:]:
    data = utils.check_det_dataset(config, autodownload=False)
    labels = YOLODataset(data["train"], data=data, imgsz=64, augment=False, hyp=get_cfg()).labels
    found.append([[x["im_file"], [data["names"][n] for n in x["cls"].ravel()], x["bboxes"].tolist()] for x in labels])
json.dump(found, open("found.json", "w"))
"""


@pytest.mark.slow
def test_every_config_gives_the_samples_that_ultralytics_reads(tmp_path, monkeypatch):
    warnings.simplefilter("ignore", ImgpackWarning)
    configs = {f"old/{at}.yaml": text + "val: images/val\nnames: [dog, cat]\n" for at, text in enumerate(CONFIGS)}
    monkeypatch.chdir(write(tmp_path / "sets", SETS | configs))
    for name, value in {"YOLO_CONFIG_DIR": tmp_path, "YOLO_OFFLINE": 1, "YOLO_AUTOINSTALL": 0}.items():
        monkeypatch.setenv(name, str(value))
    python(READ_BY_ULTRALYTICS, tmp_path / "sets", *configs)
    for config, theirs in zip(configs, json.loads((tmp_path / "sets/found.json").read_text()), strict=True):
        imgpack.pack(config, "../pack", overwrite=True)
        ours = imgpack.open("../pack/train")
        assert sorted(x.key[-5:] for x in ours) == sorted(file[-5:] for file, _, _ in theirs), config
        for at, (_, names, centred) in enumerate(theirs):
            centres, sizes = np.split(np.multiply(centred, [WIDTH, HEIGHT] * 2), 2, axis=1)
            assert objects_of(ours, at) == (
                np.hstack([centres - sizes / 2, centres + sizes / 2]).round(2).tolist(),
                names,
            )


@pytest.mark.parametrize(
    ("config", "doubt"),
    [
        (CONFIGS[0], r"its `path` is taken to be \S+/new, but \S+/old has such splits too"),
        (CONFIGS[4], r"names 1 image \(train/b\.jpg\) more than once"),
        ("train: ../new/images/train\n", r"a line is repeated in 1 file \(n\.txt\)"),
        ("train: images\n", "the same images for training and for evaluation"),
        ("train: images/more\ntrain: images/train\n", "line 2: it gives 'train' again"),
    ],
)
def test_what_ultralytics_does_in_silence_is_said(config, doubt, tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, SETS | {"old/data.yaml": config + "val: images/val\nnames: [dog, cat]"}))
    with pytest.raises(ImgpackWarning, match=doubt):
        imgpack.pack("old/data.yaml", "pack", dry_run=True)


@pytest.mark.parametrize("start", ["./images/all/", "images\\all\\", "data/images/all/", "set/images/all/"])
def test_a_split_that_is_a_list_opens_as_that_list(start, tmp_path):
    lists = {"set/train.txt": f"{start}a.jpg\n{start}b.jpg", "set/val.txt": f"{start}c.jpg"}
    config = {"set/data.yaml": "train: train.txt\nval: val.txt\nnames: [dog, cat]"}
    root = write(tmp_path, split("set", "all", "abc") | lists | config) / "set"
    with pytest.raises(ImgpackError, match="holds the splits train, val") as said:
        imgpack.open(root / "data.yaml")
    source, annotations = re.search(r"imgpack.open\('(.*)', annotations='(.*)'\)", str(said.value)).groups()
    train = imgpack.open(source, annotations=annotations)
    assert [sample.key for sample in train] == ["a.jpg", "b.jpg"] and objects_of(train) == (BOXES, NAMES)
    with pytest.warns(ImgpackWarning, match="3 images are read as one set, but .* has 2 in train, 1 in val"):
        imgpack.open(root / "images/all", annotations=root / "data.yaml")


@pytest.mark.parametrize("names", [f"[&a {'x' * 10_000}{', *a' * 200}]", "&a [*a]"])
def test_aliases_cannot_fill_memory(names, tmp_path):
    write(tmp_path, split(".", "train", "a") | {"data.yaml": f"train: images/train\nnames: {names}"})
    with pytest.raises(ImgpackError, match="cannot be read as YOLO"):
        imgpack.open(tmp_path / "data.yaml")


def with_lines(root, lines, more="", **options):
    write(root, split(".", "train", "a", lines) | {"data.yaml": f"train: images/train\nnames: [dog, cat]\n{more}"})
    return imgpack.open(root / "data.yaml", **options)


@pytest.mark.parametrize(
    ("points", "shape"),
    [(".15 .2 .25 .4", [2, 2]), (".15 .2 2 0 0 0", [2, 3]), (".2 .3 1", [1, 3]), (".15 .2 .9 .25 .4 .8", [2, 3])],
)
def test_poses_with_no_kpt_shape_are_named(points, shape, tmp_path):
    line = f"0 .2 .3 .2 .4 {points}"
    with pytest.raises(ImgpackWarning, match=re.escape(f"kpt_shape: {shape}")):
        with_lines(tmp_path, line)
    assert objects_of(with_lines(tmp_path, line, f"kpt_shape: {shape}"))[0] == BOXES[:1]


def test_polygons_of_one_length_are_no_doubt(tmp_path):
    rng = np.random.default_rng(0)
    for corners in (4, 6, 12):
        angles = np.linspace(0, 2 * np.pi, corners, endpoint=False) + rng.random((8, 1))
        points = rng.uniform(0.2, 0.8, (8, 1, 2)) + 0.1 * np.stack([np.cos(angles), np.sin(angles)], axis=2)
        lines = "\n".join("0 " + " ".join(map(str, polygon.ravel())) for polygon in points)
        assert "masks" in with_lines(tmp_path, lines).fields
    assert "masks" in with_lines(tmp_path, "0 .2 .3 .2 .4 .15 .2 .25 .4", "task: segment").fields


def test_corners_in_yolos_files_name_the_option(tmp_path):
    lines = "0 .1 .1 .3 .5\n1 .5 .2 .9 .9"
    with pytest.warns(ImgpackWarning, match="--box-format xyxy"):
        with_lines(tmp_path, lines)
    assert objects_of(with_lines(tmp_path, lines, box_format="xyxy")) == (BOXES, NAMES)
    with pytest.raises(ImgpackWarning, match="YOLO's are cxcywh or xyxy"):
        with_lines(tmp_path, lines, box_format="xywh")


def test_files_that_cover_one_split_do_not_make_negatives_in_silence(tmp_path):
    write(tmp_path, each("images/{}.jpg", IMAGE) | each("train/{}.txt", YOLO, "ab") | {"val/c.txt": YOLO})
    with pytest.warns(ImgpackWarning, match=r"1 of its images \(c\.jpg\) have no YOLO file"):
        imgpack.open(tmp_path / "images", annotations=tmp_path / "train")
    both = imgpack.open(tmp_path / "images", annotations=[tmp_path / "train", tmp_path / "val"])
    assert [objects_of(both, at)[0] for at in range(3)] == [BOXES] * 3
