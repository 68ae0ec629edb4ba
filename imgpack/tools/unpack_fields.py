"""Writes unpacked samples' fields in forms that other tools, and `imgpack.open`, read."""

import csv
import io
import itertools
import json
import os
import posixpath
from typing import Any

import numpy as np

from imgpack.dataset import Sample, View, contents_of
from imgpack.fields import OBJECTS, OUTLINES, Captions, Mask, Objects, Pair
from imgpack.images import extension, frame_of
from imgpack.options import ANY_SIZE
from imgpack.storage import create_file

FOLDER = "imgpack-fields"
_COCO = f"{FOLDER}/objects.json"
_CLASSES = f"{FOLDER}/classes.json"
_COLOURS = f"{FOLDER}/mask-colours.csv"


class FieldFiles:
    """Masks and pairs become files under the images' names, objects COCO's JSON, and captions JSON Lines."""

    def __init__(self, views: list[View], target: str) -> None:
        self._fields = max((view.fields for view in views), key=lambda store: len(store.classes)).fields
        self._objects = next((field for field in self._fields if isinstance(field, Objects)), None)
        self._category_ids = _category_ids(self._objects) if self._objects else []
        self._target = target
        self._images: list[dict[str, Any]] = []
        self._annotations: list[str] = []  # as JSON, which takes far less memory
        self._captions: dict[str, list[str]] = {x.name: [] for x in self._fields if isinstance(x, Captions)}
        self._stems: set[str] = set()
        ids = [extras.get("image_id") for x in views if self._objects for extras in x.extras(np.arange(len(x)))]
        self._keeps_ids = all(isinstance(each, int | str) for each in ids) and len(set(ids)) == len(ids)
        each = (view.fields.object_rows(view.rows()) for view in views)
        own = [number for rows in each if rows for number in rows.columns.get("id", np.empty(0)).tolist()]
        self._keeps_object_ids = len(set(own)) == len(own)  # COCO's tools find objects by them

    def add(self, sample: Sample, name: str) -> None:
        """`name` is its image's, in the target."""
        contents, stem = contents_of(sample), posixpath.splitext(name)[0]
        stem = name if stem in self._stems else stem  # as for `1.png` beside `1.jpg`
        for field in self._fields:
            content = contents[field.name]
            if isinstance(field, Mask | Pair):
                self._stems.add(stem)
                self._create(f"{FOLDER}/{field.name}/{stem}.{extension(content)}", content)
            elif isinstance(field, Captions):
                self._captions[field.name] += [json.dumps({"file_name": name, "text": text}) + "\n" for text in content]
        if self._objects:
            self._add_objects(self._objects, sample, name)

    def finish(self) -> dict[str, Any]:
        """Returns the options of `imgpack.open` that read them."""
        target, options = self._target, dict[str, Any]()
        if self._objects:
            head = json.dumps({"images": self._images, "categories": _categories(self._objects)})[:-1]
            self._create(_COCO, f'{head}, "annotations": [{", ".join(self._annotations)}]}}'.encode())
            options["annotations"] = f"{target}/{_COCO}"
        options |= self._class_options()
        for field in self._fields:
            if isinstance(field, Mask | Pair):
                options.setdefault(f"{field.kind}s", {})[field.name] = f"{target}/{FOLDER}/{field.name}"
            elif isinstance(field, Captions):
                self._create(name := f"{FOLDER}/{field.name}.jsonl", "".join(self._captions[field.name]).encode())
                options.setdefault("captions", {})[field.name] = f"{target}/{name}"
        return options

    def _class_options(self) -> dict[str, str]:
        """Those that give the classes their names and numbers again, where the files alone would not."""
        options = {}
        masks = [field for field in self._fields if isinstance(field, Mask)]
        if in_colour := next((mask for mask in masks if mask.colours), None):
            self._create(_COLOURS, _colour_table(in_colour))
            options["mask_colours"] = f"{self._target}/{_COLOURS}"
        classes = []
        if not self._objects:
            classes = next((mask.classes for mask in masks if mask.classes and not mask.colours), [])
        elif self._category_ids != sorted(self._category_ids):  # they are read in the order of their ids
            classes = self._objects.classes
        if classes:
            self._create(_CLASSES, json.dumps(classes).encode())
            options["classes"] = f"{self._target}/{_CLASSES}"
        return options

    @property
    def renumbers_categories(self) -> bool:
        """Whether the objects have ids of categories, but their sources disagreed on them."""
        objects = self._objects
        return objects is not None and "category_id" in objects.parts and not objects.category_ids

    def _create(self, name: str, data: bytes) -> None:
        create_file(os.path.expanduser(f"{self._target}/{name}"), data)

    def _add_objects(self, objects: Objects, sample: Sample, name: str) -> None:
        contents, (width, height, _) = contents_of(sample), frame_of(sample.data, ANY_SIZE)
        columns = objects.to_json(contents[OBJECTS])
        image = {"id": sample.extras["image_id"] if self._keeps_ids else len(self._images) + 1, "file_name": name}
        self._images.append(image | {"width": width, "height": height})
        if OUTLINES in contents:
            columns["segmentation"] = json.loads(contents[OUTLINES])
        for row in (dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)):
            if not self._keeps_object_ids:
                del row["id"]
            left, top, right, bottom = row.pop("boxes")
            box = [left, top, round(right - left, 4), round(bottom - top, 4)]
            row = {"id": len(self._annotations) + 1, "iscrowd": 0, "area": box[2] * box[3], **row, "bbox": box}
            row |= {"image_id": image["id"], "category_id": self._category_ids[row.pop("labels")]}
            if "keypoints" in row:
                row["keypoints"] = np.ravel(row["keypoints"]).tolist()
            self._annotations.append(json.dumps(row))


def _category_ids(objects: Objects) -> list[int]:
    """The source's own. A class that has none gets one above them."""
    ids = objects.category_ids or [None] * len(objects.classes)
    unused = itertools.count(max((number for number in ids if number is not None), default=0) + 1)
    return [next(unused) if number is None else number for number in ids]


def _colour_table(mask: Mask) -> bytes:
    names = itertools.chain(mask.classes, map(str, itertools.count(len(mask.classes))))
    rows = [(name, *colour.to_bytes(3, "big")) for name, colour in zip(names, mask.colours, strict=False)]
    out = io.StringIO()
    csv.writer(out, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerows([("name", "r", "g", "b"), *rows])
    return out.getvalue().encode()


def _categories(objects: Objects) -> list[dict[str, Any]]:
    bones = [[end + 1 for end in bone] for bone in objects.skeleton]
    points = {"keypoints": objects.keypoints, "skeleton": bones} if objects.keypoints else {}
    if objects.mirrored:
        points["flip_idx"] = objects.mirrored
    return [
        {"id": number, "name": name, **points}
        for number, name in zip(_category_ids(objects), objects.classes, strict=True)
    ]
