"""The graph: ops on whole arrays, whose shapes are expressions in `pg.Dim`s."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from playground.dtypes import DType, NumberType
from playground.language.dims import Size
from playground.language.operators import COMPARISONS
from playground.sources import Span

Extent = Size | int
Shape = tuple[Extent, ...]
Attrs = dict[str, Any]


class Op:
    """The names of the graph's own ops. Those of the elementwise functions are NumPy's."""

    CONSTANT = "pg.constant"  # A Python number that is written in the function.
    NUMBER = "pg.number"  # A Python number that its payload computes for each call.
    BITCAST = "pg.bitcast"
    CAST = "pg.cast"  # It converts its input to the result's dtype.
    COPY = "pg.copy"  # It broadcasts its input to the result's shape.
    ARANGE = "pg.arange"  # It has no input, and gives each element its own index.
    MAP = "pg.map"  # It applies a facade's `expand` to one element at a time.
    MATMUL = "pg.matmul"
    REDUCTIONS = ("pg.sum", "pg.max", "pg.min")  # Each keeps its reduced axes, with size 1.
    # Its `axes` name the input's axis for each of the result's, or -1 for a new one of size 1.
    REARRANGE = "pg.rearrange"
    RESHAPE, SLICE = "pg.reshape", "pg.slice"  # Views, made on the host, of an array in memory.
    VIEWS = (REARRANGE, RESHAPE, SLICE)
    LAUNCH = "pg.launch"  # Its payload is a host function that launches kernels of its own.
    ON_HOST = (RESHAPE, SLICE, LAUNCH)  # These are in no kernel of ours.


@dataclass(eq=False)
class Value:
    """An array, or a Python number if `weak`. A value with no `node` is an input of the graph."""

    dtype: DType
    shape: Shape
    weak: bool = False
    name: str = ""
    node: Node | None = field(default=None, repr=False)

    @property
    def settled(self) -> DType:
        """Its dtype, or for a Python number, the dtype that it gets when used on its own."""
        return NumberType(self.dtype, self.weak).settled


@dataclass(eq=False)
class Node:
    """One op. `payload` is a Python object that it needs and MLIR cannot hold, such as a facade."""

    op: str
    inputs: list[Value]
    results: list[Value]
    attrs: Attrs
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
        """Its name in a message to the user, such as "exp in softmax (line 3)"."""
        name = self.attrs["callee"] if self.op == Op.LAUNCH else self.op.removeprefix("pg.")
        name += f" in {self.part_of.removeprefix('pg.')}" if self.part_of else ""
        return f"{name} (line {self.spans[-1].line})" if self.spans else name


@dataclass
class Graph:
    """A function on arrays. Every node comes after the nodes whose results it reads."""

    name: str
    inputs: list[Value]
    nodes: list[Node]
    outputs: list[Value]

    def relies_on_an_extreme(self) -> bool:
        """Whether it needs a maximum or a minimum to be exactly one of the values that it is of.

        A softmax subtracts the maximum from them, and an argmax compares it with them.
        """
        reductions, pairwise = {"pg.max", "pg.min"}, {"pg.maximum", "pg.minimum"}
        comparisons = {f"pg.{op.numpy_name}" for op in COMPARISONS.values()}
        subtracts = self._leads_to(reductions | pairwise, {"pg.subtract", "pg.negative"})
        return subtracts or self._leads_to(reductions, comparisons)

    def _leads_to(self, sources: set[str], readers: set[str]) -> bool:
        """Whether an op named in `readers` depends on one named in `sources`."""
        derived: set[Value] = set()
        for node in self.nodes:
            reads_one = derived.intersection(node.inputs)
            if reads_one and node.op in readers:
                return True
            if reads_one or node.op in sources:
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
