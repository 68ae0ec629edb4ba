"""Archives and other tools' files behind a URL: copied to the cache, then read as they would be on a disk."""

import contextlib
import fnmatch
import os
import posixpath
import re
import weakref
from pathlib import Path

from imgpack.dataset.manifest import MANIFEST
from imgpack.dataset.source import Source
from imgpack.errors import ImgpackError
from imgpack.options import OpenOptions, parse_size
from imgpack.readers.caching import cache_of
from imgpack.readers.folders.tree import Tree
from imgpack.readers.formats.find import spelled_out
from imgpack.readers.formats.sidecars import CLASS_FILES
from imgpack.readers.locate import locate
from imgpack.storage.cache import Cache
from imgpack.storage.remote.copies import copy_to_cache
from imgpack.storage.remote.failures import DeniedError
from imgpack.storage.remote.store import Info, Store

_WILDCARD, _PATTERN = re.compile(r"[*?[]"), re.compile(r"[*?[{]")


def locate_file(store: Store, info: Info, options: OpenOptions) -> Source | Tree:
    folder, name = store.parent()
    return locate_copy(folder, {name: info} | _sidecars(folder, [name], options), name, options)


def locate_pattern(store: Store, options: OpenOptions) -> Source | Tree:
    """For a URL such as `.../shard-{000..009}.tar` or `.../train-*`."""
    folder, pattern = store, ""
    while _PATTERN.search(folder.url.partition("://")[2].partition("/")[2]):
        folder, name = folder.parent()
        pattern = f"{name}/{pattern}".rstrip("/")
    if not pattern:
        raise _nothing_at(store.url)
    spelled, listing = list(spelled_out(pattern)), dict[str, Info | None]()
    if _WILDCARD.search(pattern) and folder.find(""):
        listing |= folder.walk() if "/" in pattern else folder.list_folder()
    names: list[str] = []
    for one in spelled:
        matches = [name for name in fnmatch.filter(listing, one) if name.count("/") == one.count("/")]
        names += matches or [one]
    unknown = [name for name in names if not listing.get(name)]
    listing |= zip(unknown, folder.map(folder.find, unknown), strict=True)
    if missing := [name for name in names if listing[name] is None]:
        raise _nothing_at(folder.where(missing[0]))
    files = {name: info for name in names if (info := listing[name]) and not info.is_folder}
    return locate_copy(folder, files | _sidecars(folder, list(files), options), pattern, options)


def locate_copy(folder: Store, files: dict[str, Info], inside: str, options: OpenOptions) -> Source | Tree:
    """Copy these files of the folder, and open the path or pattern `inside` the copy."""
    if not files:
        raise ImgpackError(f"{folder.where(inside)}: there are no files here. Check the URL.")
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "imgpack")
    cache = cache_of(options) or Cache(usual, parse_size("cache_size", options.cache_size))
    copy, pin = copy_to_cache(folder, files, cache)
    try:
        found = locate(str(copy / inside), options)
    except BaseException as error:
        os.close(pin)
        if isinstance(error, ImgpackError):
            raise type(error)(str(error).replace(str(copy), folder.url)) from error
        raise
    weakref.finalize(found, os.close, pin)
    return found


def _sidecars(folder: Store, names: list[str], options: OpenOptions) -> dict[str, Info]:
    """The files that may name the classes, so that the labels mean what they would on a disk."""

    def find(name: str) -> Info | None:
        with contextlib.suppress(DeniedError):
            return folder.find(name)
        return None

    listed = (MANIFEST, "features.json", f"{(options.label_key or 'label').replace('/', '-')}.labels.txt", *CLASS_FILES)
    wanted = [posixpath.join(place, name) for place in set(map(posixpath.dirname, names)) for name in listed]
    found = zip(wanted, folder.map(find, wanted), strict=True)
    return {name: info for name, info in found if info and not info.is_folder}


def _nothing_at(url: str) -> ImgpackError:
    return ImgpackError(f"{url}: no such file or folder. Check the URL.")
