"""The kinds of array that Python passes to kernels. With them, a kernel can be compiled before it is called."""

from typing import Annotated, Any, NamedTuple

import numpy as np


class Holding(NamedTuple):
    """A C-contiguous array. With a tuple of dtypes, the kernel's nth version takes the nth in every such argument."""

    dtype: Any
    dimensions: int = 1
    writable: bool = True


UNSIGNED = (np.uint8, np.uint16, np.uint32)  # which stand in for every type of their size

Data = Annotated[np.ndarray, Holding(np.uint8, writable=False)]
Room = Annotated[np.ndarray, Holding(np.uint8)]
Planes = Annotated[np.ndarray, Holding(np.uint8, 3)]  # 3 x H x W
Images = Annotated[np.ndarray, Holding(np.uint8, 4)]  # N x 3 x H x W
Flags = Annotated[np.ndarray, Holding(np.bool_)]
Floats = Annotated[np.ndarray, Holding(np.float64)]
Integers = Annotated[np.ndarray, Holding(np.int64)]
Pairs = Annotated[np.ndarray, Holding(np.int64, 2)]  # N x 2
