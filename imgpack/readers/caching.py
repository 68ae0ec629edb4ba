"""Gives each sample's content an identity in the cache, so that an entry is never served for other bytes."""

import hashlib
import os

import numpy as np

from imgpack import hashing
from imgpack.dataset import Source
from imgpack.option_values import parse_size
from imgpack.options import OpenOptions
from imgpack.readers.folders.listing import TreeSource
from imgpack.readers.folders.remote import RemoteTree
from imgpack.readers.folders.tree import LocalTree
from imgpack.storage import Cache, file_stamp, user_cache
from imgpack.storage.shared_table import TableCache


def cache_of(options: OpenOptions) -> Cache | None:
    return Cache(options.cache_dir, parse_size("cache_size", options.cache_size)) if options.cache_dir else None


def table_cache_of(options: OpenOptions) -> TableCache:
    return TableCache(options.cache_dir or user_cache(), parse_size("cache_size", options.cache_size))


def read_through_cache(source: Source, options: OpenOptions) -> None:
    cache = cache_of(options)
    if cache and not source.path.startswith(cache.folder + os.sep):
        source.use_cache(cache, _identities(source, options))


def _identities(source: Source, options: OpenOptions) -> np.ndarray:
    if manifest := source.manifest:
        # Only sizes and checksums count, so copies of a pack share cache entries, even after an append.
        shards = [manifest.files[name] for name in manifest.data_files]
        return np.array([hashing.derive(file["size"], file["crc32c"]) for file in shards], np.uint64)
    if source.file_identities is not None:
        return source.file_identities
    rows = np.arange(len(source.index))
    if isinstance(source, TreeSource) and isinstance(tree := source.tree, RemoteTree | LocalTree):
        keys = (source.prefix + key for key in source.keys(rows))
        if isinstance(tree, RemoteTree):
            digests = (_digest(tree.path, key, tree.listing[key]) for key in keys)
        else:
            digests = (_digest(_stamp(f"{tree.path}/{key}")) for key in keys)
        return np.frombuffer(b"".join(digests), np.uint64).reshape(-1, 2)
    paths = source.tree.files_behind(()) if isinstance(source, TreeSource) else getattr(source, "paths", [source.path])
    whole = _digest(source.path, options.image_key, options.label_key, sorted(map(_stamp, paths)))
    return np.stack([np.full(len(rows), np.frombuffer(whole, np.uint64)[0]), rows.astype(np.uint64)], axis=1)


def _stamp(path: str) -> str:
    if stamp := file_stamp(path):
        return f"{path} {stamp.size} {stamp.modified} {stamp.changed}"
    return os.urandom(16).hex()  # a change to the file could not be detected, so it must match no earlier entry


def _digest(*parts: object) -> bytes:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=16).digest()
