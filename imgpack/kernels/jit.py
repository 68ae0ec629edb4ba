"""How kernels are compiled. Importing this loads Numba, so only code that runs kernels does."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

# Casts for kernels, where they make plain machine numbers. An unsigned index skips the test for a negative one.
S: Any = np.int64
U: Any = np.uint64
F: Any = np.float32


class _QuickCache(FunctionCache):
    """Loads machine code without first importing all of Numba's compiler, which takes half a second and 40 MB."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            rtsys.initialize(context)
            return self._load_overload(signature, context)
        except Exception:  # Numba's own way is the judge of a cache that this cannot load
            return super().load_overload(signature, context)


def kernel(function: Callable[..., Any], **options: bool) -> Any:
    """Compile on first use, run without the interpreter lock, and keep the machine code on disk."""
    try:
        compiled = numba.njit(function, nogil=True, error_model="numpy", cache=True, **options)
    except RuntimeError:  # no writable place for the cache
        return numba.njit(function, nogil=True, error_model="numpy", **options)
    if hasattr(compiled, "_cache") and hasattr(FunctionCache, "_load_overload"):
        compiled._cache = _QuickCache(function)
    return compiled


def leaf(function: Callable[..., Any]) -> Any:
    """A kernel that allocates nothing, and so can skip the atomic reference counts that each slice or helper costs."""
    return kernel(function, _nrt=False)


def inline(function: Callable[..., Any]) -> Any:
    """A helper that is pasted into the kernels that call it."""
    return numba.njit(function, inline="always", error_model="numpy")
