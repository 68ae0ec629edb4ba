"""The pool in a process of its own, out of reach of the trainer's interpreter lock.

Batches come back through a file with no name, so that nothing is left behind whichever side is killed.
"""

import contextlib
import itertools
import mmap
import os
import queue
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
import weakref
from collections import deque
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from imgpack.errors import ImgpackError
from imgpack.loader.buffers import Buffers, lend
from imgpack.loader.job import BatchSpec, PendingBatch, RenderedBatch, Request
from imgpack.loader.pool import ThreadPool

_MOST_LENT = 8  # batches that the user may hold in shared memory; further ones are copied out


class _Shared(NamedTuple):
    """Where an array lies in the shared file."""

    offset: int
    size: int
    shape: tuple[int, ...]
    dtype: str
    strides: tuple[int, ...]


class ProcessPool:
    def __init__(self, spec: BatchSpec) -> None:
        self._pid = os.getpid()
        self._numbers = itertools.count()
        has_memfd = hasattr(os, "memfd_create")
        self._file = open(os.memfd_create("imgpack"), "r+b") if has_memfd else tempfile.TemporaryFile()  # noqa: SIM115
        ours, theirs = socket.socketpair()
        with theirs:
            shared = (theirs.fileno(), self._file.fileno())
            start = f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import serve; serve{(*shared, self._pid)}"
            command = [sys.executable, "-c", start]  # in a session of its own, which keeps Ctrl-C for the trainer
            self._child = subprocess.Popen(command, pass_fds=shared, stdin=subprocess.DEVNULL, start_new_session=True)
        self._connection = Connection(ours.detach())
        self.close = weakref.finalize(self, _stop, self._pid, self._child, self._connection, self._file)
        self._replies: dict[int, Any] = {}
        self._wanted: set[int] = set()
        self._maps: dict[int, memoryview] = {}
        self._released: deque[int] = deque()
        self._lent = 0
        with self._talking():
            self._connection.send_bytes(cloudpickle.dumps(spec))

    @property
    def is_usable(self) -> bool:
        return self._pid == os.getpid() and self._child.poll() is None

    def submit(self, request: Request) -> PendingBatch:
        number = next(self._numbers)
        self._wanted.add(number)
        released = [self._released.popleft() for _ in range(len(self._released))]
        self._lent -= len(released)
        with self._talking():
            self._connection.send((number, request, released))
        return PendingBatch(lambda: self._result(number), lambda: self._cancel(number))

    def _cancel(self, number: int) -> None:
        self._wanted.discard(number)
        self._discard(self._replies.pop(number, None))
        if self.is_usable:
            with contextlib.suppress(OSError):
                self._connection.send((number, None, []))

    def _result(self, number: int) -> RenderedBatch:
        while number not in self._replies:
            self._connection.poll(None)  # Ctrl-C lands here, between messages
            with self._talking():
                answered, reply = self._connection.recv()
            self._lent += len(reply.arrays) if isinstance(reply, RenderedBatch) else 0
            if answered in self._wanted:
                self._replies[answered] = reply
            else:
                self._discard(reply)
        self._wanted.discard(number)
        reply = self._replies.pop(number)
        if not isinstance(reply, RenderedBatch):
            raise reply[0] from RuntimeError(f"in the loader's process:\n{reply[1]}")
        crowded = self._lent - len(self._released) > _MOST_LENT * len(reply.arrays)
        arrays = {name: self._view(place) for name, place in reply.arrays.items()}
        return reply._replace(arrays={name: array.copy("K") if crowded else array for name, array in arrays.items()})

    def _discard(self, reply: Any) -> None:
        if isinstance(reply, RenderedBatch):
            self._released.extend(place.offset for place in reply.arrays.values())

    def _view(self, place: _Shared) -> np.ndarray:
        offset, size, shape, dtype, strides = place
        if offset not in self._maps:
            self._maps[offset] = memoryview(mmap.mmap(self._file.fileno(), size, offset=offset))
        return np.ndarray(shape, dtype, lend(self._maps[offset], self._released, offset), strides=strides)

    @contextlib.contextmanager
    def _talking(self) -> Any:
        try:
            yield
        except (EOFError, OSError) as error:
            self.close()
            cause = f"The loader's process ended with status {self._child.returncode}"
            raise ImgpackError(f"{cause}. If memory ran out, lower prefetch or batch_size.") from error
        except BaseException:  # half a message may have passed
            self.close()
            raise


def _stop(owner: int, child: subprocess.Popen[bytes], *opened: Any) -> None:
    if os.getpid() == owner:
        child.kill()
        child.wait()
    for each in opened:
        each.close()


class _SharedBuffers(Buffers):
    def __init__(self, descriptor: int) -> None:
        super().__init__(sys.maxsize)
        self._descriptor = descriptor
        self._end = 0
        self._lock = threading.Lock()
        self.places: dict[int, tuple[int, int]] = {}  # offset and size, by address

    def _create(self, size: int) -> np.ndarray:
        with self._lock:
            offset = self._end
            self._end = self._end + size + -size % mmap.ALLOCATIONGRANULARITY
            os.ftruncate(self._descriptor, self._end)
        memory = np.frombuffer(mmap.mmap(self._descriptor, size, offset=offset), np.uint8)
        self.places[memory.ctypes.data] = offset, size
        return memory


def serve(socket_descriptor: int, file_descriptor: int, parent: int) -> None:
    """The child's side. It ends when the parent does, however that happens."""
    connection = Connection(socket_descriptor)
    buffers = _SharedBuffers(file_descriptor)
    pool = ThreadPool(cloudpickle.loads(connection.recv_bytes()), buffers)
    tasks: dict[int, Any] = {}
    lent: dict[int, np.ndarray] = {}
    order: queue.SimpleQueue[int] = queue.SimpleQueue()

    def answer(number: int) -> Any:
        try:
            rendered = tasks[number].result()
        except Exception as error:
            return error if isinstance(error, ImgpackError) else RuntimeError(repr(error)), traceback.format_exc()
        finally:
            del tasks[number]
        places = {}
        for name, array in rendered.arrays.items():
            places[name] = _Shared(*buffers.places[array.ctypes.data], array.shape, array.dtype.str, array.strides)
            lent[places[name].offset] = array
        return rendered._replace(arrays=places)

    def answer_in_order() -> None:
        try:
            while True:
                number = order.get()
                connection.send((number, answer(number)))
        finally:
            os._exit(1)

    threading.Thread(target=answer_in_order, daemon=True).start()
    with contextlib.suppress(EOFError, OSError):
        while os.getppid() == parent:  # the parent's forks may hold the socket open after it is gone
            if connection.poll(0.5):
                number, request, released = connection.recv()
                for offset in released:
                    del lent[offset]
                if request is not None:
                    tasks[number] = pool.submit(request)
                    order.put(number)
                elif task := tasks.get(number):
                    task.cancel()
    os._exit(0)
