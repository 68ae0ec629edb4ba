"""Reads boxes and captions that are stored inside another tool's file, where they appear as a sample's extras."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from imgpack.dataset import View
from imgpack.errors import ImgpackError, listed, warn
from imgpack.fields import distinct_names
from imgpack.options import OpenOptions
from imgpack.readers.annotations.box_columns import box_columns
from imgpack.readers.annotations.box_records import Record, as_records, names_in, read_records
from imgpack.readers.annotations.catalogue import ImageCatalogue
from imgpack.readers.annotations.drawings import Drawings
from imgpack.readers.formats.records import declared_classes
from imgpack.readers.remedies import Command, Trials

_USUAL = {"objects": "objects", "image/object/bbox/xmin": "image/object", "objects/bbox": "objects"}
_WHOLE_JSON = "json"  # a WebDataset member, whose entries are the extras themselves


def suggest_inner(view: View, source: str, trials: Trials) -> None:
    first = view.extras(np.arange(min(len(view), 16))) if not (view.fields or view.labels.exist) else []
    present = {name for extras in first for name in extras}
    if found := [given for name, given in _USUAL.items() if name in present]:
        failure = trials.of(Command(source, {"annotations": found[0]}))[0].failure
        remedy = f"--annotations {found[0]} cannot read them as they are: {failure}"
        if not failure:
            remedy = f"Give --annotations {found[0]} to read them."
        warn(f"{view.path}: its boxes are only extras, which no crop moves. {remedy}")


def _names_under(column: str, catalogue: ImageCatalogue) -> list[str]:
    names = dict.fromkeys(name for _, extras in catalogue.extras() for name in extras)
    found = [name for name in names if name == column or name.startswith(column + "/")]
    if not found and column == _WHOLE_JSON:
        found = list(names)
    if not found:
        nor_column = f", and no column of {catalogue.path}, which has {listed(map(repr, names), 12)}" if names else ""
        raise ImgpackError(f"{column}: no such file or folder{nor_column}. Check the name.")
    return found


def read_inner_captions(column: str, catalogue: ImageCatalogue) -> Iterator[tuple[int, list]]:
    if not any(column in extras for _, extras in catalogue.extras()):
        _names_under(column, catalogue)  # which raises if nothing has such a name
        raise ImgpackError(f"{catalogue.path}: {column!r} holds no captions. Name the column that does.")
    catalogue.used_extras.add(column)
    catalogue.note(f"captions in {column!r}", list(catalogue.wanted))
    return ((image, [extras.get(column)]) for image, extras in catalogue.extras())


def read_inner_boxes(column: str, catalogue: ImageCatalogue, options: OpenOptions) -> Drawings:
    column = column.removesuffix("/bbox")
    names = _names_under(column, catalogue)
    records = {}
    for image, extras in catalogue.extras():
        own = {name.removeprefix(column + "/"): extras[name] for name in names if name in extras}
        if column in own:
            records[image] = as_records(own[column])
        elif column == _WHOLE_JSON:
            records[image] = [own]
        else:
            records[image] = [_listed(own)]
    columns = box_columns(names_in(records), f"{catalogue.path}, {column!r}", options)
    declared = {} if options.label_type == "name" else _declared(catalogue, column, columns.category)
    drawings = Drawings(repr(column), categories=declared)
    read_records(records, columns, drawings, catalogue, options)
    catalogue.used_extras.update(names if column != _WHOLE_JSON else [*columns.box, columns.category or ""])
    catalogue.note(f"boxes as {columns.form} in {column!r}", list(records))
    return drawings


def _listed(features: dict[str, Any]) -> Record:
    """Makes lists of TFRecord's flat features, which do not distinguish one value from a list of one."""
    lists = {name: values if isinstance(values, list) else [values] for name, values in features.items()}
    if "bbox" in lists:  # as TensorFlow Datasets has it
        flat = lists.pop("bbox")
        lists |= {edge: flat[at::4] for at, edge in enumerate(("ymin", "xmin", "ymax", "xmax"))}
    return lists


def _declared(catalogue: ImageCatalogue, column: str, category: str | None) -> dict[int, str]:
    """The names of Hugging Face's ClassLabel, on which all the files must agree."""
    described = (view.source.described_features().items() for view in catalogue.views.values())
    names = {path: _class_names(features, column, category) for each in described for path, features in each}
    paths = list(names)
    if other := next((path for path in paths if names[path] != names[paths[0]]), None):
        raise ImgpackError(f"{other}: its classes are not those of {paths[0]}. Pack each by itself, then join them.")
    return dict(enumerate(distinct_names(names[paths[0]]))) if paths else {}


def _class_names(features: str, column: str, category: str | None) -> list[str]:
    classes = declared_classes(features, column, category) if category else None
    return classes.names if classes else []
