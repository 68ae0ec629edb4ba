"""Deals an epoch of a stream among the ranks, and what is left of it among other ranks.

Each source of a mixture goes through all its samples again and again. A *round* is the part of one such pass that
falls into the epoch. Without weights there is one source, and one round an epoch.

A *leg* is a stretch of the epoch with one number of ranks. All ranks hand out the same number of samples in it, so
those two numbers for each leg say exactly which samples are left.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from imgpack import hashing
from imgpack.dataset.stream import Stream
from imgpack.loader.order import quotas_of
from imgpack.loader.schedule import Leg, dealt
from imgpack.loader.streams.span import Mixing, RankSpan, Runs, ShuffledWindow, Weave

_WINDOW_BYTES = 96 << 20  # of a rank's window, for all sources together
_LARGEST_WINDOW = 4096  # samples
_STRAND_BYTES = 256 << 20
_MOST_STRANDS = 16
_LEAST_STRANDS = 4
_SOURCES_WINDOW = 1024  # positions in which each source has its share


class Round(NamedTuple):
    source: int
    number: int  # the passes of its source before it, since epoch 0
    runs: Runs


class StreamOrder:
    """All that decides a stream's order, apart from the seed, the epoch and the ranks."""

    def __init__(self, stream: Stream, is_shuffled: bool, weights: np.ndarray | None) -> None:
        """`weights` has one for each source."""
        self.stream = stream
        self.is_shuffled = is_shuffled or weights is not None
        counts = [len(stream)] if weights is None else stream.source_counts
        self._edges = list(itertools.accumulate(counts, initial=0))
        self.quotas = counts if weights is None else quotas_of(weights, len(stream))
        self.mixings = list(map(self._mixing, range(len(counts))))

    @property
    def checksum(self) -> int:
        return hashing.derive(self.is_shuffled, *self.quotas, *itertools.chain(*self.mixings)) % 2**32

    def deal(self, seed: int, epoch: int, earlier_legs: Sequence[Leg], ranks: int) -> "Deal":
        rounds = [each for source in range(len(self.quotas)) for each in self._rounds(seed, epoch, source)]
        for number, leg in enumerate(earlier_legs):
            rest = Deal(self, rounds, leg.ranks, hashing.derive(seed, epoch, number)).rest(leg.done)
            rounds = [self._shuffled(seed, each) for each in rest]
        return Deal(self, rounds, ranks, hashing.derive(seed, epoch, len(earlier_legs)))

    def _pieces(self, source: int) -> np.ndarray:
        return np.arange(*np.searchsorted(self.stream.starts, self._edges[source : source + 2]))

    def _mixing(self, source: int) -> Mixing:
        stream = self.stream
        share = self.quotas[source] / len(self.stream)
        parts = [stream.parts[part] for part in np.unique(stream.parts_of(self._pieces(source))).tolist()]
        window = min(_WINDOW_BYTES // max(part.sample_bytes for part in parts), _LARGEST_WINDOW)
        affordable = _STRAND_BYTES // max(part.piece_bytes for part in parts)
        strands = min(max(round(_MOST_STRANDS * share), _LEAST_STRANDS), affordable) if self.is_shuffled else 1
        return Mixing(max(strands, 1), max(round(window * share), _MOST_STRANDS))

    def _rounds(self, seed: int, epoch: int, source: int) -> Iterator[Round]:
        starts = self.stream.starts
        pieces = self._pieces(source)
        whole = Runs(starts[pieces], starts[pieces + 1] - starts[pieces])
        start = epoch * self.quotas[source]
        stop = (epoch + 1) * self.quotas[source]
        while start < stop:
            number, place = divmod(start, len(whole))
            runs = self._shuffled(seed, Round(source, number, whole)).runs.cut(place, place + stop - start)
            yield Round(source, number, runs)
            start += len(runs)

    def _shuffled(self, seed: int, given: Round) -> Round:
        key = hashing.derive(seed, given.number, given.source, -1) if self.is_shuffled else None
        return given._replace(runs=given.runs.by_piece(self.stream, key))


class Deal:
    """One leg. Each rank gets one stretch of each round, as long as if all rounds were dealt out like cards."""

    def __init__(self, order: StreamOrder, rounds: list[Round], ranks: int, key: int) -> None:
        """The rounds are in the order of their sources."""
        self._order = order
        self._rounds = rounds
        self._ranks = ranks
        self._key = key
        self._starts = list(itertools.accumulate((len(each.runs) for each in rounds), initial=0))
        sources = [each.source for each in rounds]
        self._first_rounds = np.searchsorted(sources, np.arange(len(order.quotas) + 1)).tolist()

    def sources(self, rank: int, done: int) -> Iterator[np.ndarray]:
        """Yields the source of each of the rank's samples after the first `done`, a window at a time."""
        weave = self._weave(rank)
        first, place = weave.find(done)
        for window in range(first, weave.windows):
            yield weave.window(window)[0][place if window == first else 0 :]

    def given(self, rank: int, done: int) -> np.ndarray:
        """How many of the rank's first samples are of each source."""
        weave = self._weave(rank)
        window, place = weave.find(done)
        return weave.taken(window) + np.bincount(weave.window(window)[0][:place], minlength=len(self._order.quotas))

    def windows(self, rank: int, source: int, given: int) -> Iterator[tuple[int, ShuffledWindow]]:
        """The rank's windows of one source, after it has given that many samples. Each has its round's number."""
        for at in range(*self._first_rounds[source : source + 2]):
            count = int(self._counts(at)[rank])
            if given < count:
                yield from ((self._rounds[at].number, window) for window in self._span(at, rank).windows(given))
            given = max(given - count, 0)

    def rest(self, done: int) -> list[Round]:
        """What is left when each rank has handed out that many samples."""
        given = np.array([self.given(rank, done) for rank in range(self._ranks)])
        rounds = []
        for at, whole in enumerate(self._rounds):
            counts = self._counts(at)
            own = np.minimum(given[:, whole.source], counts)
            given[:, whole.source] -= own
            if not own.any():
                rounds.append(whole)
            elif unfinished := np.flatnonzero(own < counts).tolist():
                rests = [self._span(at, rank).rest(int(own[rank])) for rank in unfinished]
                rounds.append(whole._replace(runs=Runs.joined(rests)))
        return rounds

    def _counts(self, at: int) -> np.ndarray:
        """Each rank's samples of a round."""
        ranks = np.arange(self._ranks)
        return dealt(self._starts[at + 1], ranks, self._ranks) - dealt(self._starts[at], ranks, self._ranks)

    def _span(self, at: int, rank: int) -> RankSpan:
        order = self._order
        source, number, runs = self._rounds[at]
        counts = self._counts(at)
        start = int(counts[:rank].sum())
        key = hashing.derive(self._key, rank, source, number) if order.is_shuffled else None
        return RankSpan(order.stream, runs.cut(start, start + int(counts[rank])), order.mixings[source], key)

    def _weave(self, rank: int) -> Weave:
        ends = [dealt(self._starts[at], rank, self._ranks) for at in self._first_rounds]
        return Weave(np.diff(ends).tolist(), _SOURCES_WINDOW, hashing.derive(self._key, rank))
