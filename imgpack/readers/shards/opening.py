"""`imgpack.open(..., stream=True)`: finds each source's shards and their counts, and joins the sources."""

import itertools
import os
import shlex
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from imgpack.dataset import Dataset
from imgpack.dataset.manifest import WHOLE
from imgpack.dataset.stream import Stream, StreamPart
from imgpack.dataset.stream_dataset import stream_of
from imgpack.errors import ImgpackError, OptionError, listed, warn
from imgpack.options import OpenOptions, PathLike, flag_of, warn_of_idle
from imgpack.readers import pack
from imgpack.readers.formats.find import not_data
from imgpack.readers.formats.registry import DATA_NAME, READERS, format_by_name
from imgpack.readers.formats.source import scanning_options
from imgpack.readers.join import join_splits
from imgpack.readers.locate import with_local_tables
from imgpack.readers.shards.counts import stated_counts
from imgpack.readers.shards.indexed import summaries_of
from imgpack.readers.shards.listing import Shards, check_distinct, find_shards, split_pattern, store_at
from imgpack.readers.shards.meaning import Meaning, check_class_map
from imgpack.readers.shards.pack_pieces import PackPieces
from imgpack.readers.shards.part import ShardPart
from imgpack.readers.shards.pieces import IndexedPieces, Pieces, ScannedPieces
from imgpack.readers.shards.row_groups import RowGroupPieces
from imgpack.readers.shards.saved import ShardIndex
from imgpack.storage import is_url
from imgpack.storage.remote.place import RemotePlace, open_place
from imgpack.storage.remote.store import Store

_OF_A_WHOLE_TABLE = ("labels", "numeric_classes", "class_depth")
_OF_SCANNERS = ("image_key", "label_key", "label_type", "index_dir")


def open_stream(sources: list[PathLike | Dataset], options: OpenOptions) -> Stream:
    _check_options(sources, options)
    parts: list[StreamPart] = []
    source_counts: list[int] = []
    meanings: list[Meaning] = []
    with with_local_tables(options) as local_options:
        for group in _groups(sources, options):
            if isinstance(group, Stream):
                parts += group.parts
                source_counts.append(len(group))
                continue
            pieces = _pieces(group, scanning_options(local_options))
            parts.append(part := ShardPart(pieces, local_options))
            meanings.append(part.meaning)
            source_counts += pieces.shard_counts() if len(group) > 1 else [int(pieces.counts.sum())]
        check_class_map(meanings)
    # Join the specimens without their samples, so that their keys cannot clash.
    specimens = [{WHOLE: part.specimen.view().subset(np.arange(0))} for part in parts]
    like = (specimens[0] if len(parts) == 1 else join_splits(specimens))[WHOLE]
    stream = Stream(parts, source_counts, like)
    _warn_of_idle_options(stream, sources, options)
    _warn_of_repeats(stream)
    return stream


def _check_options(sources: list[PathLike | Dataset], options: OpenOptions) -> None:
    path = next((os.fspath(source) for source in sources if not isinstance(source, Dataset)), "stream=True")
    given = [flag_of(name) for name in _OF_A_WHOLE_TABLE if getattr(options, name) not in (None, False)]
    if outside := [*given, *(place for place in options.field_places if place not in options.inner_columns)]:
        cause = f"{outside[0]} must be matched with the whole table of samples, which a stream does not have"
        remedy = "A stream takes its labels and fields from its shards. Open it without stream=True, or pack it first"
        raise OptionError(f"{path}: {cause}. {remedy}.")


def _warn_of_idle_options(stream: Stream, sources: list[Any], options: OpenOptions) -> None:
    view = stream.specimen.view()
    paths = [os.fspath(source) for source in sources if not isinstance(source, Dataset)]
    uses = {
        tuple(vars(options)): (bool(paths), "paths and URLs, not for a stream that is open already"),
        ("id_column", "decimal"): (False, "tables"),
        _OF_SCANNERS: (not all(part.is_pack for part in stream.parts), "another tool's files"),
        ("classes", "label_base"): (view.classified.has_classes or bool(view.fields.masks), "data that has classes"),
        ("cache_size",): (
            bool(options.cache_dir) or any(part.is_pack for part in stream.parts),
            "a cache, which a stream has only with cache_dir",
        ),
        ("storage_options",): (any(map(is_url, [*paths, os.fspath(options.index_dir or "")])), "URLs"),
    }
    for names, (is_used, purpose) in uses.items():
        if not is_used:
            warn_of_idle(stream.path, options, names, purpose)
        if not paths:
            return


def _warn_of_repeats(stream: Stream) -> None:
    if len(stream.parts) == 1:
        return
    times = Counter(url for part in stream.parts for url in part.urls())
    if repeated := [url for url, count in times.items() if count > 1]:
        warn(f"Several sources have {listed(repeated, 2)}, whose samples therefore repeat. Name each shard once.")


def _groups(sources: list[PathLike | Dataset], options: OpenOptions) -> Iterator[Stream | list[Store]]:
    """Shards of one folder that are named one by one are read together."""

    def located(source: PathLike | Dataset) -> Stream | Store:
        if not isinstance(source, Dataset):
            return store_at(os.fspath(source), options)
        if (stream := stream_of(source)) is None:
            raise OptionError(f"{source!r} is open with its whole table. Give its path, or open it with stream=True.")
        return stream

    def folder_of_shard(source: Stream | Store) -> object:
        is_shard = isinstance(source, Store) and DATA_NAME.search(source.url) and not split_pattern(source)[1]
        return source.parent()[0].identity if isinstance(source, Store) and is_shard else object()

    for _, (first, *others) in itertools.groupby(map(located, sources), folder_of_shard):
        yield first if isinstance(first, Stream) else [first, *(each for each in others if isinstance(each, Store))]


def _pieces(stores: list[Store], options: OpenOptions) -> Pieces:
    store = stores[0]
    if len(stores) > 1:
        shards = Shards(store.parent()[0].url, store.parent()[0], [each.parent()[1] for each in stores])
        check_distinct(shards.path, shards.names)
        return _counted(shards, options)
    if not split_pattern(store)[1] and not DATA_NAME.search(store.url):
        place = RemotePlace(store) if not store.url.startswith("file://") else open_place(store.url)
        packs = pack.finished_packs(place)
        if len(packs) > 1:
            raise ImgpackError(f"{store.url}: this holds the splits {', '.join(packs)}. Open one of its folders.")
        for split, manifest in packs.items():
            shards = Shards(store.where(split), store.under(split), manifest.data_files)
            return PackPieces(shards, place.under(split), manifest, options)
    return _counted(find_shards(store), options)


def _counted(shards: Shards, options: OpenOptions) -> Pieces:
    """Returns the pieces of another tool's shards, using their index if they have one."""
    index = ShardIndex(options)
    urls = list(map(shards.folder.where, shards.names))
    counts, by_range = index.counts(urls) or (None, False)
    if counts is None and (summaries := summaries_of(shards, index)):
        counts = [summary.count for summary in summaries]
        by_range = all(summary.is_by_range for summary in summaries)
    format = format_by_name(shards.names[0]) or _format_by_content(shards, options)
    if counts and by_range:
        return IndexedPieces(shards, format, options, counts)
    pieces = RowGroupPieces(shards, options) if format == "parquet" else _scanned(shards, format, options, counts)
    if counts is None and options.index_dir:
        cause = f"{os.fspath(options.index_dir)} has no index of these shards, so they are streamed without one"
        warn(f"{shards.path}: {cause}. {_index_them(shards, options)}.")
    return pieces


def _scanned(shards: Shards, format: str, options: OpenOptions, counts: list[int] | None) -> Pieces:
    """Returns pieces that are read by scanning. `counts` come from the index, if there is one."""
    if counts and not READERS[format].is_sequential:
        cause = (
            f"its images are compressed or encoded within the {READERS[format].title} files, so they cannot be streamed"
        )
        raise ImgpackError(f"{shards.path}: {cause}. Pack them, and stream the pack.")
    stated = counts or stated_counts(shards, format)
    uncounted = [shards.folder.where(name) for name, count in zip(shards.names, stated, strict=True) if count is None]
    if uncounted or not READERS[format].is_sequential:
        cause = (
            f"no file says how many samples {listed(uncounted, 2)} hold" if uncounted else "its format needs an index"
        )
        raise ImgpackError(f"{shards.path}: {cause}. {_index_them(shards, options)}.")
    pieces = ScannedPieces(shards, format, options, [count or 0 for count in stated])
    pieces.check_empty_shards()
    return pieces


def _format_by_content(shards: Shards, options: OpenOptions) -> str:
    pieces = ScannedPieces(shards, "", options, [])
    info = pieces.info(0)
    _, file = pieces.streamed(0, info, range(info.size))
    if (format := file.format()) is None:
        raise not_data(file)
    return format


def _index_them(shards: Shards, options: OpenOptions) -> str:
    place = ["--index-dir", os.fspath(options.index_dir)] if options.index_dir else []
    return f"Run `{shlex.join(['imgpack', 'index', shards.path, *place])}` once, and open it again"
