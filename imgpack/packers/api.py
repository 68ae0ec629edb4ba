"""`imgpack.pack`: opens the source, checks what can be checked at the start, and makes a job of each split."""

import dataclasses
import os
import time
import warnings
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from imgpack.dataset import Dataset
from imgpack.dataset.manifest import REJECTED, Manifest
from imgpack.dataset.source import Rejection
from imgpack.errors import DamagedError, ImgpackError, ImgpackWarning, MissingExtraError, OptionError
from imgpack.images.decode import enable_heif
from imgpack.options import OpenOptions, PackOptions, PathLike, sort_options
from imgpack.packers import append
from imgpack.packers.dry_run import dry_run
from imgpack.packers.job import Job
from imgpack.packers.plan import plan_shards
from imgpack.packers.publish import check_apart, check_vacant, check_writable, has_journal
from imgpack.packers.run import Run
from imgpack.packers.split import split_dataset
from imgpack.packers.stored import open_place, read_index, read_manifests
from imgpack.packers.summary import PackSummary, name_some
from imgpack.readers.api import WHOLE, Openable, open_splits
from imgpack.readers.folders.listing import HEIF_SUFFIXES
from imgpack.storage.place import Place, join


def pack(source: Openable, destination: PathLike, format: str | None = None, **options: Any) -> PackSummary:
    """Pack anything that `imgpack.open` takes, or a Dataset, into `destination`, a directory or an fsspec URL.

    `format` is "webdataset" by default; in an append, the pack's own. The options are those of `imgpack pack`,
    with underscores; docs/reference.md lists them.
    """
    started, given = time.perf_counter(), options | ({} if format is None else {"format": format})
    opening, packing = sort_options(given)
    place = open_place(destination, opening.storage_options)
    try:
        if packing.dry_run:
            jobs = _jobs(source, place, given, read_manifests(place) if packing.append else {})
            summaries = {job.split: dry_run(job, place.path(job.split)) for job in jobs}
        else:
            summaries = _write(source, place, given, opening, packing)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise ImgpackError(
            f"{error.filename or place.root}: {cause}. Check its space and permissions, then run the same command "
            "again; finished shards are kept."
        ) from error
    seconds = time.perf_counter() - started
    summaries = {split: dataclasses.replace(summary, seconds=seconds) for split, summary in summaries.items()}
    summary = summaries.get(WHOLE) or _total(place.root, summaries)
    if summary.rejected and not packing.dry_run:
        message = f"{len(summary.rejected)} left out of {place.root}, all listed in {REJECTED}: "
        warnings.warn(message + name_some(summary.rejected), ImgpackWarning, stacklevel=2)
    return summary


def _write(
    source: Openable, place: Place, given: dict[str, Any], opening: OpenOptions, packing: PackOptions
) -> dict[str, PackSummary]:
    check_writable(place)
    check_apart(place.root, _paths(source))
    if not (packing.overwrite or has_journal(place) or (packing.append and read_manifests(place))):
        check_vacant(place)  # before the lock, which would be the first thing written there
    with Run(place, packing) as run:
        present = read_manifests(place)
        jobs = _jobs(source, place, given, present if packing.append else {})
        if summaries := run.finished_as(jobs):
            return summaries
        if not (packing.overwrite or (packing.append and present)):
            check_vacant(place)
        owned = [join(split, name) for split, manifest in present.items() for name in manifest.files]
        for name in (*(job.split for job in jobs), *owned):
            check_apart(place.path(name), _paths(source))
        return run.carry_out(jobs, {"numeric_classes": True} if opening.numeric_classes else {})


def _paths(source: Openable) -> list[str]:
    if isinstance(source, Dataset):
        return source._source.roots
    if isinstance(source, str | os.PathLike):
        return [os.fspath(source)]
    return [path for each in source for path in _paths(each)]


def _jobs(source: Openable, place: Place, given: dict[str, Any], earlier: dict[str, Manifest]) -> list[Job]:
    """`earlier` has the packs to append to, by split."""
    opening, options = sort_options(given)
    if earlier:
        options = append.own_options(place, earlier, options, given)
        numeric = any(manifest.options.get("numeric_classes") for manifest in earlier.values())
        opening = dataclasses.replace(opening, numeric_classes=numeric)
    splits = open_splits(source, opening)
    for dataset in splits.values():
        _check_source(dataset, options)
    indexes = {split: read_index(place, split, manifest) for split, manifest in earlier.items()}
    if options.split is not None:
        splits = _divide(splits, options, append.sides_taken(indexes or _replaced_split(place, options)))
    if earlier:
        splits = append.additions(place, splits, earlier, indexes, opening.numeric_classes)
    jobs = [Job(split, ds, options, plan_shards(ds, options), earlier.get(split)) for split, ds in splits.items()]
    for job in jobs:
        job.check_rejections(job.dataset._rejected)
    return jobs


def _replaced_split(place: Place, options: PackOptions) -> dict[str, pa.Table]:
    """The indexes of the packs being overwritten, if they were divided by the same shares and seed."""
    same = {
        split: manifest
        for split, manifest in (read_manifests(place) if options.overwrite else {}).items()
        if all(manifest.options.get(name) == getattr(options, name) for name in ("split", "seed"))
    }
    try:
        return {split: read_index(place, split, manifest) for split, manifest in same.items()}
    except DamagedError as error:
        warnings.warn(f"Samples may change side. {error}", ImgpackWarning, stacklevel=5)
        return {}


def _check_source(dataset: Dataset, options: PackOptions) -> None:
    path = dataset._source.path
    if len(dataset) == 0:
        cause = f" ({name_some(dataset._rejected)})" if dataset._rejected else ""
        raise ImgpackError(f"{path}: there is nothing to pack{cause}. Check the source and its labels.")
    if options.on_error != "skip":
        pattern = rf"\.({'|'.join(HEIF_SUFFIXES)})$"
        heif = pc.match_substring_regex(dataset._column("key"), pattern, ignore_case=True).to_numpy()
        try:
            if heif.any() and dataset._source.column("decoder") is None:
                enable_heif()
        except MissingExtraError as error:
            (key,) = dataset._source.keys(dataset._rows(np.flatnonzero(heif)[:1]))
            raise MissingExtraError(f"{key}: {error} Or leave such files out: --on-error skip.") from error


def _divide(splits: dict[str, Dataset], options: PackOptions, settled: dict[str, str]) -> dict[str, Dataset]:
    if WHOLE not in splits:
        raise OptionError(f"The source already has splits ({', '.join(splits)}). Use --split on one of its folders.")
    parts = split_dataset(splits[WHOLE], list(map(float, options.split or ())), options.seed, settled)
    if empty := [name for name, part in parts.items() if len(part) == 0 and not options.append]:
        raise OptionError(f"--split leaves {empty[0]} empty with {len(splits[WHOLE])} samples. Give it a larger share.")
    return parts


def _total(path: str, splits: dict[str, PackSummary]) -> PackSummary:
    parts = list(splits.values())
    summed = ("count", "size", "rewritten", "unusual", "earlier", "resumed")
    sums: dict[str, Any] = {name: sum(getattr(part, name) for part in parts) for name in summed}
    return dataclasses.replace(
        max(parts, key=lambda part: len(part.classes)),
        path=path,
        rejected=[Rejection(f"{name}/{key}", cause) for name, part in splits.items() for key, cause in part.rejected],
        skipped=dict(sum((Counter(part.skipped) for part in parts), Counter())),
        splits=splits,
        **sums,
    )
