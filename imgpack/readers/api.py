"""`imgpack.open`: works out what a path holds, then applies the label options."""

import os
from collections.abc import Sequence
from typing import Any

from imgpack.dataset import Dataset, View, view_of
from imgpack.dataset.manifest import WHOLE
from imgpack.errors import ImgpackError, OptionError, warn
from imgpack.options import MAX_PIXELS, OpenOptions, PathLike, options_from
from imgpack.readers.caching import read_through_cache
from imgpack.readers.folders.saved_listing import open_saved_listing
from imgpack.readers.folders.splits import open_tree
from imgpack.readers.folders.tree import Tree
from imgpack.readers.join import join_splits
from imgpack.readers.labels.apply import apply_labels
from imgpack.readers.labels.classes import read_classes
from imgpack.readers.locate import locate, with_local_tables

Openable = PathLike | Dataset | Sequence[PathLike | Dataset]


def open(
    path: Openable,
    *,
    labels: PathLike | None = None,
    id_column: str | None = None,
    label_column: str | Sequence[str] | None = None,
    label_separator: str | None = None,
    classes: PathLike | Sequence[str] | None = None,
    numeric_classes: bool = False,
    image_key: str | None = None,
    label_key: str | None = None,
    label_base: int | None = None,
    index_dir: PathLike | None = None,
    cache_dir: PathLike | None = None,
    cache_size: int | str = "50GB",
    storage_options: dict[str, Any] | None = None,
    max_pixels: int = MAX_PIXELS,
    verify: bool = True,
) -> Dataset:
    """Open a pack, an image folder, an archive of one, another tool's files, a URL, or a list of them.

    labels: A label table. id_column, label_column and label_separator say how to read it, where a guess will not do.
    classes: The order of the classes: a list of names, a file of them, or a pack.
    numeric_classes: A folder called 10 is class 10.
    image_key, label_key, label_base: In another tool's files, the two fields, and the number that labels start from.
    index_dir: Where `imgpack index` kept this data's index, if not in the user's cache.
    cache_dir, cache_size: Keep what is read from a URL or a slow path on a local disk.
    storage_options: For fsspec; also "retries" and "timeout".
    max_pixels: Larger images are refused.
    verify: Check each sample's CRC as it is read.
    """
    options = options_from(OpenOptions, locals())
    saved = open_saved_listing(path, options)
    splits = open_splits(path, options) if saved is None else {WHOLE: saved}
    if len(splits) > 1:
        raise ImgpackError(f"{path}: this holds the splits {', '.join(splits)}. Open one of its folders.")
    (view,) = splits.values()
    if view.rejected:
        key, cause = view.rejected[0]
        message = f"{view.path}: {len(view.rejected)} left out, such as {key!r}: {cause}."
        warn(message + " `imgpack info` lists them.")
    return Dataset(view)


def open_splits(path: Openable, options: OpenOptions) -> dict[str, View]:
    """The source's splits, with one class map; or all of it, under WHOLE."""
    with with_local_tables(options) as options:
        classes = None if options.classes is None else read_classes(options.classes)
        opened = [_open_unlabelled(one, options, classes) for one in each_source(path)]
        # Labelled before they are joined, so that a table's paths can tell the sources apart.
        parts = {f"{number}/{name}": splits[name] for number, splits in enumerate(opened) for name in splits}
        parts = _labelled(parts, options, classes)
    sources = [{name: parts[f"{number}/{name}"] for name in splits} for number, splits in enumerate(opened)]
    splits = sources[0] if len(sources) == 1 else join_splits(sources)
    if options.max_pixels != MAX_PIXELS:  # a Dataset that was given keeps its own
        splits = {name: view.changed(max_pixels=options.max_pixels) for name, view in splits.items()}
    if "val" in splits and not splits["val"].labels.exist and any(view.labels.exist for view in splits.values()):
        warn(f"{splits['val'].path} has no class folders, so it gets no labels. Give them with --labels.")
    return splits


def each_source(path: Openable) -> list[PathLike | Dataset]:
    if isinstance(path, str | os.PathLike | Dataset):
        return [path]
    if isinstance(path, bytes) or not isinstance(path, Sequence) or len(path) == 0:
        raise OptionError(f"Expected a path, a URL, a Dataset or a list of them, not {path!r}.")
    return [one for item in path for one in each_source(item)]


def _labelled(parts: dict[str, View], options: OpenOptions, classes: list[str] | None) -> dict[str, View]:
    if options.labels is not None:
        before, parts = parts, apply_labels(parts, options, classes)
        kept = [view for name, view in parts.items() if view is before[name] and view.classes]
        if classes is None and kept and all(name.startswith("0/") for name in parts):
            classes = kept[0].classes  # a table for val follows the folders of train
    if classes is not None:
        parts = {name: view.with_classes(classes) for name, view in parts.items()}
    return parts


def _open_unlabelled(path: PathLike | Dataset, options: OpenOptions, classes: list[str] | None) -> dict[str, View]:
    if isinstance(path, Dataset):
        return {WHOLE: view_of(path)}
    splits: dict[str, View] = {}
    for name, found in locate(path, options).items():
        if isinstance(found, Tree):
            splits |= open_tree(found, options, classes)
        else:
            found.verify = options.verify
            splits[name] = View(found)
    for view in splits.values():
        read_through_cache(view.source, options)
    return splits
