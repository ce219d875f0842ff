"""A float32 matrix product that kernels can call on cache-sized blocks.

BLAS repacks its operands on every call, which at an LSTM step's sizes costs more than the
product. This keeps one tile of the result in vector registers and reads the operands in place.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from epl2rl.maths.jit import Array, cpu_has, typed_kernel

# Floats in a register, and registers across a tile: AVX2 has half as many as AVX-512 and NEON.
WIDTH, ACROSS = (16, 4) if cpu_has("avx512f") else (8, 3) if cpu_has("avx") else (4, 4)


def _tile(rows: int, across: int, masked: bool) -> Any:
    """Build c[i : i + rows, j : j + across * WIDTH] (+)= a[i : i + rows] @ b[:, j : ...].

    Rows past the end repeat the last one, and `masked` leaves out columns past the end.
    """

    def generate(context: Any, code: Any, signature: Any, args: Any) -> None:
        a, b, c = (
            context.make_array(t)(context, code, v) for t, v in zip(signature.args, args[:3])
        )
        i, j, add = args[3:]
        single, size = ir.FloatType(), ir.IntType(64)
        vector = ir.VectorType(single, WIDTH)
        height, width = cgutils.unpack_tuple(code, c.shape)

        def address(array: Any, row: Any, column: Any, kind: Any) -> Any:
            down, along = cgutils.unpack_tuple(code, array.strides)
            offset = code.add(code.mul(row, down), code.mul(column, along))
            return cgutils.pointer_add(code, array.data, offset, kind.as_pointer())

        def splat(value: Any) -> Any:
            empty = ir.VectorType(value.type, WIDTH)(None)
            first = code.insert_element(empty, value, size(0))
            return code.shuffle_vector(first, empty, ir.VectorType(ir.IntType(32), WIDTH)(None))

        def call(name: str, result: Any, *values: Any) -> Any:
            kind = ir.FunctionType(result, [value.type for value in values])
            return code.call(cgutils.get_or_insert_function(code.module, kind, name), values)

        ramp = ir.VectorType(size, WIDTH)(list(range(WIDTH)))
        inside = code.icmp_signed("<", ramp, splat(code.sub(width, j)))
        mask, align = inside if masked else inside.type([1] * WIDTH), ir.IntType(32)(4)

        def load(array: Any, row: Any, column: Any) -> Any:
            at = address(array, row, column, vector)
            return call(f"llvm.masked.load.v{WIDTH}f32.p0", vector, at, align, mask, vector(None))

        last = code.sub(height, size(1))
        row_at = [call("llvm.smin.i64", size, code.add(i, size(r)), last) for r in range(rows)]
        column_at = [code.add(j, size(v * WIDTH)) for v in range(across)]
        sums = [[cgutils.alloca_once_value(code, vector(None)) for _ in column_at] for _ in row_at]
        with code.if_then(add):
            for row, totals in zip(row_at, sums):
                for column, total in zip(column_at, totals):
                    code.store(load(c, row, column), total)
        with cgutils.for_range(code, cgutils.unpack_tuple(code, b.shape)[0]) as loop:
            right = [load(b, loop.index, column) for column in column_at]
            for row, totals in zip(row_at, sums):
                left = splat(code.load(address(a, row, loop.index, single)))
                for factor, total in zip(right, totals):
                    more = call(f"llvm.fmuladd.v{WIDTH}f32", vector, left, factor, code.load(total))
                    code.store(more, total)
        for row, totals in zip(row_at, sums):
            for column, total in zip(column_at, totals):
                values = code.load(total), address(c, row, column, vector), align, mask
                call(f"llvm.masked.store.v{WIDTH}f32.p0", ir.VoidType(), *values)

    @intrinsic
    def tile(_: Any, a: Any, b: Any, c: Any, i: Any, j: Any, add: Any) -> Any:
        return types.void(a, b, c, types.intp, types.intp, types.boolean), generate

    return tile


_wide_tile = _tile(4, ACROSS, masked=False)
_narrow_tile = _tile(8, 1, masked=False)
_edge_tile = _tile(8, 1, masked=True)  # without AVX-512, masks are slow
_MATRIX = types.float32[:, :]


@typed_kernel(types.void(_MATRIX, _MATRIX, _MATRIX, types.boolean))
def matmul(a: Array, b: Array, c: Array, add: bool) -> None:
    """c = a @ b, or c += a @ b. `a` has any strides; rows of `b` and `c` are contiguous."""
    height, width = c.shape
    whole = width - width % (ACROSS * WIDTH)
    for j in range(0, whole, ACROSS * WIDTH):
        for i in range(0, height, 4):
            _wide_tile(a, b, c, i, j, add)
    for j in range(whole, width, WIDTH):
        for i in range(0, height, 8):
            if j + WIDTH <= width:
                _narrow_tile(a, b, c, i, j, add)
            else:
                _edge_tile(a, b, c, i, j, add)
