"""Lets kernels call the C functions in another package's compiled module."""

import ctypes
from typing import Any

import numba
import numpy as np
from llvmlite import binding
from numba import types

_failing = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: -1)


def c_function(library: str, name: str, result: type, *arguments: type) -> Any:
    """The types are NumPy's, with `np.uintp` for a pointer. If the library hides the function, each call returns -1."""
    address = ctypes.cast(getattr(ctypes.CDLL(library), name, _failing), ctypes.c_void_p).value
    binding.add_symbol(f"imgpack_{name}", address)  # cached machine code finds it by that name, in any process
    returned, *taken = (numba.from_dtype(np.dtype(kind)) for kind in (result, *arguments))
    return types.ExternalFunction(f"imgpack_{name}", returned(*taken))
