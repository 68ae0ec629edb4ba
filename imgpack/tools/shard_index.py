"""`imgpack index URL`: goes through remote shards once, and keeps what it takes to read them by range."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

from imgpack.cluster import connected, on_cluster
from imgpack.dataset import View
from imgpack.dataset.index import extras_column, field_column, key_column
from imgpack.errors import ImgpackError, OptionError, explained, held_warnings
from imgpack.images.decode import NPY_START
from imgpack.images.rasters import RGB, Bands
from imgpack.option_values import parse_part
from imgpack.options import OpenOptions, warn_of_idle
from imgpack.parallel import ordered_map
from imgpack.progress import progress_bar
from imgpack.readers import pack
from imgpack.readers.formats.datafile import BufferedFile, DataFile, Spool
from imgpack.readers.formats.find import is_blank, not_data
from imgpack.readers.formats.records import ChosenColumns, Classes, Record, Span, UnclearError
from imgpack.readers.formats.registry import READERS
from imgpack.readers.formats.scan import key_by_row, longer_list, records
from imgpack.readers.formats.source import ForeignSource, features_in
from imgpack.readers.formats.tars import are_class_archives
from imgpack.readers.formats.webdataset import is_shard
from imgpack.readers.pixels import with_pixels
from imgpack.readers.shards.listing import Shards, find_shards, split_pattern, store_at
from imgpack.readers.shards.saved import DamagedIndexError, ShardIndex, ShardSummary
from imgpack.storage import is_inside, is_url
from imgpack.storage.remote.copies import fetch_whole
from imgpack.storage.remote.place import RemotePlace
from imgpack.tools.survey import survey

_HEEDED = ("image_key", "label_key", "no_labels", "index_dir", "storage_options", "max_pixels", "pixels")
_SHARDS_AT_ONCE = 2  # on this machine's disk: one is fetched while the other is examined
_SUMMARIES_AT_ONCE = 32


class IndexedUrl(NamedTuple):
    path: str
    place: str
    shards: int  # of this part
    samples: int
    kept: int  # shards that had been done before
    only_counted: int
    waiting: int  # other parts' shards
    undecodable: list[tuple[str, str]]


def index_shards(
    url: str, options: OpenOptions, part: str | None, ray: str | None, progress: bool | None
) -> IndexedUrl:
    if part and ray:
        raise OptionError("--part and --ray exclude each other. Give one of them.")
    number, parts = parse_part(part or "1/1")
    shards = _checked_shards(url, options)
    index = ShardIndex(options)
    idle = [name for name in vars(options) if name not in _HEEDED]
    warn_of_idle(shards.path, options, idle, "opening the shards; their index serves any choice of labels and fields")
    options = OpenOptions(**{name: getattr(options, name) for name in _HEEDED})
    own = range(number - 1, len(shards.names), parts)
    summaries = {}
    kept = 0
    with progress_bar("Indexing shards", len(own), progress, counts_images=False) as advance:
        for shard, (summary, was_done) in _outcomes(shards, own, options, ray):
            summaries[shard] = summary
            kept += was_done
            advance(1)
    done = list(summaries.values())
    urls = list(map(shards.folder.where, shards.names))

    def summary_of(shard: int) -> ShardSummary | None:
        return summaries.get(shard) or index.summary(urls[shard])

    every = list(ordered_map(summary_of, range(len(urls)), _SUMMARIES_AT_ONCE))
    if all(every):
        whole = list(filter(None, every))
        index.save_counts(urls, [summary.count for summary in whole], all(summary.is_by_range for summary in whole))
    only_counted = sum(not summary.is_by_range for summary in done)
    undecodable = sorted(each for summary in done for each in summary.undecodable)
    samples = sum(summary.count for summary in done)
    waiting = every.count(None)
    return IndexedUrl(shards.path, index.place.root, len(done), samples, kept, only_counted, waiting, undecodable)


def _checked_shards(url: str, options: OpenOptions) -> Shards:
    store = store_at(url, options)
    if not split_pattern(store)[1] and pack.visible_manifest(RemotePlace(store)):
        raise ImgpackError(f"{store.url}: a pack has an index of its own. To rebuild that, copy the pack here first.")
    shards = find_shards(store)
    if options.index_dir and is_inside(options.index_dir, store.url):
        raise ImgpackError(f"{options.index_dir}: this is inside the data, which is never written to. Choose another.")
    return shards


def _outcomes(
    shards: Shards, own: range, options: OpenOptions, ray: str | None
) -> Iterator[tuple[int, tuple[ShardSummary, bool]]]:
    names = shards.names
    calls = []
    for at in own:
        with_neighbour = list(dict.fromkeys([names[at], names[at - 1]]))
        calls.append((Shards(shards.path, shards.folder, with_neighbour), options))
    if ray is None:
        yield from zip(own, ordered_map(lambda call: _indexed(*call), calls, _SHARDS_AT_ONCE), strict=True)
        return
    if not options.index_dir:
        raise OptionError("With --ray, name a place that every node can write to with --index-dir.")
    index = ShardIndex(options)
    with connected(ray) as module, contextlib.closing(on_cluster(module, _indexed, calls, 1, shards.path)) as outcomes:
        for at, (summary, was_done) in outcomes:
            if not is_url(index.place.root) and index.summary(summary.url) != summary:
                raise ImgpackError(f"{index.place.root}: not every node can see it. Use shared storage or a URL.")
            yield own[at], (summary, was_done)


def _indexed(shards: Shards, options: OpenOptions) -> tuple[ShardSummary, bool]:
    """Indexes the first of `shards`, and returns its summary and whether it was indexed already.

    A second name is that of a neighbouring shard, which helps to tell shards from archives of classes.
    """
    folder = shards.folder
    name = shards.names[0]
    index = ShardIndex(options)
    url = folder.where(name)
    info = folder.info(name)
    with contextlib.suppress(DamagedIndexError):
        summary = index.summary(url)
        if summary and summary.fits(info) and index.is_whole(summary) and _serves(summary, options):
            return summary, True
    with shards.with_sidecars(name, options) as copy:
        with explained(copy.parent, "Set TMPDIR to a folder with room for two shards."):
            copy.touch()
            fetch_whole(folder, name, info.size, copy)
        folder.read(name, 0, 1)  # a small shard comes in one request, which succeeds even if ranges are ignored
        blank = ShardSummary(url=url, size=info.size, etag=info.etag, format="", count=0)
        if not blank.fits(folder.info(name)):
            raise ImgpackError(f"{url}: it changed while it was indexed. Run the command again.")
        try:
            with held_warnings():  # the warnings are about labels and fields, which `open` chooses later
                summary, table = _described(blank, copy, shards, options)
        except ImgpackError as error:
            raise type(error)(str(error).replace(str(copy), url)) from error
        seek_path = _seek_path(copy)
        return index.save(summary, table, seek_path.read_bytes() if seek_path.exists() else b""), False


def _serves(summary: ShardSummary, options: OpenOptions) -> bool:
    """Whether a saved index has the columns that the options name. It has an unusual column only if that was named."""
    has_image = options.image_key in (None, *summary.pictures)
    return not summary.pictures or (has_image and (not options.label_key or options.label_key in summary.value_names))


def _seek_path(copy: Path) -> Path:
    return copy.with_name(f"{copy.name}.seek")


def _described(
    blank: ShardSummary, copy: Path, shards: Shards, options: OpenOptions
) -> tuple[ShardSummary, pa.Table | None]:
    stored = DataFile.local(str(copy))
    if is_blank(stored):  # writers leave such shards
        return blank, None
    if (format := stored.format()) is None:
        raise not_data(stored)
    if format == "webdataset" and not options.image_key:
        _check_is_shard(stored, shards, options)
    file = stored.unpacked(Spool())
    found = _ShardRecords(BufferedFile(**vars(file)), format, options)
    summary = msgspec.structs.replace(blank, format=format, count=len(found.records))
    if file is not stored or not found.records or not all(isinstance(each.image, Span) for each in found.records):
        return summary, None

    columns: dict[str, Any] = {
        "label": pa.array([json.dumps(each.label, default=str) for each in found.records], pa.large_string()),
        "class_name": pa.array([each.class_name for each in found.records], pa.string()),
        "extras": extras_column(each.extras for each in found.records),
    }
    bands = Bands.from_notes(meta.bands or {}) if (meta := found.records[0].meta) else RGB
    pictures: list[str] = []
    undecodable = []
    for column in (found.image_key, *sorted(found.left_out)):
        if (source := _source_of(copy, format, column, summary.count, is_sure=not pictures)) is None:
            continue
        if source.spool.size:
            return summary, None
        view = View(source, max_pixels=options.max_pixels, new_bands=RGB if pictures else bands)
        if options.is_native and not pictures:
            (view,) = with_pixels({summary.url: view}, options).values()
        surveyed = survey(view, view.rows(), _seek_path(copy), advance=lambda count: None)
        holds_arrays = view.encoded([0])[0].startswith(NPY_START)
        if pictures and len(surveyed.undecodable) == summary.count and not holds_arrays:
            continue
        own = {name: source.index[name] for name in ("key", "offset", "size", "layout")} | surveyed.columns
        if not pictures:
            keys = (record.key or key_by_row(summary.url, row) for row, record in enumerate(found.records))
            own["key"] = key_column(keys)
            undecodable = [*surveyed.undecodable, *surveyed.damaged]
        columns |= {field_column(str(len(pictures)), name): values for name, values in own.items()}
        pictures.append(column or found.image_column)
    names = {name: None for each in found.records for name in each.extras or ()}
    summary = msgspec.structs.replace(
        summary,
        pictures=pictures,
        bands=bands.noted(),
        is_image_clear=found.is_image_clear,
        label_column=found.label_column,
        value_names=[*filter(None, [found.label_column]), *names],
        left_out=sorted(found.left_out - set(pictures)),
        classes=found.classes,
        features=features_in(file, format),
        undecodable=[(key, cause) for key, cause in undecodable],
    )
    return summary, pa.table(columns)


def _check_is_shard(file: DataFile, shards: Shards, options: OpenOptions) -> None:
    """An archive's folders or its name may be its images' classes, which the index of a shard has no place for."""
    if not is_shard(file) or are_class_archives(shards.path, [file.path, *shards.names[1:]], options):
        remedy = "Pack it; or if it is a shard, name its images' member with --image-key."
        raise ImgpackError(f"{file.path}: this is an archive of images, not a WebDataset shard. {remedy}")


def _source_of(copy: Path, format: str, column: str | None, count: int, is_sure: bool) -> ForeignSource | None:
    """Opens a shard with this column as its images. If it holds none, returns None; with `is_sure`, it raises."""
    options = OpenOptions(image_key=column, label_key="", index_dir=os.devnull)
    try:
        source = ForeignSource(str(copy), format, [str(copy)], options, warns=False)
    except ImgpackError:
        if is_sure:
            raise
        return None
    return source if is_sure or len(source.index) == count else None


class _ShardRecords:
    """A shard's records. Where the image or the label could be several columns, that is left for `open` to settle."""

    def __init__(self, file: DataFile, format: str, options: OpenOptions) -> None:
        self.image_key = options.image_key
        self.is_image_clear = True
        self.image_column = ""
        self.label_column: str | None = ""
        self.left_out: set[str] = set()
        self.classes: Classes | None = None
        self.records: list[Record] = []
        label_key = options.label_key or None
        while True:
            try:
                self._read(file, format, OpenOptions(image_key=self.image_key, label_key=label_key))
                return
            except UnclearError as error:
                if error.images:
                    self.image_key = error.images[0]
                    self.is_image_clear = False
                elif error.labels:
                    label_key = ""
                    self.label_column = None
                else:
                    raise

    def _read(self, file: DataFile, format: str, options: OpenOptions) -> None:
        self.records = []
        for found in records(file, format, options):
            if isinstance(found, Classes):
                self.classes = longer_list(file.path, self.classes, found)
            elif isinstance(found, ChosenColumns):
                self.image_column = self.image_column or found.image
                self.label_column = found.label or self.label_column
                self.left_out.update(found.left_out)
            elif found.meta and (found.meta.fields or not READERS[format].is_sequential):
                cause = "this is a shard of a pack, which has an index of its own"
                raise ImgpackError(f"{file.path}: {cause}. Open the pack's folder.")
            else:
                self.records.append(found)
