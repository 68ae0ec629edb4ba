"""The part of the Hugging Face Hub's protocol that `HfFileSystem` reads through. The Hub's server is not public."""

import hashlib
import http.server
import json
import re
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from tests.support.servers import _Server

_API = re.compile(r"/api/datasets/test/([^/]+)(?:/(revision|tree|paths-info)/main/?(.*))?")


class Hub(_Server):
    """Serves each folder in `root` as the data set `test/FOLDER`. As on the Hub, files redirect to `files_url`."""

    def __init__(self, root, files_url):
        super().__init__(_HubHandler)
        self.root, self.files_url = Path(root), files_url


class _HubHandler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        if file := re.fullmatch(r"/datasets/test/([^/]+)/resolve/main/(.+)", urlsplit(self.path).path):
            return self._answer(302, Location=f"{self.server.files_url}/{file[1]}/{file[2]}")
        asked = _API.fullmatch(path)
        repository = self.server.root / asked[1] if asked else None
        if not (repository and repository.is_dir()):
            return self._answer(401, **{"X-Error-Code": "RepoNotFound"})
        if asked[2] == "paths-info":
            names = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
            return self._entries(repository, [repository / name for name in names if (repository / name).exists()])
        if asked[2] != "tree":
            return self._answer(200, {"id": f"test/{repository.name}", "sha": "0" * 40})
        if not (repository / asked[3]).is_dir():
            return self._answer(404, **{"X-Error-Code": "EntryNotFound"})
        self._entries(repository, sorted((repository / asked[3]).iterdir()))

    do_POST = do_GET

    def _entries(self, repository, paths):
        def entry(path):
            content = path.read_bytes() if path.is_file() else b""
            return {
                "type": "file" if path.is_file() else "directory",
                "path": path.relative_to(repository).as_posix(),
                "size": len(content),
                "oid": hashlib.sha1(content).hexdigest(),
            }

        self._answer(200, list(map(entry, paths)))

    def _answer(self, status, content=None, **headers):
        body = json.dumps({} if content is None else content).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
