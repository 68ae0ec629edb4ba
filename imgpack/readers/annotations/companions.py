"""Files that each go with one image: masks, pairs, and texts of boxes or captions."""

import os
import posixpath
import zipfile
from collections import defaultdict
from collections.abc import Collection

from imgpack.errors import ImgpackError, counted, listed, warn
from imgpack.options import OpenOptions
from imgpack.readers.annotations.catalogue import ImageCatalogue
from imgpack.readers.annotations.endings import around_numbers, file_endings, shared_ending, without_ending
from imgpack.readers.folders.archive import TarTree, ZipTree
from imgpack.readers.folders.listing import TreeSource
from imgpack.readers.folders.names import is_hidden, split_in, suffix
from imgpack.readers.folders.patterns import (
    WILDCARD,
    SelectedFiles,
    expression_of,
    pattern_under,
    split_pattern,
    wild_part,
)
from imgpack.readers.folders.remote import RemoteTree
from imgpack.readers.folders.tree import Entry, LocalTree, Tree
from imgpack.readers.formats.registry import TAR_SUFFIX
from imgpack.readers.labels.matching import Match
from imgpack.readers.remedies import Alternative, WrongPlaceError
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
        files = sum(not (entry.is_folder or is_hidden(entry.key)) for entry in archive.walk())
        return archive if files > 1 else None  # a single file is a table
    return TarTree(path) if TAR_SUFFIX.search(path) else None


class Companions:
    def __init__(self, where: str, tree: Tree, suffixes: Collection[str]) -> None:
        self.where = where
        self.tree = tree
        files = (entry for entry in tree.walk() if not (entry.is_folder or is_hidden(entry.key)))
        self.files = sorted(entry for entry in files if suffix(entry.key) in suffixes)

    @property
    def paths(self) -> list[str]:
        return [f"{self.tree.path}/{entry.key}" for entry in self.files]

    def matched(self, catalogue: ImageCatalogue, what: str, kind: str | None = None) -> dict[int, Entry]:
        """Returns each image's file, of those with the suffix `kind`.

        Files match by path, or by the text that a pattern's wildcards matched.
        """
        files = [entry for entry in self.files if kind in (None, suffix(entry.key))]
        files = [entry for entry in files if posixpath.basename(entry.key) not in _CLASS_LISTS]
        if not files:
            raise ImgpackError(f"{self.where}: no {what} files found. Check the path.")
        keys = [entry.key for entry in files]
        names, matches = self._best_matches(keys, catalogue)
        found: dict[int, list[Entry]] = defaultdict(list)
        for at, image in self._in_one_folder(catalogue, names, matches).items():
            found[image].append(files[at])
        if not found:
            raise self._none_found(keys, catalogue)
        for image, entries in found.items():
            if len(entries) > 1:
                catalogue.reject(image, f"its {what} could be any of {listed((entry.key for entry in entries), 3)}")
            elif entries[0].problem:
                catalogue.reject(image, f"its {what} {entries[0].key} cannot be read: {entries[0].problem}")
        used = {entry.key for entries in found.values() for entry in entries}
        account_for_strays(catalogue, self.where, [entry.key for entry in files], used, what)
        return {image: entries[0] for image, entries in found.items()}

    def _best_matches(self, keys: list[str], catalogue: ImageCatalogue) -> tuple[list[str], list[Match]]:
        """Returns the image name in each file's name, and its match.

        If few names match, an ending such as `_mask` is removed.
        """
        parts = list(catalogue.views)
        names = _names(self.tree, keys)
        ways = _ways_to_call(catalogue)
        exact = max((catalogue.find(names, parts, called) for called in ways), key=_count)
        if 2 * _count(exact) >= min(len(names), len(catalogue)):
            return names, exact
        shortened, of_images = _without_endings(catalogue)
        tried = [(called, file_endings(names, called, [])) for called in ways]
        tried.append((shortened, file_endings(names, shortened, of_images)))
        called, endings = max(tried, key=lambda each: max(each[1].values(), default=0))
        most = max(endings.values(), default=0)
        if most <= 2 * _count(exact):
            return names, exact
        ending, *rivals = sorted(each for each, count in endings.items() if 2 * count > most)
        if rivals:
            raise self._several_endings([ending, *rivals], keys, names)
        names = [name.removesuffix(ending) if name.endswith(ending) else "" for name in names]
        return names, catalogue.find(names, parts, called)

    def _several_endings(self, endings: list[str], keys: list[str], names: list[str]) -> ImgpackError:
        cause = f"its images each have several files, whose names end in {listed(map(repr, endings), 6)}"
        patterns = []
        for ending in filter(None, endings):
            own = [key for key, name in zip(keys, names, strict=True) if name.endswith(ending)]
            patterns.append(pattern_under(self.tree.path, own, f"*{ending}"))
        remedy = f"Choose one with a pattern such as '**/*{endings[-1]}.*'."
        return WrongPlaceError(self.where, cause, remedy, map(Alternative, patterns))

    def _in_one_folder(self, catalogue: ImageCatalogue, names: list[str], matches: list[Match]) -> dict[int, int]:
        """Maps files to images.

        A part's files must share a folder, so that `train/1.png` cannot replace a missing `val/1.png`.
        """
        by_part: dict[str, dict[str, dict[int, int]]] = defaultdict(lambda: defaultdict(dict))
        for at, (name, (images, depth)) in enumerate(zip(names, matches, strict=True)):
            if len(images) == 1:
                by_part[catalogue.parts[images[0]]]["/".join(name.split("/")[:-depth])][at] = images[0]
        chosen: dict[int, int] = {}
        for folders in by_part.values():
            if "" not in folders and len(folders) > 1:
                cause = f"files in each of {listed(folders, 4)} fit the images"
                inner = (Alternative(f"{self.tree.path}/{folder}") for folder in folders)
                raise WrongPlaceError(self.where, cause, "Give one of those.", inner)
            chosen |= folders.get("") or next(iter(folders.values()))
        return chosen

    def _none_found(self, keys: list[str], catalogue: ImageCatalogue) -> ImgpackError:
        """Names that start differently, as `image_1` and `mask_1` do, are only paired by patterns."""
        cause = f"none of its files ({listed(keys, 3)}) goes with just one image of {catalogue.path}"
        cause += f" ({listed(catalogue.keys, 3)})"
        remedy = "Check both paths; if the names differ, give each as a pattern whose * stands for what they share."
        ours = around_numbers(catalogue.keys)
        theirs = around_numbers(keys)
        splits = set(map(split_in, (ours, theirs))) - {None}
        source = pattern_under(catalogue.path, catalogue.keys, ours)
        may_pair = len(catalogue.views) == 1 and len(splits) < 2
        patterns = [Alternative(pattern_under(self.tree.path, keys, theirs), source)] if may_pair else []
        return WrongPlaceError(self.where, cause, remedy, patterns)


def account_for_strays(catalogue: ImageCatalogue, where: str, files: list[str], used: set[str], what: str) -> None:
    """Counts the files that matched no image.

    It warns only of those among the used files, since others may be another split's.
    """
    strays = [key for key in files if key not in used and posixpath.basename(key) not in _CLASS_LISTS]
    catalogue.skipped[f"{what} files with no image"] += len(strays)
    folders = tuple({key[: key.rfind("/") + 1] for key in used})
    if near := [key for key in strays if key.startswith(folders)]:
        cause = f"{counted(len(near), 'file')} ({listed(near, 3)}) found no image in {catalogue.path}"
        warn(f"{where}: {cause}. If they are not another split's, restore the images or correct the names.")


def _names(tree: Tree, keys: list[str]) -> list[str]:
    if "*" not in tree.selection:
        return [posixpath.splitext(key)[0] for key in keys]
    expression = expression_of(tree.selection)
    return [wild_part(expression, key) for key in keys]


def _ways_to_call(catalogue: ImageCatalogue) -> list[list[str]]:
    by_wildcards = list(catalogue.keys)
    for part, numbers in catalogue.numbers.items():
        source = catalogue.views[part].source
        if isinstance(source, TreeSource) and "*" in source.tree.selection:
            keys = [source.prefix + catalogue.keys[image] for image in numbers]
            by_wildcards[numbers.start : numbers.stop] = _names(source.tree, keys)
    return [catalogue.keys] if by_wildcards == catalogue.keys else [by_wildcards, catalogue.keys]


def _without_endings(catalogue: ImageCatalogue) -> tuple[list[str], list[str]]:
    """The keys less the ending that those of their part share; and those endings."""
    keys: list[str] = []
    endings = []
    for numbers in catalogue.numbers.values():
        own = catalogue.keys[numbers.start : numbers.stop]
        endings.append(shared_ending(own) if len(catalogue) > 1 else "")
        keys += (without_ending(key, endings[-1]) for key in own)
    return keys, endings


def _count(matches: list[Match]) -> int:
    return sum(len(match.images) == 1 for match in matches)
