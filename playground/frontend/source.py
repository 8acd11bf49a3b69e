"""Finds the syntax tree and the text of a Python function."""

from __future__ import annotations
import __future__

import ast
import bisect
import contextlib
import dis
import functools
import linecache
import os
import time
import types
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from playground.errors import CompileError
from playground.sources import FunctionText

Definition = ast.FunctionDef | ast.Lambda
_STARTED = time.time()


@dataclass(frozen=True)
class FunctionSource:
    node: Definition
    text: FunctionText


@functools.lru_cache(maxsize=16)
def _definitions(text: str) -> list[Definition | ast.AsyncFunctionDef]:
    try:
        tree = ast.parse(text)
    except SyntaxError:
        return []
    return [node for node in ast.walk(tree) if isinstance(node, Definition | ast.AsyncFunctionDef)]


def _first_line(node: Definition | ast.AsyncFunctionDef) -> int:
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))


def _covers(node: Definition | ast.AsyncFunctionDef, code: types.CodeType) -> bool:
    """Whether the node spans the code's instructions. This tells apart lambdas on one line."""
    if not isinstance(node, ast.Lambda):
        return True
    body = node.body
    first, last = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    places = [(line, start) for line, _, start, end in code.co_positions() if end]
    return all(first <= place <= last for place in places)


def _steps(code: types.CodeType) -> list[object]:
    """What the code does, without its positions or the compiler's choice of how to call."""
    skipped = ("NOP", "PUSH_NULL", "EXTENDED_ARG")
    steps = [each for each in dis.get_instructions(code) if each.opname not in skipped]
    offsets = [each.offset for each in steps]
    found: list[object] = [code.co_varnames]
    for step in steps:
        argument = step.argval
        if isinstance(argument, types.CodeType):
            argument = _steps(argument)
        elif step.opcode in dis.hasjrel:
            argument = bisect.bisect_left(offsets, argument)
        elif not isinstance(argument, frozenset):
            argument = repr(argument)  # This tells 1 from 1.0.
        found.append((step.opname.replace("LOAD_METHOD", "LOAD_ATTR"), argument))
    return found


def _as_saved(code: types.CodeType, filename: str, text: str) -> types.CodeType:
    """The same code, at its place in a file that may have been edited since it was imported.

    An edit above a function moves it, and IPython's `%autoreload` numbers its lines from 1.
    """
    # An import hook may rewrite code, so a difference alone does not show an edit.
    if not os.path.isfile(filename) or os.path.getmtime(filename) < _STARTED:
        return code
    if any(name.startswith("@py") for each in nested_codes(code) for name in each.co_names):
        return code  # pytest has rewritten its asserts.
    flags = code.co_flags & __future__.annotations.compiler_flag
    try:
        module = compile(text, filename, "exec", flags, dont_inherit=True)
    except SyntaxError:
        return code
    namesakes = [each for each in nested_codes(module) if each.co_name == code.co_name]
    if not namesakes or code in namesakes:
        return code
    steps = _steps(code)
    if twins := [each for each in namesakes if _steps(each) == steps]:
        return min(twins, key=lambda each: abs(each.co_firstlineno - code.co_firstlineno))
    raise CompileError(
        f"{code.co_name} has been edited since {os.path.basename(filename)} was imported",
        "import it again with importlib.reload, or restart Python",
    )


@functools.lru_cache(maxsize=256)
def source_of_code(code: types.CodeType, filename: str) -> FunctionSource:
    """Code objects compare equal across files, so the file's name is part of the cache's key."""
    linecache.checkcache(filename)
    lines = linecache.getlines(filename)
    code = _as_saved(code, filename, "".join(lines))
    matches = [
        node
        for node in _definitions("".join(lines))
        if _first_line(node) == code.co_firstlineno
        and getattr(node, "name", "<lambda>") == code.co_name
        and _covers(node, code)
    ]
    if not matches:
        raise CompileError(
            f"the source of {code.co_name} cannot be found, and a kernel is compiled from source",
            "define it in a notebook cell or a file, not under %%time, exec or `python -c`; "
            "if its file was edited, import it again",
        )
    node = matches[-1]
    if isinstance(node, ast.AsyncFunctionDef):
        raise CompileError(f"{code.co_name} is async, which a kernel cannot be", "use a plain def")
    own = tuple(line.rstrip("\r\n") for line in lines[code.co_firstlineno - 1 : node.end_lineno])
    return FunctionSource(node, FunctionText(code.co_name, filename, code.co_firstlineno, own))


def source_of(function: types.FunctionType) -> FunctionSource:
    return source_of_code(function.__code__, function.__code__.co_filename)


def walk_scope(nodes: list[ast.stmt] | list[ast.expr]) -> list[ast.AST]:
    """Every node that belongs to the same Python scope as `nodes`."""
    found: list[ast.AST] = []
    pending: list[ast.AST] = list(reversed(nodes))
    while pending:
        node = pending.pop()
        found.append(node)
        if isinstance(node, ast.comprehension):  # Its target is its own, but a `:=` is not.
            pending.extend(reversed(node.ifs))
        elif not isinstance(node, Definition):
            pending.extend(reversed(list(ast.iter_child_nodes(node))))
    return found


def assigned_names(nodes: list[ast.stmt] | list[ast.expr]) -> list[str]:
    names = [
        node.name if isinstance(node, ast.FunctionDef) else node.id
        for node in walk_scope(nodes)
        if isinstance(node, ast.FunctionDef)
        or (isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load))
    ]
    return list(dict.fromkeys(names))


def local_names(node: Definition, parameters: Iterable[str]) -> frozenset[str]:
    return _assigned_in(node).union(parameters)


@functools.lru_cache(maxsize=256)
def _assigned_in(node: Definition) -> frozenset[str]:
    return frozenset(assigned_names(node.body if isinstance(node.body, list) else [node.body]))


def nested_codes(code: types.CodeType) -> Iterator[types.CodeType]:
    """This code, and that of every function, class and lambda defined within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from nested_codes(constant)


def closure_of(function: types.FunctionType) -> dict[str, object]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # An empty cell.
            found[name] = cell.cell_contents
    return found
