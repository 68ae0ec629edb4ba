"""Array fields in a batch. They follow no plan, so they are read and delivered, and never rendered."""

from typing import Any, NamedTuple

import numpy as np

from imgpack.augment.rendering import Allocate, BackendOptions
from imgpack.dataset import Blobs
from imgpack.errors import DamagedError, ImageError
from imgpack.fields import Array
from imgpack.loader.delivery import Destination
from imgpack.loader.reading import ChunkReader
from imgpack.storage.chunks import reading_kernels


class ReadArrays(NamedTuple):
    """One field's, for all samples of a job."""

    memory: np.ndarray  # their bytes end to end, from the pool
    edges: np.ndarray  # of the samples in those
    failures: dict[int, DamagedError | ImageError]


def read_arrays(
    field: Array, blobs: Blobs, rows: np.ndarray, options: BackendOptions, allocate: Allocate
) -> ReadArrays:
    own_rows = blobs.rows(rows)
    blobs.source.read_ahead(own_rows)
    reader = ChunkReader(blobs.source, own_rows, options, as_files=True)
    chunk = reader.files(np.arange(len(rows)))
    edges = np.zeros(len(rows) + 1, np.int64)
    if field.shape[0] is None:
        np.cumsum(chunk.ends - chunk.starts, out=edges[1:])
    else:  # one that cannot be read keeps its place
        edges[1:] = np.arange(1, len(rows) + 1) * (field.shape[0] * field.row_bytes)
    memory = allocate(max(int(edges[-1]), 1))
    if reader.failures:
        memory[:] = 0
    reading_kernels().copy_strings(chunk, memory, edges)
    return ReadArrays(memory, edges, reader.failures)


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
