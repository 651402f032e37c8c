"""What generated kernels call. All of it is inlined without branches, so that loops vectorise."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Final

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

_inline: Final[Any] = intrinsic
# Keeps a buffer's number as a literal type, which is how it reaches the code generator.
_with_literals: Final[Any] = intrinsic(prefer_literal=True)
# By bits: the bits of the fraction, the degree of the series, and ln 2 as an exact head and a tail.
_EXP: Final = {
    32: (23, 7, 0.693359375, -2.12194440e-4),
    64: (52, 13, 6.93147180369123816490e-01, 1.90821492927058770002e-10),
}


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.gep(data, [args[2]], inbounds=True)


def _tag(builder: Any, access: Any, buffer: Any) -> None:
    """Tell LLVM that different buffers never overlap, so it need not check."""
    add, zero = builder.module.add_metadata, ir.IntType(64)(0)
    kind = add([f"buffer {buffer.literal_value}", add(["bigops"]), zero])
    access.set_metadata("tbaa", add([kind, kind, zero]))


@_with_literals
def load(_: Any, array: Any, buffer: Any, index: Any) -> Any:
    """An element of a contiguous array of any rank, with no check of the index."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        stored = builder.load(_address(context, builder, signature, args), align=1)
        _tag(builder, stored, buffer)
        return context.data_model_manager[array.dtype].from_data(builder, stored)

    return array.dtype(array, buffer, types.intp), generate


@_with_literals
def store(_: Any, array: Any, buffer: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        stored = context.data_model_manager[array.dtype].as_data(builder, args[3])
        _tag(builder, builder.store(stored, _address(context, builder, signature, args)), buffer)
        return context.get_dummy_value()

    return types.void(array, buffer, types.intp, array.dtype), generate


def _plain(signature: Any, build: Callable[..., Any]) -> Any:
    return signature, lambda context, builder, signature, args: build(builder, *args)


@_inline
def select(_: Any, condition: Any, x: Any, y: Any) -> Any:
    """`x` or `y`, in the type of `x`."""
    return _plain(x(types.boolean, x, x), lambda builder, *args: builder.select(*args))


@_inline
def loose_add(_: Any, x: Any, y: Any) -> Any:
    """A step of a sum whose order is free. NaN and the infinities keep their meaning."""
    return _plain(x(x, x), lambda builder, a, b: builder.fadd(a, b, flags=["reassoc"]))


@_inline
def loose_multiply(_: Any, x: Any, y: Any) -> Any:
    return _plain(x(x, x), lambda builder, a, b: builder.fmul(a, b, flags=["reassoc"]))


def _mirror_negatives(builder: Any, bits: Any) -> Any:
    """Reverses the order of the negative numbers. It is its own inverse."""
    sign = builder.ashr(bits, bits.type(bits.type.width - 1))
    return builder.xor(bits, builder.lshr(sign, bits.type(1)))


@_inline
def to_rank(_: Any, x: Any) -> Any:
    """An integer that sorts as the float does. Integer maxima vectorise, and IEEE ones do not."""
    whole = ir.IntType(x.bitwidth)
    result = types.Integer.from_bitwidth(x.bitwidth)
    return _plain(
        result(x), lambda builder, a: _mirror_negatives(builder, builder.bitcast(a, whole))
    )


@_inline
def from_rank(_: Any, x: Any) -> Any:
    """The inverse of `to_rank`. The largest and the smallest integer are NaN."""
    result = getattr(types, f"float{x.bitwidth}")
    real = ir.FloatType() if x.bitwidth == 32 else ir.DoubleType()
    return _plain(
        result(x), lambda builder, a: builder.bitcast(_mirror_negatives(builder, a), real)
    )


@_inline
def exp(_: Any, x: Any) -> Any:
    """2**k * exp(r) for x = k ln 2 + r, within 2 units in the last place. libm's is not SIMD."""
    fraction, degree, head, tail = _EXP[x.bitwidth]
    bias = int(np.finfo(x.name).maxexp) - 1

    def build(builder: Any, a: Any) -> Any:
        real, whole = a.type, ir.IntType(x.bitwidth)
        fused = builder.module.declare_intrinsic(
            "llvm.fmuladd", [real], ir.FunctionType(real, [real] * 3)
        )
        # Past these limits the result is 0 or infinite. NaN passes both.
        limit = (bias + fraction + 4) * math.log(2)
        for beyond, bound in (("<", real(-limit)), (">", real(limit))):
            a = builder.select(builder.fcmp_ordered(beyond, a, bound), bound, a)
        # Adding this rounds to an integer, and leaves that integer in the low bits.
        shifter = real(1.5 * 2**fraction)
        shifted = builder.call(fused, [a, real(1 / math.log(2)), shifter])
        k = builder.fsub(shifted, shifter)
        for part in (head, tail):
            a = builder.call(fused, [k, real(-part), a])
        result = real(1 / math.factorial(degree))
        for power in reversed(range(degree)):
            result = builder.call(fused, [result, a, real(1 / math.factorial(power))])
        # 2**k comes in two factors, since it may be out of range although the result is not.
        count = builder.sub(builder.bitcast(shifted, whole), builder.bitcast(shifter, whole))
        half = builder.ashr(count, whole(1))
        for part in (half, builder.sub(count, half)):
            factor = builder.shl(builder.add(part, whole(bias)), whole(fraction))
            result = builder.fmul(result, builder.bitcast(factor, real))
        return result

    return _plain(x(x), build)
