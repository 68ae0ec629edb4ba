"""Word- and vector-wide operations that Numba does not find by itself, written as portable LLVM IR.

Callers keep every access in bounds. Under NUMBA_BOUNDSCHECK=1 each one is checked, as array indexing is.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))


class Emitter:
    """The arguments of one intrinsic, and the instructions that several share."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.builder = context, builder
        self.arguments = [
            context.make_array(kind)(context, builder, value)
            if isinstance(kind, types.Array)
            else context.cast(builder, value, kind, types.int64)
            for kind, value in zip(signature.args, values, strict=True)
        ]

    def pointer(self, array: Any, index: Any, kind: Any, items: int) -> Any:
        if self.context.enable_boundscheck:
            for edge in (index, self.builder.add(index, I64(items - 1))):
                cgutils.do_boundscheck(self.context, self.builder, edge, array.nitems)
        return self.builder.bitcast(self.builder.gep(array.data, [index]), kind.as_pointer())

    def load(self, array: Any, index: Any, element: Any, items: int) -> Any:
        return self.builder.load(self.pointer(array, index, ir.VectorType(element, items), items), align=1)

    def store(self, array: Any, index: Any, vector: Any) -> None:
        self.builder.store(vector, self.pointer(array, index, vector.type, vector.type.count), align=1)

    def offset(self, base: Any, index: Any, scale: int, extra: int = 0) -> Any:
        return self.builder.add(self.builder.add(base, self.builder.mul(index, I64(scale))), I64(extra))

    def shuffle(self, first: Any, second: Any, picks: Any) -> Any:
        picks = list(picks)
        return self.builder.shuffle_vector(first, second, ir.VectorType(I32, len(picks))(picks))

    def join(self, first: Any, second: Any) -> Any:
        return self.shuffle(first, second, range(2 * first.type.count))

    def call(self, name: str, result: Any, *values: Any) -> Any:
        kind = ir.FunctionType(result, [value.type for value in values])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), values)

    @property
    def has_avx2(self) -> bool:
        return "+avx2" in self.context.codegen().magic_tuple()[2].split(",")

    def pair_products(self, first: Any, second: Any) -> Any:
        """Of two vectors of 16 int16s, the 8 sums of neighbouring products."""
        if self.has_avx2:
            return self.call("llvm.x86.avx2.pmadd.wd", ir.VectorType(I32, 8), first, second)
        b = self.builder
        wide = b.mul(b.sext(first, ir.VectorType(I32, 16)), b.sext(second, ir.VectorType(I32, 16)))
        return b.add(self.shuffle(wide, wide, range(0, 16, 2)), self.shuffle(wide, wide, range(1, 16, 2)))

    def pack(self, first: Any, second: Any) -> Any:
        """Two vectors clamped to int16, or from int16 to bytes: the low half of each, then the high halves."""
        count, bits = first.type.count, first.type.element.width
        result = ir.VectorType(ir.IntType(bits // 2), 2 * count)
        if self.has_avx2:
            return self.call(f"llvm.x86.avx2.{'packssdw' if bits == 32 else 'packuswb'}", result, first, second)
        order = [side + half + i for half in (0, count // 2) for side in (0, count) for i in range(count // 2)]
        values = self.shuffle(first, second, order)
        for name, limit in zip(("smax", "smin"), (-32768, 32767) if bits == 32 else (0, 255), strict=True):
            values = self.call(
                f"llvm.{name}.v{2 * count}i{bits}", values.type, values, values.type([limit] * 2 * count)
            )
        return self.builder.trunc(values, result)

    def narrow(self, whole: list[Any]) -> Any:
        """Four vectors of 8 int32s as 32 clamped bytes: their low halves in order, then their high halves."""
        return self.pack(self.pack(*whole[:2]), self.pack(*whole[2:]))


def splat(count: int, value: int) -> Any:
    return ir.VectorType(I32, count)([value] * count)


@intrinsic
def load_big_endian(_: Any, data: Any, at: Any) -> Any:
    """data[at : at + 8] as one uint64."""

    def emit(*call: Any) -> Any:
        e = Emitter(*call)
        array, index = e.arguments
        return e.builder.bswap(e.builder.load(e.pointer(array, index, I64, 8), align=1))

    return types.uint64(data, at), emit


@intrinsic
def store_big_endian(_: Any, data: Any, at: Any, value: Any) -> Any:
    def emit(*call: Any) -> None:
        e = Emitter(*call)
        array, index, word = e.arguments
        e.builder.store(e.builder.bswap(word), e.pointer(array, index, I64, 8), align=1)

    return types.void(data, at, value), emit


@intrinsic
def copy_until_ff(_: Any, source: Any, at: Any, target: Any, to: Any) -> Any:
    """Copy 32 bytes, and return how many of them come before the first 0xFF."""

    def emit(*call: Any) -> Any:
        e = Emitter(*call)
        b, (source, at, target, to) = e.builder, e.arguments
        block = e.load(source, at, I8, 32)
        e.store(target, to, block)
        found = b.bitcast(b.icmp_unsigned("==", block, ir.VectorType(I8, 32)([-1] * 32)), I32)
        return b.zext(b.cttz(found, ir.IntType(1)(0)), I64)

    return types.int64(source, at, target, to), emit


def _loader(kind: Any) -> Any:
    @intrinsic
    def load(_: Any, data: Any, at: Any) -> Any:
        """The number whose bytes start at data[at]."""

        def emit(*call: Any) -> Any:
            e = Emitter(*call)
            array, index = e.arguments
            value = e.builder.load(e.pointer(array, index, ir.IntType(kind.bitwidth), kind.bitwidth // 8), align=1)
            return e.context.cast(e.builder, value, kind, types.int64)

        return types.int64(data, at), emit

    return load


load_u8, load_i8, load_i16 = _loader(types.uint8), _loader(types.int8), _loader(types.int16)


@intrinsic
def store_i16(_: Any, data: Any, at: Any, value: Any) -> Any:
    def emit(*call: Any) -> None:
        e = Emitter(*call)
        array, index, number = e.arguments
        e.builder.store(e.builder.trunc(number, I16), e.pointer(array, index, I16, 2), align=1)

    return types.void(data, at, value), emit


@intrinsic
def read_only(_: Any, array: Any) -> Any:
    """The array with the type that Python's callers pass, so that a kernel is not compiled a second time."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        context.nrt.incref(builder, array, values[0])
        return values[0]

    return array.copy(readonly=True)(array), emit
