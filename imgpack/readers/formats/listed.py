"""Follows the indexes that other tools keep in their folders, so that no shard is left out or read twice."""

import contextlib
import functools
import posixpath
from collections.abc import Callable, Collection

from imgpack.errors import DamagedError, ImgpackError, listed, warn
from imgpack.layouts.folder_indexes import arrow_splits, decompressed_name
from imgpack.readers.folders.names import SPLITS
from imgpack.readers.formats.registry import READERS
from imgpack.storage.place import Place, is_relative_name


def split_folders(place: Place) -> dict[str, str]:
    """The folder of each split, if this is a DatasetDict's."""

    def beside(name: str) -> bytes | None:
        with contextlib.suppress(OSError, ImgpackError):  # the path may be a file's, or a pattern
            return place.read(name)
        return None

    names = [name for name in arrow_splits(beside) or () if is_relative_name(name)]
    folders = {split: name for split in SPLITS.values() for name in names if SPLITS.get(name.lower()) == split}
    if len(names) > max(len(folders), 1):
        remedy = f"Open one of its folders, such as {place.path(names[0])}"
        raise ImgpackError(f"{place.root}: its splits ({listed(names, 8)}) are not just train, val and test. {remedy}.")
    return folders


def listed_files(folder: str, read: Callable[[str], bytes | None]) -> Collection[str]:
    """The data files that a folder's index lists; none if it has no index."""

    @functools.cache
    def beside(name: str) -> bytes | None:
        return read(posixpath.join(folder, name))

    return next(filter(None, (reader.files and reader.files(beside) for reader in READERS.values())), ())


def as_listed(root: str, keys: list[str], all_keys: Collection[str], read: Callable[[str], bytes | None]) -> list[str]:
    """Returns the data files `keys`. In a folder that has an index, the index decides the files and their order."""
    present = set(all_keys)
    governed = set[str]()
    in_order = list[str]()
    names = {reader.index_name for reader in READERS.values()}
    indexes = [key for key in all_keys if posixpath.basename(key) in names]
    for index in sorted(indexes, key=lambda key: (key.count("/"), len(key), key)):
        folder = posixpath.dirname(index)
        if folder in governed:  # MDS's merged index lists its subfolders' shards
            continue
        files = listed_files(folder, read)
        wanted = [posixpath.normpath(posixpath.join(folder, name)) for name in files]
        found = [key if key in present else decompressed_name(key) for key in wanted]
        if missing := [key for key, there in zip(wanted, found, strict=True) if there not in present]:
            cause = f"it lacks {len(missing)} of the {len(wanted)} files that {index} lists, such as {missing[0]}"
            raise DamagedError(f"{root}: {cause}. Fetch the rest, or name those that are there with a pattern.")
        governed.update(map(posixpath.dirname, found))
        in_order += found
    known = set(map(decompressed_name, in_order))
    if strays := [key for key in keys if posixpath.dirname(key) in governed and decompressed_name(key) not in known]:
        cause = f"its index does not list {listed(strays, 3)}, so they are not read"
        warn(f"{root}: {cause}. Remove them if they are left from an earlier run, or name the files with a pattern.")
    return in_order + [key for key in keys if posixpath.dirname(key) not in governed]
