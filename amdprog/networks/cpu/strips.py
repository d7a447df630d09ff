"""A strip is three vectors of floats, which compiled code holds in registers.

Numba has no vector type, and LLVM does not find the register blocking of a convolution by itself.
These few operations are written in LLVM's portable vectors, so they suit any processor. Indices are
counted in floats from an array's start, and are not checked.
"""

# mypy: allow-untyped-calls

from collections.abc import Callable
from typing import Any

from llvmlite import ir  # type: ignore[import-untyped]
from numba.core import cgutils, types
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, register_model

# As many floats as a register holds. Where it holds four, LLVM uses two for a vector.
LANES = 16 if "+avx512f" in get_host_cpu_features().split(",") else 8
STRIP = 3 * LANES

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_VECTOR = ir.VectorType(_FLOAT, LANES)
_VECTORS = ir.ArrayType(_VECTOR, 3)
# Each function below gets its arguments' types, and returns its signature and a way to build it.
_operation: Callable[[Any], Callable[..., Any]] = intrinsic


class _Strip(types.Type):
    pass


_strip = _Strip("strip")


@register_model(_Strip)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTORS)


@_operation
def load(_: Any, array: Any, first: Any, second: Any, third: Any) -> Any:
    """The vectors that start at three places."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        vectors = [builder.load(_at(builder, data, place), align=4) for place in values[1:]]
        return cgutils.pack_array(builder, vectors)

    return _strip(array, types.intp, types.intp, types.intp), build


@_operation
def store(_: Any, array: Any, place: Any, strip: Any) -> Any:
    """Write the vectors one after another."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = context.make_array(array)(context, builder, values[0]).data
        for n, vector in enumerate(cgutils.unpack_tuple(builder, values[2], 3)):
            start = builder.add(values[1], values[1].type(n * LANES))
            builder.store(vector, _at(builder, data, start), align=4)

    return types.none(array, types.intp, _strip), build


@_operation
def broadcast(_: Any, number: Any) -> Any:
    """One number in every lane."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = builder.insert_element(_VECTOR(None), values[0], _INT(0))
        vector = builder.shuffle_vector(vector, vector, ir.VectorType(_INT, LANES)(None))
        return cgutils.pack_array(builder, [vector] * 3)

    return _strip(types.float32), build


@_operation
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a × b + c."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = zip(*(cgutils.unpack_tuple(builder, v, 3) for v in values), strict=True)
        results = [_call(builder, "fmuladd", _VECTOR, vectors) for vectors in operands]
        return cgutils.pack_array(builder, results)

    return _strip(_strip, _strip, _strip), build


@_operation
def totals(_: Any, strip: Any) -> Any:
    """The sum of each vector."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sums = [
            _call(builder, "vector.reduce.fadd", _FLOAT, [_FLOAT(-0.0), vector], "reassoc")
            for vector in cgutils.unpack_tuple(builder, values[0], 3)
        ]
        return cgutils.pack_array(builder, sums)

    return types.UniTuple(types.float32, 3)(_strip), build


def _at(builder: Any, data: Any, place: Any) -> Any:
    return builder.bitcast(builder.gep(data, [place]), _VECTOR.as_pointer())


def _call(builder: Any, name: str, result: Any, operands: Any, *flags: str) -> Any:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32")
    return builder.call(function, operands, fastmath=flags)
