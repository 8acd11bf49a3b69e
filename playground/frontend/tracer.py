"""The state of one trace, and the interface through which the front end's visitors recurse.

Statements hold expressions, which call functions, which hold statements. The modules that visit
these reach each other through the abstract methods of `Tracer`, which trace.py implements.
"""

from __future__ import annotations

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

from mlir import ir

from playground import limits
from playground.errors import CompileError
from playground.frontend import host, host_limits
from playground.frontend.frames import BUILT_IN_SEQUENCES, Flow, Frame, computed
from playground.frontend.guards import PLAIN, members_of
from playground.frontend.joins import Form
from playground.ir import edit
from playground.ir.locations import location_of, spans_of
from playground.language import kinds
from playground.language.scope import Scope, next_serial
from playground.language.threads import require_unrollable
from playground.language.values import Scalar, describe
from playground.sources import Sources, Span

_Result = TypeVar("_Result")
_MOST_HOVER_ITEMS = 1000


class Tracer(ABC):
    """An interpreter of a kernel's syntax tree: its call stack, its position and its limits."""

    def __init__(
        self, entry: ir.Block, sources: Sources, *, fma: bool, fast_math: bool, tile: bool
    ) -> None:
        self.scope = Scope(entry, self.site, fma, fast_math, tile)
        self.sources = sources
        self.watcher = host_limits.LimitedWatcher()
        self.guards = self.watcher.guards
        self.frames: list[Frame] = []
        # For each loop's site, the forms that it carried when it was last traced. See loop_ops.py.
        self.loop_hints: dict[Hashable, dict[Hashable, Form]] = {}
        self.raw_ops: list[tuple[str, list[Span]]] = []
        self._callers: list[ir.Location | None] = []
        self._locations: dict[tuple[str, ast.AST], ir.Location] = {}
        self._node: ast.AST | None = None
        self._path: tuple[Hashable, ...] = ()
        self._statements = 0
        self._made_at: dict[int, int] = {}

    @abstractmethod
    def evaluate(self, node: ast.expr) -> Any:
        """The value of an expression."""

    @abstractmethod
    def condition(self, node: ast.expr) -> bool | Scalar:
        """The truth of an expression."""

    @abstractmethod
    def run(self, body: Sequence[ast.stmt], last: bool = False) -> Flow:
        """Trace statements. `last` says that nothing follows them in the loop body or function."""

    @abstractmethod
    def assign(self, target: ast.expr, value: object) -> None:
        """Trace `target = value`."""

    @abstractmethod
    def call(self, callee: object, args: Sequence[object], kwargs: dict[str, object]) -> Any:
        """Trace a call of anything that a kernel may call."""

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    @property
    def node(self) -> ast.AST | None:
        """The expression or the statement that is being traced."""
        return self._node

    def site(self) -> Hashable:
        """Names this point of the trace: the code, the calls to it, and the unrolled iterations."""
        return self._path, self._node

    @contextmanager
    def at(self, node: ast.expr | ast.stmt) -> Iterator[None]:
        """Ops built inside carry this node's location, and errors raised inside quote it."""
        outer, self._node = self._node, node
        label = self.frame.label
        location = self._location(label, node) if label else edit.current_location()
        try:
            with location:
                try:
                    yield
                except (MemoryError, RecursionError) as error:
                    raise _exhausted(error) from None
        except CompileError as error:
            error.quotes = error.quotes or tuple(self.sources.quote(spans_of(location)))
            raise
        finally:
            self._node = outer

    def _location(self, label: str, node: ast.expr | ast.stmt) -> ir.Location:
        if (label, node) not in self._locations:  # An unrolled loop meets a node many times.
            self._locations[label, node] = location_of(span_of(self.sources, label, node))
        here, caller = self._locations[label, node], self._callers[-1]
        return here if caller is None else ir.Location.callsite(here, [caller])

    @contextmanager
    def inside(self, frame: Frame, is_call: bool = True) -> Iterator[None]:
        """Enter a function's frame, or a comprehension's, which is not a call."""
        caller = ir.Location.current if self.frames else None
        self._callers.append(caller if is_call else self._callers[-1])
        self.frames.append(frame)
        with self.unrolled(self._node):
            yield
        self.frames.pop()
        self._callers.pop()

    @contextmanager
    def unrolled(self, iteration: Hashable) -> Iterator[None]:
        """Give the code inside a site of its own, as one of several copies of the same node."""
        outer, self._path = self._path, (*self._path, iteration)
        yield
        self._path = outer

    def on_host(self, function: Callable[..., _Result], *operands: object) -> _Result:
        """Let Python work on these values, and guard whatever it reads from them."""
        if PLAIN.issuperset(map(type, operands)):
            return host.on_host(function, *operands)
        with self.reading(*operands):
            return host.on_host(function, *operands)

    def reading(self, *operands: object) -> AbstractContextManager[None]:
        """Python, or the language's own code, may look inside a value only within this."""
        others = [
            each
            for each in operands
            if type(each) not in PLAIN and not isinstance(each, host.RUN_TIME)
        ]
        for operand in others:
            if isinstance(operand, Iterator) and not self.watcher.is_made_by_trace(operand):
                raise CompileError(
                    f"a kernel cannot use {describe(operand)}, because compiling would use it up",
                    "make a list of it outside the kernel",
                )
        return self.watcher.reading(*others) if others else nullcontext()

    def note_made(self, value: object) -> None:
        """Record that Python has made this container or iterator for the kernel alone."""
        self.watcher.note_made_by_trace(value)
        self._made_at[id(value)] = next_serial()

    def is_older_than_region(self, value: object) -> bool:
        """Whether such a value was made outside the run-time branch or loop being traced."""
        regions = self.scope.regions
        return bool(regions) and self._made_at[id(value)] < regions[-1].start

    def note_type(self, name: str, line: int, value: object) -> None:
        """Record a variable's type for the explorer. If a loop is traced again, the last wins."""
        if self.frame.label:
            self.sources.types[self.frame.label, line, name] = _hover_text(value)

    def count_statement(self) -> None:
        self._statements += 1
        if self._statements > limits.TRACED_STATEMENTS:
            raise CompileError(
                f"unrolling and inlining went past {limits.TRACED_STATEMENTS:,} statements",
                "use range in place of pg.static_range, and loops in place of recursion",
            )

    def unroll(self, sequence: object) -> Sequence[Any]:
        """The items of a sequence whose length is known now."""
        if not isinstance(sequence, Iterable):
            raise CompileError(
                f"{describe(sequence)} is not a sequence that can be unpacked or looped over",
                "to count up to n, write `for i in range(n):`",
            )
        if isinstance(sequence, range):
            require_unrollable(sequence)
        # The guard through which a tuple or a list was reached covers its items.
        with self.reading(None if type(sequence) in BUILT_IN_SEQUENCES else sequence):
            items = host.on_host(host.drain, host.on_host(iter, sequence))
        return tuple(map(computed, items))


def _hover_text(value: object) -> str:
    """The explorer's text spells out the members of a short sequence, at every depth."""
    is_short = len(members_of(value) or ()) in range(1, 17)
    if is_short and host_limits.count_items(value) > _MOST_HOVER_ITEMS:
        return describe(value)
    return kinds.hover_text(value)


def _exhausted(error: MemoryError | RecursionError) -> CompileError:
    if isinstance(error, MemoryError):
        return CompileError(
            "Python ran out of memory while it worked out this value",
            "keep large data in an array, and pass that as an argument",
        )
    return CompileError(
        "Python's recursion went too deep while it worked out this value",
        "look for a function or a property that calls itself, or a list that holds itself",
    )


def span_of(sources: Sources, label: str, node: ast.expr | ast.stmt | ast.arg) -> Span:
    """A node's span, cut off at the end of its first line."""
    end = node.end_col_offset or 0
    if node.end_lineno != node.lineno:
        text = sources.functions[label]
        end = len(text.lines[node.lineno - text.first_line].encode())
    return Span(label, node.lineno, node.col_offset, end)
