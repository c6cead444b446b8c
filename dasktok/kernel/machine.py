"""How the loops are compiled, and the instructions that numba lacks.

The vector instructions are LLVM's generic ones, which become whatever the CPU has. Offsets are in bytes, whatever the
array's type, and are checked under NUMBA_BOUNDSCHECK=1 as numba's own indices are.
"""

import functools
import typing
from collections.abc import Callable
from typing import Any, NewType, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as _intrinsic
from numpy.typing import NDArray

from dasktok.kernel.frame import FRAME, KIND_RANGES, LANES, Kind

Record = Any  # the frame, whose fields are attributes here
Bytes = NewType("Bytes", NDArray[np.uint8])
Trie = NewType("Trie", NDArray[np.int32])
Numbers = NewType("Numbers", NDArray[np.int64])
F = TypeVar("F", bound=Callable[..., Any])

intrinsic: Any = _intrinsic
I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)
VECTOR = ir.VectorType(I8, 64)
OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}  # so no loop allocates, counts references or raises
_TYPES = {
    int: types.int64,
    bool: types.boolean,
    Record: numba.from_dtype(FRAME),
    Bytes: types.uint8[::1],
    Trie: types.int32[::1],
    Numbers: types.int64[::1],
}


def _compile(function: F, **options: Any) -> F:
    """For the types of its annotations alone, so that a literal argument costs no second compilation."""
    *arguments, result = typing.get_type_hints(function).values()
    returned = types.UniTuple(types.int64, len(items)) if (items := typing.get_args(result)) else _TYPES.get(result)
    signature = (returned or types.none)(*map(_TYPES.__getitem__, arguments))
    njit: Any = numba.njit
    return njit(signature, no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS, **options)(function)


def compiled(function: F) -> F:
    return _compile(function)


def inlined(function: F) -> F:
    return _compile(function, forceinline=True)


@intrinsic
def frame_at(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return _TYPES[Record](types.int64), generate


def _array_of(item: Any) -> Any:
    """A function from a field of the frame to the array that it describes."""

    def view(_: Any, field: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            address, size = (builder.load(_at(context, builder, field, *arguments, I64(at), I64)) for at in (0, 8))
            array, step = context.make_array(item[::1])(context, builder), I64(item.bitwidth // 8)
            data = builder.inttoptr(address, array.data.type)
            context.populate_array(array, data=data, shape=[size], strides=[step], itemsize=step, meminfo=None)
            return array._getvalue()

        return item[::1](field), generate

    return intrinsic(view)


u8, u32, i8, i32, i64 = map(_array_of, (types.uint8, types.uint32, types.int8, types.int32, types.int64))
f64 = _array_of(types.float64)


def _at(context: Any, builder: Any, kind: Any, *place: Any) -> Any:
    """A pointer into an array of that kind. `place` is the array, an offset in bytes, and the type to point at."""
    value, offset, target = place
    array = context.make_array(kind)(context, builder, value)
    if context.enable_boundscheck:
        last = builder.add(offset, I64(context.get_abi_sizeof(target) - 1))
        for each in offset, last:
            cgutils.do_boundscheck(context, builder, each, builder.mul(array.nitems, array.itemsize))
    return builder.bitcast(builder.gep(builder.bitcast(array.data, I8.as_pointer()), [offset]), target.as_pointer())


def _splat(builder: Any, value: Any) -> Any:
    byte = I8(value) if isinstance(value, int) else builder.trunc(value, I8)
    one = builder.insert_element(ir.Constant(VECTOR, None), byte, I32(0))
    return builder.shuffle_vector(one, one, ir.Constant(ir.VectorType(I32, 64), None))


def _within(builder: Any, block: Any, low: Any, high: Any) -> Any:
    low, high = _splat(builder, low), _splat(builder, high)
    return builder.icmp_unsigned("<=", builder.sub(block, low), builder.sub(high, low))


@intrinsic
def between(_: Any, array: Any, offset: Any, low: Any, high: Any) -> Any:
    """A bit for each of 64 bytes that lies in low..high."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        block = builder.load(_at(context, builder, array, *arguments[:2], VECTOR), align=1)
        return builder.bitcast(_within(builder, block, *arguments[2:]), I64)

    return types.int64(array, types.int64, types.int64, types.int64), generate


@intrinsic
def classify(_: Any, kinds: Any, to: Any, text: Any, start: Any, leads: Any) -> Any:
    """Writes the number of the kind of each of 64 bytes. `leads` has the bounds of the two ranges of the kind LEAD."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bounds = [builder.lshr(arguments[4], I64(8 * at)) for at in range(4)]
        ranges: dict[Kind, Any] = {**KIND_RANGES, Kind.LEAD: (bounds[:2], bounds[2:])}
        block, result = builder.load(_at(context, builder, text, *arguments[2:4], VECTOR), align=1), VECTOR([8] * 64)
        for number, kind in enumerate(Kind):
            is_of_kind = functools.reduce(builder.or_, (_within(builder, block, *each) for each in ranges[kind]))
            result = builder.select(is_of_kind, _splat(builder, number), result)
        builder.store(result, _at(context, builder, kinds, *arguments[:2], VECTOR), align=1)
        return context.get_dummy_value()

    return types.none(kinds, types.int64, text, types.int64, types.int64), generate


def _looked_up(builder: Any, table: Any, numbers: Any) -> Any:
    """The byte of `table` that each of 16 numbers names, or 0 for the number 8. LLVM makes one shuffle of it."""
    items, result = builder.bitcast(builder.zext(table, ir.IntType(128)), numbers.type), numbers.type(None)
    for lane in map(I32, range(16)):
        item = builder.extract_element(items, builder.extract_element(numbers, lane))
        result = builder.insert_element(result, item, lane)
    return result


@intrinsic
def followed(_: Any, kinds: Any, offset: Any, rules: Any) -> Any:
    """A bit for each of 16 kinds of byte whose next is one that its byte of `rules` lists."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (array, offset, rules), vector = arguments, ir.VectorType(I8, 16)
        places = (_at(context, builder, kinds, array, builder.add(offset, I64(step)), vector) for step in (0, 1))
        own, following = (builder.load(place, align=1) for place in places)
        flags = I64(int.from_bytes(bytes(list(Kind)), "little", signed=True))
        listed = builder.and_(_looked_up(builder, rules, own), _looked_up(builder, flags, following))
        return builder.zext(builder.bitcast(builder.icmp_unsigned("!=", listed, vector(None)), ir.IntType(16)), I64)

    return types.int64(kinds, types.int64, types.int64), generate


@intrinsic
def load(_: Any, array: Any, offset: Any) -> Any:
    """Eight bytes, as a little-endian number."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_at(context, builder, array, *arguments, I64), align=1)

    return types.int64(array, types.int64), generate


@intrinsic
def byte(_: Any, array: Any, offset: Any) -> Any:
    """One byte, with no test for a negative index."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.zext(builder.load(_at(context, builder, array, *arguments, I8)), I64)

    return types.int64(array, types.int64), generate


@intrinsic
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    """Writes eight bytes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _at(context, builder, array, *arguments[:2], I64), align=1)
        return context.get_dummy_value()

    return types.none(array, types.int64, types.int64), generate


def _copier(size: int) -> Any:
    def copy(_: Any, target: Any, to: Any, source: Any, start: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            vector = ir.VectorType(I8, size)
            block = builder.load(_at(context, builder, source, *arguments[2:], vector), align=1)
            builder.store(block, _at(context, builder, target, *arguments[:2], vector), align=1)
            return context.get_dummy_value()

        return types.none(target, types.int64, source, types.int64), generate

    return intrinsic(copy)


copy16, copy64 = _copier(16), _copier(64)


@intrinsic
def lower(_: Any, least: Any, factors: Any, offset: Any, value: Any) -> Any:
    """Lowers each of LANES numbers of 32 bits to its factor times the value's low half plus its high half, if less."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(I32, LANES)
        old, own = (_at(context, builder, least, array, arguments[2], vector) for array in arguments[:2])

        def in_every_lane(half: Any) -> Any:
            one = builder.insert_element(vector(None), builder.trunc(half, I32), I32(0))
            return builder.shuffle_vector(one, one, vector(None))

        low, high = map(in_every_lane, (arguments[3], builder.lshr(arguments[3], I64(32))))
        new, held = builder.add(builder.mul(builder.load(own, align=4), low), high), builder.load(old, align=4)
        builder.store(builder.select(builder.icmp_unsigned("<", new, held), new, held), old, align=4)
        return context.get_dummy_value()

    return types.none(least, factors, types.int64, types.int64), generate


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Starts to bring a byte into the cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _at(context, builder, array, *arguments, I8)
        kind = ir.FunctionType(ir.VoidType(), [address.type, I32, I32, I32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(function, [address, I32(0), I32(3), I32(1)])  # to read, to keep, as data
        return context.get_dummy_value()

    return types.none(array, types.int64), generate


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The number of the lowest bit that is set, or 64."""
    return types.int64(types.int64), lambda _, builder, __, arguments: builder.cttz(*arguments, ir.IntType(1)(0))


@intrinsic
def bit_count(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, arguments: builder.ctpop(*arguments)


@inlined
def first_bits(count: int) -> int:
    """A mask of so many bits, or of all."""
    return -1 if count >= 64 else ~(-1 << max(count, 0))


@inlined
def copy(target: Bytes, to: int, source: Bytes, start: int, size: int) -> None:
    """It may write up to 63 bytes too many."""
    done = 0
    while done < size:
        copy64(target, to + done, source, start + done)
        done += 64


@inlined
def character(text: Bytes, at: int) -> tuple[int, int]:
    """The code point of valid UTF-8 at this place, and where the next begins."""
    lead = byte(text, at)
    if lead < 0x80:
        return lead, at + 1
    second = byte(text, at + 1) & 63
    if lead < 0xE0:
        return (lead & 31) << 6 | second, at + 2
    third = byte(text, at + 2) & 63
    if lead < 0xF0:
        return (lead & 15) << 12 | second << 6 | third, at + 3
    return (lead & 7) << 18 | second << 12 | third << 6 | byte(text, at + 3) & 63, at + 4
