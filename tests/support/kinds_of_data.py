"""A small source of each kind that imgpack reads. Each function writes one, and returns it with its options.

All have the same pictures, with something for every option to act on: one is deep, one transparent, one turned by its
EXIF tag and one damaged.
"""

import json
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import imgpack
from tests.support import encoded, foreign, picture, write_files

WIDTH, HEIGHT = 128, 96
CLASSES = ["2", "10"]
NAMES = [f"p{number}" for number in range(8)]
KEYS = [f"{CLASSES[number % 2]}/inner/{name}.{'png' if number < 2 else 'jpg'}" for number, name in enumerate(NAMES)]
MASK = np.repeat(np.uint8([1, 2]), HEIGHT // 2)[:, None].repeat(WIDTH, axis=1)


def _pictures():
    pixels = [picture(seed, WIDTH, HEIGHT) for seed in range(len(KEYS))]
    deep = encoded(pixels[0][..., 0].astype(np.uint16) * 257, "PNG")
    transparent = encoded(np.dstack([pixels[1], MASK * 100]), "PNG")
    turned = encoded(np.rot90(pixels[2]), orientation=6)
    damaged = encoded(pixels[3])[:-2000]
    return [
        deep,
        transparent,
        turned,
        damaged,
        *(encoded(each, progressive=True) for each in pixels[4:6]),
        *map(encoded, pixels[6:]),
    ]


PICTURES = _pictures()


def _images(root):
    return write_files(root / "images", dict(zip(KEYS, PICTURES, strict=True)))


def _beside(folder, suffix, content):
    return write_files(folder, {key.rpartition(".")[0] + suffix: content for key in KEYS})


def _table(path, header, cells):
    path.write_text("\n".join([f"image,{header}", *(f"{key},{cells(number)}" for number, key in enumerate(KEYS))]))
    return path


def class_folders(root):
    return _images(root), {}


def unlabelled(root):
    return write_files(
        root / "flat", {key.rpartition("/")[2]: data for key, data in zip(KEYS, PICTURES, strict=True)}
    ), {}


def archive(root):
    with zipfile.ZipFile(root / "images.zip", "w") as file:
        for key, data in zip(KEYS, PICTURES, strict=True):
            file.writestr(key, data)
    return root / "images.zip", {}


def file_list(root):
    return [_images(root) / key for key in KEYS], {"labels": [1 + number % 2 for number in range(len(KEYS))]}


def label_table(root):
    table = _table(root / "labels.csv", "label,weight", lambda number: f"{1 + number % 2 if number != 7 else ''},1.500")
    return _images(root), {"labels": table}


def number_table(root):
    return _images(root), {
        "labels": _table(root / "scores.csv", "score", lambda number: f"{number}.250" * (number != 7))
    }


def flag_table(root):
    table = _table(root / "flags.csv", "2,10,weight", lambda number: f"{number % 2},{1 if number != 7 else ''},1.500")
    return _images(root), {"labels": table, "label_column": CLASSES}


def pack(root):
    imgpack.pack(_images(root), root / "pack")
    return root / "pack", {}


def dataset(root):
    return imgpack.open(pack(root)[0]), {}


def webdataset(root):
    members = []
    for number, (key, data) in enumerate(zip(KEYS, PICTURES, strict=True)):
        members += [(f"{NAMES[number]}.{key[-3:]}", data), (f"{NAMES[number]}.cls", b"%d" % (1 + number % 2))]
    return foreign.write_tar(root / "shard.tar", members), {}


def parquet(root):
    pq.write_table(pa.table({"image": PICTURES, "label": [1, 2] * 4}), root / "data.parquet")
    return root / "data.parquet", {}


def parquet_with_boxes(root):
    objects = [{"bbox": [[30, 30, 40, 40]], "category": [1 + number % 2]} for number in range(len(KEYS))]
    pq.write_table(pa.table({"image": PICTURES, "objects": objects}), root / "data.parquet")
    return root / "data.parquet", {"annotations": "objects"}


def coco(root):
    document = {
        "images": [{"id": number, "file_name": key} for number, key in enumerate(KEYS)],
        "annotations": [
            {"image_id": at, "category_id": 1 + at % 2, "bbox": [30, 30, 40, 40]} for at in range(len(KEYS))
        ],
        "categories": [{"id": number, "name": name} for number, name in enumerate(CLASSES, 1)],
    }
    (root / "coco.json").write_text(json.dumps(document))
    return _images(root), {"annotations": root / "coco.json"}


def voc(root):
    box = "<bndbox><xmin>30</xmin><ymin>30</ymin><xmax>70</xmax><ymax>70</ymax></bndbox>"
    objects = "".join(f"<object><name>{name}</name>{box}</object>" for name in CLASSES)
    return _images(root), {"annotations": _beside(root / "voc", ".xml", f"<annotation>{objects}</annotation>".encode())}


def yolo(root):
    _images(root)
    _beside(root / "labels", ".txt", b"0 0.4 0.4 0.5 0.5\n1 0.3 0.3 0.4 0.4\n")
    (root / "data.yaml").write_text(json.dumps({"train": "images", "names": CLASSES}))
    return root / "data.yaml", {}


def box_table(root):
    table = _table(root / "boxes.csv", "label,x,y,w,h", lambda number: f"{1 + number % 2},30.000,30,40,40")
    return _images(root), {"annotations": table}


def masks(root):
    return _images(root), {"masks": _beside(root / "masks", ".png", encoded(MASK, "PNG")), "no_labels": True}


def masks_and_labels(root):
    return _images(root), {"masks": masks(root)[1]["masks"], "class_depth": 1}


def pairs(root):
    return _images(root), {"pairs": _beside(root / "pairs", ".jpg", PICTURES[-1]), "no_labels": True}


def caption_files(root):
    return _images(root), {"captions": _beside(root / "texts", ".txt", b"a picture\n"), "no_labels": True}


def caption_table(root):
    table = _table(root / "captions.csv", "text,weight", lambda number: f"picture {number},1.500")
    return _images(root), {"captions": table, "no_labels": True}


_OF_SOURCES = (class_folders, unlabelled, archive, file_list, pack, dataset, webdataset, parquet)
_OF_TABLES = (label_table, number_table, flag_table)
_OF_OBJECTS = (coco, voc, yolo, box_table, parquet_with_boxes)
_OF_OTHER_FIELDS = (masks, masks_and_labels, pairs, caption_files, caption_table)
KINDS = {write.__name__: write for write in (*_OF_SOURCES, *_OF_TABLES, *_OF_OBJECTS, *_OF_OTHER_FIELDS)}
