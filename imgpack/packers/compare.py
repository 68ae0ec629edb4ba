"""Compares a source with a pack's index, by key, label and content."""

import dataclasses
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from crc32c import crc32c

from imgpack.cpus import usable_cpus
from imgpack.dataset import Dataset
from imgpack.dataset.index import decode_key, label_array
from imgpack.errors import DamagedError
from imgpack.packers.prepare import in_tasks

_UNREADABLE = -1


@dataclasses.dataclass
class Differences:
    new: np.ndarray  # indices into the source
    gone: list[str]  # keys
    changed: list[str]
    relabelled: list[str]  # or with other extras


def checksums(dataset: Dataset, indices: np.ndarray) -> np.ndarray:
    """The CRC32C of these samples as they are now. Every one is read: sizes and times can mislead."""

    def of(some: np.ndarray) -> list[int]:
        try:
            return [crc32c(data) for data in dataset._encoded(dataset._rows(some))]
        except DamagedError:
            return [_UNREADABLE] if len(some) == 1 else [of(one)[0] for one in some.reshape(-1, 1)]

    pool = ThreadPoolExecutor(usable_cpus(), "imgpack-compare")
    try:
        return np.concatenate([np.array(found, np.int64) for found in pool.map(of, in_tasks(dataset, indices))])
    finally:
        pool.shutdown(cancel_futures=True)


def compare(dataset: Dataset, index: pa.Table) -> Differences:
    """Labels are compared as numbers, so give the dataset the pack's classes first."""
    rows = pc.index_in(_distinct(dataset._column("key")), _distinct(index["key"])).fill_null(-1).to_numpy()
    shared = np.flatnonzero(rows >= 0)
    new, rows = np.flatnonzero(rows < 0), rows[shared]

    def keys(chosen: np.ndarray) -> list[str]:
        return [decode_key(key) for key in index["key"].take(chosen).to_pylist()]

    changed = checksums(dataset, shared) != index["source_crc"].to_numpy()[rows]
    now, then = dataset._extras_column().take(shared).fill_null(""), index["extras"].take(rows).fill_null("")
    relabelled = pc.not_equal(now, then).to_numpy()
    now, then = dataset._labels_at(shared), label_array(index["label"].take(rows))
    if now is None or then is None or now.shape != then.shape:
        relabelled = relabelled | (now is not then)
    elif len(rows):
        relabelled = relabelled | ((now != then) & ((now == now) | (then == then))).reshape(len(rows), -1).any(axis=1)
    gone = np.setdiff1d(np.arange(len(index)), rows, assume_unique=True)
    return Differences(new, keys(gone), keys(rows[changed]), keys(rows[relabelled & ~changed]))


def _distinct(keys: pa.ChunkedArray) -> pa.Array:
    """Joined packs and other tools' files may repeat a key. Then the nth use is matched with the nth."""
    if pc.count_distinct(keys).as_py() == len(keys):
        return keys.combine_chunks()
    uses, numbered = Counter[bytes](), []
    for key in keys.to_pylist():
        numbered.append(key + b"\0%d" % uses[key] if uses[key] else key)
        uses[key] += 1
    return pa.array(numbered, pa.large_binary())
