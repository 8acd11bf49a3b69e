"""Finds all that a kernel can reach, and gives each of its variables an address."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from playground import limits
from playground.ptx import syntax
from playground.ptx.syntax import Function, Module, Operand, Statement, Symbol, Variable
from playground.sim import memory
from playground.sim.isa import operands, special_registers

_CONSTANT_BYTES = 64 * 1024
_PARAMETER_BYTES = 32_764


def leaves(operand: Operand | None) -> Iterator[Operand]:
    """The registers, symbols and constants in an operand."""
    if isinstance(operand, syntax.Address):
        inner: Iterable[Operand] = (operand.base, *(operand.coordinates or ()))
    elif isinstance(operand, syntax.Vector | syntax.Arguments):
        inner = operand.items
    elif isinstance(operand, syntax.Pair | syntax.Not):
        inner = operand
    else:
        if operand is not None:
            yield operand
        return
    for each in inner:
        yield from leaves(each)


def statements_of(function: Function) -> list[Statement]:
    return [each for each in function.body or () if isinstance(each, Statement)]


class Layout:
    """`addresses` are generic for global variables and functions, and short for the rest.

    `counted_barriers` are those that some instruction gives a number of threads for.
    """

    def __init__(self, module: Module, entry: Function) -> None:
        self.module = module
        self.functions = {entry: None}  # In the order in which they were found.
        self.address_taken: dict[Function, None] = {}
        self.counted_barriers: set[int] = set()
        self.grid_workspace = Variable("the grid's barrier", "global", "b8", 16, 8, True, 1)
        # Cooperative groups keep the barriers and sums of tiles of several warps here.
        self.reserved_shared = Variable("reserved shared memory", "shared", "b8", 288, 16, True, 1)
        self._used: set[Variable] = set()
        self._explore(entry)
        in_frames = (each.alignment for each in self._used if each.space in ("local", "param"))
        self.frame_alignment = max(in_frames, default=1)

        declared = *module.variables, self.grid_workspace, self.reserved_shared
        used = [each for each in declared if each in self._used]
        self.addresses: dict[Variable | Function, int] = {
            function: 16 * number for number, function in enumerate(self.functions, 1)
        }
        self.parameters = [each for each in entry.parameters if isinstance(each, Variable)]
        if len(self.parameters) < len(entry.parameters):
            raise module.error(entry.line, "a kernel's parameters must be `.param`", "make them so")
        self.parameter_bytes = self._place(self.parameters, "parameters", _PARAMETER_BYTES)

        shared = [each for each in used if each.space == "shared"]
        static = [each for each in shared if not each.is_extern]
        end = self._place(static, "shared memory", limits.SHARED_BYTES)
        dynamic = [each for each in shared if each.is_extern]  # They all start at one address.
        self.static_shared_bytes = end + -end % max((x.alignment for x in dynamic), default=1)
        for each in dynamic:
            self.addresses[each] = memory.FIRST_SHORT_ADDRESS + self.static_shared_bytes

        constants = [each for each in used if each.space == "const"]
        self.constants = np.zeros(self._place(constants, "constants", _CONSTANT_BYTES), np.uint8)
        variables = [each for each in used if each.space == "global"]
        self._place(variables, "global variables", limits.PTX_VARIABLE_BYTES)
        for window, each in enumerate(variables, memory.FIRST_FREE_WINDOW):
            self.addresses[each] = memory.origin(window)
        self.globals = [
            memory.Argument(each.name, self._contents(each), True) for each in variables
        ]
        for each in constants:
            start = self.addresses[each] - memory.FIRST_SHORT_ADDRESS
            self.constants[start : start + each.size] = self._contents(each)

    @property
    def is_cooperative(self) -> bool:
        """Only a cooperative launch sets the registers that `grid.sync()` reads."""
        return self.grid_workspace in self._used

    @property
    def set_by_driver(self) -> dict[str, int]:
        """The special registers that hold the address of one of the driver's own variables."""
        found = {}
        if self.is_cooperative:
            for name, shift in special_registers.GRID_WORKSPACE_SHIFTS.items():
                found[name] = self.addresses[self.grid_workspace] >> shift
        if self.reserved_shared in self._used:
            found[special_registers.RESERVED_SHARED] = self.addresses[self.reserved_shared]
        return found

    def frame_bytes(self, function: Function) -> int:
        """Rounded up, so that the next frame is aligned for anything that it may hold."""
        return function.frame_bytes + -function.frame_bytes % self.frame_alignment

    def _explore(self, entry: Function) -> None:
        waiting: list[Function | Variable] = [entry]
        while waiting:
            found = waiting.pop()
            if isinstance(found, Function):
                symbols = [pair for each in statements_of(found) for pair in self._symbols(each)]
            else:
                given = (x.symbol if isinstance(x, syntax.ByteOf) else x for x in found.initial)
                symbols = [(each.of, True) for each in given if isinstance(each, Symbol)]
            for named, is_address in symbols:
                if isinstance(named, Function):
                    if is_address:
                        self.address_taken[named] = None
                    if named not in self.functions:
                        self.functions[named] = None
                        waiting.append(named)
                elif named not in self._used:
                    self._used.add(named)
                    waiting.append(named)

    def _symbols(self, statement: Statement) -> Iterator[tuple[Function | Variable, bool]]:
        given = statement.operands
        if statement.opcode in ("bar", "barrier") and "warp" not in statement.modifiers:
            numbers = given[1:-1] if "red" in statement.modifiers else given
            if len(numbers) == 2 and isinstance(numbers[0], syntax.Integer):
                self.counted_barriers.add(numbers[0].value)
        for operand in given:
            for leaf in (*leaves(operand), *(getattr(operand, "targets", None) or ())):
                if isinstance(leaf, Symbol):
                    yield leaf.of, statement.opcode != "call" or leaf is not operand
                elif isinstance(leaf, syntax.Special):
                    if leaf.name in special_registers.GRID_WORKSPACE_SHIFTS:
                        yield self.grid_workspace, True
                    elif leaf.name == special_registers.RESERVED_SHARED:
                        yield self.reserved_shared, True

    def _place(self, variables: list[Variable], what: str, limit: int) -> int:
        """Put them one after another, and return where the last one ends."""
        end = 0
        for each in variables:
            start = end + -end % each.alignment
            self.addresses[each], end = memory.FIRST_SHORT_ADDRESS + start, start + each.size
            if each.is_extern:
                message = f"`{each.name}` is defined in another module"
                raise self.module.error(each.line, message, "compile both as one module")
            if end > limit:
                message = f"with `{each.name}` there are {end:,} bytes of {what}"
                raise self.module.error(each.line, message, f"keep them to {limit:,} bytes")
        return end

    def _contents(self, variable: Variable) -> memory.Bytes:
        data = np.zeros(variable.size, np.uint8)
        if variable.initial:
            elements = np.array([self._element(variable, each) for each in variable.initial])
            data[: elements.nbytes] = elements.view(np.uint8)
        return data

    def _element(self, variable: Variable, given: object) -> object:
        if isinstance(given, syntax.ByteOf):
            given = syntax.Integer(self._address(given.symbol) >> 8 * given.byte & 0xFF)
        elif isinstance(given, Symbol):
            given = syntax.Integer(self._address(given))
        assert isinstance(given, syntax.Integer | syntax.Float)
        value = operands.literal(given, variable.type) if variable.type in operands.TYPES else None
        if value is None:
            message = f"an initial value of `{variable.name}` is not of its type, .{variable.type}"
            raise self.module.error(variable.line, message, "write it as one of that type")
        return value

    def _address(self, symbol: Symbol) -> int:
        address = self.addresses[symbol.of]
        if symbol.generic and isinstance(symbol.of, Variable) and symbol.of.space == "const":
            address = int(memory.generic_address(memory.CONSTANT_WINDOW, np.int64(address)))
        return address + symbol.offset
