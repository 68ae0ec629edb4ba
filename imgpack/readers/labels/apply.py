"""Applies a label table to a dataset, or to all splits of one at once. No row or image goes unaccounted for."""

import os
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from imgpack.dataset import Rejection, View
from imgpack.dataset.index import extras_column
from imgpack.errors import ImgpackError, listed, warn
from imgpack.options import OpenOptions
from imgpack.readers.labels.cells import CLASS_NAMES, RowLabels, extra_values, is_flag, row_labels
from imgpack.readers.labels.matching import Match, Matcher
from imgpack.readers.labels.tables import ID_NAMES, SEARCHED_ROWS, LabelTable, plain, read_table

_LABEL_NAMES = CLASS_NAMES | {"target", "targets"}
_CAPTION_NAMES = frozenset(("text", "caption", "prompt", "description"))


def _column_named(table: LabelTable, wanted: str) -> str:
    found = [wanted] if wanted in table.columns else [name for name in table.columns if plain(name) == plain(wanted)]
    if len(found) != 1:
        raise ImgpackError(f"{table.path}: no column {wanted!r}. It has {_listed(list(table.columns))}.")
    return found[0]


def _listed(names: Sequence[str]) -> str:
    return listed(map(repr, names), 12)


def _id_column(table: LabelTable, matcher: Matcher, wanted: str | None) -> str:
    names = [_column_named(table, wanted)] if wanted else list(table.columns)
    found = {name: [tuple(matcher.find(cell).images) for cell in table.columns[name][:SEARCHED_ROWS]] for name in names}
    counts = {name: len(set(filter(None, images))) for name, images in found.items()}
    likely = [name for name in names if counts[name] and 2 * counts[name] > max(counts.values())]
    likely = [name for name in likely if plain(name) in ID_NAMES] or likely
    if not likely:
        raise ImgpackError(f"{table.path}: nothing in {_listed(names)} names one of the images. Is it their table?")
    if any(found[name] != found[likely[0]] for name in likely):
        raise ImgpackError(f"{table.path}: {_listed(likely)} could each name the image. Choose with --id-column.")
    return likely[0]


def _label_columns(table: LabelTable, others: list[str], wanted: str | Sequence[str] | None) -> list[str]:
    if wanted:
        names = [wanted] if wanted in others else wanted.split(",") if isinstance(wanted, str) else wanted
        return [_column_named(table, str(name)) for name in names]
    named = [name for name in others if plain(name) in _LABEL_NAMES]
    candidates = named or [name for name in others if plain(name) not in _CAPTION_NAMES]
    if len(candidates) <= 1 or (not named and all(is_flag(table, name) for name in candidates)):
        return candidates
    raise ImgpackError(f"{table.path}: {_listed(candidates)} could each be the label. Choose with --label-column.")


def _read(splits: dict[str, View], matcher: Matcher, options: OpenOptions) -> tuple[LabelTable, str]:
    """The table and its id column. A bare name such as _classes.csv may stand for one file in each split."""
    path = os.fspath(options.labels or "")
    folders = [view.path for view in splits.values()]
    inside = [] if os.path.exists(path) else [f for f in folders if os.path.isfile(os.path.join(f, path))]
    paths = [os.path.join(folder, path) for folder in inside] or [path]
    tables = [read_table(each, lambda cell: bool(matcher.find(cell).images)) for each in paths]
    ids = _id_column(tables[0], matcher, options.id_column)
    if len(splits) == 1 or not inside:
        return tables[0], ids
    joined = LabelTable(path, {name: [] for table in tables for name in table.columns}, [], tables[0].delimiter)
    for folder, table in zip(inside, tables, strict=True):
        table.columns[ids] = [f"{folder}/{cell}" for cell in table.columns[_column_named(table, ids)]]
        joined.lines += table.lines
        for name, cells in joined.columns.items():  # a one-hot table leaves out the classes that its split lacks
            cells += table.columns.get(name, ["0" if table.delimiter else None] * len(table.lines))
    return joined, ids


def _pair_up(
    table: LabelTable, ids: str, matches: list[Match], targets: RowLabels | None, keys: list[str]
) -> tuple[dict[int, int], dict[int, str], list[Rejection]]:
    """Each image's row, the images that rows name but cannot label, and the rows that name no one image."""
    rows_of: dict[int, list[int]] = {}
    deepest: dict[int, int] = {}
    for images, depth in matches:
        if len(images) == 1:
            deepest[images[0]] = max(depth, deepest.get(images[0], 0))
    stray, name = [], os.path.basename(table.path)
    for row, (images, depth) in enumerate(matches):
        if len(images) == 1 and depth == deepest[images[0]]:
            rows_of.setdefault(images[0], []).append(row)
            continue
        cause = f"could be {_listed([keys[image] for image in images])}" if len(images) > 1 else "has no image"
        stray.append(Rejection(str(table.columns[ids][row]), f"line {table.lines[row]} of {name} {cause}"))
    chosen, refused = {}, {}
    for image, rows in rows_of.items():
        lines = " and ".join(str(table.lines[row]) for row in rows[:4])
        if targets and not targets.present[rows].all():
            refused[image] = f"the label on line {lines} of {name} is missing"
        elif targets and len(rows) > 1 and (targets.labels.values[rows] != targets.labels.values[rows[0]]).any():
            refused[image] = f"lines {lines} of {name} give it different labels"
        else:
            chosen[image] = rows[0]
    return chosen, refused, stray


def apply_labels(splits: dict[str, View], options: OpenOptions, classes: list[str] | None) -> dict[str, View]:
    """Each split in the table's order, with its labels. A split that no row names stays as it is."""
    located = [(view.path, key) for view in splits.values() for key in view.keys()]  # noqa: SIM118
    matcher, keys = Matcher(located), [key for _, key in located]
    table, ids = _read(splits, matcher, options)
    others = [name for name in table.columns if name != ids]
    label_names = _label_columns(table, others, options.label_column)
    targets = row_labels(table, label_names, options.label_separator, classes) if label_names else None
    if targets is None:
        warn(f"{table.path}: no column looks like a label. If one is, name it with --label-column.")
    extras = {name: extra_values(table, name) for name in others if name not in label_names}
    chosen, refused, stray = _pair_up(table, ids, list(map(matcher.find, table.columns[ids])), targets, keys)

    labelled, own = {}, range(0)
    no_row = f"{os.path.basename(table.path)} has no row for it"
    for split, view in splits.items():
        own = range(own.stop, own.stop + len(view))
        images = [image for image in chosen if image in own]
        if not images and len(splits) > 1:
            labelled[split] = view
            continue
        part, rows = view.subset(np.array(images, np.int64) - own.start), [chosen[image] for image in images]
        known = zip(part.extras(np.arange(len(part))), rows, strict=True)
        column = extras_column(old | {name: values[row] for name, values in extras.items()} for old, row in known)
        left_out = [Rejection(keys[image], refused.get(image, no_row)) for image in own if image not in chosen]
        labelled[split] = part.changed(
            new_labels=targets.labels[np.array(rows, np.int64)] if targets else part.labels,
            new_extras=pa.chunked_array([column]),
            rejected=[*view.rejected, *stray, *left_out],
        )
        stray = []  # counted once
    return labelled
