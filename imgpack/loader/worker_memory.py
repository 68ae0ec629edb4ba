"""Shared memory for the batches of a DataLoader's worker.

torch makes a new file for each batch, and filling new pages takes longer than decoding the images. These files are used
again. A tensor that is handed out keeps its own descriptor of the file, which holds a lock. torch passes that on
with the tensor, so the system lifts the lock only when every process has dropped the tensor.
"""

import fcntl
import math
import os
import sys
import weakref

import torch

IS_AVAILABLE = (
    sys.platform == "linux"
    and hasattr(os, "memfd_create")  # some builds of Python lack it
    and hasattr(torch.UntypedStorage, "_new_shared_fd_cpu")  # torch has no public way to map a descriptor
)
_MOST_FILES = 32  # each takes descriptors. A worker has only as many as were ever in use at once


class _SharedFile:
    def __init__(self, size: int) -> None:
        self._descriptor = os.memfd_create("imgpack-batch")
        weakref.finalize(self, os.close, self._descriptor)
        os.ftruncate(self._descriptor, size)
        self.memory = torch.UntypedStorage._new_shared_fd_cpu(self._descriptor, size)  # its pages stay mapped

    def suits(self, size: int) -> bool:
        return size <= self.memory.nbytes() <= 2 * size

    def lend(self, size: int) -> torch.UntypedStorage | None:
        """The start of the file, unless the last loan is still alive."""
        with open(f"/proc/self/fd/{self._descriptor}", "r+b", buffering=0) as opening:
            try:
                fcntl.flock(opening, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return None
            return torch.UntypedStorage._new_shared_fd_cpu(opening.fileno(), size)

    @property
    def is_free(self) -> bool:
        return self.lend(1) is not None


_files: list[_SharedFile] = []


def stack_in_shared_memory(tensors: list[torch.Tensor]) -> torch.Tensor:
    """While all the files are in use, as when a dataset stacks each sample's views, it is an ordinary stack."""
    shape = (len(tensors), *tensors[0].shape)
    borrowed = _borrow(math.prod(shape) * tensors[0].element_size())
    if borrowed is None:
        return torch.stack(tensors)
    file, loan = borrowed
    torch.stack(tensors, out=tensors[0].new_empty(0).set_(file.memory, 0, shape))
    return tensors[0].new_empty(0).set_(loan, 0, shape)


def _borrow(size: int) -> tuple[_SharedFile, torch.UntypedStorage] | None:
    for file in _files:
        if file.suits(size) and (loan := file.lend(size)) is not None:
            return file, loan
    if unsuited := next((file for file in _files if not file.suits(size) and file.is_free), None):
        _files.remove(unsuited)
    if len(_files) >= _MOST_FILES:
        return None
    file = _SharedFile(size)
    loan = file.lend(size)
    assert loan is not None
    _files.append(file)
    return file, loan
