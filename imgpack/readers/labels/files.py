"""Reads a label file of any kind into a table."""

import contextlib
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from imgpack.errors import ImgpackError, explained
from imgpack.fields import distinct_names
from imgpack.readers.folders.names import suffix
from imgpack.readers.formats.records import as_text
from imgpack.readers.labels.delimited import delimited_table
from imgpack.readers.labels.table import Column, LabelTable
from imgpack.readers.labels.text import lines_of, read_text, uncompressed_name

_PARQUET_START = b"PAR1\x15"
_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*[\[{"])')


def read_table(path: str, encoding: str | None, is_image: Callable[[str], bool]) -> LabelTable:
    """`is_image` tells whether a cell names an image."""
    if not Path(path).is_file():
        raise ImgpackError(f"{path}: no such label file. Give a file with a row for each image.")
    if is_parquet(path):
        return parquet_table(path)
    text = read_text(path, encoding)
    if is_json(path, text):
        return json_table(path, text, is_image)
    return delimited_table(path, text, is_image)


def is_parquet(path: str) -> bool:
    with explained(path, "Check the path."), open(path, "rb") as file:
        return file.read(len(_PARQUET_START)) == _PARQUET_START or suffix(path) in ("parquet", "pq")


def is_json(path: str, text: str) -> bool:
    return bool(_JSON_START.match(text)) or suffix(uncompressed_name(path)) in ("jsonl", "ndjson", "json")


def parquet_table(path: str) -> LabelTable:
    try:
        table = pq.read_table(path)
    except (pa.ArrowException, OSError) as error:
        raise ImgpackError(f"{path}: not a whole Parquet file ({error}). Export it again.") from error
    columns = {name: _arrow_column(table[name]) for name in table.column_names}
    return LabelTable(path, columns, np.arange(len(table)) + 1)


def _arrow_column(cells: pa.ChunkedArray) -> Column:
    if pa.types.is_nested(cells.type) or pa.types.is_dictionary(cells.type) or cells.null_count == len(cells):
        return Column.of(as_text(cells.to_pylist()))
    coded = cells.combine_chunks().dictionary_encode("encode")
    codes = coded.indices.to_numpy().astype(np.min_scalar_type(len(coded.dictionary)))
    return Column(as_text(coded.dictionary.to_pylist()), codes)


def json_table(path: str, text: str, is_id: Callable[[str], bool] | None) -> LabelTable:
    """`is_id` tells whether an object's key names an image. Without it, the keys are classes."""
    if not text.strip():
        raise ImgpackError(f"{path}: the file is empty. Give a table with a row for each image.")
    document: Any = None
    with contextlib.suppress(ValueError, RecursionError):  # then it may be JSON Lines
        document = json.loads(text)
    match document:
        case {"images": list(), "annotations": list(), "categories": list()}:
            return _coco_table(path, document)
        case dict() if is_id and any(map(is_id, document)):
            rows = [
                {"id": key, **(value if isinstance(value, dict) else {"label": value})}
                for key, value in document.items()
            ]
            return _of_rows(path, dict(enumerate(rows, 1)))
        case dict() if (listed := _wrapped_rows(document, is_id)) is not None:
            return _of_rows(path, dict(enumerate(listed, 1)))
        case dict() if is_id is None:
            rows = [
                {"1": key, **(value if isinstance(value, dict) else {"2": value})} for key, value in document.items()
            ]
            return _of_rows(path, dict(enumerate(rows, 1)))
        case list():
            return _of_rows(path, dict(enumerate(document, 1)))
        case dict():
            return _of_rows(path, {1: document})
    return _of_rows(path, _json_lines(path, text))


def _wrapped_rows(document: dict[str, Any], is_id: Callable[[str], bool] | None) -> list[Any] | None:
    """Returns the list of rows in a document such as {"labels": [...]}, which may also have a version or the like."""
    if is_id and any(isinstance(value, str) and is_id(value) for value in document.values()):
        return None  # it is itself a row, and its lists are that image's
    lists = [value for value in document.values() if isinstance(value, list) and value]
    if len(document) == 1 and lists and (is_id or not isinstance(lists[0][0], int | float)):
        return lists[0]
    of_objects = [rows for rows in lists if all(isinstance(row, dict) for row in rows)]
    return of_objects[0] if len(of_objects) == 1 else None


def _json_lines(path: str, text: str) -> dict[int, Any]:
    rows = {}
    for line, content in enumerate(lines_of(text), 1):
        try:
            if content.strip():
                rows[line] = json.loads(content)
        except (ValueError, RecursionError) as error:
            remedy = "It must be one whole JSON document, or have one object on each line."
            raise ImgpackError(f"{path}, line {line}: {error}. {remedy}") from error
    return rows


def _as_object(row: Any) -> dict[str, Any]:
    """A row is an object; or a list of cells or an id alone, whose columns are numbered."""
    if isinstance(row, dict):
        return row
    cells = row if isinstance(row, list) else [row]
    return {str(number): cell for number, cell in enumerate(cells, 1)}


def _of_rows(path: str, by_line: dict[int, Any]) -> LabelTable:
    rows = list(map(_as_object, by_line.values()))
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: Column.of([row.get(name) for row in rows]) for name in names}
    return LabelTable(path, columns, np.array(list(by_line), np.int64))


def _coco_table(path: str, document: dict[str, Any]) -> LabelTable:
    """COCO's layout with a category for the whole image. A row is an entry of `images`."""
    try:
        categories = sorted(document["categories"], key=lambda category: category["id"])
        classes = distinct_names([str(category["name"]) for category in categories])
        name_of = {category["id"]: name for category, name in zip(categories, classes, strict=True)}
        found: dict[Any, list[str]] = {image["id"]: [] for image in document["images"]}
        for annotation in document["annotations"]:
            found[annotation["image_id"]].append(name_of[annotation["category_id"]])
        files = [image["file_name"] for image in document["images"]]
    except (KeyError, TypeError) as error:
        cause = f"its images, annotations and categories do not fit together, as COCO's do (at {error})"
        raise ImgpackError(f"{path}: {cause}. Mend it, or give a table with a row for each image.") from error
    labels = [found[image["id"]] for image in document["images"]]
    if any(len(names) > 1 for names in labels) and any("bbox" in each for each in document["annotations"]):
        cause = "it has COCO's boxes for several objects in an image, and --labels is for labels of whole images"
        raise ImgpackError(f"{path}: {cause}. Give it as --annotations instead.")
    if all(len(set(names)) <= 1 for names in labels):
        cells: list[Any] = [names[0] if names else None for names in labels]
    else:
        cells = list(labels)
    columns = {"file_name": Column.of(files), "category": Column.of(cells)}
    return LabelTable(path, columns, np.arange(len(files)) + 1, classes=classes)
