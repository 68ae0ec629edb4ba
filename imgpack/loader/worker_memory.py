"""Shared memory for the batches of a DataLoader's worker.

torch makes a new file for each batch, and filling new pages takes longer than decoding the images. These files are used
again. A tensor that is handed out keeps its own opening of the file, which holds a lock. torch passes that opening on
with the tensor, so the system lifts the lock only when every process has dropped the tensor.
"""

import fcntl
import math
import os
import weakref
from collections import deque

import torch

_MOST_FILES = 32  # a worker has only as many as were ever in use at once


class _SharedFile:
    def __init__(self, size: int) -> None:
        self._descriptor = os.memfd_create("imgpack-batch")
        weakref.finalize(self, os.close, self._descriptor)
        os.ftruncate(self._descriptor, size)
        self.memory = torch.UntypedStorage._new_shared_fd_cpu(self._descriptor, size)  # its pages stay mapped

    def lend(self, size: int) -> torch.UntypedStorage | None:
        """The start of the file, unless the last loan is still alive or the size does not suit."""
        if not size <= self.memory.nbytes() <= 2 * size:
            return None
        with open(f"/proc/self/fd/{self._descriptor}", "r+b", buffering=0) as opening:
            try:
                fcntl.flock(opening, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return None
            return torch.UntypedStorage._new_shared_fd_cpu(opening.fileno(), size)


_files: deque[_SharedFile] = deque(maxlen=_MOST_FILES)


def stack_in_shared_memory(tensors: list[torch.Tensor]) -> torch.Tensor:
    shape = (len(tensors), *tensors[0].shape)
    file, loan = _borrow(math.prod(shape) * tensors[0].element_size())
    torch.stack(tensors, out=tensors[0].new_empty(0).set_(file.memory, 0, shape))
    return tensors[0].new_empty(0).set_(loan, 0, shape)


def _borrow(size: int) -> tuple[_SharedFile, torch.UntypedStorage]:
    for file in list(_files):
        if (loan := file.lend(size)) is not None:
            return file, loan
    file = _SharedFile(size)
    loan = file.lend(size)
    assert loan is not None
    _files.append(file)
    return file, loan
