"""The formats whose data files are read: how each is recognised, and where its scanner is."""

import importlib
import posixpath
import re
from collections.abc import Callable, Collection, Iterable
from types import ModuleType
from typing import NamedTuple

from imgpack.layouts import beton, folder_indexes, lmdb, tar, tfrecord
from imgpack.layouts.folder_indexes import Beside

HEAD = 4096  # bytes that tell every format: HDF5's signature may be as far in as 2048
RECORDIO_MAGIC = b"\x0a\x23\xd7\xce"
_HDF5 = b"\x89HDF\r\n\x1a\n"
_COMPRESSED = r"(\.(gz|bz2|xz|zlib|zz))?$"
_OF_A_SERIES = r"-[0-9]+-of-[0-9]+"  # TensorFlow's shards have no extension


class FormatReader(NamedTuple):
    name: str  # also that of the module beside this one, which has its `scan`
    title: str  # for messages
    has_signature: Callable[[bytes], bool] | None  # given a file's first HEAD bytes; with None, only its name tells
    file_name: str  # a pattern for the end of its files' names
    shard_name: str | None  # likewise, for the names that an archive or a table beside some images would not have
    may_be_table: bool = False  # its files may hold only labels; its module then has `is_table_only`
    is_sequential: bool = False  # its scanner goes from front to back, so it can be streamed without an index
    counts: Callable[[Beside], dict[str, int] | None] | None = None  # each file's samples, from the folder's own index
    files: Callable[[Beside], Collection[str] | None] | None = None  # the data files that this index lists, in order
    index_name: str | None = None  # of that index
    sidecar: str | None = None  # a file that its scanner reads; {stem} is the data file's name without its extension

    @property
    def module(self) -> ModuleType:
        """Imported when it is needed, since some formats' libraries are slow to load."""
        return importlib.import_module(f"imgpack.readers.formats.{self.name}")


def _is_hdf5(head: bytes) -> bool:
    return any(head.startswith(_HDF5, at) for at in (0, 512, 1024, 2048))


def _is_parquet(head: bytes) -> bool:
    return head.startswith(b"PAR1")


def _is_recordio(head: bytes) -> bool:
    return head.startswith(RECORDIO_MAGIC)


def _is_arrow_stream(head: bytes) -> bool:
    """A marker, and the length of the schema, which is padded to 8 bytes."""
    return len(head) > 8 and head.startswith(b"\xff" * 4) and head[4] % 8 == 0 and head[7] == 0


# Signatures are tried in this order, so the weakest comes last.
_READERS = (
    FormatReader(
        "tfrecord",
        "TFRecord",
        tfrecord.is_header,
        r"\.tfrec(ords?)?",
        r"\.tfrec(ords?)?|-of-[0-9]+",
        is_sequential=True,
    ),
    FormatReader("webdataset", "tar", tar.is_header, r"\.(tar|tgz)", r"[0-9]{3}\.tar", is_sequential=True),
    FormatReader("hdf5", "HDF5", _is_hdf5, r"\.(h5|hdf5)", None),
    FormatReader(
        "parquet", "Parquet", _is_parquet, r"\.parquet", r"-of-[0-9]+\.parquet", may_be_table=True, is_sequential=True
    ),
    FormatReader("lmdb", "LMDB", lmdb.is_lmdb, r"\.mdb", r"\.mdb"),
    FormatReader("recordio", "RecordIO", _is_recordio, r"\.rec", r"\.rec", is_sequential=True, sidecar="{stem}.idx"),
    FormatReader(
        "arrow",
        "Arrow",
        _is_arrow_stream,
        file_name=r"-of-[0-9]+\.arrow",
        shard_name=r"-of-[0-9]+\.arrow",
        may_be_table=True,
        is_sequential=True,
        files=folder_indexes.arrow_files,
        index_name=folder_indexes.STATE,
    ),
    FormatReader(
        "mds",
        "MDS",
        has_signature=None,
        file_name=folder_indexes.MDS_NAME,
        shard_name=folder_indexes.MDS_NAME,
        is_sequential=True,
        counts=folder_indexes.mds_counts,
        files=folder_indexes.mds_counts,
        index_name=folder_indexes.INDEX,
    ),
    FormatReader(
        "litdata",
        "LitData",
        has_signature=None,
        file_name=folder_indexes.LITDATA_NAME,
        shard_name=folder_indexes.LITDATA_NAME,
        is_sequential=True,
        counts=folder_indexes.litdata_counts,
        files=folder_indexes.litdata_counts,
        index_name=folder_indexes.INDEX,
        sidecar=folder_indexes.INDEX,
    ),
    FormatReader("beton", "beton", beton.is_header, r"\.beton", r"\.beton"),
)
READERS = {reader.name: reader for reader in _READERS}


def _ending_in(patterns: Iterable[str | None]) -> re.Pattern[str]:
    return re.compile(f"({'|'.join(filter(None, patterns))}){_COMPRESSED}", re.IGNORECASE)


DATA_NAME = _ending_in([*(reader.file_name for reader in _READERS), _OF_A_SERIES])
SHARD_NAME = _ending_in(reader.shard_name for reader in _READERS)
TAR_SUFFIX = _ending_in([READERS["webdataset"].file_name])


def format_by_name(name: str) -> str | None:
    return next((reader.name for reader in _READERS if _ending_in([reader.file_name]).search(name)), None)


def format_of(head: bytes) -> str | None:
    return next((reader.name for reader in _READERS if reader.has_signature and reader.has_signature(head)), None)


def unsigned_format(path: str) -> str | None:
    """Recognizes the formats with no signature by file name.

    Their first bytes may look like another format, or like compression.
    """
    unsigned = (reader for reader in _READERS if reader.has_signature is None)
    return next((reader.name for reader in unsigned if re.search(f"{reader.file_name}$", path)), None)


def sidecars_of(paths: Iterable[str]) -> set[str]:
    """The paths of the files that these files' scanners may ask for."""
    return {
        posixpath.join(folder, reader.sidecar.format(stem=posixpath.splitext(name)[0]))
        for folder, name in map(posixpath.split, paths)
        for reader in _READERS
        if reader.sidecar and re.search(f"{reader.file_name}$", name)
    }
