"""One process's connections to one store. They are never pickled, and a fork makes its own."""

import functools
import os
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, NamedTuple

import fsspec
import fsspec.asyn

from imgpack.errors import MissingExtraError, OptionError, require

if TYPE_CHECKING:
    from imgpack.storage.remote.sockets import Sockets

CONNECTIONS = 64  # requests under way at once, in each process
HTTP = ("http", "https")
S3 = ("s3", "s3a")
_PACKAGES = {"gs": "gcsfs", "gcs": "gcsfs", "hf": "huggingface_hub"}

os.register_at_fork(after_in_child=fsspec.asyn.reset_lock)  # older versions keep the parent's dead event loop


class Session(NamedTuple):
    fs: Any
    sockets: "Sockets | None"


# A fork keeps its parent's entries: collecting them would close connections that the parent still uses.
_sessions: dict[tuple[int, str], Session] = {}


def session(identity: str, url: str, options: dict[str, Any], timeout: float) -> Session:
    key = os.getpid(), identity
    return _sessions.get(key) or _sessions.setdefault(key, _connect(url, options, timeout))


@functools.cache
def threads(pid: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(CONNECTIONS, "imgpack-fetch")


def _connect(url: str, options: dict[str, Any], timeout: float) -> Session:
    protocol = url.partition("://")[0]
    if protocol in S3:
        return _connect_s3(url, options, timeout)
    if protocol in HTTP:
        return _connect_http(url, options, timeout)
    if protocol == "hf":  # it reads a range through a buffered file, which by default fetches 5 MB more
        options = {"block_size": 1, **options}
    return Session(_file_system(url, options), None)


def _connect_s3(url: str, options: dict[str, Any], timeout: float) -> Session:
    require("s3fs", "s3", f"Reading {url}")
    from imgpack.storage.remote.sockets import LINK_LIFE, Sockets

    options = {**fsspec.config.conf.get("s3", {}), **options}
    config = {
        "connect_timeout": timeout,
        "read_timeout": timeout,
        "max_pool_connections": CONNECTIONS,
        "signature_version": "s3v4",
        "retries": {"total_max_attempts": 2},  # saves a long listing from starting over; the other retries are ours
        **options.get("config_kwargs", {}),
    }
    fs = _file_system(url, {**options, "config_kwargs": config})
    fs.retries = 1
    if config.keys() & {"proxies", "client_cert"}:
        return Session(fs, None)
    return Session(fs, Sockets(lambda path: fs.sign(path, LINK_LIFE), {}, CONNECTIONS, timeout))


def _connect_http(url: str, options: dict[str, Any], timeout: float) -> Session:
    aiohttp = require("aiohttp", "http", "Reading over HTTP")
    require("urllib3", "http", "Reading over HTTP")
    from imgpack.storage.remote.sockets import Sockets

    limits = aiohttp.ClientTimeout(sock_connect=timeout, sock_read=timeout)
    # aiohttp heeds proxy variables only with trust_env, which also has it search ~/.netrc at every request.
    client = {"timeout": limits, "trust_env": bool(urllib.request.getproxies()), **options.get("client_kwargs", {})}
    fs = _file_system(url, {"simple_links": False, **options, "client_kwargs": client})
    is_plain = options.keys() <= {"headers"}
    return Session(fs, Sockets(str, options.get("headers", {}), CONNECTIONS, timeout) if is_plain else None)


def _file_system(url: str, options: dict[str, Any]) -> Any:
    try:
        return fsspec.core.url_to_fs(url, **{"use_listings_cache": False, "skip_instance_cache": True, **options})[0]
    except ImportError as error:
        package = _PACKAGES.get(url.partition("://")[0])
        remedy = f"Install it: pip install {package}" if package else error
        raise MissingExtraError(f"{url}: fsspec lacks the package for this kind of URL. {remedy}") from error
    except (ValueError, TypeError, KeyError) as error:
        raise OptionError(f"{url}: {error}. Check the URL and storage_options.") from error
