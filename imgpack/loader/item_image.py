"""The images of `to_torch`, which control how they are stacked when a DataLoader collates them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils.data import get_worker_info
from torch.utils.data._utils.collate import default_collate_fn_map

from imgpack.loader import worker_memory


class ItemImage(torch.Tensor):
    """C x H x W. Every operation on it, including stacking, returns a plain tensor.

    A stack of channels-last images stays channels-last. In a worker, the stack goes into reused shared memory.
    """

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        function = _stack if func is torch.stack else func
        return torch.Tensor.__torch_function__(function, (), args, kwargs)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """It is saved as a plain tensor, which `torch.load` takes."""
        return self.as_subclass(torch.Tensor).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return self.clone()


def _stack(tensors: Sequence[torch.Tensor], dim: int = 0, *, axis: int = 0, out: Any = None) -> torch.Tensor:
    dim = dim or axis  # torch takes NumPy's name too
    first = tensors[0]
    are_alike = all(each.shape == first.shape and each.dtype == first.dtype for each in tensors)
    is_plain = all(each.is_cpu and not each.requires_grad for each in tensors)
    if dim != 0 or out is not None or first.ndim != 3 or not (are_alike and is_plain):
        return torch.stack(list(tensors), dim, out=out)
    stack = worker_memory.stack_in_shared_memory if get_worker_info() and worker_memory.IS_AVAILABLE else torch.stack
    if first.stride(0) != 1:
        return stack(list(tensors))
    return stack([each.permute(1, 2, 0) for each in tensors]).permute(0, 3, 1, 2)


def _collate(images: Sequence[torch.Tensor], **_: Any) -> torch.Tensor:
    """Replaces torch's collation of tensors, which would allocate new shared memory for each batch."""
    return torch.stack(list(images))


default_collate_fn_map[ItemImage] = _collate  # the way to extend default_collate that torch documents
