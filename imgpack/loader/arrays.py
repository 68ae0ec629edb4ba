"""Array fields in a batch. They follow no plan, so they are read and delivered, and never rendered."""

import resource
from typing import Any, NamedTuple

import numpy as np

from imgpack.augment.rendering import Allocate, BackendOptions
from imgpack.dataset import Blobs, Source
from imgpack.errors import DamagedError, ImageError
from imgpack.fields import Array
from imgpack.loader.delivery import Destination
from imgpack.loader.reading import ChunkReader
from imgpack.storage.chunks import reading_kernels


class ReadArrays(NamedTuple):
    """One array field's data for all samples of a job."""

    memory: np.ndarray  # their bytes end to end, from the pool
    edges: np.ndarray  # where each sample starts in `memory`, and where the last one ends
    failures: dict[int, DamagedError | ImageError]


class ArrayReader:
    """Reads for all of a pool's jobs, straight into their memory where the source allows it."""

    def __init__(self, options: BackendOptions, allocate: Allocate) -> None:
        self._options = options
        self._allocate = allocate
        self._in_page_cache: dict[str, bool] = {}  # by field, going by its last job

    def read(self, field: Array, blobs: Blobs, rows: np.ndarray) -> ReadArrays:
        source = blobs.source
        rows = np.array(blobs.rows(rows), np.int64)
        blocks_before = _blocks_read()
        if not self._in_page_cache.get(field.name):  # else the hint costs a fifth as much as the reading
            source.read_ahead(rows)
        found = self._read_in_place(field, source, rows) or self._read_and_copy(field, source, rows)
        self._in_page_cache[field.name] = _blocks_read() == blocks_before
        return found

    def _read_in_place(self, field: Array, source: Source, rows: np.ndarray) -> ReadArrays | None:
        if source.is_remote or (reader := source.reader()) is None:
            return None
        memory, edges = self._room(field, source.values("size", rows))
        return ReadArrays(memory, edges, {}) if reader.read_into(rows, memory, edges) else None

    def _read_and_copy(self, field: Array, source: Source, rows: np.ndarray) -> ReadArrays:
        reader = ChunkReader(source, rows, self._options, as_files=True)
        chunk = reader.files(np.arange(len(rows)))
        memory, edges = self._room(field, chunk.ends - chunk.starts)
        if reader.failures:
            memory[:] = 0
        reading_kernels().copy_strings(chunk, memory, edges)
        return ReadArrays(memory, edges, reader.failures)

    def _room(self, field: Array, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """An array of a fixed shape keeps its room even if it cannot be read."""
        if field.shape[0] is None:
            edges = np.concatenate([[0], sizes.cumsum()])
        else:
            edges = np.arange(len(sizes) + 1) * (field.shape[0] * field.row_bytes)
        return self._allocate(max(int(edges[-1]), 1)), edges


def _blocks_read() -> int:
    """The number of blocks that this thread has read from a disk."""
    return resource.getrusage(getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)).ru_inblock


def deliver_arrays(field: Array, memory: np.ndarray, edges: np.ndarray, kept: np.ndarray, to: Destination) -> Any:
    """One tensor; or if their lengths vary, a list of views of one. `kept` has the batch's places in the job."""
    first = int(kept[0])
    edges = edges[first : int(kept[-1]) + 2]
    stored = field.stored(memory[edges[0] : edges[-1]])
    if field.varies:
        each = to.split(to.array(stored, field), ((edges - edges[0]) // field.row_bytes).tolist())
        return [each[at] for at in (kept - first).tolist()]
    stacked = to.array(stored.reshape(len(edges) - 1, -1, *field.row_shape), field)
    return stacked if len(stacked) == len(kept) else stacked[kept - first]
