"""The dialect proxy: any op of any MLIR dialect, called with the language's own values."""

from __future__ import annotations

import enum
import functools
import inspect
import types
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from mlir import ir

from playground import dtypes
from playground.dtypes import DType
from playground.errors import CompileError
from playground.ir import edit
from playground.ir.constants import constant
from playground.language import fork_probe, op_signature, scope
from playground.language.tiles import Tile
from playground.language.values import (
    MemoryHandle,
    Number,
    Scalar,
    Value,
    as_scalar,
    describe,
    is_constant,
    is_weak_scalar,
    number_type,
)


class DialectProxy:
    """Wraps a dialect module, so that its builders take and return language values."""

    def __init__(self, module: types.ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name == "_module":  # Not set yet: `copy` looks up attributes on an empty instance.
            raise AttributeError(name)
        member = getattr(self._module, name)
        if op_signature.is_op_class(member):
            member = _wrap_class(member, self._module)
        elif callable(member) and not isinstance(member, type | enum.Enum):
            member = _wrap_function(member, self._module)
        if not name.startswith("__"):
            setattr(self, name, member)
        return member

    def __dir__(self) -> list[str]:
        return dir(self._module)

    def __repr__(self) -> str:
        return f"DialectProxy({self._module.__name__})"


class OpClass(type):
    """The metaclass of a wrapped op class. Calls and `isinstance` go to the upstream class."""

    __wrapped__: type
    builder: Builder

    def __call__(cls, *args: object, **kwargs: object) -> object:
        return cls.builder(args, kwargs)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls.__wrapped__)

    def __subclasscheck__(cls, subclass: type) -> bool:
        return issubclass(getattr(subclass, "__wrapped__", subclass), cls.__wrapped__)

    def __getattr__(cls, name: str) -> object:
        return getattr(cls.__wrapped__, name)

    def __dir__(cls) -> list[str]:
        return dir(cls.__wrapped__)


@functools.cache
def _wrap_class(op_class: type, module: types.ModuleType) -> OpClass:
    builder = Builder(op_class, module)
    members: dict[str, object] = {"__doc__": op_class.__doc__, "__module__": op_class.__module__}
    members |= {"__wrapped__": op_class, "__signature__": builder.signature, "builder": builder}
    return OpClass(op_class.__name__, (), members)


@functools.cache
def _wrap_function(
    function: Callable[..., object], module: types.ModuleType
) -> Callable[..., object]:
    builder = Builder(function, module)

    @functools.wraps(function)
    def build(*args: object, **kwargs: object) -> object:
        return builder(args, kwargs)

    build.builder = builder  # type: ignore[attr-defined]
    return build


class Builder:
    """Converts the arguments of one upstream callable, calls it once, and converts its results."""

    def __init__(self, target: Callable[..., object], module: types.ModuleType) -> None:
        self.target = target
        self.module = module
        self.name = f"{module.__name__.rpartition('.')[2]}.{getattr(target, '__name__', 'op')}"
        self.signature = op_signature.signature_of(target)
        self.parameters = list(self.signature.parameters) if self.signature else []

    def __call__(self, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
        # Where the op goes: its location and its insertion point, if the caller gave them.
        place: dict[str, Any] = {key: kwargs.pop(key) for key in ("loc", "ip") if key in kwargs}
        for key, value in zip(self.parameters, args, strict=False):
            if key in ("loc", "ip") and op_signature.takes(self.target, key):
                place[key] = value
        kernel = scope.current()
        if kernel:
            kernel.count_op()
        elif not (place or ir.Context.current) and self.module.__name__.startswith("mlir."):
            scope.require_kernel(self.name)
        leaves = _leaves(*args, *kwargs.values())
        with place.get("loc") or nullcontext(), place.get("ip") or nullcontext():
            convert = functools.partial(self._convert, leaves, place)
            names = self.parameters + [""] * len(args)
            positional = [convert(name, value) for name, value in zip(names, args, strict=False)]
            keywords = {name: convert(name, value) for name, value in kwargs.items()}
            for key, value in place.items():
                if op_signature.takes(self.target, key) and key not in names[: len(args)]:
                    keywords[key] = value
            result = self.target(*positional, **keywords)
        return language_value(result, _is_unsigned(leaves)) if kernel else result

    def _convert(
        self, leaves: list[object], place: dict[str, Any], name: str, value: object
    ) -> object:
        if isinstance(value, Value):
            if is_weak_scalar(value) and self._is_operand(name):
                return self._operand(value, name, leaves)
            return value.ir_value(**place)
        if isinstance(value, DType):
            return value.ir_type()
        if is_constant(value):
            return self._operand(value, name, leaves) if self._is_operand(name) else value
        if hasattr(value, "ir_value") and not isinstance(value, type):
            method = value.ir_value
            return method(**{k: v for k, v in place.items() if op_signature.takes(method, k)})
        if isinstance(value, dict):
            return {key: self._convert(leaves, place, name, item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            items = [self._convert(leaves, place, name, item) for item in value]
            if hasattr(value, "_make"):
                return value._make(items)
            return tuple(items) if isinstance(value, tuple) else items
        return value

    def _is_operand(self, name: str) -> bool:
        return name in op_signature.operands_of(self.target, self.module)

    def _operand(self, number: Number, name: str, leaves: list[object]) -> ir.Value:
        """A Python number, or a weak one, in a place where the op wants an SSA value."""
        kind = number_type(number)
        wanted = op_signature.operand_type(self.name, name, kind, leaves)
        if not isinstance(number, Scalar):
            return constant(number, wanted)
        dtype = dtypes.from_ir(wanted)
        return as_scalar(dtype(number)).ir if dtype else number.ir

    def call_checked(self, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
        """Build an op for the user, where misuse must become an error that names the argument."""
        given = dict(zip(self.parameters, args, strict=False)) | kwargs
        if self.signature:
            extra = {key: value for key, value in kwargs.items() if key not in ("loc", "ip")}
            try:
                self.signature.bind(*args, **extra)
            except TypeError as error:
                raise CompileError(f"{self.name}: {error}", self._usage()) from None
        for name, value in given.items():
            if self._is_operand(name) and not all(map(_can_be_operand, _leaves(value))):
                raise CompileError(
                    f"{self.name}: `{name}` must be a value, but is {describe(value)}",
                    self._usage(),
                )
        args, kwargs = op_signature.cast_indices(self.name, self.parameters, args, kwargs)

        def build() -> object:
            result = self(args, dict(kwargs))
            for op in _built_ops(result):
                if not op.regions:
                    op.verify()
            return result

        try:
            key = self.target, *kwargs, *map(_type_text, _leaves(args, kwargs))
            if not fork_probe.survives(key, build):
                raise TypeError("an operand is not of a type that the op takes")
            result = build()
        except (edit.MLIRError, TypeError, ValueError, RuntimeError, AssertionError) as error:
            diagnostics = getattr(error, "error_diagnostics", None)
            reason = diagnostics[0].message if diagnostics else str(error).partition("\n")[0]
            listing = ", ".join(f"`{name}` is {describe(value)}" for name, value in given.items())
            raise CompileError(f"{self.name}: {reason}\n  where {listing}", self._usage()) from None
        if not any(word in self.name.lower() for word in ("load", "dim", "prefetch", "read")):
            for leaf in _leaves(args, kwargs):
                if isinstance(leaf, MemoryHandle):
                    leaf.mark_written()
        return result

    def _usage(self) -> str:
        parameters = self.signature.parameters.values() if self.signature else ()
        required = [p.name for p in parameters if p.default is inspect.Parameter.empty]
        return f"call it as {self.name}({', '.join(required)}), with the types that the op takes"


def _leaves(*values: object) -> list[object]:
    """The values, with the lists, tuples and dicts among them flattened."""
    leaves: list[object] = []
    for value in values:
        if isinstance(value, (list, tuple, dict)):
            leaves += _leaves(*(value.values() if isinstance(value, dict) else value))
        else:
            leaves.append(value)
    return leaves


def _type_text(value: object) -> str:
    return str(value.ir_value().type) if isinstance(value, Value | MemoryHandle) else repr(value)


def _can_be_operand(value: object) -> bool:
    handles = ir.Value | ir.OpView | ir.Operation | ir.OpResultList
    return (
        value is None
        or is_constant(value)
        or hasattr(value, "ir_value")
        or isinstance(value, handles)
    )


def _built_ops(result: object) -> list[ir.Operation]:
    items = [item.ir if isinstance(item, Value) else item for item in _leaves(result)]
    ops = [item.owner if isinstance(item, ir.OpResult) else item for item in items]
    return [op.operation for op in ops if isinstance(op, ir.OpView | ir.Operation)]


def _is_unsigned(leaves: list[object]) -> bool:
    """A result is unsigned if its type was given so, or else if all integer operands were."""
    named = [leaf for leaf in leaves if isinstance(leaf, DType) and leaf.is_integer]
    typed = [getattr(leaf, "dtype", None) for leaf in leaves if not is_weak_scalar(leaf)]
    stored = [getattr(leaf, "dtype", None) for leaf in leaves if isinstance(leaf, MemoryHandle)]
    integers = named or [d for d in stored or typed if isinstance(d, DType) and d.is_integer]
    return bool(integers) and not any(dtype.is_signed for dtype in integers)


def language_value(result: object, unsigned: bool = False) -> Any:
    """What a builder returned, with each `ir.Value` as a value that a kernel can compute on."""
    if isinstance(result, ir.Value):
        kernel, type_ = scope.current(), result.type
        if kernel and kernel.tile and isinstance(type_, ir.VectorType):
            if dtype := dtypes.from_ir(type_.element_type, unsigned):
                return Tile(result, dtype)
        dtype = dtypes.from_ir(type_, unsigned)
        return Scalar(result, dtype) if dtype else Value(result)
    if isinstance(result, ir.OpResultList | ir.BlockArgumentList | list | tuple):
        return tuple(language_value(item, unsigned) for item in result)
    return result
