"""Keeps kernels' machine code on disk."""

import ast
import contextlib
import functools
import hashlib
import os
import pickle
import platform
import sys
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from imgpack.errors import warn

_causes: list[str] = []  # why kernels could not be kept


def warn_of_no_cache(cause: str) -> None:
    _causes.append(cause)
    if len(_causes) == 1:
        remedy = "Set NUMBA_CACHE_DIR to a writable folder."
        warn(f"Compiled kernels cannot be kept ({cause}), so every run compiles them. {remedy}")


class KernelCache(FunctionCache):
    """One kernel's machine code. A file's name says all that it was made from, so it cannot stand in for other code.

    Numba's own cache notices changes only in the kernel's source file. It also numbers its files, so machines with
    different CPUs race for the same name.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self.folder = Path(self.cache_path)
        self.name = f"{function.__module__}.{function.__qualname__}"
        self.sources = _sources_digest(function.__module__)
        self._cache_file = self  # so Numba calls `load` and `save` below

    def holds(self, signature: tuple[Any, ...]) -> bool:
        return self._path(self._index_key(signature, cpu_target.target_context.codegen())).exists()

    @contextlib.contextmanager
    def claimed(self, patience: float) -> Iterator[bool]:
        """Locks the kernel for compiling. Yields False if another process still has it after `patience` seconds."""
        import filelock

        with contextlib.ExitStack() as stack:
            is_free = True
            try:
                stack.enter_context(filelock.FileLock(self.folder / f"{self.name}.lock", patience))
            except (OSError, NotImplementedError) as error:  # without locks, the work is only done twice
                is_free = not isinstance(error, filelock.Timeout)
            yield is_free

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Loads the code without importing all of Numba's compiler, which takes half a second and 40 MB."""
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def load(self, key: Any) -> Any:
        try:
            return pickle.loads(self._path(key).read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):  # absent or cut short, so it is compiled again
            return None

    def save(self, key: Any, code: Any) -> None:
        draft = self.folder / f"{self.name}-{self.sources}-{uuid.uuid4().hex}.partial"
        try:
            for earlier in self.folder.glob(f"{self.name}-*"):
                if self.sources not in earlier.name:
                    earlier.unlink(missing_ok=True)
            draft.write_bytes(dumps(code))
            os.replace(draft, self._path(key))
        except OSError as error:  # the kernel runs all the same
            with contextlib.suppress(OSError):
                draft.unlink()
            warn_of_no_cache(f"{self.folder}: {error.strerror}")

    def _path(self, key: Any) -> Path:
        """Numba's `key` holds the argument types, and the CPU's name and features."""
        target = (key, numba.__version__, np.__version__, sys.implementation.cache_tag, numba.config.BOUNDSCHECK)
        return self.folder / f"{self.name}-{self.sources}-{_digest(repr(target).encode())}.nbc"


def machine_file(name: str) -> Path | None:
    """A path that is the same for all this machine's processes, beside the kernels. None if they cannot be kept."""
    try:
        return Path(FunctionCache(machine_file).cache_path, f"{name}-{_digest(platform.node().encode())}")
    except RuntimeError:
        return None


def _sources_digest(module: str) -> str:
    """A hash of the module's source, and of all that it imports from its own project or imgpack, at any depth."""
    projects = ("imgpack.", module.partition(".")[0] + ".")
    digests = {}
    pending = [module]
    while pending:
        if (name := pending.pop()) not in digests:
            digests[name], imported = _source_of(name)
            pending += [other for other in imported if other.startswith(projects) and other in sys.modules]
    return _digest("".join(sorted(digests.values())).encode())


@functools.cache
def _source_of(module: str) -> tuple[str, list[str]]:
    """The hash of a module's source, and the names that the module imports."""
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
