"""Finds copies of a picture among a dataset's images: identical, re-saved, resized or grey. It loads Numba."""

from imgpack.duplicates.finding import Copies, find_copies
from imgpack.duplicates.thumbnails import Tones

__all__ = ["Copies", "Tones", "find_copies"]
