"""What a reader provides: an index, and the bytes of its rows."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from crc32c import crc32c

from imgpack import hashing
from imgpack.dataset.index import binary_parts, cells_at, decode_key, field_column, labels_in, numbers_of
from imgpack.dataset.large_files import LargeFiles
from imgpack.dataset.manifest import Manifest
from imgpack.dataset.spill import in_pieces
from imgpack.errors import DamagedError, ImgpackError, LostFileError, listed, warn
from imgpack.fields import Field, Labels
from imgpack.images import FACTS, Buffer, Decoder, Facts, stored_png
from imgpack.images.rasters import LEAST_PARTED_BYTES, RGB, Bands, Opener, Raster
from imgpack.kernels.ragged import Ragged
from imgpack.kernels.ranges import Ranges, fixed
from imgpack.storage import Cache, Files, RowReader
from imgpack.storage.parts import FileParts, FilePlace, HeldFile, StoredFile

T = TypeVar("T")

_LEAST_REMOTE_PARTED_BYTES = 16 << 20  # reading in parts takes several requests, one after the other


class Rejection(NamedTuple):
    """Something that looked like a sample but is not in the dataset."""

    key: str
    cause: str


def name_some(rejected: Sequence[Rejection]) -> str:
    return listed((f"{key}: {cause}" for key, cause in rejected), 3, "; ")


def around_damage(read: Callable[[np.ndarray], list[Any]], samples: np.ndarray) -> list[Any]:
    """`read(samples)`, with a DamagedError in the place of each sample that causes one."""
    try:
        return read(samples)
    except DamagedError as error:
        half = len(samples) // 2  # by halves, since each read may be a round trip
        return around_damage(read, samples[:half]) + around_damage(read, samples[half:]) if half else [error]


class Source(ABC):
    """Subclasses fetch bytes. Checksums, facts and seek records come into play when the index has their columns.

    `read` and `seek_records` go sample by sample, and name what is wrong. The loader's `read_chunk` and `seek_chunk`
    give the same bytes through a `RowReader`, and fall back on those two at any flaw.

    A source is picklable, and safe across threads and forks.
    """

    remedy = "Restore the file or pack again; `imgpack verify` lists all damage."  # for a failed checksum
    is_remote = False  # reads are slow to start, so the loader makes them early and many at a time
    may_be_partial = False  # in an append, it need not have the pack's earlier samples
    manifest: Manifest | None = None  # if it is a pack
    cache: Cache | None = None
    fields: Sequence[Field] = ()  # that its index has columns for
    bands: Bands = RGB  # as a pack notes them
    makes_files = False  # its images are put together as they are read, so packing compresses them
    has_rgb_tiles = False  # which were cut from pictures that had become 8-bit RGB already
    reached: Sequence[str] = ()  # what its path led to: the files of a pattern, or the folders behind links
    file_identities: np.ndarray | None = None  # a number for each shard that changes if it does, where that is known

    def __init__(self, path: str, format: str, index: pa.Table, classes: list[str]) -> None:
        self.path = path
        self.format = format
        self.index = index
        self.classes = classes
        self.seek_files: Files | None = None  # numbered as the index's shards are
        self.verify = True
        self._forget()

    def _forget(self) -> None:
        """Empties what is worked out on first use. Pickles leave it out."""
        self._columns: dict[str, np.ndarray | None] = {}  # the index's, as NumPy has them
        self._remembered: dict[str, Any] = {}
        self._large_files = LargeFiles()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_columns": None, "_remembered": None, "_large_files": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._forget()
        self.cache = state.get("cache", state.get("_cache"))  # its name in an earlier release's pickles

    def remembered(self, name: str, make: Callable[[], T]) -> T:
        """Calls `make` only the first time. Before Python 3.12, `cached_property` holds a lock that a fork can copy."""
        if name not in self._remembered:
            self._remembered[name] = make()
        return self._remembered[name]

    @property
    def roots(self) -> list[str]:
        """The paths or URLs that it reads from."""
        return [self.path, *self.reached]

    def use_cache(self, cache: Cache, identities: np.ndarray) -> None:
        """Keep what is read in `cache`. `identities` has a row of numbers per sample that changes if its bytes do.

        For a pack it has only one number per shard, since the index has the rest.
        """
        self.cache = cache
        self._identities = identities
        self.is_remote = True

    @abstractmethod
    def fetch(self, rows: np.ndarray) -> list[Buffer]:
        """The stored bytes."""

    def new_reader(self, checksums: np.ndarray | None) -> RowReader | None:
        """A fast reader of the bytes that `fetch` gives, checked against any `checksums`; or None if there is none."""
        return None

    def start_of(self, row: int, size: int) -> bytes:
        """The first `size` bytes of an image's file, unchecked; or more, where that is no slower."""
        return self.encoded(np.array([row]))[0]

    def place_of(self, row: int) -> FilePlace | None:
        """Where its file lies verbatim, if any part of it can be read there."""
        return None

    def file(self, row: int) -> FileParts:
        """An image's file. A large one is read only as far as it is needed."""
        rows = np.array([row])
        if self.in_parts(rows)[0] and (place := self.place_of(row)):
            return self._stored_file(rows, place)
        return HeldFile(self.encoded(rows)[0], self.seek_records(rows)[0])

    def in_parts(self, rows: np.ndarray, is_large: bool = False) -> np.ndarray:
        """Which rows are better read through `raster` than whole.

        `is_large` says that the pictures are large, even if their files are small.
        """
        least_on_a_disk = 0 if is_large else LEAST_PARTED_BYTES
        least = _LEAST_REMOTE_PARTED_BYTES if self.is_remote else least_on_a_disk
        found = self.values("size", rows) >= least
        if np.count_nonzero(found):
            found &= self.values("decoder", rows) == Decoder.PILLOW
            found[found] = [self._large_files.has_parts(row, self.place_of) for row in rows[found].tolist()]
        return found

    def _stored_file(self, rows: np.ndarray, place: FilePlace) -> FileParts:
        running = None
        if self._always_checks and (checksums := self.column("crc")) is not None:
            running = self._large_files.running_checksums(int(rows[0]), place, self.seek_records(rows)[0])
            if running[-1] != checksums[rows[0]]:
                raise self._failed_checksum(rows)
        cache = (self.cache, self._cache_names(rows)[0]) if self.cache else None
        return StoredFile(place, running, cache, functools.partial(self._failed_checksum, rows))

    def raster(self, row: int, opener: Opener, max_pixels: int) -> Raster:
        """Opens a row's raster. The large rasters that were opened last are cached."""
        name = row, opener.__name__, max_pixels
        return self._large_files.raster(name, lambda: self.new_raster(row, opener, max_pixels))

    def new_raster(self, row: int, opener: Opener, max_pixels: int) -> Raster:
        return opener(self.file(row), max_pixels)

    def blob_source(self, field: str) -> "Source":
        """The blobs of one of its `fields`, as a source with the same rows."""
        raise KeyError(field)

    def other_column(self, column: str, as_array: bool = False) -> "Source | None":
        """In another tool's files: the same samples, row for row, with this column for their images.

        With `as_array`, each is a .npy file.
        """
        return None

    def described_features(self) -> Mapping[str, str]:
        """By file: Hugging Face's JSON about the columns, which may name classes."""
        return {}

    def too_many_rejected(self, rejected: Sequence[Rejection], count: int) -> ImgpackError:
        """The error with which packing stops, after it has come across these among `count` samples."""
        cause = f"at least {len(rejected)} of {count} files cannot be packed ({name_some(rejected)})"
        remedy = "List them all with --dry-run, then mend them, or leave them out with --on-error skip."
        return ImgpackError(f"{self.path}: {cause}. {remedy}")

    def may_have_changed(self, rows: np.ndarray) -> bool:
        """Whether other bytes may lie where these rows' did. Then even `verify=False` checks them."""
        return False

    def check_unchanged(self, rows: np.ndarray) -> None:  # noqa: B027
        """Raise if their files are known to have changed."""

    def read_ahead(self, rows: np.ndarray) -> None:
        """A hint that these rows will be read soon."""
        rows = _for_kernels(rows)
        for reader in (self.reader(), self.seek_reader()):
            if reader:
                reader.read_ahead(rows)

    def disk_order(self, rows: np.ndarray) -> np.ndarray:
        """The permutation that puts `rows` in the order in which they are stored."""
        return np.argsort(rows, kind="stable")

    @property
    def labels(self) -> Labels:
        return self.remembered("labels", lambda: labels_in(self.index["label"], self.classes))

    def column(self, name: str) -> np.ndarray | None:
        if name not in self._columns:
            self._columns[name] = numbers_of(self.index[name]) if name in self.index.column_names else None
        return self._columns[name]

    def values(self, name: str, rows: np.ndarray) -> np.ndarray:
        """A column's values at `rows`; zeros if the index lacks it."""
        column = self.column(name)
        return np.zeros(len(rows), np.int64) if column is None else column[rows]

    def keys(self, rows: np.ndarray) -> list[str]:
        keys = self.index["key"]
        return [decode_key(keys[row].as_py()) for row in rows.tolist()]

    def extras_texts(self, rows: np.ndarray) -> list[str | None]:
        """As JSON. A source whose index has no such column overrides this."""
        return cells_at(self.index["extras"], rows)

    def where(self, row: int) -> str:
        """The file to name when this row cannot be read."""
        return self.path

    def read(self, rows: np.ndarray) -> list[Buffer]:
        """The stored bytes, checked against the index's checksums."""
        if self.cache is None:
            return self._fetch_checked(rows)
        return self.cache.through(self._cache_names(rows), lambda missing: self._fetch_checked(rows[missing]))

    def encoded(self, rows: np.ndarray) -> list[bytes]:
        """As image files: raw pixels get a PNG's framing."""
        items = self.read(rows)
        for at in np.flatnonzero(self.values("decoder", rows) == Decoder.RAW).tolist():
            width = self.values("width", rows)[at]
            items[at] = stored_png.encode(np.frombuffer(items[at], np.uint8).reshape(-1, width, 3))
        return [bytes(item) for item in items]

    def read_chunk(self, rows: np.ndarray, as_files: bool = False) -> Ragged:
        """For the loader: what `read` gives, or with `as_files` what `encoded` gives, in one buffer."""
        rows = _for_kernels(rows)
        if as_files and (decoders := self.column("decoder")) is not None and Decoder.RAW in decoders[rows]:
            return Ragged.of(self.encoded(rows))
        if self.cache is None:
            reader = self.reader()
            return (reader and reader.read(rows)) or Ragged.of(self.read(rows))
        names = _in_hex(self._identities_of(rows))
        sizes = self.values("size", rows)
        chunk = self.cache.chunk_through(names, sizes, lambda missing: self._uncached_chunk(rows[missing]))
        return chunk or Ragged.of(self.read(rows))

    def seek_chunk(self, rows: np.ndarray) -> Ragged:
        """For the loader: what `seek_records` gives, in one buffer."""
        rows = _for_kernels(rows)
        if self.cache is None or self.seek_reader() is None:
            return self._uncached_records(rows)
        names = self._record_names(rows)
        sizes = self.values("seek_size", rows)
        chunk = self.cache.chunk_through(names, sizes, lambda missing: self._uncached_records(rows[missing]))
        return chunk or Ragged.of(self.seek_records(rows))

    @property
    def _always_checks(self) -> bool:
        """`verify=False` trusts only a local disk."""
        return self.verify or self.cache is not None or self.is_remote

    def reader(self) -> RowReader | None:
        """The fast reader of the stored bytes, which bypasses any cache."""
        if self._always_checks:
            return self.remembered("checking reader", lambda: self.new_reader(self.column("crc")))
        return self.remembered("trusting reader", lambda: self.new_reader(None))

    def seek_reader(self) -> RowReader | None:
        return self.remembered("seek reader", self._new_seek_reader)

    def _new_seek_reader(self) -> RowReader | None:
        if self.seek_files is None or self.column("seek_size") is None:
            return None
        return self.seek_files.row_reader(self.ranges("seek_offset", "seek_size", self.column("seek_crc")))

    def ranges(self, offset: str, size: str, checksums: np.ndarray | None) -> Ranges:
        """The byte ranges of all rows, from the columns with these names."""
        shards = self.column("shard")
        numbers = np.zeros(len(self.index), np.int32) if shards is None else shards
        return Ranges.of(numbers, self.column(offset), self.column(size), checksums)

    def _uncached_chunk(self, rows: np.ndarray) -> Ragged:
        if reader := self.reader():
            reader.read_ahead(rows)  # so that a mounted path fetches them side by side
        return (reader and reader.read(rows)) or Ragged.of(self._fetch_checked(rows))

    def _uncached_records(self, rows: np.ndarray) -> Ragged:
        if (reader := self.seek_reader()) is None:
            return Ragged.blank(len(rows))
        try:
            chunk = reader.read(rows)
        except DamagedError:
            chunk = None
        return chunk or Ragged.of(self._sound_records(rows))

    def _identities_of(self, rows: np.ndarray) -> np.ndarray:
        if self._identities.ndim == 2:
            return self._identities[rows]
        places = hashing.mix(self.values("offset", rows).astype(np.uint64)) ^ self.values("crc", rows)
        return np.stack([self._identities[self.values("shard", rows)], places], axis=1)

    def _cache_names(self, rows: np.ndarray) -> list[str]:
        return [identity.tobytes().hex() for identity in self._identities_of(rows)]

    def _record_names(self, rows: np.ndarray) -> np.ndarray:
        """In the cache: the sample's name, a dash and the record's checksum."""
        checksums = self.values("seek_crc", rows).astype(">u4")[:, None]
        dashes = np.full((len(rows), 1), ord("-"), np.uint8)
        return np.concatenate([_in_hex(self._identities_of(rows)), dashes, _in_hex(checksums)], axis=1)

    def _fetch_checked(self, rows: np.ndarray) -> list[Buffer]:
        items = self.fetch(rows)
        if (expected := self.column("crc")) is None:
            self.check_unchanged(rows)
        elif self.verify or self.cache or self.may_have_changed(rows):
            for row, data, checksum in zip(rows.tolist(), items, expected[rows].tolist(), strict=True):
                if crc32c(data) != checksum:
                    raise self._failed_checksum(np.array([row]))
        return items

    def _failed_checksum(self, rows: np.ndarray) -> DamagedError:
        cause = f"{self.where(rows[0])}: sample {self.keys(rows)[0]!r} fails its checksum"
        try:
            self.check_unchanged(rows)
        except LostFileError:
            return LostFileError(f"{cause}, and the file has changed since it was opened. Open it again.")
        return DamagedError(f"{cause}. {self.remedy}")

    def facts(self, rows: np.ndarray) -> np.ndarray | None:
        """An array of FACTS, or None if only the images' headers can tell."""
        if self.column("decoder") is None:
            return None
        facts = np.empty(len(rows), FACTS)
        for name in Facts._fields:
            facts[name] = self.values(name, rows)
        return facts

    def seek_records(self, rows: np.ndarray) -> list[Buffer]:
        """Each row's seek record. It is empty if there is none or it is damaged, since decoding can do without."""
        if self.cache is None or self.seek_files is None:
            return self._sound_records(rows)
        names = [name.tobytes().decode() for name in self._record_names(rows)]
        return self.cache.through(names, lambda missing: self._sound_records(rows[missing]))

    def _sound_records(self, rows: np.ndarray) -> list[Buffer]:
        sound: list[Buffer] = [b""] * len(rows)
        shards, offsets, sizes = self._seek_places(rows)
        wanted = np.flatnonzero(sizes)
        if self.seek_files is None or len(wanted) == 0:
            return sound
        try:
            records = self.seek_files.read(shards[wanted], offsets[wanted], sizes[wanted])
        except DamagedError:
            records = [b""] * len(wanted)
        checksums = self.values("seek_crc", rows[wanted]).tolist()
        for at, record, checksum in zip(wanted.tolist(), records, checksums, strict=True):
            if crc32c(record) == checksum:
                sound[at] = record
            else:
                path = self.seek_files.paths[shards[at]]
                warn(f"{path}: the seek index is damaged, which slows loading. Run `imgpack index` on its data.")
        return sound

    def _seek_places(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.values("shard", rows), self.values("seek_offset", rows), self.values("seek_size", rows)


class RangeSource(Source):
    """Samples that lie verbatim in files, at the index's `shard` and `offset`."""

    def __init__(self, path: str, format: str, index: pa.Table, classes: list[str], files: Files) -> None:
        super().__init__(path, format, index, classes)
        self.files = files
        self.is_remote = files.is_remote

    def fetch(self, rows: np.ndarray) -> list[Buffer]:
        return self.files.read(self.values("shard", rows), self.values("offset", rows), self.values("size", rows))

    def place_of(self, row: int) -> FilePlace | None:
        shard, offset, size = (int(self.values(name, np.array([row]))[0]) for name in ("shard", "offset", "size"))
        return FilePlace(self.files, shard, offset, size)

    def new_reader(self, checksums: np.ndarray | None) -> RowReader | None:
        return self.files.row_reader(self.ranges("offset", "size", checksums), checks_versions=checksums is None)

    def blob_source(self, field: str) -> Source:
        prefix = field_column(field, "")
        index = self.index
        columns = {name.removeprefix(prefix): index[name] for name in index.column_names if name.startswith(prefix)}
        blobs = RangeSource(self.path, self.format, bare_index(index["key"], columns), [], self.files)
        blobs.seek_files = self.seek_files
        blobs.verify = self.verify
        if self.cache:
            blobs.use_cache(self.cache, self._identities ^ np.uint64(hashing.derive(*field.encode())))
        return blobs

    def may_have_changed(self, rows: np.ndarray) -> bool:
        return self.files.is_remote or bool(self.files.changed(self.values("shard", rows)))

    def check_unchanged(self, rows: np.ndarray) -> None:
        self.files.check_unchanged(self.values("shard", rows))

    def disk_order(self, rows: np.ndarray) -> np.ndarray:
        places = self.values("offset", rows)
        span = int(places.max(initial=0)) + 1
        for piece in in_pieces(len(rows)):  # one key to sort by takes half the memory of two
            places[piece] += self.values("shard", rows[piece]).astype(np.int64) * span
        return np.argsort(places, kind="stable")

    def where(self, row: int) -> str:
        return self.files.paths[self.values("shard", np.array([row]))[0]]


class MemorySource(Source):
    """Blobs that were made as a source was opened."""

    def __init__(self, path: str, keys: pa.ChunkedArray, blobs: list[bytes]) -> None:
        columns = {"size": np.array(list(map(len, blobs)), np.int64), "data": pa.array(blobs, pa.large_binary())}
        super().__init__(path, "memory", bare_index(keys, columns), [])

    def fetch(self, rows: np.ndarray) -> list[Buffer]:
        return [self.index["data"][row].as_py() for row in rows.tolist()]

    def read_chunk(self, rows: np.ndarray, as_files: bool = False) -> Ragged:
        return self.remembered("blobs", self._all_blobs).take(rows)

    def _all_blobs(self) -> Ragged:
        data, edges = binary_parts(self.index["data"])
        return Ragged(fixed(data, np.uint8), edges[:-1], edges[1:])


def _for_kernels(rows: np.ndarray) -> np.ndarray:
    return np.array(rows, np.int64)


def _in_hex(numbers: np.ndarray) -> np.ndarray:
    """A row of characters for each row of numbers."""
    width = 2 * numbers.itemsize * numbers.shape[1]
    return np.frombuffer(numbers.tobytes().hex().encode(), np.uint8).reshape(-1, width)


def bare_index(keys: pa.ChunkedArray, columns: dict[str, Any]) -> pa.Table:
    """With no labels and no extras."""
    blanks = {"label": pa.nulls(len(keys)), "extras": pa.nulls(len(keys), pa.large_string())}
    return pa.table({"key": keys, **blanks, **columns})
