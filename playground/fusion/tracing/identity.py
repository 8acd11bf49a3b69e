"""`type(x)` and `x is y`, the two questions that Python answers without asking the object.

The watcher hears of each function that is about to run, however it was reached. If that function
uses `type`, its module is lent one that knows about stand-ins. If it has an `is`, the watcher notes
what that may compare with an argument. Each call then checks that its arguments are neither those
objects nor each other, since a stand-in is never the object that it stands for.
"""

from __future__ import annotations

import ast
import contextlib
import dis
import functools
import inspect
import itertools
import types
from collections import ChainMap
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from playground.errors import CompileError, LaunchError, Quote
from playground.frontend import source
from playground.frontend.captures import code_names, origins
from playground.frontend.guards import fingerprint, members_of
from playground.fusion import memory
from playground.fusion.graph.builder import Builder
from playground.fusion.graph.stand_in import StandIn
from playground.fusion.tracing import true_type
from playground.fusion.tracing.arguments import Arguments, Leaf
from playground.fusion.tracing.guards import FusedWatcher
from playground.language import kinds
from playground.language.values import is_constant
from playground.sources import Span

_UNKNOWN = object()


@dataclass
class Identities:
    """The objects that a trace would take an argument to differ from, by their ids."""

    compares: bool = False  # Whether it has an `is` that may meet an argument.
    compared: dict[int, object] = field(default_factory=dict)  # What else that may have met.
    quotes: list[Quote] = field(default_factory=list)  # The first such `is`.
    reached: dict[int, object] = field(default_factory=dict)  # The arrays, lists and dicts.

    def apply(self, arguments: Arguments, changed: Iterable[int]) -> bool:
        """Refuse the arguments, or return whether they need a trace of their own.

        `changed` has the places of the containers that the function changes.
        """
        length = len(arguments.key)
        arguments.merge_repeats()
        for place, leaf in enumerate(arguments.leaves):
            if id(leaf.given) in self.compared and place not in arguments.pinned:
                if not is_constant(leaf.given):
                    raise self._mistaken(leaf.name)
                arguments.pin(place)
        containers = list(map(id, arguments.containers))
        changed_ids = {containers[place] for place in changed}
        for name, value in arguments.compounds.items():
            is_repeated = containers.count(id(value)) > 1
            if id(value) in self.compared or (self.compares and is_repeated):
                raise self._mistaken(name)
            if id(value) in changed_ids and (is_repeated or id(value) in self.reached):
                raise LaunchError(
                    f"`{name}` is changed, but the function also has it as another argument or a "
                    "global, through which it would not see the change",
                    "use it under one name only",
                )
        return len(arguments.key) > length

    def _mistaken(self, name: str) -> LaunchError:
        return LaunchError(
            f"the function also reaches `{name}` in another way, such as a global, and `is` would "
            "take the two for different objects",
            "compare them outside the function, and pass the answer",
            self.quotes,
        )


class IdentityWatcher(FusedWatcher):
    """It also finds where it would show that the function has stand-ins for its arguments."""

    def __init__(
        self, builder: Builder, function: types.FunctionType, leaves: Sequence[Leaf]
    ) -> None:
        super().__init__()
        self._builder = builder
        self._given = [leaf for leaf in leaves if isinstance(leaf.given, np.ndarray)]
        # The elements of each argument that the function can write to as a real array.
        self._elements: dict[str, tuple[object, Hashable]] = {}
        self._identities = Identities()
        self._compares_anything = False  # Whether nothing is known about what some `is` met.
        self._package = origins.package_of(function.__module__)  # It may have been installed.
        self._skipped: dict[int, types.CodeType] = {}  # Ours and that of libraries.
        self._numbers: list[object] = []
        self._mixed_dtypes: list[Quote] = []

    def identities(self) -> Identities:
        found, reached = self._identities, self._reached.values()
        found.reached = {
            id(each): each for each in reached if is_array(each) or type(each) in (list, dict)
        }
        if self._compares_anything:
            members = [member for each in reached for member in members_of(each) or ()]
            met = *filter(is_array, reached), *filter(is_constant, (*self._numbers, *members))
            found.compared |= {id(each): each for each in met}
        return found

    def _add(self, value: object, name: str = "") -> None:
        if is_constant(value):
            self._numbers.append(value)
        self._keep_elements(value)
        super()._add(value, name)

    def _keep_elements(self, value: object) -> None:
        if issubclass(type(value), np.ndarray):
            for leaf in self._given:
                if leaf.name not in self._elements and np.may_share_memory(leaf.given, value):
                    self._elements[leaf.name] = leaf.given, fingerprint(leaf.given, contents=True)

    @contextlib.contextmanager
    def tracing(self, *operands: object) -> Iterator[None]:
        try:
            with super().tracing(*operands):
                yield
        finally:
            true_type.take_back(self)
        for name, (array, before) in self._elements.items():
            if fingerprint(array, contents=True) != before:
                raise CompileError(
                    f"the function changed the elements of `{name}` through a global or an "
                    "attribute, and its kernels would see only the new ones",
                    f"write to `{name}` itself, or pass a copy",
                )
        if self._mixed_dtypes:
            raise CompileError(
                "`is` cannot compare one of NumPy's dtypes with a symbol's, which is one of ours",
                "compare them with ==",
                self._mixed_dtypes,
            )

    def _on_call(self, frame: types.FrameType) -> None:
        code, namespace = frame.f_code, frame.f_globals
        super()._on_call(frame)
        if id(code) in self._skipped:
            return
        package = origins.package_of(namespace.get("__name__"))
        if package == "playground" or (package != self._package and origins.is_library_code(code)):
            self._skipped[id(code)] = code
            return
        for name in code.co_names:  # The watcher skips a global that is only written to.
            self._keep_elements(namespace.get(name))
        names = code_names.names_in(code, code.co_filename)
        if "type" in names.globals and code.co_flags & inspect.CO_OPTIMIZED:  # It is a function.
            true_type.lend(namespace, self)
        found = _comparisons(code, code.co_filename)
        if found is None or "id" in names.globals or {"is_", "is_not"} & names.attributes:
            self._identities.compares = self._compares_anything = True
        for left, right, assigned in found or ():
            unknown = dict.fromkeys(assigned, _UNKNOWN)
            scope = ChainMap(unknown, frame.f_locals, namespace, frame.f_builtins)
            self._compare(code, left, right, scope)

    def _compare(
        self, code: types.CodeType, left: ast.expr, right: ast.expr, scope: Mapping[str, object]
    ) -> None:
        def quotes() -> list[Quote]:
            label, line = self._builder.label(code), left.lineno
            last = right if right.end_lineno == line else left
            assert label and last.end_col_offset
            span = Span(label, line, left.col_offset, last.end_col_offset)
            return list(self._builder.sources.quote([span]))

        values = _value_of(left, scope), _value_of(right, scope)
        if any(issubclass(type(each), np.dtype) for each in values):
            if any(each is _UNKNOWN for each in values):
                self._mixed_dtypes = self._mixed_dtypes or quotes()
            return
        if "dtype" in (getattr(left, "attr", None), getattr(right, "attr", None)):
            return
        real = [each for each in values if each is not _UNKNOWN and not isinstance(each, StandIn)]
        if all(map(_is_replaced, real)):
            found = self._identities
            found.compares, found.quotes = True, found.quotes or quotes()
            found.compared |= {id(each): each for each in real}
            self._compares_anything |= not real and any(each is _UNKNOWN for each in values)


@functools.lru_cache(maxsize=1024)
def _comparisons(
    code: types.CodeType, filename: str
) -> list[tuple[ast.expr, ast.expr, list[str]]] | None:
    """The two sides of each `is`, and the variables that may change. None if that is unknown."""
    try:
        nodes = list(ast.walk(source.source_of_code(code, filename).node))
    except CompileError:
        steps = itertools.pairwise(each.opname for each in dis.get_instructions(code))
        return None if any(b == "IS_OP" and a != "LOAD_CONST" for a, b in steps) else []
    assigned = [n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
    return [
        (left, right, assigned)
        for node in nodes
        if isinstance(node, ast.Compare)
        for op, (left, right) in zip(
            node.ops, itertools.pairwise([node.left, *node.comparators]), strict=True
        )
        if isinstance(op, ast.Is | ast.IsNot) and not isinstance(right, ast.Constant)
    ]


def _value_of(node: ast.expr, scope: Mapping[str, object]) -> object:
    """The expression's value or another of its kind, if that can be told without running code."""
    match node:
        case ast.Name(id=name):
            return scope.get(name, _UNKNOWN)
        case ast.Attribute(value=inner, attr=name):
            owner = _value_of(inner, scope)
            if name == "dtype" and issubclass(type(owner), np.ndarray):
                return np.dtype(float)
            found = inspect.getattr_static(owner, name, _UNKNOWN)
            return _UNKNOWN if inspect.isdatadescriptor(found) else found
        case ast.Call(func=inner):
            function = _value_of(inner, scope)
            if any(function is each for each in (np.dtype, np.result_type, np.promote_types)):
                return np.dtype(float)
            return type if function is true_type.TRUE_TYPE else _UNKNOWN
    return _UNKNOWN


def _is_replaced(value: object) -> bool:
    """Whether the function would get a stand-in or a copy, if this were an argument."""
    is_compound = type(value) in (tuple, list, dict) or kinds.is_struct(value)
    return is_compound or is_constant(value) or is_array(value)


def is_array(value: object) -> bool:
    """Unlike `memory.is_array`, this runs no `__getattr__` of the user's."""
    return any(hasattr(type(value), name) for name in memory.PROTOCOLS)
