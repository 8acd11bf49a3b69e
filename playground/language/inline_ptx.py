"""PTX instructions written out in a kernel, as with CUDA's `asm`."""

from __future__ import annotations

import re
import struct
from collections.abc import Sequence
from typing import Any

from playground import dtypes
from playground.dtypes import DType
from playground.errors import CompileError
from playground.ir import attributes, edit
from playground.language import allocation, scope, values
from playground.language.casts import bitcast, cast
from playground.language.dialects import llvm
from playground.language.global_tensor import GlobalAddress
from playground.language.tensors import Tensor
from playground.language.values import MemoryHandle, Scalar, Value, as_scalar, describe

# LLVM's letter for a register of each width.
_CONSTRAINTS = {1: "b", 16: "h", 32: "r", 64: "l"}
_PLACEHOLDER = re.compile(r"(?<![\w$%])[%$](\d{1,9})\b")
_COMMENT = re.compile(r"//.*|/\*[\s\S]*?\*/")
_COMPILERS_REGISTER = re.compile(r"%(?:p|r|rs|rd|rq|f|fd)(?:\d+\b|<)")


def inline_ptx(text: str, *inputs: object, result: object = ()) -> Any:
    """Run PTX instructions. In `text`, %0, %1 and so on stand for the results, then the inputs.

    `result` is the dtype of the one result, or a tuple of dtypes for a tuple of results. An input
    is a number, or a tensor or an address for a pointer. A Python number is written into the text.
    """
    from playground.sim.loader import inline  # The simulator is slow to import.

    scope.require_thread_kernel("pg.inline_ptx()")
    result_types = list(map(dtypes.require_dtype, values.as_tuple(result)))
    first = len(result_types)
    text = _checked_text(text, first, len(inputs))
    given = dict(enumerate(inputs, first))
    literals = {k: _literal(each) for k, each in given.items() if _is_literal(each)}
    operands = {k: _operand(each) for k, each in given.items() if k not in literals}
    text = _PLACEHOLDER.sub(lambda found: literals.get(int(found[1]), f"%{int(found[1])}"), text)
    snippet = inline.Snippet(
        text,
        [(f"%{k}", _register_type(dtype)) for k, dtype in enumerate(result_types)],
        [(f"%{k}", _register_type(each.dtype)) for k, each in operands.items()],
        inline.newest_chip(text),  # `check-inline-ptx` looks again, when the chip is known.
    )
    if snippet.writes_memory:
        for each in inputs:
            if isinstance(each, MemoryHandle):
                each.mark_written()
    # LLVM counts only the operands that are in registers, and gives `$` a meaning of its own.
    numbers = [*range(first), *operands]
    text = _PLACEHOLDER.sub(
        lambda found: f"${numbers.index(int(found[1]))}", text.replace("$", "$$")
    )
    results = _build(text, result_types, list(operands.values()), snippet.is_pure)
    if isinstance(result, tuple | list):
        return tuple(results) or None
    return results[0]


def _checked_text(text: object, results: int, inputs: int) -> str:
    if not (isinstance(text, str) and text.isascii()):
        raise CompileError(
            f"pg.inline_ptx needs ASCII text, known at compile time, but got {describe(text)}",
            "pass a string first, and put %1 and the like where a run-time number goes",
        )
    text = text.replace("%%", "%").strip()  # CUDA C++ has to double the % of `%laneid`.
    if (code := _COMMENT.sub("", text).rstrip()) and not code.endswith((";", "}")):
        raise CompileError("this PTX does not end with `;`", "put one after each instruction")
    for found in _PLACEHOLDER.finditer(text):
        if int(found[1]) >= results + inputs:
            raise CompileError(
                f"this PTX uses {found[0]}, but has {results} results and {inputs} inputs",
                "count from %0, first the dtypes in `result=` and then the inputs",
            )
    if clash := _COMPILERS_REGISTER.search(text):
        raise CompileError(
            f"this PTX names `{clash[0].rstrip('<')}`, as the compiler's registers are named",
            "declare registers of your own without the %, as in `.reg .b32 t;`",
        )
    return text


def _is_literal(value: object) -> bool:
    return (
        isinstance(value, int | float)
        and values.source_of(value) == "python"
        and type(value) is not bool
    )


def _literal(number: Any) -> str:
    if isinstance(number, float):
        return f"0d{struct.pack('>d', number).hex().upper()}"
    if not -(2**63) <= number < 2**64:
        raise CompileError(f"{describe(number)} does not fit in 64 bits", "pass a smaller number")
    return str(int(number))


def _operand(value: object) -> Scalar:
    """A number, or an address: a u64 in global memory, and a u32 in shared memory."""
    if isinstance(value, Tensor | GlobalAddress):
        if isinstance(value, Tensor):
            pointer = allocation.pointer_to(value.view.buffer)
        else:
            pointer = value.pointer
        space = edit.address_space(pointer.ir)
        if space == allocation.REGISTERS:
            raise CompileError(
                "pg.registers cannot be passed to inline PTX: registers have no addresses",
                "pass each element, as in r[0], r[1]",
            )
        address = as_scalar(llvm.ptrtoint(dtypes.u64, pointer))
        return cast(address, dtypes.u32) if space == allocation.SHARED else address
    return cast(value, values.number_type(value, "an input of pg.inline_ptx").settled)


def _register_type(dtype: DType) -> str:
    if dtype is dtypes.bool_:
        return "pred"
    if dtype.bits == 8:
        raise CompileError(
            f"inline PTX has no registers of 8 bits, so it cannot take or give {dtype}",
            "use a 16-bit or a 32-bit integer, and convert it outside the PTX",
        )
    if dtype.is_float:
        return "b16" if dtype.bits == 16 else f"f{dtype.bits}"
    return f"{'s' if dtype.is_signed else 'u'}{dtype.bits}"


def _as_bits(dtype: DType) -> DType:
    """PTX's registers hold only bits, so floats go in and come out as integers."""
    return dtypes.UNSIGNED[dtype.bits] if dtype.is_float else dtype


def _build(
    text: str, result_types: Sequence[DType], operands: Sequence[Scalar], is_pure: bool
) -> list[Scalar]:
    types = [_as_bits(dtype).ir_type() for dtype in result_types]
    words = [bitcast(each, _as_bits(each.dtype)).ir for each in operands]
    constraints = [f"={_CONSTRAINTS[edit.width(type_)]}" for type_ in types]
    constraints += [_CONSTRAINTS[edit.width(word)] for word in words]
    if not is_pure:
        constraints.append("~{memory}")
    packed = edit.struct_type(types) if len(types) > 1 else next(iter(types), None)
    # The braces make the registers that the text declares its own.
    op = llvm.InlineAsmOp(
        packed, words, f"{{\n{text}\n}}", ",".join(constraints), has_side_effects=not is_pure
    )
    attributes.CHECKED_PTX.set(op)
    found = list(op.results)
    if len(types) > 1:
        found = [
            llvm.extractvalue(type_, Value(op.result), [k]).ir for k, type_ in enumerate(types)
        ]
    pairs = zip(found, result_types, strict=True)
    return [bitcast(Scalar(value, _as_bits(dtype)), dtype) for value, dtype in pairs]
