"""Reads windows of a stream: some samples from each of several pieces, side by side."""

from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from imgpack.dataset.held import Held
from imgpack.dataset.stream import Cursor, Lost, Stream

_PIECES_AT_ONCE = 32  # their threads mostly wait


class ReadWindow(NamedTuple):
    held: Held
    surplus: list[Lost]  # samples that pieces held beyond their counts


class StreamReader:
    """It keeps its place in each piece that it has begun. Windows must be read in their order, by one thread."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._threads = ThreadPoolExecutor(_PIECES_AT_ONCE, "imgpack-stream")
        self._cursors: dict[int, Cursor] = {}
        self._skipping: dict[int, Future[None]] = {}

    def read(self, numbers: np.ndarray, finished_pieces: Iterable[int]) -> ReadWindow:
        """These samples, in this order. No later window has any of the finished pieces."""
        stream = self._stream
        rising = np.sort(numbers)
        pieces, firsts = np.unique(stream.pieces_of(rising), return_index=True)
        by_piece = zip(pieces.tolist(), np.split(rising, firsts[1:]), strict=True)
        reads = [self._threads.submit(self._read_piece, piece, own, len(pieces)) for piece, own in by_piece]
        records = []
        surplus = []
        for read in reads:
            own_records, own_surplus = read.result()
            records += own_records
            surplus += own_surplus
        for piece in finished_pieces:
            self._cursors.pop(piece, None)
        held = self._held(rising, records)
        places = np.argsort(held.numbers)[np.searchsorted(rising, numbers)]
        return ReadWindow(held.take(places), surplus)

    def prepare(self, numbers: np.ndarray) -> None:
        """Later windows enter pieces at these samples. Getting there may mean reading all that comes before."""
        for piece, number in zip(self._stream.pieces_of(numbers).tolist(), numbers.tolist(), strict=True):
            if piece not in self._cursors:
                row = number - int(self._stream.starts[piece])
                self._skipping[piece] = self._threads.submit(self._cursor(piece).skip_to, row)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for cursor in list(self._cursors.values()):
            cursor.stop()

    def _cursor(self, piece: int) -> Cursor:
        if piece not in self._cursors:
            part = int(self._stream.parts_of(np.array(piece)))
            self._cursors[piece] = self._stream.parts[part].cursor(piece - int(self._stream.first_pieces[part]))
        return self._cursors[piece]

    def _read_piece(self, piece: int, numbers: np.ndarray, side_by_side: int) -> tuple[list[Any], list[Lost]]:
        if skipping := self._skipping.pop(piece, None):
            skipping.result()
        cursor = self._cursor(piece)
        starts = self._stream.starts
        records = cursor.read((numbers - starts[piece]).tolist(), side_by_side)
        return records, cursor.surplus() if numbers[-1] + 1 == starts[piece + 1] else []

    def _held(self, numbers: np.ndarray, records: list[Any]) -> Held:
        """Turns the records into held samples, in no fixed order."""
        stream = self._stream
        lost = {at: record for at, record in enumerate(records) if isinstance(record, Lost)}
        owners = stream.parts_of(stream.pieces_of(numbers))
        owners[list(lost)] = -1
        parts = []
        for owner in np.unique(owners[owners >= 0]).tolist():
            places = np.flatnonzero(owners == owner)
            view, unusable = stream.parts[owner].view([records[at] for at in places.tolist()])
            lost |= {int(places[at]): each for at, each in unusable.items()}
            if len(view):
                parts.append(stream.held(view, numbers[np.delete(places, list(unusable))]))
        if lost:
            keys, errors = zip(*lost.values(), strict=True)
            parts.append(stream.specimen.stand_ins(numbers[list(lost)].tolist(), keys, errors))
        return Held.joined(parts)
