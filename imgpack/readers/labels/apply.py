"""Applies a label table to a dataset, or to all splits of one at once. No row or image goes unaccounted for."""

import os
import warnings
from collections.abc import Sequence

import numpy as np

from imgpack.dataset import Dataset
from imgpack.dataset.index import extras_column
from imgpack.dataset.source import Rejection
from imgpack.errors import ImgpackError, ImgpackWarning
from imgpack.options import OpenOptions
from imgpack.readers.labels.cells import CLASS_NAMES, Targets, extra_values, is_flag, to_targets
from imgpack.readers.labels.matching import Match, Matcher
from imgpack.readers.labels.tables import ID_NAMES, Table, plain, read_table

_LABEL_NAMES = CLASS_NAMES | {"target", "targets"}
_CAPTION_NAMES = frozenset(("text", "caption", "prompt", "description"))


def _column_named(table: Table, wanted: str) -> str:
    found = [wanted] if wanted in table.columns else [name for name in table.columns if plain(name) == plain(wanted)]
    if len(found) != 1:
        raise ImgpackError(f"{table.path}: no column {wanted!r}. It has {_listed(list(table.columns))}.")
    return found[0]


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:12])) + (", ..." if len(names) > 12 else "")


def _id_column(table: Table, matcher: Matcher, wanted: str | None) -> str:
    names = [_column_named(table, wanted)] if wanted else list(table.columns)
    found = {name: [tuple(matcher.find(cell).images) for cell in table.columns[name][:20_000]] for name in names}
    counts = {name: len(set(filter(None, images))) for name, images in found.items()}
    likely = [name for name in names if counts[name] and 2 * counts[name] > max(counts.values())]
    likely = [name for name in likely if plain(name) in ID_NAMES] or likely
    if not likely:
        raise ImgpackError(f"{table.path}: nothing in {_listed(names)} names one of the images. Is it their table?")
    if any(found[name] != found[likely[0]] for name in likely):
        raise ImgpackError(f"{table.path}: {_listed(likely)} could each name the image. Choose with --id-column.")
    return likely[0]


def _label_columns(table: Table, others: list[str], wanted: str | Sequence[str] | None) -> list[str]:
    if wanted:
        listed = [wanted] if wanted in others else wanted.split(",") if isinstance(wanted, str) else wanted
        return [_column_named(table, str(name)) for name in listed]
    named = [name for name in others if plain(name) in _LABEL_NAMES]
    candidates = named or [name for name in others if plain(name) not in _CAPTION_NAMES]
    if len(candidates) <= 1 or (not named and all(is_flag(table, name) for name in candidates)):
        return candidates
    raise ImgpackError(f"{table.path}: {_listed(candidates)} could each be the label. Choose with --label-column.")


def _read(splits: dict[str, Dataset], matcher: Matcher, options: OpenOptions) -> tuple[Table, str]:
    """The table and its id column. A bare name such as _classes.csv may stand for one file in each split."""
    path = os.fspath(options.labels or "")
    folders = [dataset._source.path for dataset in splits.values()]
    inside = [] if os.path.exists(path) else [f for f in folders if os.path.isfile(os.path.join(f, path))]
    paths = [os.path.join(folder, path) for folder in inside] or [path]
    tables = [read_table(each, lambda cell: bool(matcher.find(cell).images)) for each in paths]
    ids = _id_column(tables[0], matcher, options.id_column)
    if len(splits) == 1 or not inside:
        return tables[0], ids
    joined = Table(path, {name: [] for table in tables for name in table.columns}, [], tables[0].delimiter)
    for folder, table in zip(inside, tables, strict=True):
        table.columns[ids] = [f"{folder}/{cell}" for cell in table.columns[_column_named(table, ids)]]
        joined.lines += table.lines
        for name, cells in joined.columns.items():  # a one-hot table leaves out the classes that its split lacks
            cells += table.columns.get(name, ["0" if table.delimiter else None] * len(table.lines))
    return joined, ids


def _pair_up(
    table: Table, ids: str, matches: list[Match], targets: Targets | None, keys: list[str]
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
        elif targets and len(rows) > 1 and (targets.labels[rows] != targets.labels[rows[0]]).any():
            refused[image] = f"lines {lines} of {name} give it different labels"
        else:
            chosen[image] = rows[0]
    return chosen, refused, stray


def apply_labels(splits: dict[str, Dataset], options: OpenOptions, classes: list[str] | None) -> dict[str, Dataset]:
    """Each split in the table's order, with its labels. A split that no row names stays as it is."""
    located = [
        (dataset._source.path, key)
        for dataset in splits.values()
        for key in dataset._source.keys(dataset._rows(np.arange(len(dataset))))
    ]
    matcher, keys = Matcher(located), [key for _, key in located]
    table, ids = _read(splits, matcher, options)
    others = [name for name in table.columns if name != ids]
    label_names = _label_columns(table, others, options.label_column)
    targets = to_targets(table, label_names, options.label_separator, classes) if label_names else None
    if targets is None:
        message = f"{table.path}: no column looks like a label. If one is, name it with --label-column."
        warnings.warn(message, ImgpackWarning, stacklevel=2)
    extras = {name: extra_values(table, name) for name in others if name not in label_names}
    chosen, refused, stray = _pair_up(table, ids, list(map(matcher.find, table.columns[ids])), targets, keys)

    labelled, start = {}, 0
    for split, dataset in splits.items():
        own = range(start, start + len(dataset))
        images, start = [image for image in chosen if image in own], own.stop
        if not images and len(splits) > 1:
            labelled[split] = dataset
            continue
        part, rows = dataset.subset([image - own.start for image in images]), [chosen[image] for image in images]
        known = zip(part._extras_at(np.arange(len(part))), rows, strict=True)
        column = extras_column(old | {name: values[row] for name, values in extras.items()} for old, row in known)
        labels, names = (targets.labels[rows], targets.classes) if targets else (part.labels, part.classes)
        labelled[split] = part = part._relabelled(labels, names, column)
        no_row = f"{os.path.basename(table.path)} has no row for it"
        left = [Rejection(keys[image], refused.get(image, no_row)) for image in own if image not in chosen]
        part._rejected, stray = [*dataset._rejected, *stray, *left], []
    return labelled
