"""A facade op's attributes: the schema that checks them, and their form in MLIR."""

from __future__ import annotations

import inspect
import types
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from mlir import ir

from playground import dtypes
from playground.dtypes import DType
from playground.errors import CompileError
from playground.language.generics import written
from playground.language.values import describe

_ACCEPTED: dict[type, type | types.UnionType] = {
    bool: bool | np.bool_,
    int: int | np.integer,
    float: int | float | np.integer | np.floating,
    str: str,
}
_WRONG = object()


@dataclass(frozen=True)
class _AttributeType:
    """A bool, int, float, str or DType, inside `depth` levels of list."""

    element: type
    depth: int = 0
    optional: bool = False

    @classmethod
    def of(cls, annotation: object) -> _AttributeType | None:
        origin, members = typing.get_origin(annotation), typing.get_args(annotation)
        if origin in (types.UnionType, typing.Union) and members[1:] == (types.NoneType,):
            inner = cls.of(members[0])
            return inner and cls(inner.element, inner.depth, optional=True)
        if origin in (list, typing.get_origin(typing.Sequence)) or members[1:] == (...,):
            inner = cls.of(members[0]) if members else None
            return cls(inner.element, inner.depth + 1) if inner and not inner.optional else None
        if annotation is DType or annotation is np.dtype:
            return cls(DType)
        return next((cls(each) for each in _ACCEPTED if each is annotation), None)

    def convert(self, value: object) -> object:
        """The value as a plain Python object of this type, or _WRONG if it does not fit."""
        if value is None and self.optional:
            return None
        if self.depth:
            if not isinstance(value, list | tuple):
                return _WRONG
            items = list(map(_AttributeType(self.element, self.depth - 1).convert, value))
            return _WRONG if any(item is _WRONG for item in items) else items
        if self.element is DType:
            return dtypes.find_dtype(value) or _WRONG
        if not isinstance(value, _ACCEPTED[self.element]):
            return _WRONG
        if isinstance(value, bool) and self.element is not bool:
            return _WRONG
        if self.element is not float and isinstance(value, int | np.integer):
            return self.element(value) if dtypes.i64.wrap(int(value)) == value else _WRONG
        return self.element(value)

    def __str__(self) -> str:
        name = "dtype" if self.element is DType else self.element.__name__
        name = "list[" * self.depth + name + "]" * self.depth
        return f"{name} | None" if self.optional else name


class Schema:
    """The names, types and defaults of an op's attributes, read from its `attributes_schema`."""

    def __init__(
        self, op: str, declaration: Callable[..., object], nearby: Mapping[str, object]
    ) -> None:
        self._op = op
        self._kinds: dict[str, _AttributeType] = {}
        self._defaults: dict[str, object] = {}
        for name, parameter in list(inspect.signature(declaration).parameters.items())[1:]:
            annotation = self._evaluate(parameter, declaration.__globals__, nearby)
            kind = _AttributeType.of(annotation)
            if kind is None or parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
                missing = annotation is parameter.empty
                raise CompileError(
                    f"the attribute `{name}` of {op} "
                    + ("has no annotation" if missing else f"is annotated {written(annotation)}"),
                    "name each attribute, and annotate it as bool, int, float, str, pg.DType, or a "
                    "list of one of them, such as list[int]",
                )
            self._kinds[name] = kind
            if parameter.default is not parameter.empty:
                self._defaults[name] = self._convert(name, parameter.default)
            elif kind.optional:
                self._defaults[name] = None

    def _evaluate(self, parameter: inspect.Parameter, *scopes: Any) -> object:
        annotation = parameter.annotation
        try:
            while isinstance(annotation, str):  # Quoted twice, under postponed annotations.
                annotation = eval(annotation, *scopes)
        except (NameError, AttributeError, SyntaxError, TypeError) as error:
            raise CompileError(
                f"the annotation of the attribute `{parameter.name}` of {self._op}, {annotation}, "
                f"cannot be built: {error}",
                "define its names before the class",
            ) from None
        return annotation

    def _convert(self, name: str, value: object) -> object:
        kind = self._kinds[name]
        converted = kind.convert(value)
        if converted is _WRONG:
            plain = isinstance(value, list | tuple)
            raise CompileError(
                f"the attribute `{name}` of {self._op} must be of type {kind}, but is "
                f"{value if plain else describe(value)}",
                f"pass a compile-time {kind}"
                + (", within the range of i64" if kind.element is int else "")
                + "; what differs from element to element is an input",
            )
        return converted

    def __contains__(self, name: str) -> bool:
        return name in self._kinds

    def check(self, given: Mapping[str, object]) -> dict[str, object]:
        """Every attribute, in the order declared, with defaults filled in."""
        for name in given:
            if name not in self._kinds:
                raise CompileError(
                    f"{self._op} has no attribute `{name}`",
                    f"use one of {', '.join(self._kinds)}"
                    if self._kinds
                    else "declare it as a parameter of attributes_schema",
                )
        values = self._defaults | dict(given)
        for name, kind in self._kinds.items():
            if name not in values:
                raise CompileError(
                    f"{self._op} needs the attribute `{name}`", f"pass {name}=..., of type {kind}"
                )
        return {name: self._convert(name, values[name]) for name in self._kinds}


def element_type(dtype: DType) -> ir.Type:
    """A graph's ops do not say whether they are signed, so its element types do."""
    return ir.IntegerType.get_unsigned(dtype.bits) if dtype.is_unsigned else dtype.ir_type()


def dtype_from(type_: ir.Type) -> DType | None:
    name = str(type_)
    return dtypes.BY_NAME.get("u" + name[2:]) if name[:2] == "ui" else dtypes.from_ir(type_)


def to_mlir(attrs: Mapping[str, object]) -> dict[str, ir.Attribute]:
    return {name: to_attribute(value) for name, value in attrs.items() if value is not None}


def to_attribute(value: object) -> ir.Attribute:
    if isinstance(value, bool):
        return ir.BoolAttr.get(value)
    if isinstance(value, int):
        return ir.Attribute.parse(f"{value} : i{max(64, value.bit_length() + (value > 0))}")
    if isinstance(value, float):
        return ir.FloatAttr.get_f64(value)
    if isinstance(value, str):
        return ir.StringAttr.get(value.encode(errors="surrogatepass"))
    if isinstance(value, DType):
        return ir.TypeAttr.get(element_type(value))
    assert isinstance(value, list), value
    return ir.ArrayAttr.get(list(map(to_attribute, value)))


def from_mlir(attribute: ir.Attribute) -> object:
    """The Python value of an attribute. One of a type that no schema allows is left as it is."""
    if isinstance(attribute, ir.ArrayAttr):
        return list(map(from_mlir, attribute))
    if isinstance(attribute, ir.TypeAttr):
        return dtype_from(attribute.value)
    if isinstance(attribute, ir.IntegerAttr) and not isinstance(attribute, ir.BoolAttr):
        return int(str(attribute).split()[0])  # `.value` stops at 64 bits.
    if isinstance(attribute, ir.StringAttr):
        return attribute.value_bytes.decode(errors="surrogatepass")
    return attribute.value if isinstance(attribute, ir.BoolAttr | ir.FloatAttr) else attribute
