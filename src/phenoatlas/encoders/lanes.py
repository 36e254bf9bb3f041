"""Sixteen floats as one value in Numba kernels. LLVM maps them onto whatever vector registers the CPU has.

Numba's own vectoriser cannot keep a block of sums in registers, which is what makes a matrix product fast.
Arrays are flat, and no index is checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import lower_builtin, models, register_model, type_callable

LANES = 16
# Numba's stubs count the typing context among an intrinsic's arguments.
intrinsic: Callable[[Any], Any] = extending.intrinsic
_INT = ir.IntType(32)
_VECTOR, _SUMS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(_INT, LANES)


class _Lanes(types.Type):
    pass


class _Sums(types.Type):
    pass


_lanes, _sums = _Lanes("Lanes"), _Sums("Sums")
register_model(_Sums)(lambda manager, kind: models.PrimitiveModel(manager, kind, _SUMS))
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def has_avx2() -> bool:
    """Whether the code that Numba generates here may use it."""
    return "+avx2" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")


def _address(context: Any, builder: Any, signature: Any, arguments: Any, kind: Any = _VECTOR) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), kind.as_pointer())


def _spread(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, _INT(0))
    return builder.shuffle_vector(first, first, _SUMS(None))


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """`array[index : index + 16]`."""
    return _lanes(array, types.intp), lambda c, b, s, a: b.load(_address(c, b, s, a), align=4)


@intrinsic
def repeat(_: Any, array: Any, index: Any) -> Any:
    """`array[index]` in every lane."""
    return _lanes(array, types.intp), lambda c, b, s, a: _spread(b, b.load(_address(c, b, s, a, ir.FloatType())))


@intrinsic
def full(_: Any, value: Any) -> Any:
    return _lanes(types.float32), lambda c, b, s, a: _spread(b, a[0])


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return types.void(array, types.intp, _lanes), generate


@intrinsic
def larger(_: Any, first: Any, second: Any) -> Any:
    return _lanes(_lanes, _lanes), lambda c, b, s, a: b.select(b.fcmp_ordered(">", *a), *a)


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start bringing this address into the second-level cache. It may lie outside the array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INT(0), _INT(2), _INT(1)])

    return types.void(array, types.intp), generate


@intrinsic
def no_sums(_: Any) -> Any:
    """Sixteen 32-bit zeros."""
    return _sums(), lambda c, b, s, a: _SUMS(None)


@intrinsic
def as_floats(_: Any, sums: Any) -> Any:
    return _lanes(_sums), lambda c, b, s, a: b.sitofp(a[0], _VECTOR)


@intrinsic
def add_pairs(_: Any, sums: Any, x: Any, at: Any, weights: Any, panel: Any) -> Any:
    """Add the dot product of `x[at : at + 2]` with each of 16 pairs of weights, all int16. It needs AVX2."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def read(place: int, kind: Any) -> Any:
            address = _address(context, builder, types.void(signature.args[place]), arguments[place:], kind)
            return builder.load(address, align=2)

        eight, pairs = ir.VectorType(_INT, 8), ir.VectorType(ir.IntType(16), 16)
        kind = ir.FunctionType(eight, [pairs, pairs])
        instruction = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.avx2.pmadd.wd")
        ours, theirs = _spread(builder, read(1, _INT)), read(3, _SUMS)
        halves = []
        for lanes in (eight(list(range(8))), eight(list(range(8, 16)))):
            operands = [builder.bitcast(builder.shuffle_vector(v, v, lanes), pairs) for v in (ours, theirs)]
            halves.append(builder.call(instruction, operands))
        return builder.add(arguments[0], builder.shuffle_vector(*halves, _SUMS(list(range(LANES)))))

    return _sums(_sums, x, types.intp, weights, types.intp), generate


def _define(operation: Callable[..., Any], instruction: str) -> None:
    type_callable(operation)(lambda _: lambda first, second: _lanes if first == second == _lanes else None)
    # `contract` lets a product and a sum become one fused instruction.
    lower_builtin(operation, _Lanes, _Lanes)(lambda c, b, s, a: getattr(b, instruction)(*a, flags=["contract"]))


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
