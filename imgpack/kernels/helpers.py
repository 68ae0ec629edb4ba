"""Functions that only kernels call. They become machine code once, as part of each kernel that uses them.

As Numba's own jitted functions, each would be optimised and assembled alone, and again in every caller above it.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from numba.core import compiler
from numba.core.codegen import JITCodeLibrary
from numba.core.registry import cpu_target
from numba.extending import intrinsic


class _RawLibrary(JITCodeLibrary):
    """LLVM IR as Numba writes it, to be linked into a kernel's."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self.codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


def _callable_from_kernels(function: Callable[..., Any], counts_references: bool, is_inlined: bool) -> Any:
    @functools.cache
    def translated(kinds: tuple[Any, ...]) -> Any:
        flags = compiler.Flags()
        context = cpu_target.target_context
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        flags.nrt = counts_references
        flags.forceinline = is_inlined
        flags.error_model = "numpy"
        library = _RawLibrary(context.codegen(), function.__qualname__)
        return compiler.compile_extra(cpu_target.typing_context, context, function, kinds, None, flags, {}, library)

    @functools.wraps(function)
    def typed(_: Any, *kinds: Any) -> Any:
        result = translated(kinds)

        def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            context.add_linking_libs([result.library])
            return context.call_internal(builder, result.fndesc, signature, values)

        return result.signature, call

    parameters = inspect.signature(function).parameters.values()
    context = inspect.Parameter("_", inspect.Parameter.POSITIONAL_ONLY)
    vars(typed)["__signature__"] = inspect.Signature([context, *parameters])  # or Numba would pass one tuple
    return intrinsic(typed)


def helper(function: Callable[..., Any]) -> Any:
    """Decorates a function that only kernels call, and that may make or return arrays."""
    return _callable_from_kernels(function, counts_references=True, is_inlined=False)


def leaf(function: Callable[..., Any]) -> Any:
    """As `helper`, for a function that neither makes nor returns arrays. It skips the costly reference counting."""
    return _callable_from_kernels(function, counts_references=False, is_inlined=False)


def inline(function: Callable[..., Any]) -> Any:
    """A leaf that is pasted into its callers."""
    return _callable_from_kernels(function, counts_references=False, is_inlined=True)
