"""Makes arrays in kernels. NumPy's own functions would each be compiled anew for every dtype and number of axes."""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from imgpack.kernels.helpers import helper


def _allocator(is_cleared: bool) -> Any:
    def allocate(_: Any, dtype: Any, shape: Any) -> Any:
        kind = types.Array(dtype.dtype, len(shape), "C")

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            from numba.np.arrayobj import _empty_nd_impl

            array = _empty_nd_impl(context, builder, kind, cgutils.unpack_tuple(builder, values[1]))
            if is_cleared:
                cgutils.memset(builder, array.data, builder.mul(array.itemsize, array.nitems), 0)
            return array._getvalue()

        return kind(dtype, types.UniTuple(types.int64, len(shape))), emit

    return intrinsic(allocate)


# Both take a dtype, and then the shape as a tuple.
empty = _allocator(is_cleared=False)
zeros = _allocator(is_cleared=True)


@intrinsic
def shaped(_: Any, array: Any, shape: Any) -> Any:
    """A view of the start of a contiguous array, in another shape."""
    assert array.layout == "C"
    kind = array.copy(ndim=len(shape))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        from numba.np.arrayobj import populate_array

        source = context.make_array(array)(context, builder, values[0])
        view = context.make_array(kind)(context, builder)
        sides = cgutils.unpack_tuple(builder, values[1])
        strides = [source.itemsize]
        for side in sides[:0:-1]:
            strides.insert(0, builder.mul(side, strides[0]))
        populate_array(view, source.data, sides, strides, source.itemsize, source.meminfo)
        with cgutils.if_unlikely(builder, builder.icmp_signed(">", view.nitems, source.nitems)):
            context.call_conv.return_user_exc(builder, IndexError, ("the array is too short for that shape",))
        if context.enable_nrt:
            context.nrt.incref(builder, kind, view._getvalue())
        return view._getvalue()

    return kind(array, types.UniTuple(types.int64, len(shape))), emit


@helper
def flat(array: np.ndarray) -> np.ndarray:
    return shaped(array, (array.size,))


@helper
def readable(array: np.ndarray, read_only: np.ndarray) -> np.ndarray:
    """Gives a non-empty `array` the type of `read_only`, so that a helper that takes either is compiled only once."""
    return array if array.size else read_only


@helper
def chosen(flags: np.ndarray) -> np.ndarray:
    """The indices of the flags that are set, as `np.flatnonzero` gives them."""
    places = empty(np.int64, (len(flags),))
    count = 0
    for at in range(len(flags)):
        places[count] = at
        count += flags[at]
    return places[:count]
