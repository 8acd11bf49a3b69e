"""Calls. The user's functions are traced inline; ours and Python's pure ones simply run."""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import operator
import sys
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from playground import limits
from playground.errors import CompileError
from playground.frontend import (
    attributes,
    declarations,
    host,
    python_builtins,
    python_calls,
    source,
)
from playground.frontend.captures import origins
from playground.frontend.frames import RESULT, RETURNED, Frame
from playground.frontend.host import holds_run_time
from playground.frontend.joins import NOTHING
from playground.frontend.python_calls import is_ours
from playground.frontend.tracer import Tracer
from playground.ir import edit
from playground.ir.locations import spans_of
from playground.language import tile_combining
from playground.language.proxy import Builder
from playground.language.values import Unusable, describe, is_number
from playground.language.views import View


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
    if getattr(type(callee), "is_kernel", False):
        callee = callee.__wrapped__
    if isinstance(builder := getattr(callee, "builder", None), Builder):
        tracer.raw_ops.append((builder.name, spans_of(edit.current_location())))
        with tracer.reading(*args, *kwargs.values()):
            return builder.call_checked(tuple(args), kwargs)
    if hasattr(type(callee), "_call_in_kernel"):  # A facade op, which needs the tracer itself.
        return callee._call_in_kernel(tracer, *args, **kwargs)
    if callee is tile_combining.reduce or callee is tile_combining.scan:
        return _call_with_combine(tracer, callee, args, kwargs)
    if isinstance(callee, Closure):
        return callee(*args, **kwargs)
    if replacement := python_builtins.find(tracer, callee, args):
        return python_calls.run_replacement(tracer, callee, replacement, args, kwargs)
    if isinstance(callee, View):  # `x.view` finds a tensor's own attribute.
        raise CompileError(
            "a tensor has no method `view`",
            "view an element or a tile, as in x[i].view(pg.i32), or use x.reinterpret_cast(pg.i32)",
        )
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
    return python_calls.run(tracer, callee, args, kwargs)


def _call_with_combine(
    tracer: Tracer, callee: Callable[..., object], args: Sequence[object], kwargs: dict[str, object]
) -> object:
    """Call `pg.reduce` or `pg.scan`, so that its call of the user's function is traced too."""
    arguments = host.bind(callee.__name__, inspect.signature(callee), args, kwargs)
    combine = arguments["combine"]
    if callable(combine):
        arguments["combine"] = lambda left, right: call(tracer, combine, [left, right], {})
    return host.on_host(host.call, callee.__name__, callee, [], arguments)


def _is_traced(function: object) -> bool:
    """Whether a call to this is traced inline, and not run by Python."""
    if not isinstance(function, types.FunctionType):
        return False
    if is_ours(function):
        return hasattr(function, "traced_inline")
    package = python_calls.package_of(function)
    generated = function.__name__ in ("_replace", "_asdict", "_make")
    is_pure = package in python_calls.PURE_MODULES or package in sys.stdlib_module_names
    return not (generated or is_pure)
