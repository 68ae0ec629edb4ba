"""Tells what is at a URL: a pack, a pack with splits, loose images, or files that are copied to the cache first."""

import contextlib
import dataclasses
import os
import re
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path

from imgpack.dataset.manifest import MANIFEST, STAGING, Manifest
from imgpack.dataset.source import Source
from imgpack.errors import ImgpackError
from imgpack.options import OpenOptions, parse_size
from imgpack.readers.caching import cache_of
from imgpack.readers.folder import list_tree
from imgpack.readers.locate import locate
from imgpack.readers.remote_pack import RemotePackSource
from imgpack.readers.remote_tree import RemoteTree
from imgpack.readers.tree import Tree
from imgpack.storage.cache import Cache
from imgpack.storage.copies import copy_to_cache
from imgpack.storage.failures import DeniedError, MissingError
from imgpack.storage.store import Info, Store

SPLIT_NAMES = ("train", "val", "test")
REPLACING = f"{STAGING}/replacing.json"


def locate_url(url: str, options: OpenOptions) -> dict[str, Source | Tree]:
    """The packs under their splits' names, or whatever else is there under the name ""."""
    store = Store(url, options.storage_options)
    if manifest := _manifest(store):
        return {"": RemotePackSource(store, manifest, cache_of(options))}
    found = store.map(_manifest, [store.under(name) for name in SPLIT_NAMES])
    if splits := {name: manifest for name, manifest in zip(SPLIT_NAMES, found, strict=True) if manifest}:
        if _read_if_there(store, REPLACING) is not None:
            raise _unfinished(store)
        return {name: RemotePackSource(store.under(name), splits[name], cache_of(options)) for name in splits}
    info = store.find("")
    if info is None:
        raise ImgpackError(f"{store.url}: no such file or folder. Check the URL.")
    if not info.is_folder:
        return {"": _locate_copy(store, {"": info}, options)}
    listing = store.walk()
    for name in listing.keys() & {MANIFEST, *(f"{split}/{MANIFEST}" for split in SPLIT_NAMES)}:
        store.read(name)  # which says why it could not be read before
        raise _unfinished(store)
    if STAGING in listing:
        raise _unfinished(store)
    tree = RemoteTree(store, listing)
    if list_tree(tree).images:
        return {"": tree}
    return {"": _locate_copy(store, {name: info for name, info in listing.items() if not info.is_folder}, options)}


def _read_if_there(store: Store, name: str) -> bytes | None:
    try:
        return store.read(name)
    except (MissingError, DeniedError):  # without the right to list, a missing file is "denied"
        return None


def _manifest(store: Store) -> Manifest | None:
    data = _read_if_there(store, MANIFEST)
    return None if data is None else Manifest.parse(data, store.where(MANIFEST))


def _unfinished(store: Store) -> ImgpackError:
    return ImgpackError(f"{store.url}: packing has not finished. Wait for it, or run the same command again.")


def _locate_copy(store: Store, files: dict[str, Info], options: OpenOptions) -> Source | Tree:
    if not files:
        raise ImgpackError(f"{store.url}: there are no files here. Check the URL.")
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "imgpack")
    cache = cache_of(options) or Cache(usual, parse_size("cache_size", options.cache_size))
    copy, pin = copy_to_cache(store, files, cache)
    try:
        found = locate(str(copy), options)
    except BaseException as error:
        os.close(pin)
        if isinstance(error, ImgpackError):
            raise type(error)(str(error).replace(str(copy), store.url)) from error
        raise
    weakref.finalize(found, os.close, pin)
    return found


@contextlib.contextmanager
def with_local_tables(options: OpenOptions) -> Iterator[OpenOptions]:
    """The options, with `labels` and `classes` fetched if they are URLs."""
    with contextlib.ExitStack() as stack:
        for name in ("labels", "classes"):
            if isinstance(url := getattr(options, name), str) and is_url(url):
                store = Store(url, options.storage_options)
                if name == "classes" and (manifest := _manifest(store)):
                    options = dataclasses.replace(options, classes=manifest.classes)
                    continue
                local = Path(stack.enter_context(tempfile.TemporaryDirectory()), store.url.rpartition("/")[2])
                local.write_bytes(store.read("", 0, store.info("").size))
                options = dataclasses.replace(options, **{name: local})  # type: ignore[arg-type]
        yield options


def is_url(path: str) -> bool:
    return re.match(r"([a-z][a-z0-9+]*::)*[a-z][a-z0-9+.-]*://", path) is not None
