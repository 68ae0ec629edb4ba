"""One indexed shard's table, with the image and the label that the options choose."""

import json
from typing import Any, NamedTuple

import pyarrow as pa

from imgpack.dataset.index import extras_column, field_column
from imgpack.errors import ImgpackError
from imgpack.options import OpenOptions
from imgpack.readers.formats import records
from imgpack.readers.formats.records import Classes
from imgpack.readers.shards.saved import Seal


class ShardTable(NamedTuple):
    index: pa.Table  # keys, extras, and the images' places, checksums, facts and seek records' places
    image_field: str
    label_field: str
    labels: list[Any]  # as the file has them
    class_names: list[str | None]  # that stand beside the labels
    classes: Classes | None
    left_out: set[str]


def chosen_table(seal: Seal, table: pa.Table, options: OpenOptions) -> ShardTable:
    image = _image_field(seal, options)
    prefix = field_column(str(seal.pictures.index(image)), "")
    columns = {name.removeprefix(prefix): table[name] for name in table.column_names if name.startswith(prefix)}
    labels = json.loads(f"[{','.join(table['label'].to_pylist())}]")
    label = _label_field(seal, options)
    extras = table["extras"]
    class_names = table["class_name"].to_pylist()
    classes = seal.classes
    if label != seal.label_field:
        values = [json.loads(text or "{}") for text in extras.to_pylist()]
        for own, stored in zip(values, labels, strict=True):
            own |= {seal.label_field: stored} if seal.label_field and stored is not None else {}
        labels = [own.pop(label, None) for own in values]
        extras = extras_column(values)
        class_names = [None] * len(values)
        classes = records.declared_classes(seal.features, label)
    left_out = {*seal.left_out, *seal.pictures} - {image, *options.field_places}
    return ShardTable(pa.table({**columns, "extras": extras}), image, label, labels, class_names, classes, left_out)


def _image_field(seal: Seal, options: OpenOptions) -> str:
    if options.image_key is None and seal.is_image_clear and seal.pictures[0] not in options.field_places:
        return seal.pictures[0]
    if options.scans_arrays and options.image_key not in seal.pictures:
        cause = f"its index has no place for the arrays in {options.image_key!r}, which are not .npy files"
        raise ImgpackError(f"{seal.url}: {cause}. Open it with another index_dir, so that the index is not used.")
    return records.image_field(seal.url, options, seal.pictures, seal.pictures)


def _label_field(seal: Seal, options: OpenOptions) -> str:
    if options.label_key is None and seal.label_field is not None and seal.label_field not in options.field_places:
        return seal.label_field
    return records.label_field(seal.url, options, seal.value_names, seal.value_names) or ""
