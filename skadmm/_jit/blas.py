"""SciPy's BLAS and LAPACK, for kernels only.

A routine takes Fortran's arguments by value, and returns the final value of the last one: for
LAPACK, the status. To Fortran, an array in C order is its own transpose.
"""

from typing import Any

import llvmlite.binding
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

NO_TRANSPOSE, TRANSPOSE, LOWER, RIGHT = map(ord, "NTLR")


def _bind_routine(library: str, name: str) -> Any:
    symbol = f"skadmm_{name}"  # cached code refers to this name, since the address varies
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    llvmlite.binding.add_symbol(symbol, address)

    def generate_call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointers = []
        arguments = cgutils.unpack_tuple(builder, values[0])
        for kind, value in zip(signature.args[0], arguments, strict=True):
            if isinstance(kind, types.Array):
                pointer = context.make_array(kind)(context, builder, value).data
            else:
                target = kind if isinstance(kind, types.Float) else types.int32
                value = context.cast(builder, value, kind, target)
                pointer = cgutils.alloca_once_value(builder, value)
            pointers.append(builder.bitcast(pointer, cgutils.voidptr_t))
        prototype = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(pointers))
        builder.call(cgutils.get_or_insert_function(builder.module, prototype, symbol), pointers)
        return builder.load(builder.bitcast(pointers[-1], cgutils.int32_t.as_pointer()))

    @intrinsic
    def call_routine(typing_context: Any, *arguments: Any) -> Any:
        return types.int32(types.StarArgTuple.from_types(arguments)), generate_call

    return call_routine


dgemv, dgemm, sgemm, dsyrk, dtrsm = (
    _bind_routine("blas", name) for name in ("dgemv", "dgemm", "sgemm", "dsyrk", "dtrsm")
)
dpotrf, dpotri, dposv = (_bind_routine("lapack", name) for name in ("dpotrf", "dpotri", "dposv"))
