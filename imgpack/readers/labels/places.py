"""Finds a table that is named by its place within the source, which may be an archive."""

import os
import posixpath
from collections.abc import Mapping

from imgpack.dataset import View
from imgpack.readers.folders.archive import TarTree, ZipTree
from imgpack.readers.folders.listing import Listing, TreeSource
from imgpack.readers.folders.tree import Tree
from imgpack.tables import TemporaryPath

Parts = Mapping[str, View | Listing]


def files_in_parts(name: str, parts: Parts) -> dict[str, list[str]]:
    """The local files that a name such as _classes.csv stands for, each with the parts that it is for.

    It is looked for in each part's folder, and then above it, as far as the source reaches.
    """
    if os.path.exists(name):
        return {}
    files: dict[str, list[str]] = {}
    local: dict[str, str | None] = {}  # by the path within the source, so that parts share one copy
    for part, content in parts.items():
        tree = _tree_of(content)
        for folder in _folders_up_to(content.path, tree):
            path = posixpath.normpath(posixpath.join(folder, name))
            if tree and os.path.abspath(name).startswith(tree.path + "/"):  # as in set.zip/labels.csv
                path = os.path.abspath(name)
            if path not in local:
                local[path] = _local_file(path, tree)
            if file := local[path]:
                files.setdefault(file, []).append(part)
                break
    return files


def _tree_of(part: View | Listing) -> Tree | None:
    if isinstance(part, Listing):
        return part.tree
    return part.source.tree if isinstance(part.source, TreeSource) else None


def _folders_up_to(folder: str, tree: Tree | None) -> list[str]:
    folders = [folder]
    while tree and folders[-1].startswith(tree.path + "/"):
        folders.append(posixpath.dirname(folders[-1]))
    return folders


def _local_file(path: str, tree: Tree | None) -> str | None:
    if not isinstance(tree, ZipTree | TarTree):
        return path if os.path.isfile(path) else None
    key = path.removeprefix(tree.path + "/")
    if key == path or not any(entry.key == key and not entry.is_folder for entry in tree.walk()):
        return None
    return TemporaryPath.holding(f"{os.path.basename(tree.path)}/{key}", tree.read_file(key))
