"""Calls. The user's functions are traced inline; ours and Python's pure ones simply run."""

from __future__ import annotations

import ast
import contextlib
import enum
import functools
import inspect
import operator
import sys
import types
from collections.abc import (
    Callable,
    Hashable,
    MutableMapping,
    MutableSequence,
    MutableSet,
    Sequence,
)
from dataclasses import dataclass
from typing import Any

import numpy as np

from playground import limits
from playground.errors import CompileError
from playground.frontend import attributes, declarations, host, host_limits, python_builtins, source
from playground.frontend.captures import origins
from playground.frontend.captures.watcher import MISSING
from playground.frontend.frames import (
    BUILT_IN_SEQUENCES,
    RESULT,
    RETURNED,
    Frame,
    KernelList,
    computed,
)
from playground.frontend.guards import fingerprint
from playground.frontend.host import adopt, holds_run_time
from playground.frontend.joins import NOTHING
from playground.frontend.tracer import Tracer
from playground.ir import edit
from playground.ir.locations import spans_of
from playground.language import kinds
from playground.language.proxy import Builder
from playground.language.tensors import Tensor
from playground.language.values import Unusable, describe, is_number

# Running these once while tracing means the same as running them in every thread.
_PURE_MODULES = {"math", "operator", "_operator", "itertools", "functools", "_functools", "numpy"}
_PURE_MODULES |= {"ml_dtypes", "dataclasses", "collections", "copy", "typing", "mlir"}
_PURE_BUILTINS = (
    *(tuple, list, dict, str, repr, format, slice, sorted, isinstance, issubclass, type),
    *(getattr, hasattr, callable, ord, chr, bin, hex, next, iter),
)
_READING_METHODS = ("get", "keys", "values", "items", "index", "count", "copy")
# These read only through the tracer's `unroll` and `call`, which make their own guards.
_REGROUPING = (tuple, list, enumerate, zip, reversed, map, functools.reduce)
_CHANGEABLE = np.ndarray | MutableSequence | MutableSet | dict


class ImplicitReturn(ast.Return):
    """The `return None` at the end of every function."""


@dataclass(frozen=True, eq=False)
class Closure:
    """A `def` or a lambda inside a kernel."""

    tracer: Tracer
    node: source.Definition
    outer: Frame
    signature: inspect.Signature

    @classmethod
    def of(cls, tracer: Tracer, node: source.Definition) -> Closure:
        args, kind = node.args, inspect.Parameter
        positional = args.posonlyargs + args.args
        defaults = [None] * (len(positional) - len(args.defaults)) + args.defaults
        groups: list[tuple[Sequence[ast.arg | None], Sequence[ast.expr | None], Any]] = [
            (positional, defaults, kind.POSITIONAL_OR_KEYWORD),
            ([args.vararg], [None], kind.VAR_POSITIONAL),
            (args.kwonlyargs, args.kw_defaults, kind.KEYWORD_ONLY),
            ([args.kwarg], [None], kind.VAR_KEYWORD),
        ]
        parameters = [
            kind(arg.arg, how, default=tracer.evaluate(default) if default else kind.empty)
            for names, values, how in groups
            for arg, default in zip(names, values, strict=True)
            if arg
        ]
        return cls(tracer, node, tracer.frame, inspect.Signature(parameters))

    @property
    def __name__(self) -> str:
        return getattr(self.node, "name", "<lambda>")

    def __pg_examples__(self) -> list[object]:
        return [lambda: None]

    def __call__(self, *args: object, **kwargs: object) -> object:
        arguments = host.bind(self.__name__, self.signature, args, kwargs)
        names = source.local_names(self.node, arguments)
        frame = Frame(self.node, self.outer.label, names, outer=self.outer)
        return run_function(self.tracer, frame, arguments)


def run_function(tracer: Tracer, frame: Frame, arguments: dict[str, object]) -> object:
    """Trace a function's body in a new frame, and return its result."""
    node = frame.node
    assert isinstance(node, source.Definition)
    if len(tracer.frames) > limits.INLINE_DEPTH:
        raise CompileError(
            f"calls nest more than {limits.INLINE_DEPTH} deep; helpers are inlined, so recursion "
            "must stop on a compile-time value",
            "rewrite the recursion as a loop",
        )
    with tracer.inside(frame):
        for name, value in arguments.items():
            frame[name] = value
            tracer.note_type(name, node.lineno, value)
        if isinstance(node, ast.Lambda):
            return tracer.evaluate(node.body)
        frame[RETURNED], frame[RESULT] = False, NOTHING
        tracer.run([*node.body, ast.copy_location(ImplicitReturn(None), node)], last=True)
    result = frame[RESULT]
    if isinstance(result, Unusable):
        raise CompileError(
            f"the result of {node.name} {result.reason}",
            "end every path of the function with a `return` of the same kind of value",
        )
    return None if result is NOTHING else result


def _inline(
    tracer: Tracer, function: types.FunctionType, args: Sequence[object], kwargs: dict[str, object]
) -> object:
    found = source.source_of(function)
    signature = inspect.signature(function, follow_wrapped=False)
    arguments = host.bind(function.__name__, signature, args, kwargs)
    label = None if is_ours(function) else tracer.sources.label(found.text)
    frame = Frame(found.node, label, source.local_names(found.node, arguments), function)
    if label and origins.is_our_function(function):
        declarations.apply_to_helper(function, arguments, frame.generics)
    elif label:
        tracer.guards.watch_function(function)
        # An annotation that is a string is evaluated now, and so reads the helper's globals.
        has_strings = any(isinstance(each, str) for each in function.__annotations__.values())
        with tracer.watcher.following() if has_strings else contextlib.nullcontext():
            declarations.apply_to_helper(function, arguments, frame.generics)
    return run_function(tracer, frame, arguments)


def call(tracer: Tracer, callee: Any, args: Sequence[object], kwargs: dict[str, object]) -> Any:
    """Call `callee` in whichever way suits it: by building an op, tracing it, or running it."""
    if isinstance(callee, functools.partial):
        parts = functools.partial(operator.attrgetter("args", "keywords"), callee)
        if not holds_run_time(parts()):
            tracer.guards.watch((id(callee),), parts)
        return call(tracer, callee.func, [*callee.args, *args], callee.keywords | kwargs)
    if getattr(callee, "is_kernel", False):
        callee = callee.__wrapped__
    if isinstance(builder := getattr(callee, "builder", None), Builder):
        tracer.raw_ops.append((builder.name, spans_of(edit.current_location())))
        with tracer.reading(*args, *kwargs.values()):
            return builder.call_checked(tuple(args), kwargs)
    if hasattr(type(callee), "_call_in_kernel"):  # A facade op, which needs the tracer itself.
        return callee._call_in_kernel(tracer, *args, **kwargs)
    if isinstance(callee, Closure):
        return callee(*args, **kwargs)
    if replacement := python_builtins.find(tracer, callee, args):
        return _run_replacement(tracer, callee, replacement, args, kwargs)
    if (callee is getattr or callee is hasattr) and _names_an_attribute(callee, args, kwargs):
        return _look_up_attribute(tracer, callee, *args)
    if not callable(callee):
        fix = "multiply with *" if is_number(callee) else "remove the parentheses"
        raise CompileError(f"{describe(callee)} cannot be called", fix)
    function = callee.__func__ if isinstance(callee, types.MethodType) else callee
    if isinstance(function, types.FunctionType) and _is_traced(function):
        bound = [callee.__self__] if function is not callee else []
        return _inline(tracer, function, [*bound, *args], kwargs)
    if not isinstance(callee, type) and isinstance(callee.__call__, types.MethodType):
        if _is_traced(callee.__call__.__func__):
            attributes.of_class(tracer, type(callee), "__call__")
            return call(tracer, callee.__call__, args, kwargs)
    receiver = getattr(callee, "__self__", None)
    if is_ours(callee) and not isinstance(receiver, KernelList):
        with tracer.reading(receiver, *args, *kwargs.values()):
            return _run(callee, callee, args, kwargs)
    _require_pure(callee, (*args, *kwargs.values()))
    if isinstance(receiver, KernelList) and callee.__name__ not in _READING_METHODS:
        receiver.change(receiver.state)
    return _run_pure(tracer, callee, list(map(computed, args)), kwargs)


def _names_an_attribute(callee: object, args: Sequence[object], kwargs: dict[str, object]) -> bool:
    """Whether these arguments suit `getattr` or `hasattr`. If not, Python will say why."""
    most = 3 if callee is getattr else 2
    return 2 <= len(args) <= most and isinstance(args[1], str) and not kwargs


def _look_up_attribute(tracer: Tracer, callee: object, *args: object) -> object:
    owner, name, *default = args
    if callee is getattr and not default:
        return attributes.get(tracer, owner, str(name))
    value = attributes.find(tracer, owner, str(name))
    if callee is hasattr:
        return value is not MISSING
    return default[0] if value is MISSING else value


def _run_replacement(
    tracer: Tracer,
    callee: object,
    replacement: Callable[..., object],
    args: Sequence[object],
    kwargs: dict[str, object],
) -> object:
    """Run what a kernel calls in place of one of Python's functions."""
    operands = [*args, *kwargs.values()]
    if callee is len and len(args) == 1 and type(args[0]) is np.ndarray and args[0].ndim:
        attributes.get(tracer, args[0], "shape")
        operands = []
    elif callee in _REGROUPING or (callee is len and args and type(args[0]) in BUILT_IN_SEQUENCES):
        operands = []
    if callee is pow or callee is round:
        host_limits.check_arithmetic(callee, operands)
    elif callee is format:
        host_limits.check_format(args[-1])
    with tracer.reading(*operands):
        return adopt(_run(callee, replacement, args, kwargs))


def _run_pure(
    tracer: Tracer, callee: Callable[..., object], args: Sequence[object], kwargs: dict[str, object]
) -> object:
    """Run one of Python's or NumPy's functions, which must leave captured values as they are."""
    receiver = getattr(callee, "__self__", None)
    operands = [receiver, *args, *kwargs.values()]
    if callee is type or callee is isinstance or callee is callable:
        operands = [type(each) for each in operands]
    captured = [each for each in operands if not _is_made_in_kernel(tracer, each)]
    with tracer.reading(callee, *operands):
        host.on_host(host_limits.check_call, callee, args, kwargs)
        before = _state_of(captured)
        result = adopt(_run(callee, callee, args, kwargs))
    if _state_of(captured) != before:
        raise CompileError(
            f"{_name_of(callee)}() has changed a value that the kernel captures",
            "do that before the launch. To change data in a kernel, pass it in an array",
        )
    if isinstance(result, np.ndarray):
        raise host_limits.creates_array()
    if _is_made_in_kernel(tracer, receiver):
        host_limits.check_result(receiver)
    if isinstance(callee, type) and issubclass(callee, MutableSequence | MutableMapping):
        tracer.watcher.note_made_by_trace(result)
    return result


def _is_made_in_kernel(tracer: Tracer, value: object) -> bool:
    return isinstance(value, KernelList) or tracer.watcher.is_made_by_trace(value)


def _state_of(values: Sequence[object]) -> Hashable:
    """That of the arrays and containers among these values."""
    kept = [each for each in values if isinstance(each, _CHANGEABLE)]
    states = [each if isinstance(each, np.ndarray | dict) else list(each) for each in kept]
    return fingerprint(states, contents=True)


def _name_of(callee: object) -> str:
    return getattr(callee, "__name__", "the call")


def _run(
    named: object, callee: Callable[..., object], args: Sequence[object], kwargs: dict[str, object]
) -> object:
    """Run `callee` now. An error is reported under the name of `named`, which the user wrote."""
    return host.on_host(host.call, _name_of(named), callee, args, kwargs)


def _package(value: object) -> str:
    if isinstance(value, types.ModuleType):
        return value.__name__.partition(".")[0]
    receiver = getattr(value, "__self__", None)
    owner = value if receiver is None else receiver
    module = getattr(value, "__module__", None) or type(owner).__module__
    return str(module).partition(".")[0]


def is_ours(value: object) -> bool:
    """Whether it is part of the language. The kernels of `pg.ops` are written as a user's are."""
    module = getattr(value, "__module__", None) or ""
    return _package(value) == "playground" and not module.startswith("playground.ops")


def _is_traced(function: object) -> bool:
    """Whether a call to this is traced inline, and not run by Python."""
    if not isinstance(function, types.FunctionType):
        return False
    if is_ours(function):
        return hasattr(function, "traced_inline")
    package = _package(function)
    generated = function.__name__ in ("_replace", "_asdict", "_make")
    return not (generated or package in _PURE_MODULES or package in sys.stdlib_module_names)


def _require_pure(callee: object, args: Sequence[object]) -> None:
    """Refuse a call that would not mean the same if it ran once, now, for all the threads."""
    name = getattr(callee, "__name__", describe(callee))
    receiver = getattr(callee, "__self__", None)
    if isinstance(callee, type) and (kinds.is_struct_type(callee) or issubclass(callee, enum.Enum)):
        return
    if hasattr(callee, "_call_in_kernel"):  # The class of a facade op.
        return
    if isinstance(receiver, KernelList | tuple) or kinds.is_struct_type(receiver):
        return
    if isinstance(receiver, list | dict):
        pure = name in _READING_METHODS
    else:
        pure = (
            any(callee is builtin for builtin in _PURE_BUILTINS)
            or isinstance(receiver, str | int | float | range)
            or _package(callee) in _PURE_MODULES
        ) and "random" not in f"{getattr(callee, '__module__', '')}{type(receiver).__module__}"
    if not pure:
        fix = "do it before the launch, and pass the result as an argument"
        if isinstance(callee, type):
            fix = "group values in a NamedTuple or a frozen dataclass"
        raise CompileError(f"{name}() cannot run in a kernel", fix)
    if holds_run_time(args) and (
        _package(callee) in ("numpy", "math") or callee is sorted or isinstance(receiver, str)
    ):
        fix = "build it from the operators and functions that docs/language.md lists"
        if isinstance(receiver, str):
            fix = "use an f-string"
        elif any(isinstance(arg, Tensor) for arg in args):
            fix = "write it as a loop over the elements"
        raise CompileError(f"{name}() cannot take run-time values", fix)
