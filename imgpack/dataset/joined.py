"""Several datasets end to end. Each part still reads, checks and caches its own samples."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa

from imgpack.dataset.dataset import Dataset
from imgpack.dataset.index import label_column
from imgpack.dataset.source import Source
from imgpack.images.decode import Buffer, Decoder, Facts

# Those that do not depend on where a sample is stored. A join has the ones that all its parts have.
_SHARED_COLUMNS = ("size", "crc", *Facts._fields, "seek_size", "source_size", "source_crc")


class JoinedSource(Source):
    def __init__(self, parts: list[Dataset], classes: list[str], renamed: dict[int, pa.ChunkedArray]) -> None:
        """The parts' labels already follow `classes`. `renamed` has new keys for some parts, by their number."""
        self.parts, self._renamed = parts, renamed
        self._starts = np.cumsum([0, *map(len, parts)])
        sources = [part._source for part in parts]
        path = " + ".join(source.path for source in sources)
        super().__init__(path, "+".join(dict.fromkeys(source.format for source in sources)), self._index(), classes)
        self.is_remote = any(source.is_remote for source in sources)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "index": None}  # made again from the parts' mapped indexes

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self.index = self._index()

    @property
    def roots(self) -> list[str]:
        return [root for part in self.parts for root in part._source.roots]

    def read(self, rows: np.ndarray, bulk: bool = False) -> list[Buffer]:
        return self.fetch(rows, bulk)

    def fetch(self, rows: np.ndarray, bulk: bool) -> list[Buffer]:
        def read_part(part: Dataset, own: np.ndarray) -> list[Any]:
            # Without facts to say so, raw pixels can only be told from their framing.
            if self.column("decoder") is None and (part._source.values("decoder", own) == Decoder.RAW).any():
                return part._encoded(own)
            return part._source.read(own, bulk)

        return self._gathered(rows, read_part)

    def seek_records(self, rows: np.ndarray) -> list[Buffer]:
        return self._gathered(rows, lambda part, own: part._source.seek_records(own))

    def read_ahead(self, rows: np.ndarray) -> None:
        for part, own, _ in self._divided(rows):
            part._source.read_ahead(own)

    def disk_order(self, rows: np.ndarray) -> np.ndarray:
        orders = [places[part._source.disk_order(own)] for part, own, places in self._divided(rows)]
        return np.concatenate(orders) if orders else np.arange(0)

    def where(self, row: int) -> str:
        ((part, own, _),) = self._divided(np.array([row]))
        return part._source.where(own[0])

    def _divided(self, rows: np.ndarray) -> Iterator[tuple[Dataset, np.ndarray, np.ndarray]]:
        """Each part that holds some of the rows, its own source's rows for them, and their places in `rows`."""
        owners = np.searchsorted(self._starts, rows, side="right") - 1
        for owner in np.flatnonzero(np.bincount(owners)).tolist():
            part, places = self.parts[owner], np.flatnonzero(owners == owner)
            yield part, part._rows(rows[places] - self._starts[owner]), places

    def _gathered(self, rows: np.ndarray, read: Callable[[Dataset, np.ndarray], list[Any]]) -> list[Buffer]:
        shares, items = list(self._divided(rows)), list[Buffer]([b""] * len(rows))
        if self.is_remote and len(shares) > 1:
            with ThreadPoolExecutor(min(len(shares), 16), "imgpack-join") as pool:
                answers = list(pool.map(lambda share: read(*share[:2]), shares))
        else:
            answers = [read(part, own) for part, own, _ in shares]
        for (_, _, places), answer in zip(shares, answers, strict=True):
            for place, item in zip(places.tolist(), answer, strict=True):
                items[place] = item
        return items

    def _index(self) -> pa.Table:
        parts, labels = self.parts, [part.labels for part in self.parts if part.labels is not None]
        shared = [name for name in _SHARED_COLUMNS if all(name in part._source.index.column_names for part in parts)]
        columns = {
            "key": [self._renamed.get(number) or part._column("key") for number, part in enumerate(parts)],
            "extras": [part._extras_column() for part in parts],
            **{name: [part._column(name) for part in parts] for name in shared},
        }
        table = pa.table({name: end_to_end(pieces) for name, pieces in columns.items()})
        return table.add_column(1, "label", label_column(np.concatenate(labels) if labels else None, len(table)))


def end_to_end(columns: list[pa.ChunkedArray]) -> pa.ChunkedArray:
    kind = columns[0].type
    return pa.chunked_array([chunk.cast(kind) for column in columns for chunk in column.chunks], kind)
