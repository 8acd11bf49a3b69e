"""Memory that holds a word for each element of a shared buffer or of `pg.registers`.

check_shuffles.py keeps the elements' shadows there. Those of shared memory lie after the block's
pool, in the same order, and those of registers in registers of their own.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from mlir import ir
from mlir.dialects import arith, llvm, scf

from playground.backends.cpu.passes.imitate_warps import read_register
from playground.ir import attributes, edit, patterns
from playground.ir.control_flow import for_op, only_if
from playground.ir.pass_manager import Facts
from playground.language import hooks

GOOD = -1
_WORD_BYTES = 4


class Buffer(NamedTuple):
    """A shared buffer or an array of registers, with every op that reads or writes it."""

    start: ir.OpView
    itemsize: int
    accesses: tuple[ir.OpView, ...]


def address_of(access: ir.OpView) -> ir.Value:
    return access.operands[1 if edit.name(access) == "llvm.store" else 0]


def followable_buffers(kernel: ir.OpView) -> Iterator[Buffer]:
    """The buffers that are only ever indexed, so that all their accesses are known."""
    for op in patterns.matching(kernel, ["llvm.alloca", "llvm.getelementptr"]):
        if edit.name(op) == "llvm.alloca":
            element = edit.type_attr(op, "elem_type")
        elif attributes.BUFFER.is_on(op):
            element = edit.element_type(attributes.BUFFER.of(op)[1])
        else:
            continue
        if accesses := _accesses(op.result, element):
            yield Buffer(op, edit.size_of(element), tuple(accesses))


def _accesses(start: ir.Value, element: ir.Type) -> list[ir.OpView] | None:
    """None if a pointer is put to any other use, such as a raw op or a view of another dtype."""
    found, pointers = [], [start]
    while pointers:
        for op in edit.users(pointers.pop()):
            if edit.name(op) == "llvm.getelementptr":
                if edit.type_attr(op, "elem_type") != element or len(op.operands) != 2:
                    return None
                pointers.append(op.result)
            elif attributes.TENSOR.is_on(op):
                if edit.size_of(_moved_by(op).type) != edit.size_of(element):
                    return None
                found.append(op)
            elif not (attributes.PURPOSE.is_on(op) and attributes.PURPOSE.of(op) == "check"):
                return None
    return found


def _moved_by(access: ir.OpView) -> ir.Value:
    if edit.name(access) == "llvm.load":
        return access.result
    return access.operands[1 if edit.name(access) in edit.LLVM_ATOMICS else 0]


class ShadowMemory:
    """The words for these buffers. Each is GOOD when a block starts."""

    def __init__(self, buffers: list[Buffer], facts: Facts) -> None:
        # An op's hash changes with its operands, so the accesses are known by their addresses.
        self._addresses = {address_of(op) for buffer in buffers for op in buffer.accesses}
        self._starts: dict[ir.Value, ir.Value] = {}
        shared = []
        for buffer in buffers:
            if edit.name(buffer.start) == "llvm.alloca":
                self._add_registers(buffer.start)
            else:
                shared.append(buffer)
        if shared:
            scale = _WORD_BYTES // min(_WORD_BYTES, *(buffer.itemsize for buffer in shared))
            facts.target["shadow_bytes_per_shared_byte"] = scale
            self._add_shared([buffer.start for buffer in shared], scale)

    def _add_registers(self, alloca: ir.OpView) -> None:
        word, count = edit.integer_type(32), alloca.operands[0]
        with edit.before(alloca):
            words = self._starts[alloca.result] = llvm.alloca(alloca.result.type, count, word)
            loop = for_op([edit.integer(0), count, edit.integer(1)], [])
            with ir.InsertionPoint(edit.body(loop)):
                address = edit.offset_pointer(words, edit.body(loop).arguments[0], word)
                attributes.TENSOR.set(llvm.StoreOp(edit.integer(GOOD, 32), address), "shadows")
                scf.yield_([])

    def _add_shared(self, starts: list[ir.OpView], scale: int) -> None:
        byte = edit.integer_type(8)
        with edit.before(starts[0]):
            nbytes = hooks.call(hooks.SHARED_BYTES, [], [edit.integer_type()]).result
            words = edit.offset_pointer(starts[0].operands[0], nbytes, byte)
            x, y, z = (read_register(f"tid.{axis}") for axis in "xyz")
            with only_if(edit.compare("eq", (x | y | z).ir, 0)):  # This thread's gang runs first.
                size = arith.muli(nbytes, edit.integer(scale))
                llvm.intr_memset(words, edit.integer(GOOD, 8), size, False)
        for start in starts:
            with edit.before(start):
                offset = arith.muli(start.operands[1], edit.integer(scale))
                self._starts[start.result] = edit.offset_pointer(words, offset, byte)

    def covers(self, op: ir.OpView) -> bool:
        return attributes.TENSOR.is_on(op) and address_of(op) in self._addresses

    def load(self, access: ir.OpView) -> ir.Value:
        """Read the word of the element that an op accesses."""
        op = llvm.LoadOp(edit.integer_type(32), self._word_for(address_of(access)))
        attributes.TENSOR.set(op, "shadows")
        return edit.as_value(op.result)

    def store(self, access: ir.OpView, word: ir.Value) -> None:
        attributes.TENSOR.set(llvm.StoreOp(word, self._word_for(address_of(access))), "shadows")

    def _word_for(self, pointer: ir.Value) -> ir.Value:
        if pointer in self._starts:
            return self._starts[pointer]
        base, index = pointer.owner.operands
        return edit.offset_pointer(self._word_for(base), index, edit.integer_type(32))
