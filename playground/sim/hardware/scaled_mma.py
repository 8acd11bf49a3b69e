"""sm_120's block-scaled `mma.sync`, whose fragments are those of fragments.py.

Each lane also has a word of scales for A and one for B, and two selectors for each. The *byte*
selector says where in the word a row's scales start. The *thread* selector, t, says which of a
row's four lanes have the words that count:

    row g of A       lane 4g + 2t          column g of B    lane 4g + t
    row g + 8 of A   lane 4g + 2t + 1
"""

from __future__ import annotations

import numpy as np

from playground.sim import diagnostics
from playground.sim.batch import Batch
from playground.sim.hardware import fragments, small_floats
from playground.sim.hardware.collectives import WARP
from playground.sim.hardware.fragments import Matrices
from playground.sim.lanes import Group
from playground.sim.program import Instruction
from playground.sim.values import Value


def _operand(registers: list[Value], type_: str, rows: int, k: int) -> Matrices:
    if type_ not in small_floats.BITS:
        return fragments.operand(registers, type_, rows)
    data = fragments.operand(registers, "u8", rows).astype(np.uint8)
    return small_floats.from_registers(data, type_, k)


def _scales(
    instruction: Instruction, batch: Batch, group: Group, given: list[Value], rows: int
) -> Matrices:
    """The scale of each element of each warp's A or B, from its word and its selectors."""
    (words, bytes_, threads), found = given, instruction.attributes
    first, thread, count, halves = int(bytes_[0]), int(threads[0]), found["scales"], rows // 8
    wrong = (bytes_ != first) | (threads != thread)
    if wrong.any() or first not in range(0, 4, count) or thread not in range(4 // halves):
        what = f"gives this mma the selectors {{{first}, {thread}}} for its scales"
        fix = (
            f"give every thread the same ones: a byte below 4 that is a multiple of {count}, and "
            f"a thread below {4 // halves}"
        )
        raise diagnostics.misuse("bounds", batch, instruction, group.lanes[0], what, fix)
    codes = np.ascontiguousarray(words).view(np.uint8).reshape(-1, 8, 4, 4)
    chosen = codes[:, :, halves * thread : halves * (thread + 1), first : first + count]
    by_row = chosen.swapaxes(1, 2).reshape(len(words) // WARP, rows, count)
    return small_floats.scales(by_row, found["scale_type"], found["shape"][2])


def multiply(instruction: Instruction, batch: Batch, group: Group) -> Value:
    """It takes four registers of A, two of B and four of C, then the scales and selectors."""
    given, k = group.picked_operands(instruction), instruction.attributes["shape"][2]
    _, type_a, type_b, _ = instruction.attributes["elements"]
    a = _operand(given[:4], type_a, 16, k) * _scales(instruction, batch, group, given[10:13], 16)
    b = _operand(given[4:6], type_b, 8, k) * _scales(instruction, batch, group, given[13:], 8)
    total = fragments.accumulator(fragments.product(a, b))
    total += fragments.unpack(np.array(given[6:10]), "f32")
    return tuple(group.spread(fragments.pack(total, "f32", False)))
