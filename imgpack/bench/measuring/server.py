"""A stand-in for object storage: a folder served on loopback, with ranges, and a delay before every answer."""

import contextlib
import os
import re
import threading
import time
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from secrets import token_hex
from typing import Any


class _Server(ThreadingHTTPServer):
    request_queue_size = 512
    files: dict[str, Path]
    delay: float

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Cases are killed with requests under way."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def do_GET(self) -> None:
        time.sleep(self.server.delay)
        if self.path not in self.server.files:
            self.send_error(404)
            return
        with self.server.files[self.path].open("rb") as file:
            stat = os.fstat(file.fileno())
            size = stat.st_size
            asked = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
            start, end = (int(asked[1]), min(int(asked[2] or size) + 1, size)) if asked else (0, size)
            if asked and start >= end:
                self.send_error(416)
                return
            self.send_response(206 if asked else 200)
            if asked:
                self.send_header("Content-Range", f"bytes {start}-{end - 1}/{size}")
            self.send_header("Accept-Ranges", "bytes")
            self.send_header("ETag", f'"{size}-{stat.st_mtime_ns}"')
            self.send_header("Last-Modified", self.date_time_string(stat.st_mtime))
            self.send_header("Content-Length", str(end - start))
            self.end_headers()
            if self.command == "GET" and end > start:
                self.connection.sendfile(file, start, end - start)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        pass


@contextlib.contextmanager
def serve(folder: Path, delay_ms: float) -> Iterator[str]:
    """Yields the folder's URL. It holds a secret, since other users of this machine can reach loopback too."""
    secret = token_hex(16)
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.files = {f"/{secret}/{path.relative_to(folder)}": path for path in folder.rglob("*") if path.is_file()}
        server.delay = delay_ms / 1000
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/{secret}"
        finally:
            server.shutdown()
