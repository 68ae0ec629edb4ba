"""Compiles kernels and keeps their machine code on disk. Importing this loads Numba, so only kernels' modules do.

This file and `simd.py` rest on Numba's internals, which is why pyproject.toml caps its version.
"""

import ast
import contextlib
import functools
import hashlib
import os
import pickle
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from imgpack.errors import warn

# Casts for kernels, where they make plain machine numbers. An unsigned index skips the test for a negative one.
S: Any = np.int64
U: Any = np.uint64
F: Any = np.float32


def kernel(function: Callable[..., Any], **options: bool) -> Any:
    """Compile on first use, run without the interpreter lock, and keep the machine code on disk."""
    compiled = numba.njit(function, nogil=True, error_model="numpy", **options)
    try:
        compiled._cache = _KernelCache(function)
    except RuntimeError:  # Numba found no place to write to
        _warn_of_no_cache()
    except OSError:  # there are no sources to key it on
        pass
    return compiled


@functools.cache
def _warn_of_no_cache() -> None:
    cause = "No folder for compiled kernels can be written to, so every run compiles them, for up to a minute."
    warn(f"{cause} Set NUMBA_CACHE_DIR to a writable folder.")


def leaf(function: Callable[..., Any]) -> Any:
    """A kernel that allocates nothing, and so can skip the atomic reference counts that each slice or helper costs."""
    return kernel(function, _nrt=False)


def inline(function: Callable[..., Any]) -> Any:
    """A helper that is pasted into the kernels that call it."""
    return numba.njit(function, inline="always", error_model="numpy")


def processor() -> tuple[str, list[str]]:
    """The name and the features of the CPU that kernels are compiled for."""
    _, name, flags = numba.core.registry.cpu_target.target_context.codegen().magic_tuple()
    return name, [flag[1:] for flag in flags.split(",") if flag.startswith("+")]


class _KernelCache(FunctionCache):
    """One kernel's machine code. A file's name says all that it was made from, so it cannot stand in for other code.

    Numba's own files heed only the kernel's own source file, and share a numbering that unlike nodes race for.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self.folder, self.name = Path(self.cache_path), f"{function.__module__}.{function.__qualname__}"
        self.sources = _sources_digest(function.__module__)
        self._cache_file = self  # so Numba calls `load` and `save` below

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Without first importing all of Numba's compiler, which takes half a second and 40 MB."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def load(self, key: Any) -> Any:
        try:
            return pickle.loads(self._path(key).read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):  # absent or cut short, so it is compiled again
            return None

    def save(self, key: Any, code: Any) -> None:
        draft = self.folder / f"{self.name}-{self.sources}-{uuid.uuid4().hex}.partial"
        with contextlib.suppress(OSError):  # the kernel runs all the same
            for earlier in self.folder.glob(f"{self.name}-*"):
                if self.sources not in earlier.name:
                    earlier.unlink(missing_ok=True)
            draft.write_bytes(dumps(code))
            os.replace(draft, self._path(key))

    def _path(self, key: Any) -> Path:
        """Numba's `key` holds the argument types, and the CPU's name and features."""
        target = (key, numba.__version__, np.__version__, sys.implementation.cache_tag, numba.config.BOUNDSCHECK)
        return self.folder / f"{self.name}-{self.sources}-{_digest(repr(target).encode())}.nbc"


def _sources_digest(module: str) -> str:
    """Of the module and all that it imports from its own project or from imgpack, at any depth."""
    projects = ("imgpack.", module.partition(".")[0] + ".")
    digests, pending = {}, [module]
    while pending:
        if (name := pending.pop()) not in digests:
            digests[name], imported = _source_of(name)
            pending += [other for other in imported if other.startswith(projects) and other in sys.modules]
    return _digest("".join(sorted(digests.values())).encode())


@functools.cache
def _source_of(module: str) -> tuple[str, list[str]]:
    """Its digest, and the names that it imports."""
    source = Path(sys.modules[module].__file__ or "").read_bytes()
    names = []
    for statement in ast.parse(source).body:  # a kernel can use only globals
        if isinstance(statement, ast.Import):
            names += [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            names += [str(statement.module), *(f"{statement.module}.{alias.name}" for alias in statement.names)]
    return _digest(source), names


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
