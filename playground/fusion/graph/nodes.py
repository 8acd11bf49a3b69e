"""The graph: ops on whole arrays, whose shapes are expressions in `pg.Dim`s."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from playground.language.dims import Size
from playground.language.dtypes import DType, NumberType
from playground.sources import Span

Extent = Size | int
Shape = tuple[Extent, ...]

# Python numbers: one written in the function, and one that each call works out.
CONSTANT, NUMBER = "pg.constant", "pg.number"
MATMUL = "pg.matmul"
REDUCTIONS = ("pg.sum", "pg.max", "pg.min")  # Each keeps its reduced axes, with size 1.
_EXTREMES = ("pg.max", "pg.min", "pg.maximum", "pg.minimum")
# Its `axes` name the input's axis for each of the result's, or -1 for a new one of size 1.
REARRANGE = "pg.rearrange"
# These two change strides on the host, so their input must be in memory.
RESHAPE, SLICE = "pg.reshape", "pg.slice"
# A host function that launches kernels of its own.
LAUNCH = "pg.launch"


@dataclass(eq=False)
class Value:
    """An array, or if `weak` a Python number. It is an input of the graph if it has no `node`."""

    dtype: DType
    shape: Shape
    weak: bool = False
    name: str = ""
    node: Node | None = field(default=None, repr=False)

    @property
    def settled(self) -> DType:
        """The dtype it has when there is no other to take."""
        return NumberType(self.dtype, self.weak).settled

    @property
    def type_text(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


@dataclass(eq=False)
class Node:
    """One op. `payload` is the Python object behind it, for which the IR has only a name."""

    op: str
    inputs: list[Value]
    results: list[Value]
    attrs: dict[str, Any]
    spans: list[Span]
    payload: Any = None
    part_of: str = ""  # The facade op whose expansion made it.

    def __post_init__(self) -> None:
        for result in self.results:
            result.node = self

    @property
    def result(self) -> Value:
        return self.results[0]

    @property
    def title(self) -> str:
        """What a reader of the function would call it."""
        name = self.attrs["callee"] if self.op == LAUNCH else self.op.removeprefix("pg.")
        name += f" in {self.part_of.removeprefix('pg.')}" if self.part_of else ""
        return f"{name} (line {self.spans[-1].line})" if self.spans else name


@dataclass
class Graph:
    """Every node comes after those whose results it reads."""

    name: str
    inputs: list[Value]
    nodes: list[Node]
    outputs: list[Value]

    def subtracts_an_extreme(self) -> bool:
        """Whether something that comes from a maximum or a minimum is subtracted, as in softmax."""
        derived: set[Value] = set()
        for node in self.nodes:
            if node.op in _EXTREMES:
                derived.update(node.results)
            elif derived.intersection(node.inputs):
                if node.op in ("pg.subtract", "pg.negative"):
                    return True
                derived.update(node.results)
        return False

    def prune(self) -> None:
        """Remove the nodes that no output depends on."""
        needed, kept = set(self.outputs), []
        for node in reversed(self.nodes):
            if needed.intersection(node.results):
                needed.update(node.inputs)
                kept.append(node)
        self.nodes = kept[::-1]
