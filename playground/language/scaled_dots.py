"""Products in the OCP microscaling (MX) formats, where 32 numbers along K share one scale."""

from __future__ import annotations

from typing import Any

from playground.dtypes import bf16, f8e4m3, f8e5m2, f32, u8, u32
from playground.errors import CompileError
from playground.ir import attributes
from playground.language.arithmetic import where
from playground.language.broadcasting import elementwise
from playground.language.casts import bitcast
from playground.language.dialects import vector
from playground.language.dispatch import overridable
from playground.language.dots import dot
from playground.language.tile_maths import arange
from playground.language.tiles import Tile, require_tile
from playground.language.values import Scalar

_BLOCK = 32
_FORMATS = {f8e4m3: "e4m3", f8e5m2: "e5m2", u8: "e2m1", bf16: "bf16"}
_FRACTION_BITS = f32.precision - 1
_ONE_HALF = 0x3F00_0000  # As the bits of an f32.


@overridable
def dot_scaled(a: Tile, a_scale: object, b: Tile, b_scale: object, acc: object = None) -> Tile:
    """`a @ b + acc` in f32, where each block of 32 numbers along K is first scaled.

    `a` is (M, K) and `b` is (K, N). Each holds 8-bit floats or bf16. Or it is a u8 tile with half
    of that K, and two FP4 (E2M1) numbers in each byte, the low four bits first.

    `a_scale` is (M, K / 32) and `b_scale` is (N, K / 32), or None for no scale. Each is a u8 tile
    in E8M0, where a byte e stands for 2 ** (e - 127), and 255 for NaN.
    """
    a, b = _marked(_require_operand(a, "a"), "a"), _marked(_require_operand(b, "b"), "b")
    left, right = _unpacked(a), _unpacked(b.T)
    if left.shape[1] != right.shape[1]:
        raise CompileError(
            f"pg.dot_scaled cannot multiply tiles of shapes {a.shape} and {b.shape}, "
            f"which hold {left.shape[1]} and {right.shape[1]} numbers along K",
            "give it shapes (M, K) and (K, N), but with half of K for a u8 tile of packed FP4",
        )
    product = dot(_scaled(left, a_scale, "a_scale"), _scaled(right, b_scale, "b_scale").T, acc)
    attributes.FORMATS.set(product.ir.owner, f"{_FORMATS[a.dtype]} {_FORMATS[b.dtype]}")
    return product


def _marked(tile: Tile, name: str) -> Tile:
    """The same tile, marked so that a target whose hardware takes it as it is can find it."""
    cast = vector.ShapeCastOp(tile.ir.type, tile)
    attributes.ARGUMENT_OF_DOT.set(cast, name)
    return Tile(cast.result, tile.dtype)


def _require_operand(value: object, name: str) -> Tile:
    tile = require_tile(value, "pg.dot_scaled")
    if tile.ndim != 2 or tile.dtype not in _FORMATS:
        raise CompileError(
            f"pg.dot_scaled cannot take {tile.description} and dtype {tile.dtype} as `{name}`",
            "pass a matrix of f8e4m3, f8e5m2 or bf16, or one of u8 that holds packed FP4",
        )
    return tile


def _unpacked(tile: Tile) -> Tile:
    """The numbers of an operand whose rows run along K."""
    if tile.dtype is not u8:
        return tile
    rows, columns = tile.shape
    codes = tile.reshape(rows, columns, 1) >> arange(2, dtype=u8) * 4
    numbers: Tile = _from_e2m1(codes.reshape(rows, 2 * columns))
    return numbers


def _scaled(numbers: Tile, scale: object, name: str) -> Tile:
    """A bf16 holds each number times its scale exactly, within the range of an f32."""
    if scale is not None:
        (rows, depth), scale = numbers.shape, require_tile(scale, f"pg.dot_scaled's `{name}`")
        if depth < _BLOCK:
            raise CompileError(
                f"a scale serves {_BLOCK} numbers along K, but these tiles hold only {depth}",
                f"make K at least {_BLOCK}: pg.load fills what lies past an array's edge with 0",
            )
        blocks = rows, depth // _BLOCK
        if scale.shape != blocks or scale.dtype is not u8:
            raise CompileError(
                f"`{name}` is {scale.description} and dtype {scale.dtype}",
                f"pass a u8 tile of shape {blocks}, in which e stands for 2 ** (e - 127)",
            )
        factors = _from_e8m0(_marked(scale, name)).reshape(*blocks, 1)
        numbers = (f32(numbers).reshape(*blocks, _BLOCK) * factors).reshape(rows, depth)
    widened: Tile = bf16(numbers)
    return widened


@elementwise
def _from_e2m1(code: Scalar) -> Any:
    """The low four bits are a sign, and then a number for 0, 0.5, 1, 1.5, 2, 3, 4 or 6."""
    sign, magnitude = u32(code) & 8, u32(code) & 7
    normal = (magnitude << _FRACTION_BITS - 1) + _ONE_HALF
    return bitcast((sign << 28) | where(magnitude < 2, magnitude * _ONE_HALF, normal), f32)


@elementwise
def _from_e8m0(code: Scalar) -> Any:
    """The byte is an f32's exponent. At both ends, the top bit of the fraction is needed too."""
    is_end = (code == 0) | (code == 255)  # The subnormal 2 ** -127, and NaN.
    return bitcast((u32(code) << _FRACTION_BITS) | (u32(is_end) << _FRACTION_BITS - 1), f32)
