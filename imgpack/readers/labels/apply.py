"""Applies a label table to a dataset, or to all splits of one at once. No row or image goes unaccounted for."""

import dataclasses
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np

from imgpack.dataset import Rejection, View, name_some
from imgpack.dataset.index import extras_column
from imgpack.errors import ImgpackError, listed, warn
from imgpack.fields import ClassLabels, FlagLabels, Labels, are_numbered
from imgpack.options import OpenOptions
from imgpack.readers.folders.classes import seems_labelled
from imgpack.readers.folders.listing import Listing
from imgpack.readers.labels.cells import OneColumn
from imgpack.readers.labels.columns import is_sure, label_columns
from imgpack.readers.labels.numbers import extra_values
from imgpack.readers.labels.pairing import pair_up
from imgpack.readers.labels.places import Parts
from imgpack.readers.labels.rows import RowChoice, choose_rows, further_rows
from imgpack.readers.labels.several import SeveralColumns
from imgpack.readers.labels.table import plain, quoted


class Named(NamedTuple):
    """The samples of one part that a table has rows for."""

    indices: np.ndarray
    labels: Labels | None
    extras: list[dict[str, Any]]


class Labelling:
    """A label table, matched with these parts. Only the rows that label an image decide the label type and classes."""

    def __init__(self, parts: Parts, options: OpenOptions, known: Collection[str]) -> None:
        self._options = options
        self._known = known
        paired = pair_up(parts, options)
        if options.lists_annotated:
            ids = {paired.ids: paired.table.columns[paired.ids]}
            paired = paired._replace(table=dataclasses.replace(paired.table, columns=ids), stray=[])
            options = dataclasses.replace(options, label_column="")
        self._paired = paired
        named = [parts[name] for name in paired.rows]
        labelled = [part for part in named if isinstance(part, View) and part.labels.exist]
        own = {name for view in labelled for name in view.classes} if labelled else None
        others = [name for name in paired.table.columns if name != paired.ids]
        self.label_names = label_columns(paired.table, others, options, own)
        self._extra_names = [name for name in others if name not in self.label_names]
        self._warn_of_namesakes([part for part in named if isinstance(part, View)])
        for part in named:
            if isinstance(part, Listing) and self.label_names and not options.label_column:
                self._warn_if_folders_differ(part)

    def labels(self, part: str) -> bool:
        """Whether it gives this part its labels."""
        return bool(self.label_names) and part in self._paired.rows

    def apply(self, views: dict[str, View]) -> dict[str, View]:
        """Labels each part, and puts it in the table's order. A part that no row names stays as it is."""
        paired = self._paired
        done = dict(views)
        choices, kept, labels = self._chosen_labels()
        extras = {name: extra_values(paired.table, name, self._options.decimal) for name in self._extra_names}
        stray = paired.stray
        for name, choice in choices.items():
            places = {key: place for place, key in enumerate(views[name].keys())}
            rows = {places[key]: row for key, row in choice.rows.items() if key in places}
            part = _with_extras(views[name].subset(np.array(list(rows), np.int64)), rows.values(), extras)
            if labels is not None:
                new = labels[np.searchsorted(kept, list(rows.values()))]
                part = part.changed(new_labels=self._in_own_numbers(new, part.labels))
            part = self._with_rejections(part, [key for key in places if key not in choice.rows], choice, stray)
            done[name] = self._with_reading(part, further_rows(paired, name, choice, extras))
            stray = []  # counted once
        return done

    def named_samples(self, views: dict[str, View]) -> dict[str, Named]:
        """Finds the samples that the table names, which need not be all.

        Rows that name no sample are skipped, with a warning.
        """
        paired = self._paired
        named = {}
        choices, kept, labels = self._chosen_labels()
        if refusals := [Rejection(*each) for choice in choices.values() for each in choice.refusals.items()]:
            raise ImgpackError(f"{paired.table.path}: {name_some(refusals)}. Mend or remove those rows.")
        if paired.stray:
            warn(f"{paired.table.path}: {len(paired.stray):,} rows are passed over: {name_some(paired.stray)}.")
        extras = {name: extra_values(paired.table, name, self._options.decimal) for name in self._extra_names}
        for name, choice in choices.items():
            further_rows(paired, name, choice, extras)
            found = [(at, choice.rows[key]) for at, key in enumerate(views[name].keys()) if key in choice.rows]
            indices, rows = np.array(found, np.int64).T
            its_extras = [{column: values[row] for column, values in extras.items()} for row in rows.tolist()]
            named[name] = Named(indices, labels and labels[np.searchsorted(kept, rows)], its_extras)
        return named

    def _chosen_labels(self) -> tuple[dict[str, RowChoice], np.ndarray, Labels | None]:
        """Returns the rows chosen for each part, all chosen rows in ascending order, and their labels."""
        names = self.label_names
        options = self._options
        if not names:
            return choose_rows(self._paired, []), np.arange(0), None
        columns = OneColumn(names[0], options, self._known) if len(names) == 1 else SeveralColumns(names, options)
        table = columns.parsed(self._paired.table)
        choices = choose_rows(self._paired, columns.meanings(table))
        kept = np.sort(np.array([row for choice in choices.values() for row in choice.rows.values()], np.int64))
        if len(kept) == 0:
            return choices, kept, None
        labels = columns.labels(table.take(kept))
        has_other_rows = len(kept) < len(self._paired.whole.lines)
        if has_other_rows and isinstance(columns, OneColumn) and options.classes is None:
            self._warn_of_lost_classes(columns, labels)
        return choices, kept, labels

    def _in_own_numbers(self, new: Labels, old: Labels) -> Labels:
        """When a table corrects a source's labels, the source's classes keep their numbers and names."""
        if self._options.classes is not None or not (new.classes and old.classes) or are_numbered(old.classes):
            return new
        if len(self.label_names) > 1 and new.width and not set(old.classes) <= set(new.classes):
            return new  # a column that was left out is not one of zeros
        if not are_numbered(new.classes):
            are_others = set(new.classes).isdisjoint(old.classes)
            return new if are_others else new.matched_to(list(dict.fromkeys(old.classes + new.classes)))
        numbers = new.class_numbers
        if numbers is None or old.class_numbers is None or len(new.classes) > len(old.classes):
            return new
        if 2 * (numbers == old.class_numbers).sum() <= len(numbers):
            if self._options.label_column:
                return new
            cause = f"its numbers differ from most of the source's, but keep their names ({listed(old.classes, 3)})"
            warn(f"{self._paired.table.path}: {cause}. Give --classes with the right names.")
        return ClassLabels(numbers, old.classes)

    def _with_rejections(self, part: View, without_row: list[str], choice: RowChoice, stray: list[Rejection]) -> View:
        file = self._paired.file
        rejected = [*part.rejected, *stray]
        skipped = part.skipped
        if len(self._paired.table.columns) == 1:  # a plain list of paths selects images, so the rest are not rejected
            skipped = skipped + Counter({f"images that {file} does not list": len(without_row)})
        else:
            rejected += [Rejection(key, choice.refusals.get(key, f"{file} has no row for it")) for key in without_row]
        return part.changed(rejected=rejected, skipped=skipped)

    def _with_reading(self, part: View, left_out: tuple[str, ...]) -> View:
        roles = {"ids": [self._paired.ids], "labels": self.label_names, "extras": self._extra_names}
        columns = "; ".join(f"{role} in {listed(map(repr, names), 5)}" for role, names in roles.items() if names)
        is_a_list = len(self._paired.table.columns) == 1
        table = f"{self._paired.file}, " + ("which lists the images" if is_a_list else f"with {columns}")
        return part.changed(reading=part.reading._replace(table=table, left_out=part.reading.left_out + left_out))

    def _warn_of_lost_classes(self, column: OneColumn, labels: Labels) -> None:
        """Warns of classes that occur only in unused rows.

        Another split may use those rows, and so get other numbers.
        """
        are_by_name = isinstance(labels, FlagLabels) or (labels.is_single_value and not are_numbered(labels.classes))
        found = column.names_in(self._paired.whole) if are_by_name else set()
        if self._options.label_base and are_numbered(labels.classes):
            found.discard(str(labels.width))
        if lost := sorted(found - set(labels.classes)):
            cause = f"only rows that label no image have {quoted(lost[:5])}, so those are no classes"
            warn(f"{self._paired.table.path}: {cause}. If other data has them, give it and this the same --classes.")

    def _warn_of_namesakes(self, views: list[View]) -> None:
        """Warns of an extra column with a field's name, such as `caption`.

        The user probably meant to replace the field.
        """
        fields = {plain(name) for view in views for name in view.fields.parts}
        if hidden := [name for name in self._extra_names if plain(name) in fields]:
            cause = f"{quoted(hidden)} only joins the extras, and the samples keep their field of that name"
            remedy = "Rename the column; or replace the field, with `imgpack edit --add-fields`."
            warn(f"{self._paired.table.path}: {cause}. {remedy}")

    def _warn_if_folders_differ(self, listing: Listing) -> None:
        table = self._paired.table
        folders = listing.filled_folders()
        if not is_sure(table, self.label_names, folders) and seems_labelled(listing):
            cause = f"the labels come from {quoted(self.label_names)}, not from the folders ({listed(folders, 3)})"
            warn(f"{table.path}: {cause}. Give --label-column NAME to confirm it, or '' to use the folders.")


def _with_extras(part: View, rows: Iterable[int], extras: dict[str, list[Any]]) -> View:
    new = ({name: values[row] for name, values in extras.items()} for row in rows)
    both = (own | added for own, added in zip(part.extras(np.arange(len(part))), new, strict=True))
    return part.with_extras(extras_column(both))
