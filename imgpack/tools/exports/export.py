"""What the layouts share: the pictures and their names, and the account of what a layout cannot hold."""

import abc
import io
import json
import os
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from imgpack.dataset import Sample, View, contents_of
from imgpack.dataset.manifest import SPLIT_NAMES, WHOLE
from imgpack.errors import ImageError, ImgpackError, listed
from imgpack.fields import OBJECTS, OUTLINES, Objects
from imgpack.fields.objects import Columns
from imgpack.fields.outline_checks import Outline, checked_outlines
from imgpack.images import UPRIGHT, decode_image, extension, frame_of, opened
from imgpack.storage import create_file, join
from imgpack.tools.exports.names import Stems, suffix_for

RENAMED_LIST = "renamed.json"
_CLASS_LIST = "classes.json"
_USUAL_KINDS = ("jpg", "png", "bmp", "webp")  # which Pillow and OpenCV decode alike
_QUALITY = 95
_MOST_SIDE_OF_JPEG = 65_500


class ExportedImage(NamedTuple):
    split: str
    name: str  # in its folder of images
    size: tuple[int, int]
    columns: Columns
    outlines: list[Outline]  # none if the dataset has none
    sample: Sample

    @property
    def stem(self) -> str:
        return self.name.rpartition(".")[0]


class Export(abc.ABC):
    shares_one_folder = False  # among the splits
    readers_turn_jpegs = False  # by their EXIF tags
    unfit_stem = r"(?!)"  # a regular expression
    held_extras: tuple[str, ...] = ()

    def __init__(self, views: dict[str, View], target: str) -> None:
        """Refuses what it cannot write, and writes nothing yet."""
        self.views = {_split_name(name, view): view for name, view in views.items()}
        self.target = target
        longest = max(views.values(), key=lambda view: len(view.classes))
        self.objects = _shared_objects(list(views.values()), longest)
        self.has_outlines = OUTLINES in longest.fields.parts
        self.renamed: list[tuple[str, str]] = []
        self.counts: Counter[str] = Counter()  # of the images or objects that each note is about
        self.left_out = [part for part in longest.fields.parts if part not in self.held_parts()]
        self._extras: set[str] = set()
        self._prefixes = dict(zip(self.views, views, strict=True))  # of the keys, in messages
        keys = {split: view.keys() for split, view in self.views.items()}
        self._stems = Stems(keys, self.unfit_stem, self.shares_one_folder)

    @abc.abstractmethod
    def held_parts(self) -> list[str]:
        """The names in `sample.fields` that it writes, or has a note of its own about."""

    @abc.abstractmethod
    def image_path(self, split: str, name: str) -> str: ...

    @abc.abstractmethod
    def add_objects(self, image: ExportedImage) -> None: ...

    @abc.abstractmethod
    def write_lists(self) -> tuple[str, dict[str, Any]]:
        """Writes the files that cover all images. Returns the source and options for reading the result back."""

    def name_of(self, stem: str, key: str, data: bytes) -> str:
        return f"{stem}.{suffix_for(key, data)}"

    def add(self, split: str, index: int, sample: Sample) -> None:
        """Writes one sample. If it raises ImageError, nothing has been written."""
        max_pixels = self.views[split].max_pixels
        contents = contents_of(sample)
        frame = frame_of(sample.data, max_pixels)
        outlines = checked_outlines(contents[OUTLINES], frame.size) if self.has_outlines else []
        if self.has_outlines and len(outlines) != len(contents[OBJECTS]["boxes"]):
            raise ImageError("it has not as many outlines as boxes")
        data = self._for_other_readers(sample.data, frame.orientation, max_pixels)
        name = self.name_of(self._stems.of(split, index), sample.key, data)
        self.create(self.image_path(split, name), data)
        self.add_objects(ExportedImage(split, name, frame.size, contents[OBJECTS], outlines, sample))
        self._extras.update(sample.extras)
        if name != sample.key:
            self.renamed.append((join(self._prefixes[split], sample.key), self.image_path(split, name)))

    def finish(self) -> tuple[str, dict[str, Any]]:
        if self.renamed:
            self.renamed.sort()
            self.create(RENAMED_LIST, json.dumps({name: key for key, name in self.renamed}, indent=0).encode())
        return self.write_lists()

    def notes(self) -> list[str]:
        extras = [f"the column {name!r}" for name in sorted(self._extras.difference(self.held_extras))]
        notes = [f"Left out: {listed([*self.left_out, *extras], 20)}"] if self.left_out or extras else []
        return notes + [f"{note}: {count:,}" for note, count in self.counts.items() if count]

    def create(self, name: str, data: bytes) -> None:
        create_file(os.path.expanduser(f"{self.target}/{name}"), data)

    def write_class_list(self) -> dict[str, str]:
        """Returns the option that gives the classes their order again."""
        self.create(_CLASS_LIST, json.dumps(self.objects.classes).encode())
        return {"classes": f"{self.target}/{_CLASS_LIST}"}

    def leave_out_category_ids(self) -> None:
        ids = self.objects.category_ids
        if ids and ids != list(range(len(ids))) and "category_id" not in self.left_out:
            self.left_out.append("the categories' ids")

    def _for_other_readers(self, data: bytes, orientation: int, max_pixels: int) -> bytes:
        """The image's own bytes, unless the layout's readers would decode them differently. Then it is saved anew."""
        kind = extension(data)
        with opened(data, max_pixels) as image:
            is_usual = kind in _USUAL_KINDS and not image.mode.startswith("I")
        if is_usual and (orientation == UPRIGHT or (kind == "jpg" and self.readers_turn_jpegs)):
            return data
        image = decode_image(data, max_pixels)
        out = io.BytesIO()
        image.info.clear()  # EXIF would turn it again
        if kind == "jpg" and max(image.size) <= _MOST_SIDE_OF_JPEG:
            image.save(out, "JPEG", quality=_QUALITY, subsampling="4:4:4")
            self.counts[f"JPEGs with an EXIF rotation, saved upright at quality {_QUALITY}"] += 1
        else:
            image.save(out, "PNG")
            self.counts["Images with an EXIF rotation or of a rare kind, saved as upright 8-bit PNG"] += 1
        return out.getvalue()


def crowds_in(columns: Columns) -> np.ndarray:
    return columns.get("iscrowd", np.zeros(len(columns["boxes"]))) != 0


def _split_name(name: str, view: View) -> str:
    """A split that is opened by itself keeps its name."""
    if name != WHOLE:
        return name
    folder = os.path.basename(view.path.rstrip("/"))
    return folder if folder in SPLIT_NAMES else "train"


def _shared_objects(views: list[View], longest: View) -> Objects:
    objects = longest.fields.objects
    for view in views:
        own = view.fields.objects
        if objects is None or own is None:
            remedy = "Give --annotations, or leave out --as"
            raise ImgpackError(f"{view.path}: it has no objects, and the layouts of --as are for those. {remedy}.")
        has_same_fields = set(view.fields.parts) == set(longest.fields.parts) and not own.conflict_with(objects)
        if not has_same_fields or own.classes != objects.classes[: len(own.classes)]:
            cause = f"its fields or classes are not those of {longest.path}"
            raise ImgpackError(f"{view.path}: {cause}. Unpack each by itself.")
    assert objects
    return objects
