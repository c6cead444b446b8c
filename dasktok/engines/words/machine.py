"""Two instructions that numba lacks, for use in compiled functions. Both take contiguous arrays."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

_intrinsic: Any = intrinsic
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


@_intrinsic
def load_eight(_: Any, array: Any, index: Any) -> Any:
    """The eight bytes from `index`, as a little-endian int64."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        return builder.load(builder.bitcast(address, _INT64.as_pointer()), align=1)

    return types.int64(array, types.int64), generate


@_intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Starts to bring an item of the flattened array into the cache. Harmless out of bounds."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, arguments), ir.IntType(8).as_pointer())
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(function, [address, _INT32(0), _INT32(3), _INT32(1)])  # to read, to keep, as data
        return context.get_dummy_value()

    return types.none(array, types.int64), generate


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [arguments[1]])
