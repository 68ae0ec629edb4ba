"""Word- and vector-wide operations that Numba does not find by itself, written as portable LLVM IR.

Callers keep every access in bounds. Under NUMBA_BOUNDSCHECK=1 each one is checked, as array indexing is.
"""

import functools
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from imgpack.kernels.jit import processor

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
vector = ir.VectorType
# Each of these types fills an AVX2 register.
BYTES = vector(I8, 32)
WORDS = vector(I16, 16)
DOUBLE_WORDS = vector(I32, 8)
FLOATS = vector(ir.FloatType(), 8)


class Emitter:
    """Writes LLVM instructions into the kernel that is being compiled."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context = context
        self.builder = builder
        self.has_avx2 = "avx2" in processor()[1]

    def argument(self, kind: Any, value: Any) -> Any:
        if isinstance(kind, types.Array):
            return self.context.make_array(kind)(self.context, self.builder, value)
        return self.context.cast(self.builder, value, kind, types.int64)

    def loop(self, count: Any) -> Any:
        return cgutils.for_range(self.builder, count)

    def variable(self, start: Any) -> Any:
        return cgutils.alloca_once_value(self.builder, start)

    def pointer(self, array: Any, index: Any, kind: Any, items: int) -> Any:
        if self.context.enable_boundscheck:
            for edge in (index, self.builder.add(index, I64(items - 1))):
                cgutils.do_boundscheck(self.context, self.builder, edge, array.nitems)
        return self.builder.bitcast(self.builder.gep(array.data, [index]), kind.as_pointer())

    def load(self, array: Any, index: Any, element: Any, items: int) -> Any:
        return self.builder.load(self.pointer(array, index, vector(element, items), items), align=1)

    def store(self, array: Any, index: Any, values: Any) -> None:
        self.builder.store(values, self.pointer(array, index, values.type, values.type.count), align=1)

    def offset(self, base: Any, index: Any, scale: int, extra: int = 0) -> Any:
        return self.builder.add(self.builder.add(base, self.builder.mul(index, I64(scale))), I64(extra))

    def shuffle(self, first: Any, second: Any, picks: Any) -> Any:
        picks = list(map(int, picks))
        return self.builder.shuffle_vector(first, second, vector(I32, len(picks))(picks))

    def join(self, first: Any, second: Any) -> Any:
        return self.shuffle(first, second, range(2 * first.type.count))

    def call(self, name: str, result: Any, *values: Any) -> Any:
        kind = ir.FunctionType(result, [value.type for value in values])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), values)

    def pair_products(self, first: Any, second: Any) -> Any:
        """Of two vectors of 16 int16s, the 8 sums of neighbouring products."""
        if self.has_avx2:
            return self.call("llvm.x86.avx2.pmadd.wd", DOUBLE_WORDS, first, second)
        b = self.builder
        wide = b.mul(b.sext(first, vector(I32, 16)), b.sext(second, vector(I32, 16)))
        return b.add(self.shuffle(wide, wide, range(0, 16, 2)), self.shuffle(wide, wide, range(1, 16, 2)))

    def pack(self, first: Any, second: Any) -> Any:
        """Two vectors clamped to int16, or from int16 to bytes: the low half of each, then the high halves."""
        count = first.type.count
        bits = first.type.element.width
        result = vector(ir.IntType(bits // 2), 2 * count)
        if self.has_avx2:
            return self.call(f"llvm.x86.avx2.{'packssdw' if bits == 32 else 'packuswb'}", result, first, second)
        half = count // 2
        starts = (0, count, half, count + half)  # a shuffle numbers the second vector's elements from `count`
        order = [start + i for start in starts for i in range(half)]
        values = self.shuffle(first, second, order)
        limits = {"smax": -32768, "smin": 32767} if bits == 32 else {"smax": 0, "smin": 255}
        for name, limit in limits.items():
            values = self.call(f"llvm.{name}.v{2 * count}i{bits}", values.type, values, values.type(limit))
        return self.builder.trunc(values, result)

    def narrow(self, whole: list[Any]) -> Any:
        """Four vectors of 8 int32s as 32 clamped bytes: their low halves in order, then their high halves."""
        return self.pack(self.pack(*whole[:2]), self.pack(*whole[2:]))


def instructions(emit: Callable[..., Any], result: Any = types.void) -> Any:
    """Make `emit(emitter, *arguments)` callable from kernels. It is given arrays, and integers as int64."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emitter = Emitter(context, builder)
        return emit(emitter, *map(emitter.argument, signature.args, values))

    return intrinsic(functools.wraps(emit)(lambda _, *kinds: (result(*kinds), generate)))


def condition(emit: Callable[..., Any]) -> Any:
    """As `instructions`, for those that give a bool."""
    return instructions(emit, types.boolean)


@condition
def rarely(e: Emitter, is_so: Any) -> Any:
    """Marks an `if` condition as unlikely, so that the compiler moves its body out of the hot path."""
    return e.builder.icmp_unsigned("!=", e.call("llvm.expect.i64", I64, is_so, I64(0)), I64(0))


@functools.partial(instructions, result=types.uint64)
def load_big_endian(e: Emitter, data: Any, at: Any) -> Any:
    """data[at : at + 8] as one number."""
    return e.builder.bswap(e.builder.load(e.pointer(data, at, I64, 8), align=1))


@instructions
def store_big_endian(e: Emitter, data: Any, at: Any, value: Any) -> None:
    e.builder.store(e.builder.bswap(value), e.pointer(data, at, I64, 8), align=1)


def _loader(kind: Any, widen: str) -> Any:
    def load(e: Emitter, data: Any, at: Any) -> Any:
        """The number whose bytes start at data[at]."""
        return getattr(e.builder, widen)(e.builder.load(e.pointer(data, at, kind, kind.width // 8), align=1), I64)

    return instructions(load, types.int64)


load_u8 = _loader(I8, "zext")
load_i8 = _loader(I8, "sext")
load_u16 = _loader(I16, "zext")
load_i16 = _loader(I16, "sext")


@instructions
def store_i16(e: Emitter, data: Any, at: Any, value: Any) -> None:
    e.builder.store(e.builder.trunc(value, I16), e.pointer(data, at, I16, 2), align=1)


def _filler(kind: Any, count: int) -> Any:
    def fill(e: Emitter, data: Any, at: Any, value: Any) -> None:
        """Store the number `count` times, from the byte data[at] on."""
        one = e.builder.insert_element(vector(kind, 1)(None), e.builder.trunc(value, kind), I32(0))
        e.store(data, at, e.builder.bitcast(e.shuffle(one, one, [0] * count), vector(I8, count * kind.width // 8)))

    return instructions(fill)


fill_32_bytes = _filler(I8, 32)
fill_32_words = _filler(I16, 32)
fill_64_words = _filler(I16, 64)


@functools.partial(instructions, result=types.int64)
def copy_until_ff(e: Emitter, source: Any, at: Any, target: Any, to: Any) -> Any:
    """Copy 32 bytes, and return how many of them come before the first 0xFF."""
    b = e.builder
    block = e.load(source, at, I8, 32)
    e.store(target, to, block)
    matches = b.bitcast(b.icmp_unsigned("==", block, BYTES(-1)), I32)
    return b.zext(b.cttz(matches, ir.IntType(1)(0)), I64)
