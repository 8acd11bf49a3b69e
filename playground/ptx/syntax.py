"""A PTX module as data. Every name has been looked up, so operands hold what they refer to."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from playground.errors import CompileError, LaunchError, Quote

# The types that a register or a variable can be declared with.
TYPE_BYTES = {
    **{f"{kind}{bits}": bits // 8 for kind in "bsu" for bits in (8, 16, 32, 64)},
    **{"f16": 2, "bf16": 2, "f16x2": 4, "bf16x2": 4, "f32": 4, "f64": 8, "b128": 16},
}
LISTING_NAME = "the PTX"
_MOST_QUOTED = 160


@dataclass(eq=False)
class Register:
    name: str
    type: str


@dataclass(eq=False)
class Variable:
    """A name for some memory. `size` is 0 for an array whose length is left open."""

    name: str
    space: str
    type: str
    size: int
    alignment: int
    is_array: bool
    line: int
    is_extern: bool = False
    is_pointer: bool = False  # A kernel's parameter that is marked `.ptr`.
    initial: list[Float | Integer | Symbol | ByteOf] = field(default_factory=list)
    # For a variable in a function: how far into the function's stack frame it is, if it is local.
    frame_offset: int = 0


@dataclass(eq=False)
class Label:
    """`targets` is set if it names a list for `brx.idx` or `call`, and not a place."""

    name: str
    targets: list[Operand] | None = None
    is_prototype: bool = False


class Integer(NamedTuple):
    value: int


class Float(NamedTuple):
    """`bits` has the exact pattern of a literal such as 0f3F800000, and `size` its bytes."""

    bits: int
    size: int


class Symbol(NamedTuple):
    """The address of a variable or a function. It is `generic` only where an initialiser asks."""

    of: Variable | Function
    offset: int = 0
    generic: bool = False


class ByteOf(NamedTuple):
    """One byte of an address, in the initialiser of a packed struct."""

    symbol: Symbol
    byte: int


class Special(NamedTuple):
    """A special register, such as "tid.x"."""

    name: str


class Not(NamedTuple):
    predicate: Register


class Sink(NamedTuple):
    """`_`, a result that is not wanted."""


class Vector(NamedTuple):
    """`{a, b}`, a vector register, or the halves of a 128-bit one."""

    items: tuple[Operand, ...]


class Pair(NamedTuple):
    """`a|b`, two results."""

    first: Operand
    second: Operand


class Arguments(NamedTuple):
    """`(a, b)`, in a call."""

    items: tuple[Operand, ...]


class Address(NamedTuple):
    """`[base + offset]`, or `[map, {x, y}]` with `coordinates`."""

    base: Register | Symbol | Integer
    offset: int = 0
    coordinates: tuple[Operand, ...] | None = None


Operand = (
    Register | Integer | Float | Symbol | Special | Not | Sink | Vector | Pair | Arguments | Address
) | Label


class Place(NamedTuple):
    """What a `.loc` says. Lines and columns count from 1, and 0 means unknown."""

    file: int
    line: int
    column: int


@dataclass(eq=False)
class Statement:
    """`@guard opcode.modifiers operands;`. `places` has its source line, then each inlined call."""

    opcode: str
    modifiers: tuple[str, ...]
    operands: list[Operand]
    guard: Register | Not | None
    line: int
    places: tuple[Place, ...]

    @property
    def name(self) -> str:
        return ".".join((self.opcode, *self.modifiers))


@dataclass(eq=False)
class Function:
    """`body` is None if it is only declared. `directives` are those such as `.maxntid`."""

    name: str
    is_entry: bool
    line: int
    parameters: list[Variable | Register] = field(default_factory=list)
    results: list[Variable | Register] = field(default_factory=list)
    directives: dict[str, list[int]] = field(default_factory=dict)
    body: list[Statement | Label] | None = None
    frame_bytes: int = 0

    def require_block(self, block: tuple[int, int, int]) -> None:
        """The driver refuses a block that breaks a promise which the assembler was given."""
        exact, most = self.directives.get("reqntid"), self.directives.get("maxntid")
        if exact and block != (*exact, 1, 1)[:3]:
            rule = f"exactly {tuple(exact) if len(exact) > 1 else exact[0]}"
        elif most and math.prod(block) > math.prod(most):
            rule = f"at most {math.prod(most)}"
        else:
            return
        raise LaunchError(
            f"{self.name} was compiled for blocks of {rule} threads, and this one is {block}",
            f"launch it with blocks of {rule} threads",
        )


@dataclass
class Module:
    """`variables` has all but parameters and local memory, wherever they were declared."""

    lines: list[str]
    target: str = ""
    capability: int = 0
    files: dict[int, str] = field(default_factory=dict)
    variables: list[Variable] = field(default_factory=list)
    functions: dict[str, Function] = field(default_factory=dict)

    def quote(self, line: int) -> Quote:
        text = self.lines[line - 1].expandtabs(1).rstrip()
        text = text if len(text) <= _MOST_QUOTED else text[:_MOST_QUOTED] + " ..."
        return Quote(LISTING_NAME, "", line, text, len(text) - len(text.lstrip()), len(text))

    def error(self, line: int, message: str, fix: str) -> CompileError:
        return CompileError(message, fix, [self.quote(line)])

    def entry(self, name: str | None) -> Function:
        """The kernel of that name, or the only one."""
        defined = (each for each in self.functions.values() if each.body is not None)
        entries = {each.name: each for each in defined if each.is_entry}
        if not entries:
            fix = "give the whole text of a module, with a `.entry` in it"
            raise self.error(len(self.lines), "the PTX ends without defining a kernel", fix)
        if name is None and len(entries) == 1:
            return next(iter(entries.values()))
        if name not in entries:
            problem = f"{len(entries)} kernels" if name is None else f"no kernel called {name!r}"
            fix = f"give entry= as one of {', '.join(map(repr, entries))}"
            raise CompileError(f"the PTX has {problem}", fix)
        return entries[name]
