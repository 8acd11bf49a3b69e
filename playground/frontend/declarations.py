"""Reads annotations, and binds the generics in them to what the arguments really are."""

from __future__ import annotations

import functools
import inspect
import sys
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar, TypeVarTuple

import numpy as np

from playground import dtypes
from playground.dtypes import DType
from playground.errors import CompileError, LaunchError
from playground.frontend.source import closure_of
from playground.language import checks, kinds
from playground.language.casts import cast
from playground.language.dims import Dim, Size
from playground.language.generics import Const, TensorAnnotation, written
from playground.language.global_tensor import GlobalAddress, GlobalTensor
from playground.language.local_tensor import LocalTensor
from playground.language.tensors import Tensor
from playground.language.values import Scalar, describe, is_number


def normalize(annotation: object) -> object:
    """The one canonical form of an annotation. None means that any value will do."""
    if annotation is Const:
        return Const()
    if annotation in (GlobalTensor, LocalTensor, GlobalAddress):
        return TensorAnnotation(annotation)
    if annotation is np.ndarray:
        return TensorAnnotation(GlobalTensor)
    if annotation is float:  # A Python float stays weak, so that it keeps its precision.
        return float
    return dtypes.find_dtype(annotation) or (None if annotation is Any else annotation)


def read(owner: Any, nearby: Mapping[str, object] | None = None) -> dict[str, Any]:
    """The annotations of a function or a struct, with any strings evaluated.

    `nearby` holds the local names where it was defined, which such a string may use.
    """
    names = dict(nearby or {})
    names |= {each.__name__: each for each in getattr(owner, "__type_params__", ())}
    if isinstance(owner, types.FunctionType):
        names |= closure_of(owner)
        namespace = owner.__globals__
    else:
        namespace = vars(sys.modules.get(owner.__module__, typing))
    result = {}
    for name, annotation in inspect.get_annotations(owner).items():
        text = getattr(annotation, "__forward_arg__", annotation)
        if isinstance(text, str) and name != "return":
            try:
                annotation = eval(text, namespace, names)
            except (NameError, AttributeError, SyntaxError, TypeError) as error:
                raise CompileError(
                    f"the annotation of `{name}`, {text}, cannot be built: {error}",
                    "define its names before the kernel",
                ) from None
        result[name] = normalize(annotation)
    return result


@functools.lru_cache(maxsize=256)
def _field_annotations(struct: type) -> dict[str, object]:
    return read(struct)


def of_members(value: Any, annotation: object) -> Sequence[object]:
    """An annotation for each member of a tuple, a list or a struct."""
    if kinds.is_struct(value):
        struct: type = type(value)
        return list(map(_field_annotations(struct).get, kinds.members(value)))
    members = typing.get_args(annotation)
    if members[1:] == (...,) or typing.get_origin(annotation) is list:
        members = members[:1] * len(value)
    return list(map(normalize, members)) or [None] * len(value)


class Mismatch(Exception):
    """An argument does not fit its annotation. The text continues "argument `x` ..."."""

    def __init__(self, reason: str, fix: str = "pass a value that fits, or change the annotation"):
        super().__init__(reason)
        self.fix = fix

    def at_launch(self, kernel: str, argument: str) -> LaunchError:
        return LaunchError(f"argument `{argument}` of {kernel} {self}", self.fix, argument=argument)


class Generics:
    """What each TypeVar and Dim has been bound to, and by which argument."""

    def __init__(self, same_size: Callable[[str, object, Any, Any], None]) -> None:
        """`same_size(argument, dim, size, expected)` is called for sizes that must be equal."""
        self.values: dict[Any, Any] = {}
        self.binders: dict[object, str] = {}
        self._same_size = same_size

    def bind(self, variable: object, value: Any, name: str) -> None:
        bound = self.values.setdefault(variable, value)
        binder = self.binders.setdefault(variable, name)
        if isinstance(variable, Dim) or isinstance(value, Scalar) or isinstance(bound, Scalar):
            if bound is not value:
                self._same_size(name, variable, value, bound)
        elif isinstance(variable, TypeVarTuple) and any(
            isinstance(n, Scalar) for n in (*value, *bound)
        ):
            for size, expected in zip(value, bound, strict=False):
                self._same_size(name, variable, size, expected)
        elif type(bound) is not type(value) or bound != value:
            raise Mismatch(f"makes {written(variable)} {value}, but `{binder}` made it {bound}")
        allowed = [normalize(each) for each in getattr(variable, "__constraints__", ())]
        if allowed and isinstance(value, DType) and value not in allowed:
            raise Mismatch(f"makes {written(variable)} {value}, which is not one of {allowed}")

    def match_tensor(
        self, annotation: TensorAnnotation, dtype: DType, shape: Sequence[object], name: str
    ) -> None:
        """Check and bind the dtype and the dims."""
        if not isinstance(bound := self.values.get(annotation.dtype, dtype), DType):
            raise Mismatch(
                f"is annotated {annotation}, which as {replace(annotation, dtype=bound)} cannot "
                "be built",
                f"pass a dtype for `{self.binders[annotation.dtype]}`",
            )
        if isinstance(annotation.dtype, TypeVar):
            self.bind(annotation.dtype, dtype, name)
        elif annotation.dtype is not None and annotation.dtype is not dtype:
            raise Mismatch(
                f"has dtype {dtype}, but is annotated {annotation}",
                f"convert it with .astype('{annotation.dtype.numpy}'), or change the annotation",
            )
        dims = annotation.dims_for(len(shape))
        if len(dims) != len(shape):
            raise Mismatch(
                f"has rank {len(shape)}, but is annotated {annotation}, of rank {len(dims)}",
                "reshape it, or change the annotation's dims",
            )
        for variable in annotation.dims or ():
            if isinstance(variable, TypeVarTuple):
                pairs = zip(dims, shape, strict=True)
                self.bind(variable, tuple(size for dim, size in pairs if dim is variable), name)
        for dim, size in zip(dims, shape, strict=True):
            if isinstance(dim, Dim | TypeVar):
                self.bind(dim, size, name)
            elif isinstance(dim, int | Size):
                self._same_size(name, dim, size, dim)


def refuse_expression(size: object) -> None:
    if isinstance(size, Size):
        raise Mismatch(
            f"is annotated with the size {size}, and only a fused function takes expressions there",
            "give that axis its own pg.Dim, and assert the rule in the kernel",
        )


def _require_same_size(name: str, dim: object, size: object, expected: object) -> None:
    refuse_expression(expected)
    if isinstance(size, int) and isinstance(expected, int) and size != expected:
        raise Mismatch(f"has a size of {size} where its annotation needs {dim} = {expected}")
    message = f"`{name}` has a size of {{0}} where its annotation needs {{1}}"
    checks.require(size == expected, "assert", message, "pass matching tensors", size, expected)


def apply_to_helper(
    function: types.FunctionType, arguments: dict[str, object], bindings: dict[object, object]
) -> None:
    """A helper's annotations cast its numbers, check its tensors and bind its generics."""
    generics = Generics(_require_same_size)
    try:
        declared = read(function)
    except CompileError:  # An ordinary function may have annotations meant only for type checkers.
        return
    for name, value in arguments.items():
        annotation = declared.get(name)
        try:
            if isinstance(annotation, DType) and is_number(value):
                if annotation not in (dtypes.i64, dtypes.bool_) or isinstance(value, Scalar):
                    arguments[name] = cast(value, annotation)
            elif isinstance(annotation, TypeVar) and isinstance(value, Scalar):
                generics.values.setdefault(annotation, value.dtype)
                generics.binders.setdefault(annotation, name)
            elif isinstance(annotation, Const) and isinstance(value, Scalar):
                raise Mismatch(f"is {describe(value)}, but is annotated {annotation}")
            elif isinstance(annotation, Const) and isinstance(annotation.of, TypeVar):
                generics.bind(annotation.of, value, name)
            elif (
                isinstance(annotation, TensorAnnotation) and annotation.holder is not GlobalAddress
            ):
                if not isinstance(value, Tensor):
                    raise Mismatch(f"is {describe(value)}, but is annotated {annotation}")
                generics.match_tensor(annotation, value.dtype, value.shape, name)
        except Mismatch as mismatch:
            message = f"argument `{name}` of {function.__name__} {mismatch}"
            raise CompileError(message, mismatch.fix) from None
    bindings.update(generics.values)
