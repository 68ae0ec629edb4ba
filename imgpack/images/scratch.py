"""Work space that each thread keeps from one image to the next, since fresh memory costs a page fault per 4 kB."""

import threading
from collections.abc import Callable

import numpy as np

_LEAST = 4 << 20  # enough for most photos, so that it seldom has to grow
_MOST_KEPT = 80 << 20  # what an outsize image needed is given back
_local = threading.local()


def scratch(name: str, size: int, make: Callable[[int], np.ndarray] | None = None) -> np.ndarray:
    """At least `size` bytes, which last until this thread next asks for that name."""
    kept_size, work = getattr(_local, name, (0, np.empty(0)))
    if kept_size < size:
        size = max(size, _LEAST)
        work = make(size) if make else np.empty(size, np.uint8)
        if size <= _MOST_KEPT:
            setattr(_local, name, (size, work))
    return work
