"""Writes images' objects as COCO's JSON."""

import itertools
import json
from typing import Any

import numpy as np

from imgpack.dataset import Contents, View
from imgpack.fields import OUTLINES, Objects
from imgpack.fields.objects import Columns


class CocoFile:
    """Builds a COCO file. Images and objects keep their ids if those are distinct, since COCO's tools look them up."""

    def __init__(self, objects: Objects, views: list[View], id_types: tuple[type, ...] = (int, str)) -> None:
        self._objects = objects
        self._category_ids = category_ids_of(objects)
        self._images: list[dict[str, Any]] = []
        self._annotations: list[str] = []  # as JSON, which takes far less memory
        self._captions: list[dict[str, Any]] = []
        ids = [extras.get("image_id") for view in views for extras in view.extras(np.arange(len(view)))]
        self._keeps_ids = all(isinstance(each, id_types) for each in ids) and len(set(ids)) == len(ids)
        each = (view.fields.object_rows(view.rows()) for view in views)
        own = [number for rows in each if rows for number in rows.columns.get("id", np.empty(0)).tolist()]
        self._keeps_object_ids = len(set(own)) == len(own)
        self.renumbered = []
        if not self._keeps_ids and any(each is not None for each in ids):
            self.renumbered.append("images")
        if not self._keeps_object_ids:
            self.renumbered.append("objects")

    def add(
        self, name: str, size: tuple[int, int], extras: dict[str, Any], content: Columns, outlines: list | None
    ) -> None:
        image_id = extras["image_id"] if self._keeps_ids else len(self._images) + 1
        self._images.append({"id": image_id, "file_name": name, "width": size[0], "height": size[1]})
        columns = self._objects.to_json(content)
        if outlines is not None:
            columns["segmentation"] = outlines
        for row in (dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)):
            if not self._keeps_object_ids:
                del row["id"]
            left, top, right, bottom = row.pop("boxes")
            box = [left, top, round(right - left, 4), round(bottom - top, 4)]
            row = {"id": len(self._annotations) + 1, "iscrowd": 0, "area": box[2] * box[3], **row, "bbox": box}
            row |= {"image_id": image_id, "category_id": self._category_ids[row.pop("labels")]}
            if "keypoints" in row:
                row["keypoints"] = np.ravel(row["keypoints"]).tolist()
            self._annotations.append(json.dumps(row))

    def add_captions(self, texts: list[str]) -> None:
        """Adds captions to the image that was added last."""
        for text in texts:
            self._captions.append({"id": len(self._captions) + 1, "image_id": self._images[-1]["id"], "caption": text})

    def captions_to_bytes(self) -> bytes:
        return json.dumps({"info": {}, "images": self._images, "annotations": self._captions}).encode()

    def to_bytes(self) -> bytes:
        # Some releases of pycocotools need `info` to load results.
        head = json.dumps({"info": {}, "images": self._images, "categories": _categories(self._objects)})[:-1]
        return f'{head}, "annotations": [{", ".join(self._annotations)}]}}'.encode()


def outlines_in(contents: Contents) -> list | None:
    return json.loads(contents[OUTLINES]) if OUTLINES in contents else None


def has_lost_category_ids(objects: Objects) -> bool:
    """Whether the objects have ids of categories, but their sources disagreed on them."""
    return "category_id" in objects.parts and not objects.category_ids


def category_ids_of(objects: Objects) -> list[int]:
    """Each class's category id from the source. A class that has none gets an id above all the others."""
    ids = objects.category_ids or [None] * len(objects.classes)
    unused = itertools.count(max((number for number in ids if number is not None), default=0) + 1)
    return [next(unused) if number is None else number for number in ids]


def _categories(objects: Objects) -> list[dict[str, Any]]:
    bones = [[end + 1 for end in bone] for bone in objects.skeleton]
    points = {"keypoints": objects.keypoints, "skeleton": bones} if objects.keypoints else {}
    if objects.mirrored:
        points["flip_idx"] = objects.mirrored
    return [
        {"id": number, "name": name, **points}
        for number, name in zip(category_ids_of(objects), objects.classes, strict=True)
    ]
