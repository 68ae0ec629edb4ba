"""Parquet files with a column of encoded images: Hugging Face's struct of `bytes` and `path`, or plain binary."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from imgpack.fields.arrays import arrays_in, holds_arrays
from imgpack.layouts.meta import parse_class_list
from imgpack.layouts.parquet import META_COLUMN, binary_values, list_values
from imgpack.options import OpenOptions
from imgpack.readers.formats import records
from imgpack.readers.formats.datafile import DataFile
from imgpack.readers.formats.records import ChosenColumns, Classes, Found, Span

_STREAMED_BUFFER = 1 << 18


def _binary_leaves(table: pq.ParquetFile) -> dict[str, int]:
    columns = enumerate(table.schema.column(number) for number in range(len(table.schema)))
    return {c.path: n for n, c in columns if c.physical_type == "BYTE_ARRAY" and c.logical_type.type == "NONE"}


def _image_columns(table: pq.ParquetFile) -> dict[str, str]:
    """The path of the bytes in each column that has one string of them per row."""
    leaves = _binary_leaves(table)
    return {name: leaf for name in table.schema_arrow.names for leaf in (name, f"{name}.bytes") if leaf in leaves}


def is_table_only(file: DataFile) -> bool:
    """Whether it is a sound Parquet file without images, such as a label table."""
    try:
        return not _image_columns(pq.ParquetFile(file.stream()))
    except (pa.ArrowException, OSError, ValueError):
        return False


def scan(
    file: DataFile, options: OpenOptions, footer: pq.FileMetaData | None = None, groups: range | None = None
) -> Iterator[Found]:
    """Scans these row groups, or all of them."""
    try:
        buffer_size = _STREAMED_BUFFER if file.is_streamed else 0  # with none, a column chunk is read whole
        table = pq.ParquetFile(file.stream(), metadata=footer, buffer_size=buffer_size, page_checksum_verification=True)
        yield from _scan(file, table, options, range(table.num_row_groups) if groups is None else groups)
    except (pa.ArrowException, OSError) as error:
        raise ValueError(" ".join(str(error).split()).rstrip(".")) from error


def _scan(file: DataFile, table: pq.ParquetFile, options: OpenOptions, groups: range) -> Iterator[Found]:
    names = table.schema_arrow.names
    metadata = table.schema_arrow.metadata or {}
    images = _image_columns(table)
    leaves = _binary_leaves(table)
    if options.scans_arrays and options.image_key in names and options.image_key not in images:
        yield from _array_records(table, str(options.image_key), groups)
        return
    if not images or (options.image_key in names and options.image_key not in images):
        remedy = "Name a column of bytes with --image-key. A table of labels goes with its images, as --labels."
        problem = "there are no images in the column" if images else "it has no images"
        raise records.unsettled(file.path, problem, names, remedy)
    image = records.choose_image_column(file.path, options, names, list(images))
    columns = [name for name in names if not any(f"{leaf}.".startswith(f"{name}.") for leaf in leaves)]
    columns = [name for name in columns if name not in options.named("arrays").values()]
    is_own = b"imgpack" in metadata and META_COLUMN in columns and options.label_key is None
    label = None if is_own else records.choose_label_column(file.path, options, names, columns)
    if is_own:
        columns = [name for name in columns if name in ("label", META_COLUMN)]
        yield Classes(parse_class_list(metadata[b"imgpack"]))
    else:
        yield ChosenColumns(image, label, set(names) - {image, *columns})
        yield from filter(None, [records.declared_classes(features_of(table.schema_arrow), label)])
    has_paths = images[image] != image and table.schema_arrow.field(image).type.get_field_index("path") >= 0
    in_place = is_own or not file.is_streamed  # finding the places takes a pass of its own over the images
    for group in groups:
        # pyarrow's threads would call back into Python for the bytes, which can hang the interpreter's exit.
        wanted = [*columns, f"{image}.path"] if has_paths else columns
        rows = table.read_row_group(group, wanted, use_threads=False).to_pylist() if wanted else None
        spans = {name: _images(file, table, group, leaf, leaves[leaf], in_place) for name, leaf in images.items()}
        if is_own:
            lists = (each.name for each in table.schema_arrow if holds_arrays(each.type) and each.name != "label")
            spans |= {name: iter(list_spans(file, table, group, name)) for name in lists}
        count = 0
        for count, stored in enumerate(spans.pop(image), 1):
            values = {} if rows is None else rows[count - 1]
            key = (values.pop(image, None) or {}).get("path")
            if is_own:
                yield records.own_record(
                    values[META_COLUMN], stored, values.get("label"), functools.partial(_next, spans)
                )
            else:
                yield records.from_columns(stored, values, label, key=key)
        if count != table.metadata.row_group(group).num_rows or (rows is not None and count != len(rows)):
            raise ValueError(f"the columns of row group {group} differ in length")


def _array_records(table: pq.ParquetFile, name: str, groups: range) -> Iterator[Found]:
    is_lists = holds_arrays(table.schema_arrow.field(name).type)
    for batch in table.iter_batches(256, groups, [name], use_threads=False):
        yield from map(records.array_record, arrays_in(batch[0]) if is_lists else [None] * len(batch))


def list_spans(file: DataFile, table: pq.ParquetFile, group: int, name: str) -> list[Span]:
    """Returns the span of each row's numbers, in a column of arrays that imgpack wrote."""
    rows = table.metadata.row_group(group)
    chunks = map(rows.column, range(rows.num_columns))
    chunk = next(each for each in chunks if each.path_in_schema.startswith(f"{name}."))
    offset, size = list_values(file.section(chunk.data_page_offset, chunk.total_compressed_size))
    lengths = np.ones(rows.num_rows, np.int64)
    if not pa.types.is_fixed_size_list(table.schema_arrow.field(name).type):
        column = table.read_row_group(group, [name], use_threads=False)[0].combine_chunks()
        lengths = column.value_lengths().to_numpy().astype(np.int64)
    sizes = lengths * (size // max(lengths.sum(), 1))
    starts = chunk.data_page_offset + offset + sizes.cumsum() - sizes
    return list(map(Span, starts.tolist(), sizes.tolist()))


def _next(spans: dict[str, Iterator[Span | bytes]], name: str) -> Span | bytes:
    return next(spans[name])


def features_in(file: DataFile) -> str:
    return features_of(pq.read_schema(file.stream()))


def features_of(schema: pa.Schema) -> str:
    """Hugging Face's description of the columns, if it wrote the file."""
    return (schema.metadata or {}).get(b"huggingface", b"").decode("utf-8", "replace")


def _images(
    file: DataFile, table: pq.ParquetFile, group: int, leaf: str, number: int, in_place: bool
) -> Iterator[Span | bytes]:
    rows = table.metadata.row_group(group)
    chunk = rows.column(number)
    spans = None
    if in_place and chunk.compression == "UNCOMPRESSED" and not chunk.has_dictionary_page:
        start = chunk.data_page_offset
        is_optional = table.schema.column(number).max_definition_level > 0
        with contextlib.suppress(ValueError):  # another encoding, which pyarrow decodes or refuses
            values = binary_values(file.section(start, chunk.total_compressed_size), is_optional)
            spans = [Span(start + offset, size) for offset, size in values]
    if spans is not None and len(spans) == rows.num_rows:  # with nulls there are fewer
        yield from spans
        return
    for batch in table.iter_batches(64, [group], [leaf], use_threads=False):
        value: Any
        for value in batch.column(0).to_pylist():
            yield (value["bytes"] if isinstance(value, dict) else value) or b""
