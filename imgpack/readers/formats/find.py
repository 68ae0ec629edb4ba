"""Finds the data files that a pattern or a folder stands for."""

import fnmatch
import functools
import glob
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import PurePosixPath

from imgpack.dataset.manifest import MANIFEST, STAGING
from imgpack.errors import DamagedError, ImgpackError, warn
from imgpack.layouts.folder_indexes import decompressed_name
from imgpack.readers.folders.listing import is_image_file
from imgpack.readers.folders.names import is_hidden, split_in, suffix
from imgpack.readers.folders.tree import Entry, Tree
from imgpack.readers.formats.datafile import DataFile, read_if_there
from imgpack.readers.formats.listed import as_listed
from imgpack.readers.formats.records import is_image
from imgpack.readers.formats.registry import DATA_NAME, READERS, SHARD_NAME, TAR_SUFFIX
from imgpack.readers.pack import check_holds_no_packs
from imgpack.signatures import refusal, unread_format

_NUMBERED = re.compile(r"(.*?)([0-9]+)-of-([0-9]+)[^/]*")
_BRACES = re.compile(r"\{(?:([0-9]+)\.\.([0-9]+)|([^{}]*,[^{}]*))\}")
_OF_ONE_RESOLUTION = re.compile(r"(.*)-r[0-9]{2}\.tfrecords")
_CACHED_STEP = re.compile(r"cache-[0-9a-f]{16}\w*\.arrow")  # `datasets` saves what `map` gives beside the data
_EMPTY_TAR = 10240  # the most zeros that tar writes for no members
_MOST_ILLUSTRATIONS = 10  # pictures that may come with data files, as those of a README do


def expand(pattern: str) -> list[str]:
    """The files of `shard-{000..009}.tar`, `{a,b}.tar` or `train-*`. Braces name files, which must all exist."""
    paths = []
    for spelled in expand_braces(pattern):
        found = [spelled] if os.path.isfile(spelled) else in_natural_order(glob.glob(spelled))
        found = [os.path.join(path, "data.mdb") if os.path.isdir(path) else path for path in found]
        found = [path for path in found if path == spelled or _is_data(path)]
        if not found:
            raise ImgpackError(f"{spelled}: no such file or folder. Check the path.")
        paths += found
    if len(set(paths)) < len(paths):
        raise ImgpackError(f"{pattern}: this names a file twice, which would repeat its samples. Name each once.")
    return paths


def expand_braces(pattern: str) -> Iterator[str]:
    """`{00..100}` is padded to its first number's width. `braceexpand` would pad to three, and so miss such files."""
    if not (match := _BRACES.search(pattern)):
        yield pattern
        return
    first, last, listed = match.groups()
    width = len(first) if first and first.startswith("0") else 0
    for choice in listed.split(",") if listed else (f"{n:0{width}d}" for n in range(int(first), int(last) + 1)):
        yield from expand_braces(pattern[: match.start()] + choice + pattern[match.end() :])


def matching(names: Iterable[str], pattern: str) -> list[str]:
    """The names that fit a pattern without braces. As on a disk, a wildcard does not reach into a folder."""
    return [name for name in fnmatch.filter(names, pattern) if name.count("/") == pattern.count("/")]


def in_natural_order(paths: Iterable[str]) -> list[str]:
    return sorted(paths, key=_natural)


def _natural(path: str) -> list[tuple[str, int]]:
    return [(text, int(digits or -1)) for text, digits in re.findall(r"([^0-9]*)([0-9]{0,18})", path)]


def _is_data(path: str) -> bool:
    """A file that is named as data counts even if it is not readable as such, so that it is not passed over."""
    name = os.path.basename(path)
    if name == "lock.mdb" or name.endswith(("-lock", ".seek", ".idx")) or _CACHED_STEP.fullmatch(name):
        return False
    return bool(DATA_NAME.search(path)) or (os.path.isfile(path) and DataFile.local(path).format() is not None)


def other_files(tree: Tree, has_table: bool) -> list[Entry] | None:
    """Returns a folder's files other than a few illustrations, or None if it is an image folder."""
    images = list[Entry]()
    others = list[Entry]()
    for entry in tree.walk():
        if entry.key.rpartition("/")[2] in (MANIFEST, STAGING):
            others.append(entry)
        elif not entry.is_folder and not is_hidden(entry.key):
            (images if is_image_file(tree, entry) else others).append(entry)
            if len(images) > (0 if has_table else _MOST_ILLUSTRATIONS):
                return None
    if images:
        data_bytes = sum(entry.size for entry in others if _holds_samples(tree, entry.key))
        folders = {image.key.partition("/")[0] for image in images if "/" in image.key}
        if len(folders) > 1 or data_bytes <= sum(image.size for image in images):
            return None
        cause = f"its data files are read, and not the {len(images)} pictures beside them, such as {min(images).key!r}"
        warn(f"{tree.path}: {cause}. Name the files with a pattern to confirm it, or give the pictures' own folder.")
    return others


def _holds_samples(tree: Tree, key: str) -> bool:
    if suffix(key) == "parquet" and not tree.is_remote:
        return not _is_table_only(DataFile.local(f"{tree.path}/{key}"), "parquet")
    return SHARD_NAME.search(key) is not None


def _is_table_only(file: DataFile, format: str | None) -> bool:
    return format is not None and READERS[format].may_be_table and READERS[format].module.is_table_only(file)


def data_files(tree: Tree, has_table: bool) -> list[str]:
    """The data files in a folder; none if it is an image folder."""
    others = [entry.key for entry in other_files(tree, has_table) or ()]
    check_holds_no_packs(tree.path, others)
    keys = in_natural_order(key for key in others if _is_data(f"{tree.path}/{key}"))
    keys = whole_series(tree.path, keys, others, functools.partial(read_if_there, tree.path))
    return [f"{tree.path}/{key}" for key in keys]


def whole_series(
    path: str, keys: list[str], all_keys: Collection[str], read: Callable[[str], bytes | None]
) -> list[str]:
    """Returns a folder's data files, as any index lists them.

    It raises if they mix splits, and warns of missing shards.
    """
    splits = {split: key for key in reversed(keys) if (split := split_in(key))}  # each split's first file
    if len(splits) > 1:
        example = re.sub(r"[0-9]+-of-[0-9]+|[0-9]{2,}(?=\.[^/]*$)", "*", splits.get("train") or min(splits.values()))
        outermost_first = reversed(PurePosixPath(example).parents)
        example = next((str(folder) for folder in outermost_first if split_in(folder.name)), example)
        cause = f"its files are of several splits ({', '.join(sorted(splits))})"
        raise ImgpackError(f"{path}: {cause}. Name the files of one, such as '{path}/{example}'.")
    keys = as_listed(path, keys, all_keys, read)
    _warn_of_missing(path, keys)
    return keys


def _warn_of_missing(path: str, keys: list[str]) -> None:
    series: dict[tuple[str, int], set[str]] = {}
    for match in filter(None, map(_NUMBERED.fullmatch, keys)):
        series.setdefault((match[1], int(match[3])), set()).add(match[2])
    for (start, total), present in series.items():
        if len(present) < total:
            warn(f"{path}: it has {len(present)} of the {total} files {start}*. Fetch the rest, or name these.")


def one_format(path: str, paths: list[str]) -> tuple[str, list[str]]:
    """The files' format, and the files without the tables that come with them."""
    _check_resolutions(path, paths)
    once = {decompressed_name(name): name for name in paths}
    files = [DataFile.local(name) for name in once.values()]
    formats = {file.path: file.format() for file in files}
    if len(files) > 1:
        files = [file for file in files if not _is_table_only(file, formats[file.path])] or files
    kinds = sorted({kind for file in files if (kind := formats[file.path])})
    for file in files:
        if formats[file.path]:
            continue
        # Writers leave such shards when they have no samples for them, and so does a failed copy.
        is_empty_tfrecord = kinds == ["tfrecord"] and not file.size
        is_empty_tar = kinds == ["webdataset"] and TAR_SUFFIX.search(file.path) and is_blank(file)
        if not (is_empty_tfrecord or is_empty_tar):
            raise not_data(file)
        warn(f"{file.path}: the file is empty. Check that it is whole.")
    if kinds == ["webdataset"]:  # an empty TFRecord file reads as any other
        files = [file for file in files if formats[file.path]]
    if len(kinds) > 1:
        raise ImgpackError(f"{path}: its files are of several formats ({', '.join(kinds)}). Name those of one.")
    return kinds[0], [file.path for file in files]


def _check_resolutions(path: str, paths: list[str]) -> None:
    """StyleGAN writes all the images again for each resolution, and their labels to a file of their own."""
    by_name: dict[str, list[str]] = {}
    for match in filter(None, map(_OF_ONE_RESOLUTION.fullmatch, paths)):
        by_name.setdefault(match[1], []).append(match[0])
    for name, files in by_name.items():
        if len(files) > 1:
            cause = "its files hold the same images at several resolutions, as StyleGAN writes them"
            raise ImgpackError(f"{path}: {cause}. Name one, such as the largest, {max(files)}.")
        if os.path.isfile(labels := f"{name}-rxx.labels"):
            remedy = (
                "Load it with numpy.load, and save each row's class beside its sample's key in a table for --labels."
            )
            warn(f"{labels}: StyleGAN's labels are not read. {remedy}")


def is_blank(file: DataFile) -> bool:
    """Whether the file is empty, or has only the zeros of a tar without members."""
    head = file.head(_EMPTY_TAR + 1)
    return len(head) <= _EMPTY_TAR and not any(head)


def not_data(file: DataFile) -> ImgpackError:
    """Returns the error for a file that is in none of the formats."""
    head = file.head()
    if not head:
        return DamagedError(f"{file.path}: the file is empty. Get a whole copy.")
    if is_image(head):
        return ImgpackError(f"{file.path}: it is a single image. Give the folder that holds the images.")
    if signature := unread_format(head, file.path):
        return ImgpackError(f"{file.path}: {refusal(signature)}")
    if b"\0" not in head and len(head) > 3 and head.decode("utf-8", "replace")[:-3].count("\ufffd") == 0:
        remedy = "Give the folder that holds the images; a table of their labels goes in --labels."
        return ImgpackError(f"{file.path}: it is a text file. {remedy}")
    cause = f"{file.path}: it is not a {', '.join(reader.title for reader in READERS.values())} or zip file"
    if DATA_NAME.search(file.path):
        return DamagedError(f"{cause}, though it is named as one. Get a whole copy.")
    return ImgpackError(f"{cause}. Save its images as files, with the tool that wrote it.")
