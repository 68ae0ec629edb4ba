"""Writes a dataset's samples out as files, under their keys and never outside the target."""

import contextlib
import dataclasses
import errno
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from imgpack.dataset import Dataset, Sample
from imgpack.dataset.source import Rejection
from imgpack.errors import DamagedError, ImgpackError
from imgpack.images.decode import extension
from imgpack.options import OpenOptions
from imgpack.packers.prepare import in_tasks
from imgpack.packers.publish import check_apart
from imgpack.packers.summary import progress_bar
from imgpack.readers.api import WHOLE, open_splits
from imgpack.storage.place import join

RENAMED = "imgpack-renamed"
_BAD_NAME = (errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG, errno.EINVAL, errno.EILSEQ)


@dataclasses.dataclass
class Unpacked:
    count: int = 0
    rewritten: int = 0  # when they were packed, so they differ from the source's files
    renamed: list[tuple[str, str]] = dataclasses.field(default_factory=list)  # key, and the name it got instead
    damaged: list[Rejection] = dataclasses.field(default_factory=list)
    labels_in_folders: bool = True


def unpack(path: str, target: str, options: OpenOptions) -> Unpacked:
    root, result = Path(target).expanduser(), Unpacked()
    check_apart(str(root), [path])
    splits = open_splits(path, options)
    # With nothing there, no link can lead outside and no file can be lost.
    if root.exists() and (not root.is_dir() or any(root.iterdir())):
        raise ImgpackError(f"{target}: the target is not an empty folder. Choose a new one.")
    root.mkdir(parents=True, exist_ok=True)
    with progress_bar("Unpacking", sum(map(len, splits.values())), None) as advance:
        for split, dataset in splits.items():
            folder = _folder_of(split, dataset)
            for number, sample in _samples(dataset, folder, result):
                _place(root, folder, sample, f"{split or 'sample'}-{number:09d}", result)
                result.labels_in_folders &= _label_is_folder(sample, dataset._classes)
                advance(1)
            result.rewritten += _rewritten(dataset)
    if result.labels_in_folders:
        _restore_empty_classes(root, splits)
    return result


def _folder_of(split: str, dataset: Dataset) -> str:
    manifest = getattr(dataset._source, "manifest", None)
    return WHOLE if manifest and manifest.options.get("split") else split  # --split divided what was one tree


def _samples(dataset: Dataset, folder: str, result: Unpacked) -> Iterator[tuple[int, Sample]]:
    """All that are sound, in the order in which they are stored."""
    pending = in_tasks(dataset, dataset._source.disk_order(dataset._rows(np.arange(len(dataset)))))[::-1]
    while pending:
        indices = pending.pop()
        try:
            yield from zip(indices.tolist(), dataset.read(indices), strict=True)
        except DamagedError as error:
            if len(indices) > 1:
                pending += list(indices.reshape(-1, 1))[::-1]
            else:
                (key,) = dataset._source.keys(dataset._rows(indices))
                result.damaged.append(Rejection(join(folder, key), str(error)))


def _is_plain(key: str) -> bool:
    return "\0" not in key and not {"", ".", "..", RENAMED} & set(key.split("/"))


def _place(root: Path, folder: str, sample: Sample, stand_in: str, result: Unpacked) -> None:
    result.count += 1
    try:
        if _is_plain(sample.key):
            return _create(f"{root}/{join(folder, sample.key)}", sample.data)
    except OSError as error:
        if error.errno not in _BAD_NAME:
            raise
    name = f"{RENAMED}/{stand_in}.{extension(sample.data)}"
    _create(f"{root}/{name}", sample.data)
    result.renamed.append((sample.key, name))


def _create(path: str, data: bytes) -> None:
    if not os.path.isdir(folder := os.path.dirname(path)):
        os.makedirs(folder)
    with open(path, "xb", buffering=1 << 20) as file:
        try:
            file.write(data)
            file.flush()
        except BaseException:
            os.unlink(path)  # half an image must not pass for a whole one
            raise


def _label_is_folder(sample: Sample, classes: list[str]) -> bool:
    if sample.extras or not isinstance(sample.label, int):
        return not sample.extras and sample.label is None
    return 0 <= sample.label < len(classes) and sample.key.startswith(classes[sample.label] + "/")


def _rewritten(dataset: Dataset) -> int:
    source, rows = dataset._source, dataset._rows(np.arange(len(dataset)))
    if source.column("source_crc") is None:
        return 0
    differs = [source.values(name, rows) != source.values(f"source_{name}", rows) for name in ("size", "crc")]
    return int((differs[0] | differs[1]).sum())


def _restore_empty_classes(root: Path, splits: dict[str, Dataset]) -> None:
    """An empty class folder holds a class number, so without it the tree would get other labels."""
    labelled = {split: dataset for split, dataset in splits.items() if dataset.labels is not None}
    used = {label for dataset in labelled.values() for label in np.unique(np.asarray(dataset.labels)).tolist()}
    for split, dataset in list(labelled.items())[:1]:
        for label, name in enumerate(dataset.classes):
            if label not in used and _is_plain(name) and "/" not in name:
                with contextlib.suppress(OSError):
                    (root / _folder_of(split, dataset) / name).mkdir()
