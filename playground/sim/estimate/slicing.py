"""Finds the *slice* of a program: the instructions that its branches and addresses depend on.

A kernel's time depends on where its threads go and on what they touch, and seldom on what they
compute. So an estimate runs only the slice. That of a matmul has no multiplication of its data.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from playground.sim.program import Instruction, Program

TMA = "nvvm.cp.async.bulk."
PUBLISH_MAP = "tensormap.cp_fenceproxy"
MBARRIER_WAITS = "nvvm.mbarrier.try_wait.parity", "nvvm.mbarrier.test.wait"
# The operands that say where each kind of access goes.
_ADDRESS_OPERANDS = {
    **dict.fromkeys(("llvm.load", "llvm.atomicrmw", "llvm.cmpxchg", PUBLISH_MAP), slice(0, 1)),
    **dict.fromkeys(("nvvm.ldmatrix", "nvvm.stmatrix", *MBARRIER_WAITS), slice(0, 1)),
    **dict.fromkeys(("llvm.store", "nvvm.cp.async.shared.global"), slice(1, 2)),
    **dict.fromkeys(("nvvm.wmma.load", "nvvm.wmma.store", "cp.async.fetch"), slice(0, 2)),
    "tcgen05.commit": slice(0, 1),
    "tcgen05.alloc": slice(1, 2),  # Its number of columns.
    "tcgen05.mma": slice(3, 4),  # Its instruction descriptor, which has its shape.
}
# These are never run. If the slice needs one's result, it gets zeros.
_MATRIX_OPS = "nvvm.mma", "nvvm.wmma", "nvvm.wgmma", "nvvm.ldmatrix", "nvvm.stmatrix", "movmatrix"
TCGEN05 = "tcgen05."
# Threads do not wait for each other here, so these have nothing to do.
_WAITS = "nvvm.mbarrier.", "nvvm.barrier.arrive"


def is_tma(instruction: Instruction) -> bool:
    return instruction.op.startswith(TMA) and "access" in instruction.attributes


def address_operands(instruction: Instruction) -> list[int]:
    if is_tma(instruction):
        return instruction.operands
    return instruction.operands[_ADDRESS_OPERANDS.get(instruction.op, slice(0))]


def is_opaque(instruction: Instruction) -> bool:
    """Whether it moves or makes data that a walk does not have."""
    if instruction.function:  # It may work out an operand, and then has its statement's name.
        return False
    return instruction.op.startswith((*_MATRIX_OPS, TCGEN05)) or is_tma(instruction)


def is_wait(instruction: Instruction) -> bool:
    return instruction.op.startswith(_WAITS) or instruction.op == "nvvm.barrier"


def is_failure(instruction: Instruction) -> bool:
    is_ours = instruction.attributes.get("function") == "pg_fail"
    return is_ours or instruction.op in ("trap", "__assertfail", "failing")


class Slice:
    """`kept` starts with no store. A walk adds one when it sees a kept load read what it wrote."""

    def __init__(self, program: Program) -> None:
        self.kept: set[Instruction] = set()
        self._values: set[int] = set()
        self._block_of: dict[Instruction, int] = {}
        self._predecessors: defaultdict[int, list[int]] = defaultdict(list)
        # For each value, its writers in each block, in order.
        self._writers: defaultdict[int, dict[int, list[Instruction]]] = defaultdict(dict)
        self._searched: defaultdict[int, set[int]] = defaultdict(set)  # Blocks, for each value.
        for number, block in enumerate(program.blocks):
            for target in block[-1].attributes["targets"]:
                self._predecessors[target].append(number)
            for each in block:
                self._block_of[each] = number
                for value in each.results:
                    self._writers[value].setdefault(number, []).append(each)
        for each in program.instructions():
            self._keep_sources(
                each, each.operands if each.op == "branch" else address_operands(each)
            )
            if each.op in ("save", "restore") or is_failure(each):
                self.keep(each)

    def keep(self, instruction: Instruction) -> None:
        self.kept.add(instruction)
        self._values.update(instruction.results)
        self._keep_sources(instruction, instruction.operands)

    def has_value(self, number: int) -> bool:
        return number in self._values

    def _keep_sources(self, reader: Instruction, operands: list[int]) -> None:
        uses = [(reader, value) for value in operands]
        while uses:
            for each in self._reaching(*uses.pop()):
                if each not in self.kept:
                    self.kept.add(each)
                    self._values.update(each.results)
                    if not (is_opaque(each) or is_wait(each)):
                        uses += [(each, value) for value in each.operands]

    def _reaching(self, reader: Instruction, value: int) -> Iterator[Instruction]:
        """The writers whose result the reader may see, leaving out some that are already kept.

        A compiler may use one register for two things, such as the zero that starts both a sum and
        an index. So not every writer of a register counts.
        """
        writers, block = self._writers[value], self._block_of[reader]
        if earlier := [each for each in writers.get(block, ()) if each.position < reader.position]:
            yield earlier[-1]
        elif len(writers) == 1:
            yield from (each[-1] for each in writers.values())
        else:
            waiting, searched = list(self._predecessors[block]), self._searched[value]
            while waiting:
                if (block := waiting.pop()) not in searched:
                    searched.add(block)
                    if block in writers:
                        yield writers[block][-1]
                    else:
                        waiting += self._predecessors[block]
