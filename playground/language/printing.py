"""`print` in a kernel. Threads log raw bits; the text around them stays on the host."""

from __future__ import annotations

import dataclasses
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NoReturn

from mlir import ir

from playground import dtypes, limits
from playground.dtypes import DType
from playground.errors import CompileError
from playground.language import exact_ints, hooks, scope
from playground.language.casts import bitcast, cast, literal
from playground.language.dialects import scf
from playground.language.messages import Field, Kind, Message
from playground.language.tiles import Shape, Tile
from playground.language.values import Integer, MemoryHandle, Scalar, Value, describe


@dataclass(frozen=True, eq=False)
class Text:
    """A string with run-time numbers in it, such as an f-string. It can only be printed."""

    parts: tuple[str | tuple[Scalar, str], ...]

    description = "a string with run-time values in it"

    def __pg_examples__(self) -> list[object]:
        return [""]

    def _refuse(self, *_: object) -> NoReturn:
        raise CompileError(
            f"{self.description} can only be joined to others and printed",
            "compare the numbers themselves, and put each format spec right after its number",
        )

    __eq__ = __hash__ = _refuse

    def __add__(self, other: object) -> str | Text:
        return concatenate([self, other]) if isinstance(other, str | Text) else NotImplemented

    def __radd__(self, other: object) -> str | Text:
        return concatenate([other, self]) if isinstance(other, str) else NotImplemented


def concatenate(pieces: Sequence[str | Text]) -> str | Text:
    parts = [p for each in pieces for p in (each.parts if isinstance(each, Text) else [each])]
    if len(parts) == 1 and isinstance(parts[0], str):
        return parts[0]  # A dtype's name keeps its second spelling.
    if all(isinstance(part, str) for part in parts):
        return "".join(map(str, parts))
    return Text(tuple(parts))


def to_text(
    value: object, spec: str = "", convert: Callable[[object], str] | None = None
) -> str | Text:
    """`format(value, spec)`, for a value that may have run-time numbers in it."""
    if isinstance(value, exact_ints.ExactInt):
        value = cast(value, exact_ints.holder(value))
    if isinstance(value, Scalar):
        Field(value.type.dtype, spec).render(0)  # A bad spec is refused now, not after the launch.
        return Text(((value, spec),))
    if isinstance(value, Text):
        if spec:
            value._refuse()
        return concatenate(["'", value, "'"]) if convert in (repr, ascii) else value
    if isinstance(value, Tile):
        value = _shown_elements(value, _edge_items(value.shape))
    if isinstance(text := _members_text(value), Text):
        if spec:
            raise CompileError(
                f"the format spec {spec!r} cannot apply to {describe(value)}",
                "format each number apart",
            )
        return text
    if isinstance(value, Value | MemoryHandle):
        raise CompileError(
            f"{describe(value)} cannot be printed whole",
            "print one element, as in print(x[i]), or the first n with x.print(n)",
        )
    return format(convert(value) if convert else value, spec)


class _Gap:
    """Stands for the elements that a printed tile leaves out."""

    def __repr__(self) -> str:
        return "..."


def _edge_items(shape: Shape) -> int:
    """How many items to show at each end of an axis: all of a small tile, or three as in NumPy."""
    choices = (max(shape), 3, 2)
    fit = (n for n in choices if math.prod(min(k, 2 * n) for k in shape) <= limits.PRINTED_TILE)
    return next(fit, 1)


def _shown_elements(tile: Tile, edge: int, outer: tuple[int, ...] = ()) -> object:
    """Nested lists of a tile's elements, with a gap in the middle of each long axis."""
    if len(outer) == tile.ndim:
        return tile[outer]
    size = tile.shape[len(outer)]
    places = range(size) if size <= 2 * edge else [*range(edge), None, *range(size - edge, size)]
    return [_Gap() if k is None else _shown_elements(tile, edge, (*outer, k)) for k in places]


def _members_text(value: object) -> str | Text | None:
    """A sequence, a dict or a dataclass as its `repr` would show it. For other values, None."""
    name, closing = type(value).__name__, ")"
    pairs: list[tuple[str, object]]
    if isinstance(value, list):
        opening, closing, pairs = "[", "]", [("", item) for item in value]
    elif isinstance(value, dict):
        opening, closing, pairs = "{", "}", [(f"{key!r}: ", item) for key, item in value.items()]
    elif isinstance(value, slice):
        opening, pairs = "slice(", [("", item) for item in (value.start, value.stop, value.step)]
    elif isinstance(value, tuple) and hasattr(value, "_fields"):
        labels = (f"{field}=" for field in value._fields)
        opening, pairs = f"{name}(", list(zip(labels, value, strict=True))
    elif isinstance(value, tuple):
        opening, pairs = "(", [("", item) for item in value]
        closing = ",)" if len(value) == 1 else ")"
    elif dataclasses.is_dataclass(value) and not isinstance(value, type | DType | MemoryHandle):
        shown = [field.name for field in dataclasses.fields(value) if field.repr]
        opening, pairs = f"{name}(", [(f"{field}=", getattr(value, field)) for field in shown]
    else:
        return None
    pieces: list[str | Text] = [opening]
    for k, (label, item) in enumerate(pairs):
        pieces += [", " if k else "", label, to_text(item, convert=repr)]
    return concatenate([*pieces, closing])


def _begin(message: Message, count: object) -> None:
    """Log the start of a message, which `count` values will follow."""
    messages = scope.require_kernel("print").messages
    if message not in messages:
        messages.append(message)
    tag = literal(messages.index(message) + 1, dtypes.i32)
    hooks.call(hooks.EMIT, [tag.ir, cast(count, dtypes.i64).ir])


def _log_value(value: Scalar) -> None:
    dtype = value.type.dtype.stored
    bits = cast(bitcast(cast(value, dtype), dtypes.UNSIGNED[dtype.bits]), dtypes.u64)
    hooks.call(hooks.EMIT, [literal(0, dtypes.i32).ir, bits.ir])


def emit_text(kind: Kind, text: str | Text) -> None:
    parts = text.parts if isinstance(text, Text) else (text,)
    values = [part[0] for part in parts if isinstance(part, tuple)]
    fields = (p if isinstance(p, str) else Field(p[0].type.dtype, p[1]) for p in parts)
    _begin(Message(kind, tuple(fields)), len(values))
    for value in values:
        _log_value(value)


def kernel_print(
    *values: object,
    sep: str | Text | None = " ",
    end: str | Text | None = "\n",
    flush: bool = False,
) -> None:
    pieces = [piece for value in values for piece in (" " if sep is None else sep, to_text(value))]
    emit_text("print", concatenate([*pieces[1:], "\n" if end is None else end]))


def emit_elements(
    kind: Kind, name: str, dtype: DType, count: object, element: Callable[[Scalar], Scalar]
) -> None:
    """Log `element(k)` for each k below `count`."""
    _begin(Message(kind, (name, Field(dtype))), count)
    loop = scf.ForOp(*(cast(bound, dtypes.i64) for bound in (0, count, 1)))
    with ir.InsertionPoint(loop.body):
        _log_value(element(Scalar(loop.induction_variable, dtypes.i64)))
        scf.yield_([])


def emit_view(name: str, dtype: DType, numbers: Sequence[Integer]) -> None:
    """Log where a view lies: its allocation's number, then any byte offset, sizes and strides."""
    _begin(Message("view", (name, Field(dtype))), len(numbers))
    for number in numbers:
        _log_value(cast(number, dtypes.i64))


def path(name: object) -> str:
    if not isinstance(name, str | os.PathLike):
        raise CompileError(
            f"to_file needs a file name known at compile time, but got {describe(name)}",
            "pass a string, or an argument annotated pg.Const[str]",
        )
    text = os.fsdecode(name)
    if "\0" in text:
        raise CompileError(f"the file name {text!r} has a NUL character in it", "remove the NUL")
    return text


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
