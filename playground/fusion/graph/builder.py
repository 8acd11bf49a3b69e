"""The builder of the graph being traced. Ops find it through `current_builder()`."""

from __future__ import annotations

import contextlib
import itertools
import sys
import types
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from playground import limits
from playground.dtypes import DType
from playground.errors import CompileError, Error
from playground.frontend import source
from playground.fusion.graph.nodes import Attrs, Extent, Graph, Node, Shape, Value
from playground.fusion.graph.sizes import Sizes
from playground.language import dims, dispatch
from playground.runtime import observers
from playground.sources import Sources, Span

_T = TypeVar("_T")
_current: ContextVar[Builder | None] = ContextVar("graph_builder", default=None)
_OUR_PACKAGES = ("playground.fusion", "playground.language", "playground.ops", "contextlib")
# What Python raises at a mistake. An exception of the user's own class passes through as it is.
_PYTHON_ERRORS = {AssertionError, AttributeError, IndexError, KeyError, NameError, OverflowError}
_PYTHON_ERRORS |= {TypeError, UnboundLocalError, ValueError, ZeroDivisionError, RecursionError}


class Builder:
    """Collects the nodes of a graph, and notes which line of the user's code added each.

    Two hooks come from the layer above. `call` adds the ops for a function such as `pg.sum`, given
    its name. `as_number` makes a number of a size, for expressions such as `1 / N`.
    """

    def __init__(
        self, sizes: Sizes, call: Callable[..., Any], as_number: Callable[[Extent], object]
    ) -> None:
        self.sizes, self.call, self._as_number = sizes, call, as_number
        self.sources = Sources()
        self.nodes: list[Node] = []
        # Arrays that the function reads from a global or a closure, by id. They are inputs too.
        self.captured: dict[int, tuple[object, Value]] = {}
        self.snapshots: dict[int, np.ndarray] = {}  # The elements of each when it was captured.
        # Whether operators and casts follow a kernel's rules for dtypes, and not NumPy's.
        self.kernel_rules = False
        self.differs_for_matrix = False  # Whether it has a `*` or `**` that np.matrix redefines.
        self.math_takes_symbols = False  # Whether the trace runs copies from `math_module`.
        self._outer: list[Span] = []  # The lines from which the code being run was called.
        self._base: types.FrameType | None = None  # The frame of the innermost `run`.

    def add(
        self,
        op: str,
        inputs: Sequence[Value],
        dtype: DType,
        shape: Shape,
        payload: object = None,
        **attrs: object,
    ) -> Value:
        """Append an op with one result."""
        return self.append(op, inputs, [Value(dtype, shape)], attrs, payload).result

    def append(
        self,
        op: str,
        inputs: Sequence[Value],
        results: Sequence[Value],
        attrs: Attrs,
        payload: object = None,
    ) -> Node:
        if len(self.nodes) >= limits.GRAPH_OPS:
            raise CompileError(
                f"the fused function has more than {limits.GRAPH_OPS:,} ops",
                "fuse the body of the loop, and call that many times",
            )
        spans = self.spans(self.frames())
        self.nodes.append(Node(op, list(inputs), list(results), attrs, spans, payload))
        return self.nodes[-1]

    def finish(self, name: str, inputs: Sequence[Value], outputs: Sequence[Value]) -> Graph:
        """The graph of what has been added, without dead ops, and with equal sizes named alike."""
        captured = (value for _, value in self.captured.values() if value not in inputs)
        graph = Graph(name, [*inputs, *captured], self.nodes, list(outputs))
        graph.prune()
        for value in (*graph.inputs, *(each for node in graph.nodes for each in node.results)):
            value.shape = tuple(map(self.sizes.resolve, value.shape))
        return graph

    def frames(self) -> Iterator[tuple[types.FrameType, int]]:
        """The user's running functions and the instruction that each is at, innermost first."""
        frame: types.FrameType | None = sys._getframe()
        while frame and frame is not self._base:
            if not _is_ours(frame):
                yield frame, frame.f_lasti
            frame = frame.f_back

    def spans(self, frames: Iterator[tuple[types.FrameType, int]]) -> list[Span]:
        found = (self._span(frame.f_code, offset) for frame, offset in frames)
        return [*filter(None, found), *self._outer]

    def label(self, code: types.CodeType) -> str | None:
        """Register a function's source, and return its label. None if it has no source."""
        with contextlib.suppress(CompileError):
            text = source.source_of_code(code, code.co_filename).text
            if text.first_line == code.co_firstlineno:  # If it has moved, its positions are wrong.
                return self.sources.label(text)
        return None

    def _span(self, code: types.CodeType, offset: int) -> Span | None:
        line, last, start, end = next(itertools.islice(code.co_positions(), offset // 2, None))
        label = self.label(code)
        if label is None or line is None:
            return None
        if last != line or end is None:
            text = self.sources.functions[label]
            end = len(text.lines[line - text.first_line].encode())
        return Span(label, line, start or 0, end)

    def run(self, outer: Sequence[Span], function: Callable[..., _T], /, *args: object) -> _T:
        """Call a function that adds ops, as if from the lines `outer`. Errors quote user code."""
        before = self._outer, self._base
        self._outer, self._base = list(outer), sys._getframe()
        settings: dict[ContextVar[Any], Any] = {
            _current: self,
            dims.as_number: self._as_number,
            dispatch.maker: self.call,
            # What the function launches on real arrays is part of its trace, so it must run.
            observers.of_thread: observers.without_dry_runs(),
        }
        tokens = [variable.set(value) for variable, value in settings.items()]
        try:
            return function(*args)
        except Exception as error:
            if not isinstance(error, Error) and type(error) not in _PYTHON_ERRORS:
                raise
            quotes = self.sources.quote(self.spans(reversed(list(_frames_of(error.__traceback__)))))
            if not isinstance(error, Error):
                message = ": ".join(filter(None, (type(error).__name__, str(error))))
                raise CompileError(message, "correct this line, or the arguments", quotes) from None
            error.quotes = error.quotes or tuple(quotes)
            raise
        finally:
            for token in tokens:
                token.var.reset(token)
            self._outer, self._base = before


def _is_ours(frame: types.FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith(_OUR_PACKAGES)


def _frames_of(entry: types.TracebackType | None) -> Iterator[tuple[types.FrameType, int]]:
    while entry:
        if not _is_ours(entry.tb_frame):
            yield entry.tb_frame, entry.tb_lasti
        entry = entry.tb_next


def active_builder() -> Builder | None:
    return _current.get()


def current_builder(owner: Builder | None = None) -> Builder:
    """The builder of the trace in progress, which must be `owner` if one is given."""
    builder = _current.get()
    if builder is None or owner not in (None, builder):
        raise CompileError(
            "this value belongs to one trace of a fused function, and was used outside it",
            "return it from the function, and use the array that the call gives",
        )
    return builder
