"""COCO's JSON: boxes, polygons, run lengths, keypoints and captions."""

import os
import re
from typing import Any

import msgspec

from imgpack.dataset import Rejection
from imgpack.errors import ImgpackError, listed
from imgpack.fields import distinct_names
from imgpack.readers.annotations.drawings import Drawings, Drawn, box_around, corners, counterparts_by_name
from imgpack.readers.annotations.gallery import Gallery

Document = dict[str, msgspec.Raw]  # parsed a piece at a time, since the polygons would take gigabytes as floats
_READ = {"bbox", "segmentation", "keypoints", "image_id", "category_id"}
_NUMBERS = {"iscrowd": int, "area": float}  # which some tools write as text
_MALFORMED = (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError)


def as_coco(path: str, text: str) -> Document | None:
    """None if the text is some other JSON."""
    try:
        document = msgspec.json.decode(text, type=Document)
    except (msgspec.MsgspecError, RecursionError) as error:
        if re.match(r'\s*\{\s*"(info|licenses|images|annotations|categories|type)"\s*:', text):
            raise ImgpackError(f"{path}: it is not whole JSON ({error}). Get a whole copy.") from error
        return None
    return document if "images" in document and document.keys() & {"annotations", "categories"} else None


def read_coco(path: str, document: Document, gallery: Gallery, parts: list[str], box_format: str | None) -> Drawings:
    drawings = Drawings(os.path.basename(path), has_objects=False)
    try:
        points_of = _read_categories(msgspec.json.decode(document.get("categories", b"[]")), drawings)
        images = _read_images(path, msgspec.json.decode(document["images"]), gallery, parts, drawings)
        annotations = msgspec.json.decode(document.get("annotations", b"[]"), type=list[msgspec.Raw])
        unread: set[str] = set()
        for annotation in map(msgspec.json.decode, annotations):
            if (image := _image_of(path, annotation, images, gallery)) is None:
                continue
            try:
                _read_annotation(annotation, image, points_of, box_format or "xywh", drawings, unread)
            except _MALFORMED as error:
                cause = f"it lacks {error}" if isinstance(error, KeyError) else error
                gallery.reject(image, f"annotation {annotation.get('id')} of {drawings.name} is malformed: {cause}")
    except ImgpackError:
        raise
    except _MALFORMED as error:
        cause = f"its images, annotations and categories are not as COCO's are (at {error})"
        raise ImgpackError(f"{path}: {cause}. Mend it, or export it again.") from error
    drawings.has_objects |= not drawings.captions
    if unread:
        gallery.left_out[f"the objects' {listed(map(repr, sorted(unread)), 6)}"] = None
    gallery.note(f"COCO's JSON in {drawings.name}", list(drawings.objects))
    return drawings


def _read_categories(categories: list[dict[str, Any]], drawings: Drawings) -> dict[int, list[str]]:
    """Returns each category's keypoints."""
    ids = [int(category["id"]) for category in categories]
    if len(set(ids)) < len(ids):
        raise ValueError("a category's id, which is used twice")
    drawings.categories = dict(zip(ids, distinct_names([str(each["name"]) for each in categories]), strict=True))
    points_of = {}
    for number, category in zip(ids, categories, strict=True):
        points_of[number] = names = distinct_names(list(map(str, category.get("keypoints") or [])))
        if order := category.get("flip_idx"):  # as in YOLO's data.yaml
            stated = {name: names[at] for name, at in zip(names, order, strict=True)}
            drawings.counterparts = (drawings.counterparts or {}) | stated
        bones = category.get("skeleton") or []
        first = 0 if any(0 in bone for bone in bones) else 1
        drawings.skeleton += [(names[a - first], names[b - first]) for a, b in bones if max(a, b) - first < len(names)]
    drawings.keypoints = list(dict.fromkeys(name for names in points_of.values() for name in names))
    drawings.counterparts = drawings.counterparts or counterparts_by_name(drawings.keypoints)
    return points_of


def _read_images(
    path: str, entries: list[dict[str, Any]], gallery: Gallery, parts: list[str], drawings: Drawings
) -> dict[Any, int | None]:
    """Returns the gallery's image for each id."""
    names = [str(entry.get("file_name") or entry["coco_url"]) for entry in entries]
    images: dict[Any, int | None] = {}
    for entry, name, (found, _) in zip(entries, names, gallery.find(names, parts), strict=True):
        if entry["id"] in images:
            raise ImgpackError(f"{path}: two images have the id {entry['id']!r}. Give each its own.")
        images[entry["id"]] = image = found[0] if len(found) == 1 else None
        if image is None:
            cause = f"could be {listed((gallery.keys[each] for each in found), 3)}" if found else "has no image"
            gallery.strays.append(Rejection(name, f"its entry in {drawings.name} {cause}"))
            continue
        if image in drawings.objects:
            gallery.reject(image, f"{drawings.name} lists it twice")
        drawings.objects[image] = []
        gallery.new_extras[image]["image_id"] = entry["id"]
        if entry.get("width") and entry.get("height"):
            drawings.sizes[image] = int(entry["width"]), int(entry["height"])
    if not drawings.objects:
        raise gallery.none_found(path, "images", names)
    return images


def _image_of(path: str, annotation: dict[str, Any], images: dict[Any, int | None], gallery: Gallery) -> int | None:
    if "segments_info" in annotation:
        raise ImgpackError(f"{path}: it lists panoptic segments, which are not read. Give class masks with --masks.")
    if annotation["image_id"] not in images:
        cause = f"it is for image {annotation['image_id']!r}, which {os.path.basename(path)} does not list"
        gallery.strays.append(Rejection(f"annotation {annotation.get('id')}", cause))
        return None
    image = images[annotation["image_id"]]
    return image if image in gallery.wanted else None


def _read_annotation(
    annotation: dict[str, Any],
    image: int,
    points_of: dict[int, list[str]],
    form: str,
    drawings: Drawings,
    unread: set[str],
) -> None:
    if "caption" in annotation and not annotation.keys() & {"bbox", "segmentation"}:
        drawings.captions.setdefault(image, []).append(annotation["caption"].strip())
        return
    drawings.has_objects = True
    category, outline = int(annotation["category_id"]), annotation.get("segmentation")
    numbers: dict[str, Any] = {"iscrowd": 0, "category_id": category}
    for name in annotation.keys() - _READ:
        if isinstance(annotation[name], int | float):
            numbers[name] = annotation[name]
        elif annotation[name] and name in _NUMBERS:
            numbers[name] = _NUMBERS[name](annotation[name])
        elif annotation[name]:
            unread.add(name)
    keypoints = None
    if points := annotation.get("keypoints"):
        names = points_of.get(category) or [str(number) for number in range(len(points) // 3)]
        if len(points) != 3 * len(names):
            raise ValueError(f"it has {len(points)} numbers for {len(names)} keypoints")
        keypoints = {name: list(map(float, points[3 * at : 3 * at + 3])) for at, name in enumerate(names)}
    if annotation.get("bbox") or not (outline and isinstance(outline, list)):
        box = corners(annotation["bbox"], form)
    else:
        box = box_around([float(number) for polygon in outline for number in polygon])
    encoded = msgspec.json.encode(outline) if outline else None
    drawings.objects[image].append(Drawn(box, category, numbers, keypoints, encoded))
