"""Epoch order, prefetching and Batch."""

from imgpack.loader.batch import Batch
from imgpack.loader.loader import Loader

__all__ = ["Batch", "Loader"]
