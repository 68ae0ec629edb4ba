"""`imgpack.pack`: opens the source, checks what can be checked at the start, and packs each split."""

import dataclasses
import os
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from imgpack.dataset import Dataset
from imgpack.dataset.manifest import MANIFEST, REJECTED
from imgpack.dataset.source import Rejection
from imgpack.errors import ImgpackError, ImgpackWarning, MissingExtraError, OptionError
from imgpack.images.decode import enable_heif
from imgpack.options import PackOptions, PathLike, sort_options
from imgpack.packers.destination import check_destination
from imgpack.packers.driver import pack_dataset
from imgpack.packers.dry_run import dry_run
from imgpack.packers.split import SPLIT_NAMES, split_dataset
from imgpack.packers.tally import PackSummary, check_rejections, name_some
from imgpack.readers.api import WHOLE, Openable, open_splits
from imgpack.readers.folder import HEIF_SUFFIXES
from imgpack.readers.pack import PackSource


def pack(source: Openable, destination: PathLike, format: str = "webdataset", **options: Any) -> PackSummary:
    """Pack anything that `imgpack.open` takes, or a Dataset, into the directory `destination`.

    The options are those of `imgpack pack`, with underscores; docs/reference.md lists them.
    """
    opening, packing = sort_options({**options, "format": format})
    folder = Path(os.path.abspath(os.path.expanduser(destination)))
    if not packing.dry_run:
        check_destination(folder, packing.overwrite)
    splits = open_splits(source, opening)
    for dataset in splits.values():
        _check_source(dataset, folder, packing)
    if packing.split is not None:
        splits = _divide(splits, folder, packing)
    summaries = {}
    for name, dataset in splits.items():
        try:
            if packing.dry_run:
                summaries[name] = dry_run(dataset, str(folder / name), packing)
            else:
                summaries[name] = pack_dataset(dataset, folder / name, packing, name or "train")
        except OSError as error:
            raise ImgpackError(f"{folder}: {error.strerror or error}. Check its space and permissions.") from error
    summary = summaries.get(WHOLE) or _total(str(folder), summaries)
    if summary.rejected and not packing.dry_run:
        message = f"{len(summary.rejected)} left out of {folder}, all listed in {REJECTED}: "
        warnings.warn(message + name_some(summary.rejected), ImgpackWarning, stacklevel=2)
    return summary


def _check_source(dataset: Dataset, folder: Path, options: PackOptions) -> None:
    path = dataset._source.path
    if len(dataset) == 0:
        cause = f" ({name_some(dataset._rejected)})" if dataset._rejected else ""
        raise ImgpackError(f"{path}: there is nothing to pack{cause}. Check the source and its labels.")
    if folder.resolve().is_relative_to(Path(path).resolve()):
        raise ImgpackError(f"{folder}: the destination is inside the source {path}. Choose a place outside it.")
    check_rejections(path, dataset._rejected, len(dataset) + len(dataset._rejected), options)
    if options.on_error != "skip":
        pattern = rf"\.({'|'.join(HEIF_SUFFIXES)})$"
        heif = pc.match_substring_regex(dataset._column("key"), pattern, ignore_case=True).to_numpy()
        try:
            if heif.any() and dataset._source.column("decoder") is None:
                enable_heif()
        except MissingExtraError as error:
            (key,) = dataset._source.keys(dataset._rows(np.flatnonzero(heif)[:1]))
            raise MissingExtraError(f"{key}: {error} Or leave such files out: --on-error skip.") from error


def _divide(splits: dict[str, Dataset], folder: Path, options: PackOptions) -> dict[str, Dataset]:
    if WHOLE not in splits:
        raise OptionError(f"The source already has splits ({', '.join(splits)}). Use --split on one of its folders.")
    earlier = {name: PackSource(folder / name) for name in SPLIT_NAMES if (folder / name / MANIFEST).is_file()}
    settled = {key: name for name, source in earlier.items() for key in source.keys(np.arange(len(source.index)))}
    parts = split_dataset(splits[WHOLE], list(map(float, options.split or ())), options.seed, settled)
    if empty := [name for name, part in parts.items() if len(part) == 0]:
        raise OptionError(f"--split leaves {empty[0]} empty with {len(splits[WHOLE])} samples. Give it a larger share.")
    return parts


def _total(path: str, splits: dict[str, PackSummary]) -> PackSummary:
    parts = list(splits.values())
    summed = ("count", "size", "rewritten", "unusual", "seconds")
    sums: dict[str, Any] = {name: sum(getattr(part, name) for part in parts) for name in summed}
    return dataclasses.replace(
        max(parts, key=lambda part: len(part.classes)),
        path=path,
        rejected=[Rejection(f"{name}/{key}", cause) for name, part in splits.items() for key, cause in part.rejected],
        skipped=dict(sum((Counter(part.skipped) for part in parts), Counter())),
        splits=splits,
        **sums,
    )
