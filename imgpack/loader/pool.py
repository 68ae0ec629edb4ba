"""The threads that turn requests into batches."""

import functools
import os
from concurrent.futures import ThreadPoolExecutor

from imgpack.augment.backend import Backend
from imgpack.augment.recipe import outline
from imgpack.loader.buffers import Buffers, PinnedBuffers
from imgpack.loader.work import Means, Rendered, Request, Setup, Work

_DALI_BATCHES = 2  # under way, so that one's feeding and decoding overlap the other's operators and copy


def _use_gpu(gpu: int | None) -> None:
    """A new thread's GPU is the first, whichever is its rank's."""
    if gpu is not None:
        import torch

        torch.cuda.set_device(gpu)


def _backend(setup: Setup, name: str) -> Backend:
    if name == "dali":
        from imgpack.augment.dali.backend import DaliBackend

        return DaliBackend(setup.recipes, setup.settings)
    from imgpack.augment.cpu.backend import CpuBackend

    return CpuBackend(setup.recipes, setup.settings)


class Pool:
    """Its threads end when it is collected."""

    def __init__(self, setup: Setup, buffers: Buffers | None = None) -> None:
        self.setup, self.pid = setup, os.getpid()
        sources = [setup.source, *(blobs.source for blobs in setup.store.blobs.values())]
        gpu = None if buffers else setup.settings.gpu  # a pool in a process of its own leaves CUDA alone
        buffers = buffers or (Buffers if gpu is None else PinnedBuffers)(spare=len(setup.recipes) * len(sources))
        threads = functools.partial(ThreadPoolExecutor, initializer=_use_gpu, initargs=(gpu,))
        waits = any(source.is_remote for source in sources) or setup.source.column("decoder") is None
        self.planners = threads(setup.prefetch if waits else 1, "imgpack-plan")
        readers = ThreadPoolExecutor(2 * len(sources) * setup.prefetch, "imgpack-read")
        workers = threads(setup.settings.threads, "imgpack-work")
        backend = _backend(setup, setup.backend)
        pair_backend = _backend(setup, "cpu") if setup.store.blobs and setup.backend != "cpu" else backend
        self.means = Means(backend, pair_backend, readers, workers, buffers.allocate)
        # Where finishing is work, it is done ahead and not in the consumer's thread.
        is_work = setup.backend == "dali" or setup.store or any(outline(recipe).has_tiles for recipe in setup.recipes)
        finishers = _DALI_BATCHES if setup.backend == "dali" else 1
        self.finisher = threads(finishers, "imgpack-finish") if is_work else None

    @property
    def is_usable(self) -> bool:
        return self.pid == os.getpid()  # a fork has none of its threads

    def submit(self, request: Request) -> "Task":
        return Task(self, request)

    def close(self) -> None:
        for executor in filter(None, (self.planners, self.means.readers, self.means.workers, self.finisher)):
            executor.shutdown(cancel_futures=True)


class Task:
    """One batch in the making."""

    def __init__(self, pool: Pool, request: Request) -> None:
        self._work = Work(pool.setup, pool.means, request)  # apart, so that no cycle through the futures keeps memory
        self._planned = pool.planners.submit(self._work.plan)
        self._finished = pool.finisher.submit(self._work.finish, self._planned) if pool.finisher else None

    def result(self) -> Rendered:
        return self._finished.result() if self._finished else self._work.finish(self._planned)

    def cancel(self) -> None:
        self._work.cancelled = True
