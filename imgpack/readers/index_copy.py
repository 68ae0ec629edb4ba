"""A pack's large index, as one checked copy that every process on the machine maps.

The pack's own files are never mapped, since a copy over them would change samples under a reader, or kill it. On a
disk, the extras are not copied: most loaders never ask for them, and they are often most of the index.
"""

import contextlib
import hashlib
import json
import struct
import tempfile
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from imgpack.dataset.index import concatenated, numbers_of, with_flag_labels
from imgpack.dataset.manifest import Manifest
from imgpack.dataset.spill import in_pieces, spilled_table
from imgpack.errors import DamagedError, explained
from imgpack.layouts.arrow_pieces import PiecewiseFile, StoredColumn
from imgpack.storage import LocalPlace, Place
from imgpack.storage.checked import BLOCK, CheckedFile, running_checksums
from imgpack.storage.shared_table import TableCache

COPIED_FROM = 256 << 20  # bytes; a smaller index is simply read
_LAYOUT = 1  # of a copy. It is part of the copy's name, so releases can share a cache
_EXTRAS_START = "extras_start"
_EXTRAS_SIZE = "extras_size"
_FILE_SPAN = 1 << 48  # an extras' start is its file's number times this, plus its offset


def is_large(manifest: Manifest) -> bool:
    return sum(manifest.files[name]["size"] for name in manifest.indexes) >= COPIED_FROM


def copy_name(place: Place, manifest: Manifest) -> str:
    """The name depends on the content, so copies of a pack share one copy of the index."""
    content = [_LAYOUT, isinstance(place, LocalPlace), manifest.indexes, manifest.files]
    return "index-" + hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]


def copied_index(place: Place, manifest: Manifest, table_cache: TableCache) -> tuple[pa.Table, "StoredExtras | None"]:
    """Returns the index, with each column in one chunk.

    Extras that stay in the pack's files are returned separately.
    """
    table = table_cache.table(copy_name(place, manifest), lambda: _make_copy(place, manifest), place.root)
    if "extras" in table.column_names:
        return table.replace_schema_metadata(), None
    checksums = table.schema.metadata
    files = []
    for name in manifest.indexes:
        running = np.frombuffer(checksums[name.encode()], np.uint32)
        files.append(CheckedFile(place.path(name), manifest.files[name]["size"], running))
    extras = StoredExtras(files, numbers_of(table[_EXTRAS_START]), numbers_of(table[_EXTRAS_SIZE]))
    return table.replace_schema_metadata().drop_columns([_EXTRAS_START, _EXTRAS_SIZE]), extras


class StoredExtras:
    """Reads the extras of the requested samples from the pack's index files, and verifies their checksums."""

    def __init__(self, files: list[CheckedFile], starts: np.ndarray, sizes: np.ndarray) -> None:
        self._files = files
        self._starts = starts
        self._sizes = sizes

    def texts(self, rows: np.ndarray) -> list[str | None]:
        texts: list[str | None] = [None] * len(rows)
        places = np.flatnonzero(self._sizes[rows])
        places = places[np.argsort(rows[places])]
        starts = self._starts[rows[places]]
        stops = starts + self._sizes[rows[places]]
        gaps = np.flatnonzero(starts[1:] - stops[:-1] > BLOCK) + 1
        for run in np.split(np.arange(len(places)), gaps) if len(places) else ():  # neighbours are read together
            first = int(starts[run[0]])
            file, offset = divmod(first, _FILE_SPAN)
            data = memoryview(self._files[file].read(offset, offset + int(stops[run[-1]]) - first))
            spans = zip(
                places[run].tolist(), (starts[run] - first).tolist(), (stops[run] - first).tolist(), strict=True
            )
            for place, start, stop in spans:
                texts[place] = str(data[start:stop], "utf-8")
        return texts


def damaged_index(place: Place, name: str) -> DamagedError:
    if isinstance(place, LocalPlace):
        cause = "the index is missing, damaged or another pack's"
        return DamagedError(f"{place.path(name)}: {cause}. Rebuild it: `imgpack index`.")
    return DamagedError(f"{place.path(name)}: the index is damaged or another pack's. Upload it again.")


def _make_copy(place: Place, manifest: Manifest) -> pa.Table:
    keeps_extras = not isinstance(place, LocalPlace)  # or each sample would take a second request
    with contextlib.ExitStack() as downloads:
        checksums = {}
        files = []
        for name in manifest.indexes:
            path = _download(place, name, downloads) if keeps_extras else place.path(name)
            running = _checksums_of(path)
            if running is None or running[-1] != manifest.files[name]["crc32c"]:
                raise damaged_index(place, name)
            checksums[name] = running.tobytes()
            files.append(CheckedFile(path, manifest.files[name]["size"], running))
        try:
            table = _merged([PiecewiseFile(file.read, file.size) for file in files], keeps_extras)
        except (ValueError, TypeError, LookupError, struct.error, pa.ArrowException) as error:
            raise damaged_index(place, manifest.indexes[0]) from error
    return table.replace_schema_metadata(checksums)


def _download(place: Place, name: str, downloads: contextlib.ExitStack) -> str:
    with explained(tempfile.gettempdir(), f"Set TMPDIR to a folder with room for {place.path(name)}."):
        file = downloads.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        file.writelines(place.pieces(name))
        file.flush()
    return f"/dev/fd/{file.fileno()}"


def _checksums_of(path: str) -> np.ndarray | None:
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        file.seek(0)
        return running_checksums(iter(lambda: file.read(64 * BLOCK), b""))
    return None


def _merged(files: list[PiecewiseFile], keeps_extras: bool) -> pa.Table:
    blank = concatenated(with_flag_labels(file.schema).empty_table() for file in files)
    if not keeps_extras:
        blank = blank.drop_columns("extras")
        blank = blank.append_column(_EXTRAS_START, pa.array([], pa.int64()))
        blank = blank.append_column(_EXTRAS_SIZE, pa.array([], pa.int32()))
    # The reading kernels take every size as int64, and each rank would otherwise convert these for itself.
    fields = [field.with_type(pa.int64()) if field.name.endswith("seek_size") else field for field in blank.schema]
    pieces = (piece for number, file in enumerate(files) for piece in _pieces(file, number, keeps_extras))
    return spilled_table((concatenated([blank, piece]) for piece in pieces), pa.schema(fields))


def _pieces(file: PiecewiseFile, number: int, keeps_extras: bool) -> Iterator[pa.Table]:
    for batch in file.batches():
        extras = None if keeps_extras else batch.pop("extras")
        for rows in in_pieces(batch["key"].length):
            columns = {name: column.rows(rows.start, rows.stop) for name, column in batch.items()}
            piece = pa.table(columns | (_places_of(extras, number, rows) if extras else {}))
            yield piece.cast(with_flag_labels(piece.schema))


def _places_of(extras: StoredColumn, file: int, rows: slice) -> dict[str, np.ndarray]:
    """A sample without extras has a size of 0."""
    edges = extras.edges(rows.start, rows.stop)
    starts = file * _FILE_SPAN + extras.starts[-1] + edges[:-1]
    return {_EXTRAS_START: starts, _EXTRAS_SIZE: np.diff(edges).astype(np.int32)}
