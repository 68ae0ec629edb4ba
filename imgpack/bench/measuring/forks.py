"""A fresh process for every case, forked from a server that has paid for the imports once."""

import contextlib
import gc
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import cloudpickle
import psutil

from imgpack.bench.measuring.usage import OtherWork
from imgpack.errors import ImgpackError

Outcome = dict[str, Any]
Task = Callable[[Callable[[], Any]], Outcome]  # it is given a function that waits for the other tasks
_START = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"


class Forks:
    """What the server and its children print goes to `log`."""

    def __init__(self, log: Path) -> None:
        self._log = log
        self._pipe, theirs = multiprocessing.Pipe()
        with theirs, log.open("wb") as file:
            self._server = subprocess.Popen(
                [sys.executable, "-c", _START, str(theirs.fileno()), *sys.path],
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def prepare(self, function: Callable[[], None]) -> None:
        """Have the server itself run this, so that every later fork inherits its work. Does not wait."""
        self._pipe.send_bytes(cloudpickle.dumps((function, None)))

    def run(self, tasks: Sequence[Task], limit: float) -> tuple[list[Outcome], int]:
        """Run the tasks side by side. Gives their outcomes, or the first failure's, and their peak memory.

        Each outcome gains `other_cores`: those that other work took meanwhile.
        """
        try:
            self._pipe.send_bytes(cloudpickle.dumps(([cloudpickle.dumps(task) for task in tasks], limit)))
            return self._pipe.recv()
        except (EOFError, ConnectionError):
            last = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise ImgpackError(f"The measuring process ended ({last}). Run the same command to continue.") from None

    def close(self) -> None:
        self._pipe.close()  # the server then ends its children, as it does if this process is killed
        try:
            self._server.wait(3)
        except subprocess.TimeoutExpired:
            self._server.kill()
            self._server.wait()


def serve(descriptor: int) -> None:
    parent = Connection(descriptor)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            work, limit = pickle.loads(parent.recv_bytes())
            if limit is None:
                work()
                gc.freeze()  # a collection in a child would walk, and so copy, all that it inherited
            else:
                parent.send(_supervise(work, limit, parent))
    os._exit(0)  # unloading torch takes a second


def _failure(reason: str) -> Outcome:
    return {"status": "failed", "reason": reason}


def _child(task: bytes, barrier: Any, pipe: Connection, parent: Connection) -> None:
    os.setpgid(0, 0)
    parent.close()
    try:
        outcome = pickle.loads(task)(barrier.wait)
    except Exception as error:
        lines = str(error).strip().splitlines() or [""]
        outcome = _failure(f"{type(error).__name__}: {lines[-1][:300]}")
    pipe.send({name: value for name, value in outcome.items() if name != "keep_alive"})
    multiprocessing.parent_process().join()  # type: ignore[union-attr]  # stay, so that memory can be read


def _supervise(tasks: list[bytes], limit: float, parent: Connection) -> tuple[list[Outcome], int]:
    context = multiprocessing.get_context("fork")
    idle = _memory()
    barrier = context.Barrier(len(tasks))
    children = dict[Any, Any]()
    outcomes = list[Outcome]()
    deadline = time.monotonic() + limit
    peak = idle
    pause = 0.4
    other_work = OtherWork()
    try:
        for task in tasks:
            ours, theirs = context.Pipe(duplex=False)
            with theirs:
                children[ours] = context.Process(target=_child, args=(task, barrier, theirs, parent))
                children[ours].start()
        pending = dict(children)
        while pending:
            ready = wait([parent, *pending], max(min(pause, deadline - time.monotonic()), 0))
            if parent in ready:
                raise EOFError
            for pipe, child in list(pending.items()):
                if pipe in ready or not child.is_alive():
                    outcomes.append(_receive(pipe, pending.pop(pipe)))
                    if "status" in outcomes[-1]:
                        return outcomes[-1:], 0
            if pending and time.monotonic() > deadline:
                return [_failure(f"Stopped at the time limit of {limit:.0f} s.")], 0
            before = time.process_time()
            peak = max(peak, _memory())
            pause = max(0.4, 50 * (time.process_time() - before))  # looking must not slow what it looks at
        taken = {"other_cores": other_work.cores()}
        return [outcome | taken for outcome in outcomes], peak - idle
    finally:
        for pipe, child in children.items():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.kill()
            child.join()
            pipe.close()


def _receive(pipe: Connection, child: Any) -> Outcome:
    with contextlib.suppress(EOFError):
        if pipe.poll():
            return pipe.recv()
    child.join(1)
    code = child.exitcode or 0
    return _failure(f"The process died: {signal.strsignal(-code) if code < 0 else f'exit status {code}'}.")


def _memory() -> int:
    """The memory of this process and all its descendants, counting shared pages once."""
    total = 0
    own = psutil.Process()
    for process in (own, *own.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            memory = process.memory_full_info()
            total += getattr(memory, "pss", memory.uss)
    return total
