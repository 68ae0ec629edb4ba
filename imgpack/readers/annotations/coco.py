"""COCO's JSON: boxes, polygons, run lengths, keypoints and captions."""

import contextlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import msgspec

from imgpack.dataset import Rejection
from imgpack.errors import ImageError, ImgpackError, MisreadWarning, listed, warn
from imgpack.fields import distinct_names
from imgpack.readers.annotations.box_doubts import FORM_NAMES
from imgpack.readers.annotations.catalogue import ImageCatalogue
from imgpack.readers.annotations.coco_doubts import evident_form
from imgpack.readers.annotations.drawings import Drawings, Drawn, class_names, corners, counterparts_by_name
from imgpack.readers.annotations.segmentations import box_as_outline, box_of_outline, misses, standard_outline
from imgpack.readers.remedies import spread

Document = dict[str, msgspec.Raw]  # parsed a piece at a time, since the polygons would take gigabytes as floats
_READ = {"bbox", "segmentation", "keypoints", "image_id", "category_id"}
_NUMBERS = {"iscrowd": int, "area": float}  # which some tools write as text
_MALFORMED = (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError)
_WHOLE_NUMBER = re.compile(r"\s*-?[0-9]{1,18}\s*")
_ANNOTATIONS_TRIED = 64  # for the form of the boxes
_MOST_RUNS_DRAWN = 64  # RLE masks decoded to compare them with their boxes; polygons need no decoding


def as_coco(path: str, text: str) -> Document | None:
    """None if the text is some other JSON."""
    try:
        document = _document(text)
    except (ValueError, RecursionError) as error:
        if re.match(r'\s*\{\s*"(info|licenses|images|annotations|categories|type)"\s*:', text):
            raise ImgpackError(f"{path}: it is not whole JSON ({error}). Get a whole copy.") from error
        return None
    return document if "images" in document and document.keys() & {"annotations", "categories"} else None


def _document(text: str) -> Document:
    try:
        return msgspec.json.decode(text, type=Document)
    except msgspec.DecodeError:
        if "NaN" not in text and "Infinity" not in text:
            raise
    # Python's json writes and reads NaN and Infinity, though JSON has no such numbers. Here they become null.
    return msgspec.json.decode(msgspec.json.encode(json.loads(text)), type=Document)


def read_coco(
    path: str, document: Document, catalogue: ImageCatalogue, parts: list[str], box_format: str | None
) -> Drawings:
    reader = _CocoReader(path, catalogue, box_format or "xywh")
    try:
        reader.read_categories(msgspec.json.decode(document.get("categories", b"[]")) or [])
        reader.read_images(msgspec.json.decode(document["images"]), parts)
        annotations = msgspec.json.decode(document.get("annotations", b"[]"), type=list[msgspec.Raw] | None) or []
        for annotation in map(msgspec.json.decode, annotations):
            reader.read_annotation(annotation)
    except ImgpackError:
        raise
    except _MALFORMED as error:
        fault = f"an entry lacks {error}" if isinstance(error, KeyError) else error
        cause = f"its images, annotations and categories are not as COCO's are ({fault})"
        raise ImgpackError(f"{path}: {cause}. Mend it, or export it again.") from error
    drawings = reader.drawings
    drawings.has_objects |= not drawings.captions
    drawings.is_form_assumed = not (box_format or reader.has_turned_boxes)  # rotated boxes may well reach outside
    tried = list(map(msgspec.json.decode, spread(annotations, _ANNOTATIONS_TRIED)))
    if not box_format and (form := evident_form(tried)):
        cause = f"its boxes are read as x, y, width and height, but their areas or outlines fit {FORM_NAMES[form]}"
        warn(f"{path}: {cause}. Give --box-format {form}, or xywh to confirm.", MisreadWarning)
    reader.outline_upright_boxes()
    reader.voice_doubts()
    catalogue.note(f"COCO's JSON in {drawings.name}", list(drawings.objects))
    return drawings


def _plain_id(given: Hashable) -> Hashable:
    """Tools write one id as 7, "7" or 7.0."""
    if isinstance(given, str):
        return int(given) if _WHOLE_NUMBER.fullmatch(given) else given
    return int(given) if isinstance(given, float) and given.is_integer() else given


def _category_names(path: str, categories: list[dict[str, Any]]) -> list[str]:
    """Roboflow lists a parent of all classes, often named as one of them is. That class keeps its name."""
    names = [str(category["id"] if category["name"] in (None, "") else category["name"]) for category in categories]
    with_namesake_parent = {each["name"] for each in categories if each.get("supercategory") == each["name"]}
    for at, category in enumerate(categories):
        if category["name"] in with_namesake_parent and category.get("supercategory") == "none":
            names[at] += f" ({at})"
    return class_names(path, names)


class _CocoReader:
    def __init__(self, path: str, catalogue: ImageCatalogue, form: str) -> None:
        self._path = path
        self._catalogue = catalogue
        self._form = form
        self.drawings = Drawings(os.path.basename(path), has_objects=False)
        self._numbered: dict[Hashable, int] = {}  # categories whose ids are words
        self._points_of: dict[int, list[str]] = {}  # each category's keypoints
        self._images: dict[Hashable, int | None] = {}  # the catalogue's number for each image id
        self._runs_drawn = 0
        self.has_turned_boxes = False
        self._unread: set[str] = set()  # names of values
        self._blank: dict[str, int] = defaultdict(int)  # how often each number is NaN or null

    def read_categories(self, categories: list[dict[str, Any]]) -> None:
        drawings = self.drawings
        ids: list[Any] = [_plain_id(category["id"]) for category in categories]
        if len(set(ids)) < len(ids):
            raise ValueError("two categories have the same id")
        if not all(isinstance(number, int) for number in ids):
            self._numbered = {given: number for number, given in enumerate(ids)}
            ids = list(self._numbered.values())
        drawings.categories = dict(zip(ids, _category_names(self._path, categories), strict=True))
        for number, category in zip(ids, categories, strict=True):
            self._points_of[number] = names = distinct_names(list(map(str, category.get("keypoints") or [])))
            if order := category.get("flip_idx"):  # as in YOLO's data.yaml
                stated = {name: names[at] for name, at in zip(names, order, strict=True)}
                drawings.counterparts = (drawings.counterparts or {}) | stated
            bones = category.get("skeleton") or []
            first = 0 if any(0 in bone for bone in bones) else 1
            known = [(a - first, b - first) for a, b in bones if max(a, b) - first < len(names)]
            drawings.skeleton += [(names[a], names[b]) for a, b in known]
        drawings.keypoints = list(dict.fromkeys(name for names in self._points_of.values() for name in names))
        drawings.counterparts = drawings.counterparts or counterparts_by_name(drawings.keypoints)

    def read_images(self, entries: list[dict[str, Any]], parts: list[str]) -> None:
        catalogue = self._catalogue
        drawings = self.drawings
        names = [str(entry.get("file_name") or entry["coco_url"]) for entry in entries]
        spelled: dict[Hashable, list[int | None]] = defaultdict(list)
        for entry, name, (found, _) in zip(entries, names, catalogue.find(names, parts), strict=True):
            if entry["id"] in self._images:
                raise ImgpackError(f"{self._path}: two images have the id {entry['id']!r}. Give each its own.")
            self._images[entry["id"]] = image = found[0] if len(found) == 1 else None
            spelled[_plain_id(entry["id"])].append(image)
            if image is None:
                cause = f"could be {listed((catalogue.keys[each] for each in found), 3)}" if found else "has no image"
                catalogue.strays.append(Rejection(name, f"its entry in {drawings.name} {cause}"))
                continue
            if image in drawings.objects:
                catalogue.reject(image, f"{drawings.name} lists it twice")
            drawings.objects[image] = []
            catalogue.with_entry.add(image)
            catalogue.new_extras[image]["image_id"] = entry["id"]
            if entry.get("width") and entry.get("height"):
                drawings.sizes[image] = int(float(entry["width"])), int(float(entry["height"]))
        self._images = {plain: images[0] for plain, images in spelled.items() if len(images) == 1} | self._images
        if not drawings.objects:
            raise catalogue.none_found(self._path, "images", names)

    def read_annotation(self, annotation: dict[str, Any]) -> None:
        if (image := self._image_of(annotation)) is None:
            return
        try:
            if "caption" in annotation and not annotation.keys() & {"bbox", "segmentation"}:
                self.drawings.captions.setdefault(image, []).append(annotation["caption"].strip())
            else:
                self.drawings.has_objects = True
                self.drawings.objects[image].append(self._drawn(annotation, image))
        except (*_MALFORMED, ImageError) as error:
            which = f"annotation {annotation.get('id')} of {self.drawings.name}"
            self._catalogue.reject(image, f"{which} is malformed: {_fault(annotation, error)}")

    def outline_upright_boxes(self) -> None:
        """If some boxes are rotated, and so have outlines, gives the upright boxes outlines too."""
        if not self.has_turned_boxes:
            return
        for objects in self.drawings.objects.values():
            for at, each in enumerate(objects):
                if each.outline is None:
                    objects[at] = each._replace(outline=msgspec.json.encode(box_as_outline(each.box)))

    def voice_doubts(self) -> None:
        if self._unread:
            self._catalogue.left_out[f"the objects' {listed(map(repr, sorted(self._unread)), 6)}"] = None
        for name, count in self._blank.items():
            warn(f"{self._path}: the {name} of {count:,} annotations is NaN or null, and is taken as 0. Fill it in.")

    def _image_of(self, annotation: dict[str, Any]) -> int | None:
        if "segments_info" in annotation:
            cause = "it lists panoptic segments, which are not read"
            raise ImgpackError(f"{self._path}: {cause}. Give class masks with --masks.")
        given = annotation["image_id"]
        if (spelled := given if given in self._images else _plain_id(given)) not in self._images:
            cause = f"it is for image {given!r}, which {self.drawings.name} does not list"
            self._catalogue.strays.append(Rejection(f"annotation {annotation.get('id')}", cause))
            return None
        image = self._images[spelled]
        return image if image in self._catalogue.wanted else None

    def _drawn(self, annotation: dict[str, Any], image: int) -> Drawn:
        category = self._category(annotation["category_id"])
        outline = standard_outline(annotation.get("segmentation"))
        if outline and not annotation.get("bbox"):
            box = box_of_outline(outline)
        else:
            box = corners(annotation["bbox"], self._form)
            if outline and self._misses(outline, box):
                self.drawings.with_stray_outline.add(image)
        if not outline and (degrees := _rotation(annotation)):
            outline = box_as_outline(box, degrees)
            box = box_of_outline(outline)
            self.has_turned_boxes = True
        numbers = {"iscrowd": 0, "category_id": category} | self._numbers(annotation)
        keypoints = self._keypoints(annotation.get("keypoints"), category)
        return Drawn(box, category, numbers, keypoints, msgspec.json.encode(outline) if outline else None)

    def _category(self, given: Any) -> int:
        plain = _plain_id(given)
        number = self._numbered.get(plain) if self._numbered else plain
        if not isinstance(number, int):
            raise ValueError(f"its category {given!r} is not listed")
        return int(number)

    def _misses(self, outline: Any, box: list[float]) -> bool:
        if isinstance(outline, list):
            return misses(box_of_outline(outline), box)
        self._runs_drawn += 1
        with contextlib.suppress(*_MALFORMED, ImageError):  # packing reports a malformed RLE
            return self._runs_drawn <= _MOST_RUNS_DRAWN and misses(box_of_outline(outline), box)
        return False

    def _numbers(self, annotation: dict[str, Any]) -> dict[str, Any]:
        numbers = {}
        for name in annotation.keys() - _READ:
            value = _plain_id(annotation[name]) if name == "id" else annotation[name]
            if isinstance(value, int | float):
                numbers[name] = value
            elif value and name in _NUMBERS:
                numbers[name] = _NUMBERS[name](value)
            elif value:
                self._unread.add(name)
            elif value is None and name in ("area", "score"):
                self._blank[name] += 1
        return numbers

    def _keypoints(self, points: list[Any] | None, category: int) -> dict[str, list[float]] | None:
        if not points:
            return None
        if isinstance(points[0], list):
            points = [number for point in points for number in point]
        names = self._points_of.get(category) or [str(number) for number in range(len(points) // 3)]
        if len(points) != 3 * len(names):
            raise ValueError(f"it has {len(points)} numbers for {len(names)} keypoints")
        return {name: list(map(float, points[3 * at : 3 * at + 3])) for at, name in enumerate(names)}


def _rotation(annotation: dict[str, Any]) -> float:
    """CVAT writes a turned box as it was before the turn, and the degrees among its attributes."""
    attributes = annotation.get("attributes")
    degrees = attributes.get("rotation") if isinstance(attributes, dict) else None
    return degrees % 360 if isinstance(degrees, int | float) and not isinstance(degrees, bool) else 0


def _fault(annotation: dict[str, Any], error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"it lacks {error}"
    for name in ("bbox", "segmentation", "keypoints"):
        if isinstance(annotation.get(name), list) and b"null" in msgspec.json.encode(annotation[name]):
            return f"its {name} has a NaN, an infinity or a null among its numbers"
    return str(error)
