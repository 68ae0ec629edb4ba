"""A stream: pieces whose counts are known, and whose samples can be read only from front to back.

A *piece* is a shard, or some row groups of a Parquet file. The samples of all pieces are *numbered* end to end.
"""

import dataclasses
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from imgpack.dataset.held import Held
from imgpack.dataset.view import View
from imgpack.errors import DamagedError


class Lost(NamedTuple):
    """A sample that could not be read."""

    key: str
    error: DamagedError


class Cursor(ABC):
    """Goes forwards through one piece. One thread at a time uses it."""

    @abstractmethod
    def read(self, rows: list[int], side_by_side: int) -> list[Any]:
        """A record or a `Lost` for each of these rising rows. `side_by_side` is the number of pieces being read."""

    def skip_to(self, row: int) -> None:  # noqa: B027
        """Do now whatever slow work it takes to start there."""

    def surplus(self) -> list[Lost]:
        """After its last row: the samples that the piece holds beyond its count."""
        return []

    def stop(self) -> None:  # noqa: B027
        """From another thread: give up any reading that is under way."""


class StreamPart(ABC):
    """The pieces of one folder or pack. It is picklable."""

    path: str
    format: str
    is_pack: bool
    names: list[str]  # of the shards
    checksums: Sequence[int] = ()  # of the shards, if they are a pack's
    counts: np.ndarray  # of each piece
    sample_bytes: int  # on average
    piece_bytes: int  # about how much of a piece is in memory while it is being read
    specimen: Held  # its first sound sample, whose number counts from the part's start

    @abstractmethod
    def urls(self) -> list[str]:
        """The URLs of the shards."""

    @abstractmethod
    def cursor(self, piece: int) -> Cursor: ...

    @abstractmethod
    def view(self, records: list[Any]) -> tuple[View, dict[int, Lost]]:
        """A view of the usable records, and the unusable ones by their places in `records`."""


class Stream:
    def __init__(self, parts: Sequence[StreamPart], source_counts: Sequence[int], like: View) -> None:
        """`source_counts` has the samples of each source that the user named. `like` has the classes and fields."""
        self.parts = list(parts)
        self.source_counts = list(source_counts)
        self.path = " + ".join(part.path for part in parts)
        self.starts = np.concatenate([[0], *(part.counts for part in parts)]).cumsum()  # of each piece, and the end
        self.first_pieces = np.cumsum([0, *(len(part.counts) for part in parts)])
        self._classes = like.classified.classes
        self._fields = like.fields.fields
        self.specimen = self.held(parts[0].specimen.view(), parts[0].specimen.numbers)

    def __len__(self) -> int:
        return int(self.starts[-1])

    def pieces_of(self, numbers: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.starts, numbers, side="right") - 1

    def parts_of(self, pieces: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.first_pieces, pieces, side="right") - 1

    def held(self, view: View, numbers: np.ndarray) -> Held:
        """Samples of one part, with the classes and the fields that all parts share."""
        labels = view.classified
        if not self._classes and labels.classes:  # another part has unnamed classes, so the numbers stay as they are
            view = view.reclassified(dataclasses.replace(labels, classes=[]))
        elif labels.classes != self._classes:
            view = view.reclassified(labels.matched_to(self._classes))
        return Held.of(view.changed(new_fields=view.fields.as_fields(self._fields)), numbers)

    def fingerprint(self) -> str:
        """A digest of the shards' names, counts and known checksums. It survives moving the shards."""
        digest = hashlib.sha256(self.starts.astype("<i8").data)
        for part in self.parts:
            digest.update(ascii([name.rpartition("/")[2] for name in part.names]).encode())
            digest.update(np.array(part.checksums, "<u4").data)
        return digest.hexdigest()[:32]
