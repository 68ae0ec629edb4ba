"""Keeps a second writer out. No lock outlives its process, so nothing needs clearing after a kill."""

import contextlib
import errno
import fcntl
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator

from imgpack.errors import ImgpackError
from imgpack.storage.place import STAGING, LocalPlace, Place

LOCKS = f"{STAGING}/locks"
ALONE = "alone"  # the role that excludes every other; any other role excludes only itself
_BEAT_SECONDS = 1.0
_SILENCE_SECONDS = 10.0  # a lease is dead after missing ten beats


class BusyError(ImgpackError):
    def __init__(self, path: str) -> None:
        super().__init__(f"{path}: another imgpack is writing here. Wait for it, or choose another destination.")


@contextlib.contextmanager
def file_lock(path: str | os.PathLike[str]) -> Iterator[int]:
    """Holds an exclusive lock on the file, and yields its descriptor."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing would not do if a fork has copied the descriptor
        os.close(descriptor)


@contextlib.contextmanager
def locked(place: Place, role: str) -> Iterator[Callable[[], None]]:
    """Yields a function that raises if the lock has been lost since."""
    with contextlib.ExitStack() as held:
        if isinstance(place, LocalPlace) and _flock(place, ALONE, role == ALONE, held):
            if role != ALONE:
                _flock(place, role, True, held)
            yield lambda: None
        else:
            yield held.enter_context(_lease(place, role))


def _flock(place: Place, name: str, exclusive: bool, held: contextlib.ExitStack) -> bool:
    """False if the file system has no locks."""
    path = place.path(f"{LOCKS}/{name}")
    for retries_left in reversed(range(5)):  # a writer that is leaving may remove the file from under us
        try:
            os.makedirs(place.path(LOCKS), exist_ok=True)
            file = held.enter_context(open(path, "a+b"))  # noqa: SIM115
            fcntl.flock(file, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)
            if os.path.samestat(os.fstat(file.fileno()), os.stat(path)):
                return True
        except BlockingIOError:
            break
        except OSError as error:
            if error.errno in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                return False
            if error.errno != errno.ENOENT or not retries_left:
                raise
    raise BusyError(place.path())


@contextlib.contextmanager
def _lease(place: Place, role: str) -> Iterator[Callable[[], None]]:
    """A lock for storage without `flock`. Each writer keeps rewriting a file of its own, as a heartbeat.

    A writer whose file stops changing is taken to be dead, so the machines' clocks need not agree.
    """
    own = f"{LOCKS}/{role}.{uuid.uuid4().hex}"
    leaving = threading.Event()

    def beat() -> None:
        while not leaving.wait(_BEAT_SECONDS):
            with contextlib.suppress(ImgpackError, OSError):
                if place.size(own) is None:
                    return
                place.write(own, uuid.uuid4().bytes)

    def check() -> None:
        if place.size(own) is None:
            raise BusyError(place.path())

    place.write(own, uuid.uuid4().bytes)  # first, so that of two writers starting together one sees the other
    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        leases = {f"{LOCKS}/{name}": name.partition(".")[0] for name in place.entries(LOCKS) if name.find(".") > 0}
        leases.pop(own, None)
        _outlast(place, [name for name, theirs in leases.items() if ALONE in (role, theirs) or role == theirs])
        yield check
    finally:
        leaving.set()
        heart.join()
        with contextlib.suppress(ImgpackError, OSError):
            place.remove([own])


def _outlast(place: Place, rivals: list[str]) -> None:
    first_seen = {name: place.read(name) for name in rivals}
    deadline = time.monotonic() + _SILENCE_SECONDS
    while rivals and time.monotonic() < deadline:
        time.sleep(_BEAT_SECONDS / 2)
        seen = {name: content for name in rivals if (content := place.read(name)) is not None}
        if any(content != first_seen[name] for name, content in seen.items()):
            raise BusyError(place.path())
        rivals = list(seen)
    place.remove(rivals)
