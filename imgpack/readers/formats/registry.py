"""The formats whose data files are read: how each is recognised, and where its scanner is."""

import importlib
import re
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import NamedTuple

from imgpack.layouts import beton, lmdb, tar, tfrecord

Beside = Callable[[str], bytes | None]  # a file of one folder, by its name; None if it is not there

HEAD = 4096  # bytes that tell every format: HDF5's signature may be as far in as 2048
_HDF5 = b"\x89HDF\r\n\x1a\n"
_COMPRESSED = r"(\.(gz|bz2|xz|zlib|zz))?$"
_OF_A_SERIES = r"-[0-9]+-of-[0-9]+"  # TensorFlow's shards have no extension


class FormatReader(NamedTuple):
    name: str  # also that of the module beside this one, which has its `scan`
    title: str  # for messages
    has_signature: Callable[[bytes], bool]  # given a file's first HEAD bytes
    file_name: str  # a pattern for the end of its files' names
    shard_name: str | None  # likewise, for the names that an archive or a table beside some images would not have
    may_be_table: bool = False  # its files may hold only labels; its module then has `is_table_only`
    counts: Callable[[Beside], dict[str, int] | None] | None = None  # each file's samples, from the folder's own index

    @property
    def module(self) -> ModuleType:
        """Imported when it is needed, since some formats' libraries are slow to load."""
        return importlib.import_module(f"imgpack.readers.formats.{self.name}")


def _is_hdf5(head: bytes) -> bool:
    return any(head.startswith(_HDF5, at) for at in (0, 512, 1024, 2048))


def _is_parquet(head: bytes) -> bool:
    return head.startswith(b"PAR1")


# Signatures are tried in this order, so the weakest comes last.
_READERS = (
    FormatReader("tfrecord", "TFRecord", tfrecord.is_header, r"\.tfrec(ords?)?", r"\.tfrec(ords?)?|-of-[0-9]+"),
    FormatReader("webdataset", "tar", tar.is_header, r"\.(tar|tgz)", r"[0-9]{3}\.tar"),
    FormatReader("hdf5", "HDF5", _is_hdf5, r"\.(h5|hdf5)", None),
    FormatReader("parquet", "Parquet", _is_parquet, r"\.parquet", r"-of-[0-9]+\.parquet", may_be_table=True),
    FormatReader("lmdb", "LMDB", lmdb.is_lmdb, r"\.mdb", r"\.mdb"),
    FormatReader("beton", "beton", beton.is_header, r"\.beton", r"\.beton"),
)
READERS = {reader.name: reader for reader in _READERS}


def _ending_in(patterns: Iterable[str | None]) -> re.Pattern[str]:
    return re.compile(f"({'|'.join(filter(None, patterns))}){_COMPRESSED}", re.IGNORECASE)


DATA_NAME = _ending_in([*(reader.file_name for reader in _READERS), _OF_A_SERIES])
SHARD_NAME = _ending_in(reader.shard_name for reader in _READERS)
TAR_SUFFIX = _ending_in([READERS["webdataset"].file_name])


def format_of(head: bytes) -> str | None:
    return next((reader.name for reader in _READERS if reader.has_signature(head)), None)
