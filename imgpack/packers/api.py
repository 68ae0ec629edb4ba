"""`imgpack.pack`: opens the source, checks what can be checked at the start, and makes a job of each split."""

import dataclasses
import os
import time
from collections.abc import Iterable, Sequence, Sized
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from imgpack.dataset import Dataset, View, name_some, view_of
from imgpack.dataset.manifest import REJECTED, WHOLE, Manifest
from imgpack.errors import DamagedError, ImgpackError, MissingExtraError, OptionError, warn
from imgpack.images import enable_heif
from imgpack.images.jpeg.header import read_header
from imgpack.kernels.ahead import compile_ahead
from imgpack.kernels.waiting import compiling_since
from imgpack.layouts import beton
from imgpack.options import (
    MAX_PIXELS,
    NO_BACKGROUND,
    OF_GROUPS,
    GivenClassMap,
    NamedPaths,
    OpenOptions,
    PackOptions,
    PathLike,
    options_from,
    warn_of_idle,
)
from imgpack.packers.added.following import complete_from_source
from imgpack.packers.append import (
    additions,
    check_maps_followed,
    noted_options,
    open_as_packed,
    own_options,
    splits_by_key,
)
from imgpack.packers.job import PackJob
from imgpack.packers.native import check_keeps_values
from imgpack.packers.prepare import needs_extra
from imgpack.packers.publish import check_apart, check_may_write, check_vacant, check_writable
from imgpack.packers.python import as_source
from imgpack.packers.run import Run
from imgpack.packers.split import split_view, warn_of_shared_files
from imgpack.packers.summary import PackSummary, dry_run_of, total
from imgpack.readers.api import open_splits
from imgpack.readers.folders.names import HEIF_SUFFIXES
from imgpack.readers.idle_options import names_a_url
from imgpack.readers.pack import read_index, read_manifests
from imgpack.readers.python.collections import are_samples
from imgpack.readers.steps import Openable, each_source
from imgpack.storage import Place, is_url, join
from imgpack.storage.remote.place import open_place

DEFAULT: Any = ...  # means "not given". An append checks the given options against the pack's own


def pack(
    source: Openable | Iterable[Any] | Sized,
    destination: PathLike,
    format: str | None = None,
    *,
    shuffle: bool = DEFAULT,
    seed: int = DEFAULT,
    shard_size: int | str | None = DEFAULT,
    short_side: int | None = DEFAULT,
    max_side: int | None = DEFAULT,
    encode: Literal["keep", "lossless", "jpeg", "pixels"] = DEFAULT,
    quality: int = DEFAULT,
    rewrite_unusual: bool = DEFAULT,
    value_range: str | Sequence[float] | None = DEFAULT,
    background: str | None = DEFAULT,
    seek_index: bool = DEFAULT,
    split: str | Sequence[float] | None = DEFAULT,
    group_by: str | None = DEFAULT,
    group_duplicates: bool = DEFAULT,
    on_error: Literal["skip", "fail"] | None = None,
    append: bool = False,
    overwrite: bool = False,
    part: str | Sequence[int] | None = None,
    ray: str | None = None,
    dry_run: bool = False,
    workers: int | None = None,
    progress: bool | None = None,
    labels: PathLike | ArrayLike | None = None,
    no_labels: bool = False,
    id_column: str | None = None,
    label_column: str | Sequence[str] | None = None,
    label_separator: str | None = None,
    label_type: Literal["class", "name", "number"] | None = None,
    blank_label: str | float | None = None,
    decimal: Literal[".", ","] | None = None,
    encoding: str | None = None,
    classes: PathLike | Sequence[str] | None = None,
    class_map: GivenClassMap | None = None,
    numeric_classes: bool = False,
    class_depth: int | None = None,
    image_key: str | None = None,
    label_key: str | None = None,
    label_base: int | None = None,
    annotations: PathLike | Sequence[PathLike] | None = None,
    box_format: Literal["xyxy", "xywh", "cxcywh"] | None = None,
    drawn_on: Literal["upright", "stored"] | None = None,
    masks: NamedPaths | None = None,
    mask_colours: PathLike | None = None,
    mask_channel: Literal["red", "green", "blue", "alpha"] | None = None,
    mask_threshold: float | None = None,
    pairs: NamedPaths | None = None,
    captions: NamedPaths | None = None,
    arrays: NamedPaths | None = None,
    drop_fields: str | Sequence[str] | None = None,
    pixels: Literal["rgb", "native"] | None = None,
    bands: Sequence[int] | None = None,
    nodata: float | None = None,
    index_dir: PathLike | None = None,
    cache_dir: PathLike | None = None,
    cache_size: int | str = "50GB",
    storage_options: dict[str, Any] | None = None,
    max_pixels: int = MAX_PIXELS,
    verify: bool = True,
) -> PackSummary:
    """Pack anything that `imgpack.open` takes into `destination`, a directory or an fsspec URL.

    `source` may also be the samples themselves: any iterable, a torch or Hugging Face dataset, a data frame, an Arrow
    table, or an array of pictures with `labels`. An item is an image, (image, label), or a dict.

    The options from `format` to `group_duplicates` shape the pack. In an append, their defaults are the pack's own.

    format: "webdataset" (the default), "lmdb", "hdf5", "tfrecord", "beton" or "parquet".
    shuffle, seed: Shuffle the layout on disk, by default with seed 0. `dataset[i]` keeps the source's order.
    shard_size: Such as "500MB". By default 1GB, and one file for lmdb and beton.
    short_side, max_side: Shrink images until that side is no longer.
    encode, quality: "keep" the bytes (the default); store the fastest "lossless" form of about their size; re-encode
        as "jpeg" (at 90); or store "pixels".
    rewrite_unusual: Rewrite the images that other tools' readers would show differently.
    value_range: Such as (0, 4095): in images of more than 8 bits, the values that become black and white.
    background: A colour such as "white", to lay transparent images over; or "none", to confirm that alpha is dropped.
    seek_index: False leaves out the index that lets a crop be decoded alone.
    split: Shares such as (0.9, 0.1), for a stratified train, val and maybe test.
    group_by: An extra column, such as a patient's id. Samples that agree in it stay in one split.
    group_duplicates: Copies of a picture stay in one split too, even if they were re-saved or resized.
    on_error: Tolerate any number of bad files, or none. By default up to 10, or 1% if that is more; but no bad
        item among samples that a program gives.
    append, overwrite: Add what the source has gained to the pack that is there, or replace it.
    part, ray: Do one share of the work, such as "1/8"; or do it on the Ray cluster at this address.
    dry_run: Check every file, and write nothing.
    workers, progress: Threads, by default on all CPUs; a progress bar, by default on a terminal.

    The other options are those of `imgpack.open`.
    """
    format = DEFAULT if format is None else format
    given = {name: value for name, value in locals().items() if value is not DEFAULT}
    started = time.perf_counter()
    given |= vars(options_from(OpenOptions, given))  # which checks them, and saves any tables in memory as files
    packing = options_from(PackOptions, given)
    place = open_place(destination, storage_options)
    opened: Any = source
    if are_samples(source):
        opened, given = as_source(source, place, given)
    try:
        if packing.dry_run:
            jobs = _jobs(opened, place, given, read_manifests(place) if packing.append else {})
            summaries = {job.split: dry_run_of(job, place.path(job.split)) for job in jobs}
        else:
            summaries = _write(opened, place, given, packing)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        remedy = "Check its space and permissions, then run the same command again; finished shards are kept."
        raise ImgpackError(f"{error.filename or place.root}: {cause}. {remedy}") from error
    times: dict[str, Any] = {"seconds": time.perf_counter() - started, "compile_seconds": compiling_since(started)}
    summaries = {split: dataclasses.replace(summary, **times) for split, summary in summaries.items()}
    summary = summaries.get(WHOLE) or total(place.root, summaries)
    if summary.rejected and not packing.dry_run:
        message = f"{len(summary.rejected)} left out of {place.root}, all listed in {REJECTED}: "
        warn(message + name_some(summary.rejected))
    return summary


def _write(source: Openable, place: Place, given: dict[str, Any], packing: PackOptions) -> dict[str, PackSummary]:
    check_writable(place)
    opening = options_from(OpenOptions, given)
    annotations = filter(os.path.exists, opening.field_places)
    check_apart([place.root], [*_paths(source), *annotations])
    check_may_write(place, packing)
    _compile_for_loading()
    with Run(place, packing) as run:
        present = read_manifests(place)
        jobs = _jobs(source, place, given, present if packing.append else {})
        if summaries := run.finished_as(jobs):
            return summaries
        if not (packing.overwrite or (packing.append and present)):
            check_vacant(place)
        owned = [join(split, name) for split, manifest in present.items() for name in manifest.files]
        opened = [root for job in jobs for root in job.view.roots]  # a pattern or a link may lead anywhere
        check_apart(map(place.path, (*(job.split for job in jobs), *owned)), [*_paths(source), *opened])
        noted = noted_options(opening, jobs[0].view)
        summaries = run.carry_out(jobs, noted, lambda: complete_from_source(place, jobs, run))
        if jobs[0].options.split and not any(summary.waiting_for for summary in summaries.values()):
            warn_of_shared_files(place)
        return summaries


def _compile_for_loading() -> None:
    """While a first `pack` compiles its own kernels, idle cores compile the decoder that loading will need."""
    if read_header.missing:
        from imgpack.images.placing import decode_and_place

        compile_ahead([decode_and_place])


def _paths(source: Openable) -> list[str]:
    roots = (view_of(one).roots if isinstance(one, Dataset) else [os.fspath(one)] for one in each_source(source))
    return [path for paths in roots for path in paths]


def _jobs(source: Openable, place: Place, given: dict[str, Any], earlier: dict[str, Manifest]) -> list[PackJob]:
    """Opens the source, and makes a job for each split. `earlier` has the packs to append to, by split."""
    opening = options_from(OpenOptions, given)
    options = options_from(PackOptions, given)
    if is_url(place.root) and not names_a_url(opening, each_source(source)):
        opening = dataclasses.replace(opening, storage_options=None)  # they are the destination's
    if earlier:
        options = own_options(place, earlier, options, given)
        splits = open_as_packed(source, dataclasses.replace(opening, numeric_classes=False), earlier)
        check_maps_followed(splits, earlier, opening)
    else:
        options.check_groups()  # an append that finds no pack has no split to follow
        _warn_of_idle_options(place.root, options)
        splits = open_splits(source, opening)
    for view in splits.values():
        _check_source(view, options)
        if view.bands:
            check_keeps_values(view.path, options)
    indexes = {split: read_index(place.under(split), manifest) for split, manifest in earlier.items()}
    if options.split is not None:
        splits = _divide(splits, options, splits_by_key(indexes or _replaced_split(place, options)))
    offered = {split: view.fields for split, view in splits.items()}
    if earlier:
        splits = additions(place, splits, earlier, indexes)
    jobs = [PackJob(split, view, options, earlier.get(split), offered[split]) for split, view in splits.items()]
    for job in jobs:
        job.check_rejections(job.view.rejected)
    return jobs


def _warn_of_idle_options(path: str, options: PackOptions) -> None:
    is_shrunk = options.encode == "keep" and (options.short_side or options.max_side)
    if not (options.encode == "jpeg" or is_shrunk):
        warn_of_idle(path, options, ["quality"], "--encode jpeg, and JPEGs that --short-side or --max-side shrinks")
    if not (options.shuffle or options.split):
        warn_of_idle(path, options, ["seed"], "shuffling and --split")


def _replaced_split(place: Place, options: PackOptions) -> dict[str, pa.Table]:
    """The indexes of the packs being overwritten, if they were divided by the same shares, seed and any groups."""
    deciding = ["split", "seed", *(name for name in OF_GROUPS if getattr(options, name))]
    same = {
        split: manifest
        for split, manifest in (read_manifests(place) if options.overwrite else {}).items()
        if all(manifest.options.get(name) == getattr(options, name) for name in deciding)
    }
    try:
        return {split: read_index(place.under(split), manifest) for split, manifest in same.items()}
    except DamagedError as error:
        warn(f"Samples may move to another split, since the old pack's index cannot be read. {error}")
        return {}


def _check_source(view: View, options: PackOptions) -> None:
    path = view.path
    if len(view) == 0:
        cause = f" ({name_some(view.rejected)})" if view.rejected else ""
        raise ImgpackError(f"{path}: there is nothing to pack{cause}. Check the source and its labels.")
    if view.source.has_rgb_tiles and (options.value_range or options.background not in (None, NO_BACKGROUND)):
        flag = "--value-range" if options.value_range else "--background"
        cause = f"its tiles are 8-bit RGB already, so {flag} would change nothing"
        raise OptionError(f"{path}: {cause}. Pack the pictures with that option, and take the tiles of that pack.")
    too_long = [field.name for field in view.fields.fields if len(field.name) > beton.LONGEST_NAME]
    if too_long and options.format == "beton":
        cause = f"beton takes names of up to {beton.LONGEST_NAME} characters, and {too_long[0]!r} is longer"
        raise OptionError(f"{path}: {cause}. Rename that field, or choose another format.")
    if options.on_error != "skip":
        pattern = rf"\.({'|'.join(HEIF_SUFFIXES)})$"
        heif = pc.match_substring_regex(view.column("key"), pattern, ignore_case=True).to_numpy()
        try:
            if heif.any() and view.source.column("decoder") is None:
                enable_heif()
        except MissingExtraError as error:
            raise needs_extra(view.keys([heif.argmax()])[0], error) from error


def _divide(splits: dict[str, View], options: PackOptions, settled: dict[str, str]) -> dict[str, View]:
    if WHOLE not in splits:
        raise OptionError(f"The source already has splits ({', '.join(splits)}). Use --split on one of its folders.")
    parts = split_view(splits[WHOLE], options, settled)
    if empty := [name for name, part in parts.items() if len(part) == 0 and not options.append]:
        raise OptionError(f"--split leaves {empty[0]} empty with {len(splits[WHOLE])} samples. Give it a larger share.")
    return parts
