"""SIMD values and prefetching for kernels.

LLVM does not vectorise loops as short as a few registers.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

_intrinsic: Any = intrinsic(prefer_literal=True)


class _Lanes(types.Type):
    def __init__(self, dtype: types.Float, count: int):
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _Lanes):
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def _emit_pointer(context: Any, builder: Any, signature: Any, values: Any, vector: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.bitcast(builder.gep(data, [values[1]]), vector.as_pointer())


@_intrinsic
def load_lanes(_: Any, array: Any, index: Any, count: Any) -> Any:
    """Return ``array.flat[index : index + count]``, for a constant `count`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        return builder.load(_emit_pointer(context, builder, signature, values, vector), align=4)

    return _Lanes(array.dtype, count.literal_value)(array, types.intp, count), generate


@_intrinsic
def store_lanes(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Write `lanes` from ``array.flat[index]`` on."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = _emit_pointer(context, builder, signature, values, values[2].type)
        builder.store(values[2], pointer, align=4)

    return types.void(array, types.intp, lanes), generate


@_intrinsic
def create_zero_lanes(_: Any, array: Any, count: Any) -> Any:
    """Return `count` zeros of the dtype of `array`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.get_constant_null(signature.return_type)

    return _Lanes(array.dtype, count.literal_value)(array, count), generate


@_intrinsic
def multiply_add(_: Any, factor: Any, lanes: Any, addend: Any) -> Any:
    """Return ``factor · lanes + addend``, where `factor` is a number or lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = values[0]
        if factor != lanes:
            first = values[1].type(ir.Undefined)
            for lane in range(lanes.count):
                first = builder.insert_element(first, values[0], cgutils.int32_t(lane))
        product = builder.fmul(first, values[1], flags=["contract"])
        return builder.fadd(product, values[2], flags=["contract"])

    return lanes(factor if factor == lanes else lanes.dtype, lanes, addend), generate


@_intrinsic
def sum_lanes(_: Any, lanes: Any) -> Any:
    """Return the sum of `lanes`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        terms = [builder.extract_element(values[0], cgutils.int32_t(i)) for i in range(lanes.count)]
        while len(terms) > 1:
            terms = [*terms[2:], builder.fadd(*terms[:2])]
        return terms[0]

    return lanes.dtype(lanes), generate


@_intrinsic
def prefetch_value(_: Any, array: Any, index: Any) -> Any:
    """Start to load ``array.flat[index]`` into the cache. An index out of bounds is harmless."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _emit_pointer(context, builder, signature, values, cgutils.int8_t)
        flags = [cgutils.int32_t(flag) for flag in (0, 3, 1)]  # read, keep cached, data
        prototype = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0")
        builder.call(function, [address, *flags])

    return types.void(array, types.intp), generate
