"""Warns of each option of `open` that had no effect on a source.

That is a warning and no error, since one set of options often serves a folder, its pack and an unlabelled split.
"""

import dataclasses
import os
from typing import Any

from imgpack.dataset import Dataset, View
from imgpack.fields import are_numbered
from imgpack.options import OpenOptions, warn_of_idle
from imgpack.readers.annotations.apply import Annotating
from imgpack.readers.folders.file_list import is_file_list
from imgpack.readers.folders.listing import Listing
from imgpack.readers.folders.path_lists import ListedFiles
from imgpack.readers.formats.source import ForeignSource
from imgpack.readers.index_copy import is_large
from imgpack.readers.labels.apply import Labelling
from imgpack.readers.labels.classes import ClassList
from imgpack.storage import is_url


@dataclasses.dataclass(frozen=True)
class Ingredients:
    """What went into reading a source."""

    options: OpenOptions  # as they were given
    sources: list[Any]
    parts: dict[str, View | Listing]  # as they were found
    views: list[View]  # with their labels and fields, but not yet the user's classes
    table: Labelling | None
    annotating: Annotating | None
    classes: ClassList | None

    def warn_of_idle_options(self) -> None:
        options = self.options
        label_columns = len(self.table.label_names) if self.table else 0
        has_tables = bool(self.table or (self.annotating and self.annotating.has_tables))
        has_class_cells = bool(label_columns or (self.annotating and self.annotating.has_class_cells))
        has_paths = options.has_fields or not all(isinstance(source, Dataset) for source in self.sources)
        has_urls = names_a_url(options, self.sources)
        has_foreign = has_paths and bool(self._foreign_views())
        is_labelled = any(view.labels_at(slice(0)).exist for view in self.views)
        has_large_index = any(view.source.manifest and is_large(view.source.manifest) for view in self.views)
        uses = {
            ("no_labels",): (not is_labelled, "labels that come from folders, tables or files"),
            ("id_column",): (has_tables, "tables"),
            ("decimal",): (bool(self.table) or (has_tables and has_class_cells), "tables of labels or boxes"),
            ("label_column",): (has_class_cells or bool(self.table), "tables and columns of labels or boxes"),
            ("label_separator",): (label_columns == 1, "a table with one label column"),
            ("blank_label",): (label_columns > 0, "a table with label columns"),
            ("label_type",): (has_class_cells or has_foreign, "labels in a table or in another tool's files"),
            ("label_base",): (
                not options.label_base or self._has_numbers_to_shift(),
                "numbers in tables, other tools' files, and masks of unlabelled images; --class-map renumbers others",
            ),
            ("classes",): (any(map(_has_classes, self.views)), "labels, objects or masks that have classes"),
            ("numeric_classes", "class_depth"): (is_labelled and self._has_class_folders(), "class folders"),
            ("image_key", "label_key"): (has_foreign, "another tool's files"),
            ("encoding",): (has_tables or self._has_text_files(), "tables, lists and annotations in text files"),
            ("index_dir",): (has_paths and self._may_be_indexed(), "folders, archives and other tools' files"),
            ("cache_dir", "verify"): (has_paths, "paths and URLs, not for a Dataset that is open already"),
            ("cache_size",): (
                bool(options.cache_dir) or has_urls or (has_paths and has_large_index),
                "--cache-dir, URLs and large packs",
            ),
            ("storage_options",): (has_urls, "URLs"),
        }
        for names, (is_used, purpose) in uses.items():
            if not is_used:
                warn_of_idle(self.views[0].path, options, names, purpose)

    def _foreign_views(self) -> list[View]:
        return [view for view in self.views if isinstance(view.source, ForeignSource)]

    def _may_be_indexed(self) -> bool:
        is_listed = len(self.sources) > 1 and is_file_list(self.sources)
        return self.options.has_fields or not (is_listed or all(view.source.manifest for view in self.views))

    def _has_class_folders(self) -> bool:
        listings = [name for name, part in self.parts.items() if isinstance(part, Listing)]
        if self.table:
            return not all(map(self.table.labels, listings))
        return bool(listings) and self.options.labels is None

    def _has_text_files(self) -> bool:
        options = self.options
        captions = options.named("captions").values()
        places = [options.classes, options.class_map, options.mask_colours, *options.annotation_paths, *captions]
        if any(isinstance(place, str | os.PathLike) and place not in options.inner_columns for place in places):
            return True
        trees = (part.tree for part in self.parts.values() if isinstance(part, Listing))
        is_from_data_yaml = self.annotating and not options.annotations and self.views[0].fields.objects
        may_have_class_file = any(not are_numbered(view.labels.classes) for view in self._foreign_views())
        return bool(is_from_data_yaml or may_have_class_file or any(isinstance(tree, ListedFiles) for tree in trees))

    def _has_numbers_to_shift(self) -> bool:
        if self.classes and any(reading.numbers for reading in self.classes.readings):
            return True
        if self.annotating and self.annotating.has_class_cells:
            return True
        if self.table and len(self.table.label_names) == 1:
            had_labels = any(isinstance(part, View) and part.labels.exist for part in self.parts.values())
            with_classes = (view.labels for view in self.views if view.labels.has_classes)
            return any(had_labels or are_numbered(labels.classes) for labels in with_classes)
        if any(view.labels.has_classes for view in self._foreign_views()):
            return True
        return any(view.fields.masks and not view.classified.exist for view in self.views)


def _has_classes(view: View) -> bool:
    return view.classified.has_classes or (not view.classified.exist and bool(view.fields.masks))


def names_a_url(options: OpenOptions, sources: list[Any]) -> bool:
    places = [*sources, *options.field_places, options.labels, options.classes, options.class_map, options.mask_colours]
    return any(isinstance(place, str) and is_url(place) for place in places)
