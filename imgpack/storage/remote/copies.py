"""Whole remote files, copied into the cache for readers that need them on a disk."""

import contextlib
import hashlib
import json
import os
from pathlib import Path

from imgpack.errors import DamagedError, ImgpackError, explained
from imgpack.storage.cache import Cache
from imgpack.storage.files import file_checksum
from imgpack.storage.ledger import on_disk
from imgpack.storage.locks import file_lock
from imgpack.storage.place import PIECE
from imgpack.storage.remote.store import Info, Store


def copy_to_cache(store: Store, files: dict[str, Info], cache: Cache) -> tuple[Path, int]:
    """The folder that holds the copies, and a descriptor that saves it from eviction until it is closed."""
    if odd := [name for name in files if {"", ".", ".."} & set(name.split("/"))]:
        raise ImgpackError(
            f"{store.where(odd[0])}: its name has an empty, . or .. part, so it cannot be cached. Rename it."
        )
    entry = Path(cache.folder, hashlib.sha256(repr((store.url, sorted(files.items()))).encode()).hexdigest()[:32])
    copy = entry / "copy" / (store.url.rpartition("/")[2].strip(".") or "data")
    sums_size = 12 * len(files) + 2  # a JSON list of numbers of up to ten digits
    sizes = {entry / "checksums": sums_size, **{copy / name: info.size for name, info in files.items()}}
    with explained(cache.folder, f"Give a cache_dir with room for {store.url}."), contextlib.ExitStack() as on_failure:
        on_failure.callback(os.close, pin := cache.pin(entry.name))
        with file_lock(entry / "checksums") as sums:  # one rank fetches, and the others find it done
            _reserve(store, cache, sizes)
            noted = _parsed(os.pread(sums, sums_size, 0), len(files))
            for at, name in enumerate(sorted(files)):
                if noted[at] is None or file_checksum(copy / name) != noted[at]:
                    fetch_whole(store, name, files[name].size, copy / name)
                    noted[at] = file_checksum(copy / name)
                    os.pwrite(sums, json.dumps(noted).ljust(sums_size).encode(), 0)
        on_failure.pop_all()
    return copy, pin


def _reserve(store: Store, cache: Cache, sizes: dict[Path, int]) -> None:
    """Makes the files at their full sizes, so that they count against the cache's limit from the start."""
    lacking = {path: size for path, size in sizes.items() if not path.exists() or path.stat().st_size != size}
    wanted = sum(map(on_disk, lacking.values()))
    with cache.room(wanted if wanted <= cache.limit else 0) as granted:
        if granted < wanted:
            cause = f"this is no pack, so it is copied to the cache first, but {cache.folder} has no room"
            raise ImgpackError(f"{store.url}: {cause} for {wanted:,} more bytes. Raise cache_size.")
        for path, size in lacking.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
            os.truncate(path, size)


def _parsed(text: bytes, count: int) -> list[int | None]:
    with contextlib.suppress(ValueError):
        if isinstance(noted := json.loads(text), list) and len(noted) == count:
            return noted
    return [None] * count


def fetch_whole(store: Store, name: str, size: int, target: Path) -> None:
    """Downloads a whole file into `target`, which must exist."""

    def fetch_piece(start: int) -> None:
        stop = min(start + PIECE, size)
        data = store.read(name, start, stop)
        if len(data) != stop - start:
            raise DamagedError(f"{store.where(name)}: it changed while it was fetched. Try again.")
        with open(target, "r+b") as file:
            file.seek(start)
            file.write(data)

    store.map(fetch_piece, range(0, size, PIECE))
