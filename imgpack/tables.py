"""Tables that are given in memory. Each becomes a temporary file, so that it is read just as a file would be."""

import json
import os
import re
import shutil
import tempfile
import weakref
from collections.abc import Mapping, Sized
from pathlib import Path
from typing import Any

from imgpack.errors import OptionError, explained

_ID_COLUMN = re.compile(r"(image|img|file)?[ _]?(id|key|name|path|file)|image|img|fname", re.IGNORECASE)
_FILE_NAME = re.compile(r".+\.[A-Za-z][A-Za-z0-9]{1,4}")


class TemporaryPath(str):
    """The path of a new file, which lasts as long as this object does."""

    @classmethod
    def holding(cls, name: str, data: Any) -> "TemporaryPath":
        with explained(tempfile.gettempdir(), "Make room there, or set TMPDIR."):
            folder = tempfile.mkdtemp(prefix="imgpack-")
            path = cls(Path(folder, name))
            weakref.finalize(path, _remove, folder, os.getpid())
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).write_bytes(data)
        return path


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def is_frame(given: Any) -> bool:
    """Whether this is an Arrow table, or a data frame of pandas or Polars."""
    return hasattr(given, "columns") and hasattr(type(given), "__arrow_c_stream__" if _is_arrow(given) else "iloc")


def _is_arrow(given: Any) -> bool:
    return not type(given).__module__.startswith("pandas") and hasattr(given, "schema")


def is_columns(given: Any) -> bool:
    """Whether this is a dict of columns that all have the same length."""
    if not (isinstance(given, Mapping) and given and all(isinstance(name, str) for name in given)):
        return False
    columns = list(given.values())
    are_lists = all(isinstance(column, Sized) and not isinstance(column, str | bytes | Mapping) for column in columns)
    return are_lists and not any(map(is_frame, columns)) and len(set(map(len, columns))) == 1


def names_images(columns: Mapping[str, Any], id_column: str | None) -> bool:
    """Whether one of these columns says which image each row is for."""
    firsts = (next(iter(column), None) for column in columns.values())
    has_file_names = any(isinstance(cell, str) and _FILE_NAME.fullmatch(cell) for cell in firsts)
    return id_column in columns or has_file_names or any(map(_ID_COLUMN.fullmatch, columns))


def has_ids(frame: Any, id_column: str | None) -> bool:
    """Whether a frame of labels names its images. If it does not, its rows are matched with them by order."""
    first = as_arrow(frame.head(1) if hasattr(frame, "iloc") else frame.slice(0, 1), "labels").to_pydict()
    has_text = any(isinstance(cell, str) for cells in first.values() for cell in cells)
    return id_column is not None or (len(first) > 1 and has_text) or names_images(first, None)


def is_table_of_texts(given: Mapping[Any, Any]) -> bool:
    """Whether a dict holds captions, by column or by key, rather than a path for each field's name."""
    has_lists = any(not (isinstance(value, str | os.PathLike | Mapping) or is_frame(value)) for value in given.values())
    return has_lists or any(not str(key)[:1].isalpha() or re.search("[./]", str(key)) for key in given)


def as_columns(given: Any, name: str) -> Any:
    """Turns a dict of texts by key into the columns "key" and `name`. Anything else comes back as it is."""
    if not isinstance(given, Mapping) or (is_columns(given) and names_images(given, None)):
        return given
    lists = {key: [texts] if isinstance(texts, str) else texts for key, texts in given.items()}
    rows = [(key, text) for key, texts in lists.items() for text in texts]
    return {"key": [str(key) for key, _ in rows], name: [text for _, text in rows]}


def may_have_ids(index: Any) -> bool:
    """Whether a pandas index has a name or holds text. It may then name the images."""
    return any(index.names) or (len(index) > 0 and isinstance(index[0], str))


def with_index_as_column(frame: Any, name: str) -> Any:
    """Makes a pandas index a column if it may name the images, and otherwise drops it."""
    index = frame.index
    if index.name in frame.columns or not may_have_ids(index):
        return frame.reset_index(drop=True)
    return frame.reset_index() if any(index.names) or name in frame.columns else frame.reset_index(names=name)


def as_arrow(table: Any, what: str) -> Any:
    """Converts a data frame or a dict of columns. `what` names the option in an error."""
    import pyarrow as pa

    try:
        if hasattr(table, "iloc"):
            return pa.Table.from_pandas(with_index_as_column(table, "key"), preserve_index=False)
        if isinstance(table, Mapping):
            return pa.table({name: _as_list(column) for name, column in table.items()})
        return pa.table(table)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise OptionError(f"{what}: each column of a table must hold one type ({error}).") from error


def _as_list(values: Any) -> Any:
    return values.tolist() if hasattr(values, "tolist") else list(values)


def as_file(given: Any, option: str, id_column: str | None = None) -> Any:
    """Saves an in-memory table to a temporary file, and returns its path. Anything else comes back as it is.

    A dict of columns is saved as Parquet if one column names the images. Any other dict is saved as JSON.
    """
    if is_frame(given) or (is_columns(given) and (names_images(given, id_column) or "name" in given)):
        import pyarrow as pa
        import pyarrow.parquet as pq

        pq.write_table(as_arrow(given, option), file := pa.BufferOutputStream())
        return TemporaryPath.holding(f"{option}-in-memory.parquet", file.getvalue())
    if not isinstance(given, Mapping):
        return given
    try:
        entries = {key.item() if hasattr(key, "item") else _as_text(key): value for key, value in given.items()}
        text = json.dumps(entries, default=lambda value: _as_text(value) if _is_path(value) else _as_list(value))
    except (TypeError, ValueError) as error:
        raise OptionError(f"{option}: a dict must hold numbers, text, lists and dicts ({error}).") from error
    return TemporaryPath.holding(f"{option}-in-memory.json", text.encode())


def _is_path(value: Any) -> bool:
    return isinstance(value, os.PathLike)


def _as_text(value: Any) -> Any:
    return os.fspath(value) if _is_path(value) else value
