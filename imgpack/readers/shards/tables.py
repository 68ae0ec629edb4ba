"""One indexed shard's table, with the image and the label that the options choose."""

import json
from typing import Any, NamedTuple

import pyarrow as pa

from imgpack.dataset.index import extras_column, field_column
from imgpack.errors import ImgpackError
from imgpack.options import OpenOptions
from imgpack.readers.formats import records
from imgpack.readers.formats.records import Classes
from imgpack.readers.shards.saved import ShardSummary


class ShardTable(NamedTuple):
    index: pa.Table  # keys, extras, and the images' places, checksums, facts and seek records' places
    image_column: str
    label_column: str
    labels: list[Any]  # as the file has them
    class_names: list[str | None]  # that stand beside the labels
    classes: Classes | None
    left_out: set[str]


def chosen_table(summary: ShardSummary, table: pa.Table, options: OpenOptions) -> ShardTable:
    image = _image_column(summary, options)
    prefix = field_column(str(summary.pictures.index(image)), "")
    columns = {name.removeprefix(prefix): table[name] for name in table.column_names if name.startswith(prefix)}
    labels = json.loads(f"[{','.join(table['label'].to_pylist())}]")
    label = _label_column(summary, options)
    extras = table["extras"]
    class_names = table["class_name"].to_pylist()
    classes = summary.classes
    if label != summary.label_column:
        values = [json.loads(text or "{}") for text in extras.to_pylist()]
        for own, stored in zip(values, labels, strict=True):
            if summary.label_column and stored is not None:
                own[summary.label_column] = stored
        labels = [own.pop(label, None) for own in values]
        extras = extras_column(values)
        class_names = [None] * len(values)
        classes = records.declared_classes(summary.features, label)
    left_out = {*summary.left_out, *summary.pictures} - {image, *options.field_places}
    return ShardTable(pa.table({**columns, "extras": extras}), image, label, labels, class_names, classes, left_out)


def _image_column(summary: ShardSummary, options: OpenOptions) -> str:
    if options.image_key is None and summary.is_image_clear and summary.pictures[0] not in options.field_places:
        return summary.pictures[0]
    if options.scans_arrays and options.image_key not in summary.pictures:
        cause = f"its index has no place for the arrays in {options.image_key!r}, which are not .npy files"
        raise ImgpackError(f"{summary.url}: {cause}. Open it with another index_dir, so that the index is not used.")
    return records.choose_image_column(summary.url, options, summary.pictures, summary.pictures)


def _label_column(summary: ShardSummary, options: OpenOptions) -> str:
    indexed = summary.label_column
    if options.label_key is None and indexed is not None and indexed not in options.field_places:
        return indexed
    return records.choose_label_column(summary.url, options, summary.value_names, summary.value_names) or ""
