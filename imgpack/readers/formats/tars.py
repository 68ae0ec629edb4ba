"""Tells whether tars are WebDataset shards, an archive of an image folder, or an archive for each class."""

import os
import re

from imgpack.errors import ImgpackError, listed, warn
from imgpack.layouts import tar
from imgpack.options import OpenOptions
from imgpack.readers.folders.archive import TarTree
from imgpack.readers.folders.names import IMAGE_SUFFIXES, is_hidden, is_only_a_container, suffix, suggests_a_container
from imgpack.readers.formats.datafile import DataFile
from imgpack.readers.formats.registry import TAR_SUFFIX
from imgpack.readers.formats.webdataset import first_members, is_shard

_SHARD_NUMBER = re.compile(r"(^|[-_. ])(0[0-9]+|[0-9]{4,})$|[0-9]-of-[0-9]|[0-9a-f]{16}")


def as_tree(path: str, paths: list[str], options: OpenOptions) -> TarTree | None:
    """Returns the tars as a tree of images, or None if they are WebDataset shards."""
    if options.image_key or options.label_key:
        return None
    if options.inner_columns:
        return _holding_files(paths, options.inner_columns)
    if by_class := class_archives(path, paths, options):
        return by_class
    if is_shard(DataFile.local(paths[0])):
        return None
    if len(paths) == 1:
        return TarTree(paths[0])
    cause = "this is an archive of an image folder, not a WebDataset shard"
    remedy = "Open such archives one by one, or as a list; or name the shards' image with --image-key."
    raise ImgpackError(f"{paths[0]}: {cause}. {remedy}")


def _holding_files(paths: list[str], names: list[str]) -> TarTree | None:
    """The archive, if these names are those of tables in it, and not of each sample's members."""
    if len(paths) > 1 or is_shard(DataFile.local(paths[0])):
        return None
    tree = TarTree(paths[0])
    keys = [f"{tree.path}/{entry.key}" for entry in tree.walk()]
    for name in names:
        if not any(f"/{key}".endswith(f"/{name}") for key in keys):
            return None
    return tree


def class_archives(path: str, paths: list[str], options: OpenOptions) -> TarTree | None:
    return TarTree(path, paths) if are_class_archives(path, paths, options) else None


def are_class_archives(path: str, paths: list[str], options: OpenOptions) -> bool:
    """Tars that hold only images, and whose names are not those of a series. Only the first is looked into."""
    if len(paths) < 2 or options.labels or options.no_labels or options.image_key or options.label_key is not None:
        return False
    stems = [TAR_SUFFIX.sub("", os.path.basename(each)) for each in paths]
    _, members = first_members(DataFile.local(paths[0]))
    paths_inside = [member.name.removeprefix("./") for member in members if member.kind == tar.FILE]
    files = [os.path.basename(name) for name in paths_inside if not is_hidden(name)]
    if not files or not all(suffix(name) in IMAGE_SUFFIXES for name in files):
        return False
    if options.class_depth or options.numeric_classes:
        return True
    if all(_SHARD_NUMBER.search(stem) or is_only_a_container(stem) for stem in stems):
        return False
    if _are_class_names(stems, files):
        return True
    cause = f"its tars ({listed(stems, 3)}) are read as shards with no labels, but may be one for each class"
    warn(f"{path}: {cause}. If they are, give --class-depth 1; --no-labels confirms it.")
    return False


def _are_class_names(stems: list[str], files_of_first: list[str]) -> bool:
    """Whether the tars are named as classes: by words, but not a series like `xaa` and `xab`; or by codes like `n0144`.

    The first tar's files must start with its code.
    """
    if any(map(suggests_a_container, stems)):
        return False
    if not re.search("[0-9]", "".join(stems)):
        return len({stem[:-1] for stem in stems[:2]}) > 1
    are_codes = all(re.fullmatch("[A-Za-z]+[0-9]+", stem) for stem in stems)
    return are_codes and all(name.startswith(stems[0] + "_") for name in files_of_first)
