"""Builds Arrow columns a piece at a time. A large column ends up in mapped temporary files."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from imgpack.storage import scratch
from imgpack.storage.scratch import Scratch

PIECE_ROWS = 1 << 14


def in_pieces(count: int) -> Iterator[slice]:
    return (slice(start, min(start + PIECE_ROWS, count)) for start in range(0, count, PIECE_ROWS))


class Spill:
    """One contiguous column, of any type that an index has."""

    def __init__(self, kind: pa.DataType) -> None:
        self._kind = kind
        self._count = 0
        self._nulls = 0
        self._pending: list[Any] = []
        self._validity = _Bits()
        self._flags = _Bits()
        self._data = Scratch()
        self._edges = Scratch()
        self._edges.write(np.zeros(1, np.int64))
        self._last_edge = 0
        self._children = [Spill(kind.field(number).type) for number in range(kind.num_fields)]

    def __len__(self) -> int:
        return self._count + len(self._pending)

    def append(self, value: Any) -> None:
        self._pending.append(value)
        if len(self._pending) >= PIECE_ROWS:
            self._add_pending()

    def extend(self, values: pa.Array | pa.ChunkedArray) -> None:
        self._add_pending()
        for chunk in values.chunks if isinstance(values, pa.ChunkedArray) else [values]:
            for piece in in_pieces(len(chunk)):
                self._add(chunk[piece])

    def finish(self) -> pa.Array:
        self._add_pending()
        kind = self._kind
        if pa.types.is_null(kind):
            return pa.nulls(self._count)
        buffers = [self._validity.finish() if self._nulls else None]
        if has_edges(kind):
            buffers.append(self._edges.finish())
        if not self._children:
            buffers.append((self._flags if pa.types.is_boolean(kind) else self._data).finish())
        children = [child.finish() for child in self._children]
        return pa.Array.from_buffers(kind, self._count, buffers, self._nulls, children=children or None)

    def _add_pending(self) -> None:
        if self._pending:
            self._add(pa.array(self._pending, self._kind))
            self._pending = []

    def _add(self, piece: pa.Array) -> None:
        kind = self._kind
        piece = piece if piece.type == kind else piece.cast(kind)
        start = piece.offset
        stop = piece.offset + len(piece)
        self._count += len(piece)
        self._nulls += piece.null_count
        if pa.types.is_null(kind):
            return
        buffers = piece.buffers()
        self._validity.write(_bits_in(buffers[0], start, stop) if piece.null_count else np.ones(len(piece), bool))
        if has_edges(kind):
            edges = np.frombuffer(buffers[1], np.int64, len(piece) + 1, 8 * start)
            self._edges.write(edges[1:] - edges[0] + self._last_edge)
            start, stop = int(edges[0]), int(edges[-1])
            self._last_edge += stop - start
        if pa.types.is_struct(kind):
            for number, child in enumerate(self._children):
                child._add(piece.field(number))
        elif self._children:
            width = getattr(kind, "list_size", 1)
            self._children[0]._add(piece.values[start * width : stop * width])
        elif pa.types.is_boolean(kind):
            self._flags.write(_bits_in(buffers[1], start, stop))
        elif stop > start:
            width = 1 if has_edges(kind) else kind.byte_width
            self._data.write(buffers[-1][start * width : stop * width])


class _Bits:
    def __init__(self) -> None:
        self._bytes = Scratch()
        self._odd = np.zeros(0, bool)  # those that do not fill a byte yet

    def write(self, bits: np.ndarray) -> None:
        bits = np.concatenate([self._odd, bits])
        whole, self._odd = np.split(bits, [len(bits) - len(bits) % 8])
        self._bytes.write(np.packbits(whole, bitorder="little"))

    def finish(self) -> pa.Buffer:
        self._bytes.write(np.packbits(self._odd, bitorder="little"))
        return self._bytes.finish()


def _bits_in(buffer: pa.Buffer, start: int, stop: int) -> np.ndarray:
    bits = np.unpackbits(np.frombuffer(buffer, np.uint8)[start // 8 : -(-stop // 8)], bitorder="little")
    return bits[start % 8 :][: stop - start].view(bool)


def has_edges(kind: pa.DataType) -> bool:
    """Whether its values vary in length."""
    return kind in (pa.large_binary(), pa.large_string()) or pa.types.is_large_list(kind)


def spilled(pieces: Iterable[pa.Array | pa.ChunkedArray], kind: pa.DataType) -> pa.Array:
    """The pieces end to end."""
    column = Spill(kind)
    for piece in pieces:
        column.extend(piece)
    return column.finish()


def spilled_table(pieces: Iterable[pa.Table], schema: pa.Schema) -> pa.Table:
    columns = {field.name: Spill(field.type) for field in schema}
    for piece in pieces:
        for name, column in columns.items():
            column.extend(piece[name])
    return pa.table([column.finish() for column in columns.values()], schema)


def in_one_piece(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(column, pa.Array):
        return column
    if column.num_chunks == 1:
        return column.chunk(0)
    return column.combine_chunks() if column.nbytes <= scratch.MOST_HELD else spilled([column], column.type)


def taken(column: pa.Array | pa.ChunkedArray, rows: Sequence[int] | np.ndarray) -> pa.ChunkedArray:
    """As `column.take(rows)`."""
    whole = in_one_piece(column)
    if len(rows) <= PIECE_ROWS or whole.nbytes <= scratch.MOST_HELD:
        return pa.chunked_array([whole.take(rows)])
    return pa.chunked_array([spilled((whole.take(rows[piece]) for piece in in_pieces(len(rows))), whole.type)])


def taken_table(table: pa.Table, rows: np.ndarray) -> pa.Table:
    return pa.table([taken(column, rows) for column in table.columns], table.schema)
