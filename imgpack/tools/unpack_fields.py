"""Writes unpacked samples' fields in forms that other tools, and `imgpack.open`, read."""

import csv
import io
import itertools
import json
import os
import posixpath
from typing import Any

from imgpack.dataset import Sample, View, contents_of
from imgpack.fields import OBJECTS, Array, Captions, Mask, Objects, Pair
from imgpack.images import extension, frame_of
from imgpack.options import ANY_SIZE
from imgpack.storage import create_file
from imgpack.tools.coco_file import CocoFile, category_ids_of, outlines_in

FOLDER = "imgpack-fields"
_COCO = f"{FOLDER}/objects.json"
_CLASSES = f"{FOLDER}/classes.json"
_COLOURS = f"{FOLDER}/mask-colours.csv"


class FieldFiles:
    """Masks, pairs and arrays become files under the images' names, objects COCO's JSON, and captions JSON Lines."""

    def __init__(self, views: list[View], target: str) -> None:
        self._fields = max((view.fields for view in views), key=lambda store: len(store.classes)).fields
        self._objects = next((field for field in self._fields if isinstance(field, Objects)), None)
        self._coco = CocoFile(self._objects, views) if self._objects else None
        self._target = target
        self._captions: dict[str, list[str]] = {field.name: [] for field in self._fields if isinstance(field, Captions)}
        self._stems: set[str] = set()

    def add(self, sample: Sample, name: str) -> None:
        """Writes or collects a sample's fields. `name` is its image's path in the target folder."""
        contents = contents_of(sample)
        stem = posixpath.splitext(name)[0]
        stem = name if stem in self._stems else stem  # as for `1.png` beside `1.jpg`
        for field in self._fields:
            content = contents[field.name]
            if isinstance(field, Mask | Pair | Array):
                self._stems.add(stem)
                suffix = "npy" if isinstance(field, Array) else extension(content)
                self._create(f"{FOLDER}/{field.name}/{stem}.{suffix}", field.header(len(content)) + content)
            elif isinstance(field, Captions):
                self._captions[field.name] += [json.dumps({"file_name": name, "text": text}) + "\n" for text in content]
        if self._coco:
            size = frame_of(sample.data, ANY_SIZE).size
            self._coco.add(name, size, sample.extras, contents[OBJECTS], outlines_in(contents))

    def finish(self) -> dict[str, Any]:
        """Returns the options of `imgpack.open` that read them."""
        target = self._target
        options = dict[str, Any]()
        if self._coco:
            self._create(_COCO, self._coco.to_bytes())
            options["annotations"] = f"{target}/{_COCO}"
        options |= self._class_options()
        for field in self._fields:
            if isinstance(field, Mask | Pair | Array):
                options.setdefault(f"{field.kind}s", {})[field.name] = f"{target}/{FOLDER}/{field.name}"
            elif isinstance(field, Captions):
                self._create(name := f"{FOLDER}/{field.name}.jsonl", "".join(self._captions[field.name]).encode())
                options.setdefault("captions", {})[field.name] = f"{target}/{name}"
        return options

    def _class_options(self) -> dict[str, str]:
        """The options that restore the classes' names and numbers, where the files alone would not."""
        options = {}
        masks = [field for field in self._fields if isinstance(field, Mask)]
        if in_colour := next((mask for mask in masks if mask.colours), None):
            self._create(_COLOURS, _colour_table(in_colour))
            options["mask_colours"] = f"{self._target}/{_COLOURS}"
        classes = []
        if not self._objects:
            classes = next((mask.classes for mask in masks if mask.classes and not mask.colours), [])
        elif (ids := category_ids_of(self._objects)) != sorted(ids):  # they are read in the order of their ids
            classes = self._objects.classes
        if classes:
            self._create(_CLASSES, json.dumps(classes).encode())
            options["classes"] = f"{self._target}/{_CLASSES}"
        return options

    def _create(self, name: str, data: bytes) -> None:
        create_file(os.path.expanduser(f"{self._target}/{name}"), data)


def _colour_table(mask: Mask) -> bytes:
    names = itertools.chain(mask.classes, map(str, itertools.count(len(mask.classes))))
    rows = [(name, *colour.to_bytes(3, "big")) for name, colour in zip(names, mask.colours, strict=False)]
    out = io.StringIO()
    csv.writer(out, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n").writerows([("name", "r", "g", "b"), *rows])
    return out.getvalue().encode()
