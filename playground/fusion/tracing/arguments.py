"""Takes a fused function's arguments and results apart into leaves, and puts them back together."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from playground.frontend import declarations
from playground.frontend.declarations import Mismatch
from playground.frontend.guards import fingerprint
from playground.fusion import memory
from playground.language import dtypes, kinds
from playground.language.dtypes import DType
from playground.language.generics import Const, TensorAnnotation, written
from playground.language.values import is_constant
from playground.runtime import binding


class Leaf(NamedTuple):
    """An array or a number among the arguments, with the name that the user would write for it."""

    name: str
    value: Any
    annotation: Any


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """A copy of nested tuples, lists, dicts and structs, with `function` of everything else."""
    if kinds.is_struct(value):
        members = kinds.members(value).values()
        return kinds.make_struct(type(value), [map_leaves(function, each) for each in members])
    if type(value) in (tuple, list):
        return type(value)(map_leaves(function, each) for each in value)
    if type(value) is dict:
        return {key: map_leaves(function, each) for key, each in value.items()}
    return function(value)


class Hole:
    """Stands for a leaf, in a copy of the arguments or of the results."""

    __slots__ = ("number",)

    def __init__(self, number: int) -> None:
        self.number = number


def fill(skeleton: Any, leaves: Sequence[Any]) -> Any:
    if type(skeleton) is Hole:
        return leaves[skeleton.number]
    return map_leaves(lambda each: leaves[each.number] if type(each) is Hole else each, skeleton)


@dataclass
class Arguments:
    """Those of one call. `key` has all that its graph depends on, but for sizes and numbers."""

    function: str
    skeleton: dict[str, Any] = field(default_factory=dict)
    leaves: list[Leaf] = field(default_factory=list)
    statics: list[Any] = field(default_factory=list)
    key: list[Any] = field(default_factory=list)

    def add(self, name: str, value: Any, annotation: Any) -> None:
        self.skeleton[name] = self._take(name, value, annotation)

    def _take(self, name: str, value: Any, annotation: Any) -> Any:
        try:
            if type(annotation) is Const:
                return self._static(binding._static(value, annotation).value)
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
        if type(value) is dict:
            self.key.append(fingerprint(list(value)))
            return {k: self._take(f"{name}[{k!r}]", each, None) for k, each in value.items()}
        if type(value) in (tuple, list) or kinds.is_struct(value):
            return self._compound(name, value, annotation)
        return self._static(value)

    def _static(self, value: Any) -> Any:
        self.key.append(fingerprint(value))
        self.statics.append(value)
        return value

    def _leaf(self, leaf: Leaf, key: Any) -> Hole:
        self.key.append(key)
        self.leaves.append(leaf)
        return Hole(len(self.leaves) - 1)

    def _array(self, name: str, value: Any, annotation: Any) -> Hole:
        if type(annotation) is DType:
            raise Mismatch(f"is an array, but is annotated {written(annotation)}")
        array = memory.view(value)
        annotation = annotation if type(annotation) is TensorAnnotation else None
        return self._leaf(Leaf(name, array, annotation), (array.dtype, len(array.shape)))

    def _number(self, name: str, value: Any, annotation: Any) -> Hole:
        if annotation is float:
            value = float(value)
        elif type(annotation) is DType and annotation is not dtypes.i64:
            value = annotation.numpy.type(binding.fit(value, annotation))
        elif type(value) is int or annotation is dtypes.i64:
            value = binding.fit(value, dtypes.i64)
        return self._leaf(Leaf(name, value, None), type(value))

    def _compound(self, name: str, value: Any, annotation: Any) -> Any:
        self.key.append(
            (type(value), len(kinds.members(value) if kinds.is_struct(value) else value))
        )
        if kinds.is_struct(value):
            members = {f".{field}": each for field, each in kinds.members(value).items()}
        else:
            members = {f"[{k}]": each for k, each in enumerate(value)}
        inner = dict(zip(members, declarations.of_members(value, annotation), strict=False))
        taken = [self._take(name + part, each, inner.get(part)) for part, each in members.items()]
        return (
            kinds.make_struct(type(value), taken) if kinds.is_struct(value) else type(value)(taken)
        )


# A bool is a compile-time value, so that `flag is True` works. So is a member of an IntEnum.
_NUMBERS = {int, float, *(dtype.numpy.type for dtype in dtypes.ALL)}
