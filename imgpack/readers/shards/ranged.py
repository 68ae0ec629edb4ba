"""Streams a piece that has an index, by ranges. Its samples are checked, and come with their seek records."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from imgpack.dataset import Source, View, around_damage
from imgpack.dataset.index import ORIGINAL_SIZE
from imgpack.dataset.stream import Cursor, Lost
from imgpack.errors import DamagedError
from imgpack.fields import value_fields
from imgpack.readers.formats.scan import key_by_row
from imgpack.readers.shards.items import Description, Item


class Ranged(NamedTuple):
    """A piece that is open."""

    view: View  # of its samples, in their order in the shard
    labels: list[Any]
    class_names: list[str | None]
    blobs: Mapping[str, Source]  # by the view's rows
    description: Description


class RangedCursor(Cursor):
    def __init__(self, path: str, open_piece: Callable[[], Ranged]) -> None:
        self._path = path
        self._open = open_piece
        self._piece: Ranged | None = None
        self.description = Description()

    def read(self, rows: list[int], side_by_side: int) -> list[Item | Lost]:
        try:
            piece = self._piece = self._piece or self._open()
        except DamagedError as error:
            return [Lost(key_by_row(self._path, row), error) for row in rows]
        self.description = piece.description
        view = piece.view.subset(np.array(rows))
        source = view.source
        store = view.fields
        own_rows = view.rows()
        images = around_damage(source.encoded, own_rows)
        seek_records = source.seek_records(own_rows)
        blobs = {name: around_damage(each.encoded, own_rows) for name, each in piece.blobs.items()}
        values = {field.name: store.contents_of(field, own_rows) for field in value_fields(store.fields)}
        sizes = list(zip(*(view.values(name).tolist() for name in ORIGINAL_SIZE), strict=True))
        items: list[Item | Lost] = []
        for at, (row, key, extras) in enumerate(zip(rows, view.keys(), view.column("extras").to_pylist(), strict=True)):
            own_blobs = {name: each[at] for name, each in blobs.items()}
            if errors := [each for each in (images[at], *own_blobs.values()) if isinstance(each, DamagedError)]:
                items.append(Lost(key, errors[0]))
                continue
            item = Item(key, images[at], piece.labels[row], piece.class_names[row], extras, own_blobs)
            own_values = {name: each[at] for name, each in values.items()}
            items.append(item._replace(values=own_values, original_size=sizes[at], seek_record=bytes(seek_records[at])))
        return items
