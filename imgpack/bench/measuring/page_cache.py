"""Puts files into the page cache, or takes them out and checks that they are gone."""

import ctypes
import mmap
import os
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import psutil

from imgpack.storage import file_checksum

_MOST_LEFT = 0.02
_PROBES = 16
_ATTEMPTS = 3  # pages that are still being read cannot be evicted


def warm(paths: Sequence[Path]) -> None:
    for path in paths:
        file_checksum(path)


def evict(paths: Sequence[Path]) -> str:
    """Empty if the files are now cold; otherwise, why a run on them may not be called so."""
    if not hasattr(os, "posix_fadvise"):
        return "This system cannot evict files from its cache."
    # Linux tells only those who may write to a file which of its pages are cached.
    visible = os.geteuid() == 0 or all(os.access(path, os.W_OK) for path in paths)
    for _ in range(_ATTEMPTS):
        for path in paths:
            _drop(path)
        left = cached_share(paths) if visible else _share_not_fetched(paths[:: -(-len(paths) // _PROBES)])
        if left <= _MOST_LEFT:
            return ""
        time.sleep(0.05)
    return f"{left:.0%} of the data stayed in memory after eviction."


def _drop(path: Path) -> None:
    with path.open("rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cached_share(paths: Sequence[Path]) -> float:
    mincore = ctypes.CDLL(None).mincore
    pages = list[np.ndarray]()
    for path in paths:
        if size := path.stat().st_size:
            mapped = np.memmap(path, mode="r")
            flags = np.ones(-(-size // mmap.PAGESIZE), np.uint8)
            mincore(ctypes.c_void_p(mapped.ctypes.data), ctypes.c_size_t(size), ctypes.c_void_p(flags.ctypes.data))
            pages.append(flags & 1)  # a failed call leaves them all counted as cached
    return float(np.concatenate(pages).mean())


def _share_not_fetched(paths: Sequence[Path]) -> float:
    """Read these, see how much came from storage, and evict them again."""
    before = psutil.Process().io_counters().read_bytes
    warm(paths)
    fetched = psutil.Process().io_counters().read_bytes - before
    for path in paths:
        _drop(path)
    return max(1 - fetched / sum(path.stat().st_size for path in paths), 0)
