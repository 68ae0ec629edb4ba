"""The order in which one rank reads its samples. It is arithmetic, and no array is as long as the samples."""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from imgpack import hashing
from imgpack.dataset.stream import Stream

_DOUBLINGS = 5  # the first window is this many times halved, so that the first batch comes at once


class Runs:
    """Samples' numbers, as runs of neighbours that each lie within one piece."""

    def __init__(self, firsts: np.ndarray, counts: np.ndarray) -> None:
        self.firsts = firsts[counts > 0]
        self.counts = counts[counts > 0]
        self.ends = self.counts.cumsum()

    @classmethod
    def joined(cls, parts: Sequence["Runs"]) -> "Runs":
        return cls(np.concatenate([part.firsts for part in parts]), np.concatenate([part.counts for part in parts]))

    def __len__(self) -> int:
        return int(self.ends[-1]) if len(self.ends) else 0

    def at(self, places: np.ndarray) -> np.ndarray:
        runs = np.searchsorted(self.ends, places, side="right")
        return self.firsts[runs] + self.counts[runs] - (self.ends[runs] - places)

    def cut(self, start: int, stop: int) -> "Runs":
        some = slice(np.searchsorted(self.ends, start, side="right"), np.searchsorted(self.ends, stop) + 1)
        ends = self.ends[some]
        starts = ends - self.counts[some]
        new_starts = np.maximum(starts, start)
        return Runs(self.firsts[some] + new_starts - starts, np.minimum(ends, stop) - new_starts)

    def by_piece(self, stream: Stream, key: int | None) -> "Runs":
        """Groups the runs by piece, in rising order within each. The pieces are shuffled, unless the key is None."""
        pieces = stream.pieces_of(self.firsts)
        order = np.lexsort((self.firsts, pieces if key is None else hashing.hashes(key, pieces)))
        return Runs(self.firsts[order], self.counts[order])


class Weave:
    """Takes from several strands side by side, a window at a time, from each in proportion to its length."""

    def __init__(self, lengths: Sequence[int], size: int, key: int | None) -> None:
        """`size` is that of a full window. Windows are shuffled, unless the key is None."""
        self._lengths = lengths
        self._total = sum(lengths)
        self._size = size
        self._key = key
        self.windows = -(-self._total // size) + _DOUBLINGS  # the last few may be empty

    def taken(self, window: int) -> np.ndarray:
        """How many items the windows before this one take from each strand."""
        doublings = min(window, _DOUBLINGS)
        edge = (self._size * (2**doublings - 1) >> _DOUBLINGS) + self._size * (window - doublings)
        return np.array([length * min(edge, self._total) // max(self._total, 1) for length in self._lengths], np.int64)

    def find(self, position: int) -> tuple[int, int]:
        """The window that has this position, and its place there."""
        window = bisect.bisect_right(range(self.windows + 1), position, key=lambda each: self.taken(each).sum()) - 1
        return window, position - int(self.taken(window).sum())

    def window(self, window: int) -> tuple[np.ndarray, np.ndarray]:
        """For each of its positions, the strand and the place in that strand."""
        before = self.taken(window)
        after = self.taken(window + 1)
        strands = np.repeat(np.arange(len(before)), after - before)
        places = np.arange(len(strands)) + (after - (after - before).cumsum())[strands]
        if self._key is None:
            return strands, places
        order = hashing.permutation(hashing.derive(self._key, window), len(strands))
        return strands[order], places[order]


class Mixing(NamedTuple):
    """How a span is shuffled."""

    strands: int  # pieces that are read side by side
    window: int  # samples that are shuffled among each other


class ShuffledWindow(NamedTuple):
    numbers: np.ndarray  # in the order in which they are handed out
    done: int  # how many of those were handed out before the epoch was resumed
    finished_pieces: list[int]  # no later window of the span has any of their samples
    entries: np.ndarray  # the samples at which the strands' next pieces are entered, where that is not at their start


class RankSpan:
    """One rank's samples, cut at the edges of pieces into *strands*, which are read side by side."""

    def __init__(self, stream: Stream, runs: Runs, mixing: Mixing, key: int | None) -> None:
        self._stream = stream
        edges = _piece_edges(stream, runs)
        # Reading a tar from its middle means reading all before that, which must not delay the first batch.
        defers_first = key is not None and len(edges) > 2 and _enters_midway(stream, runs.firsts[:1]).all()
        if defers_first:
            runs = Runs.joined([runs.cut(edges[1], len(runs)), runs.cut(0, edges[1])])
            edges = _piece_edges(stream, runs)
        self._runs = runs
        self._edges = edges
        allowed = np.delete(edges, -2) if defers_first else edges
        even = [len(runs) * strand // mixing.strands for strand in range(mixing.strands + 1)]
        self._strands = np.unique(allowed[np.searchsorted(allowed, even)])  # their edges
        self._weave = Weave(np.diff(self._strands).tolist(), mixing.window, key)

    def windows(self, done: int) -> Iterator[ShuffledWindow]:
        """Yields the windows, starting with the one that has the next sample."""
        first, done = self._weave.find(done)
        for window in range(first, self._weave.windows):
            places = self._places(window)
            if len(places):
                numbers = self._runs.at(places)
                finished = self._stream.pieces_of(numbers[np.isin(places + 1, self._edges)])
                yield ShuffledWindow(numbers, done, finished.tolist(), self._entries_after(window))
            done = 0

    def rest(self, done: int) -> Runs:
        """The samples that are left, in no fixed order."""
        window, place = self._weave.find(done)
        scattered = self._runs.at(self._places(window)[place:])
        unread = zip(self._strands[:-1] + self._weave.taken(window + 1), self._strands[1:], strict=True)
        return Runs.joined([Runs(scattered, np.ones_like(scattered)), *itertools.starmap(self._runs.cut, unread)])

    def _places(self, window: int) -> np.ndarray:
        strands, places = self._weave.window(window)
        return self._strands[strands] + places

    def _entries_after(self, window: int) -> np.ndarray:
        reached = self._strands[:-1] + self._weave.taken(window + 1)
        next_edges = self._edges[np.searchsorted(self._edges, reached)]
        firsts = self._runs.at(next_edges[next_edges < self._strands[1:]])
        return firsts[_enters_midway(self._stream, firsts)]


def _piece_edges(stream: Stream, runs: Runs) -> np.ndarray:
    """The places at which each piece starts, and the end."""
    is_last = np.diff(stream.pieces_of(runs.firsts), append=-1) != 0
    return np.concatenate([[0], runs.ends[is_last]])


def _enters_midway(stream: Stream, numbers: np.ndarray) -> np.ndarray:
    return numbers != stream.starts[stream.pieces_of(numbers)]
