"""Real servers for the tests, on loopback: S3 (SeaweedFS), HTTP with ranges, and a proxy that misbehaves.

SeaweedFS runs in a network namespace that holds only loopback, and so does each test that talks to it:

    @on_s3
    def test_something(s3, photos):          # `s3` comes from the decorator, the rest are fixtures
        url = s3.upload(photos, "photos")    # s3://test/<a new prefix>/photos
        with Proxy(s3.port, delay=0.03) as proxy:
            imgpack.open(url, storage_options=s3.options(proxy))
"""

import contextlib
import dataclasses
import fcntl
import functools
import http.server
import inspect
import io
import json
import os
import random
import re
import shutil
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from pathlib import Path
from typing import NamedTuple

import cloudpickle

from tests.support import lacking

HOST = "127.0.0.1"
KEY, SECRET = "imgpack-test", "imgpack-test-secret"
NO_CLOUD = {
    "AWS_ACCESS_KEY_ID": KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}
_RAISE_LOOPBACK = """
import fcntl, os, socket, struct, sys
with socket.socket() as any_socket:
    fcntl.ioctl(any_socket, 0x8914, struct.pack("16sH22x", b"lo", 1))  # SIOCSIFFLAGS, IFF_UP
os.execvp(sys.argv[1], sys.argv[1:])
"""


@functools.cache
def _unshare():
    for command in (["unshare", "--net"], ["unshare", "--net", "--map-root-user"]):
        if shutil.which("unshare") and subprocess.run([*command, "true"], capture_output=True).returncode == 0:
            return command
    lacking("network namespaces (unshare --net)")


def loopback_only(command):
    """`command`, changed to run in a new network namespace that holds only loopback. It keeps its process id."""
    return [*_unshare(), sys.executable, "-S", "-c", _RAISE_LOOPBACK, *map(str, command)]


def torchrun(ranks, *arguments):
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1"]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    command = loopback_only([*command, *map(str, arguments)])
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)


@dataclasses.dataclass(frozen=True)
class S3:
    """A prefix in a running server's bucket. Usable only inside the server's namespace."""

    port: int
    prefix: str
    bucket: str = "test"  # only one, since a young server takes 15 s to make room for a second

    def url(self, name=""):
        return f"s3://{self.bucket}/{self.prefix}/{name}".rstrip("/")

    def options(self, proxy=None):
        """The `storage_options` that reach the server, through `proxy` if one is given."""
        return {"key": KEY, "secret": SECRET, "endpoint_url": f"http://{HOST}:{(proxy or self).port}"}

    @property
    def fs(self):
        import s3fs

        return s3fs.S3FileSystem(**self.options(), use_listings_cache=False)

    def upload(self, path, name):
        """Copy a file or a folder to `name` under the prefix, and return its URL."""
        files = [file for file in Path(path).rglob("*") if file.is_file()] if Path(path).is_dir() else [Path(path)]
        targets = [(Path(self.bucket, self.prefix, name) / file.relative_to(path)).as_posix() for file in files]
        for start in range(0, len(files), 32):
            part = zip(targets[start : start + 32], files[start : start + 32], strict=True)
            self.fs.pipe({target: file.read_bytes() for target, file in part})
        return self.url(name)


class SeaweedFS:
    """An S3 server in a namespace of its own. It ends on `close`, or with this process."""

    def __init__(self):
        if not shutil.which("weed") or not shutil.which("nsenter"):
            lacking("nsenter, and SeaweedFS's `weed` on PATH")
        self.environment = {name: value for name, value in os.environ.items() if not _names_a_cloud(name)} | NO_CLOUD
        command = loopback_only([sys.executable, __file__])
        self._keeper = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=self.environment)
        self.port = int(self._keeper.stdout.readline() or 0)
        assert self.port, "SeaweedFS did not start; its log is on standard error"

    def inside(self, command):
        """`command`, changed to run in the server's namespace."""
        user = ["--user", "--preserve-credentials"] if "--map-root-user" in _unshare() else []
        return ["nsenter", f"--target={self._keeper.pid}", "--net", *user, *map(str, command)]

    def run(self, body, *arguments, timeout=300, **named):
        """Return `body(s3, ...)`, called in a new interpreter in the namespace, with a new prefix.

        The environment there points at the server too, so commands need no `storage_options`.
        """
        s3 = S3(self.port, uuid.uuid4().hex[:12])
        environment = self.environment | {"AWS_ENDPOINT_URL": s3.options()["endpoint_url"]}
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, sys.path))
        with tempfile.TemporaryDirectory() as folder:
            call = Path(folder, "call")
            call.write_bytes(cloudpickle.dumps((body, s3, arguments, named)))
            command = self.inside([sys.executable, "-c", f"from {__name__} import _call; _call({str(call)!r})"])
            result = subprocess.run(command, env=environment, stderr=subprocess.PIPE, text=True, timeout=timeout)
            assert result.returncode == 0, result.stderr[-6000:]
            return cloudpickle.loads(call.read_bytes())

    def close(self):
        self._keeper.communicate()


@functools.cache
def seaweedfs():
    """The server that a file's tests share."""
    return SeaweedFS()


def stop_seaweedfs():
    if seaweedfs.cache_info().currsize:
        seaweedfs().close()
        seaweedfs.cache_clear()


def on_s3(test):
    """Run a test, whose first parameter is `s3`, through `SeaweedFS.run`. Its fixtures must be picklable."""

    @functools.wraps(test)
    def outside(**fixtures):
        seaweedfs().run(test, **fixtures)

    outside.__signature__ = inspect.Signature(list(inspect.signature(test).parameters.values())[1:])
    return outside


def _names_a_cloud(variable):
    return variable.startswith(("AWS_", "FSSPEC_", "WEED_")) or variable.lower().endswith("_proxy")


def _call(path):
    body, s3, arguments, named = cloudpickle.loads(Path(path).read_bytes())
    s3.fs.makedirs(s3.bucket, exist_ok=True)
    Path(path).write_bytes(cloudpickle.dumps(body(s3, *arguments, **named)))


def _keep_seaweedfs():
    """Run the server until standard input closes. Prints the S3 port once it answers."""
    assert [name for _, name in socket.if_nameindex() if _is_up(name)] == ["lo"]
    # It names Unix sockets in /tmp after its ports, and those are shared between namespaces.
    master, volume, filer, s3 = ports = random.SystemRandom().sample(range(10000, 20000), 4)
    with tempfile.TemporaryDirectory(prefix="seaweedfs-") as folder, open(f"{folder}/log", "w+") as log:
        user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        Path(folder, "s3.json").write_text(json.dumps({"identities": [user]}))
        flags = f"""-dir=. -ip={HOST} -ip.bind={HOST} -master.telemetry=false -master.port={master}
            -master.peers=none -master.volumeSizeLimitMB=30000 -volume.port={volume} -volume.max=1000
            -volume.minFreeSpace=0 -filer.port={filer} -filer.localSocket=filer.sock -s3 -s3.port={s3}
            -s3.config=s3.json -s3.localSocket=s3.sock -s3.port.iceberg=0 -s3.iam=false"""
        settings = os.environ | {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
        server = subprocess.Popen(["weed", "server", *flags.split()], cwd=folder, stdout=log, stderr=log, env=settings)
        try:
            deadline = time.monotonic() + 120
            while not all(map(_listens, ports)):
                assert server.poll() is None and time.monotonic() < deadline, Path(log.name).read_text()[-4000:]
                time.sleep(0.1)
            print(s3, flush=True)
            sys.stdin.read()
        finally:
            server.kill()
            server.wait()
            for port in (*ports, *(port + 10000 for port in ports)):
                for leftover in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                    leftover.unlink()


def _is_up(interface):
    with socket.socket() as any_socket:
        return fcntl.ioctl(any_socket, 0x8913, interface.encode().ljust(40, b"\0"))[16] & 1  # SIOCGIFFLAGS


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


class _Server(socketserver.ThreadingTCPServer):
    """Serves on a free loopback port, in threads, for the length of a `with` block."""

    daemon_threads = True
    request_queue_size = 512

    def __init__(self, handler):
        super().__init__((HOST, 0), handler)
        self.port = self.server_address[1]
        self.url = f"http://{HOST}:{self.port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exc_info()[1], OSError):  # clients may hang up
            super().handle_error(request, client_address)


class Request(NamedTuple):
    method: str
    path: str
    range: str | None


class Answer(NamedTuple):
    status: int
    headers: str = ""  # whole lines
    code: str = ""  # S3's name for the error

    def to_bytes(self):
        body = self.code and f"<Error><Code>{self.code}</Code><Message>Fault</Message></Error>"
        head = f"HTTP/1.1 {self.status} Fault\r\n{self.headers}Content-Length: {len(body)}\r\nConnection: close"
        return f"{head}\r\n\r\n{body}".encode()


class Proxy(_Server):
    """Passes HTTP on to a loopback port, `delay` seconds late, and lists what it saw in `requests`.

    `fault(request)` may return a status to answer with, an `Answer`, "drop" (hang up at once), "cut" (hang up
    partway through the answer), "stall" (never answer), or None. `delay` and `fault` may change at any time.
    """

    def __init__(self, port, delay=0.0, fault=None):
        super().__init__(_Relay)
        self.target, self.delay, self.fault, self.requests = port, delay, fault, []


def faults(*kinds, share=0.3, seed=0):
    """A `fault` that spoils a share of the requests at random, but never the same one three times running."""
    chance, spoiled = random.Random(seed), {}

    def fault(request):
        is_spoiled = spoiled.get(request, 0) < 2 and chance.random() < share
        spoiled[request] = spoiled.get(request, 0) + 1 if is_spoiled else 0
        return chance.choice(kinds) if is_spoiled else None

    return fault


class _Relay(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True
    cutting = False

    def handle(self):
        with socket.create_connection((HOST, self.server.target)) as upstream:
            upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._answers, args=(upstream,), daemon=True).start()
            try:
                while self._request(upstream):
                    pass
            finally:
                upstream.shutdown(socket.SHUT_RDWR)

    def _request(self, upstream):
        head = b"".join(iter(lambda: self.rfile.readline() or b"\r\n", b"\r\n"))
        if not head:
            return False
        first, *lines = head.decode("latin-1").splitlines()
        headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
        request = Request(*first.split()[:2], headers.get("range"))
        self.server.requests.append(request)
        fault = self.server.fault and self.server.fault(request)
        time.sleep(self.server.delay)
        if fault == "stall":
            self.rfile.read()
        elif isinstance(fault, int | Answer):
            self.wfile.write((Answer(fault) if isinstance(fault, int) else fault).to_bytes())
        if fault not in (None, "cut"):
            return False
        self.cutting = fault == "cut"
        upstream.sendall(head + b"\r\n")
        if headers.get("transfer-encoding") == "chunked":
            while size := int((line := self.rfile.readline()).split(b";")[0].strip() or b"0", 16):
                upstream.sendall(line + self.rfile.read(size + 2))
            upstream.sendall(line + b"".join(iter(lambda: self.rfile.readline() or b"\r\n", b"\r\n")) + b"\r\n")
        else:
            upstream.sendall(self.rfile.read(int(headers.get("content-length", 0))))
        return True

    def _answers(self, upstream):
        buffer = memoryview(bytearray(1 << 20))
        with contextlib.suppress(OSError):
            while size := upstream.recv_into(buffer):
                if self.cutting:
                    head, _, body = bytes(buffer[:size]).partition(b"\r\n\r\n")
                    self.connection.sendall(head + b"\r\n\r\n" + body[: len(body) // 2])
                    break
                self.connection.sendall(buffer[:size])
        with contextlib.suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)


class HttpServer(_Server):
    """Serves a folder, with listings. With `ranges=False` it ignores Range headers, as `python -m http.server` does."""

    def __init__(self, folder, ranges=True):
        super().__init__(functools.partial(_Files, directory=str(folder)))
        self.ranges = ranges


@contextlib.contextmanager
def served(folder):
    """A proxy in front of an HTTP server of the folder. `proxy.at(path)` is the URL of a path in it."""
    with HttpServer(folder) as server, Proxy(server.port) as proxy:
        proxy.at = lambda path: f"{proxy.url}/{path.relative_to(folder)}"
        yield proxy


class _Files(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def send_head(self):
        self.path = re.sub("^http://[^/]*", "", self.path)  # as a client asks a web proxy
        path, wanted = self.translate_path(self.path), re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
        if not (wanted and self.server.ranges and os.path.isfile(path)):
            return super().send_head()
        size, start = os.path.getsize(path), int(wanted[1])
        if start >= size:
            return self.send_error(416)
        with open(path, "rb") as file:
            data = os.pread(file.fileno(), min(int(wanted[2] or size) + 1, size) - start, start)
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {start}-{start + len(data) - 1}/{size}")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        return io.BytesIO(data)


if __name__ == "__main__":
    _keep_seaweedfs()
