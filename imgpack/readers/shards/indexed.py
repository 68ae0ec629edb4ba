"""Other tools' remote shards, read by range through the index that `imgpack index` saved."""

import contextlib
import dataclasses
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa

from imgpack import hashing
from imgpack.dataset.index import each_key
from imgpack.errors import ImgpackError, counted, warn
from imgpack.options import OpenOptions
from imgpack.parallel import ordered_map
from imgpack.readers.formats.records import Classes
from imgpack.readers.formats.scan import Scanned, distinct_keys, longer_list, note_class_name, settled_labels
from imgpack.readers.formats.source import ForeignSource
from imgpack.readers.shards.listing import Shards
from imgpack.readers.shards.saved import AGAIN, ShardIndex, ShardSummary
from imgpack.readers.shards.tables import ShardTable, chosen_table
from imgpack.storage import Files
from imgpack.storage.remote.place import RemoteFiles

_AT_ONCE = 32  # shards whose summaries or tables are being fetched


def summaries_of(shards: Shards, index: ShardIndex) -> list[ShardSummary] | None:
    """None if the shards are not indexed."""
    urls = list(map(shards.folder.where, shards.names))
    if not any(map(index.summary, {urls[0], urls[-1]})):
        return None
    summaries = list(ordered_map(index.summary, urls, _AT_ONCE))
    if lacking := [url for url, summary in zip(urls, summaries, strict=True) if summary is None]:
        cause = f"the index in {index.place.root} lacks {counted(len(lacking), 'shard')}, such as {lacking[0]}"
        raise ImgpackError(f"{shards.path}: {cause}. {AGAIN}; it keeps what is done.")
    return list(filter(None, summaries))


def open_indexed(shards: Shards, options: OpenOptions) -> "IndexedShards | None":
    """Opens the shards through their index. Returns None if there is none, or if they cannot be read by range."""
    if not shards.names or (summaries := summaries_of(shards, ShardIndex(options))) is None:
        return None
    for summary, info in zip(summaries, shards.folder.map(shards.folder.find, shards.names), strict=True):
        summary.check_fits(info)
    filled = [(name, summary) for name, summary in zip(shards.names, summaries, strict=True) if summary.count]
    if not all(summary.is_by_range for summary in summaries):
        cause = "its images are compressed or encoded within the files, so they cannot be read by range"
        warn(f"{shards.path}: {cause}, and the files are copied. Give stream=True, or pack them.")
        return None
    if not filled:
        raise ImgpackError(f"{shards.path}: it holds no samples. Check the path, and that the files are whole.")
    filled_shards = shards._replace(names=[name for name, _ in filled])
    return IndexedShards(filled_shards, [summary for _, summary in filled], options)


class IndexedShards(ForeignSource):
    remedy = f"Restore the shard. {AGAIN} if it was meant to change."

    def __init__(self, shards: Shards, summaries: list[ShardSummary], options: OpenOptions, warns: bool = True) -> None:
        self._shards = shards
        self._summaries = summaries
        super().__init__(shards.path, summaries[0].format, [summary.url for summary in summaries], options, warns)
        self.file_identities = identities_of(summaries)

    def described_features(self) -> Mapping[str, str]:
        return {summary.url: summary.features for summary in self._summaries}

    def _with_options(self, options: OpenOptions) -> ForeignSource:
        options = dataclasses.replace(options, storage_options=self.options.storage_options)
        return IndexedShards(self._shards, self._summaries, options, warns=False)

    def _found(self, path: str, format: str) -> tuple[Scanned, Files, Files | None]:
        index = ShardIndex(self.options)

        def table_of(summary: ShardSummary) -> ShardTable:
            return chosen_table(summary, index.table(summary), self.options)

        tables = ordered_map(table_of, self._summaries, _AT_ONCE)
        files = RemoteFiles(self._shards.folder, self._shards.names)
        return self._end_to_end(path, list(tables)), files, index.seek_files(self.paths)

    def _with_sidecars(self) -> contextlib.AbstractContextManager[Path]:
        return self._shards.with_sidecars(self._shards.names[0], self.options)

    def _end_to_end(self, path: str, tables: list[ShardTable]) -> Scanned:
        index = pa.concat_tables(table.index for table in tables).combine_chunks()
        shards = np.repeat(np.arange(len(tables), dtype=np.int32), [len(table.index) for table in tables])
        values = [label for table in tables for label in table.labels]
        listed: Classes | None = None
        names: dict[int, str] = {}
        for url, table in zip(self.paths, tables, strict=True):
            listed = longer_list(url, listed, table.classes)
            if any(table.class_names):
                for label, name in zip(table.labels, table.class_names, strict=True):
                    note_class_name(url, names, label, name)
        label_column = next((table.label_column for table in tables if table.label_column), "")
        keys = index["key"].combine_chunks()
        labels, listed, unlabelled = settled_labels(
            path, each_key(keys), values, self.options.label_type, label_column, listed, names
        )
        index = index.set_column(index.column_names.index("key"), "key", distinct_keys(keys))
        index = index.append_column("shard", pa.array(shards)).append_column("label", labels.to_arrow())
        left_out = sorted(set().union(*(table.left_out for table in tables)))
        return Scanned(
            index,
            listed.names,
            listed.origin,
            is_own=False,
            unlabelled=unlabelled,
            image_field=tables[0].image_column,
            label_field=label_column,
            left_out=left_out,
            bands=self._summaries[0].bands,
        )


def identities_of(summaries: list[ShardSummary]) -> np.ndarray:
    """A number for each shard that changes if its samples do."""
    return np.array([hashing.derive(summary.size, summary.table_crc or 0) for summary in summaries], np.uint64)
