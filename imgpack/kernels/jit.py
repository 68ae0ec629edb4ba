"""Kernels: the compiled functions that Python calls. Importing this loads Numba, so only kernels' modules do.

This package rests on Numba's internals, which is why pyproject.toml caps its version.
"""

import contextlib
import inspect
import os
import typing
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core.compiler_lock import global_compiler_lock as _lock
from numba.core.registry import CPUDispatcher, cpu_target

from imgpack.kernels.arrays import Holding
from imgpack.kernels.cache import KernelCache, machine_file, warn_of_no_cache
from imgpack.kernels.waiting import waiting_for_compiler

# Casts for kernels, where they make plain machine numbers. An unsigned index skips the test for a negative one.
S: Any = np.int64
U: Any = np.uint64
F: Any = np.float32

_PATIENCE = 120  # seconds to wait for another process's compiler, which may have been suspended
_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}

# A fork would inherit the lock without the thread that holds it, and wait for ever.
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class Kernel(CPUDispatcher):
    """A function that is compiled on first use, runs without the interpreter lock, and is cached on disk."""

    def __init__(self, function: Callable[..., Any]) -> None:
        options = {"nopython": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
        super().__init__(function, targetoptions=options)
        self.disk: KernelCache | None = None
        try:
            self.disk = self._cache = KernelCache(function)
        except RuntimeError:  # Numba found no place to write to
            warn_of_no_cache("no folder can be written to")
        except OSError:  # there are no sources to key it on
            pass

    @property
    def declared(self) -> list[tuple[Any, ...]]:
        """The argument types of each version that its annotations name."""
        annotations = [parameter.annotation for parameter in inspect.signature(self.py_func).parameters.values()]
        choices = [_types_of(annotation) for annotation in annotations]
        versions = max(map(len, choices))
        return [tuple(options[at % len(options)] for options in choices) for at in range(versions)]

    @property
    def missing(self) -> list[tuple[Any, ...]]:
        """The declared versions that could be on disk, and are not."""
        return [version for version in self.declared if self.disk and not self.disk.holds(version)]

    def compile(self, signature: tuple[Any, ...]) -> Any:
        if signature not in self.overloads and not self._is_on_disk(signature):
            claim = self.disk.claimed(_PATIENCE) if self.disk else contextlib.nullcontext()
            with waiting_for_compiler(machine_file("notice")), claim:
                if not self._is_on_disk(signature):
                    return super().compile(signature)
        return super().compile(signature)  # which only loads it, so those who waited need not take turns

    def _is_on_disk(self, signature: tuple[Any, ...]) -> bool:
        return self.disk is not None and self.disk.holds(signature)

    def compile_if_unclaimed(self) -> None:
        if self.disk and self.missing:
            with self.disk.claimed(patience=0) as is_free:
                for signature in self.missing if is_free else ():
                    super().compile(signature)


def kernel(function: Callable[..., Any]) -> Any:
    """Makes a `Kernel`. Annotate its arguments with int, float, bool, `arrays.py`'s kinds, or named tuples of those."""
    return Kernel(function)


def _types_of(annotation: Any) -> list[Any]:
    if annotation in _SCALARS:
        return [_SCALARS[annotation]]
    if not hasattr(annotation, "__metadata__"):
        parts = typing.get_type_hints(annotation, include_extras=True).values()
        return [types.BaseTuple.from_types([_types_of(part)[0] for part in parts], annotation)]
    holding: Holding = annotation.__metadata__[0]
    dtypes = holding.dtype if isinstance(holding.dtype, tuple) else [holding.dtype]
    items = [numba.from_dtype(np.dtype(dtype)) for dtype in dtypes]
    if holding.dimensions == 0:  # one record
        return items
    return [types.Array(item, holding.dimensions, "C", readonly=not holding.writable) for item in items]


def processor() -> tuple[str, list[str]]:
    """The name and the features of the CPU that kernels are compiled for."""
    _, name, flags = cpu_target.target_context.codegen().magic_tuple()
    return name, [flag[1:] for flag in flags.split(",") if flag.startswith("+")]
