"""Opens a large, indexed image folder without listing it.

Adding, removing or moving a file changes its folder's time, so those times prove that the saved list still holds.
A file that was edited in place fails its checksum when it is read.
"""

import os
from collections import Counter
from typing import Any

from imgpack.dataset import Dataset
from imgpack.dataset.source import Rejection
from imgpack.options import OpenOptions
from imgpack.readers.folders.listing import Folder, TreeSource, is_hidden
from imgpack.readers.saved import Slot

LEAST_IMAGES = 10_000  # fewer are listed in a moment, which also notices edits in place


def _is_plain(options: OpenOptions) -> bool:
    return options.labels is None and options.classes is None and not options.numeric_classes


def folder_times(path: str) -> dict[str, int]:
    """To be taken before the folder is listed."""
    folders = [path, *(f"{path}/{entry.key}" for entry in Folder(path).walk() if entry.is_folder)]
    return {folder: os.stat(folder).st_mtime_ns for folder in folders}


def snapshot_notes(dataset: Dataset, times: dict[str, int], options: OpenOptions) -> dict[str, Any]:
    """What to save beside the index; nothing if opening the folder by itself would give another dataset."""
    path = dataset._source.path
    own = {folder[len(path) :]: time for folder, time in times.items() if f"{folder}/".startswith(f"{path}/")}
    tops = sorted(name[1:] for name in own if name.count("/") == 1 and not is_hidden(f"{name[1:]}/x"))
    if not own or len(dataset) < LEAST_IMAGES or not _is_plain(options) or dataset.classes not in (tops, []):
        return {}
    return {"times": own, "classes": dataset.classes, "rejected": dataset._rejected, "skipped": dataset._skipped}


def open_snapshot(path: Any, options: OpenOptions) -> Dataset | None:
    if not isinstance(path, str | os.PathLike) or not _is_plain(options) or options.cache_dir:
        return None
    folder = os.path.abspath(os.path.expanduser(path))
    saved = Slot(folder, options.index_dir).peek()
    if saved is None or "times" not in saved.notes:
        return None
    try:
        if any(os.stat(folder + name).st_mtime_ns != time for name, time in saved.notes["times"].items()):
            return None
    except OSError:
        return None
    source = TreeSource(Folder(folder), "", saved.index, saved.notes["classes"])
    source.seek_files, source.verify = saved.seek_files(1), options.verify
    rejected = [Rejection(*each) for each in saved.notes["rejected"]]
    dataset = Dataset(source, rejected, Counter(saved.notes["skipped"]).elements())
    dataset._max_pixels = options.max_pixels
    return dataset
