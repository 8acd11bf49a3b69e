"""Lists the names through which a piece of Python code can read values."""

from __future__ import annotations

import ast
import dis
import functools
import itertools
import re
import types
from dataclasses import dataclass

from playground.errors import CompileError
from playground.frontend import source

_ATTRIBUTE_LOADS = {"LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"}
_GLOBAL_LOADS = {"LOAD_GLOBAL", "LOAD_NAME"}
_LOADS = _ATTRIBUTE_LOADS | _GLOBAL_LOADS | {"LOAD_DEREF"}
# Code that uses one of these can read attributes that it does not name.
REFLECTION = {"getattr", "hasattr", "getattr_static", "vars", "dir", "attrgetter", "methodcaller"}
REFLECTION |= {"__dict__", "__getattribute__", "__reduce_ex__", "dumps", "format", "format_map"}
_ADDING_METHODS = {"append", "appendleft", "extend", "insert", "add", "update"}


@dataclass(frozen=True)
class CodeNames:
    globals: frozenset[str]
    cells: frozenset[str]
    attributes: frozenset[str]
    imports: frozenset[str]
    # The names whose values are used whole, as in `a == b`, and not only to reach an attribute.
    used_whole: frozenset[str]
    reflects: bool
    compares_identities: bool  # Whether it has an `is` between two variables.


@functools.lru_cache(maxsize=1024)
def names_in(code: types.CodeType, filename: str) -> CodeNames:
    """Code objects compare equal across files, so the file's name is part of the cache's key."""
    unread, spelled = _read_source(code, filename)
    steps = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]

    def arguments_of(opnames: set[str]) -> frozenset[str]:
        return frozenset(each.argval for each in steps if each.opname in opnames) - unread

    whole = frozenset(
        step.argval
        for step, following in itertools.pairwise(steps)
        if step.opname in _LOADS and following.opname not in _ATTRIBUTE_LOADS
    )
    compares_identities = any(
        following.opname == "IS_OP" and step.opname != "LOAD_CONST"
        for step, following in itertools.pairwise(steps)
    )
    matches_class = any(each.opname == "MATCH_CLASS" for each in steps)
    return CodeNames(
        globals=arguments_of(_GLOBAL_LOADS),
        cells=frozenset(code.co_freevars) - unread,
        attributes=arguments_of(_ATTRIBUTE_LOADS) | spelled,
        imports=arguments_of({"IMPORT_NAME"}),
        used_whole=whole | spelled,
        reflects=matches_class or not REFLECTION.isdisjoint(arguments_of(_LOADS) | spelled),
        compares_identities=compares_identities,
    )


def _read_source(code: types.CodeType, filename: str) -> tuple[set[str], set[str]]:
    """The names that lead to no read, and the attributes spelled as strings: `getattr(x, "a")`.

    The `count` in `count[0] += 1` and the `log` in `log.append(1)` lead to no read, if the code
    has no other use for them: what they hold cannot reach its result.
    """
    try:
        nodes = list(ast.walk(source.source_of_code(code, filename).node))
    except CompileError:
        return set(), set()
    harmless: set[ast.AST] = set()
    spelled: set[str] = set()
    for node in nodes:
        match node:
            case (
                ast.Assign(targets=[target], value=ast.Constant())
                | ast.AugAssign(target=target, op=ast.Add(), value=ast.Constant(value=1))
            ):
                harmless.update(_path(target))
            case ast.Expr(value=ast.Call(func=ast.Attribute(attr=name) as method)):
                if name in _ADDING_METHODS:
                    harmless.update(_path(method))
            case ast.Call(
                func=ast.Name(id="getattr" | "hasattr") as function,
                args=[_, ast.Constant(value=str(name)), *_],
            ):
                harmless.add(function)
                spelled.add(name)
            case ast.Attribute(value=ast.Constant(value=str(text)), attr="format"):
                if not re.search(r"\{\w*[.[]", text):  # No field is like `{0.size}`.
                    harmless.add(node)
    names = {
        node: node.id if isinstance(node, ast.Name) else node.attr
        for node in nodes
        if isinstance(node, ast.Name | ast.Attribute)
    }
    read = {name for node, name in names.items() if node not in harmless}
    return set(names.values()) - read, spelled


def _path(node: ast.expr) -> list[ast.expr]:
    """The steps of `a.b[k].c`, which do not include `k`."""
    steps = [node]
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
        steps.append(node)
    return steps
