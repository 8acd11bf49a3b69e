"""The interpreter that walks a kernel's syntax tree: its stack, its position and its budget."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from mlir import ir

from playground import limits
from playground.errors import CompileError
from playground.frontend import branches, calls, expressions, statements
from playground.frontend.frames import Flow, Frame, computed
from playground.frontend.guards import Guards
from playground.frontend.joins import Form
from playground.frontend.python_builtins import Builtins
from playground.ir.locations import location_of, spans_of
from playground.language import kinds
from playground.language.scope import Scope
from playground.language.threads import require_unrollable
from playground.language.values import Scalar, describe
from playground.sources import Sources, Span


class Tracer:
    def __init__(self, entry: ir.Block, sources: Sources, **options: bool) -> None:
        self.scope = Scope(entry, self.site, **options)  # type: ignore[arg-type]
        self.sources = sources
        self.guards = Guards()
        self.builtins = Builtins(self)
        self.frames: list[Frame] = []
        self.loop_hints: dict[Hashable, dict[Hashable, Form]] = {}
        self.raw_ops: list[tuple[str, list[Span]]] = []
        self._callers: list[ir.Location | None] = []
        self._node: ast.AST | None = None
        self._path: tuple[Hashable, ...] = ()
        self._statements = 0

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    def site(self) -> Hashable:
        """Names this point of the trace: the code, the calls to it, and the unrolled turns."""
        return self._path, self._node

    @contextmanager
    def at(self, node: ast.expr | ast.stmt) -> Iterator[None]:
        """Ops built inside carry this node's location, and errors raised inside quote it."""
        outer, self._node = self._node, node
        label = self.frame.label
        location = ir.Location.current
        if label:
            location = location_of(span_of(self.sources, label, node), self._callers[-1])
        try:
            with location:
                yield
        except CompileError as error:
            error.quotes = error.quotes or tuple(self.sources.quote(spans_of(location)))
            raise
        finally:
            self._node = outer

    @contextmanager
    def inside(self, frame: Frame, is_call: bool = True) -> Iterator[None]:
        caller = ir.Location.current if self.frames else None
        self._callers.append(caller if is_call else self._callers[-1])
        self.frames.append(frame)
        with self.unrolled(self._node):
            yield
        self.frames.pop()
        self._callers.pop()

    @contextmanager
    def unrolled(self, turn: Hashable) -> Iterator[None]:
        outer, self._path = self._path, (*self._path, turn)
        yield
        self._path = outer

    def note_type(self, name: str, line: int, value: Any) -> None:
        """For the explorer. A loop may be traced again with wider types, so the last one counts."""
        if self.frame.label:
            self.sources.types[self.frame.label, line, name] = kinds.hover_text(value)

    def count_statement(self) -> None:
        self._statements += 1
        if self._statements > limits.TRACED_STATEMENTS:
            raise CompileError(
                f"unrolling and inlining went past {limits.TRACED_STATEMENTS:,} statements",
                "use range in place of pg.static_range, and loops in place of recursion",
            )

    def unroll(self, sequence: Any) -> Sequence[Any]:
        """The items of a sequence whose length is known now."""
        if not isinstance(sequence, Iterable):
            raise CompileError(
                f"{describe(sequence)} is not a sequence that can be unpacked or looped over",
                "to count up to n, write `for i in range(n):`",
            )
        if isinstance(sequence, range):
            require_unrollable(sequence)
        calls.watch_arrays(self, [sequence])
        return tuple(map(computed, calls.adopt(iter(sequence))))

    def evaluate(self, node: ast.expr) -> Any:
        return expressions.evaluate(self, node)

    def condition(self, node: ast.expr) -> bool | Scalar:
        return expressions.condition(self, node)

    def choose(self, test: bool | Scalar, *sides: Callable[[], Any]) -> Any:
        return branches.choose(self, test, *sides)

    def run(self, body: Sequence[ast.stmt], last: bool = False) -> Flow:
        return statements.run(self, body, last)

    def assign(self, target: ast.expr, value: Any) -> None:
        statements.assign(self, target, value)


def span_of(sources: Sources, label: str, node: ast.expr | ast.stmt | ast.arg) -> Span:
    """A node's span, cut off at the end of its first line."""
    end = node.end_col_offset or 0
    if node.end_lineno != node.lineno:
        text = sources.functions[label]
        end = len(text.lines[node.lineno - text.first_line].encode())
    return Span(label, node.lineno, node.col_offset, end)
