"""Tells what is at a path: a pack, a tree of image files, or data files without a manifest."""

import os
import re
import zipfile
from pathlib import Path

from imgpack.dataset.manifest import MANIFEST, STAGING
from imgpack.dataset.source import Source
from imgpack.errors import DamagedError, ImgpackError
from imgpack.options import OpenOptions
from imgpack.readers.folders.archive import TarTree, ZipTree
from imgpack.readers.folders.listing import Folder
from imgpack.readers.folders.tree import Tree
from imgpack.readers.formats import find as shards
from imgpack.readers.formats import webdataset
from imgpack.readers.formats.datafile import DataFile
from imgpack.readers.formats.source import ForeignSource
from imgpack.readers.pack import PackSource

PACK_PART = re.compile(r"index-[0-9]{5,}\.arrow|shard-[0-9]{5,}\.seek")


def _lost_manifest(path: str) -> DamagedError:
    return DamagedError(
        f"{path}: this is a pack without its {MANIFEST}, so it may be incomplete. "
        "Restore that file, or rebuild it with `imgpack index`."
    )


def locate(path: str, options: OpenOptions) -> Source | Tree:
    place = Path(os.path.abspath(os.path.expanduser(path)))
    if not place.exists():
        return ForeignSource(str(place), *shards.one_format(path, shards.expand(str(place))), options)
    if (place / MANIFEST).is_file():
        return _in_pack(place)
    if (place / STAGING).exists():
        raise ImgpackError(f"{path}: packing has not finished. Wait for it, or run the same command again.")
    found = _in_folder(str(place), options) if place.is_dir() else _in_file(str(place), options)
    if not isinstance(found, Source):
        found.index_dir = options.index_dir
    return found


def has_pack_parts(folder: str | Path) -> bool:
    return os.path.isdir(folder) and os.access(folder, os.R_OK) and any(map(PACK_PART.fullmatch, os.listdir(folder)))


def _in_pack(place: Path) -> PackSource:
    source = PackSource(place)
    if len(source.index) != source.manifest.count:
        raise DamagedError(f"{place / MANIFEST}: it does not fit the index. Delete it, and run `imgpack index`.")
    return source


def _in_folder(path: str, options: OpenOptions) -> Source | Folder | TarTree:
    if has_pack_parts(path):
        raise _lost_manifest(path)
    tree = Folder(path)
    if not (paths := shards.data_files(tree)):
        return tree
    found = _in_data_files(path, paths, options)
    if isinstance(found, ForeignSource) and found.notes["is_own"]:
        raise _lost_manifest(path)
    return found


def _in_file(path: str, options: OpenOptions) -> Source | TarTree | ZipTree:
    if not os.path.isfile(path):
        raise ImgpackError(f"{path}: this is a pipe or a device, and samples are read by offset. Save it as a file.")
    file = DataFile.local(path)
    # The format comes first, since a tar that ends in a zip passes for a zip.
    if file.format() is None and (file[:2] == b"PK" or zipfile.is_zipfile(path)):
        return ZipTree(path)
    return _in_data_files(path, [path], options)


def _in_data_files(path: str, paths: list[str], options: OpenOptions) -> Source | TarTree:
    format, paths = shards.one_format(path, paths)
    if format == "webdataset" and not options.image_key and not options.label_key:
        archives = [name for name in paths[:1] if not webdataset.is_shard(DataFile.local(name))]
        if archives and len(paths) == 1:
            return TarTree(paths[0])
        if archives:
            raise ImgpackError(
                f"{archives[0]}: this is an archive of an image folder, not a WebDataset shard. "
                "Open such archives one by one, or as a list; or name the shards' image with --image-key."
            )
    return ForeignSource(path, format, paths, options)
