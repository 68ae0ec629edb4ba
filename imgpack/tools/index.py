"""`imgpack index`: saves an index for data that is not a pack, and mends a pack's own."""

import dataclasses
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from imgpack.dataset import Rejection, View
from imgpack.dataset.converted import unconverted
from imgpack.dataset.manifest import SPLIT_NAMES
from imgpack.errors import ImgpackError, OptionError, explained
from imgpack.options import OpenOptions
from imgpack.progress import progress_bar
from imgpack.readers.api import open_splits
from imgpack.readers.folders.listing import TreeSource
from imgpack.readers.folders.saved_listing import folder_times, listing_notes
from imgpack.readers.formats.datafile import DataFile, Spool
from imgpack.readers.formats.records import Record
from imgpack.readers.formats.registry import READERS
from imgpack.readers.formats.scan import records
from imgpack.readers.formats.source import ForeignSource
from imgpack.readers.saved import SEEK, UNPACKED
from imgpack.readers.shards.saved import ShardIndex
from imgpack.storage import is_inside, is_url
from imgpack.tools.rebuild import Rebuilt, is_pack, rebuild
from imgpack.tools.survey import survey


class Indexed(NamedTuple):
    path: str
    count: int  # type: ignore[assignment]
    folder: Path
    size: int
    undecodable: list[Rejection]


def index(path: str, options: OpenOptions, progress: bool | None = None) -> list[Indexed | Rebuilt]:
    """Indexes local data. There is one result for the source, or one for each of its splits."""
    if options.index_dir and is_url(os.fspath(options.index_dir)):
        raise OptionError(f"{options.index_dir}: only shards at a URL can have their index at one. Name a folder.")
    place = Path(os.path.abspath(os.path.expanduser(path)))
    splits = [place / name for name in SPLIT_NAMES]
    if packs := [place] if is_pack(place) else list(filter(is_pack, splits)):
        return [rebuild(pack, options, progress) for pack in packs]
    if options.index_dir and is_inside(options.index_dir, place):
        raise ImgpackError(f"{options.index_dir}: this is inside the data, which is never written to. Choose another.")
    afresh = dataclasses.replace(options, index_dir=os.devnull, cache_dir=None)  # no index is found in there
    times = folder_times(str(place)) if place.is_dir() else {}
    views = list(open_splits(path, afresh).values())
    blobs = dict.fromkeys(unconverted(each).source for view in views for each in view.fields.blobs.values())
    saved: list[Indexed | Rebuilt] = [_save(view, times, options, progress) for view in views]
    return saved + [_save(View(source), {}, options, progress) for source in blobs if getattr(source, "slot", None)]


def _save(view: View, times: dict[str, int], options: OpenOptions, progress: bool | None) -> Indexed:
    source = view.source
    assert isinstance(source, ForeignSource | TreeSource) and source.slot
    slot = source.slot.within(options.index_dir)
    count = len(source.index)
    before = source.scanned_stamp if isinstance(source, ForeignSource) else source.stamp()
    rows = source.disk_order(np.arange(count))
    with explained(slot.folder.parent, "Name another place with --index-dir."), slot.staging() as stage:
        with progress_bar("Indexing", count, progress) as advance:
            found = survey(
                View(source, max_pixels=options.max_pixels, new_bands=view.bands), rows, stage / SEEK, advance
            )
        if source.stamp() != before:
            raise ImgpackError(f"{source.path}: it changed while it was indexed. Run the command again.")
        columns = {name: values[np.argsort(rows)] for name, values in found.columns.items()}
        places = dict(zip(source.index.column_names, source.index.columns, strict=True))
        if isinstance(source, ForeignSource):
            columns = places | {"label": source.stored_labels} | columns
            notes = source.notes
            if source.spool.size:
                source.spool.copy_to(stage / UNPACKED)
        elif notes := listing_notes(view, times, options):
            columns = places | columns
        slot.publish(stage, pa.table(columns), before, notes)
        if isinstance(source, ForeignSource):
            _save_counts(source, options)
    size = sum(file.stat().st_size for file in slot.folder.iterdir())
    return Indexed(source.path, count, slot.folder, size, sorted(found.undecodable + found.damaged))


def _save_counts(source: ForeignSource, options: OpenOptions) -> None:
    """Saves each file's number of samples, which streaming needs."""
    if not READERS[source.format].is_sequential or source.format == "parquet":
        return
    counts = np.bincount(source.values("shard", np.arange(len(source.index))), minlength=len(source.paths)).tolist()
    if source.spool.size:  # which does not say which file a sample came from
        files = (DataFile.local(path).unpacked(Spool()) for path in source.paths)
        counts = [
            sum(isinstance(found, Record) for found in records(file, source.format, source.options)) for file in files
        ]
    ShardIndex(options).save_counts([f"file://{path}" for path in source.paths], counts, are_by_range=False)
