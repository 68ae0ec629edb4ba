"""YOLO's `data.yaml`: where each split's images are, and what the classes and keypoints are."""

import dataclasses
import os
from typing import Any

import msgspec
import yaml

from imgpack.errors import ImgpackError, warn
from imgpack.readers.folders.names import SPLITS
from imgpack.readers.folders.patterns import SelectedFiles
from imgpack.readers.folders.tree import LocalTree
from imgpack.readers.labels.text import read_text

_Places = str | list[str] | None


@dataclasses.dataclass
class YoloConfig:
    """What else the file holds, such as a script to download the data, is passed over."""

    names: list[str] | dict[int, str] | None = None
    nc: int | None = None
    path: str | None = None
    train: _Places = None
    val: _Places = None
    valid: _Places = None
    validation: _Places = None
    test: _Places = None
    kpt_shape: tuple[int, int] | None = None
    flip_idx: list[int] | None = None
    is_from_yaml: bool = False  # and so would describe keypoints, if there were any

    @property
    def categories(self) -> dict[int, str]:
        names = self.names or [str(number) for number in range(min(self.nc or 0, 1 << 20))]
        return dict(enumerate(names)) if isinstance(names, list) else names


def read_config(path: str, encoding: str | None) -> YoloConfig:
    try:
        # This loader makes nothing but text, so no code runs, and a class called `no` keeps its name.
        content: Any = yaml.load(read_text(path, encoding), yaml.BaseLoader)
        given = {name: value for name, value in content.items() if value not in ("", "null", "~")}
        config = msgspec.convert(given | {"is_from_yaml": True}, YoloConfig, strict=False, str_keys=True)
    except (yaml.YAMLError, msgspec.MsgspecError, AttributeError, RecursionError) as error:
        cause = " ".join(str(error).split()) if not isinstance(error, AttributeError) else "it has no entries"
        raise ImgpackError(f"{path}: it cannot be read as YOLO's data.yaml ({cause}). Mend it.") from error
    points, numbers = config.kpt_shape or (1, 2)
    order = config.flip_idx
    if not config.categories or config.nc not in (None, len(config.categories)):
        raise ImgpackError(f"{path}: its `names` are missing, or are not as many as `nc` says. Mend it.")
    if not (0 < points < 1 << 16 and numbers in (2, 3)):
        raise ImgpackError(f"{path}: its kpt_shape is not [keypoints, 2 or 3]. Mend it.")
    if order and config.kpt_shape and sorted(order) != list(range(points)):
        raise ImgpackError(f"{path}: its flip_idx does not name each of its {points} keypoints once. Mend it.")
    return config


def split_trees(path: str, encoding: str | None) -> dict[str, LocalTree]:
    config, trees = read_config(path, encoding), {}
    for name, split in SPLITS.items():
        given = getattr(config, name) or []
        entries = [given] if isinstance(given, str) else given
        places = {entry: _resolved(path, config, entry) for entry in entries}
        if missing := [entry for entry, place in places.items() if place is None]:
            cause = f"{path}: its {name} images are not at {missing[0]!r}"
            if split != "test":  # exports often name a test split that they do not have
                raise ImgpackError(f"{cause}. Correct that entry, or its `path`.")
            warn(f"{cause}, so that split is left out. Correct that entry, or remove it.")
        elif places:
            trees[split] = _tree_of(list(filter(None, places.values())), encoding)
    if config.train and config.train in (config.val, config.valid, config.test):
        warn(f"{path}: it names the same images for training and for evaluation. Give each split its own.")
    if not trees:
        raise ImgpackError(f"{path}: it names no train, val or test images. Give it as --annotations for their folder.")
    return trees


def _resolved(path: str, config: YoloConfig, entry: str) -> str | None:
    """Ultralytics looks in a folder that its settings name, and Roboflow's exports start with a `../` too many."""
    folder, root = os.path.dirname(os.path.abspath(path)), os.path.expanduser(config.path or "")
    bases = [os.path.join(folder, root), os.path.join(folder, os.path.basename(root)), folder]
    if root:
        bases.append(os.path.abspath(root))
    tried = (os.path.join(base, each) for base in bases for each in (entry, entry.removeprefix("../")))
    return next((os.path.abspath(place) for place in tried if os.path.exists(place)), None)


def _tree_of(places: list[str], encoding: str | None) -> LocalTree:
    """Each place is a folder, or a text file with an image's path on each line."""
    if len(places) == 1 and os.path.isdir(places[0]):
        return LocalTree(places[0])
    paths: list[str] = []
    for place in places:
        if os.path.isdir(place):
            paths += (f"{place}/{entry.key}" for entry in LocalTree(place).walk() if not entry.is_folder)
        else:
            lines = filter(None, map(str.strip, read_text(place, encoding).split("\n")))
            paths += (os.path.abspath(os.path.join(os.path.dirname(place), line)) for line in lines)
    folder = os.path.commonpath([os.path.dirname(path) for path in paths or places])
    return SelectedFiles(folder, (os.path.relpath(path, folder) for path in paths), " ".join(places))
