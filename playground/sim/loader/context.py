"""What the statements of one function are decoded against."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from functools import cached_property

from playground.ptx.lines import LineTable
from playground.ptx.syntax import Function, Register, Variable
from playground.sim.loader.idioms import Idioms
from playground.sim.loader.layout import Layout, leaves, statements_of


class Context:
    """A function keeps its local memory, and the parameters of the calls it makes, in a *frame*.

    `frame` is the register with that frame's short address, and `top` has its end, which `alloca`
    moves. Each `.param` of a function that is not the kernel is a register too, with the address
    of the argument in the caller's frame.
    `numbers` is shared by all functions, and gives each register and temporary its value's number.
    """

    def __init__(
        self, layout: Layout, lines: LineTable, function: Function, numbers: dict[Hashable, int]
    ) -> None:
        self.module, self.layout, self.lines, self.function = layout.module, layout, lines, function
        self.is_ours, self._numbers = lines.is_ours, numbers
        self.registers: dict[int, None] = {}  # The numbers of all that outlives a statement.
        self.frame, self.carry = Register("frame", "b64"), Register("carry", "pred")
        self.top, self.return_site = Register("top", "b64"), Register("return site", "b32")

    def number(self, key: Hashable) -> int:
        number = self._numbers.setdefault(key, len(self._numbers))
        if isinstance(key, Register | Variable) and key.name:
            self.registers[number] = None
        return number

    def space_of(self, variable: Variable) -> str:
        if variable.space == "param" and variable not in self.layout.addresses:
            return "local"
        return variable.space

    def place_of(self, named: Variable | Function) -> tuple[int | None, int]:
        """Its address: the number of a value to start from, if there is one, and an offset."""
        if named in self.layout.addresses:
            return None, self.layout.addresses[named]
        assert isinstance(named, Variable)
        if named in self.function.parameters or named in self.function.results:
            return self.number(named), 0
        return self.number(self.frame), named.frame_offset

    @cached_property
    def idioms(self) -> Idioms:
        return Idioms(self.function)

    def is_read(self, result: Register) -> bool:
        """Whether any statement names this register, other than as its first operand."""
        return self._reads[result] > 0

    @cached_property
    def _reads(self) -> Counter[object]:
        found: Counter[object] = Counter(self.function.results)
        for each in statements_of(self.function):
            has_result = each.opcode not in ("st", "red", "call", "brx", "bar", "barrier")
            for operand in each.operands[1:] if has_result else each.operands:
                found.update(leaf for leaf in leaves(operand) if isinstance(leaf, Register))
        return found
