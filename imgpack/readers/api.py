"""`imgpack.open`: works out what a path holds, then applies the label options."""

import copy
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from imgpack.dataset import Dataset
from imgpack.dataset.manifest import MANIFEST, REPLACING, SPLIT_NAMES
from imgpack.dataset.source import Source
from imgpack.errors import ImgpackError, ImgpackWarning, OptionError
from imgpack.options import MAX_PIXELS, OpenOptions, PathLike
from imgpack.readers.caching import check_cache_outside, read_through_cache
from imgpack.readers.folders import listing as folder
from imgpack.readers.folders.saved_listing import open_snapshot
from imgpack.readers.folders.tree import Tree
from imgpack.readers.join import join_splits
from imgpack.readers.labels import classes as class_maps
from imgpack.readers.labels.apply import apply_labels
from imgpack.readers.locate import has_pack_parts, locate
from imgpack.readers.remote import is_url, locate_url, with_local_tables

Openable = PathLike | Dataset | Sequence[PathLike | Dataset]
WHOLE = ""  # the name of the only part of a source that has no splits


def open(path: Openable, **options: Any) -> Dataset:
    """Open a pack, an image folder, an archive of one, another tool's files, a URL, or a list of them.

    The options are listed in docs/reference.md; `labels` and `classes` are the common ones.
    """
    settings = OpenOptions(**options)
    saved = open_snapshot(path, settings)
    splits = open_splits(path, settings) if saved is None else {WHOLE: saved}
    if len(splits) > 1:
        raise ImgpackError(f"{path}: this holds the splits {', '.join(splits)}. Open one of its folders.")
    (dataset,) = splits.values()
    if dataset._rejected:
        key, cause = dataset._rejected[0]
        message = f"{dataset._source.path}: {len(dataset._rejected)} left out, such as {key!r}: {cause}."
        warnings.warn(message + " `imgpack info` lists them.", ImgpackWarning, stacklevel=2)
    return dataset


def open_splits(path: Openable, options: OpenOptions) -> dict[str, Dataset]:
    """The source's splits, with one class map; or all of it, under WHOLE."""
    with with_local_tables(options) as options:
        classes = None if options.classes is None else class_maps.read_classes(options.classes)
        opened = [_open_unlabelled(one, options, classes) for one in _each(path)]
        # Labelled before they are joined, so that a table's paths can tell the sources apart.
        parts = {f"{number}/{name}": splits[name] for number, splits in enumerate(opened) for name in splits}
        parts = _labelled(parts, options, classes)
    sources = [{name: parts[f"{number}/{name}"] for name in splits} for number, splits in enumerate(opened)]
    splits = sources[0] if len(sources) == 1 else join_splits(sources)
    for name, dataset in splits.items():
        if options.max_pixels != MAX_PIXELS:  # a Dataset that was given keeps its own
            dataset._max_pixels = options.max_pixels
        if name == "val" and dataset.labels is None and any(other.labels is not None for other in splits.values()):
            message = f"{dataset._source.path} has no class folders, so it gets no labels. Give them with --labels."
            warnings.warn(message, ImgpackWarning, stacklevel=3)
    return splits


def _each(path: Openable) -> list[PathLike | Dataset]:
    if isinstance(path, str | os.PathLike | Dataset):
        return [path]
    if isinstance(path, bytes) or not isinstance(path, Sequence) or len(path) == 0:
        raise OptionError(f"Expected a path, a URL, a Dataset or a list of them, not {path!r}.")
    return [one for item in path for one in _each(item)]


def _labelled(parts: dict[str, Dataset], options: OpenOptions, classes: list[str] | None) -> dict[str, Dataset]:
    if options.labels is not None:
        before, parts = parts, apply_labels(parts, options, classes)
        kept = [dataset for name, dataset in parts.items() if dataset is before[name] and dataset.classes]
        if classes is None and kept and all(name.startswith("0/") for name in parts):
            classes = kept[0].classes  # a table for val follows the folders of train
    if classes is not None:
        parts = {name: class_maps.with_classes(dataset, classes) for name, dataset in parts.items()}
    return parts


def _open_unlabelled(path: PathLike | Dataset, options: OpenOptions, classes: list[str] | None) -> dict[str, Dataset]:
    if isinstance(path, Dataset):
        return {WHOLE: copy.copy(path)}
    place, splits = os.fspath(path).removeprefix("file://"), dict[str, Dataset]()
    for name, found in (locate_url if is_url(place) else _locate_path)(place, options).items():
        if isinstance(found, Tree):
            splits |= _open_tree(found, options, classes)
        else:
            found.verify = options.verify
            splits[name] = Dataset(found)
    for dataset in splits.values():
        read_through_cache(dataset._source, options)
    return splits


def _locate_path(path: str, options: OpenOptions) -> dict[str, Source | Tree]:
    check_cache_outside(path, options)
    folder = Path(path).expanduser()
    packs = [name for name in SPLIT_NAMES if (folder / name / MANIFEST).is_file() or has_pack_parts(folder / name)]
    if packs and not (folder / MANIFEST).exists() and not (folder / REPLACING).exists():
        return {name: locate(str(folder / name), options) for name in packs}
    return {WHOLE: locate(path, options)}


def _open_tree(tree: Tree, options: OpenOptions, classes: list[str] | None) -> dict[str, Dataset]:
    whole = folder.list_tree(tree)
    if not whole.images:
        raise ImgpackError(f"{tree.path}: no images found among {len(whole.skipped)} files. Check the path.")
    are_classes = classes is not None and set(whole.filled_folders()) <= set(classes)
    listings = ({} if are_classes else folder.find_splits(whole)) or {WHOLE: whole}
    # A table replaces the folders' meaning, except in the splits that it leaves alone.
    by_folder = [] if options.labels and WHOLE in listings else [x for x in listings.values() if x.filled_folders()]
    if classes is not None and options.labels is None:
        class_maps.check_listed(tree.path, [name for x in by_folder for name in x.filled_folders()], classes)
        names = classes
    elif options.numeric_classes:
        names = class_maps.by_value(tree.path, folder.class_folders(by_folder))
    else:
        names = folder.class_folders(by_folder)
        class_maps.warn_if_numeric(tree.path, names)
        _warn_if_train_differs(tree.path, names)
    return {name: folder.to_dataset(x, names if x in by_folder else None) for name, x in listings.items()}


def _warn_if_train_differs(path: str, names: list[str]) -> None:
    train = Path(path).with_name("train") if Path(path).name.lower() in folder.SPLITS else None
    if names and train and train.is_dir():
        theirs = sorted(entry.name for entry in train.iterdir() if entry.is_dir() and entry.name[0] not in "._")
        if theirs and theirs != [name for name in names if name[0] != "_"]:
            message = f"{path}: its classes differ from those of {train}, and so do its labels. Give both --classes."
            warnings.warn(message, ImgpackWarning, stacklevel=3)
