"""Names each sample's content for the cache, so that an entry can never stand in for other bytes."""

import hashlib
import os
from pathlib import Path

import numpy as np

from imgpack import hashing
from imgpack.dataset.source import Source
from imgpack.errors import OptionError
from imgpack.options import OpenOptions, parse_size
from imgpack.readers.folders.listing import TreeSource
from imgpack.readers.folders.remote import RemoteTree
from imgpack.readers.folders.tree import LocalTree
from imgpack.storage.cache import Cache


def cache_of(options: OpenOptions) -> Cache | None:
    return Cache(options.cache_dir, parse_size("cache_size", options.cache_size)) if options.cache_dir else None


def check_cache_outside(path: str, options: OpenOptions) -> None:
    source = Path(path).expanduser().resolve()
    if options.cache_dir and Path(options.cache_dir).expanduser().resolve().is_relative_to(source):
        raise OptionError(f"{options.cache_dir}: the cache is inside the source {path}. Choose a place outside it.")


def read_through_cache(source: Source, options: OpenOptions) -> None:
    cache = cache_of(options)
    if cache and not source.path.startswith(cache.folder + os.sep):
        source.use_cache(cache, _identities(source, options))


def _identities(source: Source, options: OpenOptions) -> np.ndarray:
    rows = np.arange(len(source.index))
    if manifest := getattr(source, "manifest", None):
        # By checksums alone, so copies of a pack share their entries, and so does a pack that has grown.
        shards = [manifest.files[shard["data"]] for shard in manifest.shards]
        files = np.array([hashing.derive(file["size"], file["crc32c"]) for file in shards], np.uint64)
        places = hashing.mix(source.values("offset", rows).astype(np.uint64)) ^ source.values("crc", rows)
        return np.stack([files[source.values("shard", rows)], places], axis=1)
    if isinstance(source, TreeSource) and isinstance(tree := source.tree, RemoteTree | LocalTree):
        keys = (source.prefix + key for key in source.keys(rows))
        if isinstance(tree, RemoteTree):
            digests = (_digest(tree.path, key, tree.listing[key]) for key in keys)
        else:
            digests = (_digest(_stamp(f"{tree.path}/{key}")) for key in keys)
        return np.frombuffer(b"".join(digests), np.uint64).reshape(-1, 2)
    root = source.tree.path if isinstance(source, TreeSource) else source.path
    paths = getattr(source, "paths", [root])  # another tool's files, or an archive
    whole = _digest(source.path, options.image_key, options.label_key, sorted(map(_stamp, paths)))
    return np.stack([np.full(len(rows), np.frombuffer(whole, np.uint64)[0]), rows.astype(np.uint64)], axis=1)


def _stamp(path: str) -> str:
    try:
        status = os.stat(path)
    except OSError:
        return os.urandom(16).hex()  # nothing vouches for it, so it matches no earlier entry
    return f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _digest(*parts: object) -> bytes:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=16).digest()
