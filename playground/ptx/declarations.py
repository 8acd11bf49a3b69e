"""Declarations of registers, variables and parameters, and the scopes that hold their names."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, field

from playground import limits
from playground.ptx import expressions, syntax
from playground.ptx.syntax import TYPE_BYTES, Function, Integer, Register, Symbol, Variable, Vector
from playground.ptx.tokens import Tokens, is_word

Named = Register | Vector | Variable | Function | syntax.Label
Initial = syntax.Float | Integer | Symbol | syntax.ByteOf

SPACES = ".reg", ".global", ".const", ".shared", ".local", ".param"
_NUMBERED = re.compile(r"(.*?)(0|[1-9]\d{0,9})")
_BYTE_MASKS = {0xFF << 8 * index: index for index in range(8)}


@dataclass
class Type:
    """All that comes before the names in a declaration."""

    space: str
    element: str = ""
    lanes: int = 0  # Of `.v2` or `.v4`.
    alignment: int = 0
    is_pointer: bool = False

    def register(self, name: str) -> Register | Vector:
        if self.element == "b128":
            return Vector((Register(name, "b64"), Register(name, "b64")))
        if self.lanes:
            return Vector(tuple(Register(name, self.element) for _ in range(self.lanes)))
        return Register(name, self.element)


@dataclass
class Scope:
    """`ranges` has each `%r<100>`. Its registers are made when they are first used."""

    outer: Scope | None = None
    names: dict[str, Named] = field(default_factory=dict)
    ranges: dict[str, tuple[int, Type]] = field(default_factory=dict)

    def declare(self, tokens: Tokens, name: str, named: Named) -> None:
        if name in self.names:
            raise tokens.error(f"`{name}` is declared twice", "give one of them another name")
        self.names[name] = named

    def find(self, name: str) -> Named | None:
        if name in self.names:
            return self.names[name]
        if self.ranges and len(name) < 256 and (match := _NUMBERED.fullmatch(name)):
            count, type_ = self.ranges.get(match[1], (0, None))
            if type_ and int(match[2]) < count:
                self.names[name] = type_.register(name)
                return self.names[name]
        return self.outer.find(name) if self.outer else None


def read_type(tokens: Tokens) -> Type:
    if tokens.current not in SPACES:
        raise tokens.unexpected("a state space, such as `.param`")
    type_ = Type(tokens.take()[1:])
    while tokens.current.startswith("."):
        word = tokens.take()[1:]
        if word == "align":
            alignment = expressions.count(tokens)
            if alignment.bit_count() != 1:
                raise tokens.error(f"an alignment must be a power of two, and this is {alignment}")
            if alignment > limits.PTX_VARIABLE_BYTES:
                raise tokens.error(f"an alignment can be at most {limits.PTX_VARIABLE_BYTES:,}")
            if not type_.is_pointer:  # After `.ptr` it is that of the data.
                type_.alignment = alignment
        elif word in ("v2", "v4"):
            type_.lanes = int(word[1])
        elif word == "ptr" and type_.space == "param":
            type_.is_pointer = True
        elif word == "attribute":
            for expected in ("(", ".managed", ")"):
                tokens.expect(expected)
        elif not type_.element and (word in TYPE_BYTES or (word, type_.space) == ("pred", "reg")):
            type_.element = word
        elif not (type_.is_pointer and f".{word}" in SPACES):
            raise tokens.error(f"`.{word}` is not a type or an attribute that can be read here")
    if not type_.element:
        raise tokens.unexpected("a type, such as `.b32`")
    return type_


def read_variable(tokens: Tokens, type_: Type, scope: Scope, is_extern: bool = False) -> Variable:
    """A name, with its dimensions and its initial values if it has them."""
    name, line = tokens.word("a name"), tokens.previous_line
    shape = []
    while tokens.accept("["):
        shape.append(0 if tokens.current == "]" else expressions.integer(tokens))
        tokens.expect("]")
    if len(shape) > limits.PTX_NESTING or min(shape, default=0) < 0:
        raise tokens.error(f"`{name}` cannot have these dimensions")
    itemsize = TYPE_BYTES[type_.element]
    alignment = type_.alignment or itemsize * (type_.lanes or 1)
    variable = Variable(name, type_.space, type_.element, 0, alignment, bool(shape), line)
    variable.is_extern, variable.is_pointer = is_extern, type_.is_pointer
    if name != "_":
        scope.declare(tokens, name, variable)
    if type_.lanes:
        shape.append(type_.lanes)
    nbytes = itemsize * math.prod(size or 1 for size in shape)
    if nbytes > limits.PTX_VARIABLE_BYTES:
        message = f"`{name}` has {nbytes:,} bytes, and the limit is {limits.PTX_VARIABLE_BYTES:,}"
        raise tokens.error(message, "pass it as an array instead")
    if tokens.accept("="):
        if type_.space not in ("global", "const"):
            raise tokens.error(f"a .{type_.space} variable cannot have an initial value")
        variable.initial = _initial(tokens, scope, shape)
        if shape and not shape[0] and (width := math.prod(shape[1:])):
            shape[0] = -(-len(variable.initial) // width)
    variable.size = itemsize * max(math.prod(shape), len(variable.initial))
    return variable


def read_registers(tokens: Tokens, type_: Type, scope: Scope) -> None:
    name = tokens.word("a register's name")
    if tokens.accept("<"):
        scope.ranges[name] = expressions.count(tokens), type_
        tokens.expect(">")
    else:
        scope.declare(tokens, name, type_.register(name))


def read_parameters(tokens: Tokens, scope: Scope) -> list[Variable | Register]:
    """A list in parentheses, if one is next."""

    def parameter() -> Variable | Register:
        type_ = read_type(tokens)
        if type_.space == "param":
            return read_variable(tokens, type_, scope)
        register = type_.register(name := tokens.word("a name"))
        if type_.space != "reg" or not isinstance(register, Register):
            raise tokens.error("a parameter must be a `.param`, or one plain register")
        if name != "_":
            scope.declare(tokens, name, register)
        return register

    return tokens.separated(parameter, ")") if tokens.accept("(") else []


def _initial(tokens: Tokens, scope: Scope, shape: list[int]) -> list[Initial]:
    """The elements in order. Those that are left out at the very end are zero."""
    if not shape:
        return [_element(tokens, scope)]
    tokens.expect("{")
    with tokens.nested():
        rows = tokens.separated(lambda: _initial(tokens, scope, shape[1:]), "}")
    if 0 < shape[0] < len(rows):
        raise tokens.error(f"this gives {len(rows)} initial values to {shape[0]} elements")
    width = math.prod(shape[1:])
    if any(len(row) != width for row in rows[:-1]):
        raise tokens.error("a row of these initial values is short", "write out its zeros")
    return [element for row in rows for element in row]


def _element(tokens: Tokens, scope: Scope) -> Initial:
    if is_word(tokens.current) and not expressions.starts_constant(tokens.current):
        return _symbol(tokens, scope)
    value = expressions.constant(tokens)
    if not (isinstance(value, Integer) and value.value in _BYTE_MASKS and tokens.accept("(")):
        return value
    index = _BYTE_MASKS[value.value]
    byte: Initial
    if is_word(tokens.current):
        byte = syntax.ByteOf(_symbol(tokens, scope), index)
    else:
        byte = Integer(expressions.integer(tokens) >> 8 * index & 0xFF)
    tokens.expect(")")
    return byte


def _symbol(tokens: Tokens, scope: Scope) -> Symbol:
    if generic := tokens.accept("generic"):
        tokens.expect("(")
    named = scope.find(name := tokens.word("a name"))
    if not isinstance(named, Function) and getattr(named, "space", "") not in ("global", "const"):
        raise tokens.error(f"`{name}` is not a function or a global or constant variable so far")
    assert isinstance(named, Variable | Function)
    if generic:
        tokens.expect(")")
    return Symbol(named, read_offset(tokens), generic)


def read_offset(tokens: Tokens) -> int:
    return expressions.integer(tokens) if tokens.current in ("+", "-") else 0
