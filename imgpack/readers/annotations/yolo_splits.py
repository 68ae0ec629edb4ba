"""Where the images of a data.yaml's splits are, by Ultralytics' rules."""

import contextlib
import json
import os
import sys
from pathlib import Path
from typing import NamedTuple

from imgpack.errors import ImgpackError, MisreadWarning, counted, listed, warn
from imgpack.readers.annotations.catalogue import ImageCatalogue
from imgpack.readers.annotations.yolo_config import YoloConfig, read_config
from imgpack.readers.folders.path_lists import ListedFiles, listed_paths
from imgpack.readers.folders.tree import LocalTree


class _SplitImages(NamedTuple):
    places: list[str]  # folders, and lists of paths
    folders: tuple[str, ...]  # each with a closing slash
    listed: set[str]

    def holds(self, path: str) -> bool:
        return path in self.listed or path.startswith(self.folders)

    def overlaps(self, other: "_SplitImages") -> bool:
        return any(map(self.holds, (*other.folders, *other.listed))) or any(map(other.holds, self.listed))


def split_trees(path: str, encoding: str | None) -> dict[str, LocalTree]:
    config = read_config(path, encoding)
    root, *other_roots = _roots(path, config)
    if other_roots and not os.path.isabs(config.path or ""):
        cause = f"its `path` is taken to be {root}, but {other_roots[0]} has such splits too"
        warn(f"{path}: {cause}. Make `path` absolute to settle it.")
    for split, entries in config.splits.items():
        if missing := [entry for entry in entries if not _place(root, entry)]:
            cause = f"{path}: its {split} images are not at {missing[0]!r}"
            if split != "test":  # exports often name a test split that they do not have
                raise ImgpackError(f"{cause} in {root}. Correct that entry, or its `path`.")
            warn(f"{cause}, so that split is left out. Correct that entry, or remove it.")
    if not (splits := _splits(root, config, encoding)):
        raise ImgpackError(f"{path}: it names no train, val or test images. Give it as --annotations for their folder.")
    if "train" in splits and any(splits["train"].overlaps(splits[name]) for name in splits.keys() - {"train"}):
        warn(f"{path}: it names the same images for training and for evaluation. Give each split its own.")
    return {name: _tree_of(split.places, root, encoding) for name, split in splits.items()}


def source_of_split(path: str, encoding: str | None) -> str | list[str]:
    """What to open for the first split alone."""
    config = read_config(path, encoding)
    places = next(iter(_splits(_roots(path, config)[0], config, encoding).values())).places
    return places[0] if len(places) == 1 else places


def warn_if_splits_are_mixed(path: str, config: YoloConfig, catalogue: ImageCatalogue, encoding: str | None) -> None:
    """For a data.yaml that was given as annotations, and so does not choose the images."""
    splits = _splits(_roots(path, config)[0], config, encoding)
    for part, view in catalogue.views.items():
        images = [f"{view.path}/{catalogue.keys[image]}" for image in catalogue.wanted_in([part])]
        counts = {name: count for name, split in splits.items() if (count := sum(map(split.holds, images)))}
        if counts and max(counts.values()) < len(images):
            shares = listed((f"{count:,} in {name}" for name, count in counts.items()), 3)
            cause = f"its {counted(len(images), 'image')} are read as one set, but {path} has {shares}"
            place = splits[next(iter(counts))].places[0]
            remedy = f"For one split, give its folder or list as the source, such as {place}; for all, pack {path}"
            warn(f"{view.path}: {cause}. {remedy}.", MisreadWarning)


def _roots(path: str, config: YoloConfig) -> list[str]:
    """Returns the candidate roots that hold the most splits.

    Ultralytics' choice comes first, then places for a moved dataset.
    """
    folder = os.path.dirname(os.path.abspath(path))
    tried = [folder]
    if given := os.path.expanduser((config.path or "").replace("\\", "/")):
        name = os.path.basename(given.rstrip("/"))
        tried = [
            given,
            *(os.path.join(base, given) for base in (*_datasets_folder(), folder)),
            f"{folder}/{name}",
            folder,
        ]
    roots = {os.path.realpath(root): os.path.abspath(root) for root in tried}.values()
    entries = [entry for own in config.splits.values() for entry in own]
    places = {root: tuple(_place(root, entry) for entry in entries) for root in roots}
    most = max(sum(map(bool, found)) for found in places.values())
    if most == 0:  # return the root that the error should name
        return [os.path.abspath(os.path.join(folder, given))]
    best: dict[tuple[str | None, ...], str] = {}  # roots that lead to the same places count as one
    for root, found in places.items():
        if sum(map(bool, found)) == most:
            best.setdefault(found, root)
    return list(best.values())


def _datasets_folder() -> list[str]:
    """Returns the datasets folder in Ultralytics' settings, if the user has such settings."""
    usual = "~/Library/Application Support" if sys.platform == "darwin" else os.getenv("XDG_CONFIG_HOME", "~/.config")
    settings = os.path.expanduser(f"{os.getenv('YOLO_CONFIG_DIR') or usual}/Ultralytics/settings.json")
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        return [str(json.loads(Path(settings).read_bytes())["datasets_dir"])]
    return []


def _place(root: str, entry: str) -> str | None:
    """Returns the entry's path, if it exists.

    Roboflow's exports have one `../` too many, so it is also tried without.
    """
    entry = entry.replace("\\", "/")
    tried = (os.path.abspath(os.path.join(root, each)) for each in (entry, entry.removeprefix("../")))
    return next(filter(os.path.exists, tried), None)


def _splits(root: str, config: YoloConfig, encoding: str | None) -> dict[str, _SplitImages]:
    """Returns the splits whose folders and lists all exist."""
    splits = {}
    for name, entries in config.splits.items():
        places = [place for entry in entries if (place := _place(root, entry))]
        if len(places) == len(entries):
            folders = tuple(place + "/" for place in places if os.path.isdir(place))
            lists = (listed_paths(place, encoding, root) for place in places if not os.path.isdir(place))
            splits[name] = _SplitImages(places, folders, set().union(*lists))
    return splits


def _tree_of(places: list[str], root: str, encoding: str | None) -> LocalTree:
    if len(places) == 1 and os.path.isdir(places[0]):
        return LocalTree(places[0])
    paths: list[str] = []
    for place in places:
        if os.path.isdir(place):
            paths += (f"{place}/{entry.key}" for entry in LocalTree(place).walk() if not entry.is_folder)
        else:
            paths += listed_paths(place, encoding, root)
    return ListedFiles(paths, places)
