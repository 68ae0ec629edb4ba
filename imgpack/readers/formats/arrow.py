"""Arrow streams, as Hugging Face's `save_to_disk` writes them, with a column of `Image` or of plain bytes."""

import contextlib
import io
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from imgpack.fields.arrays import arrays_in, holds_arrays
from imgpack.options import OpenOptions
from imgpack.readers.formats.columns import ImageValue, LeftOut, Row, Undeclared, records_of
from imgpack.readers.formats.datafile import DataFile
from imgpack.readers.formats.offsets import Extent
from imgpack.readers.formats.parquet import features_of
from imgpack.readers.formats.records import ChosenColumns, Found, declared_classes

_OFFSET_TYPES = {pa.binary(): np.int32, pa.large_binary(): np.int64}


def is_table_only(file: DataFile) -> bool:
    """Whether it is a sound Arrow stream without images."""
    try:
        return not any(_holds_bytes(column.type) for column in Batches(file).schema)
    except ValueError:
        return False


def scan(file: DataFile, options: OpenOptions) -> Iterator[Found]:
    batches = Batches(file)
    for found in records_of(file.path, batches.rows(options), options):
        yield found
        if isinstance(found, ChosenColumns):
            yield from filter(None, [declared_classes(features_of(batches.schema), found.label)])


def features_in(file: DataFile) -> str:
    return features_of(Batches(file).schema)


class _Tape(io.RawIOBase):
    """What pyarrow reads from. It keeps the last read, a batch's body, so that a buffer's address tells its offset."""

    def __init__(self, file: DataFile, start: int) -> None:
        self._file = file
        self._position = start
        self._last = pa.py_buffer(b"")

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> Any:
        self._last = pa.py_buffer(self._file[self._position : self._position + size])
        self._position += self._last.size
        return self._last

    @property
    def has_run_out(self) -> bool:
        return self._last.size == 0

    def extent_of(self, buffer: Any) -> Extent:
        """Returns the buffer's place in the file; or its bytes, if it was decompressed or would need fetching again."""
        if not buffer:
            return Extent.of(b"")
        start = buffer.address - self._last.address
        if 0 <= start <= self._last.size - buffer.size and not self._file.is_streamed:
            return Extent(self._file, self._position - self._last.size + start, buffer.size)
        return Extent.of(buffer.to_pybytes())


class Batches:
    """The stream that begins at `start`."""

    def __init__(self, file: DataFile, start: int = 0) -> None:
        self._tape = _Tape(file, start)
        with _as_value_errors():
            # pyarrow's threads would call back into Python for the bytes, which can hang the interpreter's exit.
            self._reader = pa.ipc.open_stream(self._tape, options=pa.ipc.IpcReadOptions(use_threads=False))
        self.schema = self._reader.schema

    def rows(self, options: OpenOptions) -> Iterator[Row]:
        arrays = options.named("arrays").values()
        with _as_value_errors():
            for batch in self._reader:
                batch.validate(full=True)
                named = zip(self.schema.names, batch.columns, strict=True)
                columns = [
                    arrays_in(column) if name in arrays and holds_arrays(column.type) else self._values(column)
                    for name, column in named
                ]
                for values in zip(*columns, strict=True):
                    yield dict(zip(self.schema.names, values, strict=True))
        if self._tape.has_run_out:  # pyarrow mistakes the end of the file for the end of the stream
            raise ValueError("it is truncated")

    def _values(self, column: Any) -> list[Any]:
        if column.type in _OFFSET_TYPES:
            return list(map(Undeclared, self._extents(column)))
        is_struct = pa.types.is_struct(column.type)
        parts = dict(zip((part.name for part in column.type), column.flatten(), strict=True)) if is_struct else {}
        if parts.keys() == {"bytes", "path"} and parts["bytes"].type in _OFFSET_TYPES:
            named = zip(self._extents(parts["bytes"]), parts["path"].to_pylist(), strict=True)
            return [ImageValue(data, name=name) for data, name in named]
        if _holds_bytes(column.type):
            return [LeftOut(f"of the type {column.type}")] * len(column)
        return column.to_pylist()

    def _extents(self, column: Any) -> Iterator[Extent]:
        if len(column) == 0:
            return
        _, offsets, data = column.buffers()
        edges = np.frombuffer(offsets, _OFFSET_TYPES[column.type], column.offset + len(column) + 1).tolist()
        whole = self._tape.extent_of(data)
        for row, is_valid in enumerate(column.is_valid().to_pylist(), column.offset):
            yield whole.part(edges[row], edges[row + 1] - edges[row] if is_valid else 0)


def _holds_bytes(kind: Any) -> bool:
    if kind in (*_OFFSET_TYPES, pa.binary_view()) or pa.types.is_fixed_size_binary(kind):
        return True
    return any(_holds_bytes(kind.field(number).type) for number in range(kind.num_fields))


@contextlib.contextmanager
def _as_value_errors() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise ValueError(" ".join(str(error).split()).rstrip(".")) from error
