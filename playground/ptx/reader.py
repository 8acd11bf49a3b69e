"""Reads a module: its header, its variables and its functions."""

from __future__ import annotations

import os
import re

from playground import limits
from playground.errors import CompileError
from playground.ptx import declarations, expressions, statements
from playground.ptx.declarations import Scope
from playground.ptx.syntax import Function, Module
from playground.ptx.tokens import END, Tokens

_CAPABILITIES = [50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 88, 89, 90]
_CAPABILITIES += [100, 101, 103, 110, 120, 121]
# A suffix allows instructions that later chips lack.
TARGETS = {f"sm_{number}": number for number in _CAPABILITIES}
TARGETS |= {f"sm_{number}a": number for number in _CAPABILITIES if number >= 90}
TARGETS |= {f"sm_{number}f": number for number in _CAPABILITIES if number >= 100}

_LINKAGES = ".visible", ".extern", ".weak", ".common"
_FUNCTION_DIRECTIVES = {
    *("maxntid", "reqntid", "minnctapersm", "maxnctapersm", "maxnreg", "noreturn"),
    *("reqnctapercluster", "explicitcluster", "maxclusterrank"),
    *("abi_preserve", "abi_preserve_control"),
}


def read(text: str) -> Module:
    """Raises a CompileError, with its line, for anything that is not PTX."""
    if len(text) > limits.PTX_CHARACTERS:
        raise CompileError(
            f"the PTX has {len(text):,} characters, and the limit is {limits.PTX_CHARACTERS:,}",
            "compile fewer kernels into one module, or leave out the debug information",
        )
    # Editors on Windows add the first, and NVRTC the second.
    text = text.removeprefix("\N{BYTE ORDER MARK}").rstrip("\0")
    module = Module(text.split("\n"))
    tokens, scope = Tokens(text, module), Scope()
    _header(tokens, module)
    while tokens.current != END:
        _item(tokens, module, scope)
    return module


def _header(tokens: Tokens, module: Module) -> None:
    tokens.expect(".version")
    if not re.fullmatch(r"\d{1,2}\.\d{1,2}", tokens.take()):
        raise tokens.error("`.version` needs two numbers, as in 8.0")
    tokens.expect(".target")
    module.target = tokens.word("a chip")
    if module.target not in TARGETS:
        known = ", ".join(f"sm_{number}" for number in _CAPABILITIES)
        raise tokens.error(f"`{module.target}` is not a known chip", f"compile for one of {known}")
    module.capability = TARGETS[module.target]
    while tokens.accept(","):
        if (option := tokens.take()) not in ("debug", "texmode_unified", "texmode_independent"):
            raise tokens.error(f"`{option}` is not an option of `.target` that can be used")
    tokens.expect(".address_size")
    if expressions.count(tokens) != 64:
        raise tokens.error("only 64-bit addresses can be used", "compile for a 64-bit host")


def _item(tokens: Tokens, module: Module, scope: Scope) -> None:
    if tokens.accept(".file"):
        return _file(tokens, module)
    if tokens.accept(".section"):
        return _skip_section(tokens)
    if tokens.accept(".pragma"):
        return statements.skip_pragma(tokens)
    if tokens.accept(".alias"):
        return _alias(tokens, module)
    is_extern = tokens.current in _LINKAGES and tokens.take() == ".extern"
    if tokens.current in (".entry", ".func"):
        return _function(tokens, module, scope)
    if tokens.current not in (".global", ".const", ".shared"):
        raise tokens.unexpected("a function or a variable")
    type_ = declarations.read_type(tokens)
    module.variables += tokens.separated(
        lambda: declarations.read_variable(tokens, type_, scope, is_extern), ";"
    )


def _file(tokens: Tokens, module: Module) -> None:
    number, path = expressions.count(tokens), statements.read_string(tokens)
    if tokens.current.startswith('"'):  # The first was its folder.
        path = os.path.join(path, statements.read_string(tokens))
    while tokens.accept(","):  # Its time and size.
        expressions.count(tokens)
    # LLVM writes each byte outside ASCII as three octal digits.
    escaped = re.sub(rb"\\([0-3][0-7]{2}|.)", _unescape, path.encode(errors="replace"))
    module.files[number] = escaped.decode(errors="replace")


def _unescape(match: re.Match[bytes]) -> bytes:
    return bytes([int(match[1], 8)]) if len(match[1]) == 3 else match[1]


def _skip_section(tokens: Tokens) -> None:
    """Sections hold debug information, and no code."""
    tokens.take()
    tokens.expect("{")
    while not tokens.accept("}"):
        tokens.take()


def _alias(tokens: Tokens, module: Module) -> None:
    functions = tokens.separated(lambda: module.functions.get(tokens.word("a name")), ";")
    if len(functions) != 2 or not (functions[0] and functions[1]):
        raise tokens.error("`.alias` needs two functions that have been declared")
    alias, original = functions[0], functions[1]
    alias.parameters, alias.results = original.parameters, original.results
    alias.body, alias.frame_bytes = original.body, original.frame_bytes


def _function(tokens: Tokens, module: Module, outer: Scope) -> None:
    is_entry, scope = tokens.take() == ".entry", Scope(outer)
    results = [] if is_entry else declarations.read_parameters(tokens, scope)
    name, line = tokens.word("a name"), tokens.previous_line
    if name not in module.functions:
        module.functions[name] = Function(name, is_entry, line)
        outer.declare(tokens, name, module.functions[name])
    function = module.functions[name]
    parameters = declarations.read_parameters(tokens, scope)
    while tokens.current.startswith("."):
        _directive(tokens, function)
    if function.body is None:
        function.is_entry, function.line = is_entry, line
        function.results, function.parameters = results, parameters
    if tokens.accept(";"):
        return
    if function.body is not None:
        raise module.error(line, f"`{name}` is defined twice", "give one of them another name")
    function.body = statements.BodyReader(tokens, function, scope).read()


def _directive(tokens: Tokens, function: Function) -> None:
    name = tokens.take()[1:]
    if name == "pragma":
        return statements.skip_pragma(tokens)
    if name not in _FUNCTION_DIRECTIVES:
        raise tokens.error(f"`.{name}` is not a directive that a function can have here")
    numbers = function.directives[name] = []
    if name not in ("noreturn", "explicitcluster"):
        numbers.append(expressions.count(tokens))
        while tokens.accept(",") and len(numbers) < 3:
            numbers.append(expressions.count(tokens))
