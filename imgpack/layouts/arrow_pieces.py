"""Reads a few rows of one column of an Arrow IPC file. Arrow itself reads a batch's whole column, or maps the file.

It takes the types that an index has, uncompressed. The file's metadata is in FlatBuffers: Arrow's File.fbs and
Message.fbs number the fields.
"""

import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from imgpack.dataset.spill import has_edges

Read = Callable[[int, int], pa.Buffer]  # from a start to a stop
_MAGIC = 8  # bytes before the schema
_TAIL = 10  # bytes after the footer
_PREFIX = 8  # bytes before a message
_FOOTER_BATCHES = 3
_MESSAGE_HEADER = 2
_BATCH_NODES = 1
_BATCH_BUFFERS = 2
_BATCH_COMPRESSION = 3


class StoredColumn(NamedTuple):
    read: Read
    kind: pa.DataType
    length: int
    has_nulls: bool
    starts: list[int]  # of its own buffers, in the file
    children: list["StoredColumn"]

    def edges(self, start: int, stop: int) -> np.ndarray:
        """Returns the Arrow offsets of these rows, for a column whose values vary in length."""
        return np.frombuffer(self._cells(1, start, stop + 1, 8), np.int64)

    def rows(self, start: int, stop: int) -> pa.Array:
        kind = self.kind
        count = stop - start
        if pa.types.is_null(kind) or count == 0:
            return pa.nulls(count, kind)
        buffers = [self._bits(0, start, stop) if self.has_nulls else None]
        if has_edges(kind):
            edges = self.edges(start, stop)
            buffers.append(pa.py_buffer(edges - edges[0]))
            start, stop = int(edges[0]), int(edges[-1])
        if pa.types.is_boolean(kind):
            buffers.append(self._bits(1, start, stop))
        elif not self.children:
            buffers.append(self._cells(-1, start, stop, 1 if has_edges(kind) else kind.byte_width))
        width = getattr(kind, "list_size", 1)
        children = [child.rows(start * width, stop * width) for child in self.children]
        return pa.Array.from_buffers(kind, count, buffers, children=children or None)

    def _cells(self, buffer: int, start: int, stop: int, width: int) -> pa.Buffer:
        return self.read(self.starts[buffer] + start * width, self.starts[buffer] + stop * width)

    def _bits(self, buffer: int, start: int, stop: int) -> pa.Buffer:
        bits = np.unpackbits(
            np.frombuffer(self._cells(buffer, start // 8, -(-stop // 8), 1), np.uint8), bitorder="little"
        )
        return pa.py_buffer(np.packbits(bits[start % 8 :], bitorder="little"))


class PiecewiseFile:
    def __init__(self, read: Read, size: int) -> None:
        self._read = read
        (footer_size,) = struct.unpack_from("<i", read(size - _TAIL, size))
        footer = _FlatTable.root(read(size - _TAIL - footer_size, size - _TAIL))
        self._blocks = footer.structs(_FOOTER_BATCHES, "<qi4xq")
        self.schema = pa.ipc.read_schema(read(_MAGIC, self._blocks[0][0] if self._blocks else size))

    def batches(self) -> Iterator[dict[str, StoredColumn]]:
        for start, message_size, _ in self._blocks:
            body = start + message_size
            header = _FlatTable.root(self._read(start + _PREFIX, body)).table(_MESSAGE_HEADER)
            if header.has(_BATCH_COMPRESSION):
                raise ValueError("it is compressed")
            nodes = header.structs(_BATCH_NODES, "<qq")
            starts = [body + offset for offset, _ in header.structs(_BATCH_BUFFERS, "<qq")]
            yield {field.name: self._next_column(field.type, nodes, starts) for field in self.schema}

    def _next_column(self, kind: pa.DataType, nodes: list[tuple[int, ...]], starts: list[int]) -> StoredColumn:
        """Builds the next column, and removes its entries from `nodes` and `starts`."""
        length, nulls = nodes.pop(0)
        own = [starts.pop(0) for _ in range(0 if pa.types.is_null(kind) else kind.num_buffers)]
        children = [self._next_column(kind.field(number).type, nodes, starts) for number in range(kind.num_fields)]
        return StoredColumn(self._read, kind, length, nulls > 0, own, children)


class _FlatTable(NamedTuple):
    data: pa.Buffer
    start: int

    @classmethod
    def root(cls, data: pa.Buffer) -> "_FlatTable":
        return cls(data, struct.unpack_from("<I", data)[0])

    def has(self, field: int) -> bool:
        return self._offset_of(field) > 0

    def table(self, field: int) -> "_FlatTable":
        return _FlatTable(self.data, self._target_of(field))

    def structs(self, field: int, layout: str) -> list[tuple[int, ...]]:
        vector = self._target_of(field)
        count = self._number("<I", vector)
        return list(struct.iter_unpack(layout, self.data.slice(vector + 4, count * struct.calcsize(layout))))

    def _offset_of(self, field: int) -> int:
        vtable = self.start - self._number("<i", self.start)
        slot = 4 + 2 * field
        return self._number("<H", vtable + slot) if slot < self._number("<H", vtable) else 0

    def _target_of(self, field: int) -> int:
        place = self.start + self._offset_of(field)
        return place + self._number("<I", place)

    def _number(self, layout: str, place: int) -> int:
        return int(struct.unpack_from(layout, self.data, place)[0])
