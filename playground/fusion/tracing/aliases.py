"""In-place updates in a graph whose values never change. This is known as functionalization.

Arrays that share elements in NumPy share a `Buffer` here, and each is an `Alias` of it: the chain
of view ops that leads from the whole buffer to that array. A write undoes the chain, which gives
the buffer a new value. The other aliases then apply their own chains to that value.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from playground.backends import strides
from playground.dtypes import u8
from playground.errors import CompileError
from playground.fusion import memory
from playground.fusion.graph import elementwise, operations
from playground.fusion.graph.builder import current_builder
from playground.fusion.graph.nodes import Node, Op, Value
from playground.fusion.graph.sizes import Bindings, value_of
from playground.runtime import foreign
from playground.runtime.views import View
from playground.sources import Span

# A copy's op is among these for `np.broadcast_to`, which gives a read-only view.
_VIEW_OPS = (*Op.VIEWS, Op.BITCAST, Op.COPY)


@dataclass(eq=False)
class Buffer:
    """The elements that an array owns, and shares with its views."""

    value: Value
    argument: str = ""  # Its name, if it is the caller's array.
    immutable: bool = False
    aliases: list[Alias] = field(default_factory=list)
    # The buffers that NumPy may or may not have made one, and whether one of them was written.
    relatives: list[Buffer] = field(default_factory=list)
    in_doubt: bool = False
    # How many ops the graph had at the first write, and the lines of that write.
    first_write: tuple[int, list[Span]] | None = None
    _views: set[Node] = field(default_factory=set)  # The reshapes that are known to be views.

    def assign(self, value: Value) -> None:
        builder = current_builder()
        for other in self.relatives:
            other.in_doubt = other is not self
            if other.in_doubt and other.argument:
                raise _in_doubt(f"this write may or may not change the argument `{other.argument}`")
        self.value = value
        self.first_write = self.first_write or (len(builder.nodes), builder.spans(builder.frames()))

    def separate_copies(self) -> None:
        """Give a buffer of its own to each reshape that NumPy would not certainly make a view.

        This waits for a write, since it makes the trace depend on the strides of an argument.
        """
        buffers: dict[Node, Buffer] = {}
        for alias in list(self.aliases):
            path = alias.path
            for k, node in enumerate(path):
                if node.op != Op.RESHAPE or node in self._views:
                    continue
                if node not in buffers:
                    is_view = self._is_view(path[: k + 1])
                    if is_view:
                        self._views.add(node)
                        continue
                    buffers[node] = Buffer(_replay(self.value, path[: k + 1])[-1])
                    if is_view is None:
                        self.relate(buffers[node])
                self.aliases.remove(alias)
                alias.attach(buffers[node], path[k + 1 :])
                break

    def _is_view(self, path: Sequence[Node]) -> bool | None:
        """Whether the reshape that ends `path` is a view. None if NumPy's layout is not known."""
        whole = path[0].inputs[0]
        if len(path[-1].inputs[0].shape) <= 1:
            return True
        if not self.argument and len(whole.shape) > 1:
            return None
        return current_builder().sizes.fix(partial(_has_strides, whole, self.argument, path))

    def relate(self, other: Buffer) -> None:
        self.relatives = other.relatives = self.relatives or [self]
        self.relatives.append(other)


class Alias:
    """One array's way to the elements of a buffer. `path` has the ops that make the view."""

    def __init__(self, buffer: Buffer, path: tuple[Node, ...] = ()) -> None:
        self.attach(buffer, path)
        # The buffer's value when this array was last read, and this array's value then.
        self._seen = buffer.value, buffer.value

    def attach(self, buffer: Buffer, path: tuple[Node, ...]) -> None:
        self.buffer, self.path = buffer, path
        buffer.aliases.append(self)

    def view(self, value: Value) -> Alias:
        """The alias for a value that view ops have just made of this array."""
        own, added, step = self.read(), [], value
        while step is not own:
            assert step.node and step.node.op in _VIEW_OPS
            added.append(step.node)
            step = step.node.inputs[0]
        alias = Alias(self.buffer, (*self.path, *reversed(added)))
        alias._seen = self.buffer.value, value
        return alias

    def read(self) -> Value:
        if self.buffer.in_doubt:
            raise _in_doubt("an earlier write may or may not have changed this array")
        if self._seen[0] is not self.buffer.value:
            self._seen = self.buffer.value, _replay(self.buffer.value, self.path)[-1]
        return self._seen[1]

    def write(self, value: Value) -> None:
        """Replace the elements by a value of the same dtype and shape."""
        self.read()
        buffer = self._settled_buffer()
        if any(node.op == Op.COPY for node in self.path):
            raise CompileError("what np.broadcast_to gives is read-only", "write to a copy of it")
        whole, sources = value, _replay(buffer.value, self.path)[:-1]
        for node, source in zip(reversed(self.path), reversed(sources), strict=True):
            whole = _undo(node, source, whole)
        buffer.assign(whole)
        self._seen = whole, value

    def may_share_with(self, other: Alias) -> None:
        """Note that NumPy may have made `other`, which has a new buffer, a view of this array."""
        self._settled_buffer().relate(other.buffer)

    def _settled_buffer(self) -> Buffer:
        """Its buffer, once each reshape on the way to this array is known to be a view or not."""
        buffer = None
        while buffer is not self.buffer:
            buffer = self.buffer
            buffer.separate_copies()
        return buffer

    def is_same_view(self, other: Alias) -> bool:
        """Whether the two certainly have the same elements in the same places."""
        if self.buffer is not other.buffer or len(self.path) != len(other.path):
            return False
        return all(
            a is b or (a.op == b.op != Op.RESHAPE and _steps(a) == _steps(b))
            for a, b in zip(self.path, other.path, strict=True)
        )


def _steps(node: Node) -> object:
    return node.attrs, node.result.shape, node.result.dtype


def _in_doubt(problem: str) -> CompileError:
    return CompileError(
        f"{problem}: a reshape gives a view or a copy, as ravel does, and the layout decides which",
        "write before reshaping, or put .copy() after the reshape to keep the two arrays apart",
    )


def _replay(value: Value, path: Sequence[Node]) -> list[Value]:
    """A value, and what each op of the path makes of it in turn."""
    values = [value]
    for node in path:
        result = replace(node.result, name="", node=None)
        current_builder().append(node.op, [values[-1]], [result], node.attrs, node.payload)
        values.append(result)
    return values


def _undo(node: Node, source: Value, part: Value) -> Value:
    """The new value of `source`, once `part` is written to the view that `node` makes of it."""
    builder = current_builder()
    if node.op == Op.RESHAPE:
        return builder.add(Op.RESHAPE, [part], part.dtype, source.shape)
    if node.op == Op.BITCAST:
        return elementwise.bitcast(part, source.dtype)
    if node.op == Op.REARRANGE:
        axes = node.attrs["axes"]
        inverse = [axes.index(k) if k in axes else -1 for k in range(len(source.shape))]
        return operations.rearrange(part, inverse)
    start = operations.size_as_value(node.payload)
    launch = partial(memory.insert_slice, node.attrs["axis"], node.attrs["step"])
    inputs, callee = [source, part, start], "the write to a slice"
    return builder.add(Op.LAUNCH, inputs, source.dtype, source.shape, launch, callee=callee)


def _has_strides(whole: Value, argument: str, path: Sequence[Node], bindings: Bindings) -> bool:
    """Whether strides can describe the end of `path`. A buffer that is no argument is dense."""

    def shape_of(value: Value) -> tuple[int, ...]:
        return tuple(value_of(size, bindings) for size in value.shape)

    steps = bindings[argument] if argument else strides.row_major(shape_of(whole), 1)
    # The address is made up. As an array on a GPU, it gets no NumPy array over that.
    layout = foreign.describe(1, u8, shape_of(whole), steps, True, None, on_gpu=True)
    view: View | None = View(layout)
    for node in path:
        if view is None or view.size == 0:
            break
        shape = shape_of(node.result)
        if node.op == Op.RESHAPE:
            view = view.reshaped(shape)
        elif node.op == Op.SLICE:
            axis = node.attrs["axis"]
            view = memory.slice_of(view, axis, 0, shape[axis], node.attrs["step"])
        elif node.op == Op.REARRANGE:
            view = memory.rearrange(view, node.attrs["axes"], shape)
        else:
            view = view.broadcast_to(shape)
    return view is not None
