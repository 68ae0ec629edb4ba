"""The threads that turn requests into batches."""

import functools
import os
from concurrent.futures import ThreadPoolExecutor

from imgpack.augment.rendering import Backend
from imgpack.kernels.ahead import compile_ahead
from imgpack.loader.arrays import ArrayReader
from imgpack.loader.buffers import Buffers, PinnedBuffers
from imgpack.loader.job import BatchJob, BatchSpec, PendingBatch, Request
from imgpack.loader.tracks import RenderTools

_DALI_BATCHES = 2  # under way, so that one's feeding and decoding overlap the other's operators and copy
_SPARE_ARRAYS = 4  # buffers for each array field, whose batches come and go quickly


def _use_gpu(gpu: int | None) -> None:
    """CUDA starts every new thread on GPU 0, so each of the pool's threads first selects its rank's GPU."""
    if gpu is not None:
        import torch

        torch.cuda.set_device(gpu)


def _backend(spec: BatchSpec, name: str) -> Backend:
    if spec.options.bands:
        from imgpack.augment.native.backend import NativeBackend

        return NativeBackend(spec.recipes, spec.options)
    if name == "dali":
        from imgpack.augment.dali.backend import DaliBackend

        return DaliBackend(spec.recipes, spec.options)
    from imgpack.augment.cpu.backend import CpuBackend

    return CpuBackend(spec.recipes, spec.options)


class ThreadPool:
    """Its threads end when it is collected."""

    def __init__(self, spec: BatchSpec, buffers: Buffers | None = None) -> None:
        self._spec = spec
        self._pid = os.getpid()
        gpu = None if buffers else spec.options.gpu  # a pool in a process of its own leaves CUDA alone
        spare = len(spec.recipes) * sum(track.spare_buffers for track in spec.tracks) + _SPARE_ARRAYS * len(spec.arrays)
        buffers = buffers or (Buffers if gpu is None else PinnedBuffers)(spare)
        threads = functools.partial(ThreadPoolExecutor, initializer=_use_gpu, initargs=(gpu,))
        waits = spec.is_remote or spec.source.column("decoder") is None
        self._planners = threads(spec.prefetch if waits else 1, "imgpack-plan")
        self._readers = ThreadPoolExecutor((2 * len(spec.tracks) + 1) * spec.prefetch, "imgpack-read")
        self._workers = threads(spec.options.threads, "imgpack-work")
        # DALI runs when a batch is finished, so that is done ahead and not in the consumer's thread.
        self._finishers = threads(_DALI_BATCHES, "imgpack-finish") if spec.backend == "dali" else None
        self._array_reader = ArrayReader(spec.options, buffers.allocate)
        if not spec.has_images:
            return
        compile_ahead([kernel for track in spec.tracks for kernel in track.kernels])
        backend = _backend(spec, spec.backend)
        cpu_backend = _backend(spec, "cpu") if len(spec.tracks) > 1 and spec.backend != "cpu" else backend
        self._tools = RenderTools(backend, cpu_backend, buffers.allocate, spec.options.max_pixels)

    @property
    def is_usable(self) -> bool:
        return self._pid == os.getpid()  # a fork has none of its threads

    def submit(self, request: Request) -> PendingBatch:
        spec = self._spec if request.held is None else self._spec.reading(request.held)
        job = BatchJob(spec, self._array_reader, request)  # it holds no future, so no cycle keeps its memory
        if not spec.has_images:
            threads = self._readers if spec.is_remote else self._workers
            return PendingBatch(threads.submit(job.without_images).result, job.cancel)
        planned = self._planners.submit(job.plan, self._tools, self._readers, self._workers)
        result = self._finishers.submit(job.finish, planned).result if self._finishers else None
        return PendingBatch(result or functools.partial(job.finish, planned), job.cancel)

    def close(self) -> None:
        for executor in filter(None, (self._planners, self._readers, self._workers, self._finishers)):
            executor.shutdown(cancel_futures=True)
