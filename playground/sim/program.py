"""The form in which the simulator runs a kernel: basic blocks of instructions.

Ops have MLIR's names. A program that was read from MLIR is plain data, and is cached as JSON.
"""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from playground.sim.values import Function
from playground.sources import Span
from playground.status import Dim3

TENSOR_MAP = "tensor map"  # The type of a parameter that `Job.tensor_maps` fills.
# LLVM's numbers for the address spaces.
GLOBAL_SPACE, SHARED_SPACE, LOCAL_SPACE, CLUSTER_SPACE = 1, 3, 5, 7


class Geometry(NamedTuple):
    """The shape of one launch. `shared_bytes` is all the shared memory of a block."""

    grid: Dim3
    block: Dim3
    shared_bytes: int
    cluster: Dim3 = (1, 1, 1)

    @property
    def cluster_count(self) -> int:
        return math.prod(self.grid) // math.prod(self.cluster)


@dataclass(eq=False)
class Instruction:
    """One op. Values are numbered, and `dead` lists those that nothing reads afterwards.

    A type is a name such as "i32" or "4xf32". Pointers and indices are "i64". A PTX instruction
    that only computes brings its own `function`, from its operands to its results.
    """

    op: str
    results: list[int] = field(default_factory=list)
    operands: list[int] = field(default_factory=list)
    types: list[str] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)
    spans: list[Span] = field(default_factory=list)
    dead: list[int] = field(default_factory=list)
    position: int = 0
    function: Function | None = None


@dataclass
class Program:
    """Blocks are in source order, so the code after a branch or a loop follows all that is in it.

    A block ends with "jump", "branch", "repeat", "nvvm.exit" or "gpu.return". A *sync op*, at which
    threads wait for each other, is always the first of its block.

    `stack_bytes` is the local memory of one thread. A program is `optimized` if a compiler has been
    free to add loads whose results it does not use.
    """

    parameters: list[str]
    blocks: list[list[Instruction]]
    stack_bytes: int = 0
    optimized: bool = False

    def instructions(self) -> Iterator[Instruction]:
        return (instruction for block in self.blocks for instruction in block)

    def to_bytes(self) -> bytes:
        blocks = [[vars(instruction) for instruction in block] for block in self.blocks]
        return json.dumps({"parameters": self.parameters, "blocks": blocks}).encode()

    @classmethod
    def from_bytes(cls, code: bytes) -> Program:
        data = json.loads(code)
        blocks = [[Instruction(**fields) for fields in block] for block in data["blocks"]]
        program = cls(data["parameters"], blocks)
        for position, instruction in enumerate(program.instructions()):
            instruction.spans = [Span(*span) for span in instruction.spans]
            instruction.position = position
        return program
