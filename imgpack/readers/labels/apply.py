"""Applies a label table to a dataset, or to all splits of one at once. No row or image goes unaccounted for."""

import itertools
import os
from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa

from imgpack.dataset import Rejection, View
from imgpack.dataset.index import extras_column
from imgpack.errors import listed, warn
from imgpack.fields import ClassLabels, Labels, are_numbered
from imgpack.options import OpenOptions
from imgpack.readers.folders.classes import seems_labelled
from imgpack.readers.labels.cells import LabelColumns
from imgpack.readers.labels.columns import is_sure, label_columns
from imgpack.readers.labels.numbers import extra_values
from imgpack.readers.labels.pairing import Parts, pair_up
from imgpack.readers.labels.table import quoted


class Labelling:
    """A table, read for these parts. Only the rows that label an image have a say in what the labels are."""

    def __init__(self, parts: Parts, options: OpenOptions, known: Collection[str]) -> None:
        self.options = options
        self.whole, self.ids, rows, self.stray = pair_up(parts, options)
        self.file = os.path.basename(self.whole.path)
        named = [parts[name] for name in rows]
        labelled = [part for part in named if isinstance(part, View) and part.labels.exist]
        own = {name for view in labelled for name in view.classes} if labelled else None
        others = [name for name in self.whole.columns if name != self.ids]
        self.columns = LabelColumns(label_columns(self.whole, others, options, own), options, known)
        self.extra_names = [name for name in others if name not in self.columns.names]
        # From here on, rows are counted among those that name an image.
        self.table = self.whole.take(
            np.array([row for part in rows.values() for each in part.values() for row in each], np.int64)
        )
        numbers = itertools.count()
        self.rows = {
            name: {key: [next(numbers) for _ in each] for key, each in part.items()} for name, part in rows.items()
        }
        for part in named:
            if not isinstance(part, View) and self.columns.names and not options.label_column:
                self._warn_if_folders_differ(part)

    def labels(self, part: str) -> bool:
        """Whether it gives this part its labels."""
        return bool(self.columns.names) and part in self.rows

    def apply(self, views: dict[str, View]) -> dict[str, View]:
        """Each part in the table's order. One that no row names stays as it is."""
        if self.columns.names and self.rows:
            self.table = self.columns.parsed(self.table)
        chosen, refused = self._first_rows()
        kept = np.array([row for part in chosen.values() for row in part.values()], np.int64)
        labels = self.columns.labels(self.table.take(kept)) if self.columns.names and len(kept) else None
        if labels is not None:
            self._warn_of_lost_classes(labels)
        extras = {name: extra_values(self.table, name, self.options.decimal) for name in self.extra_names}
        left_out = self._uncarried(chosen, extras)
        stray, done = self.stray, dict(views)
        for name in self.rows or views:
            view, rows = views[name], chosen.get(name, {})
            places = {key: place for place, key in enumerate(view.keys())}
            present = {places[key]: row for key, row in rows.items() if key in places}
            part = view.subset(np.array(list(present), np.int64))
            new = ({column: values[row] for column, values in extras.items()} for row in present.values())
            column = extras_column(old | row for old, row in zip(part.extras(np.arange(len(part))), new, strict=True))
            part = part.changed(new_extras=pa.chunked_array([column]))
            if labels is not None:
                new_labels = labels[np.searchsorted(kept, list(present.values()))]
                part = part.changed(new_labels=_in_own_numbers(new_labels, part.labels))
            without = [key for key in view.keys() if key not in rows]  # noqa: SIM118
            done[name] = self._accounted(part, without, refused.get(name, {}), stray, left_out)
            stray = []  # counted once
        return done

    def _first_rows(self) -> tuple[dict[str, dict[str, int]], dict[str, dict[str, str]]]:
        """By part: each image's first row, and why its rows cannot label it if so."""
        meanings = self.columns.meanings_of_cells(self.table) if self.columns.names and self.rows else {}
        is_missing = np.zeros(len(self.table.lines), bool)
        for name, values in meanings.items():
            is_missing |= np.array([value is None for value in values], bool)[self.table.columns[name].codes]

        def label_of(row: int) -> list[Any]:
            return [values[self.table.columns[name].codes[row]] for name, values in meanings.items()]

        chosen, refused, missing = {}, {}, is_missing.tolist()
        for name, part in self.rows.items():
            chosen[name], refused[name] = dict[str, int](), dict[str, str]()
            for key, rows in part.items():
                if blank := [row for row in rows if missing[row]]:
                    cause = f"the label on line {self._lines(blank)} of {self.file} is missing"
                    refused[name][key] = f"{cause} (--blank-label says what a blank means)"
                elif any(label_of(row) != label_of(rows[0]) for row in rows[1:]):
                    refused[name][key] = f"lines {self._lines(rows)} of {self.file} give it different labels"
                else:
                    chosen[name][key] = rows[0]
        return chosen, refused

    def _lines(self, rows: list[int]) -> str:
        return " and ".join(str(self.table.lines[row]) for row in rows[:4])

    def _uncarried(self, chosen: dict[str, dict[str, int]], extras: dict[str, list[Any]]) -> tuple[str, ...]:
        """A sample has one row's extras. Say so if its other rows have others."""
        several = [
            rows for name, part in self.rows.items() for key, rows in part.items() if rows[1:] and key in chosen[name]
        ]
        differing = [
            (rows, names)
            for rows in several
            if (names := [name for name, values in extras.items() if any(values[x] != values[rows[0]] for x in rows)])
        ]
        if not differing:
            return ()
        columns = quoted(list(dict.fromkeys(name for _, names in differing for name in names)))
        count = sum(len(rows) - 1 for rows, _ in differing)
        cause = f"{count:,} rows repeat an image but differ in {columns}, such as lines {self._lines(differing[0][0])}"
        warn(f"{self.whole.path}: {cause}. Only an image's first row is kept. To keep all, merge them into one row.")
        return (f"{count:,} further rows of {self.file}, with their {columns}",)

    def _accounted(
        self, part: View, without: list[str], refused: dict[str, str], stray: list[Rejection], left_out: tuple[str, ...]
    ) -> View:
        """`without` has the keys of the images that got no row."""
        rejected, skipped = [*part.rejected, *stray], part.skipped
        if len(self.whole.columns) == 1:  # a list of paths is there to choose
            skipped = skipped + Counter({f"images that {self.file} does not list": len(without)})
        else:
            rejected += [Rejection(key, refused.get(key, f"{self.file} has no row for it")) for key in without]
        roles = {"ids": [self.ids], "labels": self.columns.names, "extras": self.extra_names}
        table = "; ".join(f"{role} in {listed(map(repr, names), 5)}" for role, names in roles.items() if names)
        reading = part.reading._replace(table=f"{self.file}, with {table}", left_out=part.reading.left_out + left_out)
        return part.changed(rejected=rejected, skipped=skipped, reading=reading)

    def _warn_of_lost_classes(self, labels: Labels) -> None:
        """Another split that is opened with the same table may have them, and so other numbers."""
        if (
            not self.stray
            or len(self.columns.names) > 1
            or self.options.classes is not None
            or are_numbered(labels.classes)
        ):
            return
        names = {
            str(value).strip() for value in self.whole.columns[self.columns.names[0]].values if isinstance(value, str)
        }
        if labels.is_single_value and (lost := sorted(names - {"", *labels.classes})):
            cause = f"only rows that label no image have {quoted(lost[:5])}, so those are no classes"
            warn(f"{self.whole.path}: {cause}. If other data has them, give it and this the same --classes.")

    def _warn_if_folders_differ(self, listing: Any) -> None:
        folders = listing.filled_folders()
        if not is_sure(self.table, self.columns.names, folders) and seems_labelled(listing):
            cause = (
                f"the labels come from {quoted(self.columns.names)}, and not from the folders ({listed(folders, 3)})"
            )
            warn(f"{self.whole.path}: {cause}. Give --label-column NAME to confirm it, or '' to use the folders.")


def _in_own_numbers(new: Labels, old: Labels) -> Labels:
    """A table that corrects a source's labels leaves its classes their numbers and names."""
    if not (new.has_classes and old.has_classes and new.classes and old.classes):
        return new
    if not are_numbered(new.classes):
        is_same_set = not are_numbered(old.classes) and not set(new.classes).isdisjoint(old.classes)
        return new.matched_to(list(dict.fromkeys(old.classes + new.classes))) if is_same_set else new
    numbers = new.class_numbers
    if numbers is None or old.class_numbers is None or len(new.classes) > len(old.classes):
        return new
    return ClassLabels(numbers, old.classes) if 2 * (numbers == old.class_numbers).sum() > len(numbers) else new
