"""What a walk learns of `tcgen05.mma`, whose shape is an operand, and of the waits for it.

Only a commit's mbarrier tells a thread that a product is over. So a wait is matched with the last
commit to its mbarrier, and that says how many later products may still be running.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from playground.errors import LaunchError
from playground.sim import memory
from playground.sim.costs import WAVEFRONT_BYTES
from playground.sim.estimate.requests import Floats
from playground.sim.hardware import instruction_descriptors, small_floats
from playground.sim.lanes import Group
from playground.sim.program import Instruction

_K_BYTES, _ROWS = 32, 128


class Commit(NamedTuple):
    """One run of the commit on a `line`, counted back from its latest run, which is 0."""

    line: int
    age: int


@dataclass
class LineProducts:
    """What the products of one line do in the average block.

    `f16_flops` is work that would take as long in f16. 64 rows take as long as 128.
    """

    f16_flops: float = 0
    wavefronts: float = 0


class Products:
    """`weights` has each sampled block's share of the grid, and `width` is its lanes."""

    def __init__(self, weights: Floats, width: int) -> None:
        self.lines: defaultdict[int, LineProducts] = defaultdict(LineProducts)
        self.flops: defaultdict[str, float] = defaultdict(float)  # By the type of A.
        self.columns: dict[int, int] = {}  # Of tensor memory, by the line that allocates them.
        self._weights, self._width = weights, width
        self._commits: Counter[int] = Counter()  # How many each line has run.
        # For each mbarrier: the line of its last commit, that line's count then, and its lane.
        self._last: dict[int, tuple[int, int, int]] = {}
        self._awaited: defaultdict[int, Counter[Commit]] = defaultdict(Counter)

    def see(self, instruction: Instruction, group: Group, weight: float) -> None:
        line = instruction.attributes["ptx_line"]
        if instruction.op == "tcgen05.mma":
            self._multiply(instruction, group, weight)
        elif instruction.op == "tcgen05.alloc":
            self.columns[line] = int(group.pick(group.values[instruction.operands[1]]).max())
        elif instruction.op == "tcgen05.commit":
            self._commits[line] += 1
            self._last[_barrier(instruction, group)] = line, self._commits[line], group.lanes[0]
        elif found := self._last.get(_barrier(instruction, group)):
            committed, count, lane = found
            if group.mask[lane]:  # A walk does not keep the order of different warps' code.
                self._awaited[line][Commit(committed, self._commits[committed] - count)] += 1

    def awaited(self) -> dict[int, Commit]:
        """For each line that waits for its own warp's products, the commit that is most usual."""
        return {line: seen.most_common(1)[0][0] for line, seen in self._awaited.items()}

    def _multiply(self, instruction: Instruction, group: Group, weight: float) -> None:
        attributes = instruction.attributes
        bits = int(group.pick(group.values[instruction.operands[3]])[0])
        try:
            product = instruction_descriptors.decode(bits, attributes["kind"])
        except ValueError as error:
            raise LaunchError(
                f"this kernel cannot be estimated, because a tcgen05.mma asks for {error}",
                "check its instruction descriptor against the PTX ISA",
            ) from None
        runs = weight * float(self._weights[group.lanes // self._width].sum())
        rows_read = product.b.rows + (0 if attributes["a_in_tensor_memory"] else product.a.rows)
        counts = self.lines[attributes["ptx_line"]]
        counts.f16_flops += runs * _ROWS * product.b.rows * _K_BYTES
        counts.wavefronts += runs * rows_read * _K_BYTES / WAVEFRONT_BYTES
        self.flops[rated_type(product.a.type, product.k)] += runs * product.flops


def rated_type(type_: str, k: int) -> str:
    """The small floats run only as fast as 8-bit ones, unless two of them share each byte."""
    return "e4m3" if k == _K_BYTES and type_ in small_floats.BITS else type_


def _barrier(instruction: Instruction, group: Group) -> int:
    return int(memory.offset_of(group.pick(group.values[instruction.operands[0]])[0]))
