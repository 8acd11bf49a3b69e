"""The Python that a kernel cannot run, and what to write in its place."""

import ast

from playground.errors import CompileError

_IN_ARRAYS = "threads share data only through tensors: store it in an array argument"
_OUTSIDE = "move it above the kernel"
_TUPLE = "build a tuple or a list, and return that"

_ADVICE = {
    "Try": ("`try`", "test the condition with `if` first"),
    "TryStar": ("`try`", "test the condition with `if` first"),
    "Raise": ("`raise`", 'use `assert condition, "message"`'),
    "With": ("`with`", "do that work outside the kernel"),
    "Match": ("`match`", "use `if` and `elif`"),
    "Global": ("`global`", _IN_ARRAYS),
    "Nonlocal": ("`nonlocal`", "return the new value from the inner function"),
    "ClassDef": ("a class definition", _OUTSIDE),
    "FunctionDef": ("a decorated function", _OUTSIDE),
    "Import": ("this import", _OUTSIDE),
    "ImportFrom": ("this import", _OUTSIDE),
    "Delete": ("`del` on an item", "a tensor or a list keeps its length; overwrite the item"),
    "Yield": ("`yield`", _TUPLE),
    "YieldFrom": ("`yield from`", _TUPLE),
    "Set": ("a set", "use a tuple"),
    "SetComp": ("a set", "use a tuple"),
    "Dict": ("a dict", "use a tuple or a NamedTuple"),
    "DictComp": ("a dict", "use a tuple or a NamedTuple"),
    "MatMult": ("`@`", "a thread works on single elements: write the sum as a loop"),
}


def unsupported(node: ast.AST) -> CompileError:
    name = type(node).__name__
    what, fix = _ADVICE.get(name, (f"this kind of code ({name})", "move it out of the kernel"))
    return CompileError(f"{what} is not supported in a kernel", fix)
