"""Tells what is at a path: a pack, or a tree of image files."""

import os
import tarfile
import zipfile
from pathlib import Path

from imgpack.dataset.manifest import MANIFEST, STAGING
from imgpack.dataset.source import Source
from imgpack.errors import ImgpackError
from imgpack.options import OpenOptions
from imgpack.readers.archive import TarTree, ZipTree
from imgpack.readers.pack import PackSource
from imgpack.readers.tree import LocalTree, Tree


def locate(path: str, options: OpenOptions) -> Source | Tree:
    place = Path(os.path.abspath(os.path.expanduser(path)))
    if not place.exists():
        raise ImgpackError(f"{path}: no such file or folder. Check the path.")
    if (place / MANIFEST).is_file():
        return PackSource(place)
    if (place / STAGING).exists():
        raise ImgpackError(f"{path}: packing has not finished. Wait for it, or run the same command again.")
    if place.is_dir():
        return LocalTree(str(place))
    if place.suffix.lower() == ".zip" or zipfile.is_zipfile(place):
        return ZipTree(str(place))
    if tarfile.is_tarfile(place):
        return TarTree(str(place))
    raise ImgpackError(f"{path}: not a pack, a folder or an archive of images. Give the folder that holds the images.")
