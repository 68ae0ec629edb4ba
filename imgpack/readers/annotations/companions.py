"""Files that each go with one image: masks, pairs, and texts of boxes or captions."""

import os
import posixpath
import zipfile
from collections import defaultdict
from collections.abc import Collection

from imgpack.errors import ImgpackError, counted, listed, warn
from imgpack.options import OpenOptions
from imgpack.readers.annotations.gallery import Gallery
from imgpack.readers.folders.archive import TarTree, ZipTree
from imgpack.readers.folders.listing import TreeSource
from imgpack.readers.folders.names import TAR_SUFFIX, is_hidden, suffix
from imgpack.readers.folders.patterns import WILDCARD, SelectedFiles, expression_of, split_pattern, wild_part
from imgpack.readers.folders.remote import RemoteTree
from imgpack.readers.folders.tree import Entry, LocalTree, Tree
from imgpack.readers.labels.matching import Match
from imgpack.storage import is_url
from imgpack.storage.remote.store import Store

_CLASS_LISTS = ("classes.txt", "labels.txt")  # that labelling tools leave among their files


def tree_at(where: str, options: OpenOptions) -> Tree | None:
    """The files of a folder, a pattern or an archive; None for anything else."""
    if is_url(where):
        folder, pattern = split_pattern(where) if "*" in where else (where, "")
        store = Store(folder, options.storage_options)
        return RemoteTree.matching(store, pattern) if (info := store.find("")) and info.is_folder else None
    path = os.path.abspath(os.path.expanduser(where))
    if os.path.isdir(path):
        return LocalTree(path)
    if not os.path.exists(path):
        return SelectedFiles.matching(path) if WILDCARD.search(path) else None
    if suffix(path) == "zip" and zipfile.is_zipfile(path):
        archive = ZipTree(path)
        return archive if sum(not (x.is_folder or is_hidden(x.key)) for x in archive.walk()) > 1 else None  # or a table
    return TarTree(path) if TAR_SUFFIX.search(path) else None


class Companions:
    def __init__(self, where: str, tree: Tree, suffixes: Collection[str]) -> None:
        self.where, self.tree = where, tree
        files = (entry for entry in tree.walk() if not (entry.is_folder or is_hidden(entry.key)))
        self.files = sorted(entry for entry in files if suffix(entry.key) in suffixes)

    @property
    def paths(self) -> list[str]:
        return [f"{self.tree.path}/{entry.key}" for entry in self.files]

    def matched(self, gallery: Gallery, what: str, kind: str | None = None) -> dict[int, Entry]:
        """Each image's file, of those with the suffix `kind`. They go by path, or by what wildcards stand for."""
        files = [entry for entry in self.files if kind in (None, suffix(entry.key))]
        files = [entry for entry in files if posixpath.basename(entry.key) not in _CLASS_LISTS]
        if not files:
            raise ImgpackError(f"{self.where}: no {what} files found. Check the path.")
        names = _names(self.tree, [entry.key for entry in files])
        ways = [gallery.find(names, list(gallery.views), called) for called in _ways_to_call(gallery)]
        found: dict[int, list[Entry]] = defaultdict(list)
        for at, image in _in_one_folder(gallery, names, max(ways, key=_count), self.where).items():
            found[image].append(files[at])
        if not found:
            raise gallery.none_found(self.where, "files", [entry.key for entry in files])
        for image, entries in found.items():
            if len(entries) > 1:
                gallery.reject(image, f"its {what} could be any of {listed((entry.key for entry in entries), 3)}")
            elif entries[0].problem:
                gallery.reject(image, f"its {what} {entries[0].key} cannot be read: {entries[0].problem}")
        used = {entry.key for entries in found.values() for entry in entries}
        account_for_strays(gallery, self.where, [entry.key for entry in files], used, what)
        return {image: entries[0] for image, entries in found.items()}


def account_for_strays(gallery: Gallery, where: str, files: list[str], used: set[str], what: str) -> None:
    """Files that no image took. Those that lie apart from the used ones are another split's."""
    strays = [key for key in files if key not in used and posixpath.basename(key) not in _CLASS_LISTS]
    gallery.skipped[f"{what} files with no image"] += len(strays)
    folders = tuple({key[: key.rfind("/") + 1] for key in used})
    if near := [key for key in strays if key.startswith(folders)]:
        cause = f"{counted(len(near), 'file')} ({listed(near, 3)}) found no image in {gallery.path}"
        warn(f"{where}: {cause}. If they are not another split's, restore the images or correct the names.")


def _names(tree: Tree, keys: list[str]) -> list[str]:
    if "*" not in tree.selection:
        return [posixpath.splitext(key)[0] for key in keys]
    expression = expression_of(tree.selection)
    return [wild_part(expression, key) for key in keys]


def _ways_to_call(gallery: Gallery) -> list[list[str]]:
    by_wildcards = list(gallery.keys)
    for part, numbers in gallery.numbers.items():
        source = gallery.views[part].source
        if isinstance(source, TreeSource) and "*" in source.tree.selection:
            keys = [source.prefix + gallery.keys[image] for image in numbers]
            by_wildcards[numbers.start : numbers.stop] = _names(source.tree, keys)
    return [gallery.keys] if by_wildcards == gallery.keys else [by_wildcards, gallery.keys]


def _count(matches: list[Match]) -> int:
    return sum(len(match.images) == 1 for match in matches)


def _in_one_folder(gallery: Gallery, names: list[str], matches: list[Match], where: str) -> dict[int, int]:
    """Each file's image. `train/1.png` must not stand in for a missing `val/1.png`, so a part's share a folder."""
    by_part: dict[str, dict[str, dict[int, int]]] = defaultdict(lambda: defaultdict(dict))
    for at, (name, (images, depth)) in enumerate(zip(names, matches, strict=True)):
        if len(images) == 1:
            by_part[gallery.parts[images[0]]]["/".join(name.split("/")[:-depth])][at] = images[0]
    chosen: dict[int, int] = {}
    for folders in by_part.values():
        if "" not in folders and len(folders) > 1:
            raise ImgpackError(f"{where}: files in each of {listed(folders, 4)} fit the images. Give one of those.")
        chosen |= folders.get("") or next(iter(folders.values()))
    return chosen
