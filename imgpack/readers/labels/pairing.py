"""Reads a label table, and pairs its rows with the images of a source's parts."""

import dataclasses
import glob
import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from imgpack.dataset import Rejection, View, name_some
from imgpack.dataset.index import encode_key
from imgpack.errors import ImgpackError, warn
from imgpack.options import OpenOptions
from imgpack.readers.folders.patterns import WILDCARD
from imgpack.readers.labels.columns import id_column
from imgpack.readers.labels.files import read_table
from imgpack.readers.labels.matching import Matcher
from imgpack.readers.labels.places import Parts, files_in_parts
from imgpack.readers.labels.table import ID_NAMES, Column, LabelTable, NoImagesNamed, plain, quoted


class Paired(NamedTuple):
    whole: LabelTable
    table: LabelTable  # only the rows that name an image
    ids: str  # the name of the id column
    rows: dict[str, dict[str, list[int]]]  # the rows of `table` by part and then by key, in the table's order
    stray: list[Rejection]  # the rows that name no image, or several

    @property
    def file(self) -> str:
        return os.path.basename(self.table.path)

    def lines(self, rows: list[int]) -> str:
        return " and ".join(str(self.table.lines[row]) for row in rows[:4])


def pair_up(parts: Parts, options: OpenOptions) -> Paired:
    keys = {name: part.keys() for name, part in parts.items()}
    images = [(name, key) for name in parts for key in keys[name]]
    failures = []
    for called in _ways_to_call(parts, [key for _, key in images], options.encoding):
        places = [(parts[name].path, text) for (name, _), text in zip(images, called, strict=True)]
        try:
            return _paired_by_names(parts, places, images, options)
        except NoImagesNamed as error:
            failures.append(error)
    raise failures[0]


def _paired_by_names(
    parts: Parts, places: list[tuple[str, str]], images: list[tuple[str, str]], options: OpenOptions
) -> Paired:
    """Ids that have lost their leading zeros are matched only if the user has named their column.

    Any other column of small numbers, such as labels or row numbers, would match just as well.
    """
    matcher = Matcher(places)
    try:
        paired = _paired(*_read(parts, matcher, options), matcher, images)
    except NoImagesNamed as error:
        return _paired_by_numbers(parts, Matcher(places, by_number=True), images, options, error)
    if not paired.stray:
        return paired
    by_numbers = _paired(paired.whole, paired.ids, Matcher(places, by_number=True), images)
    if options.id_column:
        return by_numbers
    if _count_images(by_numbers) > _count_images(paired):
        warn(_about_zeros(by_numbers))
    return paired


def _paired_by_numbers(
    parts: Parts, matcher: Matcher, images: list[tuple[str, str]], options: OpenOptions, failure: NoImagesNamed
) -> Paired:
    try:
        paired = _paired(*_read(parts, matcher, options), matcher, images)
    except ImgpackError:
        raise failure from None
    if options.id_column:
        return paired
    is_id_column = plain(paired.ids) in ID_NAMES or paired.ids == next(iter(paired.table.columns))
    raise NoImagesNamed(_about_zeros(paired)) if is_id_column else failure


def _count_images(paired: Paired) -> int:
    return sum(map(len, paired.rows.values()))


def _about_zeros(paired: Paired) -> str:
    ids = paired.table.columns[paired.ids].cells()
    pairs = [(str(ids[rows[0]]), key) for by_key in paired.rows.values() for key, rows in by_key.items()]
    cell, key = next((pair for pair in pairs if not os.path.basename(pair[1]).startswith(pair[0] + ".")), pairs[0])
    cause = f"ids such as {cell!r} name no image, but are the numbers of files such as {key!r}"
    remedy = f"If only their spelling differs, as when leading zeros are lost, give --id-column {paired.ids!r}."
    return f"{paired.table.path}: {cause}. {remedy}"


def _ways_to_call(parts: Parts, keys: list[str], encoding: str | None) -> Iterator[list[str]]:
    """Yields the names that a table may use for the samples: their keys, then each extra with unique texts."""
    yield [_in_encoding(key, encoding) for key in keys] if encoding else keys
    views = [part for part in parts.values() if isinstance(part, View)]
    if len(views) != len(parts):
        return
    extras = [row for view in views for row in view.extras(np.arange(len(view)))]
    for name in extras[0] if extras else ():
        texts = [row[name] for row in extras if isinstance(row.get(name), str)]
        if len(set(texts)) == len(extras):
            yield texts


def _in_encoding(key: str, encoding: str) -> str:
    """A file name that is not UTF-8 is likely to be in its table's encoding."""
    return key if key.isprintable() else encode_key(key).decode(encoding, "replace")


def _read(parts: Parts, matcher: Matcher, options: OpenOptions) -> tuple[LabelTable, str]:
    """The table and its id column. A bare name such as _classes.csv, or a pattern, may stand for several files."""
    path = os.path.expanduser(options.labels or "")
    folders = _files_and_folders(path, parts)
    tables = [read_table(file, options.encoding, lambda cell: bool(matcher.find(cell).images)) for file in folders]
    ids = id_column(tables[0], matcher, options.id_column)
    for folder, table in zip(folders.values(), tables, strict=True):
        values, codes = table.columns[table.named(ids)]
        if folder:
            values = [f"{folder}/{value}" for value in values]
        table.columns[table.named(ids)] = Column(values, codes)
    if len(tables) == 1:
        return tables[0], ids
    for table in tables:  # its spelling may differ
        table.columns[ids] = table.columns.pop(table.named(ids))
    return _end_to_end(path, tables), ids


def _files_and_folders(path: str, parts: Parts) -> dict[str, str | None]:
    """Returns the table's files. If there are several, each comes with the folder that its ids are relative to."""
    if inside := files_in_parts(path, parts):
        is_for_a_split = {file: len(own) == 1 and len(parts) > 1 for file, own in inside.items()}
        return {file: parts[own[0]].path if is_for_a_split[file] else None for file, own in inside.items()}
    if os.path.exists(path) or not WILDCARD.search(path):
        return {path: None}
    folders = {file: os.path.dirname(os.path.abspath(file)) for file in sorted(glob.glob(path, recursive=True))}
    if len(set(folders.values())) > 1:  # each lies among its own images, as GTSRB's do
        return {**folders}
    return dict.fromkeys(folders or [path])


def _end_to_end(path: str, tables: list[LabelTable]) -> LabelTable:
    columns = {}
    for name in dict.fromkeys(name for table in tables for name in table.columns):
        values = list[object]()
        codes = []
        for table in tables:  # a one-hot table leaves out the classes that its split lacks
            absent = Column(["0" if table.delimiter else None], np.zeros(len(table.lines), np.uint8))
            column = table.columns.get(name, absent)
            codes.append(column.codes.astype(np.int64) + len(values))
            values += column.values
        columns[name] = Column(values, np.concatenate(codes).astype(np.min_scalar_type(len(values))))
    lines = np.concatenate([table.lines for table in tables])
    classes = list(dict.fromkeys(name for table in tables for name in table.classes))
    return dataclasses.replace(tables[0], path=path, columns=columns, lines=lines, classes=classes)


def _paired(table: LabelTable, ids: str, matcher: Matcher, images: list[tuple[str, str]]) -> Paired:
    column = table.columns[ids]
    file = os.path.basename(table.path)
    matches = matcher.find_all(column.values, os.path.dirname(os.path.abspath(table.path)))
    rows: dict[str, dict[str, list[int]]] = {}
    taken = list[int]()
    stray = []
    for row, code in enumerate(column.codes.tolist()):
        found, _ = matches[code]
        if len(found) == 1:
            part, key = images[found[0]]
            rows.setdefault(part, {}).setdefault(key, []).append(len(taken))
            taken.append(row)
            continue
        cause = f"could be {quoted([images[image][1] for image in found[:13]])}" if len(found) > 1 else "has no image"
        stray.append(Rejection(str(column.values[code]), f"line {table.lines[row]} of {file} {cause}"))
    if not taken:
        raise ImgpackError(f"{table.path}: no row names just one image ({name_some(stray)}). Give longer paths.")
    return Paired(table, table.take(np.array(taken)), ids, rows, stray)
