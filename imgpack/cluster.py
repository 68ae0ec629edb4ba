"""Runs tasks, such as writing shards, on a Ray cluster."""

import contextlib
import re
import socket
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, TypeVar

from imgpack.errors import ImgpackError, require

T = TypeVar("T")
_RETRIES = 5  # for a task whose worker dies, as those on spot instances do


@contextlib.contextmanager
def connected(address: str) -> Iterator[Any]:
    """Gives the `ray` module. A connection that the program has made itself is used, and left open."""
    ray = require("ray", "ray", "--ray")
    with contextlib.ExitStack() as stack:
        if not ray.is_initialized():
            try:
                _check_reachable(address)
                ray.init(address, log_to_driver=False, logging_level="ERROR")
            except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
                raise ImgpackError(f"{address}: Ray could not connect ({error}). Check `ray status`.") from error
            stack.callback(ray.shutdown)
        yield ray


def on_cluster(
    ray: Any, function: Callable[..., T], calls: Sequence[tuple[Any, ...]], cpus: int, path: str
) -> Generator[tuple[int, T]]:
    """Yields each call's index in `calls` and its result, as the calls finish. Closing it cancels the rest."""
    task = ray.remote(num_cpus=cpus, max_retries=_RETRIES)(function)
    pending = {task.remote(*arguments): at for at, arguments in enumerate(calls)}
    try:
        while pending:
            (done,), _ = ray.wait(list(pending))
            yield pending.pop(done), ray.get(done)
    except ray.exceptions.RayError as error:
        if isinstance(cause := getattr(error, "cause", None), ImgpackError | OSError):
            raise cause from None
        remedy = "Check that every node has this version of imgpack and enough memory, then run the command again."
        raise ImgpackError(f"{path}: Ray could not finish a shard ({cause or error}). {remedy}") from error
    finally:
        for waiting in pending:
            ray.cancel(waiting, force=True)


def _check_reachable(address: str) -> None:
    """Fails early if nothing listens at the address, since Ray itself would go on trying for minutes."""
    if match := re.fullmatch(r"(?:ray://)?\[?([^/]+?)\]?:([0-9]+)", address):
        socket.create_connection((match[1], int(match[2])), timeout=30).close()
