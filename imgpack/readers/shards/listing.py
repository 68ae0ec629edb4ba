"""Names the shards at a URL, with no request for each of them."""

import contextlib
import functools
import os
import re
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from imgpack.errors import ImgpackError
from imgpack.options import OpenOptions
from imgpack.readers import pack
from imgpack.readers.folders.names import is_hidden, suffix
from imgpack.readers.folders.patterns import WILDCARD
from imgpack.readers.formats.find import expand_braces, in_natural_order, matching, whole_series
from imgpack.readers.formats.listed import listed_files
from imgpack.readers.formats.registry import DATA_NAME, sidecars_of
from imgpack.readers.formats.sidecars import sidecar_names
from imgpack.storage import is_url
from imgpack.storage.remote.failures import DeniedError, MissingError
from imgpack.storage.remote.store import Store

_PATTERN = re.compile(r"[*?[{]")


class Shards(NamedTuple):
    path: str  # as the user named them
    folder: Store
    names: list[str]
    listing: Collection[str] = ()  # of all the folder's files, if the user named the whole folder

    def read_beside(self, shard: str, name: str) -> bytes | None:
        """A file in a shard's folder; None if it is not there."""
        return _read_if_there(self.folder, os.path.join(os.path.dirname(shard), name))

    @contextlib.contextmanager
    def with_sidecars(self, shard: str, options: OpenOptions) -> Iterator[Path]:
        """A path for the shard in a temporary folder, beside copies of the files that describe it."""
        names = [*sidecar_names(options), *sidecars_of([os.path.basename(shard)])]
        with tempfile.TemporaryDirectory(prefix="imgpack-") as holder:
            folder = Path(holder, self.folder.where(shard).split("/")[-2].strip(".") or "data")
            folder.mkdir()
            contents = self.folder.map(lambda name: self.read_beside(shard, name), names)
            for name, data in zip(names, contents, strict=True):
                if data is not None:
                    (folder / name).write_bytes(data)
            yield folder / os.path.basename(shard)


def store_at(path: str, options: OpenOptions) -> Store:
    """Returns the store at a URL. A local path becomes a file:// URL."""
    if is_url(path) and not path.startswith("file://"):
        return Store(path, options.storage_options)
    return Store("file://" + os.path.abspath(os.path.expanduser(path.removeprefix("file://"))))


def split_pattern(store: Store) -> tuple[Store, str]:
    """The folder before the first wildcard or brace, and the pattern in it, which is empty if there is none."""
    folder = store
    pattern = ""
    while _PATTERN.search(folder.url.partition("://")[2].partition("/")[2]):
        folder, name = folder.parent()
        pattern = f"{name}/{pattern}".rstrip("/")
    return folder, pattern


def find_shards(store: Store) -> Shards:
    """Finds the shards that a pattern, a folder or a single file's URL names."""
    folder, pattern = split_pattern(store)
    read = functools.partial(_read_if_there, store)
    listing: list[str] = []
    if pattern:
        names = _shards_of_pattern(folder, pattern)
    elif (info := store.find("")) is None:
        if not (names := list(listed_files("", read))):  # a web server may list no folders
            raise ImgpackError(f"{store.url}: no such file or folder. Check the URL.")
    elif info.is_folder:
        listing = store.names()
        pack.check_is_no_pack(store.url, listing)
        pack.check_holds_no_packs(store.url, listing)
        names = whole_series(store.url, shards_among(listing), listing, read)
    else:
        folder, name = store.parent()
        names = [name]
    if not names:
        remedy = "Check the URL. Loose images and archives of them are not shards; `imgpack pack` makes some."
        raise ImgpackError(f"{store.url}: there are no shards here, such as tar, Parquet or TFRecord files. {remedy}")
    check_distinct(store.url, names)
    return Shards(store.url, folder, names, listing)


def check_distinct(path: str, names: Collection[str]) -> None:
    if len(set(names)) < len(names):
        raise ImgpackError(f"{path}: this names a file twice, which would repeat its samples. Name each once.")


def shards_among(names: Collection[str]) -> list[str]:
    """Picks the shards from these names.

    Parquet files beside shards of another format are metadata, as in img2dataset.
    """
    data = [
        name for name in names if DATA_NAME.search(name) and not is_hidden(name) and name.split("/")[-1] != "lock.mdb"
    ]
    return in_natural_order([name for name in data if suffix(name) != "parquet"] or data)


def _read_if_there(folder: Store, name: str) -> bytes | None:
    with contextlib.suppress(MissingError, DeniedError):  # without the right to list, a missing file is "denied"
        return folder.read(name)
    return None


def _shards_of_pattern(folder: Store, pattern: str) -> list[str]:
    if not WILDCARD.search(pattern):
        return list(expand_braces(pattern))
    if folder.find("") is None:
        return []
    listing = folder.names() if "/" in pattern else list(folder.list_folder())
    by_choice = {one: shards_among(matching(listing, one)) for one in expand_braces(pattern)}
    unmatched = [one for one, names in by_choice.items() if not names]
    if unmatched and len(unmatched) < len(by_choice):
        raise ImgpackError(f"{folder.where(unmatched[0])}: no shard has such a name. Check the URL.")
    return [name for one in expand_braces(pattern) for name in by_choice[one]]
