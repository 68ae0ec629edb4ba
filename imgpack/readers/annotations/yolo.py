"""YOLO: a text file for each image, with a line for each box, polygon or pose, in fractions of the picture's size."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable
from pathlib import Path

import msgspec

from imgpack.errors import DamagedError, ImgpackError, MisreadWarning, counted, listed, warn
from imgpack.options import OpenOptions
from imgpack.readers.annotations.catalogue import ImageCatalogue
from imgpack.readers.annotations.companions import Companions, account_for_strays
from imgpack.readers.annotations.drawings import Drawings, Drawn, box_around, class_names, corners, in_pixels
from imgpack.readers.annotations.yolo_config import YoloConfig, read_config
from imgpack.readers.annotations.yolo_doubts import pose_shape
from imgpack.readers.annotations.yolo_splits import split_trees, warn_if_splits_are_mixed
from imgpack.readers.folders.names import is_yaml
from imgpack.readers.folders.tree import LocalTree
from imgpack.readers.kinds import kind_of_most
from imgpack.readers.labels.text import decoded_text, read_text

_NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_TURNED_BOX = 8  # numbers: its four corners
_MOST_SHARE = 2  # of the picture, for a box that reaches outside
_DECIMALS = 3  # of a polygon's pixels
_FILES_TRIED = 16
_LINES_TRIED = 256
_TASKS_WITH_POLYGONS = ("segment", "obb")


def read_by_config(path: str, catalogue: ImageCatalogue, parts: list[str] | None, options: OpenOptions) -> Drawings:
    """`parts` are those that the data.yaml gave as a source; None if it was given as annotations."""
    config = read_config(path, options.encoding)
    if parts is None:
        parts = list(catalogue.views)
        warn_if_splits_are_mixed(path, config, catalogue, options.encoding)
    files = {}
    for part in parts:
        folder = catalogue.views[part].path
        folders = dict.fromkeys([folder, os.path.realpath(folder)])  # Ultralytics looks where a link leads
        for image in catalogue.numbers[part]:
            places = (place for each in folders for place in _places(f"{each}/{catalogue.keys[image]}"))
            if file := next(filter(os.path.exists, places), None):
                files[image] = file
    if not files:
        cause = f"no image of {catalogue.path} has a .txt file beside it, or under `labels` in the place of `images`"
        raise ImgpackError(f"{path}: {cause}. Give the images' folder, and that of the files as --annotations.")
    tree = LocalTree("")
    if (kind := kind_of_most(tree, list(files.values()), options.encoding, _FILES_TRIED)) and kind.way:
        raise ImgpackError(f"{path}: its text files hold {kind.refusal}")
    account_for_strays(catalogue, path, _present(files, catalogue), set(files.values()), "YOLO")
    return _read(os.path.basename(path), config, files, tree.read_file, catalogue, parts, options)


def read_for_pack(path: str, catalogue: ImageCatalogue, options: OpenOptions) -> Drawings:
    """A pack's images have no paths on disk, so their label files are found through the data.yaml's image folders."""
    folders = {split: tree.path for split, tree in split_trees(path, options.encoding).items()}
    files = {}
    for part, numbers in catalogue.numbers.items():
        own = {folder for split, folder in folders.items() if part.endswith(f"/{split}")} or set(folders.values())
        for image in numbers:
            each = (next(filter(os.path.exists, _places(f"{folder}/{catalogue.keys[image]}")), "") for folder in own)
            found = sorted(filter(None, each))
            if len(found) > 1:
                catalogue.reject(image, f"its YOLO file could be any of {listed(found, 3)}")
            elif found:
                files[image] = found[0]
    config = read_config(path, options.encoding)
    parts = list(catalogue.views)
    return _read(os.path.basename(path), config, files, LocalTree("").read_file, catalogue, parts, options)


def _places(image: str) -> tuple[str, str]:
    """An image's file lies where the image does, but under `labels` in the place of `images`; or beside it."""
    stem = posixpath.splitext(image)[0]
    return "/labels/".join(stem.rsplit("/images/", 1)) + ".txt", stem + ".txt"


def _present(files: dict[int, str], catalogue: ImageCatalogue) -> list[str]:
    """Lists the text files in the label folders that were found.

    Those with an image on disk are left out, since a list may have skipped it.
    """
    present = []
    by_folder = {posixpath.dirname(file): image for image, file in files.items()}
    for folder, image in sorted(by_folder.items()):
        images = posixpath.dirname(f"{catalogue.folder_of(image)}/{catalogue.keys[image]}")
        with_image = {posixpath.splitext(name)[0] for name in os.listdir(images) if not name.endswith(".txt")}
        texts = (name for name in sorted(os.listdir(folder)) if name.endswith(".txt"))
        present += [f"{folder}/{name}" for name in texts if name.removesuffix(".txt") not in with_image]
    return present


def read_folder(folder: Companions, extension: str, catalogue: ImageCatalogue, options: OpenOptions) -> Drawings:
    files = {image: entry.key for image, entry in folder.matched(catalogue, "YOLO", extension).items()}
    config, name = _config_near(Path(folder.tree.path), options)
    if not name:
        config, name = _names_among(folder, files.values(), options)
    parts = list(catalogue.views)
    drawings = _read(folder.where + name, config, files, folder.tree.read_file, catalogue, parts, options)
    drawings.folder = folder.tree.path
    return drawings


def _config_near(folder: Path, options: OpenOptions) -> tuple[YoloConfig, str]:
    """Finds the class names in the label folder or its dataset's root. Also returns a phrase that names their file."""
    # In `set/labels/train` and `set/train/labels`, the set is two folders up. Elsewhere that is other data.
    reach = 2 if "labels" in folder.parts[-2:] else 1
    for place in (folder, *folder.parents[:reach]) if folder.is_dir() else ():
        configs = [file for file in place.iterdir() if is_yaml(file.name) and b"names" in file.read_bytes()]
        if len(configs) == 1:
            return read_config(str(configs[0]), options.encoding), f", with {configs[0].name}"
        if file := _name_file(place):
            return YoloConfig(_names_in(file, options)), f", with {file.name}"
    return YoloConfig(), ""


def _names_among(folder: Companions, keys: Iterable[str], options: OpenOptions) -> tuple[YoloConfig, str]:
    """As `_config_near`, where each split or batch has its own copy of the names."""
    places = sorted(set(map(posixpath.dirname, keys)))
    files = [_name_file(Path(folder.tree.path, place)) for place in places]
    lists = {file: _names_in(file, options) for file in files if file}
    if not lists:
        return YoloConfig(), ""
    longest = max(lists, key=lambda file: len(lists[file]))  # an editor adds a class when it is first used
    if others := [file for file, names in lists.items() if names != lists[longest][: len(names)]]:
        cause = f"{longest} and {others[0]} number the classes differently, so the objects keep their bare numbers"
        warn(f"{folder.where}: {cause}. Pack each folder by itself, and then join the packs.", MisreadWarning)
        return YoloConfig(), ""
    if None in files or options.classes is not None:  # a folder's list says nothing of another's, and the user's wins
        return YoloConfig(), ""
    return YoloConfig(lists[longest]), f", with {longest.name}"


def _name_file(folder: Path) -> Path | None:
    return next(filter(Path.is_file, (folder / name for name in _NAME_FILES)), None)


def _names_in(file: Path, options: OpenOptions) -> list[str]:
    return [line.strip() for line in read_text(file, options.encoding).strip().split("\n")]


def _read(
    name: str,
    config: YoloConfig,
    files: dict[int, str],
    read: Callable[[str], bytes],
    catalogue: ImageCatalogue,
    parts: list[str],
    options: OpenOptions,
) -> Drawings:
    drawings = _described(name, config, options.box_format)
    form = "xyxy" if options.box_format == "xyxy" else "cxcywh"
    first_lines: list[list[float]] = []
    with_repeats = []
    for part in parts:
        images = [image for image in catalogue.numbers[part] if image in catalogue.frames]
        for image in images:
            drawings.objects[image] = []
            if image not in files:
                drawings.unlisted.add(image)
                continue
            try:
                lines = _lines(decoded_text(read(files[image]), options.encoding))
                if len(distinct := list(dict.fromkeys(lines))) < len(lines):
                    with_repeats.append(posixpath.basename(files[image]))
                if len(first_lines) < _LINES_TRIED:
                    first_lines += (list(line[1:]) for line in distinct)
                size = catalogue.size_drawn_at(image)
                drawings.objects[image] = [_drawn(line, form, size, config) for line in distinct]
            except (ValueError, OverflowError, DamagedError) as error:
                cause = f"{posixpath.basename(files[image])} cannot be read as YOLO's: {error}"
                catalogue.reject(image, cause.rstrip("."))
        without = sum(image not in files for image in images)
        backgrounds = f"; {counted(without, 'image')} with no file, and so no objects" if without else ""
        catalogue.note(f"YOLO's text files, by {name}{backgrounds}", images)
    if with_repeats:
        cause = f"a line is repeated in {counted(len(with_repeats), 'file')} ({listed(with_repeats, 3)})"
        warn(f"{name}: {cause}, and counts once, as in Ultralytics. Remove the repeats.")
    if not config.kpt_shape and config.task not in _TASKS_WITH_POLYGONS:
        _warn_of_poses(name, first_lines, config)
    return drawings


def _described(name: str, config: YoloConfig, box_format: str | None) -> Drawings:
    """Returns empty drawings that have the config's classes and keypoints."""
    names = class_names(name, list(config.categories.values()))
    drawings = Drawings(name, categories=dict(zip(config.categories, names, strict=True)))
    drawings.is_form_assumed = not box_format
    drawings.are_in_shares = True
    drawings.is_by_centres = True
    # Ultralytics' xywh starts with the centre, but imgpack's with a corner.
    drawings.takes_box_format = box_format != "xywh"
    drawings.keypoints = [str(number) for number in range(config.kpt_shape[0] if config.kpt_shape else 0)]
    if order := config.flip_idx or ([0] if len(drawings.keypoints) == 1 else None):
        drawings.counterparts = dict(zip(drawings.keypoints, map(str, order), strict=False))
    return drawings


def _lines(text: str) -> list[tuple[float, ...]]:
    if "." not in text:
        text = re.sub(r"(?<=[0-9]),(?=[0-9])", ".", text)  # spaces separate the numbers, so these are decimal commas
    try:
        return [tuple(map(float, cells)) for cells in map(str.split, text.split("\n")) if cells]
    except ValueError as error:
        cell = str(error).partition(": ")[2]
        raise ValueError(
            f"{cell} is no number; expected a class number and coordinates, separated by spaces"
        ) from error


def _warn_of_poses(name: str, lines: list[list[float]], config: YoloConfig) -> None:
    """For lines that were read without a kpt_shape."""
    lengths = set(map(len, lines))
    where = "the data.yaml" if config.is_from_yaml else "a data.yaml with their `names`, and give it as --annotations"
    if shape := pose_shape(lines):
        cause = "every line seems to hold a box and its keypoints, and so may be a pose and no polygon"
        warn(f"{name}: {cause}. Put `kpt_shape: {shape}`, or for polygons `task: segment`, in {where}.", MisreadWarning)
    elif not config.is_from_yaml and len(lengths) == 1 and min(lengths) > _TURNED_BOX:
        cause = f"every line has {min(lengths)} numbers, which are taken as a polygon but may be a pose"
        warn(f"{name}: {cause}. Give their data.yaml as --annotations.")


def _drawn(line: tuple[float, ...], form: str, size: tuple[int, int], config: YoloConfig) -> Drawn:
    category, *shares = line
    if not category.is_integer():
        raise ValueError(f"a line starts with {category:g}, which is no class")
    if max(shares[:4], default=0) > _MOST_SHARE:
        raise ValueError("an object lies outside the picture; its numbers seem to be pixels, not fractions from 0 to 1")
    box = in_pixels(corners(shares[:4], form), size) if len(shares) >= 4 else []
    if len(shares) in (4, 5):
        return Drawn(box, int(category), {"confidence": shares[4]} if shares[4:] else {})
    if config.kpt_shape and len(shares) == 4 + config.kpt_shape[0] * config.kpt_shape[1]:
        return Drawn(box, int(category), keypoints=_keypoints(shares[4:], config.kpt_shape[1], size))
    if config.kpt_shape or len(shares) < 6 or len(shares) % 2:
        cause = "are no box, no polygon, and no pose that a data.yaml's kpt_shape describes"
        raise ValueError(f"a line's {len(shares)} numbers {cause}")
    points = in_pixels(shares, size)
    polygon = [round(number, _DECIMALS) for number in points]
    return Drawn(box_around(points), int(category), outline=msgspec.json.encode([polygon]))


def _keypoints(shares: list[float], each: int, size: tuple[int, int]) -> dict:
    points = {}
    for at in range(0, len(shares), each):
        x, y, *stated = shares[at : at + each]
        is_labelled = min(x, y) >= 0 and max(x, y) > 0
        usual_visibility = 2.0 if is_labelled else 0.0
        points[str(at // each)] = [*in_pixels((x, y), size), stated[0] if stated else usual_visibility]
    return points
