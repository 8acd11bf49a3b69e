"""The state of the kernel being traced, which the language reaches without passing it around."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from mlir import ir

from playground import limits
from playground.dtypes import DType
from playground.errors import CompileError
from playground.language.messages import Message
from playground.language.values import Unusable, Value
from playground.sources import Span

_Function = TypeVar("_Function", bound=Callable[..., object])
_serial = itertools.count()
_current: ContextVar[Scope | None] = ContextVar("kernel_scope", default=None)


class Cell:
    """Something that a kernel can change: a variable, a list, or the view that a tensor holds.

    SSA values never change, so the front end notes which cells a branch or a loop sets, and turns
    those into the results of the `scf` op.
    """

    def __init__(self, state: Any, name: str = "", serial: int | None = None) -> None:
        """A variable passes the `serial` of its function's call. Other cells take a new one."""
        self.state = state
        self.name = name
        # Cells and regions are numbered as they are made, which tells what is older than a region.
        self.serial = next(_serial) if serial is None else serial
        # The cells that may be the same object as this one. Where paths that hold different lists
        # meet, the result is a copy, which aliases each of them.
        self.aliases: set[Cell] = set()
        scope = _current.get() if serial is None else None
        # The same line of code makes a cell with the same key each time a loop is traced again.
        self.key = (scope.site() if scope else None, name)
        if scope:
            scope.cells[self.key] = self

    def assign(self, state: object) -> None:
        scope = _current.get()
        if scope and scope.regions and self.serial < scope.regions[-1].start:
            scope.regions[-1].before.setdefault(self, self.state)
        self.state = state

    def change(self, state: object) -> None:
        """Change the object in place. Its aliases may have changed too, so they become unusable."""
        self.assign(state)
        discarded = require_kernel("a setter").discarded
        for alias in sorted(self.aliases, key=lambda cell: cell.serial):
            if not any(alias.serial in span for span in discarded):
                alias.assign(alias.unusable_state())

    def unusable_state(self) -> object:
        """The state that this cell takes when one of its aliases is changed."""
        return MAYBE_CHANGED


MAYBE_CHANGED = Unusable(
    "may have been changed under another name, which a run-time branch or loop chose",
    "choose a copy, such as `a[:] if test else b[:]`, or make the change in each branch",
)


@dataclass
class Region:
    """A branch or loop body being traced, with the earlier state of each outer cell it has set."""

    start: int = field(default_factory=lambda: next(_serial))  # Older cells are outside it.
    before: dict[Cell, object] = field(default_factory=dict)

    def undo(self) -> dict[Cell, object]:
        """Put the cells back as they were, and return what the region had made of them."""
        changes = {cell: cell.state for cell in self.before}
        for cell, state in self.before.items():
            cell.state = state
        return changes


@dataclass(eq=False)
class Allocation:
    """One piece of memory. It is defined at the top of the kernel, so any branch can refer to it.

    An argument's number is its position. The kernel's own buffers have negative numbers.
    """

    number: int
    buffer: Value
    dtype: DType
    argument: str | None = None
    contiguous: bool = True
    tag: Value | None = None  # The register that holds the thread's user tag, once it is used.
    # The swizzle that TMA or wgmma takes it to have, in bytes, and the function that first did.
    swizzle: tuple[int, str] | None = None


class HardwareUse(NamedTuple):
    """A call of a function of `pg.nv`, with the compute capability that its instruction needs."""

    name: str
    since: int
    only: bool  # Whether later chips lack it.
    spans: list[Span]
    multiplies: str  # The dtype of A, if it is a matrix product.


@dataclass
class Scope:
    """The kernel being traced."""

    entry: ir.Block
    # Names the point that tracing has reached. It is the same when a loop is traced again.
    site: Callable[[], Hashable]
    fma: bool = True
    fast_math: bool = False
    tile: bool = False
    op_count: float = 0
    regions: list[Region] = field(default_factory=list)  # Those that are open, outermost first.
    cells: dict[Hashable, Cell] = field(default_factory=dict)  # Lists and tensors, by their key.
    # The serials of the cells made by traces of a loop's body that were thrown away. Such a cell
    # may still be listed as an alias, but no longer exists.
    discarded: list[range] = field(default_factory=list)
    allocations: dict[Hashable, Allocation] = field(default_factory=dict)
    messages: list[Message] = field(default_factory=list)
    claims: dict[Hashable, int] = field(default_factory=dict)  # The slot of each `to_file` site.
    # The least and the greatest value of each int argument, and of each open loop's counter.
    intervals: dict[ir.Value, tuple[int, int]] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)  # The arguments that the kernel may write to.
    checked: bool = True  # If not, a later pass drops every test that the language asks for.
    # The pairs of arguments, by number, that are one array, and whether `is` has asked about any.
    identical: frozenset[tuple[int, int]] = frozenset()
    compares_arrays: bool = False
    hardware: list[HardwareUse] = field(default_factory=list)

    def active(self) -> AbstractContextManager[None]:
        return activate(self)

    def count_op(self) -> None:
        self.op_count += 1
        if self.op_count > limits.OPS:
            raise CompileError(
                f"the kernel has more than {limits.OPS:,} ops after unrolling and inlining",
                "use range in place of pg.static_range for the long loops",
            )

    @contextmanager
    def region(self) -> Iterator[Region]:
        if len(self.regions) >= limits.NESTING_DEPTH:
            raise CompileError(
                f"branches and loops nest more than {limits.NESTING_DEPTH} deep here",
                "replace the long chain of conditions with a lookup in a tensor",
            )
        self.regions.append(Region())
        try:
            yield self.regions[-1]
        finally:
            self.regions.pop()


def in_pass(entry: ir.Block) -> AbstractContextManager[None]:
    """Lets a pass write IR with the language's operators, free of the limits on users."""
    return Scope(entry, lambda: None, fma=False, op_count=-math.inf).active()


def traced(function: _Function) -> _Function:
    """Have the front end trace one of our own functions, and blame its ops on the caller's line."""
    function.traced_inline = True  # type: ignore[attr-defined]
    return function


def next_serial() -> int:
    return next(_serial)


@contextmanager
def activate(scope: Scope | None) -> Iterator[None]:
    """With None, the code inside runs as it would outside a kernel."""
    token = _current.set(scope)
    try:
        yield
    finally:
        _current.reset(token)


def current() -> Scope | None:
    return _current.get()


def require_kernel(what: str) -> Scope:
    scope = _current.get()
    if scope is None:
        error = CompileError(
            f"{what} needs a kernel, and was used outside one",
            "use it in a %%kernel cell or under @pg.kernel, and launch with k[grid, block](...)",
        )
        error.needs_kernel = True
        raise error
    return scope


def require_thread_kernel(what: str) -> Scope:
    scope = require_kernel(what)
    if scope.tile:
        raise CompileError(
            f"{what} belongs to thread kernels, and a tile kernel has no threads of its own",
            "use pg.block_id, pg.arange and tiles; or declare it with @pg.kernel, without --tile",
        )
    return scope


def require_tile_kernel(what: str) -> Scope:
    scope = require_kernel(what)
    if not scope.tile:
        alternative = "index one element, as in x[i]"
        if what in ("pg.min", "pg.max", "pg.sum"):
            alternative = f"for numbers, use Python's own {what.removeprefix('pg.')}"
        raise CompileError(
            f"{what} belongs to tile kernels, and this is a thread kernel",
            f"declare it with @pg.tile_kernel or %%kernel --tile; or {alternative}",
        )
    return scope
