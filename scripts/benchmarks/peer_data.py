"""Repeats a few real photos to a data set's size, in the layout that each loader reads.

Every repeat is a copy under its own name, so no cache can tell it from a new photo.
"""

import itertools
import json
import shutil
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

import imgpack

CLASSES = 91  # COCO's ids go up to 90
_CLASS = "photos"  # the loaders of `imgpack bench` read a tree of class folders


def classification(photos: Path, target: Path, samples: int) -> dict[str, str]:
    """Writes class folders into target/images, and gives their packs by format."""
    for number, path in zip(range(samples), itertools.cycle(sorted(photos.glob("*/*")))):
        (folder := target / "images" / path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, folder / f"{number}{path.suffix}")
    packs = {name: str(target / name) for name in ("webdataset", "tfrecord")}
    for name, path in packs.items():
        imgpack.pack(target / "images", path, name)
    return packs


def coco(source: Path, target: Path, samples: int) -> dict[str, str]:
    """Writes images/, YOLO's boxes in labels/, class masks in masks/, and instances.json. Gives a pack of each."""
    for folder in ("images", "labels", "masks"):
        (target / folder / _CLASS).mkdir(parents=True)
    photos = list(itertools.islice(_photos(source), samples))
    images, annotations = [], []
    for number in range(samples):
        path, size, objects = photos[number % len(photos)]
        shutil.copyfile(path, target / f"images/{_CLASS}/{number}.jpg")
        (target / f"labels/{_CLASS}/{number}.txt").write_text("".join(_yolo_line(each, size) for each in objects))
        if number < len(photos):
            _class_mask(objects, size).save(target / f"masks/{_CLASS}/{number}.png")
        else:
            shutil.copyfile(
                target / f"masks/{_CLASS}/{number % len(photos)}.png", target / f"masks/{_CLASS}/{number}.png"
            )
        images.append({"id": number, "file_name": f"{_CLASS}/{number}.jpg", "width": size[0], "height": size[1]})
        for each in objects:
            annotations.append({**each, "id": len(annotations), "image_id": number})
    categories = [{"id": number, "name": str(number)} for number in range(CLASSES)]
    document = {"images": images, "annotations": annotations, "categories": categories}
    (target / "instances.json").write_text(json.dumps(document))

    fields = {
        "yolo": {"annotations": target / "labels", "classes": [each["name"] for each in categories]},
        "instances": {"annotations": target / "instances.json"},
        "masks": {"masks": target / "masks"},
    }
    for name, options in fields.items():
        imgpack.pack(target / "images", target / "packs" / name, no_labels=True, **options)
    return {name: str(target / "packs" / name) for name in fields}


def opening(target: Path) -> dict[str, Any]:
    """The options that open the images that `coco` wrote, with their objects and class masks."""
    return {"annotations": target / "instances.json", "masks": {"mask": target / "masks"}, "no_labels": True}


def images_with_objects(file: Path) -> list[tuple[dict[str, Any], list[dict[str, Any]]]]:
    """The entries of a COCO file. Crowds are left out, as trainers do."""
    document = json.loads(file.read_bytes())
    objects = defaultdict(list)
    for each in document["annotations"]:
        if not each["iscrowd"]:
            objects[each["image_id"]].append(each)
    return [(image, objects[image["id"]]) for image in document["images"]]


def _photos(source: Path) -> Iterator[tuple[Path, tuple[int, int], list[dict[str, Any]]]]:
    """Each photo's path, size and objects."""
    for file in sorted(source.glob("annotations/instances_*.json")):
        for image, objects in images_with_objects(file):
            path = source / file.stem.removeprefix("instances_") / image["file_name"]
            yield path, (image["width"], image["height"]), objects


def _yolo_line(annotation: dict[str, Any], size: tuple[int, int]) -> str:
    left, top, width, height = np.divide(annotation["bbox"], size * 2)
    return f"{annotation['category_id']} {left + width / 2:.6f} {top + height / 2:.6f} {width:.6f} {height:.6f}\n"


def _class_mask(objects: list[dict[str, Any]], size: tuple[int, int]) -> Image.Image:
    mask = Image.new("L", size)
    for each in objects:
        for polygon in each["segmentation"]:
            ImageDraw.Draw(mask).polygon(polygon, each["category_id"])
    return mask
