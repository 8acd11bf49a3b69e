"""`wgmma`: a matrix product that the 128 threads of a warpgroup start together, and later wait for.

A *descriptor* tells it where an operand lies. Its 64 bits hold, in units of 16 bytes:

    bits 0-13    the start, as if there were no swizzle
    bits 16-29   the step from one panel to the next, if the operand is wider than a row
    bits 32-45   the step for eight rows
    bits 62-63   the swizzle: 1, 2 or 3 for 128, 64 or 32 bytes
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from mlir import ir
from mlir.dialects import llvm, nvvm

from playground import dtypes
from playground.errors import CompileError
from playground.ir import attributes, edit
from playground.language import values
from playground.language.casts import cast
from playground.language.local_tensor import LocalTensor
from playground.language.nv import fragments, rules, swizzles
from playground.language.nv.fragments import PTX_TYPES
from playground.language.nv.pointers import Pointer, require_pointer
from playground.language.values import Integer, Scalar

_NAME = "nv.wgmma"
_ROWS, _MOST_COLUMNS, _DEPTH_BYTES = 64, 256, 32
_UNIT_BYTES = 16
_SWIZZLE_CODES = {128: 1, 64: 2, 32: 3}
_ADDRESS_MASK = 0x3FFFF


@dataclass(frozen=True)
class MatrixDescriptor:
    """An operand of `wgmma` in shared memory. Its bits are made once its size is known."""

    start: Pointer
    swizzle: int
    trans: bool

    description = "a matrix descriptor"


def matrix_descriptor(start: Pointer, swizzle: int, trans: bool = False) -> MatrixDescriptor:
    """Describe the operand of a `wgmma` that begins at `start`, in rows of `swizzle` bytes.

    The rows run along K, so that A is M by K and B is N by K. With `trans` they run along M or N,
    and an operand that is wider than a row goes on in the next panel, along the axis before.
    """
    rules.use(name := "nv.matrix_descriptor", 90, only=True)
    start = require_pointer(start, LocalTensor, f"the start of {name}")
    swizzle = rules.one_of(swizzle, swizzles.SPANS, f"`swizzle` of {name}")
    if rules.flag(trans, f"`trans` of {name}") and start.dtype.itemsize != 2:
        raise CompileError(
            f"wgmma can transpose only f16 and bf16, and not {start.dtype}",
            "store the operand with its rows along K",
        )
    row_length, strides = swizzle // start.dtype.itemsize, start.static_strides
    if strides[-2:] != [row_length, 1]:
        raise CompileError(
            f"with a swizzle of {swizzle} bytes, {name} needs rows of {row_length} {start.dtype} "
            f"with no gaps, which {start.tensor.title} does not have",
            f"give the buffer a compile-time shape that ends in (rows, {row_length})",
        )
    swizzles.agree(start, swizzle, name)
    return MatrixDescriptor(start, swizzle, trans)


def _require_descriptor(value: object, role: str) -> MatrixDescriptor:
    fix = "make one with nv.matrix_descriptor; only A can be in registers"
    found = values.require_instance(value, MatrixDescriptor, f"{role} needs a descriptor", fix)
    require_pointer(found.start, LocalTensor, role)
    if not (isinstance(found.swizzle, int) and isinstance(found.trans, bool)):
        raise CompileError(
            f"{role} may have one of several layouts", "choose only the pointer at run time"
        )
    return found


def _encode(descriptor: MatrixDescriptor, size: int) -> ir.Value:
    """The 64 bits for an operand that has `size` elements along M or N."""
    start, span = descriptor.start, descriptor.swizzle
    itemsize, (*row, column) = start.dtype.itemsize, start.indices
    depth, row_length = _DEPTH_BYTES // itemsize, span // itemsize
    pattern_bytes, panel_bytes = swizzles.PATTERN_ROWS * span, _UNIT_BYTES
    if descriptor.trans:
        extents, passed, columns = [depth, min(size, row_length)], column == 0, "0"
        if size > row_length:
            extents.insert(0, -(-size // row_length))
            panel_bytes = _panel_bytes(descriptor, size)
    else:
        extents = [size, depth]
        passed = column & ~(row_length - depth) == 0
        columns = f"a multiple of {depth} that is below {row_length}"
    message = f"an operand of {_NAME} starts at column {{0}} of {start.tensor.title}"
    rules.require(passed, message, f"make the descriptor's last index {columns}", column)
    first_column = replace(start, indices=(*row, 0))
    place = first_column.checked_address(_NAME, extents, pattern_bytes)
    address: Integer = cast(
        Scalar(llvm.ptrtoint(edit.integer_type(32), place), dtypes.u32), dtypes.i64
    )
    address += rules.unless_failed(passed, column, 0) * itemsize
    steps = panel_bytes // _UNIT_BYTES << 16 | pattern_bytes // _UNIT_BYTES << 32
    fixed = dtypes.i64.wrap(steps | _SWIZZLE_CODES[span] << 62)
    return cast((address & _ADDRESS_MASK) >> 4 | fixed, dtypes.i64).ir


def _panel_bytes(descriptor: MatrixDescriptor, size: int) -> int:
    start, span = descriptor.start, descriptor.swizzle
    strides, row_length = start.static_strides, span // start.dtype.itemsize
    stride = strides[-3] if len(strides) > 2 else None
    if not stride or stride % (swizzles.PATTERN_ROWS * row_length):
        raise CompileError(
            f"this operand of {_NAME} is {size} wide, and a row of {start.tensor.title} holds "
            f"{row_length}, so it must go on in more panels",
            f"give the buffer a shape that ends in ({-(-size // row_length)}, rows, {row_length}), "
            "where rows is a multiple of 8",
        )
    return stride * start.dtype.itemsize


def _require_width(n: int, is_integer: bool) -> None:
    step = 16 if is_integer and n > 24 else 8
    if n % step or n > _MOST_COLUMNS:
        raise CompileError(
            f"{_NAME} has no shape with {n // 2} accumulators in each thread, which make N = {n}",
            f"give it N / 2, where N is a multiple of {step} up to {_MOST_COLUMNS}",
        )


def wgmma(a: object, b: MatrixDescriptor, d: object) -> Any:
    """Start `a @ b + d` for A of 64 by K and B of K by N, where K is 32 bytes' worth of elements.

    `b` is a descriptor, and `a` is one too or else a fragment, as for `mma`. `d` has this thread's
    N / 2 accumulators. Until a wait covers it, the result may only be passed to another `wgmma`.

    With 8-bit floats, a real GPU keeps fewer bits of the sum than an f32 has, and the simulator
    keeps them all. For a long sum, start from zero every few steps and add the results in f32.
    """
    rules.use(_NAME, 90, only=True)
    a_role, b_role, d_role = (f"`{name}` of {_NAME}" for name in "abd")
    b = _require_descriptor(b, b_role)
    left = None if isinstance(a, tuple | list) else _require_descriptor(a, a_role)
    numbers = () if left else fragments.numbers_of(a, a_role)
    a_dtype = left.start.dtype if left else fragments.dtype_of(numbers, a_role)
    total = fragments.sum_dtype(a_dtype, b.start.dtype, _NAME)
    if total.is_integer and a_dtype is not b.start.dtype:
        raise CompileError(
            f"{_NAME} cannot multiply {a_dtype} by {b.start.dtype}", "give A and B the same dtype"
        )
    sums = fragments.converted(fragments.numbers_of(d, d_role), total, d_role)
    n, k = 2 * len(sums), _DEPTH_BYTES // a_dtype.itemsize
    _require_width(n, total.is_integer)
    rules.use(_NAME, 90, only=True, multiplies=a_dtype)
    if left:
        a_operands = [_encode(left, _ROWS)]
    elif len(numbers) == k // 2:
        a_operands = fragments.pack(fragments.converted(numbers, a_dtype, a_role))
    else:
        raise CompileError(
            f"{a_role} has {len(numbers)} numbers", f"with {a_dtype}, give each thread {k // 2}"
        )
    types = ["f32" if total.is_float else "s32"]
    types += [PTX_TYPES[each.short_name] for each in (a_dtype, b.start.dtype)]
    flags = [1, 1, 1] if total.is_float else [1]  # D is added to, and A and B are not negated.
    if a_dtype.itemsize == 2:
        flags += [int(each.trans) for each in (left, b) if each]
    form = f"m{_ROWS}n{n}k{k}.{'.'.join(types)}"
    after = _emit(form, [each.ir for each in sums], a_operands, _encode(b, n), flags)
    return fragments.sums_like(d, after, len(sums), total)


def _emit(
    form: str, sums: list[ir.Value], a: list[ir.Value], b: ir.Value, flags: list[int]
) -> ir.Value:
    """It is inline PTX, because MLIR 22 has no op for the form with A in registers."""

    def listed(first: int, count: int) -> str:
        return "{" + ", ".join(f"${k}" for k in range(first, first + count)) + "}"

    count, in_registers = len(sums), len(a) > 1
    first = 2 * count  # The outputs are numbered first, and then the inputs that are tied to them.
    operands = [listed(0, count), listed(first, len(a)) if in_registers else f"${first}"]
    operands += [f"${first + len(a)}", *map(str, flags)]
    output = "=f" if isinstance(sums[0].type, ir.FloatType) else "=r"
    constraints = [output] * count + list(map(str, range(count)))
    constraints += ["r" if in_registers else "l"] * len(a) + ["l", "~{memory}"]
    after = llvm.inline_asm(
        fragments.struct_of(count, sums[0].type),
        [*sums, *a, b],
        f"wgmma.mma_async.sync.aligned.{form} {', '.join(operands)};",
        ",".join(constraints),
        has_side_effects=True,
    )
    attributes.FENCED.set(edit.owner_op(after), count + len(a) if in_registers else count)
    return edit.as_value(after)


def wgmma_fence() -> None:
    """Let the `wgmma` that follow see what the warpgroup has written to their registers."""
    rules.use("nv.wgmma_fence", 90, only=True)
    nvvm.wgmma_fence_aligned()


def wgmma_commit_group() -> None:
    """Make one group of the warpgroup's `wgmma` since its last commit."""
    rules.use("nv.wgmma_commit_group", 90, only=True)
    nvvm.wgmma_commit_group_sync_aligned()


def wgmma_wait_group(n: int) -> None:
    """Wait until all but the warpgroup's latest `n` groups of `wgmma` have finished."""
    rules.use(name := "nv.wgmma_wait_group", 90, only=True)
    nvvm.wgmma_wait_group_sync_aligned(rules.groups_to_keep(n, name))
