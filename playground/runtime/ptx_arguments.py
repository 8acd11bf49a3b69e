"""The arguments of a kernel that was made from PTX, and `pg.tensor_map`."""

from __future__ import annotations

import operator
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from playground import dtypes
from playground.backends import simulated
from playground.backends.abi import Array, TensorMap
from playground.backends.base import Target
from playground.errors import Error, LaunchError, number_text
from playground.frontend.declarations import Mismatch
from playground.ptx.syntax import Variable
from playground.runtime import arrays
from playground.sim.hardware.tensor_maps import MAP_BYTES
from playground.sim.values import DTYPES, RAW


@dataclass(frozen=True, eq=False)
class MappedArray:
    """The result of `pg.tensor_map`. The map itself is made at each launch, where the array is."""

    array: object
    box: tuple[int, ...]
    swizzle: int | None

    def of(self, array: Array, slot: int) -> TensorMap:
        return TensorMap.of(array, slot, self.box[::-1], self.swizzle or 0)

    def __repr__(self) -> str:
        return f"<tensor map with boxes of {self.box}, swizzle {self.swizzle}>"


def tensor_map(array: object, box: Sequence[int], swizzle: int | None = None) -> MappedArray:
    """A TMA descriptor of `array`, for a `CUtensorMap` parameter of a kernel from `pg.from_ptx`.

    If the parameter is a pointer, the descriptor is put in global memory for the launch.

    box: the shape of what one copy moves, with its axes in the array's order.
    swizzle: 32, 64 or 128 bytes, for a swizzled layout in shared memory.
    """
    try:
        return _checked(array, box, swizzle)
    except Mismatch as mismatch:
        error: Error = mismatch.at_launch("tensor_map", "array")
    except Error as raised:
        error = raised
    error.drop_frames()
    raise error


def _checked(value: Any, box: Any, swizzle: object) -> MappedArray:
    array = _as_array(value, None)
    if array is None:
        raise Mismatch(f"is a {type(value).__name__}", "pass an array")
    if swizzle is not None and (type(swizzle) is not int or swizzle not in (32, 64, 128)):
        raise LaunchError(f"the swizzle is {swizzle!r}", "use 32, 64, 128 or None")
    try:
        sides = tuple(map(operator.index, box if isinstance(box, tuple | list) else [box]))
    except TypeError:
        sides = ()
    if not sides or len(sides) != len(array.shape):
        fix = "give an int for each axis of the array, in the same order"
        raise LaunchError(f"the box is {box!r}, and the array's shape is {array.shape}", fix)
    if array.type.layout == "strided" or array.shape != tuple(np.shape(value)):
        raise Mismatch("does not have plain elements side by side on its last axis", "copy it")
    mapped = MappedArray(value, sides, swizzle)
    map_ = simulated.map_of(array, mapped.of(array, 0))
    if rule := map_.broken_rule():
        raise LaunchError(f"this tensor map is not valid: {rule}; {map_}", "pad or copy the array")
    return mapped


def bind(
    kernel: str, parameters: Sequence[Variable], args: Sequence[object], target: Target
) -> tuple[list[Array | bytes], tuple[TensorMap, ...]]:
    """For each parameter, an array or its bytes, and then the maps of those that are mapped."""
    if len(args) != len(parameters):
        message = f"{kernel} takes {len(parameters)} argument(s), and got {len(args)}"
        raise LaunchError(message, _listing(parameters))
    values: list[Array | bytes] = []
    maps = []
    for number, (parameter, given) in enumerate(zip(parameters, args, strict=True)):
        try:
            value = _value(parameter, given, target)
        except Mismatch as mismatch:
            error = mismatch.at_launch(kernel, parameter.name)
            error.fix = "; ".join(filter(None, [error.fix, _listing(parameters)]))
            raise error from None
        if isinstance(given, MappedArray) and isinstance(value, Array):
            maps.append(given.of(value, number))
        values.append(value)
    return values, tuple(maps)


def _listing(parameters: Sequence[Variable]) -> str:
    if not parameters:
        return "pass no arguments"
    return "the parameters are " + ", ".join(f"{x.name} ({_type(x)})" for x in parameters)


def _type(parameter: Variable) -> str:
    return f"{parameter.size} bytes" if parameter.is_array else f".{parameter.type}"


def _as_array(value: object, target: Target | None) -> Array | None:
    """Only its address matters, so an array of any plain dtype will do."""
    if not isinstance(value, np.ndarray):
        return arrays.from_object(value, target)
    if value.dtype.hasobject or not value.dtype.isnative:
        raise Mismatch(f"has dtype {value.dtype}, which a kernel cannot use", "convert it")
    if value.dtype not in dtypes.BY_NUMPY:
        word = RAW[np.gcd(value.itemsize, 8).item()]
        value = value.view(word) if word.itemsize == value.itemsize else value[..., None].view(word)
    if not value.flags.aligned:
        raise Mismatch("has misaligned elements", "pass a .copy() of it")
    return arrays.from_numpy(value)


def _value(parameter: Variable, given: object, target: Target) -> Array | bytes:
    def mismatch(what: str, fix: str = "") -> Mismatch:
        return Mismatch(f"is {what}, but the parameter is {_type(parameter)}", fix)

    if isinstance(given, MappedArray):
        if parameter.size != MAP_BYTES and (parameter.size != 8 or parameter.type == "f64"):
            raise mismatch(f"a tensor map, which is {MAP_BYTES} bytes or a pointer to them")
        array = _as_array(given.array, target)
        assert array is not None
        return array
    if isinstance(given, bytes | np.void) or (parameter.is_array and isinstance(given, np.generic)):
        data = given if isinstance(given, bytes) else given.tobytes()
        if len(data) != parameter.size:
            raise mismatch(f"{len(data)} bytes")
        return data
    if isinstance(given, int) and abs(given) > sys.float_info.max:
        raise mismatch(number_text(given))
    if isinstance(given, int | float | np.generic):
        data = _number(parameter, given)
        if not data:
            fix = "give its bytes, or a NumPy scalar of its size" if parameter.is_array else ""
            raise mismatch(f"the {type(given).__name__} {given}", fix)
        return data
    array = None if given is None else _as_array(given, target)
    if given is not None and array is None:
        raise mismatch(f"a {type(given).__name__}", "pass arrays, numbers, None or tensor maps")
    if parameter.size != 8 or parameter.type == "f64":
        fix = "wrap it in pg.tensor_map" if parameter.size == MAP_BYTES else ""
        raise mismatch("None" if given is None else "an array", fix)
    return bytes(8) if array is None else array


def _number(parameter: Variable, number: Any) -> bytes:
    """The number's bytes as a value of the parameter's type, or b"" if it cannot be one.

    Compilers declare signed integers as `.u32`, and some declare floats as `.b32`. So an integer
    may have either sign, and for a `.b` type the number's own kind decides.
    """
    type_, bits = parameter.type, 8 * parameter.size
    is_integer = isinstance(number, int | np.integer | np.bool_)
    is_float = isinstance(number, float | np.floating) or any(
        type(number) is each.numpy.type for each in dtypes.FLOATS
    )
    if parameter.is_array or isinstance(number, np.timedelta64) or not (is_integer or is_float):
        return b""
    if type_ in ("f16", "bf16", "f32", "f64") or (is_float and type_ in ("b32", "b64")):
        if parameter.is_pointer:
            return b""
        with np.errstate(over="ignore"):
            return np.array(float(number), DTYPES.get(type_, DTYPES[f"f{bits}"])).tobytes()
    if is_float:  # A half does not say which kind it is, but its NumPy type does.
        is_half = type_ in ("b16", "u16") and getattr(number, "itemsize", 0) == 2
        return bytes(number.tobytes()) if is_half else b""
    value_bits = bits - 1 if type_.startswith("s") else bits
    if not -(1 << bits - 1) <= int(number) < 1 << value_bits:
        return b""
    return (int(number) % (1 << bits)).to_bytes(parameter.size, "little")
