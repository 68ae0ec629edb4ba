"""Tells what is at a URL: a pack, a pack with splits, loose images, or files that are copied to the cache first."""

import contextlib
import dataclasses
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from imgpack.dataset.manifest import MANIFEST, REPLACING, SPLIT_NAMES, STAGING, Manifest
from imgpack.dataset.source import Source
from imgpack.errors import DamagedError, ImgpackError
from imgpack.options import OpenOptions
from imgpack.readers.caching import cache_of
from imgpack.readers.folders.listing import is_hidden, is_image_file
from imgpack.readers.folders.remote import RemoteTree
from imgpack.readers.folders.tree import Tree
from imgpack.readers.locate import PACK_PART
from imgpack.readers.remote_copy import locate_copy, locate_file, locate_pattern
from imgpack.readers.remote_pack import RemotePackSource
from imgpack.storage.remote.failures import DeniedError, MissingError
from imgpack.storage.remote.store import Store


def locate_url(url: str, options: OpenOptions) -> dict[str, Source | Tree]:
    """The packs under their splits' names, or whatever else is there under the name ""."""
    store = Store(url, options.storage_options)
    if manifest := _manifest(store):
        return {"": RemotePackSource(store, manifest, cache_of(options))}
    found = store.map(_manifest, [store.under(name) for name in SPLIT_NAMES])
    if splits := {name: manifest for name, manifest in zip(SPLIT_NAMES, found, strict=True) if manifest}:
        if _read_if_there(store, REPLACING) is not None:
            raise _unfinished(store)
        for other in (store.under(name) for name in SPLIT_NAMES if name not in splits):
            if other.find("index-00000.arrow"):
                raise _lost_manifest(other)
        return {name: RemotePackSource(store.under(name), splits[name], cache_of(options)) for name in splits}
    if (info := store.find("")) is None:
        return {"": locate_pattern(store, options)}
    return {"": _locate_in_folder(store, options) if info.is_folder else locate_file(store, info, options)}


def _lost_manifest(store: Store) -> DamagedError:
    return DamagedError(f"{store.url}: this is a pack without its {MANIFEST}, so it may be incomplete. Upload it.")


def _locate_in_folder(store: Store, options: OpenOptions) -> Source | Tree:
    listing = store.walk()
    for name in listing.keys() & {MANIFEST, *(f"{split}/{MANIFEST}" for split in SPLIT_NAMES)}:
        store.read(name)  # which says why it could not be read before, unless it has only just appeared
        raise _unfinished(store)
    if STAGING in listing:
        raise _unfinished(store)
    if any(map(PACK_PART.fullmatch, listing)):
        raise _lost_manifest(store)
    tree = RemoteTree(store, listing)
    files = {entry.key: entry for entry in tree.walk() if not entry.is_folder and not is_hidden(entry.key)}
    if any(is_image_file(tree, entry) for entry in files.values()):
        return tree
    if packs := sorted(key.rpartition("/")[0] for key in listing if key.endswith((f"/{MANIFEST}", f"/{STAGING}"))):
        raise ImgpackError(f"{store.url}: it holds packs ({', '.join(packs[:5])}). Open one, or a list of them.")
    return locate_copy(store, {key: listing[key] for key in files}, "", options)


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
