"""Reads annotations for some of a pack's images, and fits them to the pictures as they are stored."""

from typing import NamedTuple

import numpy as np

from imgpack.dataset import Rejection, View, name_some
from imgpack.errors import ImageError, ImgpackError, MisreadWarning, counted, listed, warn
from imgpack.fields import OUTLINES, Objects, Outlines
from imgpack.fields.objects import Columns
from imgpack.images import UPRIGHT, Frame, turn
from imgpack.options import OpenOptions
from imgpack.readers.annotations import yolo
from imgpack.readers.annotations.apply import Annotating
from imgpack.readers.annotations.catalogue import ImageCatalogue
from imgpack.readers.annotations.drawings import Drawings
from imgpack.readers.annotations.fitting import object_stores
from imgpack.readers.steps import config_path
from imgpack.storage import join


class PatchedImage(NamedTuple):
    split: str
    row: int
    size: tuple[int, int]  # as it is stored
    columns: Columns
    outlines: bytes | None


class ObjectPatch(NamedTuple):
    name: str  # for messages
    objects: Objects  # with the files' own classes and numbers
    has_outlines: bool
    is_table: bool
    images: list[PatchedImage]


def read_patch(views: dict[str, View], options: OpenOptions) -> ObjectPatch:
    """Reads the new objects for `views`, which are whole packs by split. A fault in any named image is an error."""
    name = " + ".join(options.annotation_paths)
    splits = {_part(split, view): split for split, view in views.items()}
    catalogue = ImageCatalogue({part: views[split] for part, split in splits.items()}, options.drawn_on)
    stored = _stored_frames(catalogue)
    catalogue.frames = stored | _original_frames(catalogue)
    found = _drawings(catalogue, options)
    catalogue.wanted = {image for drawings in found for image in drawings.objects.keys() - drawings.unlisted}
    _settle_frames(name, found, catalogue, stored)
    stores = object_stores(found, catalogue)

    images = []
    for part, store in stores.items():
        chosen = [image for image in catalogue.wanted_in([part]) if image not in catalogue.causes]
        rows = np.array(chosen, np.int64) - catalogue.numbers[part].start
        for image, row, contents in zip(chosen, rows.tolist(), store.contents(rows), strict=True):
            size = stored[image].size
            try:
                fitted = {
                    field.name: field.packed(contents[field.name], catalogue.frames[image], size, 0)
                    for field in store.fields
                }
                images.append(PatchedImage(splits[part], row, size, fitted[store.fields[0].name], fitted.get(OUTLINES)))
            except ImageError as error:
                catalogue.reject(image, str(error))
    faults = [
        Rejection(join(splits[catalogue.parts[image]], catalogue.keys[image]), cause)
        for image, cause in catalogue.causes.items()
    ]
    if faults:
        raise ImgpackError(f"{name}: nothing was changed, since {name_some(faults)}. Mend or remove those entries.")
    if not images:
        raise ImgpackError(f"{name}: it names no image of {catalogue.path}. Name them by their keys.")
    if catalogue.strays:
        warn(f"{name}: {len(catalogue.strays):,} of its entries are passed over: {name_some(catalogue.strays)}.")
    unread = list(catalogue.left_out)
    if any(drawings.captions for drawings in found):
        unread.append("its captions")
    if unread:
        warn(f"{name}: the edit leaves out {'; '.join(unread)}.")
    objects, *others = next(iter(stores.values())).fields
    assert isinstance(objects, Objects)
    has_outlines = any(isinstance(field, Outlines) for field in others)
    return ObjectPatch(name, objects, has_outlines, any(drawings.path for drawings in found), images)


def _part(split: str, view: View) -> str:
    """Names a part.

    A file named after a split matches only `/split`, so packs made by --split, which shared a source, omit the slash.
    """
    manifest = view.source.manifest
    return split if manifest and manifest.options.get("split") else f"0/{split}"


def _stored_frames(catalogue: ImageCatalogue) -> dict[int, Frame]:
    frames: dict[int, Frame] = {}
    for part, view in catalogue.views.items():
        columns = (view.values(name).tolist() for name in Frame._fields)
        frames.update(zip(catalogue.numbers[part], map(Frame, *columns), strict=True))
    return frames


def _original_frames(catalogue: ImageCatalogue) -> dict[int, Frame]:
    """Returns the original frames of the pictures that packing shrank."""
    sizes = (size for view in catalogue.views.values() for size in view.original_sizes())
    return {image: Frame(*size) for image, size in enumerate(sizes) if size}


def _drawings(catalogue: ImageCatalogue, options: OpenOptions) -> list[Drawings]:
    annotating = Annotating(options)
    found = []
    for where in options.annotation_paths:
        if config := config_path(where, options):
            found.append(yolo.read_for_pack(config, catalogue, options))
        else:
            found += annotating.drawings(where, catalogue)
    if bare := [drawings.name for drawings in found if not drawings.has_objects]:
        raise ImgpackError(f"{bare[0]}: it has only captions, and an edit replaces objects. Pack again with it.")
    annotating.check_options_are_heeded(found)
    return found


def _settle_frames(name: str, found: list[Drawings], catalogue: ImageCatalogue, stored: dict[int, Frame]) -> None:
    """Objects are in the source's pixels, unless they state the size of the shrunk picture."""
    catalogue.frames = {image: catalogue.frames[image] for image in catalogue.wanted}
    stated = {image: size for drawings in found for image, size in drawings.sizes.items()}
    views = catalogue.views.values()
    is_rewritten = np.concatenate([view.values("crc") != view.values("source_crc") for view in views])
    in_doubt = []
    for image in sorted(catalogue.wanted):
        frame = catalogue.frames[image]
        size = stated.get(image)
        in_pixels = [drawings for drawings in found if not drawings.are_in_shares]
        boxes = [each.box for drawings in in_pixels for each in drawings.objects.get(image, ())]
        is_turned = catalogue.drawn_on == "stored" or (size != frame.size and size == frame.size[::-1])
        if is_turned and is_rewritten[image] and frame.orientation == UPRIGHT:
            cause = "its objects are from before any EXIF rotation, but packing rewrote it upright and without its tag"
            catalogue.reject(image, f"{cause}, so they must be drawn on the upright picture")
        elif size in (stored[image].size, turn(*stored[image])):
            catalogue.frames[image] = stored[image]
        elif frame != stored[image] and not size and boxes and (np.array(boxes)[:, 2:] <= stored[image].size).all():
            in_doubt.append(catalogue.keys[image])
    if in_doubt:
        cause = f"the boxes of {counted(len(in_doubt), 'image')} ({listed(in_doubt, 3)}) are taken to be in the pixels"
        remedy = "To settle it, state the width and height of the picture that they were drawn on"
        warn(f"{name}: {cause} of the source, though they would fit the shrunk pictures too. {remedy}.", MisreadWarning)
