"""The state of the kernel being traced, which the language reaches without passing it around."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from mlir import ir

from playground import limits
from playground.errors import CompileError
from playground.language.values import Unusable

if TYPE_CHECKING:
    from playground.language.allocation import Allocation
    from playground.language.printing import Message

_Function = TypeVar("_Function", bound=Callable[..., Any])
_serial = itertools.count()
_current: ContextVar[Scope | None] = ContextVar("kernel_scope", default=None)


class Cell:
    """Something that a kernel can change: a variable, a list, or the view that a tensor holds.

    SSA values never change, so the front end notes which cells a branch or a loop sets, and turns
    those into the results of the `scf` op.
    """

    def __init__(self, state: Any, name: str = "", born: int | None = None) -> None:
        self.state = state
        self.name = name
        self.born = next(_serial) if born is None else born
        # Where paths that hold different lists meet, the result is a copy. It and they are twins.
        self.twins: set[Cell] = set()
        scope = _current.get()
        # The same line of code makes a cell with the same key each time a loop is traced again.
        self.key = (scope.site() if scope and born is None else None, name)
        if scope and born is None:
            scope.cells[self.key] = self

    def assign(self, state: Any) -> None:
        scope = _current.get()
        if scope and scope.regions and self.born < scope.regions[-1].start:
            scope.regions[-1].before.setdefault(self, self.state)
        self.state = state

    def change(self, state: Any) -> None:
        """Change the object itself. A twin may be the same object, so it can no longer be read."""
        self.assign(state)
        discarded = require_kernel("a setter").discarded
        for twin in sorted(self.twins, key=lambda cell: cell.born):
            if not any(twin.born in span for span in discarded):
                twin.assign(twin.in_doubt())

    def in_doubt(self) -> Any:
        return MAYBE_CHANGED


MAYBE_CHANGED = Unusable(
    "may have been changed under another name, which a run-time branch or loop chose",
    "choose a copy, such as `a[:] if test else b[:]`, or make the change in each branch",
)


@dataclass
class Region:
    """A branch or loop body being traced, with the earlier state of each outer cell it has set."""

    start: int = field(default_factory=lambda: next(_serial))
    before: dict[Cell, Any] = field(default_factory=dict)

    def undo(self) -> dict[Cell, Any]:
        """Put the cells back as they were, and return what the region had made of them."""
        changes = {cell: cell.state for cell in self.before}
        for cell, state in self.before.items():
            cell.state = state
        return changes


@dataclass
class Scope:
    entry: ir.Block
    site: Callable[[], Hashable]
    fma: bool = True
    fast_math: bool = False
    tile: bool = False
    op_count: float = 0
    regions: list[Region] = field(default_factory=list)
    cells: dict[Hashable, Cell] = field(default_factory=dict)
    discarded: list[range] = field(default_factory=list)  # The births in traces thrown away.
    allocations: dict[Hashable, Allocation] = field(default_factory=dict)
    messages: list[Message] = field(default_factory=list)
    claims: dict[Hashable, int] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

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
        raise CompileError(
            f"{what} belongs to tile kernels, and this is a thread kernel",
            "declare it with @pg.tile_kernel or %%kernel --tile; or index one element, as in x[i]",
        )
    return scope
