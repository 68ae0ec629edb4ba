"""Tells what is at a path or a URL: packs, a tree of image files, or data files without a manifest."""

import contextlib
import dataclasses
import os
import posixpath
import tempfile
import weakref
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from imgpack.dataset import Source
from imgpack.dataset.manifest import MANIFEST, SPLIT_NAMES, WHOLE
from imgpack.errors import ImgpackError, OptionError
from imgpack.option_values import parse_size
from imgpack.options import OpenOptions, PathLike
from imgpack.readers import pack
from imgpack.readers.added import open_pack, warn_of_incomplete
from imgpack.readers.caching import cache_of, table_cache_of
from imgpack.readers.folders.archive import TarTree, ZipTree
from imgpack.readers.folders.names import PICTURE_SUFFIXES, suffix
from imgpack.readers.folders.path_lists import ListedFiles, is_path_list, listed_paths
from imgpack.readers.folders.patterns import WILDCARD, SelectedFiles
from imgpack.readers.folders.remote import RemoteTree
from imgpack.readers.folders.stacks import StackTree, any_band, names_bands
from imgpack.readers.folders.tree import LocalTree, Tree
from imgpack.readers.formats.datafile import DataFile
from imgpack.readers.formats.find import data_files, expand, expand_braces, matching, one_format, other_files
from imgpack.readers.formats.listed import split_folders
from imgpack.readers.formats.registry import DATA_NAME, sidecars_of
from imgpack.readers.formats.sidecars import sidecar_names
from imgpack.readers.formats.source import ForeignSource
from imgpack.readers.formats.tars import as_tree, class_archives
from imgpack.readers.shards.indexed import open_indexed
from imgpack.readers.shards.listing import Shards, shards_among, split_pattern
from imgpack.storage import Cache, is_inside, is_url, user_cache
from imgpack.storage.place import Place
from imgpack.storage.remote.copies import copy_to_cache
from imgpack.storage.remote.failures import DeniedError
from imgpack.storage.remote.place import RemotePlace, open_place
from imgpack.storage.remote.store import Info, Store


def locate(path: PathLike, options: OpenOptions) -> dict[str, Source | Tree]:
    """Returns each pack, or each folder of a DatasetDict, under its split's name. Anything else is under WHOLE."""
    if options.cache_dir and is_inside(options.cache_dir, path):
        raise OptionError(f"{options.cache_dir}: the cache is inside the source {path}. Choose a place outside it.")
    place = open_place(path, options.storage_options)
    if packs := pack.finished_packs(place):
        cache = cache_of(options)
        table_cache = table_cache_of(options)
        for split, manifest in packs.items():
            warn_of_incomplete(place.path(split), manifest)
        return {split: open_pack(place.under(split), packs[split], cache, table_cache) for split in packs}
    splits = {split: place.under(folder) for split, folder in split_folders(place).items()} or {WHOLE: place}
    return {split: _locate_at(inner, options) for split, inner in splits.items()}


def _locate_at(place: Place, options: OpenOptions) -> Source | Tree:
    return _locate_url(place.store, options) if isinstance(place, RemotePlace) else _locate_path(place.root, options)


@contextlib.contextmanager
def with_local_tables(options: OpenOptions) -> Iterator[OpenOptions]:
    """Yields the options with each URL of a single file replaced by a temporary local copy."""
    with contextlib.ExitStack() as stack:

        def local(url: Any) -> Any:
            if not (isinstance(url, str) and is_url(url)) or "*" in url:
                return url
            store = Store(url, options.storage_options)
            if (info := store.info("")).is_folder:
                return url
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), store.url.rpartition("/")[2])
            copy.write_bytes(store.read("", 0, info.size))
            return copy

        classes: Any = options.classes
        if isinstance(classes, str) and is_url(classes):
            manifest = pack.visible_manifest(RemotePlace(Store(classes, options.storage_options)))
            classes = manifest.classes if manifest else local(classes)
        yield dataclasses.replace(
            options,
            labels=local(options.labels),
            classes=classes,
            class_map=local(options.class_map),
            mask_colours=local(options.mask_colours),
            annotations=list(map(local, options.annotation_paths)) or None,
            captions={name: local(where) for name, where in options.named("captions").items()} or None,
        )


def _locate_path(path: str, options: OpenOptions) -> Source | Tree:
    place = os.path.abspath(os.path.expanduser(path))
    is_pattern = not os.path.exists(place) and WILDCARD.search(place)
    if not os.path.exists(place) and names_bands(place):
        files = SelectedFiles.matching(any_band(place))
        found: Source | Tree = StackTree(files, os.path.relpath(place, files.path), options)
    elif is_pattern and _are_images((some := SelectedFiles.matching(place)).keys):
        found = some
    elif not os.path.exists(place):
        format, paths = one_format(path, expand(place))
        by_class = class_archives(place, paths, options) if format == "webdataset" else None
        found = by_class or ForeignSource(place, format, paths, options)
    else:
        found = _in_folder(place, options) if os.path.isdir(place) else _in_file(place, options)
    if not isinstance(found, Source):
        found.index_dir = options.index_dir
    return found


def _are_images(names: list[str]) -> bool:
    return any(suffix(name) in PICTURE_SUFFIXES for name in names) and not any(map(DATA_NAME.search, names))


def _describes_images(options: OpenOptions) -> bool:
    return options.labels is not None or len(options.field_places) > len(options.inner_columns)


def _in_folder(path: str, options: OpenOptions) -> Source | LocalTree | TarTree:
    pack.check_is_no_pack(path, os.listdir(path) if os.access(path, os.R_OK) else [])
    tree = LocalTree(path)
    if not (paths := data_files(tree, _describes_images(options))):
        return tree
    found = _in_data_files(path, paths, options)
    if isinstance(found, ForeignSource) and found.notes["is_own"]:
        raise pack.lost_manifest(path)
    return found


def _in_file(path: str, options: OpenOptions) -> Source | Tree:
    if not os.path.isfile(path):
        raise ImgpackError(f"{path}: this is a pipe or a device, and samples are read by offset. Save it as a file.")
    file = DataFile.local(path)
    # The format comes first, since a tar that ends in a zip passes for a zip.
    if file.format() is None and (file[:2] == b"PK" or zipfile.is_zipfile(path)):
        return ZipTree(path)
    if file.format() is None and is_path_list(path, options.encoding):
        return ListedFiles(listed_paths(path, options.encoding), [path])
    return _in_data_files(path, [path], options)


def _in_data_files(path: str, paths: list[str], options: OpenOptions) -> Source | TarTree:
    format, paths = one_format(path, paths)
    if format == "webdataset" and (tree := as_tree(path, paths, options)):
        return tree
    return ForeignSource(path, format, paths, options)


def _locate_url(store: Store, options: OpenOptions) -> Source | Tree:
    """Loose images are read at the URL. Other data, unless indexed, is copied to the cache and read from there."""
    if (info := store.find("")) is None:
        return _locate_pattern(store, options)
    if info.is_folder:
        return _locate_in_folder(store, options)
    folder, name = store.parent()
    return _locate_copy(folder, {name: info} | _sidecars(folder, [name], options), name, options)


def _locate_in_folder(store: Store, options: OpenOptions) -> Source | Tree:
    listing = store.walk()
    for name in listing.keys() & {MANIFEST, *(f"{split}/{MANIFEST}" for split in SPLIT_NAMES)}:
        store.read(name)  # this raises the reason why the manifest was unreadable, unless it has only just appeared
        raise pack.unfinished(store.url)
    pack.check_is_no_pack(store.url, listing)
    tree = RemoteTree(store, listing)
    if (files := other_files(tree, _describes_images(options))) is None:
        return tree
    pack.check_holds_no_packs(store.url, listing)
    return _locate_copy(store, {entry.key: listing[entry.key] for entry in files}, "", options)


def _locate_pattern(store: Store, options: OpenOptions) -> Source | Tree:
    """For a URL such as `.../shard-{000..009}.tar` or `.../train-*`."""
    folder, pattern = split_pattern(store)
    if not pattern:
        raise _nothing_at(store.url)
    if names_bands(pattern):
        return StackTree(RemoteTree.matching(folder, any_band(pattern)), pattern, options)
    if suffix(pattern) in PICTURE_SUFFIXES:
        return RemoteTree.matching(folder, pattern)
    spelled = list(expand_braces(pattern))
    listing = dict[str, Info | None]()
    if WILDCARD.search(pattern) and folder.find(""):
        listing |= folder.walk() if "/" in pattern else folder.list_folder()
    names: list[str] = []
    for one in spelled:
        names += matching(listing, one) or [one]
    unknown = [name for name in names if not listing.get(name)]
    listing |= zip(unknown, folder.map(folder.find, unknown), strict=True)
    if missing := [name for name in names if listing[name] is None]:
        raise _nothing_at(folder.where(missing[0]))
    files = {name: info for name in names if (info := listing[name]) and not info.is_folder}
    return _locate_copy(folder, files | _sidecars(folder, list(files), options), pattern, options)


def _locate_copy(folder: Store, files: dict[str, Info], inside: str, options: OpenOptions) -> Source | Tree:
    """Copy these files of the folder, and open the path or pattern `inside` the copy. Indexed shards need no copy."""
    if not files:
        raise ImgpackError(f"{folder.where(inside)}: there are no files here. Check the URL.")
    shards = shards_among(files) if WILDCARD.search(inside) or not inside else list(filter(DATA_NAME.search, files))
    if indexed := open_indexed(Shards(folder.where(inside), folder, shards or [inside]), options):
        return indexed
    cache = cache_of(options) or Cache(user_cache(), parse_size("cache_size", options.cache_size))
    copy, pin = copy_to_cache(folder, files, cache)
    try:
        found = _locate_path(str(copy / inside), options)
    except BaseException as error:
        os.close(pin)
        if isinstance(error, ImgpackError):
            raise type(error)(str(error).replace(str(copy), folder.url)) from error
        raise
    if isinstance(found, Source):
        found.reached = list(map(folder.where, files))
    weakref.finalize(found, os.close, pin)
    return found


def _sidecars(folder: Store, names: list[str], options: OpenOptions) -> dict[str, Info]:
    """Finds the files beside the data that may name its classes, so that labels mean the same as on a disk."""

    def find(name: str) -> Info | None:
        with contextlib.suppress(DeniedError):
            return folder.find(name)
        return None

    listed = sidecar_names(options)
    wanted = [posixpath.join(place, name) for place in set(map(posixpath.dirname, names)) for name in listed]
    wanted += sidecars_of(names)
    found = zip(wanted, folder.map(find, wanted), strict=True)
    return {name: info for name, info in found if info and not info.is_folder}


def _nothing_at(url: str) -> ImgpackError:
    return ImgpackError(f"{url}: no such file or folder. Check the URL.")
