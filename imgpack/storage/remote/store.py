"""What lies at and under an fsspec URL, with retries and time-outs. Picklable, and safe across threads and forks."""

import copy
import html
import os
import re
import uuid
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, unquote, urljoin

import fsspec
from fsspec.utils import tokenize

from imgpack.errors import OptionError, StorageError, check_at_least
from imgpack.storage.remote.failures import MissingError, no_ranges, retrying, status_of
from imgpack.storage.remote.session import HTTP, S3, Session, session, threads

T = TypeVar("T")

RETRIES = 8  # the pauses between 8 tries outlast an outage of about half a minute
TIMEOUT = 30.0  # seconds
_QUEUED_AT_ONCE = 4096  # requests; a future for each of millions would fill memory
_DEEPEST = 32  # folders in folders; more means that links loop
_UNKNOWN = "unknown "  # starts a version that matches no other
_VERSION_FIELDS = (
    "ETag",
    "etag",
    "md5Hash",
    "generation",
    "blob_id",
    "Last-Modified",
    "LastModified",
    "mtime",
    "created",
)


class Info(NamedTuple):
    size: int
    version: str  # changes when the content does
    is_folder: bool = False

    @property
    def etag(self) -> str:
        """The version, or nothing if the store tells none."""
        return "" if self.version.startswith(_UNKNOWN) else self.version


class Store:
    """Files are named by their path under the URL, with "/" between the parts. The name "" is the URL itself."""

    def __init__(self, url: str, options: dict[str, Any] | None = None) -> None:
        self._address = url
        self._options = dict(options or {})
        protocol = url.partition("://")[0]
        self.is_http = protocol in HTTP
        self._retries = self._options.pop("retries", RETRIES)
        self._timeout = self._options.pop("timeout", TIMEOUT) if protocol in (*HTTP, *S3) else TIMEOUT
        check_at_least('storage_options["retries"]', self._retries, 0)
        if not isinstance(self._timeout, int | float) or not self._timeout > 0:
            raise OptionError(f'storage_options["timeout"] is {self._timeout!r}; expected seconds above 0.')
        server = url if "::" in url else url.split("/")[:3]
        environment = sorted(item for item in os.environ.items() if re.match(r"AWS_|\w+_PROXY$", item[0].upper()))
        self._identity = tokenize(server, self._options, self._timeout, environment)
        root, mark, query = url.partition("?") if self.is_http else (url, "", "")
        self._query = mark + query
        # For messages, so without a password or a token.
        self.url = re.sub(r"(?<=://)([^/@:]*):[^/@]*@", r"\1@", root).removesuffix("/")
        retrying(self._session, self.url, self._retries)  # so that a bad URL or option fails here
        self._root: str = fsspec.core.strip_protocol(root.split("::")[0]).rstrip("/")

    @property
    def is_s3(self) -> bool:
        return self._address.partition("://")[0] in S3

    @property
    def identity(self) -> tuple[str, ...]:
        """Equal for stores that ask for the same place in the same way. Each signed link has a query of its own."""
        return self._identity, self._root, self._query

    def under(self, name: str) -> "Store":
        inner = copy.copy(self)
        inner.url = self.where(name)
        inner._root = self._path(name).removesuffix(self._query)
        return inner

    def parent(self) -> tuple["Store", str]:
        """The folder above, and this one's name in it."""
        outer = copy.copy(self)
        outer.url = self.url.rpartition("/")[0]
        outer._root, _, name = self._root.rpartition("/")
        return outer, _unquoted(name) if self.is_http else name

    def where(self, name: str) -> str:
        return f"{self.url}/{name}" if name else self.url

    def call(self, name: str, request: Callable[[Any, str], T]) -> T:
        """`request(file system, its path for name)`, tried again while it fails for a reason that may pass."""
        return retrying(lambda: request(self._session().fs, self._path(name)), self.where(name), self._retries)

    def map(self, function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        """Many requests at once. `function` must not call `map` itself."""
        if len(items) == 1:
            return [function(items[0])]
        pool = threads(os.getpid())
        results = list[T]()
        for start in range(0, len(items), _QUEUED_AT_ONCE):
            results += pool.map(function, items[start : start + _QUEUED_AT_ONCE])
        return results

    def read(self, name: str, start: int = 0, stop: int = 1 << 30) -> bytes:
        """A range in one request; shorter only if the file ends before `stop`."""
        return self.call(name, lambda fs, path: self._read(path, start, stop, name)) if start < stop else b""

    def info(self, name: str) -> Info:
        found = self.call(name, lambda fs, path: fs.info(path))
        if self.is_http and not name and found.get("mimetype") == "text/html":
            return Info(0, "", True)
        if found["size"] is None and found["type"] != "directory":
            raise StorageError(f"{self.where(name)}: the server does not tell the file's size. Copy it to a disk.")
        return _info(found)

    def list_folder(self, folder: str = "") -> dict[str, Info | None]:
        """What lies directly in a folder. None stands for a file of which the listing tells only the name."""
        prefix = folder + "/" if folder else ""
        if self.is_http:
            page = self._path(folder).removesuffix(self._query) + "/"
            links = self.call(folder, lambda fs, _: fs.ls(page, detail=False))
            names = (urljoin(page, html.unescape(link)) for link in links)
            inside = (re.fullmatch(re.escape(page) + "([^/?#]+)(/?)", name) for name in names)
            return {prefix + _unquoted(match[1]): Info(0, "", True) if match[2] else None for match in inside if match}
        try:
            entries = self.call(folder, lambda fs, path: fs.ls(path, detail=True))
        except MissingError:  # some stores go on naming a folder after its last object has gone
            return {}
        own = self._path(folder).strip("/")  # a store may list the empty object that stands for the folder itself
        # An empty object may also have a folder's name. The folder comes last, so that it wins.
        named = [(entry["name"].strip("/"), entry) for entry in sorted(entries, key=lambda e: e["type"] != "file")]
        if self.is_s3 and any(name == own and entry["type"] != "file" for name, entry in named):
            raise StorageError(f"{self.where(folder)}//: a doubled slash hides what is under it. Rename those objects.")
        return {prefix + name.rpartition("/")[2]: _info(entry) for name, entry in named if name != own}

    def walk(self) -> dict[str, Info]:
        """Every file and folder. A folder that cannot be listed is an error, since it may hold samples."""
        return {name: info for name, info in self._walk(asks_of_each=True).items() if info}

    def names(self) -> list[str]:
        """The names that `walk` would give, without a request for each file."""
        return list(self._walk(asks_of_each=False))

    def _walk(self, asks_of_each: bool) -> dict[str, Info | None]:
        found = dict[str, Info | None]()
        folders = [""]
        while folders:
            level = {name: info for part in self.map(self.list_folder, folders) for name, info in part.items()}
            bare = [name for name, info in level.items() if info is None and asks_of_each]
            level |= zip(bare, self.map(self.info, bare), strict=True)
            found |= level
            folders = [name for name, info in level.items() if info and info.is_folder]
            if folders and folders[0].count("/") > _DEEPEST:
                raise StorageError(f"{self.where(folders[0])}: the folders nest without end. Remove the link loop.")
        return found

    def find(self, name: str) -> Info | None:
        try:
            return self.info(name)
        except MissingError:
            return None

    def _session(self) -> Session:
        return session(self._identity, self._address, self._options, self._timeout)

    def _path(self, name: str) -> str:
        part = quote(name, errors="surrogateescape") if self.is_http else name
        return (f"{self._root}/{part}" if name and self._root else self._root + part) + self._query

    def _read(self, path: str, start: int, stop: int, name: str) -> bytes:
        fs, sockets = self._session()
        if sockets and (data := sockets.read(path, start, stop, self.where(name))) is not None:
            return data
        try:
            data = fs.cat_file(path, start=start, end=stop)
        except Exception as error:
            if status_of(error) == 416:  # it starts past the end
                return b""
            raise
        if len(data) > stop - start:
            raise no_ranges(self.where(name))
        if sockets:
            sockets.rest()
        return data


def _unquoted(name: str) -> str:
    return unquote(name, errors="surrogateescape")


def _info(entry: dict[str, Any]) -> Info:
    version = " ".join(str(entry[field]) for field in _VERSION_FIELDS if entry.get(field))
    return Info(entry["size"] or 0, version or _UNKNOWN + uuid.uuid4().hex, entry["type"] == "directory")
