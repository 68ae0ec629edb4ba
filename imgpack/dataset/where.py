"""Finds the samples for which an Arrow expression is true. It reads the columns that are named, a piece at a time."""

import contextlib
import json
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from imgpack.dataset.columns import key_texts, sides_of
from imgpack.dataset.spill import in_one_piece
from imgpack.dataset.view import View
from imgpack.errors import OptionError, listed
from imgpack.fields import Captions

_OWN_COLUMNS = ("key", "label", "size", "width", "height")
_EXTRAS = "extras"  # reaches an extra that has a built-in column's name: pc.field("extras", "width")
_INDEX = "\0index"
_PLAIN_TYPES = (pa.bool_(), pa.int64(), pa.float64(), pa.string())


def matching(view: View, where: pc.Expression) -> np.ndarray:
    """The indices of the samples that match. Null counts as false."""
    if not isinstance(where, pc.Expression):
        example = 'pyarrow.compute.field("score") > 0.5'
        raise OptionError(f"where is a {type(where).__name__}; expected an Arrow expression, such as {example}.")
    search = _Search(view, where)
    tries = [search.tried(indices) for indices in view.pieces()]
    if tries:
        search.check_names()
    # An extra's type is known only at the end: it may have been missing at first, or had only whole numbers.
    found = [
        kept if kept is not None and types == search.types else search.among(indices)
        for indices, (kept, types) in zip(view.pieces(), tries, strict=True)
    ]
    return np.concatenate([np.arange(0), *found])


def _paths_in(where: pc.Expression) -> list[list[str]]:
    """Arrow shows an expression's fields only in its pickle: a file whose metadata has an entry for each term."""
    try:
        _, (serialised,) = where.__reduce__()
    except pa.ArrowException as error:
        raise OptionError(f"where must give each column by its name ({error}).") from error
    terms = pa.ipc.open_file(serialised).schema.to_string(truncate_metadata=False)
    paths = list[list[str]]()
    parts_due = 0
    for is_nested, value in re.findall(r"^(nested_)?field_ref: '(.*)'$", terms, re.MULTILINE):
        if is_nested:
            paths.append([])
            parts_due = int(value)
        elif parts_due:
            paths[-1].append(value)
            parts_due -= 1
        else:
            paths.append([value])
    return paths


class _Search:
    def __init__(self, view: View, where: pc.Expression) -> None:
        self._view = view
        self._where = where
        self._captions = [field.name for field in view.fields.fields if isinstance(field, Captions)]
        self._keys = in_one_piece(view.source.index["key"])
        paths = _paths_in(where)
        self._nested = {path[1] for path in paths if path[0] == _EXTRAS and len(path) > 1}
        self._names = {path[0] for path in paths if path[0] != _EXTRAS or len(path) == 1}
        self._own = self._names & {*_OWN_COLUMNS, *self._captions}
        self.types = dict.fromkeys(sorted(self._names - self._own | self._nested), pa.null())  # of the extras, so far
        self._seen: dict[str, None] = {}  # the names of extras

    def tried(self, indices: np.ndarray) -> tuple[np.ndarray | None, dict[str, pa.DataType]]:
        """The matches, or None if a column has had no value yet; and the column types that were assumed."""
        table = self._table(indices)
        return (None if pa.null() in self.types.values() else self._matches(table)), dict(self.types)

    def among(self, indices: np.ndarray) -> np.ndarray:
        return self._matches(self._table(indices))

    def check_names(self) -> None:
        if unknown := [name for name in self.types if name not in self._seen]:
            known = listed(map(repr, dict.fromkeys([*_OWN_COLUMNS, *self._captions, *self._seen])), 30)
            raise OptionError(f"{self._view.path} has no column {unknown[0]!r} to filter by. It has {known}.")

    def _matches(self, table: pa.Table) -> np.ndarray:
        try:
            return np.array(table.filter(self._where)[_INDEX])
        except pa.ArrowException as error:
            columns = ", ".join(f"{field.name} is {field.type}" for field in table.schema if field.name != _INDEX)
            cause = f"where={self._where} cannot be applied ({str(error).splitlines()[0]})"
            remedy = "It must give true or false, and .cast() converts a column"
            raise OptionError(f"{self._view.path}: {cause}. {remedy}: {columns or 'it names none'}.") from error

    def _table(self, indices: np.ndarray) -> pa.Table:
        columns = {_INDEX: indices} | self._own_columns(indices)
        extras = self._extras(self._view.extras_texts(indices)) if self.types else {}
        columns |= {name: extras[name] for name in self._names - self._own}
        if nested := sorted(self._nested):
            columns[_EXTRAS] = pa.StructArray.from_arrays([extras[name] for name in nested], nested)
        return pa.table(columns)

    def _own_columns(self, indices: np.ndarray) -> dict[str, Any]:
        view = self._view
        columns = {}
        rows = view.rows(indices)
        if "key" in self._own:
            columns["key"] = key_texts(self._keys.take(rows))
        if "label" in self._own:
            columns["label"] = view.labels_at(indices).dense().to_arrow()
        if "size" in self._own:
            columns["size"] = view.values("size", indices)
        if self._own & {"width", "height"}:
            columns |= sides_of(view, rows)
        for name in self._own.intersection(self._captions):
            columns[name] = pc.binary_join(view.fields.values[name].take(rows), pa.scalar("\n", pa.large_string()))
        return columns

    def _extras(self, texts: list[str | None]) -> dict[str, pa.Array]:
        if all(kind in _PLAIN_TYPES for kind in self.types.values()):
            with contextlib.suppress(pa.ArrowInvalid):  # a value of another type, or text that is not Unicode
                return _parsed_as(texts, pa.schema(self.types))
        cells: dict[str, list[Any]] = {name: [] for name in self.types}
        for extras in map(json.loads, (text or "{}" for text in texts)):
            if not self._seen.keys() >= cells.keys():
                self._seen |= dict.fromkeys(extras)
            for name, values in cells.items():
                values.append(extras.get(name))
        return {name: self._column_of(name, values) for name, values in cells.items()}

    def _column_of(self, name: str, values: list[Any]) -> pa.Array:
        try:
            if all(isinstance(value, str | None) for value in values):
                values = [value and value.encode("utf-8", "backslashreplace").decode() for value in values]
            schemas = [pa.schema({name: kind}) for kind in (self.types[name], pa.array(values).type)]
            self.types[name] = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
            return pa.array(values, self.types[name])
        except (pa.ArrowException, OverflowError, UnicodeError) as error:
            cause = f"the values of {name!r} do not fit one Arrow type ({error})"
            raise OptionError(f"{self._view.path}: {cause}. Use subset() with the samples' extras.") from error


def _parsed_as(texts: list[str | None], schema: pa.Schema) -> dict[str, pa.Array]:
    """Several times as fast as Python, since Arrow builds nothing for the other entries."""
    lines = pa.py_buffer("\n".join(text or "{}" for text in texts).encode())
    reading = pa.json.ReadOptions(use_threads=False, block_size=min(lines.size + 1, 1 << 30))
    parsing = pa.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")
    table = pa.json.read_json(pa.BufferReader(lines), reading, parsing)
    table.validate(full=True)
    return {name: table[name].combine_chunks() for name in schema.names}
