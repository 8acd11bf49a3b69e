"""Calls that run while a kernel is traced: of the language's functions, and of Python's own."""

from __future__ import annotations

import enum
import functools
import operator
import types
from collections.abc import (
    Callable,
    Iterable,
    MutableMapping,
    MutableSequence,
    MutableSet,
    Sequence,
)
from typing import cast

import numpy as np

from playground.errors import CompileError
from playground.frontend import attributes, host, host_limits, rereads
from playground.frontend.captures import origins
from playground.frontend.captures.watcher import MISSING
from playground.frontend.frames import BUILT_IN_SEQUENCES, KernelList, computed
from playground.frontend.guards import fingerprint
from playground.frontend.host import adopt, holds_run_time
from playground.frontend.tracer import Tracer
from playground.language import kinds
from playground.language.tensors import Tensor
from playground.language.values import describe
from playground.synonyms import as_key_of

# Running these once while tracing means the same as running them in every thread.
PURE_MODULES = {"math", "operator", "_operator", "itertools", "functools", "_functools", "numpy"}
PURE_MODULES |= {"ml_dtypes", "dataclasses", "collections", "copy", "typing", "mlir"}
_PURE_BUILTINS = (
    *(tuple, list, dict, str, repr, format, slice, sorted, isinstance, issubclass, type),
    *(getattr, hasattr, callable, ord, chr, bin, hex, next, iter),
)
# NumPy's functions that `pg` has for tiles, under the same names.
_TILE_FUNCTIONS = """
    all any argmax argmin argsort concatenate cumsum dot flip max min prod sort stack sum
    take_along_axis
""".split()
_READING_METHODS = ("get", "keys", "values", "items", "index", "count", "copy")
_REARRANGING_METHODS = ("append", "extend", "insert", "pop", "reverse", "clear")
# These read only through the tracer's `unroll` and `call`, which make their own guards.
_REGROUPING = (tuple, list, enumerate, zip, reversed, map, functools.reduce)
_CHANGEABLE = np.ndarray | MutableSequence | MutableSet | dict


def run(
    tracer: Tracer, callee: Callable[..., object], args: Sequence[object], kwargs: dict[str, object]
) -> object:
    """Call a function now, if that means the same as calling it in every thread."""
    if (callee is getattr or callee is hasattr) and _names_an_attribute(callee, args, kwargs):
        return _look_up_attribute(tracer, callee, *args)
    receiver = getattr(callee, "__self__", None)
    if is_ours(callee) and not isinstance(receiver, KernelList):
        with tracer.reading(receiver, *args, *kwargs.values()):
            return _run(callee, callee, args, kwargs)
    if isinstance(receiver, KernelList) and callee.__name__ in _REARRANGING_METHODS:
        return _rearrange(tracer, receiver, callee, args, kwargs)
    if isinstance(receiver, dict) and callee.__name__ == "get" and args:
        args = [as_key_of(receiver, args[0]), *args[1:]]
    if type(receiver) is dict and callee.__name__ == "get" and args and not kwargs:
        with tracer.reading(args[0]):  # The guard through which it was reached covers its items.
            return _run(callee, callee, list(map(computed, args)), kwargs)
    _require_pure(callee, (*args, *kwargs.values()))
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


def run_replacement(
    tracer: Tracer,
    callee: Callable[..., object],
    replacement: Callable[..., object],
    args: Sequence[object],
    kwargs: dict[str, object],
) -> object:
    """Run what a kernel calls in place of one of Python's functions."""
    operands = [*args, *kwargs.values()]
    if callee in _REGROUPING or (callee is len and args and type(args[0]) in BUILT_IN_SEQUENCES):
        operands = []
    elif callee is len and args and not kwargs:
        if (length := rereads.try_to_ask(tracer, len, *args)) is not MISSING:
            return length
    if callee is pow or callee is round:
        host_limits.check_arithmetic(callee, operands)
    elif callee is format:
        host_limits.check_format(args[-1])
    with tracer.reading(*operands):
        result = adopt(_run(callee, replacement, args, kwargs))
    if callee in (enumerate, zip, reversed) and isinstance(result, tuple | list):
        if all(type(each) in (*BUILT_IN_SEQUENCES, int) for each in args):
            return _with_lazy_form(KernelList(result), callee, args, kwargs)
    return result


def _with_lazy_form(
    items: KernelList,
    make: Callable[..., object],
    args: Sequence[object],
    kwargs: dict[str, object],
) -> KernelList:
    def iterator() -> Iterable[object]:
        live = (each.live() if isinstance(each, KernelList) else each for each in args)
        return cast(Iterable[object], make(*live, **kwargs))

    # Python cannot reverse an iterator, or count from a run-time `start`.
    if not holds_run_time(kwargs) and not (make is reversed and getattr(args[0], "lazy", None)):
        items.lazy = iterator
    return items


def _rearrange(
    tracer: Tracer,
    items: KernelList,
    method: Callable[..., object],
    args: Sequence[object],
    kwargs: dict[str, object],
) -> object:
    """Call a method of a list that looks inside none of its items, so they need no guards."""
    if items.aliases or tracer.scope.regions:
        items.change(items.state)
    with tracer.reading(*args):
        host_limits.check_call(method, args, kwargs)
        result = _run(method, method, list(map(computed, args)), kwargs)
    host_limits.check_result(items)
    return result


def _run_pure(
    tracer: Tracer, callee: Callable[..., object], args: Sequence[object], kwargs: dict[str, object]
) -> object:
    """Run one of Python's or NumPy's functions, and find out which of its operands it changed."""
    operands = [getattr(callee, "__self__", None), *args, *kwargs.values()]
    if callee is type or callee is isinstance or callee is callable:
        operands = [type(each) for each in operands]
    containers = [each for each in operands if isinstance(each, _CHANGEABLE)]
    with tracer.reading(callee, *operands):
        host.on_host(host_limits.check_call, callee, args, kwargs)
        before = [host.on_host(_contents, each) for each in containers]
        result = adopt(_run(callee, callee, args, kwargs))
    for container, old in zip(containers, before, strict=True):
        new = _contents(container)
        if len(new) != len(old) or (any(map(operator.is_not, new, old)) and _differ(new, old)):
            _note_change(tracer, _name_of(callee), container, old)
    if isinstance(result, np.ndarray):
        raise host_limits.creates_array()
    if kinds.is_struct(result):
        host_limits.check_nesting(result)
    if isinstance(callee, type) and issubclass(callee, MutableSequence | MutableMapping):
        tracer.note_made(result)
    return result


def _contents(container: Iterable[object]) -> tuple[object, ...]:
    if isinstance(container, np.ndarray):
        return (container.copy(),) if container.flags.writeable else ()
    return (*container, *container.values()) if isinstance(container, dict) else tuple(container)


def _differ(new: object, old: object) -> bool:
    return fingerprint(new, contents=True) != fingerprint(old, contents=True)


def _restore(container: object, old: tuple[object, ...]) -> None:
    """Give a container back the `_contents` that it had."""
    if isinstance(container, np.ndarray):
        container[...] = old[0]
    elif isinstance(container, MutableSequence):
        while container:
            container.pop()
        container.extend(old)
    elif isinstance(container, MutableSet):
        container.clear()
        container |= set(old)
    elif isinstance(container, dict):
        count = len(old) // 2
        container.clear()
        container.update(dict(zip(old[:count], old[count:], strict=True)))


def _note_change(tracer: Tracer, name: str, container: object, old: tuple[object, ...]) -> None:
    """Python has changed a container once, for all the threads. Mend that, or refuse it."""
    if isinstance(container, KernelList):
        new, container.state = container.state, old
        container.change(new)
    elif not tracer.watcher.is_made_by_trace(container):
        _restore(container, old)
        raise CompileError(
            f"{name}() would change a value that the kernel captures",
            "do that before the launch. To change data in a kernel, pass it in an array",
        )
    elif tracer.is_older_than_region(container):
        raise CompileError(
            f"a run-time branch or loop cannot change {describe(container)}", "use a list"
        )
    host_limits.check_result(container)


def _name_of(callee: object) -> str:
    return getattr(callee, "__name__", "the call")


def _run(
    named: object, callee: Callable[..., object], args: Sequence[object], kwargs: dict[str, object]
) -> object:
    """Run `callee` now. An error is reported under the name of `named`, which the user wrote."""
    return host.on_host(host.call, _name_of(named), callee, args, kwargs)


def package_of(value: object) -> str:
    if isinstance(value, types.ModuleType):
        return origins.package_of(value.__name__)
    receiver = getattr(value, "__self__", None)
    owner = value if receiver is None else receiver
    module = getattr(value, "__module__", None) or type(owner).__module__
    return origins.package_of(module)


def is_ours(value: object) -> bool:
    """Whether it is part of the language. The kernels of `pg.ops` are written as a user's are."""
    module = getattr(value, "__module__", None) or ""
    return package_of(value) == "playground" and not module.startswith("playground.ops")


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
            or package_of(callee) in PURE_MODULES
        ) and "random" not in f"{getattr(callee, '__module__', '')}{type(receiver).__module__}"
    if not pure:
        fix = "do it before the launch, and pass the result as an argument"
        if isinstance(callee, type):
            fix = "group values in a NamedTuple or a frozen dataclass"
        raise CompileError(f"{name}() cannot run in a kernel", fix)
    if holds_run_time(args) and (
        package_of(callee) in ("numpy", "math") or callee is sorted or isinstance(receiver, str)
    ):
        fix = "build it from the operators and functions that docs/maths.md lists"
        if isinstance(receiver, str):
            fix = "use an f-string"
        elif any(isinstance(arg, Tensor) for arg in args):
            fix = "write it as a loop over the elements"
        elif name in _TILE_FUNCTIONS:
            fix = f"on a tile, use pg.{name}"
        raise CompileError(f"{name}() cannot take run-time values", fix)
