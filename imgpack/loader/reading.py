"""Reads one batch's bytes for one track, a chunk at a time."""

import functools
from collections.abc import Callable
from concurrent.futures import Executor, Future

import numpy as np

from imgpack.augment.rendering import BackendOptions, Chunk
from imgpack.dataset import Source, around_damage
from imgpack.errors import DamagedError, ImageError
from imgpack.images import FACTS, UNKNOWN_FACTS, Facts
from imgpack.images.rasters import LEAST_PARTED_BYTES, Opener, Raster, native_raster, rgb_raster
from imgpack.kernels.ragged import Ragged
from imgpack.storage.parts import FileParts, HeldFile

_MOST_HELD = 24 << 20  # of a batch's bytes that were read for their headers; more are read again when needed


class ChunkReader:
    """`rows` has the source's row for each picture that the batch may read. A *source* is a place in those."""

    def __init__(self, source: Source, rows: np.ndarray, options: BackendOptions, as_files: bool) -> None:
        """`as_files` is for what no back end decodes: raw pixels get a file's framing, and there are no records."""
        self._source = source
        self._rows = rows
        self._max_pixels = options.max_pixels
        self._opener = native_raster if options.bands else rgb_raster
        self._as_files = as_files or bool(options.bands)
        self._reads_records = options.reads_records and not self._as_files
        self._files: Ragged | None = None  # if all that are needed have been read at once
        self._records: Ragged | None = None
        self._coming: list[Future[None]] = []
        self._in_parts = np.zeros(len(rows), bool)  # those whose bytes are left for a renderer to read
        self.failures: dict[int, DamagedError | ImageError] = {}  # by source

    def leave_large_files(self, large: np.ndarray | None = None) -> None:
        """Marks the files that a renderer will read in parts.

        Of the files that allow it, these are the sources in `large`, or by default the large files.
        """
        if large is None:
            self._in_parts = self._source.in_parts(self._rows)
        elif len(large):
            self._in_parts[large] = self._source.in_parts(self._rows[large], is_large=True)

    def costs(self, sources: np.ndarray) -> np.ndarray:
        """About how many bytes are read for each source."""
        sizes = self._source.values("size", self._rows[sources])
        return np.where(self._in_parts[sources], np.minimum(sizes, LEAST_PARTED_BYTES), sizes)

    def start(self, sources: np.ndarray, readers: Executor) -> None:
        """All of a remote batch's requests go out together, so that it waits once."""
        if not self._source.is_remote:
            self._source.read_ahead(self._rows[self._read_whole(sources)])
            return
        self._coming = [readers.submit(self._hold_records, sources)]
        if self._files is None:
            self._coming.append(readers.submit(self._hold_files, sources))

    def wait(self) -> None:
        for each in self._coming:
            each.result()
        self._coming = []

    def facts(self) -> np.ndarray:
        """From the index, or else from the images' headers."""
        facts = self._source.facts(self._rows)
        return self._probed() if facts is None else facts

    def chunk(self, images: slice, sources: np.ndarray) -> Chunk:
        files = self.files(sources)
        records = self._records or self._read_records(sources)
        return Chunk(images, sources, files, records, functools.partial(self._raster, files))

    def file(self, source: int) -> FileParts:
        return self._source.file(int(self._rows[source]))

    def _raster(self, files: Ragged, source: int, opener: Opener) -> Raster:
        if self._in_parts[source]:
            return self._source.raster(int(self._rows[source]), opener, self._max_pixels)
        return opener(HeldFile(files.item(source)), self._max_pixels)

    def _read_whole(self, sources: np.ndarray) -> np.ndarray:
        return sources[~self._in_parts[sources]]

    def files(self, sources: np.ndarray) -> Ragged:
        return self._files or self._read_files(sources)

    def _hold_files(self, sources: np.ndarray) -> None:
        self._files = self._read_files(sources)

    def _hold_records(self, sources: np.ndarray) -> None:
        self._records = self._read_records(sources)

    def _read_records(self, sources: np.ndarray) -> Ragged:
        if not self._reads_records:
            return Ragged.blank(len(self._rows))
        if len(sources := self._read_whole(sources)) == 0:
            return Ragged.blank(len(self._rows))
        return self._spread(self._source.seek_chunk(self._rows[sources]), sources)

    def _read_files(self, sources: np.ndarray) -> Ragged:
        if len(sources := self._read_whole(sources)) == 0:
            return Ragged.blank(len(self._rows))
        rows = self._rows[sources]
        try:
            return self._spread(self._source.read_chunk(rows, self._as_files), sources)
        except DamagedError:
            read: Callable = self._source.encoded if self._as_files else self._source.read
            items = around_damage(read, rows)
        for at, item in enumerate(items):
            if isinstance(item, DamagedError):
                self.failures.setdefault(int(sources[at]), item)
                items[at] = b""
        return self._spread(Ragged.of(items), sources)

    def _spread(self, ragged: Ragged, sources: np.ndarray) -> Ragged:
        """Expands `ragged` to a row for every source. The rows that are not in `sources` are empty."""
        if len(sources) == len(self._rows):
            return ragged
        starts, ends = np.zeros((2, len(self._rows)), np.int64)
        starts[sources] = ragged.starts
        ends[sources] = ragged.ends
        return Ragged(ragged.data, starts, ends)

    def _probed(self) -> np.ndarray:
        """Reads the facts from the images' headers. The files stay in memory if they are small in total, or remote."""
        from imgpack.images.examine import probe_chunk

        everything = np.arange(len(self._rows))
        whole = self._read_whole(everything)
        size = int(self.costs(whole).sum())
        if self._source.is_remote or size <= _MOST_HELD:
            self._hold_files(everything)
        facts = np.empty(len(everything), FACTS)
        for sources in np.array_split(whole, 1 if self._files else -(-size // _MOST_HELD)):
            facts[sources], errors = probe_chunk(self.files(sources).take(sources), self._max_pixels)
            for at, error in errors.items():
                self.failures.setdefault(int(sources[at]), error)
        for source in np.flatnonzero(self._in_parts).tolist():
            facts[source] = self._facts_of_parts(source)
        if self.failures and len(self.failures) < len(facts):  # so that they come out at a size that the others have
            facts[list(self.failures)] = facts[next(at for at in everything.tolist() if at not in self.failures)]
        return facts

    def _facts_of_parts(self, source: int) -> Facts:
        try:
            return Facts(*self._source.raster(int(self._rows[source]), self._opener, self._max_pixels).size)
        except (ImageError, DamagedError) as error:
            self.failures.setdefault(source, error)
            return UNKNOWN_FACTS
