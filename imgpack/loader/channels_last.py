"""Keeps images channels-last on their way through a DataLoader, whose `torch.stack` would lay them out anew."""

from collections.abc import Callable, Sequence
from typing import Any

import torch


class ChannelsLastImage(torch.Tensor):
    """3 x H x W. Stacking some gives a channels-last batch. Every result, that one too, is a plain tensor."""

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
    if dim != 0 or any(each.shape != tensors[0].shape or each.ndim != 3 for each in tensors):
        return torch.stack(list(tensors), dim, out=out)
    images = [each.permute(1, 2, 0) for each in tensors]
    if out is None:
        return torch.stack(images).permute(0, 3, 1, 2)
    out.resize_(len(tensors), *tensors[0].shape, memory_format=torch.channels_last)  # a worker's shared memory
    torch.stack(images, out=out.permute(0, 2, 3, 1))
    return out
