"""Flattens a fused function's arguments and results, and puts them back together.

A leaf is an array or a number. The skeleton is a copy of the tuples, lists, dicts and structs that
held the leaves, with a `Placeholder` where each was.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from playground import dtypes
from playground.dtypes import DType
from playground.frontend import declarations
from playground.frontend.declarations import Mismatch
from playground.frontend.guards import fingerprint
from playground.fusion import memory
from playground.language import kinds
from playground.language.dims import Size
from playground.language.generics import Const, TensorAnnotation, written
from playground.language.values import is_constant
from playground.runtime import binding


class Leaf(NamedTuple):
    """An array or a number among the arguments, with the name that the user would write for it.

    `given` is the caller's own array, and `value` is a View of it. For a number, both are that.
    """

    name: str
    value: Any
    annotation: TensorAnnotation | None
    given: object


Container = list[object] | dict[object, object]


def map_leaves(function: Callable[[object], object], value: object) -> Any:
    """A copy of nested tuples, lists, dicts and structs, with `function` of everything else."""
    if kinds.is_struct(value) and not isinstance(value, Size):
        members = kinds.members(value).values()
        return kinds.make_struct(type(value), [map_leaves(function, each) for each in members])
    if type(value) is tuple or type(value) is list:
        return type(value)(map_leaves(function, each) for each in value)
    if type(value) is dict:
        return {key: map_leaves(function, each) for key, each in value.items()}
    return function(value)


def containers_in(value: object) -> Iterator[Container]:
    """The lists and dicts among nested tuples, lists, dicts and structs, outermost first."""
    if type(value) is list or type(value) is dict:
        yield value
    if type(value) is dict:
        value = list(value.values())
    if type(value) in (tuple, list) or kinds.is_struct(value):
        for member in kinds.members_by_suffix(value).values():
            yield from containers_in(member)


@dataclass(slots=True, eq=False)
class Placeholder:
    """Stands for the leaf with this number, in a skeleton."""

    number: int


def fill(skeleton: object, leaves: Sequence[object]) -> Any:
    """A copy of the skeleton, with its leaves put back."""
    if type(skeleton) is Placeholder:
        return leaves[skeleton.number]
    return map_leaves(
        lambda each: leaves[each.number] if type(each) is Placeholder else each, skeleton
    )


@dataclass
class Arguments:
    """The arguments of one call, flattened.

    `statics` are the compile-time values. `key` has all that the graph depends on, except for the
    sizes of the arrays and the values of the numbers. `containers` are the caller's lists and
    dicts, and `compounds` has by name all that the function gets a copy of. `repeats` maps the
    place of a leaf to that of an earlier one that is the same object. `pinned` has the places of
    the numbers that the function gets as they are.
    """

    function: str
    skeleton: dict[str, object] = field(default_factory=dict)
    leaves: list[Leaf] = field(default_factory=list)
    statics: list[object] = field(default_factory=list)
    key: list[object] = field(default_factory=list)
    containers: list[Container] = field(default_factory=list)
    compounds: dict[str, object] = field(default_factory=dict)
    repeats: dict[int, int] = field(default_factory=dict)
    pinned: list[int] = field(default_factory=list)
    has_out: bool = False

    def add_out(self) -> None:
        """Have each array or number that the function returns traced as a result of its own."""
        self.has_out = True
        self.key.append("out")

    def merge_repeats(self) -> None:
        """Have an object that is passed twice traced as one."""
        if self.repeats:
            return
        first: dict[int, int] = {}
        for place, leaf in enumerate(self.leaves):
            if first.setdefault(id(leaf.given), place) != place:
                self.repeats[place] = first[id(leaf.given)]
        self.key += self.repeats.items()

    def pin(self, place: int) -> None:
        """Have the function traced with this very number, and not with a stand-in for it."""
        number = self.leaves[place].given
        self.pinned.append(place)
        self.key.append((place, id(number), fingerprint(number)))

    def add(self, name: str, value: object, annotation: object) -> None:
        try:
            self.skeleton[name] = self._flatten(name, value, annotation)
        except RecursionError:
            mismatch = Mismatch("contains itself, or is nested too deeply", "pass its arrays alone")
            raise mismatch.at_launch(self.function, name) from None

    def _flatten(self, name: str, value: object, annotation: object) -> object:
        try:
            if type(annotation) is Const:
                self.containers += containers_in(value)
                return self._static(binding.static(value, annotation).value)
            if is_constant(value) and type(annotation) is TensorAnnotation:
                value = np.asarray(value)
            if memory.is_array(value):
                return self._array(name, value, annotation)
            if type(annotation) is TensorAnnotation:
                raise Mismatch(
                    f"is a {type(value).__name__}, but is annotated {annotation}",
                    "make an array of it with np.array(...)",
                )
            if is_constant(value) and type(value) in _NUMBERS:
                return self._number(name, value, annotation)
        except Mismatch as mismatch:
            raise mismatch.at_launch(self.function, name) from None
        if type(value) is dict or type(value) is list:
            self.containers.append(value)
        if type(value) is dict:
            self.compounds[name] = value
            self.key.append(fingerprint(list(value)))
            return {
                key: self._flatten(_item_name(name, key, place), each, None)
                for place, (key, each) in enumerate(value.items())
            }
        if type(value) in (tuple, list) or kinds.is_struct(value):
            return self._compound(name, value, annotation)
        return self._static(value)

    def _static(self, value: object) -> object:
        self.key.append(fingerprint(value))
        self.statics.append(value)
        return value

    def _leaf(self, leaf: Leaf, key: object) -> Placeholder:
        self.key.append(key)
        self.leaves.append(leaf)
        return Placeholder(len(self.leaves) - 1)

    def _array(self, name: str, value: object, annotation: object) -> Placeholder:
        if type(annotation) is DType:
            raise Mismatch(f"is an array, but is annotated {written(annotation)}")
        memory.require_plain(value)
        array = memory.view(value)
        annotation = annotation if type(annotation) is TensorAnnotation else None
        key = array.dtype, len(array.shape), memory.is_immutable(value), type(value) is np.matrix
        return self._leaf(Leaf(name, array, annotation, value), key)

    def _number(self, name: str, value: Any, annotation: object) -> Placeholder:
        if annotation is float:
            value = binding.fit(value, dtypes.f64)
        elif type(annotation) is DType and annotation is not dtypes.i64:
            value = annotation.numpy.type(binding.fit(value, annotation))
        elif annotation is dtypes.i64:
            value = binding.fit(value, dtypes.i64)
        return self._leaf(Leaf(name, value, None, value), type(value))

    def _compound(self, name: str, value: Any, annotation: object) -> object:
        self.compounds[name] = value
        is_struct, members = kinds.is_struct(value), kinds.members_by_suffix(value)
        self.key.append((type(value), len(members)))
        inner = dict(zip(members, declarations.of_members(value, annotation), strict=False))
        items = [self._flatten(name + key, each, inner.get(key)) for key, each in members.items()]
        return kinds.make_struct(type(value), items) if is_struct else type(value)(items)


def _item_name(name: str, key: object, place: int) -> str:
    """Sizes and numbers are looked up by name, so two keys that print alike must not share one."""
    return f"{name}[{key!r}]" if type(key) in (str, int) else f"[*{name}.values()][{place}]"


# A bool is a compile-time value, so that `flag is True` works. So is a member of an IntEnum.
_NUMBERS = {int, float, *(dtype.numpy.type for dtype in dtypes.ALL)}
