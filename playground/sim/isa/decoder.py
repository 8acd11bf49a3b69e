"""Turns one PTX statement into the engine's instructions. This would be all of `neg`:

@decodes("neg")
def _negate(decoder: Decoder) -> None:
    type_ = decoder.require("s16", "s32", "s64")
    d, a = decoder.operands(2)
    decoder.compute(np.negative, [decoder.target(d, type_)], [decoder.source(a, type_)])
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from playground.errors import CompileError
from playground.ptx import syntax
from playground.ptx.syntax import Operand, Register, Statement, Symbol, Vector
from playground.sim import memory
from playground.sim.isa import operands, special_registers
from playground.sim.isa.operands import TYPES, Convert, Source, Target
from playground.sim.program import Instruction
from playground.sim.values import DTYPES, DType, Function, Value, reinterpret

if TYPE_CHECKING:
    from playground.sim.loader.context import Context

Decode = Callable[["Decoder"], None]
Input = Source | int  # An operand, or the number of a value from `hold` or `produce`.
_DECODERS: dict[tuple[str, bool], tuple[Decode, int]] = {}
WINDOWS = {
    "shared": memory.POOL_WINDOW,
    "local": memory.STACK_WINDOW,
    "param": memory.PARAMETER_WINDOW,
    "const": memory.CONSTANT_WINDOW,
}
_OR_A_GPU = 'check it against the PTX ISA; if it is right, only the "cuda" target can run it'


def decodes(*names: str, since: int = 0, floats: bool = False) -> Callable[[Decode], Decode]:
    """A name is an opcode, perhaps with its first modifiers: "cp.async". The longest one wins.

    `since` is the first compute capability to have any form of it. A name such as "add" may have a
    second function for `floats`, which is chosen if the statement has a float type.
    """

    def register(function: Decode) -> Decode:
        _DECODERS.update({(name, floats): (function, since) for name in names})
        return function

    return register


class Decoder:
    """`name` is what the statement was found under, and `modifiers` are those not yet taken.

    `repeats_until_true` says that the statement is alone in a loop that ends when its result holds.
    """

    def __init__(self, context: Context, statement: Statement) -> None:
        self.context, self.statement = context, statement
        self.capability = context.module.capability
        self.name, self.modifiers = statement.opcode, list(statement.modifiers)
        self.repeats_until_true = False
        self.made: list[Instruction] = []

    def decode(self) -> list[Instruction]:
        parts = [self.statement.opcode, *self.modifiers]
        has_floats = any(each in operands.FLOAT_ARITHMETIC for each in self.modifiers)
        for count in reversed(range(1, min(len(parts), 6) + 1)):
            name = ".".join(parts[:count])
            if found := _DECODERS.get((name, has_floats)) or _DECODERS.get((name, not has_floats)):
                self.name, self.modifiers = name, parts[count:]
                function, capability = found
                self.since(capability)
                function(self)
                self.finish()
                return self.made
        raise self.refuse(f"it has no instruction `{self.statement.opcode[:40]}`")

    def finish(self) -> None:
        if self.modifiers:
            raise self.refuse(f"it has no form with `.{self.modifiers[0][:40]}` here")

    def refuse(self, why: str, fix: str = _OR_A_GPU) -> CompileError:
        message = f"the simulator cannot run `{self.statement.name[:120]}`: {why}"
        return self.context.module.error(self.statement.line, message, fix)

    # Modifiers

    def choice(self, *names: str) -> str | None:
        """Take the first modifier that is one of these, if any is."""
        found = next((each for each in self.modifiers if each in names), None)
        if found is not None:
            self.modifiers.remove(found)
        return found

    def flag(self, name: str) -> bool:
        return self.choice(name) is not None

    def require(self, *names: str) -> str:
        found = self.choice(*names)
        if found is None:
            wanted = f"one of .{', .'.join(names)}" if len(names) > 1 else f".{names[0]}"
            raise self.refuse(f"it needs {wanted}")
        return found

    def require_all(self, *names: str) -> None:
        for name in names:
            self.require(name)

    def matching(self, pattern: str) -> re.Match[str] | None:
        """Take the first modifier that matches a regular expression, such as a shape."""
        match = next(filter(None, (re.fullmatch(pattern, each) for each in self.modifiers)), None)
        if match:
            self.modifiers.remove(match[0])
        return match

    def since(self, capability: int) -> None:
        if self.capability < capability:
            why = f"it came with sm_{capability}, and this is for {self.context.module.target}"
            raise self.refuse(why, f"compile for sm_{capability} or later")

    # Operands

    def operands(self, *counts: int) -> list[Operand]:
        given = self.statement.operands
        if len(given) not in counts:
            wanted = " or ".join(map(str, counts))
            raise self.refuse(f"it takes {wanted} operands, and has {len(given)}")
        return list(given)

    def vector(self, operand: Operand, count: int) -> list[Operand]:
        """The items of `{a, b}`. A lone item needs no braces."""
        items = operand.items if isinstance(operand, Vector) else (operand,)
        if len(items) != count:
            raise self.refuse(f"it needs a vector of {count} here, and has one of {len(items)}")
        return list(items)

    def immediate(self, operand: Operand) -> int:
        if not isinstance(operand, syntax.Integer):
            raise self.refuse("it needs a constant integer here")
        return operand.value

    def temporary(self, type_: str) -> Register:
        """A new register, for a value on its way from one op to the next."""
        return Register("", "pred" if type_ == "pred" else f"b{8 * TYPES[type_].itemsize}")

    def target(self, operand: Operand, type_: str, wider: bool = False) -> Target:
        """`wider` allows a register with more bits than the type, as `ld` and `cvt` do."""
        if isinstance(operand, syntax.Sink):
            operand = self.temporary(type_)
        register = self._register(operand, type_, wider)
        return Target(TYPES[type_], self.context.number(register), operands.held_as(register.type))

    def source(self, operand: Operand, type_: str, wider: bool = False) -> Source:
        dtype = TYPES[type_]
        if isinstance(operand, Vector) and len(operand.items) == 1:
            operand = operand.items[0]
        if isinstance(operand, syntax.Integer | syntax.Float):
            if (constant := operands.literal(operand, type_)) is None:
                raise self.refuse(f"one of its constants is not of the type .{type_}")
            return Source(dtype, constant=constant)
        if isinstance(operand, syntax.Not) and type_ == "pred":
            return Source(dtype, self.context.number(operand.predicate), np.logical_not)
        if isinstance(operand, Symbol) and dtype.kind in "iu" and dtype.itemsize >= 4:
            return self.converted(self._symbol(operand), lambda x: x.astype(dtype), dtype)
        if isinstance(operand, syntax.Special):
            operand, wider = self._special(operand.name), True
        register = self._register(operand, type_, wider)
        held = operands.held_as(register.type)
        convert, number = operands.reader(held, dtype), self.context.number(register)
        return Source(dtype, number, convert, is_plain=held.itemsize == dtype.itemsize)

    def _special(self, name: str) -> Register:
        """A temporary register that has the value of a special one."""
        self.since(special_registers.since(name))
        layout = self.context.layout
        found = special_registers.find(name, layout.set_by_driver, layout.static_shared_bytes)
        if found is None:
            raise self.refuse(f"`%{name[:40]}` is not declared, and is no special register it has")
        register = self.temporary(found.type)
        targets = [self.target(register, found.type)]
        if found.op:
            self.run(found.op, targets, [], **found.attributes)
        else:
            self.compute(lambda: np.int64(found.constant), targets, [])
        return register

    def _register(self, operand: Operand, type_: str, wider: bool) -> Register:
        if isinstance(operand, Vector) and len(operand.items) == 1:
            operand = operand.items[0]
        if isinstance(operand, syntax.Special):
            raise self.refuse(f"`%{operand.name}` is not a register that has been declared")
        if not isinstance(operand, Register):
            raise self.refuse(f"it needs a .{type_} register where it has something else")
        if not operands.fits(operand.type, type_, wider):
            raise self.refuse(f"`{operand.name}` is .{operand.type}, where it needs .{type_}")
        return operand

    def _symbol(self, symbol: Symbol) -> Source:
        """Its address in its own state space, as an i64."""
        number, offset = self.context.place_of(symbol.of)
        offset = _wrapped(offset + symbol.offset)
        if number is None:
            return Source(DTYPES["i64"], constant=offset)
        return Source(DTYPES["i64"], number, lambda base: base + offset)

    def address(self, operand: Operand, space: str | None) -> Source:
        """The generic address that `[...]` stands for in a state space. None is the generic one."""
        if not isinstance(operand, syntax.Address):
            raise self.refuse("it needs an address in square brackets here")
        base, offset = operand.base, _wrapped(operand.offset)
        if isinstance(base, Symbol):
            if not isinstance(base.of, syntax.Variable) or space not in (None, base.of.space):
                raise self.refuse(f"`{base.of.name}` is not in the state space that it names")
            source, space = self._symbol(base), self.context.space_of(base.of)
        else:
            is_short = space in WINDOWS and isinstance(base, Register) and base.type[1:] == "32"
            source = self.source(base, "s32" if is_short else "s64")
        if space in WINDOWS:
            window = WINDOWS[space]
            return self.converted(source, lambda x: memory.generic_address(window, x + offset))
        return self.converted(source, lambda x: x + offset) if offset else source

    def converted(self, source: Source, function: Convert, dtype: DType = DTYPES["i64"]) -> Source:
        """A source whose value is `function` of this one's."""
        if source.number is None:
            with np.errstate(all="ignore"):
                return Source(dtype, constant=function(source.constant))
        if first := source.convert:
            return Source(dtype, source.number, lambda x: function(first(x)))
        return Source(dtype, source.number, function)

    # Instructions

    def compute(
        self,
        function: Function,
        targets: Sequence[Target],
        sources: Sequence[Source],
        **attributes: object,
    ) -> None:
        """`function` takes NumPy values, and gives one or a sequence. It must accept any bits.

        It runs for idle lanes too. `flops=2` says what it adds to a profile, and `moves=True` that
        it only moves bits, which a wgmma's results may do before their wait.
        """
        numbers = [each.number for each in sources if each.number is not None]
        slots = [(k, each.convert) for k, each in enumerate(sources) if each.number is not None]
        constants, stores = [each.constant for each in sources], [each.store for each in targets]

        def bound(*values: Value) -> Value:
            arguments = constants.copy()
            for (slot, convert), value in zip(slots, values, strict=True):
                arguments[slot] = convert(value) if convert else value
            result = function(*arguments)
            if len(stores) == 1:
                return stores[0](result)
            return [store(each) for store, each in zip(stores, result, strict=True)]

        made = self.instruction(self.statement.name, numbers, **attributes)
        made.results, made.function = [each.number for each in targets], bound
        self.made.append(made)

    def run(
        self, op: str, targets: Sequence[Target], sources: Sequence[Input], **attributes: object
    ) -> None:
        """One of the engine's ops. It gets and gives floats as floats, and integers as signed."""
        numbers = self.produce(op, len(targets), sources, **attributes)
        main = self.made[-1]
        for k, target in enumerate(targets):
            if target.dtype.kind in "iub" and target.dtype.itemsize == target.held.itemsize:
                main.results[k] = target.number
            else:
                self.compute(lambda x: x, [target], [Source(target.dtype, numbers[k])])

    def produce(
        self, op: str, count: int, sources: Sequence[Input], /, **attributes: object
    ) -> list[int]:
        """As `run`, but its results stay as it gives them, which may be as vectors or tuples."""
        given = [each if isinstance(each, int) else self._value(each) for each in sources]
        made = self.instruction(op, given, **attributes)
        made.results = [self.context.number(object()) for _ in range(count)]
        self.made.append(made)
        return list(made.results)

    def hold(self, function: Function, sources: Sequence[Source], **attributes: object) -> int:
        """As `compute`, for one result that is no register. Returns the number of that value."""
        number = self.context.number(object())
        target = _Unconverted(DTYPES["i64"], number, DTYPES["i64"])
        self.compute(function, [target], sources, **attributes)
        return number

    def _value(self, source: Source) -> int:
        if source.dtype.kind not in "iub":
            return self.hold(lambda x: x, [source])
        if source.number is not None and (source.is_plain or not source.convert):
            return source.number
        signed = DTYPES["i1" if source.dtype.kind == "b" else f"i{8 * source.dtype.itemsize}"]
        return self.hold(lambda x: reinterpret(x, signed), [source])

    def instruction(self, op: str, numbers: list[int], /, **attributes: object) -> Instruction:
        """An instruction on this statement's line, whose operands are the values of `numbers`."""
        attributes["ptx_line"] = self.statement.line
        spans = self.context.lines.spans(self.statement)
        return Instruction(op, operands=numbers, attributes=attributes, spans=spans)


class _Unconverted(Target):
    def store(self, value: Value) -> Value:
        return value


def _wrapped(number: int) -> Value:
    return np.int64((number + 2**63) % 2**64 - 2**63)
