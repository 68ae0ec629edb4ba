"""`imgpack.open`: works out what a path holds, then applies the label options."""

import dataclasses
import os
from collections.abc import Collection, Sequence
from typing import Any, Literal

from numpy.typing import ArrayLike

from imgpack.dataset import Dataset, Reading, View, view_of
from imgpack.dataset.manifest import WHOLE
from imgpack.dataset.mask_survey import mask_values_in
from imgpack.errors import ImgpackError, OptionError, listed, warn
from imgpack.fields import NoLabels, are_numbered
from imgpack.fields.mask_values import warn_of_clashes
from imgpack.options import MAX_PIXELS, GivenClassMap, NamedPaths, OpenOptions, PathLike, most_bytes, options_from
from imgpack.readers.annotations.apply import Annotating
from imgpack.readers.annotations.inner import suggest_inner
from imgpack.readers.annotations.mask_reading import with_mask_options
from imgpack.readers.annotations.yolo_config import is_config
from imgpack.readers.annotations.yolo_splits import source_of_split, split_trees
from imgpack.readers.caching import read_through_cache
from imgpack.readers.folders.classes import label_by_folder
from imgpack.readers.folders.file_list import FileList, is_file_list
from imgpack.readers.folders.listing import Listing, list_tree, to_view
from imgpack.readers.folders.misfits import could_be_classes
from imgpack.readers.folders.path_lists import ListedFiles
from imgpack.readers.folders.saved_listing import open_saved_listing
from imgpack.readers.folders.splits import list_splits
from imgpack.readers.folders.tree import Tree
from imgpack.readers.formats.source import ForeignSource
from imgpack.readers.idle_options import Ingredients
from imgpack.readers.join import join_splits
from imgpack.readers.labels.apply import Labelling
from imgpack.readers.labels.class_map_files import ClassMap, read_class_map
from imgpack.readers.labels.class_maps import mapped, maps_only
from imgpack.readers.labels.classes import ClassList, read_classes
from imgpack.readers.locate import locate, with_local_tables
from imgpack.readers.remedies import Trials, WrongPlaceError

Openable = PathLike | Dataset | Sequence[PathLike | Dataset]


def open(
    path: Openable,
    *,
    labels: PathLike | ArrayLike | None = None,
    no_labels: bool = False,
    id_column: str | None = None,
    label_column: str | Sequence[str] | None = None,
    label_separator: str | None = None,
    label_type: Literal["class", "name", "number"] | None = None,
    blank_label: str | float | None = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str | None = None,
    classes: PathLike | Sequence[str] | None = None,
    class_map: GivenClassMap | None = None,
    numeric_classes: bool = False,
    class_depth: int | None = None,
    image_key: str | None = None,
    label_key: str | None = None,
    label_base: int | None = None,
    annotations: PathLike | Sequence[PathLike] | None = None,
    box_format: Literal["xyxy", "xywh", "cxcywh"] | None = None,
    drawn_on: Literal["upright", "stored"] | None = None,
    masks: NamedPaths | None = None,
    mask_colours: PathLike | None = None,
    mask_channel: Literal["red", "green", "blue", "alpha"] | None = None,
    mask_threshold: float | None = None,
    pairs: NamedPaths | None = None,
    captions: NamedPaths | None = None,
    index_dir: PathLike | None = None,
    cache_dir: PathLike | None = None,
    cache_size: int | str = "50GB",
    storage_options: dict[str, Any] | None = None,
    max_pixels: int = MAX_PIXELS,
    verify: bool = True,
) -> Dataset:
    """Open a pack, an image folder, an archive of one, another tool's files, a URL, or a list of them.

    A list of image files is one source, in the list's order.

    labels: A label table. id_column, label_column and label_separator say how to read it, where a guess will not do.
        For a list of image files, it may be their labels themselves.
    no_labels: Give the images no labels, whatever the folders or fields say.
    label_type: Whether the labels are numbers of a "class", each a "name", or each a "number" to predict.
    blank_label, decimal, encoding: In a table: what a blank label means, the decimal mark, and the text's encoding.
    classes: The order of the classes: a list of names, a file of them, or a pack.
    class_map: Renames, merges or drops classes and mask values: a dict such as {"car": "vehicle", "person": None} or
        {255: 1}, or a table of two columns. What it does not list stays.
    numeric_classes: A folder called 10 is class 10.
    class_depth: How many folders of an image's path name its class; or -1, for the innermost alone.
    image_key, label_key: In another tool's files, the two fields.
    label_base: The number that the labels in a table, in such files or in masks start from.
    annotations: Objects: COCO's JSON, a VOC, YOLO or LabelMe folder, a data.yaml, a table, a field; or several.
    box_format: What a box's four numbers are, where their names do not say.
    drawn_on: Whether objects fit the "upright" picture, or the "stored" one before its EXIF rotation.
    masks, pairs: A folder, a pattern or a field, with a second picture for each image; or several of those, by name.
    mask_colours: A table of the classes' colours, for masks that are in colour.
    mask_channel: The one channel of the masks' files that holds their numbers.
    mask_threshold: A mask's values above this become 1, and the rest 0.
    captions: A table, a folder of .txt files or a field; or several of those, by name.
    index_dir: Where `imgpack index` kept this data's index, if not in the user's cache.
    cache_dir, cache_size: Keep what is read from a URL or a slow path on a local disk.
    storage_options: For fsspec; also "retries" and "timeout".
    max_pixels: Larger images are refused.
    verify: Check each sample's CRC as it is read.
    """
    return _open(path, options_from(OpenOptions, locals()), takes_first=False)


def first_split(path: Openable, options: OpenOptions) -> Dataset:
    """As `open`, but a source with splits gives its first."""
    return _open(path, options, takes_first=True)


def _open(path: Openable, options: OpenOptions, takes_first: bool) -> Dataset:
    saved = open_saved_listing(path, options)
    splits = open_splits(path, options) if saved is None else {WHOLE: saved}
    if len(splits) > 1 and not takes_first:
        remedy = "Open one of its folders"
        if config := _config_path(path, options):
            remedy = f"Open one, as imgpack.open({source_of_split(config, options.encoding)!r}, annotations={config!r})"
        raise ImgpackError(f"{path}: this holds the splits {', '.join(splits)}. {remedy}.")
    view = next(iter(splits.values()))
    if view.rejected:
        key, cause = view.rejected[0]
        message = f"{view.path}: {len(view.rejected)} left out, such as {key!r}: {cause}."
        warn(message + " `imgpack info` lists them.")
    if options.masks:
        warn_of_clashes(view.path, view.fields.fields, mask_values_in(view))
    return Dataset(view)


def open_splits(path: Openable, options: OpenOptions, known: Collection[str] = ()) -> dict[str, View]:
    """The source's splits, with one class map; or all of it, under WHOLE. `known` names are classes for sure."""
    trials = Trials(_open_few, options)
    try:
        return _read_splits(path, options, known, trials)
    except WrongPlaceError as error:
        raise trials.with_remedy(error, path) from None


def _open_few(path: Openable, options: OpenOptions) -> dict[str, View]:
    return _read_splits(path, options, (), Trials(None, options))


def _read_splits(path: Openable, options: OpenOptions, known: Collection[str], trials: Trials) -> dict[str, View]:
    as_given = options
    sources, in_memory = each_source(path), None
    files = FileList(sources) if is_file_list(sources) and not isinstance(path, str | os.PathLike) else None
    if not isinstance(options.labels, str | os.PathLike | None):
        if files is None:
            raise OptionError("Labels in memory go with a list of image files. For other sources, name a table.")
        in_memory, options = options.labels, dataclasses.replace(options, labels=None)
    with with_local_tables(options) as options:
        classes = None if options.classes is None else read_classes(options.classes, options.encoding)
        class_map = None if options.class_map is None else read_class_map(options.class_map, options.encoding)
        given = classes.possible_names if classes else set()
        settled = {*known, *given, *(class_map.names if class_map else ())}
        configs = {number: config for number, one in enumerate(sources) if (config := _config_path(one, options))}
        if not configs:
            options.check_describes_annotations()
        annotating = Annotating(options) if options.has_fields or configs else None
        claimed = annotating.claimed if annotating else set()
        found = [_find(one, options, settled, claimed, trials) for one in ([files] if files else sources)]
        by_source = [{_part(number, name): part for name, part in one.items()} for number, one in enumerate(found)]
        # Labelled before they are joined, so that a table's paths can tell the sources apart.
        parts = {name: part for one in by_source for name, part in one.items()}
        table = None if options.labels is None else Labelling(parts, options, given)
        views: dict[str, View] = {}
        for one in by_source:
            by_folder = _are_folders_classes(one, options, has_objects=bool(options.annotations or configs))
            views |= _as_views(one, table, options, settled, by_folder and in_memory is None, trials)
        if table:
            views = table.apply(views)
        if files:
            views = {name: files.arranged(view, in_memory) for name, view in views.items()}
        if annotating:
            parts_of_configs = {config: list(by_source[at]) for at, config in configs.items()}
            views = annotating.apply(views, parts_of_configs, is_trial=trials.is_within_one)
        for name, part in parts.items():
            if isinstance(part, Listing) and isinstance(part.tree, ListedFiles):
                views[name] = part.tree.with_repeats(views[name], part.prefix)
    Ingredients(as_given, sources, parts, list(views.values()), table, annotating, classes).warn_of_idle_options()
    if table and not classes and len(found) == 1:
        views = _following_the_rest(views, table)
    views = {name: with_mask_options(view, options) for name, view in views.items()}
    views = _with_users_classes(views, classes, class_map, options.label_base)
    opened = [{name: views[_part(number, name)] for name in one} for number, one in enumerate(found)]
    splits = opened[0] if len(opened) == 1 else join_splits(opened)
    if options.max_pixels != MAX_PIXELS:  # a Dataset that was given keeps its own
        splits = {name: view.changed(max_pixels=options.max_pixels) for name, view in splits.items()}
    _warn_if_splits_differ(splits, is_settled=classes is not None)
    return splits


def each_source(path: Openable) -> list[PathLike | Dataset]:
    if isinstance(path, str | os.PathLike | Dataset):
        return [path]
    if hasattr(path, "tolist"):  # an array, or a column of a data frame
        path = path.tolist()
    if isinstance(path, bytes) or not isinstance(path, Sequence) or len(path) == 0:
        raise OptionError(f"Expected a path, a URL, a Dataset or a list of them, not {path!r}.")
    return [one for item in path for one in each_source(item)]


def _part(source: int, split: str) -> str:
    return f"{source}/{split}"


def _config_path(source: object, options: OpenOptions) -> str | None:
    """If it is YOLO's data.yaml."""
    path = os.path.expanduser(source) if isinstance(source, str | os.PathLike) else ""
    return path if os.path.isfile(path) and is_config(path, options.encoding) else None


def _find(
    path: PathLike | Dataset | FileList,
    options: OpenOptions,
    known: Collection[str],
    claimed: Collection[str],
    trials: Trials,
) -> dict[str, View | Listing]:
    """By split. What a tree's folders mean is not settled yet."""
    if isinstance(path, Dataset):
        return {WHOLE: view_of(path)}
    if isinstance(path, FileList):
        path.index_dir = options.index_dir
        return {WHOLE: list_tree(path, most_bytes(options.max_pixels), claimed)}
    splits: dict[str, View | Listing] = {}
    if config := _config_path(path, options):
        for name, tree in split_trees(config, options.encoding).items():
            tree.index_dir = options.index_dir
            splits[name] = list_tree(tree, most_bytes(options.max_pixels), claimed)
        return splits
    for name, found in locate(path, options).items():
        if isinstance(found, Tree):
            splits |= list_splits(found, options, known, claimed, trials)
            continue
        found.verify = options.verify
        read_through_cache(found, options)
        if not isinstance(found, ForeignSource):
            splits[name] = View(found, reading=Reading("a pack"))
            continue
        splits[name] = view = found.view()
        if not (options.has_fields or options.no_labels):
            suggest_inner(view, os.fspath(path), trials)
    return splits


def _are_folders_classes(parts: dict[str, View | Listing], options: OpenOptions, has_objects: bool) -> bool:
    """Data with fields is seldom sorted by class, so there the folders must look like it."""
    if options.no_labels or options.class_depth or options.numeric_classes:
        return not options.no_labels
    listings = (part for part in parts.values() if isinstance(part, Listing))
    return not has_objects and (not options.has_fields or any(map(could_be_classes, listings)))


def _as_views(
    parts: dict[str, View | Listing],
    table: Labelling | None,
    options: OpenOptions,
    known: Collection[str],
    are_folders_classes: bool,
    trials: Trials,
) -> dict[str, View]:
    """One source's parts. Folders give the labels where nothing else does."""
    listings = {name: part for name, part in parts.items() if isinstance(part, Listing)}
    views = {name: part for name, part in parts.items() if isinstance(part, View)}
    if options.no_labels:
        views = {name: view.changed(new_labels=NoLabels.of(len(view))) for name, view in views.items()}
    untabled = {name: listing for name, listing in listings.items() if not (table and table.labels(name))}
    by_folder = untabled if are_folders_classes else {}
    if by_folder:
        views |= label_by_folder(by_folder, options, known, trials)
    for name, listing in listings.items():
        if name not in by_folder:
            views[name] = to_view(listing, "images, whatever their folders", {}, [])
        read_through_cache(views[name].source, options)
    return {name: views[name] for name in parts}


def _with_users_classes(
    views: dict[str, View], classes: ClassList | None, class_map: ClassMap | None, label_base: int | None
) -> dict[str, View]:
    """A class list names the classes that the map starts from, if it has them all; and else those that it leaves."""
    if classes and class_map and maps_only(class_map, classes.possible_names):
        return mapped(class_map, classes.applied(views, label_base))
    if class_map:
        views = mapped(class_map, views)
    return classes.applied(views, label_base) if classes else views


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
    if is_settled or train is None or not train.labels.classes or (train.source.manifest and train.new_labels is None):
        return
    trained = set(train.labels.used_classes())
    for view in splits.values():
        if view.classes and (new := [view.classes[n] for n in view.labels.used_classes() if n not in trained]):
            cause = f"it has classes that train lacks ({listed(map(repr, new), 5)}), which are numbered with the rest"
            warn(f"{view.path}: {cause}. If one is misspelt, rename it; --classes confirms them.")
