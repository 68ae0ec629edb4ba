"""What `imgpack index` saves for remote shards: a table, seek records and a summary for each, and all their counts.

Each shard's files are named by its URL, so one index serves any choice of shards, and several machines can fill it.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterable
from typing import TypeVar

import msgspec
import pyarrow as pa
from crc32c import crc32c

from imgpack.errors import ImgpackError, LostFileError, explained
from imgpack.options import OpenOptions
from imgpack.readers.formats.records import Classes
from imgpack.storage import Files, user_cache
from imgpack.storage.remote.failures import DeniedError
from imgpack.storage.remote.place import open_place
from imgpack.storage.remote.store import Info

VERSION = 3  # versions 1 and 2 are the saved indexes of local data
AGAIN = "Run `imgpack index` on the shards again"
T = TypeVar("T")


class ShardSummary(msgspec.Struct, frozen=True, kw_only=True):
    """The record of one indexed shard. It is written last, so a shard that has a summary is completely indexed."""

    version: int = VERSION
    url: str
    size: int
    etag: str  # or whatever else the store has that changes with the content; empty if there is nothing
    format: str
    count: int
    table_crc: int | None = None  # None if there is no table, because the images cannot be read by range
    pictures: list[str] = []  # the shard's columns that are indexed; by default, the first holds the images
    is_image_clear: bool = True  # False if the first of `pictures` is only one of several candidates
    # The shard's column from which the table's `label` came; None if it is not clear which holds the labels.
    label_column: str | None = msgspec.field(default=None, name="label_field")
    value_names: list[str] = []  # the columns that could be labels
    left_out: list[str] = []
    classes: Classes | None = None
    features: str = ""  # Hugging Face's description of the columns
    undecodable: list[tuple[str, str]] = []
    bands: dict[str, str | int | float] = {}  # of a pack's shard, as `Bands.noted` gives them

    @property
    def is_by_range(self) -> bool:
        return self.table_crc is not None or self.count == 0

    def fits(self, info: Info) -> bool:
        return (self.size, self.etag) == (info.size, info.etag)

    def check_fits(self, info: Info | None) -> None:
        if info is None:
            raise LostFileError(f"{self.url}: no such file. Restore it, or check the URL.")
        if not self.fits(info):
            raise ImgpackError(f"{self.url}: it has changed since it was indexed. {AGAIN}.")


class _Counts(msgspec.Struct, frozen=True, kw_only=True):
    version: int = VERSION
    counts: list[int]
    are_by_range: bool


class ShardIndex:
    def __init__(self, options: OpenOptions) -> None:
        root = options.index_dir or os.path.join(user_cache(), "indexes")
        self.place = open_place(root, options.storage_options).under("shards")

    def summary(self, url: str) -> ShardSummary | None:
        return self._read(f"{_stem(url)}.json", ShardSummary)

    def table(self, summary: ShardSummary) -> pa.Table:
        name = f"{_stem(summary.url)}.arrow"
        data = self.place.read(name)
        if data is None or crc32c(data) != summary.table_crc:
            cause = f"the index of {summary.url} is missing or damaged"
            raise DamagedIndexError(f"{self.place.path(name)}: {cause}. {AGAIN}.")
        return pa.ipc.open_file(pa.py_buffer(data)).read_all()

    def is_whole(self, summary: ShardSummary) -> bool:
        stem = _stem(summary.url)
        if summary.table_crc is None:
            return True
        table = self.place.read(f"{stem}.arrow") or b""
        return crc32c(table) == summary.table_crc and self.place.size(f"{stem}.seek") is not None

    def seek_files(self, urls: Iterable[str]) -> Files:
        return self.place.files([f"{_stem(url)}.seek" for url in urls])

    def save(self, summary: ShardSummary, table: pa.Table | None, seek_records: bytes) -> ShardSummary:
        stem = _stem(summary.url)
        if table is not None:
            sink = pa.BufferOutputStream()
            with pa.ipc.new_file(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
                writer.write_table(table)
            data = sink.getvalue().to_pybytes()
            summary = msgspec.structs.replace(summary, table_crc=crc32c(data))
            self._write(f"{stem}.arrow", data)
            self._write(f"{stem}.seek", seek_records)
        self._write_checked(f"{stem}.json", summary)
        return summary

    def counts(self, urls: list[str]) -> tuple[list[int], bool] | None:
        """Returns the shards' counts, and whether all have tables.

        It is None unless exactly these shards were indexed together.
        """
        found = self._read(_counts_name(urls), _Counts)
        return (found.counts, found.are_by_range) if found else None

    def save_counts(self, urls: list[str], counts: list[int], are_by_range: bool) -> None:
        self._write_checked(_counts_name(urls), _Counts(counts=counts, are_by_range=are_by_range))

    def _write_checked(self, name: str, content: msgspec.Struct) -> None:
        text = json.dumps(msgspec.to_builtins(content)).encode()  # which can spell a name that is not UTF-8
        self._write(name, b'{"crc32c": %10d, "content": %s}\n' % (crc32c(text), text))

    def _write(self, name: str, data: bytes) -> None:
        with explained(self.place.root, "Name another place with --index-dir."):
            self.place.write(name, data)

    def _read(self, name: str, kind: type[T]) -> T | None:
        try:
            data = self.place.read(name)
        except DeniedError:  # without the right to list, a missing file is "denied"
            return None
        if data is None:
            return None
        path = self.place.path(name)
        try:
            document = json.loads(data)
            if document["content"]["version"] > VERSION:
                raise ImgpackError(f"{path}: this index is of a newer version of imgpack. Upgrade imgpack.")
            if document["crc32c"] != crc32c(json.dumps(document["content"]).encode()):
                raise ValueError("it fails its checksum")
            return msgspec.convert(document["content"], kind)
        except (ValueError, LookupError, TypeError, msgspec.MsgspecError) as error:
            raise DamagedIndexError(f"{path}: the index is damaged. {AGAIN}.") from error


class DamagedIndexError(ImgpackError):
    """The index is damaged. The samples may be sound, so this error must never cause them to be skipped."""


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogateescape")).hexdigest()[:16]


def _stem(url: str) -> str:
    return f"{re.sub(r'[^A-Za-z0-9_-]+', '_', url.rpartition('/')[2])[:40]}-{_digest(url)}"


def _counts_name(urls: list[str]) -> str:
    return f"counts-{_digest(' '.join(urls))}.json"
