"""`imgpack.open`: works out what a path holds, then applies the label options."""

import os
from collections.abc import Collection, Sequence
from typing import Any, Literal

from imgpack.dataset import Dataset, Reading, View, view_of
from imgpack.dataset.manifest import WHOLE
from imgpack.errors import ImgpackError, OptionError, listed, warn
from imgpack.fields import NoLabels, are_numbered
from imgpack.options import MAX_PIXELS, OpenOptions, PathLike, options_from
from imgpack.readers.caching import read_through_cache
from imgpack.readers.folders.classes import label_by_folder
from imgpack.readers.folders.listing import Listing, to_view
from imgpack.readers.folders.saved_listing import open_saved_listing
from imgpack.readers.folders.splits import list_splits
from imgpack.readers.folders.tree import Tree
from imgpack.readers.formats.source import ForeignSource
from imgpack.readers.join import join_splits
from imgpack.readers.labels.apply import Labelling
from imgpack.readers.labels.classes import read_classes
from imgpack.readers.locate import locate, with_local_tables

Openable = PathLike | Dataset | Sequence[PathLike | Dataset]


def open(
    path: Openable,
    *,
    labels: PathLike | None = None,
    no_labels: bool = False,
    id_column: str | None = None,
    label_column: str | Sequence[str] | None = None,
    label_separator: str | None = None,
    label_type: Literal["class", "name", "number"] | None = None,
    blank_label: str | float | None = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str | None = None,
    classes: PathLike | Sequence[str] | None = None,
    numeric_classes: bool = False,
    class_depth: int | None = None,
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
    no_labels: Give the images no labels, whatever the folders or fields say.
    label_type: Whether the labels are numbers of a "class", each a "name", or each a "number" to predict.
    blank_label, decimal, encoding: In a table: what a blank label means, the decimal mark, and the text's encoding.
    classes: The order of the classes: a list of names, a file of them, or a pack.
    numeric_classes: A folder called 10 is class 10.
    class_depth: How many folders of an image's path name its class; or -1, for the innermost alone.
    image_key, label_key: In another tool's files, the two fields.
    label_base: The number that the labels in a table or in such files start from.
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


def open_splits(path: Openable, options: OpenOptions, known: Collection[str] = ()) -> dict[str, View]:
    """The source's splits, with one class map; or all of it, under WHOLE. `known` names are classes for sure."""
    with with_local_tables(options) as options:
        classes = None if options.classes is None else read_classes(options.classes, options.encoding)
        given = classes.possible_names if classes else set()
        found = [_find(one, options, {*known, *given}) for one in each_source(path)]
        # Labelled before they are joined, so that a table's paths can tell the sources apart.
        parts = {_part(number, name): one[name] for number, one in enumerate(found) for name in one}
        table = None if options.labels is None else Labelling(parts, options, given)
    views: dict[str, View] = {}
    for number, one in enumerate(found):
        views |= _as_views({_part(number, name): x for name, x in one.items()}, table, options, {*known, *given})
    if table:
        views = table.apply(views)
    if classes:
        views = classes.applied(views, options.label_base)
    elif table and len(found) == 1:
        views = _following_the_rest(views, table)
    sources = [{name: views[_part(number, name)] for name in one} for number, one in enumerate(found)]
    splits = sources[0] if len(sources) == 1 else join_splits(sources)
    if options.max_pixels != MAX_PIXELS:  # a Dataset that was given keeps its own
        splits = {name: view.changed(max_pixels=options.max_pixels) for name, view in splits.items()}
    _warn_if_splits_differ(splits, is_settled=classes is not None)
    return splits


def each_source(path: Openable) -> list[PathLike | Dataset]:
    if isinstance(path, str | os.PathLike | Dataset):
        return [path]
    if isinstance(path, bytes) or not isinstance(path, Sequence) or len(path) == 0:
        raise OptionError(f"Expected a path, a URL, a Dataset or a list of them, not {path!r}.")
    return [one for item in path for one in each_source(item)]


def _part(source: int, split: str) -> str:
    return f"{source}/{split}"


def _find(path: PathLike | Dataset, options: OpenOptions, known: Collection[str]) -> dict[str, View | Listing]:
    """By split. What a tree's folders mean is not settled yet."""
    if isinstance(path, Dataset):
        return {WHOLE: view_of(path)}
    splits: dict[str, View | Listing] = {}
    for name, found in locate(path, options).items():
        if isinstance(found, Tree):
            splits |= list_splits(found, options, known)
            continue
        found.verify = options.verify
        read_through_cache(found, options)
        splits[name] = found.view() if isinstance(found, ForeignSource) else View(found, reading=Reading("a pack"))
    return splits


def _as_views(
    parts: dict[str, View | Listing], table: Labelling | None, options: OpenOptions, known: Collection[str]
) -> dict[str, View]:
    """One source's parts. Folders give the labels where nothing else does."""
    listings = {name: part for name, part in parts.items() if isinstance(part, Listing)}
    views = {name: part for name, part in parts.items() if isinstance(part, View)}
    if options.no_labels:
        views = {name: view.changed(new_labels=NoLabels.of(len(view))) for name, view in views.items()}
    untabled = {name: listing for name, listing in listings.items() if not (table and table.labels(name))}
    by_folder = {} if options.no_labels else untabled
    if by_folder:
        views |= label_by_folder(by_folder, options, known)
    for name, listing in listings.items():
        if name not in by_folder:
            views[name] = to_view(listing, "images, whatever their folders", {}, [])
        read_through_cache(views[name].source, options)
    return {name: views[name] for name in parts}


def _following_the_rest(views: dict[str, View], table: Labelling) -> dict[str, View]:
    """A table for val follows the classes of train."""
    rest = [view.classes for name, view in views.items() if view.classes and not table.labels(name)]
    if not rest:
        return views
    named = [name for view in views.values() if not are_numbered(view.classes) for name in view.classes]
    return {name: view.with_classes(list(dict.fromkeys(rest[0] + named))) for name, view in views.items()}


def _warn_if_splits_differ(splits: dict[str, View], is_settled: bool) -> None:
    if "val" in splits and not splits["val"].labels.exist and any(view.labels.exist for view in splits.values()):
        warn(f"{splits['val'].path} has no class folders, so it gets no labels. Give them with --labels.")
    train = splits.get("train")
    if is_settled or train is None or not train.classes or (train.source.manifest and train.new_labels is None):
        return
    trained = set(train.labels.used_classes())
    for view in splits.values():
        if view.classes and (new := [view.classes[n] for n in view.labels.used_classes() if n not in trained]):
            cause = f"it has classes that train lacks ({listed(map(repr, new), 5)}), which are numbered with the rest"
            warn(f"{view.path}: {cause}. If one is misspelt, rename it; --classes confirms them.")
