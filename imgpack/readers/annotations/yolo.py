"""YOLO: a text file for each image, with a line for each object's box, polygon or pose, in shares of the picture."""

import os
import posixpath
from collections.abc import Callable
from pathlib import Path

import msgspec

from imgpack.errors import DamagedError, ImgpackError, counted, warn
from imgpack.fields import distinct_names
from imgpack.options import OpenOptions
from imgpack.readers.annotations.companions import Companions, account_for_strays
from imgpack.readers.annotations.drawings import Drawings, Drawn, box_around, corners, in_pixels
from imgpack.readers.annotations.gallery import Gallery
from imgpack.readers.annotations.yolo_config import YoloConfig, read_config
from imgpack.readers.folders.names import is_yaml
from imgpack.readers.folders.tree import LocalTree
from imgpack.readers.labels.text import decoded_text, read_text

_NAME_FILES = ("classes.txt", "obj.names", "classes.names")
_TURNED_BOX = 8  # numbers: its four corners
_DECIMALS = 3  # of a polygon's pixels


def read_by_config(path: str, gallery: Gallery, parts: list[str], options: OpenOptions) -> Drawings:
    """An image's file lies where the image does, but under `labels` in the place of `images`; or beside it."""
    files = {}
    for image in (image for part in parts for image in gallery.numbers[part]):
        stem = posixpath.splitext(f"{gallery.folder_of(image)}/{gallery.keys[image]}")[0]
        places = ("/labels/".join(stem.rsplit("/images/", 1)) + ".txt", stem + ".txt")
        if file := next(filter(os.path.exists, places), None):
            files[image] = file
    if not files:
        cause = f"no image of {gallery.path} has a .txt file beside it, or under `labels` in the place of `images`"
        raise ImgpackError(f"{path}: {cause}. Give the images' folder, and that of the files as --annotations.")
    folders = sorted({posixpath.dirname(file) for file in files.values()})
    present = [f"{folder}/{name}" for folder in folders for name in sorted(os.listdir(folder)) if name.endswith(".txt")]
    account_for_strays(gallery, path, present, set(files.values()), "YOLO")
    config, read = read_config(path, options.encoding), LocalTree("").read_file
    return _read(os.path.basename(path), config, files, read, gallery, parts, options)


def read_folder(folder: Companions, gallery: Gallery, options: OpenOptions) -> Drawings:
    files = {image: entry.key for image, entry in folder.matched(gallery, "YOLO", "txt").items()}
    config, name = _config_near(Path(folder.tree.path), options)
    return _read(folder.where + name, config, files, folder.tree.read_file, gallery, list(gallery.views), options)


def _config_near(folder: Path, options: OpenOptions) -> tuple[YoloConfig, str]:
    """The names that lie with the files, or in the set that they are part of; and where they are, in words."""
    # In `set/labels/train` and `set/train/labels`, the set is two folders up. Elsewhere that is other data.
    reach = 2 if "labels" in folder.parts[-2:] else 1
    for place in (folder, *folder.parents[:reach]) if folder.is_dir() else ():
        configs = [file for file in place.iterdir() if is_yaml(file.name) and b"names" in file.read_bytes()]
        if len(configs) == 1:
            return read_config(str(configs[0]), options.encoding), f", with {configs[0].name}"
        for file in filter(Path.is_file, (place / name for name in _NAME_FILES)):
            names = [line.strip() for line in read_text(file, options.encoding).strip().split("\n")]
            return YoloConfig(names), f", with {file.name}"
    return YoloConfig(), ""


def _read(
    name: str,
    config: YoloConfig,
    files: dict[int, str],
    read: Callable[[str], bytes],
    gallery: Gallery,
    parts: list[str],
    options: OpenOptions,
) -> Drawings:
    categories = dict(zip(config.categories, distinct_names(list(config.categories.values())), strict=True))
    drawings, lengths = Drawings(name, categories=categories), set[int]()
    drawings.keypoints = [str(number) for number in range(config.kpt_shape[0] if config.kpt_shape else 0)]
    if order := config.flip_idx or ([0] if len(drawings.keypoints) == 1 else None):
        drawings.counterparts = dict(zip(drawings.keypoints, map(str, order), strict=False))
    for part in parts:
        images = [image for image in gallery.numbers[part] if image in gallery.frames]
        for image in images:
            drawings.objects[image] = []
            try:
                text = decoded_text(read(files[image]), options.encoding) if image in files else ""
                for cells in filter(None, map(str.split, text.split("\n"))):
                    drawings.objects[image].append(_drawn(cells, gallery.frames[image].size, config))
                    lengths.add(len(cells) - 1)
            except (ValueError, OverflowError, DamagedError) as error:
                gallery.reject(
                    image, f"{posixpath.basename(files[image])} cannot be read as YOLO's: {error}".rstrip(".")
                )
        without = sum(image not in files for image in images)
        backgrounds = f"; {counted(without, 'image')} with no file, and so no objects" if without else ""
        gallery.note(f"YOLO's text files, by {name}{backgrounds}", images)
        if images and without == len(images):
            warn(f"{gallery.views[part].path}: no image has a YOLO file, so none has objects. Check where those are.")
    if not config.is_from_yaml and len(lengths) == 1 and min(lengths) > _TURNED_BOX:
        cause = f"every line has {min(lengths)} numbers, which are taken as a polygon but may be a pose"
        warn(f"{name}: {cause}. Give their data.yaml as --annotations.")
    return drawings


def _drawn(cells: list[str], size: tuple[int, int], config: YoloConfig) -> Drawn:
    category, *shares = map(float, cells)
    if not category.is_integer():
        raise ValueError(f"a line starts with {cells[0]}, which is no class")
    box = in_pixels(corners(shares[:4], "cxcywh"), size) if len(shares) >= 4 else []
    if len(shares) in (4, 5):
        return Drawn(box, int(category), {"confidence": shares[4]} if shares[4:] else {})
    if config.kpt_shape and len(shares) == 4 + config.kpt_shape[0] * config.kpt_shape[1]:
        return Drawn(box, int(category), keypoints=_keypoints(shares[4:], config.kpt_shape[1], size))
    if config.kpt_shape or len(shares) < 6 or len(shares) % 2:
        raise ValueError(
            f"a line's {len(shares)} numbers are no box, no polygon, and no pose that a data.yaml describes"
        )
    points = in_pixels(shares, size)
    polygon = [round(number, _DECIMALS) for number in points]
    return Drawn(box_around(points), int(category), outline=msgspec.json.encode([polygon]))


def _keypoints(shares: list[float], each: int, size: tuple[int, int]) -> dict:
    points = {}
    for at in range(0, len(shares), each):
        x, y, *stated = shares[at : at + each]
        is_labelled = min(x, y) >= 0 and max(x, y) > 0
        points[str(at // each)] = [*in_pixels((x, y), size), stated[0] if stated else 2.0 * is_labelled]
    return points
