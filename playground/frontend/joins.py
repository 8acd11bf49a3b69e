"""What a variable can be where two paths meet, and how it crosses the edge of a region.

A *form* describes a set of values. `join` finds the smallest form that holds two others. Only the
parts that really differ become SSA values: `flatten` extracts those, and `rebuild` puts them back.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from mlir import ir
from mlir.dialects import ub

from playground import dtypes
from playground.dtypes import DType, NumberType
from playground.errors import CompileError
from playground.frontend.frames import UNBOUND, KernelList
from playground.frontend.guards import fingerprint
from playground.language import allocation, exact_ints, kinds, values
from playground.language.allocation import Origin
from playground.language.broadcasting import broadcast
from playground.language.casts import cast, literal
from playground.language.dialects import memref
from playground.language.scope import Cell
from playground.language.tensors import Tensor
from playground.language.tiles import Tile, tile_type
from playground.language.values import Scalar, Unusable, Value

# The state that each cell had at the end of one path, where it differs from the present one.
Heap = Mapping[Cell, Any]


class Nothing:
    """The value on a path where it can never be read."""


NOTHING = Nothing()


@dataclass(frozen=True, eq=False)
class Fixed:
    """The same value on every path."""

    value: object
    heap: Heap = field(default_factory=dict)


@dataclass(frozen=True)
class Summary:
    """A compile-time value that stands for all paths: merged facts, or why they cannot merge."""

    value: Origin | Unusable


@dataclass(frozen=True)
class Raw:
    """An SSA value that is not a number."""

    type: ir.Type


@dataclass(frozen=True)
class BoundedInt(NumberType):
    """A Python int whose bounds are known."""

    bounds: exact_ints.Bounds = (0, 0)


@dataclass(frozen=True)
class TileForm:
    """A tile. A number that is joined with one is broadcast to it."""

    dtype: DType
    shape: tuple[int, ...]


# The class of a value that has members, or for a dict its keys.
Kind = type | tuple[object, ...]


@dataclass(frozen=True, eq=False)
class Group:
    """A tuple, list, struct or tensor, with a form for each member."""

    kind: Kind
    members: tuple[Form, ...]
    originals: set[Cell] = field(default_factory=set)  # The lists or tensors that it stands for.


Form = Nothing | Fixed | Summary | NumberType | Raw | TileForm | Group


def form_of(value: object, heap: Heap | None = None) -> Form:
    return NOTHING if value is NOTHING else Fixed(value, heap or {})


def _split(value: object, heap: Heap) -> tuple[Kind, tuple[object, ...]] | None:
    """The kind and the members of a value, if it has members."""
    if isinstance(value, Cell):
        state = heap.get(value, value.state)
        return type(value), state if isinstance(value, KernelList) else (state,)
    if isinstance(value, tuple | list):
        return type(value) if isinstance(value, tuple) else KernelList, tuple(value)
    if isinstance(value, dict):
        return tuple(value), tuple(value.values())
    if kinds.is_struct(value):
        return type(value), tuple(kinds.members(value).values())
    return None


def _assemble(kind: Kind, members: list[Any]) -> object:
    if isinstance(kind, tuple):
        return dict(zip(kind, members, strict=True))
    if issubclass(kind, Tensor):
        return kind.of(members[0])
    return KernelList(members) if kind is KernelList else kinds.make_struct(kind, members)


def _open(form: Form) -> Form:
    """Look one level into a fixed value."""
    if not isinstance(form, Fixed):
        return form
    value = form.value
    if values.is_number(value):
        kind = values.number_type(value)
        bounds = exact_ints.known_bounds(value) if kind == dtypes.WEAK_INT else None
        return BoundedInt(dtypes.i64, True, bounds) if bounds else kind
    if isinstance(value, Tile):
        return TileForm(value.dtype, value.shape)
    if isinstance(value, Value):
        return Raw(value.ir.type)
    if isinstance(value, Origin | Unusable):
        return Summary(value)
    if parts := _split(value, form.heap):
        members = tuple(form_of(member, form.heap) for member in parts[1])
        if not isinstance(value, Cell):
            return Group(parts[0], members)
        older = {alias for alias in value.aliases if alias.serial < value.serial}
        return Group(parts[0], members, older | {value})
    return form


def _rewrite(form: Form, leaf: Callable[[Form], Form]) -> Form:
    """Apply `leaf` throughout. The result `is` the input if nothing changed."""
    if not isinstance(form, Group):
        return leaf(form)
    return _regroup(form, [_rewrite(member, leaf) for member in form.members])


def _regroup(group: Group, members: list[Form]) -> Group:
    same = all(new is old for new, old in zip(members, group.members, strict=True))
    return group if same else replace(group, members=tuple(members))


def loosen(form: Form) -> Form:
    """Let the numbers in a value vary, as those in a variable that a loop assigns will."""
    if isinstance(form, Fixed) and not isinstance(form.value, Cell):
        opened = _open(form)
        return _rewrite(opened, loosen) if isinstance(opened, Group | NumberType) else form
    return forget_bounds(form)


def forget_bounds(form: Form) -> Form:
    """An int that a loop changes could grow without end."""
    return _rewrite(form, lambda leaf: dtypes.WEAK_INT if isinstance(leaf, BoundedInt) else leaf)


def escape(form: Form, region_start: int) -> Form:
    """A form for a value that was made inside a region, and is needed after it."""
    if not isinstance(form, Fixed) or values.is_constant(form.value):
        return form
    if isinstance(form.value, Cell) and form.value.serial < region_start:
        return form
    opened = _open(form)
    if isinstance(opened, Group):
        return _rewrite(opened, lambda member: escape(member, region_start))
    return opened


def forget_values(form: Form) -> Form:
    """Keep the types alone, as a hint for the next time that the same loop is traced."""
    if isinstance(form, Group):
        return Group(form.kind, tuple(map(forget_values, form.members)))
    return NOTHING if isinstance(form, Fixed) else form


def settle_floats(form: Form) -> Form:
    """A weak float that is still weak at the end of a loop's body becomes f32."""
    return _rewrite(
        form, lambda leaf: NumberType(dtypes.f32) if leaf == dtypes.WEAK_FLOAT else leaf
    )


def join(a: Form, b: Form) -> Form:
    """The smallest form that holds both. If `a` holds `b` already, the result is `a` itself."""
    if isinstance(a, Nothing) or isinstance(b, Nothing):
        return b if isinstance(a, Nothing) else a
    if isinstance(a, Fixed) and isinstance(b, Fixed) and _same(a.value, b.value):
        return a
    left, right = _open(a), _open(b)
    for side in (left, right):
        if isinstance(side, Summary) and isinstance(side.value, Unusable):
            return Summary(_ONE_PATH) if side.value is UNBOUND else side
    result: Form | None = None
    if isinstance(left, Group) and isinstance(right, Group):
        if left.kind == right.kind and len(left.members) == len(right.members):
            left.originals.update(right.originals)
            return _regroup(left, list(map(join, left.members, right.members)))
    elif isinstance(left, NumberType | TileForm) and isinstance(right, NumberType | TileForm):
        try:
            result = _join_numbers(left, right)
        except CompileError as error:
            return Summary(Unusable(f"has no one type, since {error.message}", error.fix or ""))
    elif isinstance(left, Raw) and isinstance(right, Raw):
        result = _join_types(left.type, right.type)
    elif isinstance(left, Summary) and isinstance(right, Summary):
        assert isinstance(left.value, Origin) and isinstance(right.value, Origin)
        result = Summary(left.value.merge(right.value))
    if result is None:
        return _conflict(left, right)
    return left if result == left else result


_ONE_PATH = Unusable(
    "is assigned on only some of the paths that lead here",
    "give it a value before the `if` or the loop",
)


def _same(a: object, b: object) -> bool:
    plain = values.is_constant(a) or isinstance(a, str | range)
    return a is b or (plain and fingerprint(a) == fingerprint(b))


def _join_numbers(*forms: NumberType | TileForm) -> Form | None:
    a, b = (form if isinstance(form, NumberType) else NumberType(form.dtype) for form in forms)
    shapes = {form.shape for form in forms if isinstance(form, TileForm)}
    if isinstance(a, BoundedInt) and isinstance(b, BoundedInt):
        return replace(a, bounds=exact_ints.hull(a.bounds, b.bounds))
    a, b = NumberType(a.dtype, a.weak), NumberType(b.dtype, b.weak)
    if not shapes:
        return a.join(b)
    return TileForm(a.join(b).settled, *shapes) if len(shapes) == 1 else None


def _join_types(a: ir.Type, b: ir.Type) -> Raw | None:
    if a == b:
        return Raw(a)
    if not (isinstance(a, ir.MemRefType) and isinstance(b, ir.MemRefType)):
        return None
    dtype = dtypes.from_ir(a.element_type)
    facts = [(each.rank, each.element_type, each.memory_space) for each in (a, b)]
    if dtype is None or facts[0] != facts[1]:
        return None
    sizes = [m if m == n and m >= 0 else None for m, n in zip(a.shape, b.shape, strict=True)]
    pairs = zip(allocation.static_strides(a), allocation.static_strides(b), strict=True)
    strides = [m if m == n else None for m, n in pairs]
    return Raw(allocation.memref_type(dtype, sizes, allocation.space_of(a), strides))


def _conflict(a: Form, b: Form) -> Summary:
    def words(form: Form) -> str:
        if isinstance(form, Fixed):
            return values.describe(form.value)
        if isinstance(form, TileForm):
            return f"a tile of shape {form.shape}"
        if not isinstance(form, Group):
            return f"a number ({form})" if isinstance(form, NumberType) else "another tensor type"
        if isinstance(form.kind, tuple):
            return f"a dict with keys {form.kind}"
        if form.kind in (tuple, KernelList):
            return f"a sequence of {len(form.members)}"
        return "bound to memory" if form.kind.__name__ == "View" else f"a {form.kind.__name__}"

    fix = "give it the same kind of value on every path"
    if isinstance(a, Fixed) and isinstance(b, Fixed):
        fix = "only numbers and tensors can differ at run time: use it inside each branch"
    if isinstance(a, Group) and isinstance(b, Group) and a.kind == b.kind:
        fix = "keep its length fixed; to build a list in a loop, unroll with pg.static_range"
    return Summary(Unusable(f"is {words(a)} on one path and {words(b)} on another", fix))


def ir_types(form: Form) -> list[ir.Type]:
    if isinstance(form, Group):
        return [type_ for member in form.members for type_ in ir_types(member)]
    if isinstance(form, BoundedInt):
        return [dtype.ir_type() for dtype in exact_ints.word_types(form.bounds)]
    if isinstance(form, NumberType):
        return [form.dtype.ir_type()]
    if isinstance(form, TileForm):
        return [tile_type(form.shape, form.dtype)]
    return [form.type] if isinstance(form, Raw) else []


def flatten(value: Any, form: Form, heap: Heap | None = None) -> list[ir.Value]:
    """The SSA values that carry `value` in this form, cast to the form's types."""
    if isinstance(form, Group):
        parts = None if value is NOTHING else _split(value, heap or {})
        members = parts[1] if parts else [NOTHING] * len(form.members)
        pairs = zip(members, form.members, strict=True)
        return [leaf for member, each in pairs for leaf in flatten(member, each, heap)]
    if isinstance(form, BoundedInt):
        return exact_ints.to_words(0 if value is NOTHING else value, form.bounds)
    if isinstance(form, NumberType):
        return [(literal(0, form.dtype) if value is NOTHING else cast(value, form.dtype)).ir]
    if isinstance(form, TileForm):
        return [broadcast(0 if value is NOTHING else value, form.shape, form.dtype).ir]
    if not isinstance(form, Raw):
        return []
    if value is NOTHING:
        return [ub.poison(form.type)]
    return [value.ir if value.ir.type == form.type else memref.cast(form.type, value).ir]


def rebuild(form: Form, leaves: Iterator[ir.Value], start: int) -> object:
    """The inverse of `flatten`. Cells with a serial from `start` on ended with the region."""
    if isinstance(form, Group):
        value = _assemble(form.kind, [rebuild(member, leaves, start) for member in form.members])
        for original in form.originals:
            if isinstance(value, Cell) and original.serial < start:
                value.aliases.add(original)
                original.aliases.add(value)
        return value
    if isinstance(form, BoundedInt):
        return exact_ints.from_words(leaves, form.bounds)
    if isinstance(form, NumberType):
        return Scalar(next(leaves), form.dtype, form.weak)
    if isinstance(form, TileForm):
        return Tile(next(leaves), form.dtype)
    if isinstance(form, Raw):
        return Value(next(leaves))
    return NOTHING if isinstance(form, Nothing) else form.value
