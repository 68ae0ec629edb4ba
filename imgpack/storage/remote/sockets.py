"""Range requests on plain sockets, for HTTP and for S3 through signed links.

Through s3fs a request costs several times the CPU, and its bytes are copied under the interpreter lock.
This is only a short cut: whatever a server refuses here is asked again through fsspec, which has the last word.
"""

import functools
import re
import time
import urllib.request
from collections.abc import Callable

import urllib3

from imgpack.storage.remote.failures import no_ranges

LINK_LIFE = 3600  # seconds for which a signed link is good
_RENEWAL = 300  # seconds; well inside the time by which temporary credentials are renewed early


class _Status(OSError):
    def __init__(self, response: urllib3.BaseHTTPResponse) -> None:
        self.status = response.status
        self.headers = response.headers


class Sockets:
    def __init__(self, link: Callable[[str], str], headers: dict[str, str], connections: int, timeout: float) -> None:
        self._link = functools.lru_cache(4096)(lambda path, _period: link(path))
        self._is_proxied = functools.lru_cache(256)(_is_proxied)
        self._headers = headers
        self._resting_until = 0.0
        only_redirects = urllib3.Retry(None, False, False, redirect=8, other=0, respect_retry_after_header=False)
        self._pool = urllib3.PoolManager(maxsize=connections, block=True, timeout=timeout, retries=only_redirects)

    def rest(self) -> None:
        """Turns this short cut off for a while, because fsspec succeeded where it failed."""
        if time.monotonic() >= self._resting_until:
            self._resting_until = time.monotonic() + _RENEWAL

    def read(self, path: str, start: int, stop: int, where: str) -> bytes | None:
        """The range, or as much of it as there is. None if fsspec has to be asked."""
        if time.monotonic() < self._resting_until:
            return None
        link = self._link(path, time.time() // _RENEWAL)
        if self._is_proxied(*link.split("/", 3)[:3:2]):
            return None
        headers = {**self._headers, "Range": f"bytes={start}-{stop - 1}"}
        try:
            response = self._pool.request("GET", link, headers=headers, preload_content=False, decode_content=False)
        except urllib3.exceptions.MaxRetryError:  # certificates or redirects; its text would show the signature
            return None
        try:
            return _body(response, start, stop, where)
        finally:
            if not response.closed:
                response.close()
            response.release_conn()


def _body(response: urllib3.BaseHTTPResponse, start: int, stop: int, where: str) -> bytes | None:
    status = response.status
    length = response.length_remaining
    if status in (408, 429) or status >= 500:
        raise _Status(response)
    if status not in (200, 206) or length is None or response.headers.get("Content-Encoding", "identity") != "identity":
        return None
    first = re.match(r"bytes (\d+)-", response.headers.get("Content-Range", "")) if status == 206 else None
    if (int(first[1]) if first else 0) != start or length > stop - start:
        raise no_ranges(where)
    return response.read()


def _is_proxied(scheme: str, host: str) -> bool:
    return scheme.rstrip(":") in urllib.request.getproxies() and not urllib.request.proxy_bypass(host)
