"""`imgpack index`: saves an index for data that is not a pack, and mends a pack's own."""

import dataclasses
import os
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from imgpack.dataset import Dataset
from imgpack.dataset.manifest import SPLIT_NAMES
from imgpack.dataset.source import Rejection
from imgpack.errors import ImgpackError
from imgpack.options import OpenOptions
from imgpack.packers.summary import progress_bar
from imgpack.readers.api import open_splits
from imgpack.readers.folders.listing import TreeSource
from imgpack.readers.folders.saved_listing import folder_times, snapshot_notes
from imgpack.readers.formats.source import ForeignSource
from imgpack.readers.remote import is_url
from imgpack.readers.saved import SEEK, UNPACKED
from imgpack.tools.rebuild import Rebuilt, is_pack, rebuild
from imgpack.tools.survey import survey


class Indexed(NamedTuple):
    path: str
    count: int  # type: ignore[assignment]
    folder: Path
    size: int
    undecodable: list[Rejection]


def index(path: str, options: OpenOptions, progress: bool | None = None) -> list[Indexed | Rebuilt]:
    """One result for the source, or for each of its splits."""
    if is_url(path):
        raise ImgpackError(f"{path}: only local data can be indexed. Copy it here first, or pack it.")
    place = Path(os.path.abspath(os.path.expanduser(path)))
    splits = [place / name for name in SPLIT_NAMES]
    if packs := [place] if is_pack(place) else list(filter(is_pack, splits)):
        return [rebuild(pack, options, progress) for pack in packs]
    if options.index_dir and Path(options.index_dir).expanduser().resolve().is_relative_to(place.resolve()):
        raise ImgpackError(f"{options.index_dir}: this is inside the data, which is never written to. Choose another.")
    afresh = dataclasses.replace(options, index_dir=os.devnull, cache_dir=None)  # no index is found in there
    times = folder_times(str(place)) if place.is_dir() else {}
    return [_save(dataset, times, options, progress) for dataset in open_splits(path, afresh).values()]


def _save(dataset: Dataset, times: dict[str, int], options: OpenOptions, progress: bool | None) -> Indexed:
    source = dataset._source
    assert isinstance(source, ForeignSource | TreeSource) and source.slot
    slot, count = source.slot.within(options.index_dir), len(source.index)
    before = source.scanned_stamp if isinstance(source, ForeignSource) else source.stamp()
    rows = source.disk_order(np.arange(count))
    try:
        with slot.staging() as stage:
            with progress_bar("Indexing", count, progress) as advance:
                found = survey(source, rows, stage / SEEK, options.max_pixels, advance)
            if source.stamp() != before:
                raise ImgpackError(f"{source.path}: it changed while it was indexed. Run the command again.")
            columns = {name: values[np.argsort(rows)] for name, values in found.columns.items()}
            if isinstance(source, ForeignSource):
                places = dict(zip(source.index.column_names, source.index.columns, strict=True))
                columns, notes = places | {"label": source.stored_labels} | columns, source.notes
                if source.spool.size:
                    shutil.copyfile(source.spool.path, stage / UNPACKED)
            elif notes := snapshot_notes(dataset, times, options):
                columns = dict(zip(source.index.column_names, source.index.columns, strict=True)) | columns
            slot.publish(stage, pa.table(columns), before, notes)
    except OSError as error:
        raise ImgpackError(f"{slot.folder.parent}: {error.strerror}. Name another place with --index-dir.") from error
    size = sum(file.stat().st_size for file in slot.folder.iterdir())
    return Indexed(source.path, count, slot.folder, size, sorted(found.undecodable))
