"""`print` in a kernel. Threads log raw bits; the text around them stays on the host."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from mlir import ir

from playground import dtypes
from playground.dtypes import DType
from playground.errors import CompileError
from playground.language import hooks, scope
from playground.language.casts import bitcast, cast, literal
from playground.language.dialects import scf
from playground.language.values import Scalar, Value, describe, is_tile

Kind = Literal["print", "assert", "elements", "snapshot", "view"]


@dataclass(frozen=True)
class Field:
    """The place of one run-time number in a message."""

    dtype: DType
    spec: str = ""

    def render(self, bits: int) -> str:
        value = np.array(bits, np.uint64).astype(f"u{self.dtype.itemsize}").view(self.dtype.numpy)
        return format(value.item(), self.spec) if self.spec else str(value[()])


@dataclass(frozen=True)
class Message:
    """What the host needs to turn one logged call into text or a file.

    For "print" and "assert" the parts are the text. Otherwise they are a name and one field.
    """

    kind: Kind
    parts: tuple[str | Field, ...]


@dataclass(frozen=True, eq=False)
class Text:
    """A string with run-time numbers in it, such as an f-string. It can only be printed."""

    parts: tuple[str | tuple[Scalar, str], ...]

    description = "a string with run-time values in it"

    def __add__(self, other: Any) -> Any:
        return concatenate([self, other]) if isinstance(other, str | Text) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        return concatenate([other, self]) if isinstance(other, str) else NotImplemented


def concatenate(pieces: Sequence[str | Text]) -> str | Text:
    parts = [p for each in pieces for p in (each.parts if isinstance(each, Text) else [each])]
    if all(isinstance(part, str) for part in parts):
        return "".join(map(str, parts))
    return Text(tuple(parts))


def to_text(value: Any, spec: str = "", convert: Callable[[Any], str] | None = None) -> str | Text:
    """`format(value, spec)`, for a value that may have run-time numbers in it."""
    if isinstance(value, Scalar):
        Field(value.type.dtype, spec).render(0)  # A bad spec is refused now, not after the launch.
        return Text(((value, spec),))
    if isinstance(value, Text):
        return value
    if is_tile(value):
        value = value.tolist()
    if isinstance(value, tuple | list):
        brackets = "[]" if isinstance(value, list) else "(,)" if len(value) == 1 else "()"
        names = [f"{name}=" for name in getattr(value, "_fields", ())]
        pieces: list[str | Text] = [type(value).__name__ if names else "", brackets[0]]
        for k, item in enumerate(value):
            pieces += [", " * bool(k), names[k] if names else "", to_text(item, convert=repr)]
        return concatenate([*pieces, ")" if names else brackets[1:]])
    if isinstance(value, Value) or hasattr(value, "mark_written"):
        raise CompileError(
            f"{describe(value)} cannot be printed whole",
            "print one element, as in print(x[i]), or the first n with x.print(n)",
        )
    return format(convert(value) if convert else value, spec)


def _begin(message: Message, count: Any) -> None:
    messages = scope.require_kernel("print").messages
    if message not in messages:
        messages.append(message)
    tag = literal(messages.index(message) + 1, dtypes.i32)
    hooks.call(hooks.EMIT, [tag.ir, cast(count, dtypes.i64).ir])


def _add(value: Scalar) -> None:
    dtype = value.type.dtype.stored
    bits = cast(bitcast(cast(value, dtype), dtypes.UNSIGNED[dtype.bits]), dtypes.u64)
    hooks.call(hooks.EMIT, [literal(0, dtypes.i32).ir, bits.ir])


def emit_text(kind: Kind, text: str | Text) -> None:
    parts = text.parts if isinstance(text, Text) else (text,)
    values = [part[0] for part in parts if isinstance(part, tuple)]
    fields = (p if isinstance(p, str) else Field(p[0].type.dtype, p[1]) for p in parts)
    _begin(Message(kind, tuple(fields)), len(values))
    for value in values:
        _add(value)


def kernel_print(*values: Any, sep: Any = " ", end: Any = "\n", flush: bool = False) -> None:
    pieces = [piece for value in values for piece in (" " if sep is None else sep, to_text(value))]
    emit_text("print", concatenate([*pieces[1:], "\n" if end is None else end]))


def emit_elements(
    kind: Kind, name: str, dtype: DType, count: Any, element: Callable[[Scalar], Scalar]
) -> None:
    _begin(Message(kind, (name, Field(dtype))), count)
    loop = scf.ForOp(*(cast(bound, dtypes.i64) for bound in (0, count, 1)))
    with ir.InsertionPoint(loop.body):
        _add(element(Scalar(loop.induction_variable, dtypes.i64)))
        scf.yield_([])


def emit_view(name: str, dtype: DType, numbers: Sequence[Any]) -> None:
    """Log where a view lies: its allocation's number, then any byte offset, sizes and strides."""
    _begin(Message("view", (name, Field(dtype))), len(numbers))
    for number in numbers:
        _add(cast(number, dtypes.i64))


def path(name: Any) -> str:
    if not isinstance(name, str | os.PathLike):
        raise CompileError(
            f"to_file needs a file name known at compile time, but got {describe(name)}",
            "pass a string, or an argument annotated pg.Const[str]",
        )
    return str(os.fspath(name))


@contextmanager
def claimed() -> Iterator[None]:
    """Ops built inside are skipped once a thread with a lower number has run them.

    That keeps a million threads from each logging the same file.
    """
    kernel = scope.require_kernel("to_file")
    slot = kernel.claims.setdefault(kernel.site(), len(kernel.claims))
    if slot >= hooks.CLAIM_SLOTS:
        raise CompileError(
            f"a kernel can call to_file in at most {hooks.CLAIM_SLOTS} places",
            "copy the data into an output array instead",
        )
    call = hooks.call(hooks.CLAIM, [literal(slot, dtypes.i32).ir], [dtypes.bool_.ir_type()])
    with ir.InsertionPoint(scf.IfOp(call.result).then_block):
        yield
        scf.yield_([])
