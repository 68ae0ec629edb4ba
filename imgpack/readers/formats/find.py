"""Finds the data files that a pattern or a folder stands for."""

import glob
import os
import re
from collections.abc import Iterator

from imgpack.dataset.manifest import MANIFEST, STAGING
from imgpack.errors import DamagedError, ImgpackError, warn
from imgpack.readers.folders.listing import is_hidden, is_image_file
from imgpack.readers.folders.tree import Tree
from imgpack.readers.formats.datafile import DataFile
from imgpack.readers.formats.records import is_image, split_in
from imgpack.readers.pack import check_holds_no_packs

_PACKED = r"(\.(gz|bz2|xz|zlib|zz))?$"
_DATA_NAME = re.compile(r"(\.(tar|tgz|tfrec(ords?)?|parquet|h5|hdf5|beton|mdb)|-[0-9]+-of-[0-9]+)" + _PACKED, re.I)
_SHARD_NAME = re.compile(r"(\.(tfrec(ords?)?|beton|mdb)|[0-9]{3}\.tar|-of-[0-9]+(\.parquet)?)" + _PACKED, re.I)
_NUMBERED = re.compile(r"(.*?)([0-9]+)-of-([0-9]+)[^/]*")
_BRACES = re.compile(r"\{(?:([0-9]+)\.\.([0-9]+)|([^{}]*,[^{}]*))\}")
_SIGNATURES = {
    b"version https://git-lfs": "it is a Git LFS pointer, not the data. Run `git lfs pull`.",
    b"<": "it holds HTML or XML (a failed download?). Download it again.",
    b"\x93NUMPY": "it is a NumPy array. Save it as a uint8 dataset in HDF5, or as image files.",
    b"\x80": "it looks like a pickle, which can run code and is not opened. Save its images as files.",
    b"ARROW1": "it is an Arrow file. Save it as Parquet.",
    b"\xff\xff\xff\xff": "it looks like an Arrow stream. Save it as Parquet: `dataset.to_parquet(...)`.",
    b"\x28\xb5\x2f\xfd": "it is compressed with Zstandard. Decompress it first.",
    b"Rar!": "it is a RAR archive. Unpack it first.",
    b"7z\xbc\xaf": "it is a 7-Zip archive. Unpack it first.",
}


def expand(pattern: str) -> list[str]:
    """The files of `shard-{000..009}.tar`, `{a,b}.tar` or `train-*`. Braces name files, which must all exist."""
    paths = []
    for spelled in spelled_out(pattern):
        found = [spelled] if os.path.isfile(spelled) else sorted(glob.glob(spelled), key=_natural)
        found = [os.path.join(path, "data.mdb") if os.path.isdir(path) else path for path in found]
        if not (found := [path for path in found if path == spelled or _is_data(path)]):
            raise ImgpackError(f"{spelled}: no such file or folder. Check the path.")
        paths += found
    if len(set(paths)) < len(paths):
        raise ImgpackError(f"{pattern}: this names a file twice, which would repeat its samples. Name each once.")
    return paths


def spelled_out(pattern: str) -> Iterator[str]:
    if not (match := _BRACES.search(pattern)):
        yield pattern
        return
    first, last, listed = match.groups()
    width = len(first) if first and first.startswith("0") else 0
    for choice in listed.split(",") if listed else (f"{n:0{width}d}" for n in range(int(first), int(last) + 1)):
        yield from spelled_out(pattern[: match.start()] + choice + pattern[match.end() :])


def _natural(path: str) -> list[tuple[str, int]]:
    return [(text, int(digits or -1)) for text, digits in re.findall(r"([^0-9]*)([0-9]{0,18})", path)]


def _is_data(path: str) -> bool:
    """A file that is named as data counts even if it is not readable as such, so that it is not passed over."""
    if os.path.basename(path) == "lock.mdb" or path.endswith(("-lock", ".seek", ".idx")):
        return False
    return bool(_DATA_NAME.search(path)) or (os.path.isfile(path) and DataFile.local(path).format() is not None)


def data_files(tree: Tree) -> list[str]:
    """The data files in a folder; none if it has any image, since then it is an image folder."""
    others = []
    for entry in tree.walk():
        if entry.key.rpartition("/")[2] in (MANIFEST, STAGING):
            others.append(entry.key)
        elif not entry.is_folder and not is_hidden(entry.key):
            if is_image_file(tree, entry):
                _warn_of_shards(tree.path)
                return []
            others.append(entry.key)
    check_holds_no_packs(tree.path, others)
    keys = sorted((key for key in others if _is_data(f"{tree.path}/{key}")), key=_natural)
    if len(splits := {split: key for key in keys[::-1] if (split := split_in(key))}) > 1:
        example = re.sub(r"[0-9]+-of-[0-9]+|[0-9]{2,}(?=\.[^/]*$)", "*", splits.get("train") or min(splits.values()))
        cause = f"its files are of several splits ({', '.join(sorted(splits))})"
        raise ImgpackError(f"{tree.path}: {cause}. Name the files of one, such as '{tree.path}/{example}'.")
    _warn_of_missing(tree.path, keys)
    return [f"{tree.path}/{key}" for key in keys]


def _warn_of_shards(path: str) -> None:
    if shards := sorted(filter(_SHARD_NAME.search, os.listdir(path))):
        message = f"{path}: it has images, so it is read as an image folder. To read {shards[0]} and its like instead,"
        warn(f"{message} name them with a pattern.")


def _warn_of_missing(path: str, keys: list[str]) -> None:
    series: dict[tuple[str, int], set[str]] = {}
    for match in filter(None, map(_NUMBERED.fullmatch, keys)):
        series.setdefault((match[1], int(match[3])), set()).add(match[2])
    for (start, total), present in series.items():
        if len(present) < total:
            warn(f"{path}: it has {len(present)} of the {total} files {start}*. Fetch the rest, or name these.")


def one_format(path: str, paths: list[str]) -> tuple[str, list[str]]:
    """The files' format, and the files without the Parquet tables that come with them."""
    files = [DataFile.local(name) for name in paths]
    formats = {file.path: file.format() for file in files}
    if "parquet" in formats.values() and len(files) > 1:
        from imgpack.readers.formats.parquet import is_table_only

        files = [file for file in files if formats[file.path] != "parquet" or not is_table_only(file)] or files
    kinds = sorted({kind for file in files if (kind := formats[file.path])})
    for file in files:
        if not formats[file.path] and (file.size or kinds != ["tfrecord"]):
            raise DamagedError(f"{file.path}: {what_it_is(file)}")
        if not file.size:  # as TensorFlow writes a shard with no records, and as a failed copy leaves one
            warn(f"{file.path}: the file is empty. Check that it is whole.")
    if len(kinds) > 1:
        raise ImgpackError(f"{path}: its files are of several formats ({', '.join(kinds)}). Name those of one.")
    return kinds[0], [file.path for file in files]


def what_it_is(file: DataFile) -> str:
    """The cause and the remedy for a file in none of the formats."""
    head = file[:512]
    if not head:
        return "the file is empty. Get a whole copy."
    if known := [text for signature, text in _SIGNATURES.items() if head.startswith(signature)]:
        return known[0]
    if is_image(head):
        return "it is a single image. Give the folder that holds the images."
    if b"\0" not in head and head.decode("utf-8", "replace")[:-3].count("\ufffd") == 0:
        return "it is a text file. Give the folder that holds the images; a table of their labels goes in --labels."
    formats = "TFRecord, tar, zip, LMDB, HDF5, Parquet or beton"
    return f"it is not a {formats} file, or its start is damaged. Check the path and the file."
