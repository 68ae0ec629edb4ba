"""The steps of reading a source: find its parts, label and annotate them, apply the user's classes, and join them."""

import dataclasses
import os
import unicodedata
from collections.abc import Collection, Iterable, Sequence

from imgpack.dataset import Dataset, Reading, View, view_of
from imgpack.dataset.manifest import WHOLE
from imgpack.dataset.source import Source
from imgpack.errors import OptionError, listed, warn
from imgpack.fields import NoLabels, are_numbered, is_number
from imgpack.options import MAX_PIXELS, OpenOptions, PathLike
from imgpack.readers.annotations.apply import Annotating
from imgpack.readers.annotations.inner import suggest_inner
from imgpack.readers.annotations.mask_reading import with_mask_options
from imgpack.readers.annotations.yolo_config import is_config
from imgpack.readers.annotations.yolo_splits import split_trees
from imgpack.readers.caching import read_through_cache
from imgpack.readers.folders.classes import label_by_folder
from imgpack.readers.folders.file_list import FileList, is_file_list
from imgpack.readers.folders.listing import Listing, list_tree, to_view
from imgpack.readers.folders.misfits import could_be_classes
from imgpack.readers.folders.path_lists import ListedFiles
from imgpack.readers.folders.splits import list_splits
from imgpack.readers.folders.tree import Tree
from imgpack.readers.formats.source import ForeignSource
from imgpack.readers.idle_options import Ingredients
from imgpack.readers.join import join_splits
from imgpack.readers.labels.apply import Labelling
from imgpack.readers.labels.class_map_files import read_class_map
from imgpack.readers.labels.classes import read_classes
from imgpack.readers.labels.users_classes import with_list_and_map
from imgpack.readers.locate import locate, with_local_tables
from imgpack.readers.pixels import with_pixels
from imgpack.readers.remedies import Trials

Openable = PathLike | Dataset | Sequence[PathLike | Dataset]
Views = dict[str, View]
Parts = dict[str, View | Listing]  # a part is one split of one source; what a Listing's folders mean is not settled yet


def read_splits(path: Openable, options: OpenOptions, known: Collection[str], trials: Trials) -> Views:
    """Returns a view of each split. The `known` names are certain to be classes."""
    sources = each_source(path)
    files = FileList(sources) if is_file_list(sources) and not isinstance(path, str | os.PathLike) else None
    with with_local_tables(_without_labels_in_memory(options, files)) as local_options:
        steps = _Steps(sources, files, options, local_options, known, trials)
        views = steps.labelled()
        views = with_pixels(views, options)
        views = steps.annotated(views)
        views = steps.with_listed_repeats(views)
    steps.warn_of_idle_options(views)
    views = steps.without_dropped_fields(views)
    views = steps.with_users_classes(views)
    splits = steps.joined(views)
    _warn_if_splits_differ(splits, is_settled=options.classes is not None)
    return splits


class _Steps:
    """The constructor reads the user's tables and finds each source's parts. Each step returns a view of every part."""

    def __init__(
        self,
        sources: list[PathLike | Dataset],
        files: FileList | None,
        as_given: OpenOptions,
        options: OpenOptions,
        known: Collection[str],
        trials: Trials,
    ) -> None:
        """In `options`, each table is a local file, and there are no labels in memory."""
        self._sources = sources
        self._files = files
        self._as_given = as_given
        self._options = options
        self._trials = trials
        self._labels_in_memory = as_given.labels if options.labels is None else None
        self._classes = None if options.classes is None else read_classes(options.classes, options.encoding)
        self._class_map = None if options.class_map is None else read_class_map(options.class_map, options.encoding)
        listed_names = self._classes.possible_names if self._classes else set()
        self._known = {*known, *listed_names, *(self._class_map.names if self._class_map else ())}

        self._configs = {number: config for number, one in enumerate(sources) if (config := config_path(one, options))}
        if not self._configs:
            options.check_describes_annotations()
        self._annotating = Annotating(options) if options.has_fields or self._configs else None

        self._splits_by_source = [self._find(source) for source in ([files] if files else sources)]
        self._parts_by_source = [
            {_part(number, split): part for split, part in splits.items()}
            for number, splits in enumerate(self._splits_by_source)
        ]
        self._parts = {name: part for parts in self._parts_by_source for name, part in parts.items()}
        self._table = None if options.labels is None else Labelling(self._parts, options, listed_names)

    def labelled(self) -> Views:
        """Labels each part. This comes before the join, so that a table's paths can tell the sources apart."""
        views: Views = {}
        for parts in self._parts_by_source:
            views |= self._as_views(parts)
        if self._table:
            views = self._table.apply(views)
        if self._files:
            views = {name: self._files.arranged(view, self._labels_in_memory) for name, view in views.items()}
        return views

    def annotated(self, views: Views) -> Views:
        if not self._annotating:
            return views
        parts_of_configs = {config: list(self._parts_by_source[number]) for number, config in self._configs.items()}
        return self._annotating.apply(views, parts_of_configs, is_trial=self._trials.is_within_one)

    def with_listed_repeats(self, views: Views) -> Views:
        views = dict(views)
        for name, part in self._parts.items():
            if isinstance(part, Listing) and isinstance(part.tree, ListedFiles):
                views[name] = part.tree.with_repeats(views[name], part.prefix)
        return views

    def warn_of_idle_options(self, views: Views) -> None:
        Ingredients(
            options=self._as_given,
            sources=self._sources,
            parts=self._parts,
            views=list(views.values()),
            table=self._table,
            annotating=self._annotating,
            classes=self._classes,
        ).warn_of_idle_options()

    def without_dropped_fields(self, views: Views) -> Views:
        if not (dropped := self._options.dropped_fields):
            return views
        parts = list(dict.fromkeys(part for view in views.values() for part in view.fields.parts))
        if unknown := [name for name in dropped if name not in parts]:
            cause = f"it has no field {listed(map(repr, unknown), 5, ' or ')}, so --drop-fields does not drop that"
            warn(f"{next(iter(views.values())).path}: {cause}. It has {listed(map(repr, parts), 20) or 'no fields'}.")
        return {name: view.changed(new_fields=view.fields.without(dropped)) for name, view in views.items()}

    def with_users_classes(self, views: Views) -> Views:
        if self._table and not self._classes and len(self._splits_by_source) == 1:
            views = _following_the_rest(views, self._table)
        views = {name: with_mask_options(view, self._options) for name, view in views.items()}
        return with_list_and_map(views, self._classes, self._class_map, self._options)

    def joined(self, views: Views) -> Views:
        """Joins the sources, and returns a view of each split."""
        by_source = [
            {split: views[_part(number, split)] for split in splits}
            for number, splits in enumerate(self._splits_by_source)
        ]
        splits = by_source[0]
        if len(by_source) > 1:
            unmapped = next(iter(views.values())).unmapped_classes
            splits = {split: view.changed(unmapped_classes=unmapped) for split, view in join_splits(by_source).items()}
        if self._options.max_pixels == MAX_PIXELS:  # a Dataset that was passed in keeps its own limit
            return splits
        return {split: view.changed(max_pixels=self._options.max_pixels) for split, view in splits.items()}

    def _find(self, source: PathLike | Dataset | FileList) -> Parts:
        """Returns the source's parts, by split."""
        options = self._options
        claimed = self._annotating.claimed if self._annotating else set()
        if isinstance(source, Dataset):
            return {WHOLE: view_of(source)}
        if isinstance(source, FileList):
            return {WHOLE: self._listing_of(source, claimed)}
        if config := config_path(source, options):
            trees = split_trees(config, options.encoding)
            return {split: self._listing_of(tree, claimed) for split, tree in trees.items()}
        splits: Parts = {}
        for split, found in locate(source, options).items():
            if isinstance(found, Tree):
                splits |= list_splits(found, options, self._known, claimed, self._trials)
            else:
                splits[split] = self._view_of_files(found, os.fspath(source))
        return splits

    def _listing_of(self, tree: Tree, claimed: Collection[str]) -> Listing:
        tree.index_dir = self._options.index_dir
        return list_tree(tree, self._options, claimed)

    def _view_of_files(self, found: Source, path: str) -> View:
        """Returns the view of a pack, or of another tool's files."""
        options = self._options
        found.verify = options.verify
        read_through_cache(found, options)
        if not isinstance(found, ForeignSource):
            return View(found, reading=Reading("a pack"))
        view = found.view()
        if not (options.has_fields or options.no_labels):
            suggest_inner(view, path, self._trials)
        return view

    def _as_views(self, parts: Parts) -> Views:
        """One source's parts. Folders give the labels where nothing else does."""
        options = self._options
        listings = {name: part for name, part in parts.items() if isinstance(part, Listing)}
        views = {name: part for name, part in parts.items() if isinstance(part, View)}
        if options.no_labels:
            views = {name: view.changed(new_labels=NoLabels.of(len(view))) for name, view in views.items()}
        has_objects = bool(options.annotations or self._configs)
        by_folder = {}
        if _are_folders_classes(parts, options, has_objects) and self._labels_in_memory is None:
            table = self._table
            by_folder = {name: each for name, each in listings.items() if not (table and table.labels(name))}
        if options.masks and _are_places(by_folder.values(), options, self._known):
            by_folder = {}
        if by_folder:
            views |= label_by_folder(by_folder, options, self._known, self._trials)
        for name, listing in listings.items():
            if name not in by_folder:
                views[name] = to_view(listing, "images, whatever their folders", {}, [])
            read_through_cache(views[name].source, options)
        return {name: views[name] for name in parts}


def _without_labels_in_memory(options: OpenOptions, files: FileList | None) -> OpenOptions:
    if isinstance(options.labels, str | os.PathLike | None):
        return options
    if files is None:
        raise OptionError(
            "Labels without keys go with a list of image files. For other sources, give a table with keys."
        )
    return dataclasses.replace(options, labels=None)


def each_source(path: Openable) -> list[PathLike | Dataset]:
    if isinstance(path, str | os.PathLike | Dataset):
        return [path]
    if hasattr(path, "tolist"):  # an array, or a column of a data frame
        path = path.tolist()
    if isinstance(path, bytes) or not isinstance(path, Sequence) or len(path) == 0:
        remedy = "Samples in memory go to imgpack.pack"
        raise OptionError(f"Expected a path, a URL, a Dataset or a list of them, not {path!r:.60}. {remedy}.")
    return [one for item in path for one in each_source(item)]


def _part(source: int, split: str) -> str:
    return f"{source}/{split}"


def config_path(source: object, options: OpenOptions) -> str | None:
    """Returns the source's path if it is YOLO's data.yaml."""
    path = os.path.expanduser(source) if isinstance(source, str | os.PathLike) else ""
    return path if os.path.isfile(path) and is_config(path, options.encoding) else None


def _are_folders_classes(parts: Parts, options: OpenOptions, has_objects: bool) -> bool:
    """Data with fields is seldom sorted by class, so there the folders must look like it."""
    if options.no_labels or options.class_depth or options.numeric_classes:
        return not options.no_labels
    listings = (part for part in parts.values() if isinstance(part, Listing))
    return not has_objects and (not options.has_fields or any(map(could_be_classes, listings)))


def _are_places(listings: Iterable[Listing], options: OpenOptions, known: set[str]) -> bool:
    """Whether the folders of images with masks only look like classes, as the cities of Cityscapes do."""
    if options.class_depth or options.numeric_classes:
        return False
    splits = list(filter(could_be_classes, listings))
    names = [name for listing in splits for name in listing.filled_folders()]
    if set(map(_loosely, known)) & set(map(_loosely, names)) or all(map(is_number, names)):
        return False
    if options.classes is not None:  # the list names none of the folders, so it is for the masks
        return True
    if len(splits) == 1 or len(set(names)) < len(names):
        return False
    cause = f"no other split has its folders ({listed(splits[0].filled_folders(), 3)}), so they give no labels"
    warn(f"{splits[0].path}: {cause}. Give --class-depth 1 if they are classes, or --no-labels to confirm.")
    return True


def _loosely(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _following_the_rest(views: Views, table: Labelling) -> Views:
    """Gives all parts one class list.

    It starts with the classes of a part that the table does not label, such as train.
    """
    rest = [view.classes for name, view in views.items() if view.classes and not table.labels(name)]
    if not rest:
        return views
    named = [name for view in views.values() if not are_numbered(view.classes) for name in view.classes]
    return {name: view.with_classes(list(dict.fromkeys(rest[0] + named))) for name, view in views.items()}


def _warn_if_splits_differ(splits: Views, is_settled: bool) -> None:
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
