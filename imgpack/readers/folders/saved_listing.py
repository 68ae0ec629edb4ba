"""Opens a large, indexed image folder without listing it.

Adding, removing or moving a file changes its folder's time, so those times prove that the saved list still holds.
A file that was edited in place fails its checksum when it is read.
"""

import os
from collections import Counter
from typing import Any

from imgpack.dataset import Rejection, View
from imgpack.options import OpenOptions
from imgpack.readers.folders.listing import TreeSource
from imgpack.readers.folders.names import is_hidden
from imgpack.readers.folders.tree import LocalTree
from imgpack.readers.saved import Slot
from imgpack.storage import file_stamp

LEAST_IMAGES = 10_000  # fewer are listed in a moment, which also notices edits in place


def _is_plain(options: OpenOptions) -> bool:
    of_reading = {name: getattr(options, name) for name in ("index_dir", "cache_dir", "cache_size", "max_pixels")}
    return (
        options.labels is None
        and options.classes is None
        and options == OpenOptions(verify=options.verify, **of_reading)
    )


def folder_times(path: str) -> dict[str, int]:
    """Returns the modification time of each folder. Call it before listing, so that a change meanwhile is noticed."""
    folders = [path, *(f"{path}/{entry.key}" for entry in LocalTree(path).walk() if entry.is_folder)]
    return {folder: os.stat(folder).st_mtime_ns for folder in folders}


def listing_notes(view: View, times: dict[str, int], options: OpenOptions) -> dict[str, Any]:
    """What to save beside the index; nothing if opening the folder by itself would give another dataset."""
    path = view.path
    own = {folder[len(path) :]: time for folder, time in times.items() if f"{folder}/".startswith(f"{path}/")}
    tops = sorted(name[1:] for name in own if name.count("/") == 1 and not is_hidden(f"{name[1:]}/x"))
    if not own or len(view) < LEAST_IMAGES or not _is_plain(options) or view.classes not in (tops, []):
        return {}
    return {"times": own, "classes": view.classes, "rejected": view.rejected, "skipped": view.skipped}


def open_saved_listing(path: Any, options: OpenOptions) -> View | None:
    if not isinstance(path, str | os.PathLike) or not _is_plain(options) or options.cache_dir:
        return None
    folder = os.path.abspath(os.path.expanduser(path))
    saved = Slot(folder, options.index_dir).load(None)
    if saved is None or "times" not in saved.notes:
        return None
    for name, time in saved.notes["times"].items():
        if not (stamp := file_stamp(folder + name)) or stamp.modified != time:
            return None
    source = TreeSource(LocalTree(folder), "", saved.index, saved.notes["classes"])
    source.seek_files = saved.seek_files(1)
    source.verify = options.verify
    rejected = [Rejection(*each) for each in saved.notes["rejected"]]
    return View(source, rejected, Counter(saved.notes["skipped"]), options.max_pixels)
